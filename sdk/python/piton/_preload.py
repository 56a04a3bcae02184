"""Imports all that the hook may need as the interpreter is built, since a call has no files."""

import encodings
import importlib
import importlib.util
import pkgutil
import re
import sys
from pathlib import Path

from ._clients import adapt_those_imported

# The standard library imports these only on first use.
LATE = ["_strptime", "copyreg", "linecache", "netrc", "unicodedata"]
LATE += [f"encodings.{codec.name}" for codec in pkgutil.iter_modules(encodings.__path__)]

INDENTED_IMPORT = re.compile(r"^[ \t]+(?:from ([\w.]+) import \(?\s*(\w+)|import ([\w.]+))", re.M)


def preload(needed: list[str], wanted: list[str]) -> None:
    for name in needed:
        try:
            importlib.import_module(name)
        except ImportError as error:
            fix = "list its package in requirements.txt; it must be pure Python"
            raise ImportError(f"hook.py cannot import {name} ({error}); {fix}") from None
    scanned: set[str] = set()
    wanted = [*wanted, *LATE]
    while wanted:
        for name in wanted:
            try_import(name)
        new = sorted(sys.modules.keys() - scanned)
        scanned.update(new)
        wanted = [name for module in new for name in late_imports(module)]
    adapt_those_imported()


def try_import(name: str) -> None:
    try:
        importlib.import_module(name)
    except Exception:
        # It may be optional, or no module at all. A call that needs it says so.
        return


def late_imports(name: str) -> list[str]:
    """What the functions of a library, or of the project's other modules, import."""
    file, package = (getattr(sys.modules.get(name), it, None) for it in ("__file__", "__package__"))
    is_builtin = name.partition(".")[0] in {*sys.stdlib_module_names, "piton", "wit_world"}
    if is_builtin or not isinstance(file, str) or not file.endswith(".py"):
        return []
    names = []
    for parent, child, whole in INDENTED_IMPORT.findall(Path(file).read_text(errors="replace")):
        try:
            parent = importlib.util.resolve_name(parent or whole, package)
        except ImportError:
            continue
        names += [parent, f"{parent}.{child}"] if child else [parent]
    return [name for name in names if "__main__" not in name]
