"""The generated part of the Go SDK. It is formatted afterwards."""

from collections.abc import Iterator

from .wit import (
    CLOSABLE,
    NOTICE,
    Function,
    Interface,
    Member,
    Type,
    camel,
    pascal,
    snake,
    wrapped,
)

Lines = Iterator[str]

PLAIN = {
    "bytes": "[]byte",
    "s32": "int32",
    "s64": "int64",
    "u16": "uint16",
    "u32": "uint32",
    "u64": "uint64",
}
INITIALISMS = {
    "cni",
    "cpu",
    "csi",
    "dns",
    "gid",
    "http",
    "id",
    "ipc",
    "pid",
    "uid",
    "url",
}
RENAMED = {"fetch": "http", "http-response.read": "read-part"}
# As parameters, these are a `time.Duration`.
DURATIONS = {"delay-ms", "timeout-ms"}
# These have `nil` for none.
NILLABLE = {"bytes", "list", "map", "resource"}
PAIR = "types.Tuple2[string, string]"


def exported(name: str) -> str:
    words = snake(RENAMED.get(name, name)).split("_")
    return "".join(
        word.upper() if word in INITIALISMS else pascal(word) for word in words
    )


def package(interface: str) -> str:
    return f"raw{pascal(interface)}"


def spelling(it: Type) -> str:
    match it.kind:
        case "pairs":
            return "map[string]string"
        case "map":
            return f"map[string]{spelling(it.parts[0])}"
        case "list":
            return f"[]{spelling(it.parts[0])}"
        case "option":
            return ("" if it.parts[0].kind in NILLABLE else "*") + spelling(it.parts[0])
        case "json":
            return exported(it.name) or "any"
        case "resource":
            return f"*{exported(it.name)}"
    return exported(it.name) or PLAIN.get(it.kind, it.kind)


def raw(it: Type) -> str:
    """Its spelling in the bindings."""
    match it.kind:
        case "pairs":
            return f"[]{PAIR}"
        case "json":
            return "string"
        case "list":
            return f"[]{raw(it.parts[0])}"
        case "record" | "enum" | "resource":
            return f"{'*' if it.kind == 'resource' else ''}{package(it.interface)}.{pascal(it.wit_name)}"
    return spelling(it)


def converter(it: Type, *, to_host: bool) -> str:
    body = converted(it, "it", to_host=to_host)
    source, target = (spelling(it), raw(it)) if to_host else (raw(it), spelling(it))
    return f"func(it {source}) {target} {{ return {body} }}"


def converted(it: Type, value: str, *, to_host: bool) -> str:
    """An expression for `value` on the other side of the bindings."""
    match it.kind:
        case "pairs":
            return f"toPairs({value})" if to_host else f"fromPairs({value})"
        case "json":
            return (
                f"toJSON({value})" if to_host else f"fromJSON[{spelling(it)}]({value})"
            )
        case "enum":
            return f"{'uint8' if to_host else spelling(it)}({value})"
        case "resource":
            return f"&{exported(it.name)}{{{value}}}"
        case "record":
            old, new = (exported, pascal) if to_host else (pascal, exported)
            fields = (
                f"{new(f.name)}: {converted(f.type, f'{value}.{old(f.name)}', to_host=to_host)},"
                for f in it.members
            )
            return "\n".join(
                [f"{raw(it) if to_host else spelling(it)}{{", *fields, "}"]
            )
        case "list" if converted(it.parts[0], "it", to_host=to_host) != "it":
            return f"each({value}, {converter(it.parts[0], to_host=to_host)})"
        case "option" if it.parts[0].kind == "bytes":
            return f"toBytes({value})" if to_host else f"fromBytes({value})"
        case "option" if to_host:
            return f"toOption({value})"
        case "option":
            some = f"fromOption({value}, {converter(it.parts[0], to_host=False)})"
            return f"orZero({some})" if it.parts[0].kind in NILLABLE else some
    return value


def comment(name: str, docs: str) -> str:
    return "\n".join(f"// {line}" for line in wrapped(f"{name}: {docs}", 92))


