"""Finds and writes the files of sessions: `~/.gemini/tmp/PROJECT/chats/session-TIME-ID.jsonl`.

The name has eight characters of the id. The CLI loads only a session that is filed under its working directory.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from activecli import _wire
from activecli._providers.acp.gemini.chats import portable
from activecli._providers.acp.gemini.chats.log import Log
from activecli._providers.acp.gemini.settings import home_folder, read_text
from activecli._wire import Json, as_object, as_text
from activecli.adapter import Files

_MARKER = ".project_root"


class Folders:
    def __init__(self, machine: Files, working_dir: str, environ: Mapping[str, str]) -> None:
        self._machine, self._working_dir = machine, _comparable(working_dir)
        home = home_folder(machine, working_dir, environ)
        self._root = home / (".cache/.gemini" if environ.get("SANDBOX") == "sandbox-exec" else ".gemini")
        self.top = self._root / "tmp"

    def own(self) -> list[Path]:
        """The files of the working directory. The CLI's own screen files them under its real path."""
        names = {self._working_dir, _comparable(self._machine.realpath(self._working_dir))}
        return [path for project in filter(None, map(self._project_of, names)) for path in self._files(project)]

    def named_like(self, session_id: str) -> list[Path]:
        """The files in any project whose names fit an id."""
        endings = f"-{session_id[:8]}.jsonl", f"-{session_id[:8]}.json"
        return [path for project in self._projects() for path in self._files(project) if path.name.endswith(endings)]

    def find(self, session_id: str) -> list[Log]:
        """Each file of a session. The first is the one that the CLI would choose."""
        logs = (read(self._machine, path) for path in self.named_like(session_id))
        found = [log for log in logs if log and session_id and log.id == session_id]
        return sorted(found, key=lambda log: (as_text(log.about.get("lastUpdated")), log.path.suffix), reverse=True)

    def owner(self, project: Path) -> str:
        """The working directory that a project's folder is for, if it says."""
        return read_text(self._machine, project / _MARKER).strip()

    def bring(self, session_id: str) -> None:
        """File a session under the working directory too. It is a hard link, so that it stays one session."""
        found, project = self.find(session_id), self._project_of(self._working_dir)
        own = (log.path for log in found if log.path.parents[1] == project)
        if not found or any(_is_same(self._machine, path, found[0].path) for path in own):
            return
        self._machine.hard_link(self.append(found[0], {}), self._free_name(self._chats(), session_id))

    def append(self, log: Log, record: Json) -> Path:
        """Add a `$set` record, with a fresh date: at each start the CLI deletes what it takes for a month old."""
        record = record | {"$set": {**record.get("$set", {}), "lastUpdated": _now()}}
        if log.path.suffix == ".json":  # As the CLI does, this goes on in a file of the present format.
            path = self._free_name(log.path.parent, log.id)
            return _write(self._machine, path, [log.about, portable.whole(log).record(), record])
        self._machine.append(log.path, b"\n" + _wire.one_line(record) + b"\n")  # The last line may be torn.
        return log.path

    def create(self, session_id: str, record: Json) -> None:
        from hashlib import sha256

        digest, now = sha256(os.fsencode(self._working_dir)).hexdigest(), _now()
        about = {"sessionId": session_id, "projectHash": digest, "startTime": now, "lastUpdated": now, "kind": "main"}
        _write(self._machine, self._free_name(self._chats(), session_id), [about, record])

    def _projects(self) -> Iterator[Path]:
        return (self.top / name for name in sorted(self._machine.entries(self.top)))

    def _files(self, project: Path) -> list[Path]:
        entries = self._machine.entries(project / "chats").items()
        names = (name for name, kind in entries if kind == "file" and name.startswith("session-"))
        return [project / "chats" / name for name in names if name.endswith((".json", ".jsonl"))]

    def _registry(self) -> Json:
        text = read_text(self._machine, self._root / "projects.json")
        return as_object(as_object(_wire.loads(text.encode())).get("projects"))

    def _project_of(self, folder: str) -> Path | None:
        name = as_text(self._registry().get(folder))
        if re.fullmatch("[a-z0-9-]+", name) and self.owner(self.top / name) in ("", folder):
            return self.top / name
        return next((project for project in self._projects() if self.owner(project) == folder), None)

    def _chats(self) -> Path:
        return (self._project_of(self._working_dir) or self._claim()) / "chats"

    def _claim(self) -> Path:
        """Name a project's folder as the CLI would. It finds the marker, and adds the name to its registry itself."""
        stem = re.sub("[^a-z0-9]+", "-", os.path.basename(self._working_dir).lower()).strip("-") or "project"
        taken = {*map(as_text, self._registry().values()), *self._machine.entries(self._root / "history")}
        names = (f"{stem}-{number}" if number else stem for number in count())
        while True:
            project = self.top / next(name for name in names if name not in taken)
            if not self._machine.lexists(project):
                self._machine.put(project / _MARKER, [os.fsencode(self._working_dir)], replace=False)
            if self.owner(project) == self._working_dir:
                return project

    def _free_name(self, chats: Path, session_id: str) -> Path:
        stem = f"session-{_now()[:16].replace(':', '-')}"
        paths = (chats / f"{stem}{f'-{number}' if number else ''}-{session_id[:8]}.jsonl" for number in count())
        return next(path for path in paths if not self._machine.lexists(path))


def read(machine: Files, path: Path) -> Log | None:
    """`None` if the file has gone: each start of the CLI removes those that have no turn."""
    try:
        return Log(machine, path)
    except FileNotFoundError:
        return None


def _write(machine: Files, path: Path, records: list[Json]) -> Path:
    """If it exists, another command has just restored the same session."""
    machine.put(path, (_wire.one_line(record) + b"\n" for record in records), replace=False)
    return path


def _is_same(machine: Files, one: Path, other: Path) -> bool:
    first, second = machine.stat(one), machine.stat(other)
    return first is not None and second is not None and os.path.samestat(first, second)


def _comparable(folder: str) -> str:
    return os.path.abspath(folder).lower() if sys.platform == "win32" else os.path.abspath(folder)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
