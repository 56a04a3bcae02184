"""Checks what goes to the host, since the bindings abort on a value of the wrong type."""

import dataclasses
from collections.abc import Mapping
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints


def expect(name: str, value: object, kind: Any) -> None:
    if not fits(value, kind):
        wanted = kind.__name__ if isinstance(kind, type) else str(kind).removeprefix("typing.")
        sign = ", and not negative" if kind is int else ""
        raise TypeError(f"`{name}` must be {wanted}{sign}; this {type(value).__name__} is not")


def fits(value: Any, kind: Any) -> bool:
    origin, inner = get_origin(kind), get_args(kind)
    if origin in (UnionType, Union):
        return any(fits(value, it) for it in inner)
    if origin is Literal:
        return value in inner
    if origin is list:
        return isinstance(value, list | tuple) and all(fits(it, inner[0]) for it in value)
    if origin is dict:
        pairs = value.items() if isinstance(value, Mapping) else None
        return pairs is not None and all(fits(k, inner[0]) and fits(v, inner[1]) for k, v in pairs)
    if kind is int:
        return isinstance(value, int) and value >= 0
    if dataclasses.is_dataclass(kind) and type(value) is kind:
        return all(fits(getattr(value, name), it) for name, it in get_type_hints(kind).items())
    return kind is Any or not isinstance(kind, type) or isinstance(value, kind)
