"""Stored sessions: finding them, ordering them before any is opened, and the files that lie beside a transcript."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

from activecli._files import DISK, Files
from activecli._providers.claude.home import files
from activecli._providers.claude.home.ends import read_ends, session_of
from activecli._providers.claude.home.transcript import SessionTotals, TranscriptEntry, count, read_entries

SUFFIX = ".jsonl"
Found: TypeAlias = tuple[float, str, str, os.stat_result]
"""A transcript's modification time, file name, path and status, in the order that sorts by age."""


class StoredSubagent(msgspec.Struct, frozen=True, kw_only=True):
    """The transcript of a subagent."""

    id: str
    path: Path
    meta: dict[str, Any]
    """What the CLI noted about it, such as `agentType` and `description`."""

    def entries(self, *, max_line_bytes: int | None = None) -> Iterator[TranscriptEntry]:
        return read_entries(self.path, max_line_bytes)


class StoredSession(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """A conversation on disk. The fields come from the two ends of its transcript."""

    id: str
    title: str | None
    """The user's name for the session, or else the CLI's title or summary. Only 64 KiB at each end is searched."""
    preview: str | None
    """The first prompt in the first 8 MiB, on one line of at most 160 characters. A command such as `/clear` counts
    only if no prompt follows it.
    """
    git_branch: str | None
    first_timestamp: datetime | None
    last_timestamp: datetime | None
    modified: datetime
    size: int
    is_empty: bool
    """Whether the session has no user or assistant entry."""
    # Making a Path costs as much as opening the file, so a listing keeps text.
    _file: str
    _cwd: str | None

    @property
    def path(self) -> Path:
        """The transcript's file."""
        return Path(self._file)

    @property
    def slug(self) -> str:
        """The name of the project's folder."""
        return self.path.parent.name

    @property
    def working_dir(self) -> Path | None:
        """The folder in which the session began."""
        return files.optional_path(self._cwd)

    @cached_property
    def totals(self) -> SessionTotals:
        """The count of messages, the main agent's tokens, and the last cost recorded. The first use reads the whole
        file.
        """
        return count(self.path)

    def entries(self, *, max_line_bytes: int | None = None) -> Iterator[TranscriptEntry]:
        """Every entry in file order, read as it is asked for."""
        return read_entries(self.path, max_line_bytes)

    def subagents(self) -> list[StoredSubagent]:
        """The transcripts of the session's subagents."""
        own = (path for path in files.files_below(self._beside("subagents"), SUFFIX) if path.name.startswith("agent-"))
        # Older versions kept them in the project's folder, among those of other sessions.
        loose = (path for path in files.files_in(self.path.parent, SUFFIX) if path.name.startswith("agent-"))
        owners = files.read_each(loose, lambda path: (path, session_of(path)))
        return [_subagent(path) for path in (*own, *(path for path, owner in owners if owner == self.id))]

    def tool_results(self) -> dict[str, Path]:
        """The files of tool output that was too long for the transcript, by stem."""
        return {path.stem: path for path in files.files_in(self._beside("tool-results"), "")}

    def workflows(self) -> dict[str, dict[str, Any]]:
        """The state of each workflow run, by stem."""
        paths = files.files_in(self._beside("workflows"), ".json")
        return dict(files.read_each(paths, lambda path: (path.stem, files.read_object(path))))

    def _beside(self, name: str) -> Path:
        return self.path.with_suffix("") / name

    def __repr__(self) -> str:
        return f"<StoredSession {self.id} {self.modified:%Y-%m-%d %H:%M} {self.title or self.preview!r}>"


def _subagent(path: Path) -> StoredSubagent:
    meta = files.read_each(filter(os.path.isfile, [path.with_suffix(".meta.json")]), files.read_object)
    return StoredSubagent(id=path.stem.removeprefix("agent-"), path=path, meta=meta[0] if meta else {})


def transcripts(folder: files.StrPath) -> list[Found]:
    found = []
    for entry in files.scan(folder):
        name = entry.name
        # Older versions kept the transcripts of subagents here too.
        if name.endswith(SUFFIX) and not name.startswith("agent-"):
            try:
                status = entry.stat()
            except OSError as error:
                files.skipped(entry.path, error)
                continue
            if stat.S_ISREG(status.st_mode):
                found.append((status.st_mtime, name, entry.path, status))
    return found


def describe(name: str, path: str, status: os.stat_result, disk: Files = DISK) -> StoredSession:
    ends = read_ends(disk, path, status.st_size)
    return StoredSession(
        id=name.removesuffix(SUFFIX),
        title=ends.title,
        preview=ends.preview,
        git_branch=ends.git_branch,
        first_timestamp=ends.first_timestamp,
        last_timestamp=ends.last_timestamp,
        modified=files.modified(status),
        size=status.st_size,
        is_empty=ends.is_empty,
        _file=path,
        _cwd=ends.cwd,
    )


def describe_each(found: Iterable[Found], disk: Files = DISK) -> Iterator[StoredSession]:
    for _, name, path, status in found:
        try:
            yield describe(name, path, status, disk)
        except OSError as error:
            files.skipped(path, error)


def locate(projects: Path, session_id: str) -> Path:
    """A session's transcript. If several projects hold a copy, the one written last."""
    name = files.check_name(session_id, "session") + SUFFIX
    copies = [path for entry in files.scan(projects) if os.path.isfile(path := os.path.join(entry, name))]
    if not copies:
        raise files.NotStoredError(f"There is no session {session_id!r} in {projects}.", session_id=session_id)
    return Path(max(copies, key=os.path.getmtime))
