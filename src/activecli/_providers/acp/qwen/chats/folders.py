"""Where Qwen Code files its sessions, and the copies and marks by which one is forked, rewound or moved."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from uuid import uuid4

from activecli._providers.acp.qwen.chats import log
from activecli._providers.acp.qwen.chats.log import Log
from activecli._providers.acp.qwen.settings import Settings
from activecli.adapter import Files, Json

SESSION_ID = "[0-9a-fA-F-]{32,36}"


class Folders:
    def __init__(self, files: Files, working_dir: str, environ: Mapping[str, str]) -> None:
        self._files, self._settings = files, Settings(files, working_dir, environ)
        self.working_dir = str(self._settings.folder)
        self.top = self._settings.runtime_folder() / "projects"
        name = self.working_dir.lower() if files.platform == "win32" else self.working_dir
        # JavaScript takes a character beyond the basic plane for two.
        dashed = re.sub("[^a-zA-Z0-9]", lambda found: "-" * (1 + (found[0] > "\uffff")), name)
        self._own = self.top / dashed / "chats"

    def own(self) -> list[Path]:
        """The files of the working directory, and of any other whose name differs only in punctuation."""
        names = self._files.entries(self._own)
        return [self._own / name for name in names if re.fullmatch(rf"{SESSION_ID}\.jsonl", name)]

    def paths(self, session_id: str) -> list[Path]:
        """Each name that a session's file has, the working directory's first."""
        if not re.fullmatch(SESSION_ID, session_id):
            return []
        folders = dict.fromkeys([self._own, *(self.top / name / "chats" for name in self._files.entries(self.top))])
        return [path for folder in folders if self._files.isfile(path := folder / f"{session_id}.jsonl")]

    def find(self, session_id: str) -> Log | None:
        return next((log.read(self._files, path) for path in self.paths(session_id)), None)

    def belongings(self, path: Path) -> list[Path]:
        """All that is kept of the session with this file."""
        beside = [path.with_name(name) for name in self._files.entries(path.parent) if name.startswith(f"{path.stem}.")]
        backups = self._settings.own_folder / "file-history" / path.stem
        return [
            *beside,
            path.parents[1] / "subagents" / path.stem,
            backups,
            self.top.parent / "todos" / f"{path.stem}.json",
        ]

    def create(self, session_id: str, records: Iterable[Json]) -> None:
        chain = log.chained(records, None, sessionId=session_id, cwd=self.working_dir)
        if not self._files.put(self._own / f"{session_id}.jsonl", log.lines(chain), replace=False):
            raise FileExistsError(f"there is a session {session_id} already")

    def append(self, stored: Log, records: Iterable[Json]) -> None:
        # A process that was killed may have left half a line.
        self._files.append(stored.path, b"".join([b"\n", *log.lines(records)]))

    def bring(self, session_id: str) -> None:
        """Let the CLI find a session that began in another folder. Both folders then have the same one."""
        paths = self.paths(session_id)
        if not paths:
            raise LookupError(f"there is no such session in {self.top}")
        if paths[0].parent != self._own:
            self._files.hard_link(paths[0], self._own / paths[0].name)

    def fork(self, session_id: str, anchor: str) -> str:
        records, new_id = self._reaching(session_id, anchor).up_to(anchor), str(uuid4())
        self.create(new_id, records)
        return new_id

    def rewind(self, session_id: str, anchor: str) -> None:
        """As the CLI's own rewind does it, which cannot go back past a compaction and restores files."""
        stored = self._reaching(session_id, anchor)
        if dropped := len(stored.records) - len(stored.up_to(anchor)):
            self.append(stored, [stored.note("rewind", {"truncatedCount": dropped}, anchor)])

    def _reaching(self, session_id: str, anchor: str) -> Log:
        stored = self.find(session_id)
        if not (stored and stored.up_to(anchor)):
            raise LookupError(f"session {session_id} no longer has that point")
        return stored
