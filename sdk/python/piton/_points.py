"""Calls a function of `hook.py`, and turns what it raises into the point's answer."""

import sys
import traceback
from collections.abc import Callable
from types import CoroutineType, ModuleType
from typing import Any

from componentize_py_types import Err
from wit_world.imports import call, types

from ._errors import Failed, HookError, Recoverable, Retry

SCRIPT = "hook.py"
# Where componentize-py mounts the first directory of its path, which is the project's.
PROJECT = "/0/"
MAX_DELAY_MS = 2**32 - 1


def export(function: str, subject: Callable[[Any], object]) -> type:
    """The class that the bindings look for."""

    class Point:
        def run(self, raw: object) -> None:
            try:
                finish(getattr(load(), function)(subject(raw)))
            except BaseException as error:
                raise Err(answer(error)) from None
            finally:
                sys.stdout.flush()
                sys.stderr.flush()

    return Point


def finish(outcome: object) -> None:
    """Runs an `async def` to its end. Nothing in a hook can wait in the background."""
    if isinstance(outcome, CoroutineType):
        try:
            outcome.send(None)
        except StopIteration:
            return
        outcome.throw(RuntimeError("a hook has no event loop; call what blocks instead"))


def load() -> ModuleType:
    hook = sys.modules["hook"] = ModuleType("hook")
    exec(compile(call.script() or "", SCRIPT, "exec"), vars(hook))
    return hook


def answer(error: BaseException) -> types.Error:
    # What cannot be sent as UTF-8 would trap, and lose the message.
    message = str(error).encode(errors="replace").decode()
    if isinstance(error, Retry):
        delay_ms = min(max(round(error.seconds * 1000), 0), MAX_DELAY_MS)
        return types.Error_Retry(types.Retry(message, delay_ms))
    frames = traceback.walk_tb(error.__traceback__)
    lines = [(frame.f_code, number) for frame, number in frames]
    lines = [it for it in lines if it[0].co_filename.startswith((SCRIPT, PROJECT))]
    places = [f"{code.co_filename.removeprefix(PROJECT)}:{number}" for code, number in lines]
    for (code, _), place in zip(reversed(lines), reversed(places), strict=True):
        print(f"at {place} in {code.co_name}", file=sys.stderr)
    if not isinstance(error, HookError):
        message = f"{type(error).__name__}: {message}" + "".join(f" ({it})" for it in places[-1:])
    # An HTTP client raises its own error for a server that cannot be reached.
    may_pass = isinstance(error, Recoverable) or isinstance(error.__cause__, Recoverable)
    if may_pass and not isinstance(error, Failed):
        return types.Error_Recoverable(message)
    return types.Error_Failed(message)
