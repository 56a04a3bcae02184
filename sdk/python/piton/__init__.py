"""Write a Piton hook in Python.

A hook is `hook.py`, with one function for each point that it uses:

    def prestart(task: Task) -> None:
        task_env.set("REGION", config(Config).region)

Every call runs on a fresh instance and may be repeated, so keep nothing in memory and make each
point idempotent. To answer anything but success, raise `Failed`, `Recoverable` or `Retry`.
"""

from . import http as http
from . import resources as resources
from ._config import config as config
from ._config import parse as parse
from ._errors import Failed as Failed
from ._errors import HookError as HookError
from ._errors import PluginError as PluginError
from ._errors import Recoverable as Recoverable
from ._errors import Retry as Retry
from ._host import *