def parameter(it: Member) -> tuple[str, str]:
    """Its declaration, and its value for the bindings."""
    if it.name in DURATIONS:
        name = camel(it.name.removesuffix("-ms"))
        return f"{name} time.Duration", f"milliseconds[{spelling(it.type)}]({name})"
    return f"{camel(it.name)} {spelling(it.type)}", converted(
        it.type, camel(it.name), to_host=True
    )


def results(it: Function) -> tuple[list[str], list[str]]:
    """Their types, and their values from `answer`."""
    match it.result:
        case Type(kind="nothing"):
            return [], []
        case Type(kind="tuple", parts=parts):
            return [*map(spelling, parts)], [
                f"answer.F{at}" for at in range(len(parts))
            ]
        case Type(kind="option", parts=(inner,)) if (
            inner.kind not in NILLABLE and not it.error
        ):
            some = converted(it.result, "answer", to_host=False)
            return [spelling(inner), "bool"], [f"orZero({some})", "answer.IsSome()"]
    return [spelling(it.result)], [converted(it.result, "answer", to_host=False)]


def function(it: Function, receiver: str, target: str) -> Lines:
    name = exported(RENAMED.get(f"{it.owner}.{it.name}", it.name))
    params, (types, values) = [*map(parameter, it.params)], results(it)
    declared = ", ".join(declaration for declaration, _ in params)
    call = f"{target}.{pascal(it.name)}({', '.join(value for _, value in params)})"
    returned = (
        [*(f"_ {it}" for it in types), "err error"]
        if it.error and types
        else [*types, *(["error"] if it.error else [])]
    )
    yield f"\n{comment(name, it.docs)}\nfunc ({receiver}) {name}({declared}) ({', '.join(returned)}) {{"
    if it.error:
        yield f"{'answer' if types else '_'}, err := checked({call}, from{pascal(it.error)})"
        yield (
            f"if err != nil {{\nreturn\n}}\nreturn {', '.join(values)}, nil"
            if types
            else "return err"
        )
    elif it.result.kind == "tuple":
        yield f"return {call}"
    elif ", ".join(values).count("answer") == 1:
        yield f"return {values[0].replace('answer', call)}"
    else:
        yield f"answer := {call}\nreturn {', '.join(values)}" if types else call
    yield "}"


def definition(it: Type, interface: Interface) -> Lines:
    name = exported(it.name)
    yield f"\n{comment(name, it.docs)}"
    if it.kind == "enum":
        yield f"type {name} uint8\n\nconst ("
        for at, case in enumerate(it.members):
            constant = name + exported(case.name)
            yield f"{comment(constant, case.docs)}\n{constant} {name} = {at}"
        yield ")"
    elif it.kind == "record":
        yield f"type {name} struct {{"
        for field in it.members:
            yield f"{comment(exported(field.name), field.docs)}\n{exported(field.name)} {spelling(field.type)}"
        yield "}"
    else:
        yield f"type {name} struct{{ raw {raw(it)} }}"
        for method in interface.functions_of(it.name):
            yield from function(method, f"h *{name}", "h.raw")
        if it.name in CLOSABLE:
            yield f"\n// Close gives it back before the call ends.\nfunc (h *{name}) Close() {{ h.raw.Drop() }}"


def host(interfaces: list[Interface], documents: list[Type]) -> Lines:
    yield f'// {NOTICE}\n\npackage piton\n\nimport (\n"time"\n'
    for interface in interfaces:
        yield f'{package(interface.name)} "piton/internal/wit/piton_hook_{snake(interface.name)}"'
    yield ")"
    for interface in interfaces:
        for it in interface.types:
            yield from definition(it, interface)
        name, hidden = exported(interface.name), f"{camel(interface.name)}Functions"
        if interface.functions_of(""):
            yield f"\n{comment(name, interface.docs)}\nvar {name} {hidden}\n\ntype {hidden} struct{{}}"
        for free in interface.functions_of(""):
            yield from function(free, hidden, package(interface.name))
    for it in documents:
        yield f"\n{comment(exported(it.name), it.docs)}\ntype {exported(it.name)} struct {{"
        for field in it.members:
            name = exported(field.name)
            yield f'{comment(name, field.docs)}\n{name} {spelling(field.type)} `json:"{field.name}"`'
        yield "}"
