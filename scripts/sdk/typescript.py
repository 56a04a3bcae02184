"""The generated part of the SDK for TypeScript and JavaScript."""

from collections.abc import Iterator

from .wit import CLOSABLE, NOTICE, Function, Interface, Type, camel, pascal, wrapped

Lines = Iterator[str]

PLAIN = {
    "nothing": "void",
    "bool": "boolean",
    "string": "string",
    "bytes": "Uint8Array",
}
# A hook has the standard `fetch` too.
NAMESPACES = {"fetch": "http"}


def spelling(it: Type, absent: str = "undefined") -> str:
    parts = ", ".join(spelling(part, absent) for part in it.parts)
    match it.kind:
        case "pairs":
            return "Record<string, string>"
        case "map":
            return f"Record<string, {parts}>"
        case "list":
            return f"{parts}[]"
        case "tuple":
            return f"[{parts}]"
        case "option":
            return f"{parts} | {absent}"
        case "json":
            return it.name or "unknown"
    return pascal(it.name) or PLAIN.get(it.kind, "number")


def converted(it: Type, value: str, *, to_host: bool) -> str:
    """An expression for `value` on the other side of the bindings."""
    match it.kind:
        case "pairs":
            return (
                f"Object.entries({value})"
                if to_host
                else f"Object.fromEntries({value})"
            )
        case "json":
            return (
                f"JSON.stringify({value} ?? null)"
                if to_host
                else f"JSON.parse({value})"
            )
        case "u64":
            return f"BigInt(Math.round({value}))" if to_host else f"Number({value})"
        case "resource":
            return f"new {pascal(it.name)}({value})"
        case "record":
            olds = {
                camel(f.name): (f.type, f"{value}.{camel(f.name)}") for f in it.members
            }
            news = {
                name: converted(*old, to_host=to_host) for name, old in olds.items()
            }
            changed = [
                f"{name}: {new}" for name, new in news.items() if new != olds[name][1]
            ]
            return f"({{ ...{value}, {', '.join(changed)} }})" if changed else value
        case "list" if (
            item := converted(it.parts[0], "item", to_host=to_host)
        ) != "item":
            return f"{value}.map((item: Raw) => {item})"
        case "option" if (
            some := converted(it.parts[0], value, to_host=to_host)
        ) != value:
            return f"{value} === undefined ? undefined : {some}"
    return value


def comment(docs: str, indent: str = "") -> str:
    lines = wrapped(docs, 92 - len(indent))
    if len(lines) == 1:
        return f"{indent}/** {lines[0]} */"
    return "\n".join(
        [f"{indent}/**", *(f"{indent} * {it}".rstrip() for it in lines), f"{indent} */"]
    )


def function(it: Function, target: str) -> Lines:
    params = ", ".join(f"{camel(p.name)}: {spelling(p.type)}" for p in it.params)
    yield comment(it.docs, "  ")
    yield f"  {'get ' if it.is_property else ''}{camel(it.name)}({params}): {spelling(it.result)} {{"
    arguments = ", ".join(
        converted(p.type, camel(p.name), to_host=True) for p in it.params
    )
    call = f"{target}.{camel(it.name)}({arguments})"
    call = f"checked(() => {call})" if it.error else call
    result = converted(it.result, "answer", to_host=False)
    if it.result.kind == "nothing":
        yield f"    {call};"
    elif result.count("answer") == 1:
        yield f"    return {result.replace('answer', call)};"
    else:
        yield f"    const answer = {call};\n    return {result};"
    yield "  }" if it.owner else "  },"


def definition(it: Type, interface: Interface) -> Lines:
    name = pascal(it.name)
    if it.kind == "enum":
        yield comment(
            "\n\n".join(
                [it.docs, *(f"`{case.name}`: {case.docs}" for case in it.members)]
            )
        )
        cases = " | ".join(f'"{case.name}"' for case in it.members)
        yield f"export type {name} = {cases};\n"
    elif it.kind == "record":
        yield f"{comment(it.docs)}\nexport interface {name} {{"
        for field in it.members:
            mark = "?" if field.type.kind == "option" else ""
            yield f"{comment(field.docs, '  ')}\n  {camel(field.name)}{mark}: {spelling(field.type)};"
        yield "}\n"
    else:
        base = "Closable" if it.name in CLOSABLE else "Handle"
        yield f"{comment(it.docs)}\nexport class {name} extends {base} {{"
        for method in interface.functions_of(it.name):
            yield from function(method, "this.raw")
        yield "}\n"


def host(interfaces: list[Interface], documents: list[Type]) -> Lines:
    yield f'// {NOTICE}\n/// <reference path="./bindings.d.ts" />\n'
    offered = [interface for interface in interfaces if interface.functions_of("")]
    for interface in offered:
        yield f'import * as raw{pascal(interface.name)} from "piton:hook/{interface.name}@1.0.0";'
    yield '\nimport { checked } from "./errors";\nimport { Closable, Handle, type Raw } from "./handles";\n'
    for interface in interfaces:
        for it in interface.types:
            yield from definition(it, interface)
        if interface in offered:
            name = NAMESPACES.get(interface.name, camel(interface.name))
            yield f"{comment(interface.docs)}\nexport const {name} = {{"
            for free in interface.functions_of(""):
                yield from function(free, f"raw{pascal(interface.name)}")
            yield "};\n"
    for it in documents:
        yield f"{comment(it.docs)}\nexport interface {it.name} {{"
        for field in it.members:
            yield f"{comment(field.docs, '  ')}\n  {field.name}: {spelling(field.type, 'null')};"
        yield "}\n"
