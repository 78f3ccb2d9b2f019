"""Codex sends an output schema to the API as a strict one, so it has to keep OpenAI's rules for those."""

from __future__ import annotations

from activecli._typed import schemas
from activecli.adapter import Json, as_object

_KEPT = {
    *("type", "description", "enum", "const", "anyOf", "$ref", "$defs", "definitions", "properties", "items"),
    *("pattern", "format", "multipleOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("minItems", "maxItems"),
}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


class _Inexpressible(Exception):
    pass


def strict(schema: Json) -> Json | None:
    """Each object is closed and requires all its properties, an optional one being nullable.

    `None` if that would rule out a valid answer, as for a dict or a value of any type.
    """
    loose = schemas.portable(schema)

    def change(node: Json) -> Json:
        if {"allOf", "patternProperties"} & node.keys() or node.get("additionalProperties", False) is not False:
            raise _Inexpressible
        kept = {key: value for key, value in node.items() if key in _KEPT and (key != "format" or value in _FORMATS)}
        if "$ref" in kept:
            return {"$ref": kept["$ref"]}  # nothing may stand beside it
        if "type" not in kept and "anyOf" not in kept:
            values = kept.get("enum", [kept["const"]] if "const" in kept else [])
            kinds = list(dict.fromkeys(_TYPES.get(type(value)) for value in values))
            if not kinds or None in kinds:
                raise _Inexpressible
            kept["type"] = kinds[0] if len(kinds) == 1 else kinds
        kinds = kept.get("type") if isinstance(kept.get("type"), list) else [kept.get("type")]  # type: ignore[assignment]
        if ("array" in kinds and not kept.get("items")) or ("object" in kinds and "properties" not in kept):
            raise _Inexpressible
        if "properties" in kept:
            required = node.get("required", ())
            kept["properties"] = {
                name: one if name in required or schemas.allows_null(one, loose) else {"anyOf": [one, {"type": "null"}]}
                for name, one in as_object(kept["properties"]).items()
            }
            kept |= {"required": list(kept["properties"]), "additionalProperties": False}
        return kept

    try:
        return schemas.rewrite(loose, change)
    except _Inexpressible:
        return None
