"""The end of what a running command has printed. Its size and the work for each piece are bounded."""

import re

_MOST_CHARACTERS = 2000
_MOST_LINES = 12
_COLOUR_OR_ERASE = re.compile(r"\x1b\[[0-9;]*[mK]")


class Tail:
    def __init__(self) -> None:
        self._text = ""
        self._cut = False

    def add(self, text: str) -> None:
        self._cut |= len(self._text) + len(text) > _MOST_CHARACTERS
        self._text = (self._text + text[-_MOST_CHARACTERS:])[-_MOST_CHARACTERS:]

    def skip(self) -> None:
        """Some output was dropped, so what comes next does not go on from here."""
        self._text, self._cut = "", True

    def __str__(self) -> str:
        """The last lines, after an ellipsis if there were more. A progress bar shows its latest state."""
        lines = _COLOUR_OR_ERASE.sub("", self._text).removesuffix("\n").split("\n")
        shown = [line.rstrip("\r").rpartition("\r")[2] for line in lines[-_MOST_LINES:]]
        return "\n".join(["…", *shown] if self._cut or len(lines) > _MOST_LINES else shown)
