"""What a session's subagents have used. ACP leaves that out, so it is read from the CLI's own records of them."""

from __future__ import annotations

import os
import threading
from pathlib import Path

from activecli import _wire
from activecli.adapter import as_int, as_object
from activecli.results import Usage


class SubagentLedger:
    """Follows the files `tmp/<project>/chats/<session>/*.jsonl`. A message is written again each time that it grows."""

    def __init__(self, folder: Path, resumed: str | None) -> None:
        self._folder = folder
        self._lock = threading.Lock()  # A read that was given up may still be running.
        self._offsets: dict[Path, int] = {}
        self._counted: set[tuple[Path, str]] = set()
        self._usages: list[Usage] = []
        self._earlier = set(self._files(resumed)) if resumed else set()

    def read(self, session_id: str) -> list[Usage]:
        """The usage of each model call that has ended since the process started. It reads the disk."""
        with self._lock:
            for path in self._files(session_id):
                if path not in self._earlier:
                    self._follow(path)
            return list(self._usages)

    def _files(self, session_id: str) -> list[Path]:
        if not session_id.replace("-", "").isalnum():
            return []
        return sorted(path for path in self._folder.glob(f"*/chats/{session_id}/*.jsonl") if os.path.isfile(path))

    def _follow(self, path: Path) -> None:
        with open(path, "rb") as file:
            file.seek(self._offsets.setdefault(path, 0))
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offsets[path] += len(line)
                message = as_object(_wire.loads(line)) if b'"tokens"' in line else {}
                tokens, key = as_object(message.get("tokens")), (path, str(message.get("id")))
                if tokens and key not in self._counted:
                    self._counted.add(key)
                    given, cached, output, thoughts = (
                        as_int(tokens.get(name)) or 0 for name in ("input", "cached", "output", "thoughts")
                    )
                    self._usages.append(
                        Usage(
                            input_tokens=max(given - cached, 0),
                            cache_read_tokens=cached or None,
                            output_tokens=output + thoughts,
                            reasoning_tokens=thoughts or None,
                        )
                    )
