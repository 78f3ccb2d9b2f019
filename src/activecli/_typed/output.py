"""A typed answer: how it is asked for, found in what the agent said, and asked for again."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from activecli import _wire
from activecli._typed import schemas
from activecli._typed.shapes import Mismatch, SchemaShape, Shape
from activecli.errors import StructuredOutputError

_FENCE = r"(?m)^[ \t]*```[\w-]*[ \t\r]*$"


class Output:
    def __init__(self, wanted: object) -> None:
        if isinstance(wanted, str | bytes | int | float | list | tuple):
            raise TypeError(f"output must be a type or a JSON Schema as a dict, not a {type(wanted).__name__}")
        self._shape = SchemaShape(wanted, "output") if isinstance(wanted, Mapping) else Shape(wanted, "output")
        self.schema, self._wrapped = schemas.as_root(self._shape.schema)
        """What the agent is asked for: always an object."""

    def request(self) -> str:
        """For the prompt, where the CLI has no way of its own."""
        return (
            "When you are done, give your final answer as one JSON object that fits this JSON Schema, "
            f"with no other text:\n{_wire.dumps(self.schema).decode()}"
        )

    def decode(self, text: str, value: object = None) -> Any:
        """The answer as its type. `value` is the CLI's own reading of it, if it has one."""
        try:
            found = schemas.without_absent(_find_json(text) if value is None else value, [self.schema], self.schema)
            if self._wrapped and isinstance(found, dict) and found.keys() == {schemas.WRAPPER}:
                found = found[schemas.WRAPPER]
            return self._shape.convert(found)
        except Mismatch as mismatch:
            wrong = mismatch
        except RecursionError:
            wrong = Mismatch("It is nested too deeply")
        raw = text if value is None else _wire.dumps(value).decode()
        raise StructuredOutputError(f"The answer does not fit its schema: {wrong}.", text=raw, path=wrong.path)


def _find_json(text: str) -> object:
    """The whole text, the last fenced block, the last paragraph, or what stands between the outermost brackets.

    An earlier block may be a draft or an example, so it never stands in for a wrong answer.
    """
    fenced = re.split(_FENCE, text)[1::2][-1:]
    spans = sorted(
        ((text.find(pair[0]), text.rfind(pair[1]) + 1) for pair in ("{}", "[]")), key=lambda at: at[0] - at[1]
    )
    for piece in text, *fenced, text.rpartition("\n\n")[2], *(text[start:end] for start, end in spans):
        try:
            return msgspec.json.decode(piece)
        except _wire.REJECTED:
            continue
    raise Mismatch("It is not JSON")
