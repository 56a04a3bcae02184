"""Prints what `piton hook build` must know of the project in this folder, without running it."""

import ast
import json
import sys
import sysconfig
from collections.abc import Iterator
from importlib.util import decode_source
from pathlib import Path

# Importing one of these never takes a new interpreter.
USUAL = """
    __future__ base64 collections dataclasses datetime enum functools hashlib itertools json math os
    pathlib random re string time typing urllib.parse
"""


def names(node: ast.AST) -> Iterator[str]:
    """The modules that a statement imports."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module:
        yield node.module
        roots = [Path(), Path(sys.argv[1]), Path(sysconfig.get_path("stdlib"))]
        for alias in node.names:
            paths = [root.joinpath(*node.module.split("."), alias.name) for root in roots]
            if any(path.is_dir() or path.with_suffix(".py").is_file() for path in paths):
                yield f"{node.module}.{alias.name}"


def modules(nodes: list[ast.stmt] | Iterator[ast.AST]) -> set[str]:
    return {name for node in nodes for name in names(node) if name.partition(".")[0] != "piton"}


def defined(node: ast.stmt) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        yield node.name
    elif isinstance(node, ast.Assign):
        yield from (target.id for target in node.targets if isinstance(target, ast.Name))


def dependencies() -> list[str]:
    if not Path("pyproject.toml").exists():
        return []
    import tomllib

    project = tomllib.loads(Path("pyproject.toml").read_text("utf-8-sig")).get("project", {})
    return list(project.get("dependencies", []))


def script() -> dict[str, object]:
    source = Path("hook.py").read_bytes()
    tree = ast.parse(source, "hook.py")
    needed = modules(tree.body) | set(USUAL.split())
    return {
        "text": decode_source(source),
        "functions": [name for node in tree.body for name in defined(node)],
        "needed": sorted(needed),
        "wanted": sorted(modules(ast.walk(tree)) - needed),
    }


try:
    json.dump(dependencies() if sys.argv[1] == "--dependencies" else script(), sys.stdout)
except SyntaxError as error:
    sys.exit(f"hook.py:{error.lineno or 1}: {error.msg}")
except ValueError as error:
    sys.exit(f"{'pyproject.toml' if sys.argv[1] == '--dependencies' else 'hook.py'}: {error}")
