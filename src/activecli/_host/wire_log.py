"""The `activecli.wire` logger: each line to and from a CLI, with secrets masked.

The lines hold prompts and files, so a level that the logger only inherits does not turn it on.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable

from activecli import _wire
from activecli._host.child import Child
from activecli._secrets import redact

_log = logging.getLogger("activecli.wire")

_SECRET_FIELD = r'(?i)("[\w-]{0,40}(?:apikey|[_-]key|token|secret|password|authorization|cookie)": ?")(?:[^"\\]|\\.)*+'
_STRING = r'"(?:[^"\\]|\\.)*+"'
_VARIABLES = rf'"env": ?\{{(?:[^{{}}"]|{_STRING})*+'  # A CLI's settings can hold keys under any name.
_CONTROL = r"[\x00-\x1f\x7f-\x9f]"


class WireLog:
    def __init__(self, child: Child) -> None:
        self._child = child
        self._stderr = _wire.LineFramer(child.provider.max_line_bytes)

    def lines(self, mark: str, lines: Iterable[_wire.Line]) -> None:
        if not (_log.level and _log.isEnabledFor(logging.DEBUG)):
            return
        child = self._child
        hidden = {*child.hidden, *(_wire.dumps(secret).decode()[1:-1] for secret in child.hidden)}
        for line in lines:
            if text := redact(line.decode(errors="replace").rstrip("\r\n"), hidden):
                text = re.sub(_SECRET_FIELD, r"\1***", text)
                text = re.sub(_VARIABLES, _without_values, text)
                text = re.sub(_CONTROL, lambda match: f"\\u{ord(match[0]):04x}", text)
                _log.debug("%s[%s] %s %s", child.provider.name, child.pid, mark, text)

    def stderr(self, chunk: bytes) -> None:
        """Log whole lines only, as a secret may lie across two chunks."""
        if _log.level:
            try:
                self.lines("!", self._stderr.feed(chunk))
            except _wire.LineTooLong as overflow:
                self.lines("!", overflow.before)


def _without_values(variables: re.Match[str]) -> str:
    return re.sub(rf"({_STRING}: ?){_STRING}", r'\1"***"', variables[0])
