"""What an author waits for after each edit of a hook that carries an interpreter."""

import os
import resource
import shutil
import statistics
import subprocess
from pathlib import Path

from agents import CHECKOUT, PITON
from tables import Table, shown

EDITS = 3
# The starters' work, on the bindings of a world of their own.
WITHOUT_SDK = {
    "python": """import json
from wit_world import exports
from wit_world.imports import call, task_env
class Prestart(exports.Prestart):
    def run(self, task):
        task_env.set("REGION", json.loads(call.config())["region"])
""",
    "js": """import { config } from "piton:hook/call@1.0.0";
import { set } from "piton:hook/task-env@1.0.0";
export const prestart = { run: () => set("REGION", JSON.parse(config()).region) };
""",
}


def hook(command: str, folder: Path, *options: str) -> bytes:
    env = {**os.environ, "PITON_CACHE_DIR": str(folder.parent / "cache")}
    return subprocess.check_output([PITON, "hook", command, folder, *options], env=env)


def build_and_test_s(source: Path) -> float:
    """Edits the source first. It counts the processor time of every process."""
    with source.open("a") as file:
        file.write(
            f"{'' if source.suffix == '.py' else 'globalThis.'}edit = {os.urandom(4).hex()!r}\n"
        )
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    hook("build", source.parent)
    hook("test", source.parent)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def edits(folder: Path) -> Table:
    table = [
        ["Language", "First build (s)", "An edit (s)", "An edit, without the SDK (s)", "Ratio"]
    ]
    for language, file in (("python", "hook.py"), ("js", "hook.js")):
        source = folder / language / file
        hook("new", source.parent, "--lang", language)
        first, *later = (build_and_test_s(source) for _ in range(1 + EDITS))
        source.write_text(WITHOUT_SDK[language])
        (source.parent / "wit").mkdir()
        shutil.copy(CHECKOUT / "host/author/src/templates/world.wit", source.parent / "wit")
        edit, whole = statistics.median(later), build_and_test_s(source)
        table.append([language, *map(shown, (first, edit, whole)), f"1/{whole / edit:.0f}"])
    return table
