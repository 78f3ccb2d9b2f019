"""The parts of `fork()` and `rewind()` that do not wait for the driver."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from activecli import _checks
from activecli._command import placed
from activecli._command.conversation import Transcript
from activecli._command.options import Options
from activecli._command.state import CommandState
from activecli.errors import UnsupportedError
from activecli.provider import Provider
from activecli.results import FileChange, Result


@contextmanager
def exclusively(state: CommandState, what: str) -> Iterator[None]:
    """No turn runs or starts during the block."""
    inbox = state.inbox
    with state.lock:
        inbox.check_free()
        inbox.exclusive = what
    try:
        yield
    finally:
        inbox.exclusive = None


def fork_options(state: CommandState, given: Mapping[str, Any]) -> Options:
    if given.get("resume") is not None:
        raise ValueError("a fork has a session of its own, so it takes no resume: use open()")
    placed.kept(state.options.place, given.get("place"), "a fork")
    present = {"permissions": state.inbox.permissions, "budget": state.inbox.budget}
    return Options.checked(given, replace(state.options, model=None, resume=None, worktree=False, **present))


def forked(state: CommandState, provider: Provider, after: Result[Any] | None, options: Options) -> Transcript:
    """The conversation of a fork."""
    with state.lock:
        count = len(state.transcript.turns) if after is None else _count_up_to(state, after)
        _check_whole(state, provider, count)
        return state.transcript.fork(count, options.working_dir)


def count_to_keep(state: CommandState, after: Result[Any] | None, *, files: bool) -> int:
    """How many turns a rewind leaves. Raises if it cannot be done."""
    transcript = state.transcript
    count = transcript.count_before_last() if after is None else _count_up_to(state, after)
    if files:
        state.workspace.check_undoable(transcript.turns[count:])
    if count < len(transcript.turns):
        _check_whole(state, state.inbox.provider, count)
    return count


def rewind(state: CommandState, count: int, files: bool, give_up: Callable[[], bool]) -> tuple[FileChange, ...]:
    """This blocks. It is one step, so that a cancelled wait cannot part the files from the conversation."""
    changes = state.workspace.undo(state.transcript.turns[count:], give_up) if files else ()
    with state.lock:
        state.transcript.rewind(count)
    return changes


def _count_up_to(state: CommandState, after: object) -> int:
    return state.transcript.count_up_to(_checks.instance("after", after, Result))


def _check_whole(state: CommandState, provider: Provider, count: int) -> None:
    if not state.transcript.can_branch(provider, count):
        raise UnsupportedError(
            "The earlier turns of the resumed session could not be read, so a new session would not know them. "
            "Resume it by its id, on a provider that has the capability `sessions`.",
            provider=provider.name,
        )
