"""Writes the generated part of each SDK or, with `--check`, fails if one is out of date."""

import subprocess
import sys
from pathlib import Path

from . import go, python, typescript
from .wit import Package, documents

SDKS = Path(__file__).parents[2] / "sdk"
FILES = [
    (
        "python/piton/_host.py",
        python.host,
        ["ruff", "format", "--stdin-filename", f"{SDKS}/a.py"],
    ),
    ("typescript/host.ts", typescript.host, ["cat"]),
    ("go/host.go", go.host, ["gofmt"]),
]


def main() -> None:
    interfaces = Package().interfaces()
    for name, lines, formatter in FILES:
        draft = "\n".join(lines(interfaces, documents()))
        text = subprocess.check_output(formatter, input=draft, text=True)
        if sys.argv[1:] != ["--check"]:
            (SDKS / name).write_text(text)
        elif (SDKS / name).read_text() != text:
            sys.exit(f"sdk/{name} is older than the WIT: run scripts/generate-sdks")


main()
