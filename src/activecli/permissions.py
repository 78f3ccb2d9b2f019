"""Permission modes, in words that belong to no CLI."""

from __future__ import annotations

import os
from enum import StrEnum

from activecli import _checks
from activecli.errors import DangerousNotAllowedError

_GATE = "ACTIVECLI_ALLOW_DANGEROUS"


class Permissions(StrEnum):
    """A ceiling on what the agent does unasked. A provider may be stricter, never looser."""

    PLAN = "plan"
    ASK_BEFORE_EDIT = "ask-before-edit"
    AUTO_EDIT = "auto-edit"
    AUTO = "auto"
    DONT_ASK = "dont-ask"
    BYPASS = "bypass"

    @classmethod
    def _missing_(cls, value: object) -> Permissions:
        name = _checks.instance("permissions", value, str).strip().lower().replace("_", "-")
        for mode in cls:
            if mode == name:
                return mode
        raise ValueError(f"unknown permissions {value!r}: use one of {', '.join(cls)}")


def _check_gate(what: str) -> None:
    if os.environ.get(_GATE) != "1":
        raise DangerousNotAllowedError(
            f"{what} lets the agent run anything unasked. If that is what you mean, set {_GATE}=1 in the environment."
        )


def _checked(value: Permissions | str | None) -> Permissions | None:
    mode = None if value is None else Permissions(value)
    if mode is Permissions.BYPASS:
        _check_gate("The bypass mode")
    return mode
