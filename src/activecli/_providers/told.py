"""Finds, in a stored prompt, the turns that a session was told and the library's own notes."""

from __future__ import annotations

import re

from activecli.sessions import StoredTurn

_HISTORY = r"(?s)\s*These turns of this conversation took place without you:\n<history>\n(.*)\n</history>\s*"
_EXCHANGE = r"(?s)<user>\n(.*?)\n</user>\n<assistant>\n(.*?)\n</assistant>(?=\n<user>\n|\n<!-- |$)"
_NOTE = r"(?s)\n\n<activecli-note>\n.*"


def unfolded(stored: str) -> tuple[list[StoredTurn], str]:
    """The turns that `Prompt.text_with_missed` put into a prompt, and the message without them or any note."""
    found = re.search(_HISTORY, stored) if "</history>" in stored else None
    exchanges = re.findall(_EXCHANGE, found[1]) if found else []
    message = stored[: found.start()] + stored[found.end() :] if found else stored
    told = [StoredTurn(message=asked, text=answer, _told=True) for asked, answer in exchanges]
    return told, re.sub(_NOTE, "", message)
