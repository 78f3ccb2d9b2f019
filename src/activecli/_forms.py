"""Checks the values of an MCP server's form. A value may be a secret, so no error repeats one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from activecli import _wire
from activecli._wire import Json, as_object

_LONGEST_RULE = 200


def checked(values: Mapping[str, Any], schema: Json) -> Json:
    """The values as JSON data, or a `ValueError` that names the field. A field that is `None` is left out."""
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    given: Json = _wire.loads(_wire.dumps({name: value for name, value in values.items() if value is not None}))
    fields = as_object(schema.get("properties"))
    if not schema.get("additionalProperties") and (unknown := [name for name in given if name not in fields]):
        raise ValueError(f"the form has no field {unknown[0]!r}; its fields are {list(fields)}")
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
        validator = kind(schema, registry=Registry(), format_checker=_formats())  # An empty registry fetches nothing.
        error = next(validator.iter_errors(given), None)
    except (jsonschema.SchemaError, Unresolvable, RecursionError):
        raise ValueError("the server's form has a schema that is not valid, so it can only be denied") from None
    if error is None:
        return given
    if error.validator == "required":
        raise ValueError(f"the form is incomplete: {error.message}")
    subject = f"the field {error.absolute_path[0]!r}" if error.absolute_path else "the form"
    rule = f"{error.validator}: {_wire.dumps(error.validator_value).decode()[:_LONGEST_RULE]}"
    raise ValueError(f"{subject} does not fit its schema ({rule})")


def _formats() -> Any:
    """The four formats that MCP allows. jsonschema checks two of them only with further packages."""
    from datetime import datetime
    from urllib.parse import urlsplit

    from jsonschema import FormatChecker

    checker = FormatChecker(["email", "date"])
    checker.checks("uri", ValueError)(lambda text: not isinstance(text, str) or bool(urlsplit(text).scheme))
    checker.checks("date-time", ValueError)(
        lambda text: not isinstance(text, str) or datetime.fromisoformat(text.upper()).tzinfo is not None
    )
    return checker
