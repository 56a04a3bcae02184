"""Reads a hook's config and its blocks into the hook's own dataclasses."""

import dataclasses
import json
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from wit_world.imports import call

from ._errors import Failed

T = TypeVar("T")

WORDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


def config(kind: type[T]) -> T:
    """The `config` of this hook's block. Give a dataclass, or `dict` to take it as it is."""
    return parse(kind, json.loads(call.config()), "config")


def parse(kind: type[T], value: object, name: str) -> T:
    """Checks JSON against a type. A wrong, missing or unknown setting fails, with its path.

    It knows dataclasses, `list`, `dict`, `Literal`, unions, `Any` and JSON's plain types.
    """
    return cast(T, read(kind, value, name))


def read(kind: Any, value: object, path: str) -> object:
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if kind is Any or (origin is Literal and value in parts):
        return value
    if origin is Literal:
        raise Failed(f"{path} must be one of {', '.join(map(json.dumps, parts))}")
    if origin in (Union, UnionType):
        return read_any_of(parts, value, path)
    if origin is list:
        if not isinstance(value, list):
            raise Failed(f"{path} must be a list")
        return [
            read(parts[0] if parts else Any, it, f"{path}[{at}]") for at, it in enumerate(value)
        ]
    if origin is dict or dataclasses.is_dataclass(kind):
        if not isinstance(value, dict):
            raise Failed(f"{path} must be a map")
        if origin is not dict:
            return read_fields(kind, value, path)
        return {
            key: read(parts[1] if parts else Any, it, f"{path}.{key}") for key, it in value.items()
        }
    if kind not in WORDS:
        raise TypeError(f"{path} cannot be read as {kind}")
    if type(value) is not kind and (kind, type(value)) != (float, int):
        raise Failed(f"{path} must be {WORDS[kind]}")
    return value


def read_any_of(kinds: tuple[Any, ...], value: object, path: str) -> object:
    if value is None and NoneType in kinds:
        return None
    *others, last = (kind for kind in kinds if kind is not NoneType)
    for kind in others:
        try:
            return read(kind, value, path)
        except Failed:
            continue
    return read(last, value, path)


def read_fields(kind: Any, settings: dict[str, object], path: str) -> object:
    fields, hints = {it.name: it for it in dataclasses.fields(kind)}, get_type_hints(kind)
    if unknown := sorted(settings.keys() - fields.keys()):
        raise Failed(f"{path}.{unknown[0]} is unknown; there is {', '.join(fields) or 'none'}")
    for name, field in fields.items():
        if name not in settings and field.default is field.default_factory is dataclasses.MISSING:
            raise Failed(f"{path}.{name} is missing")
    return kind(**{name: read(hints[name], it, f"{path}.{name}") for name, it in settings.items()})
