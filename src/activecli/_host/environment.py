"""The environment that a CLI gets, and keeping the secrets in it out of what is shown."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from activecli._host.discovery import augmented_path
from activecli.provider import Provider

_SECRET_NAME = r"(?i)key|token|secret|passw|credential|auth|cookie|header"
_SHORTEST_SECRET = 6
MARKER = "ACTIVECLI_TREE_"


def environment(provider: Provider) -> dict[str, str]:
    environ: dict[str, str] = {}
    if not provider.clear_env:
        environ = {name: value for name, value in os.environ.items() if name not in provider._not_inherited}
        environ["PATH"] = augmented_path(environ, provider._install_folders)
    return updated(environ, provider.env)


def updated(environ: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    """A copy with the changes, where `None` removes a variable."""
    if sys.platform == "win32":
        changes = {name.upper(): value for name, value in changes.items()}
    return {name: value for name, value in {**environ, **changes}.items() if value is not None}


def new_marker() -> str:
    """The name of the variable that a CLI's descendants are known by. The name is random, so nested use adds more."""
    return MARKER + os.urandom(8).hex().upper()


def markers() -> dict[str, str]:
    """Those of the trees that this process is in. They pass even through `clear_env`, or its CLIs would escape them."""
    return {name: "1" for name in list(os.environ) if name.startswith(MARKER)}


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
