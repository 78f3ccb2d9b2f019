"""Writes notices to the log."""

from __future__ import annotations

import logging

from activecli.events import NoticeEvent

_log = logging.getLogger("activecli")

_MOST_REMEMBERED = 1000


class NoticeLog:
    """Logs each text once, as every process of a command, client or batch is apt to bring the same notices."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def write(self, notice: NoticeEvent) -> None:
        if notice.text in self._seen:
            return
        if len(self._seen) >= _MOST_REMEMBERED:
            self._seen.clear()
        self._seen.add(notice.text)
        level = logging.WARNING if notice.level == "warning" else logging.INFO
        # It can quote a stranger's files, and a log is often a terminal.
        _log.log(level, "%s", printable(notice.text))


def printable(text: str) -> str:
    """The text on one line, with its control characters spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
