"""JSON Schemas for a tool's Structs, in the plain form that every client understands."""

from typing import Any

import msgspec


def schema_of(kind: type) -> dict[str, Any]:
    """Return a schema with no `$ref`. msgspec puts one at the root, which clients refuse."""
    schema = msgspec.json.schema(kind)
    definitions = schema.pop("$defs")

    def inline(node: Any) -> Any:
        if isinstance(node, list):
            return [inline(item) for item in node]
        if not isinstance(node, dict):
            return node
        plain = {key: inline(value) for key, value in node.items() if key != "$ref"}
        if "$ref" in node:
            definition = inline(definitions[node["$ref"].rpartition("/")[2]])
            # A class's name and docstring are written for maintainers, not for the model.
            plain = {
                k: v for k, v in definition.items() if k not in ("title", "description")
            } | plain
        if isinstance(plain.get("enum"), list):
            plain.setdefault("type", "string")
        return plain

    inlined: dict[str, Any] = inline(schema)
    return inlined
