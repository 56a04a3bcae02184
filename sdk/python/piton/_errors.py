"""What a point answers when it does not succeed. The host's functions raise the same."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from componentize_py_types import Err
from wit_world.imports import csi, types

P = ParamSpec("P")
T = TypeVar("T")

# The agent calls again as soon as the obstacle may be gone, so this timer is only a fallback.
BUSY_SECONDS = 2


class HookError(Exception):
    """Any of the three answers."""


class Failed(HookError):
    """Trying again cannot help. A refusal is this, and so is any other exception that escapes."""


class Recoverable(HookError):
    """This attempt failed. A task is started again under its restart policy."""


class Retry(HookError):
    """Nothing failed, but the hook must wait. It is called again within `seconds`."""

    def __init__(self, reason: str, seconds: float = 1) -> None:
        super().__init__(reason)
        self.seconds = seconds


class PluginError(Recoverable):
    """A CSI plugin was called, and answered with this gRPC status `code`."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


def checked(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls one of the host's functions that can fail."""
    try:
        return function(*args, **kwargs)
    except Err as error:
        raise translated(error.value) from None


def translated(error: types.Error | csi.StepError) -> HookError:
    match error:
        case types.Error_Failed(why) | csi.StepError_Refused(why):
            return Failed(why)
        case types.Error_Recoverable(why):
            return Recoverable(why)
        case types.Error_Retry(retry):
            return Retry(retry.reason, retry.delay_ms / 1000)
        case csi.StepError_Busy(why):
            return Retry(why, BUSY_SECONDS)
        case csi.StepError_Plugin(status):
            return PluginError(status.message, status.code)
