"""Codex sends an output schema to the API as a strict one, so it has to keep OpenAI's rules for those."""

from __future__ import annotations

import re
from urllib.parse import unquote

from activecli import _wire
from activecli._typed import schemas
from activecli.adapter import Json, as_object, as_text

_KEPT = {
    *("type", "description", "enum", "const", "anyOf", "$ref", "$defs", "definitions", "properties", "items"),
    *("pattern", "format", "multipleOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("minItems", "maxItems"),
}
_DESCRIBED = {
    *("format", "minLength", "maxLength", "uniqueItems", "contains", "minContains", "maxContains", "contentEncoding"),
    *("minProperties", "maxProperties", "dependentRequired", "not", "if", "then", "else", "examples"),
}
"""Keywords that a strict schema cannot have. The model is told them in the description."""
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_BEYOND_PATTERNS = r"\(\?(?!:)|\\[1-9AbBkpPzZ]"  # Lookarounds, flags, named groups, back references and the like.
_REFERENCE = r"#(/(\$defs|definitions)/[^/]+)?"

_MOST_PROPERTIES, _MOST_LEVELS, _MOST_VALUES, _MOST_CHARACTERS = 5000, 10, 1000, 120_000
_LARGE_ENUM, _MOST_CHARACTERS_IN_ONE = 250, 15_000


class _Inexpressible(Exception):
    pass


def strict(schema: Json) -> Json | None:
    """Each object is closed and requires all its properties, an optional one being nullable.

    `None` if that would rule out a valid answer, as for a dict or a value of any type, or if the API would refuse it.
    """
    loose = _without_unused(schemas.portable(schema))
    try:
        result = schemas.rewrite(loose, lambda node: _strict_node(node, loose))
    except _Inexpressible:
        return None
    return result if _is_within_limits(result) else None


def _without_unused(schema: Json) -> Json:
    """A type's own definition is often there twice, at the root and by name, and both would count toward the limits."""
    references = {as_text(node.get("$ref")) for node in _nodes(schema)}
    steps = (unquote(reference).split("/") for reference in references if reference.startswith("#/$defs/"))
    names = {path[2].replace("~1", "/").replace("~0", "~") for path in steps}
    used = {name: one for name, one in as_object(schema.get("$defs")).items() if name in names}
    return {key: value for key, value in schema.items() if key != "$defs"} | ({"$defs": used} if used else {})


def _nodes(schema: Json) -> list[Json]:
    nodes: list[Json] = []

    def collect(node: Json) -> Json:
        nodes.append(node)
        return node

    schemas.rewrite(schema, collect)
    return nodes


def _strict_node(node: Json, root: Json) -> Json:
    if {"allOf", "patternProperties"} & node.keys() or node.get("additionalProperties", False) is not False:
        raise _Inexpressible
    kept = {key: value for key, value in node.items() if key in _KEPT and (key != "format" or value in _FORMATS)}
    if told := {key: value for key, value in node.items() if key in _DESCRIBED and key not in kept}:
        kept["description"] = f"{node.get('description', '')} Also fits: {_wire.dumps(told).decode()}".lstrip()
    if "$ref" in kept:
        return _reference(kept)
    values = _values(kept)
    if re.search(_BEYOND_PATTERNS, as_text(kept.get("pattern"))) or not all(map(_is_literal, values)):
        raise _Inexpressible
    if "type" not in kept and "anyOf" not in kept:
        found = list(dict.fromkeys(_TYPES[type(value)] for value in values))
        if not found:
            raise _Inexpressible
        kept["type"] = found[0] if len(found) == 1 else found
    kinds = kept["type"] if isinstance(kept.get("type"), list) else [kept.get("type")]
    if ("array" in kinds and not kept.get("items")) or ("object" in kinds and "properties" not in kept):
        raise _Inexpressible
    if "properties" in kept:
        properties, required = as_object(kept["properties"]), node.get("required", ())
        if properties.keys() < {*properties, *required} or not all(
            isinstance(one, dict) for one in properties.values()
        ):
            raise _Inexpressible
        kept["properties"] = {
            name: one if name in required or schemas.allows_null(one, root) else _nullable(one)
            for name, one in properties.items()
        }
        kept |= {"required": list(properties), "additionalProperties": False}
    return kept


def _reference(node: Json) -> Json:
    """Nothing may stand beside a `$ref`, so a description goes around it."""
    if node.keys() - {"$ref", "description", "type"} or not re.fullmatch(_REFERENCE, as_text(node["$ref"])):
        raise _Inexpressible
    alone = {"$ref": node["$ref"]}
    return {"anyOf": [alone], "description": node["description"]} if "description" in node else alone


def _nullable(node: Json) -> Json:
    rest = {key: value for key, value in node.items() if key != "description"}
    options = rest["anyOf"] if rest.keys() == {"anyOf"} else [rest]
    return {"anyOf": [*options, {"type": "null"}], **{key: node[key] for key in node.keys() - rest.keys()}}


def _values(node: Json) -> list[object]:
    return list(node.get("enum", [node["const"]] if "const" in node else []))


def _is_literal(value: object) -> bool:
    """Whether the API takes it in an enum: it refuses a string with a quote or a line break."""
    return type(value) in _TYPES and not re.search(r'["\n]', as_text(value))


def _is_within_limits(schema: Json) -> bool:
    nodes = _nodes(schema)
    properties = [name for node in nodes for name in node.get("properties", ())]
    names = [name for node in nodes for key in ("$defs", "definitions") for name in node.get(key, ())]
    enums = [[str(value) for value in _values(node)] for node in nodes]
    return (
        len(properties) <= _MOST_PROPERTIES
        and sum(map(len, enums)) <= _MOST_VALUES
        and sum(len(text) for texts in (properties, names, *enums) for text in texts) <= _MOST_CHARACTERS
        and all(len(enum) <= _LARGE_ENUM or sum(map(len, enum)) <= _MOST_CHARACTERS_IN_ONE for enum in enums)
        and _levels(schema, schema, {"#": 0}) <= _MOST_LEVELS
    )


def _levels(node: object, root: Json, known: dict[str, int]) -> int:
    """How deeply objects are nested. A reference to what encloses it adds nothing."""
    node = as_object(node)
    if reference := as_text(node.get("$ref")):
        if reference not in known:
            known[reference] = 0
            known[reference] = _levels(schemas.target(reference, root), root, known)
        return known[reference]
    inner = *as_object(node.get("properties")).values(), *node.get("anyOf", ()), *filter(None, [node.get("items")])
    return ("properties" in node) + max((_levels(one, root, known) for one in inner), default=0)
