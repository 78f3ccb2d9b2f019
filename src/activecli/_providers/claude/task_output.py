"""Finds the task ids of running commands, and turns the ends of their output into increments."""

from __future__ import annotations

import os
from collections.abc import Mapping

from activecli.adapter import Files

_MOST_FILES = 10_000
_SUFFIX = ".output"
_UNREADABLE = "\ufffd"
_OVERLAP = 64  # Bytes that are kept to find where the last increment ended.


class TaskFolder:
    """Where the CLI keeps each running command's output, in a file that bears the task's id. Its methods block."""

    def __init__(self, machine: Files, environ: Mapping[str, str]) -> None:
        self._machine = machine
        named = (environ.get(name) for name in ("CLAUDE_CODE_TMPDIR", "TMPDIR", "TMP", "TEMP"))
        self._roots = list(dict.fromkeys(filter(None, [*named, "/tmp"])))
        self._found: dict[str, str] = {}  # By session.

    def sizes(self, session: str) -> dict[str, int]:
        """The size of each command's output, by task id. The ids of subagents begin with another letter."""
        machine = self._machine
        for root in () if session in self._found else self._roots:
            if found := machine.glob(root, f"claude*/*/{session}/tasks", _MOST_FILES):
                paths = [os.path.join(root, path) for path in found]
                if len(paths) > 1:  # The session has run in several folders.
                    return {task: size for path in paths for task, size in self._list(path).items()}
                self._found[session] = paths[0]
                break
        return self._list(self._found[session]) if session in self._found else {}

    def _list(self, folder: str) -> dict[str, int]:
        names = (name for name in self._machine.entries(folder) if name.startswith("b") and name.endswith(_SUFFIX))
        stats = {name.removesuffix(_SUFFIX): self._machine.stat(os.path.join(folder, name)) for name in names}
        return {task: stat.st_size for task, stat in stats.items() if stat}


class Tail:
    """How far one command's output has been shown. The CLI gives only the last 8 KiB, as text, and the whole size."""

    def __init__(self) -> None:
        self.size = 0
        self._end = 0  # Of what has been shown. If a character was cut in two there, it can be two bytes too high.
        self._last = b""

    def increment(self, text: str, size: int, truncated: bool) -> str:
        """What is new. Output that has come and gone between two looks is replaced by a line that counts it."""
        if size < self.size and truncated:  # The CLI cuts a huge output short once the command has ended.
            return ""
        if size < self.size:  # The command has emptied its own output.
            self._end, self._last = 0, b""
        is_cut = text.endswith(_UNREADABLE)  # The rest of that character may be on its way.
        data = text.removesuffix(_UNREADABLE).replace(_UNREADABLE, "\udcff").encode("utf-8", "surrogateescape")
        end = size - is_cut if truncated else len(data)
        start = len(data) - (end - self._end)
        slips = (0, 1, 2, -1, -2) if is_cut else (0, -1, -2, 1, 2)
        if start > 0:
            start += next((slip for slip in slips if data[: start + slip].endswith(self._last)), 0)
        self.size, self._end, self._last = size, end, data[-_OVERLAP:]
        if start >= 0:
            return data[start:].decode(errors="replace")
        whole = data.lstrip(b"\xff")
        return f"\n[{len(data) - len(whole) - start:,} bytes left out]\n{whole.decode(errors='replace')}"
