"""Prints the Rust SDK's types for wit/documents.schema.json, unformatted."""

import json
from pathlib import Path
from typing import Any

Schema = dict[str, Any]

HEAD = """//! Made from `documents.schema.json` by `scripts/build-hooks`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
"""
PLAIN = {"string": "String", "integer": "i64", "boolean": "bool"}
KEYWORDS = {"static", "type"}


def rust_type(schema: Schema) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return f"Option<{rust_type(schema['anyOf'][0])}>"
    if schema["type"] == "array":
        return f"Vec<{rust_type(schema['items'])}>"
    if schema["type"] == "object":
        return f"BTreeMap<String, {rust_type(schema['additionalProperties'])}>"
    return PLAIN[schema["type"]]


def print_struct(name: str, schema: Schema) -> None:
    print(f"\n/// {schema['description']}")
    print("#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]")
    print(f"#[non_exhaustive]\npub struct {name} {{")
    for field, value in schema["properties"].items():
        spelling = f"r#{field}" if field in KEYWORDS else field
        print(f"/// {value['description']}\npub {spelling}: {rust_type(value)},")
    if "additionalProperties" in schema:
        print("/// Hooks' blocks, and whatever a later release has added.")
        print("#[serde(flatten)]\npub others: BTreeMap<String, serde_json::Value>,")
    print("}")


def main() -> None:
    path = Path(__file__).parent.parent / "wit/documents.schema.json"
    print(HEAD, end="")
    for name, schema in json.loads(path.read_text())["$defs"].items():
        print_struct(name, schema)


if __name__ == "__main__":
    main()
