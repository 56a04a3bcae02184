"""Hook resources as JSON. `hook_resources` has snapshots, watches, leases and whole commits.

A key is `<hook>/<name>`, and only that hook writes it. Reading another's takes a `resources` grant.
"""

import json
from typing import Any

from ._host import Change, Scope, call, hook_resources


def own_key(name: str) -> str:
    """The key under which this hook keeps `name`, whatever label the operator gave its block."""
    return f"{call.name()}/{name}"


def get(key: str, scope: Scope = "allocation") -> Any:
    """A key's value, or `None`."""
    with hook_resources.read_at(scope) as snapshot:
        entry = snapshot.get(key)
    return entry and json.loads(entry.value)


def put(key: str, value: object, scope: Scope = "allocation") -> None:
    """Writes one of this hook's keys, durably. `None` deletes it."""
    data = None if value is None else json.dumps(value).encode()
    hook_resources.commit_at(scope, [], [Change(key, data)])


def set_health(scope: Scope, problem: str | None) -> None:
    """Says in status that the task or the allocation is healthy, or else why not."""
    put(own_key("health"), {"healthy": problem is None, "reason": problem}, scope)
