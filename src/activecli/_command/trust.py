"""What the user is told, and which modes are refused, when a process goes without parts of an untrusted project."""

from __future__ import annotations

from collections.abc import Sequence

from activecli.adapter import Launch, LeftOut
from activecli.errors import UnsupportedError
from activecli.events import NoticeEvent
from activecli.permissions import Permissions

_ACT_UNASKED = Permissions.AUTO_EDIT, Permissions.AUTO, Permissions.BYPASS
_MOST_NAMED = 20


def launch_notices(launch: Launch, provider: str, working_dir: str, trust: bool | None) -> list[NoticeEvent]:
    """One notice for all that was left out, and then the provider's own."""
    notices = [NoticeEvent(text=text) for text in launch.notices]
    if launch.left_out:
        text = (
            f"{working_dir} is not trusted, so {provider} runs without {_listed(launch.left_out)}. "
            "If you trust this project, pass trust_project=True."
        )
        notices.insert(0, NoticeEvent(level="warning" if trust is None else "info", text=text))
    return notices


def missing_guards(launch: Launch, trust: bool | None) -> tuple[LeftOut, ...]:
    """What could have blocked a tool, and was left out without the user's say."""
    return tuple(part for part in launch.left_out if part.guards) if trust is None else ()


def check_mode(mode: Permissions | None, guards: Sequence[LeftOut]) -> None:
    """Raise if the agent would act unasked where the project counts on a hook to stop it."""
    if guards and mode in _ACT_UNASKED:
        raise UnsupportedError(
            f"This project is not trusted, so the agent would run without {_listed(guards)}, which may be there to "
            f"block tools. For the mode {mode}, pass trust_project=True to load that, or trust_project=False to go "
            "without it."
        )


def _listed(parts: Sequence[LeftOut]) -> str:
    names = list(dict.fromkeys(part.what for part in parts))
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED:,} more"]
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last
