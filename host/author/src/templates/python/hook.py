"""Tells each task which region it runs in."""

import json

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports import call, context, task_env
from wit_world.imports.types import Error_Failed


class Prestart(exports.Prestart):
    def run(self, task: context.Task) -> None:
        region = json.loads(call.config()).get("region")
        if not isinstance(region, str):
            raise Err(Error_Failed("config.region must be a string"))
        task_env.set("REGION", region)
