"""The generated part of the Python SDK. It is formatted afterwards."""

import keyword
from collections.abc import Iterator

from .wit import CLOSABLE, NOTICE, Function, Interface, Type, pascal, snake, wrapped

Lines = Iterator[str]

PLAIN = {"nothing": "None", "bool": "bool", "string": "str", "bytes": "bytes"}


def spelling(it: Type) -> str:
    parts = ", ".join(map(spelling, it.parts))
    match it.kind:
        case "pairs":
            return "dict[str, str]"
        case "map":
            return f"dict[str, {parts}]"
        case "list" | "tuple":
            return f"{it.kind}[{parts}]"
        case "option":
            return f"{parts} | None"
        case "json":
            return it.name or "Any"
    return pascal(it.name) or PLAIN.get(it.kind, "int")


def raw(it: Type) -> str:
    return f"_{snake(it.interface)}.{pascal(it.wit_name)}"


def converted(it: Type, value: str, *, to_host: bool) -> str:
    """An expression for `value` on the other side of the bindings."""
    match it.kind:
        case "pairs":
            return f"[*{value}.items()]" if to_host else f"dict({value})"
        case "json":
            return f"json.dumps({value})" if to_host else f"json.loads({value})"
        case "enum" if to_host:
            return f'{raw(it)}[{value}.upper().replace("-", "_")]'
        case "enum":
            return f'cast({pascal(it.name)}, {value}.name.lower().replace("_", "-"))'
        case "resource":
            return f"{pascal(it.name)}({value})"
        case "record":
            fields = (
                converted(f.type, f"{value}.{snake(f.name)}", to_host=to_host)
                for f in it.members
            )
            return f"{raw(it) if to_host else pascal(it.name)}({', '.join(fields)})"
        case "list" if (
            item := converted(it.parts[0], "item", to_host=to_host)
        ) != "item":
            return f"[{item} for item in {value}]"
        case "option" if (
            some := converted(it.parts[0], value, to_host=to_host)
        ) != value:
            return f"None if {value} is None else {some}"
    return value


def docstring(docs: str, depth: int) -> str:
    indent = "    " * depth
    first, *rest = wrapped(docs, 92 - len(indent))
    lines = [
        first,
        *(line and indent + line for line in rest),
        *([indent] if rest else []),
    ]
    return indent + '"""' + "\n".join(lines) + '"""'


def function(it: Function, target: str) -> Lines:
    params = [f"{snake(p.name)}: {spelling(p.type)}" for p in it.params]
    if it.is_property or not it.owner:
        yield "    @property" if it.owner else "    @staticmethod"
    params = ["self", *params] if it.owner else params
    yield f"    def {snake(it.name)}({', '.join(params)}) -> {spelling(it.result)}:"
    yield docstring(it.docs, 2)
    for p in it.params:
        yield f'        expect("{snake(p.name)}", {snake(p.name)}, {spelling(p.type)})'
    arguments = [converted(p.type, snake(p.name), to_host=True) for p in it.params]
    callee = f"{target}.{snake(it.name)}"
    call = (
        f"checked({callee}, {', '.join(arguments)})"
        if it.error
        else f"{callee}({', '.join(arguments)})"
    )
    result = converted(it.result, "answer", to_host=False)
    if it.result.kind == "nothing":
        yield f"        {call}"
    elif result.count("answer") == 1:
        yield f"        return {result.replace('answer', call)}"
    else:
        yield f"        answer = {call}\n        return {result}"


def definition(it: Type, interface: Interface) -> Lines:
    name = pascal(it.name)
    if it.kind == "enum":
        yield f"{name} = Literal[{', '.join(repr(case.name) for case in it.members)}]"
        cases = (f"`{case.name}`: {case.docs}" for case in it.members)
        yield docstring("\n\n".join([it.docs, *cases]), 0)
    elif it.kind == "record":
        yield f"@dataclass\nclass {name}:\n{docstring(it.docs, 1)}"
        for field in it.members:
            yield f"    {snake(field.name)}: {spelling(field.type)}\n{docstring(field.docs, 1)}"
    else:
        yield f"class {name}{'(Closable)' if it.name in CLOSABLE else ''}:\n{docstring(it.docs, 1)}"
        yield f"    def __init__(self, raw: {raw(it)}) -> None:\n        self._raw = raw"
        for method in interface.functions_of(it.name):
            yield from function(method, "self._raw")


def document(it: Type) -> Lines:
    if any(keyword.iskeyword(field.name) for field in it.members):
        fields = ", ".join(
            f"{field.name!r}: {spelling(field.type)!r}" for field in it.members
        )
        yield f"{it.name} = TypedDict({it.name!r}, {{{fields}}})\n{docstring(it.docs, 0)}"
        return
    yield f"class {it.name}(TypedDict):\n{docstring(it.docs, 1)}"
    for field in it.members:
        yield f"    {field.name}: {spelling(field.type)}\n{docstring(field.docs, 1)}"


def host(interfaces: list[Interface], documents: list[Type]) -> Lines:
    yield f'# {NOTICE}\n"""Everything that the agent offers a hook."""'
    # The results of `json.loads` have the types that the schema gives.
    yield "# mypy: warn-return-any=False\nfrom __future__ import annotations\n\nimport json"
    yield "from dataclasses import dataclass\nfrom typing import Any, Literal, TypedDict, cast\n"
    for name in sorted(snake(interface.name) for interface in interfaces):
        yield f"from wit_world.imports import {name} as _{name}"
    yield "\nfrom ._arguments import expect\nfrom ._errors import checked\nfrom ._handles import Closable\n"
    names = [pascal(it.name) for interface in interfaces for it in interface.types]
    names += [snake(it.name) for it in interfaces if it.functions_of("")]
    yield f"__all__ = {sorted(names + [it.name for it in documents])}"
    for interface in interfaces:
        for it in interface.types:
            yield from definition(it, interface)
        if interface.functions_of(""):
            yield f"class {snake(interface.name)}:\n{docstring(interface.docs, 1)}"
        for free in interface.functions_of(""):
            yield from function(free, f"_{snake(interface.name)}")
    for it in documents:
        yield from document(it)
