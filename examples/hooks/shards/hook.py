"""Divides the shards of a group with `meta { shards = N }` among its allocations.

An allocation's share is the resource `<hook>/assignment`, such as
`{"shards": [1, 4, 7], "total": 8}`. A job that cannot be divided is refused.
"""

import json

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports import call, context, hook_resources, spec
from wit_world.imports.types import Error_Failed

MAX_SHARDS = 4096


def shard_count(group: spec.Group) -> int | None:
    """How many shards the group has, if it has any."""
    text = dict(group.meta()).get("shards")
    if text is None:
        return None
    least = max(group.count(), 1)
    if not text.isdecimal() or not least <= int(text) <= MAX_SHARDS:
        why = f"meta.shards must be a number from {least} to {MAX_SHARDS}"
        raise Err(Error_Failed(f"group {group.name()}: {why}"))
    return int(text)


class Admit(exports.Admit):
    def run(self, job: spec.Job) -> None:
        for group in job.groups():
            shard_count(group)


class Prerun(exports.Prerun):
    def run(self, allocation: context.Allocation) -> None:
        group = allocation.group()
        total = shard_count(group)
        if total is None:
            return
        shards = list(range(allocation.index(), total, group.count()))
        value = json.dumps({"shards": shards, "total": total}).encode()
        change = hook_resources.Change(f"{call.name()}/assignment", value)
        hook_resources.commit([change])
