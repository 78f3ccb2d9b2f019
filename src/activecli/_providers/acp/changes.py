"""What an edit does to files, as whole texts, and ACP's `diff` blocks read as that."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import PurePath
from typing import NamedTuple

from activecli._providers import diffs
from activecli._providers.acp import frames
from activecli.adapter import Json, RefusedFile, Setup, as_text

_LARGEST = 16 << 20  # Bytes of a file. The scripts that run in the CLIs have the same limit.


class Change(NamedTuple):
    """Of one file. A text is `None` where there is no file."""

    path: str
    before: str | None
    after: str | None


class Unknown(Exception):
    """What an edit does cannot be told."""


def diff(changes: Iterable[Change], setup: Setup) -> str | None:
    """`None` if there are no changes, or if finding one raises `Unknown`."""
    try:
        return "".join(_unified(change, setup) for change in changes) or None
    except Unknown:
        return None


def _unified(change: Change, setup: Setup) -> str:
    if change.before == change.after:
        return ""
    real = setup.machine.realpath(setup.working_dir)  # An agent may name a file by either path of the folder.
    folder = real if PurePath(change.path).is_relative_to(real) else setup.working_dir
    return diffs.unified(folder, *change)


def on_disk(path: str, setup: Setup) -> str | None:
    """A file's text. It is that from before an edit only while the agent waits for the answer to its request.

    Bytes that are not UTF-8 make it `Unknown`: an edit spoils them, which a diff of texts would not show.
    """
    path = os.path.join(setup.working_dir, path)
    try:
        return setup.machine.read(path, _LARGEST).decode() if setup.machine.exists(path) else None
    except (OSError, ValueError, RefusedFile):
        raise Unknown from None


def written(record: Json) -> Change:
    """From what a script in the CLI saw as the file was written or removed."""
    before, after = (None if record.get(key) is None else as_text(record[key]) for key in ("before", "after"))
    return Change(as_text(record.get("path")), before, after)


def stated(call: Json) -> list[Change]:
    """A call's `diff` blocks, taken for whole files as the protocol has it."""
    return [
        Change(path, old if isinstance(old := block.get("oldText"), str) else None, None if gone else new)
        for block in frames.diffs(call)
        if (path := as_text(block.get("path"))) and isinstance(new := block.get("newText"), str)
        for gone in [call.get("kind") == "delete" and not new]
    ]


def in_file(change: Change, setup: Setup) -> Change:
    """A change that is asked about, held against its file. Some agents give only the piece that they replace."""
    try:
        text = on_disk(change.path, setup)
    except Unknown:
        return change
    if text is None or not change.before or change.after is None:
        return change._replace(before=text if text is not None else change.before or None)
    if text.count(change.before) == 1:
        return Change(change.path, text, text.replace(change.before, change.after))
    return change


def placed(change: Change, setup: Setup) -> Change:
    """The same for a change that may have been made already. A piece that cannot be placed is `Unknown`."""
    path, before, after = change
    try:
        text = on_disk(path, setup) if before and after is not None else None
    except Unknown:
        return change
    if text is None or not before or after is None or text in (before, after):
        return change
    waiting, made = text.count(before), text.count(after) if after else 0
    if made == 1 and waiting == after.count(before):
        return Change(path, text.replace(after, before), text)
    if waiting == 1 and after != before:
        return Change(path, text, text.replace(before, after))
    if waiting or made or not after:
        raise Unknown
    return change  # The file has changed again since.
