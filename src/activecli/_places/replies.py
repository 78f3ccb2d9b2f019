"""Reads what a supervisor says, none of which is trusted."""

from __future__ import annotations

import json
from typing import Annotated, Any

import msgspec

LONGEST = 8 << 20
"""Bytes of JSON in one answer, which is room for a folder of some 100,000 files."""
_BAD_VALUE = -1

Errno = Annotated[int, msgspec.Meta(ge=_BAD_VALUE, le=4095)]
ExitCode = Annotated[int, msgspec.Meta(ge=-127, le=255)]


class Nonsense(Exception):
    """It is not what was asked for."""


class _Reply(msgspec.Struct):
    value: Any = None
    error: tuple[Errno, str] | None = None


def decode(text: bytes, kind: Any) -> Any:
    """JSON, as a value of a type. msgspec's own parser would refuse the lone surrogates of a name that is no UTF-8."""
    try:
        if len(text) <= LONGEST:
            return msgspec.convert(json.loads(text), kind)
    except (ValueError, RecursionError, msgspec.ValidationError):
        pass
    raise Nonsense


def answer(message: bytes, kind: Any) -> Any:
    """The value of a call. Raises the call's own `OSError` or `ValueError`, or `Nonsense`."""
    head, _, content = message.partition(b"\n")
    reply = decode(head, _Reply)
    if reply.error is not None:
        code, text = reply.error[0], "".join(char if char.isprintable() else " " for char in reply.error[1][:1000])
        raise ValueError(text) if code == _BAD_VALUE else OSError(code, text)
    try:
        return content if kind is bytes else msgspec.convert(reply.value, kind)
    except (ValueError, msgspec.ValidationError):
        raise Nonsense from None
