"""What a model is told when its agent has ended the turn at a refusal, so that the turn can go on."""

from __future__ import annotations

from activecli._providers.acp.profile import AcpProfile
from activecli.errors import TurnFailedError

MOST = 20
"""How many times one turn goes on."""
OPENING = "<tool-calls-denied>"
"""A stored message that begins with this is no turn of the user's, but a part of the turn before it."""


def line(name: str, subject: str, reason: str) -> str:
    return f"- {name}{f' ({subject})' if subject else ''}: {reason}"


def message(lines: list[str]) -> str:
    listed = "\n".join(lines)
    return (
        f"{OPENING}\n{listed}\n</tool-calls-denied>\n"
        "These tool calls were denied and did not run. Do not try to get around that. Go on with the last request "
        "without them, or say why you cannot."
    )


def too_many(profile: AcpProfile) -> TurnFailedError:
    return TurnFailedError(f"{profile.label} did not finish the turn: its tool calls were denied {MOST + 1} times.")
