"""The hook `task-key` again, in Python."""

import json

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports import context, hook_resources, service, task_env
from wit_world.imports.types import Error_Failed


class Prestart(exports.Prestart):
    def run(self, task: context.Task) -> None:
        name = f"volume-key/{task.allocation().job().namespace()}/data"
        entry = hook_resources.read_at(hook_resources.Scope.NODE).get(name)
        if entry is None:
            raise Err(Error_Failed("the volume has no key"))
        try:
            key = service.fetch(task, json.loads(entry.value))
        except Err as refusal:
            raise Err(Error_Failed(refusal.value)) from None
        task_env.set_secret("VOLUME_KEY", key)


class Poststart(exports.Poststart):
    def run(self, task: context.Task) -> None:
        service.audit(task)
