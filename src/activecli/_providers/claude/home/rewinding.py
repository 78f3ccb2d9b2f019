"""What a launch has to know of the stored conversation: where to cut it, and whether it holds a mark."""

from __future__ import annotations

from itertools import dropwhile
from typing import Literal

from activecli._providers.claude import frames
from activecli._providers.claude.home.branch import Branch
from activecli._providers.claude.home.files import StoredFileError, StrPath
from activecli._providers.claude.home.store import find
from activecli._providers.claude.home.transcript import texts
from activecli._providers.claude.home.turns import is_synthetic
from activecli._wire import Json, as_text
from activecli.adapter import Setup


def first_to_drop(setup: Setup, root: StrPath) -> str | None:
    """The uuid of the user's message that follows `setup.rewind_to`, if any. Raises `ResumeError` if none will do."""
    try:
        branch = _branch(setup, root)
        if branch is None or setup.rewind_to not in branch.uuids:
            raise frames.resume_error(setup.session_id, "the point to go back to is gone")
        onward = dropwhile(lambda record: record.get("uuid") != setup.rewind_to, branch.records())
        later = [(_part(record), as_text(record.get("uuid"))) for record in onward][1:]
    except StoredFileError as error:
        raise frames.resume_error(setup.session_id, str(error)) from None
    if any(part == "compaction" for part, _ in later):
        raise frames.resume_error(setup.session_id, "only a fork can go back past a compaction")
    part, uuid = next(((part, uuid) for part, uuid in later if part), (None, None))
    if part == "reply":
        raise frames.resume_error(setup.session_id, "it can go back only to just before a message")
    return uuid


def has_dropped(setup: Setup, root: StrPath, uuid: str) -> bool:
    branch = _branch(setup, root)
    return branch is not None and uuid not in branch.uuids


def holds_mark(setup: Setup, root: StrPath) -> bool | None:
    """Whether `setup.sought` is in the conversation, and not only in a turn that was rewound."""
    try:
        if not setup.sought or (branch := _branch(setup, root)) is None:
            return None
        said = (record.get("message") for record in branch.records() if record.get("type") == "user")
        return any(setup.sought in text for message in said for text in texts(message))
    except StoredFileError:
        return None


def _branch(setup: Setup, root: StrPath) -> Branch | None:
    path = find(setup.machine, str(root), setup.working_dir, setup.session_id or "")
    return Branch(setup.machine, path) if path else None


def _part(record: Json) -> Literal["message", "reply", "compaction"] | None:
    if record.get("type") == "user" and not record.get("isMeta") and "toolUseResult" not in record:
        return "message"
    if record.get("type") == "assistant" and not is_synthetic(record):
        return "reply"
    return "compaction" if record.get("subtype") == "compact_boundary" else None
