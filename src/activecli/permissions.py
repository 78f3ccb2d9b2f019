"""Permission modes, in words that belong to no CLI."""

from __future__ import annotations

import os
from enum import StrEnum

from activecli import _checks
from activecli.errors import DangerousNotAllowedError

_GATE = "ACTIVECLI_ALLOW_DANGEROUS"


class Permissions(StrEnum):
    """The most that the agent may do without asking. A provider may be stricter, but never looser."""

    PLAN = "plan"
    """The agent reads, and may propose a plan. It changes nothing, whatever your allow rules say."""
    ASK_BEFORE_EDIT = "ask-before-edit"
    """The agent asks before it edits a file or runs a command that changes things."""
    AUTO_EDIT = "auto-edit"
    """Edits in the project run without asking. The agent asks about commands."""
    AUTO = "auto"
    """The CLI's own classifier decides what runs."""
    DONT_ASK = "dont-ask"
    """Whatever would need approval is refused."""
    BYPASS = "bypass"
    """Everything runs. This needs `ACTIVECLI_ALLOW_DANGEROUS=1` in the environment."""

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
