"""A thread's files, read as one list of records.

A fork's file, and the one that a rewind begins, hold no history: their first record points into another file. Codex's
own list of turns will not do in their place: it lacks the turns that a thread was told, and all of a restored one.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator

from activecli import _wire
from activecli._files import StrPath
from activecli.adapter import Json, Setup, as_int, as_object, as_text

_LARGEST = 1 << 30
_MOST_FILES = 10_000


def is_id(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", text) is not None


def payload(record: Json, kind: str, inner: str | None = None) -> Json:
    """What a record holds if it is of that kind, and otherwise nothing."""
    held = as_object(record.get("payload"))
    return held if record.get("type") == kind and inner in (None, held.get("type")) else {}


def turn_begun(record: Json) -> str:
    return as_text(payload(record, "event_msg", "task_started").get("turn_id"))


def turn_ids(records: Iterable[Json]) -> list[str]:
    return list(filter(None, map(turn_begun, records)))


class Rollouts:
    """The files in one `CODEX_HOME`. Reading raises `OSError` if one is missing, compressed or no regular file."""

    def __init__(self, setup: Setup, home: StrPath) -> None:
        self._machine, self.home = setup.machine, os.fspath(home)

    def latest(self, thread: str) -> str | None:
        """The file that the thread now writes to. Each rewind adds one, named by a later id."""
        return max(self._named(thread), key=lambda path: path.rpartition(thread)[2], default=None)

    def records(self, path: str) -> Iterator[Json]:
        """The first record of that file, and then the thread's history from its beginning."""
        parts: dict[str, int | None] = {path: None}
        head = first = self._head(path)
        while base := as_object(payload(head, "session_meta").get("history_base")):
            name = as_text(base.get("thread_id"))
            path = next((one for one in self._named(name) if one.endswith(f"{name}.jsonl")), "")
            if not path or path in parts:
                raise OSError(f"the file with its earlier turns, {name}, is missing")
            parts[path], head = as_int(base.get("end_byte_offset")) or 0, self._head(path)
        yield first
        for path, end in reversed(parts.items()):
            for line in re.finditer(rb".+", self._machine.read(path, end or _LARGEST, cut=end is not None)):
                record = as_object(_wire.loads(line[0]))  # The last line may be half written.
                if record and record.get("type") != "session_meta":
                    yield record

    def holds(self, thread: str, mark: str) -> bool | None:
        """Whether the model's history has this word, or `None` if that cannot be read."""
        try:
            if path := self.latest(thread):
                return any(mark.encode() in _wire.dumps(payload(one, "response_item")) for one in self.records(path))
        except OSError:
            pass
        return None

    def ever_had(self, thread: str, turn: str) -> bool:
        """Whether any file of the thread's names this turn, even if a rewind has dropped it."""
        return any(_wire.dumps(turn) in self._machine.read(path, _LARGEST) for path in self._named(thread))

    def _head(self, path: str) -> Json:
        for size in 1 << 16, 1 << 24:
            line, whole, _ = self._machine.read(path, size, cut=True).partition(b"\n")
            if whole and payload(record := as_object(_wire.loads(line)), "session_meta"):
                return record
        raise OSError(f"{path} does not begin as a session does")

    def _named(self, name: str) -> list[str]:
        patterns = (f"{folder}/rollout-*{name}*.jsonl*" for folder in ("sessions/*/*/*", "archived_sessions"))
        found = (path for one in patterns if is_id(name) for path in self._machine.glob(self.home, one, _MOST_FILES))
        return [os.path.join(self.home, path) for path in found]
