"""Codex's warnings: their text, their level, and which of them mean that a restriction is lost."""

import re

from activecli.adapter import Json, as_text
from activecli.events import NoticeLevel

METHODS = "configWarning", "warning", "deprecationNotice", "guardianWarning", "windows/worldWritableWarning"

_LOST = (
    r"rules not applied|Error parsing rules|^Invalid configuration|^Configured filesystem path .* ignored"
    r"|`(?:sandbox|approval|default_perm|permission)[^`]*` is ignored|(?i:failed to (?:parse|read) hooks)"
)
_HARMLESS = r"Codex will use the bundled bubblewrap|^Automatic approval review approved"


def text(params: Json) -> str:
    parts = (as_text(params.get(name)).strip() for name in ("summary", "message", "details"))
    if paths := params.get("samplePaths"):
        return f"Codex's sandbox cannot protect folders that everyone may write: {', '.join(map(str, paths))}"
    return "\n".join(filter(None, parts))


def is_about_trust(text: str) -> bool:
    """The engine's notice replaces this one, which Codex gives even for an empty `.codex`, such as a sandbox makes."""
    return text.startswith("Project-local config")


def level(text: str) -> NoticeLevel:
    return "info" if re.search(_HARMLESS, text) else "warning"


def loses_restrictions(text: str) -> bool:
    return re.search(_LOST, text) is not None
