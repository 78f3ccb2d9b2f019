"""A chat's checkpoints: `/undo`, `/diff`, and going on without them where they cannot be taken."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from activecli._sync.command.command import Command
from activecli._sync.command.turn import Turn
from activecli.cli._exit import UsageError
from activecli.cli._screen import Screen
from activecli.cli._terminal import diff_rows
from activecli.cli._text import Page, Row, literal
from activecli.errors import CheckpointError, ConflictError

_ALONE = "`/undo conversation` forgets the turn and leaves the files as they are."
_UNDONE = {"added": "removed", "modified": "restored", "deleted": "restored"}
_MOST_LISTED = 20


def has_checkpoints(command: Command) -> bool:
    return command._state.workspace.takes_checkpoints


def send(command: Command, message: str, screen: Screen, *, expand: bool) -> Turn[Any]:
    """Start a turn, if need be without a checkpoint. Nobody asked for those, so they must not stand in the way."""
    try:
        return command.send(message, expand=expand)
    except CheckpointError as error:
        screen.warn(f"{error.args[0]}\nThe chat goes on without checkpoints, so /undo and /diff cannot see files.")
        command._state.workspace.stop_checkpoints()
        return command.send(message, expand=expand)


def undo(command: Command, what: str, screen: Screen) -> None:
    if what not in ("", "conversation"):
        raise UsageError(f"/undo takes back the last turn with its changes to files. {_ALONE}")
    if not what and not has_checkpoints(command):
        raise UsageError(f"this chat takes no checkpoints, so nothing was undone. {_ALONE}")
    try:
        changes = command.rewind(files=not what)
    except (ConflictError, CheckpointError) as error:
        raise UsageError(f"{error.args[0]}\n{_ALONE}") from None
    files = "the files are as it left them" if what else "its changes are undone" if changes else "it changed no file"
    screen.tell(f"The last turn is forgotten, and {files}.")
    for change in changes[:_MOST_LISTED]:
        screen.tell(f"  {_UNDONE[change.kind]} {literal(change.path)}")
    if more := changes[_MOST_LISTED:]:
        screen.tell(f"  and {len(more):,} more")
    if patch := "".join(change.diff for change in changes):
        _offer(patch, screen)


def _offer(patch: str, screen: Screen) -> None:
    """What the person edited while a command ran has been undone with the turn."""
    from activecli._workspace.records import keep_patch

    try:
        screen.tell(f"What was undone is kept for 30 days, for git apply: {literal(str(keep_patch(patch)))}")
    except OSError as error:
        screen.warn(f"What was undone could not be kept, so here it is. {error}")
        screen.tell_rows(partial(_rows, patch))


def show_diff(command: Command, screen: Screen) -> None:
    if not has_checkpoints(command):
        raise UsageError("this chat takes no checkpoints, so its changes are not known.")
    screen.tell_rows(partial(_rows, command.diff()))


def _rows(patch: str, page: Page) -> Iterator[Row]:
    if not patch:
        yield from page.wrap("No file has been changed by a turn of this chat.")
    for number, part in enumerate(patch.split("\ndiff --git ") if patch else ()):
        text, is_binary, _ = part.partition("\nGIT binary patch\n")
        yield from diff_rows(f"{'diff --git ' * bool(number)}{text}" + "\n(a binary file)" * bool(is_binary), page)
