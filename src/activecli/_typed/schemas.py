"""Operations on JSON Schemas that do not depend on where one came from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from activecli._wire import Json, as_object

_ONE = "items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"
_LISTS = "anyOf", "oneOf", "allOf", "prefixItems", "items"
_NAMED = "properties", "patternProperties", "$defs", "definitions"

WRAPPER = "value"
"""The only property of the object that carries any other kind of answer, as the models' APIs want an object."""


def rewrite(schema: Json, change: Callable[[Json], Json]) -> Json:
    """A copy with `change` applied to each subschema, innermost first. No property is taken for a keyword."""

    def each(value: object) -> object:
        return rewrite(value, change) if isinstance(value, dict) else value

    copy: Json = {}
    for key, value in schema.items():
        if key in _NAMED and isinstance(value, dict):
            copy[key] = {name: each(item) for name, item in value.items()}
        elif key in _LISTS and isinstance(value, list):
            copy[key] = list(map(each, value))
        else:
            copy[key] = each(value) if key in _ONE else value
    return change(copy)


def target(reference: object, root: Json) -> object:
    """The part of `root` that a `$ref` points at, or `None`."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    found: object = root
    for part in unquote(reference).split("/")[1:]:
        parts = {str(index): item for index, item in enumerate(found)} if isinstance(found, list) else as_object(found)
        found = parts.get(part.replace("~1", "/").replace("~0", "~"))
    return found


def resolve(node: Json, root: Json) -> Json:
    """What a local `$ref` points at, with the keywords that stand beside it."""
    for _ in range(32):
        if (found := target(node.get("$ref"), root)) is None:
            break
        node = {**as_object(found), **{key: value for key, value in node.items() if key != "$ref"}}
    return node


def as_root(schema: Json) -> tuple[Json, bool]:
    """The schema with a plain object at its root, and whether the answer had to be put under `WRAPPER` for that."""
    root = resolve(schema, schema) | {key: value for key, value in schema.items() if key in ("$defs", "definitions")}
    if root.get("type") == "object" and not {"anyOf", "oneOf", "allOf"} & root.keys():
        return root, False

    def move(node: Json) -> Json:
        reference = node.get("$ref")
        if isinstance(reference, str) and reference[:1] == "#" and not reference.startswith(("#/$defs", "#/defin")):
            return {**node, "$ref": f"#/properties/{WRAPPER}{reference[1:]}"}
        return node

    inner = rewrite(schema, move)
    shared: Json = {key: inner.pop(key) for key in ("$schema", "$defs", "definitions") if key in inner}
    wrapper = {"properties": {WRAPPER: inner}, "required": [WRAPPER], "additionalProperties": False}
    return {"type": "object", **wrapper, **shared}, True


def portable(schema: Json) -> Json:
    """Without the keywords that the CLIs refuse. The result is looser, so an answer is still checked locally."""

    def change(node: Json) -> Json:
        for keyword in "$schema", "$id", "discriminator":
            node.pop(keyword, None)
        if "oneOf" in node and "anyOf" not in node:
            node["anyOf"] = node.pop("oneOf")
        fixed = node.pop("prefixItems", None) or (node.pop("items") if isinstance(node.get("items"), list) else None)
        if fixed:
            rest = [node["items"]] if isinstance(node.get("items"), dict) else []
            node["items"] = {"anyOf": [*fixed, *rest]}
            order = ", ".join(str(item.get("type", "value")) for item in map(as_object, fixed))
            node["description"] = f"{node.get('description', '')} In this order: {order}.".strip()
        return node

    return rewrite(schema, change)


def _alternatives(node: object, root: Json, depth: int = 0) -> Iterator[Json]:
    found = resolve(as_object(node), root)
    options = found.get("anyOf") or found.get("oneOf") or ()
    if not options or "properties" in found:
        yield found
    for option in options if depth < 8 else ():
        yield from _alternatives(option, root, depth + 1)


def allows_null(node: object, root: Json) -> bool:
    def allows(option: Json) -> bool:
        if "enum" in option or "const" in option:
            return None in option.get("enum", [option.get("const")])
        kind = option.get("type", "null")
        return kind == "null" or (isinstance(kind, list) and "null" in kind)

    return any(map(allows, _alternatives(node, root)))


def without_absent(value: Any, nodes: list[object], root: Json) -> Any:
    """Drop each null that stands for an optional property, as a strict schema has no other way to leave one out."""
    if not isinstance(value, dict | list):
        return value
    every = [option for node in nodes for option in _alternatives(node, root)]
    options = [option for at, option in enumerate(every) if option not in every[:at]]  # or recursion multiplies them
    if isinstance(value, list):
        items = [item for option in options for item in (option.get("items"), *option.get("prefixItems", ()))]
        return [without_absent(item, list(filter(None, items)), root) for item in value]
    # The members of a union that have exactly these properties are the ones meant.
    options = [option for option in options if as_object(option.get("properties")).keys() == value.keys()] or options
    kept = {}
    for name, item in value.items():
        owners = [option for option in options if name in as_object(option.get("properties"))]
        inner = [option["properties"][name] for option in owners]
        optional = any(name not in option.get("required", ()) for option in owners)
        if item is not None or not optional or any(allows_null(node, root) for node in inner):
            kept[name] = without_absent(item, inner or [o.get("additionalProperties") for o in options], root)
    return kept
