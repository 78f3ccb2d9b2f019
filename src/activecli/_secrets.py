"""Keeps secrets out of what is shown. A value counts as one by the name that it stands under."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_SECRET_NAME = r"(?i)key|token|secret|passw|credential|auth|cookie|header"
_SHORTEST_SECRET = 6


def secrets(*settings: Mapping[str, Any]) -> Iterator[str]:
    """The values, at any depth, whose names suggest a secret."""
    for mapping in settings:
        for name, value in mapping.items():
            if isinstance(value, Mapping):
                yield from secrets(value)
            elif isinstance(value, str) and re.search(_SECRET_NAME, name):
                yield value


def redact(text: str, hidden: Iterable[str]) -> str:
    parts = {part for secret in hidden for part in (secret, secret.rpartition(" ")[2])}  # the token of "Bearer token"
    for secret in sorted(parts, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


def masked_arguments(arguments: Iterable[str]) -> list[str]:
    """Arguments that the user wrote, less the values of flags whose names suggest a secret."""
    shown: list[str] = []
    hide_next = False
    for argument in arguments:
        name, equals, _ = argument.partition("=")
        secret = bool(re.search(_SECRET_NAME, name))
        if hide_next and not argument.startswith("-"):
            shown.append("***")
        else:
            shown.append(f"{name}=***" if equals and secret else argument)
        hide_next = secret and not equals and name.startswith("-")
    return shown
