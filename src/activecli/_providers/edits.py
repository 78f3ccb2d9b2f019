"""Which edits `auto-edit` covers, where the library and not the CLI decides."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import PurePath

# An edit to one of these can make a later process run commands unasked. The next turn may go to any provider.
_PROTECTED = {
    *(".agents", ".claude", ".codex", ".env", ".gemini", ".git", ".mcp.json"),
    *(".opencode", "opencode.json", "opencode.jsonc"),
}


def stay_in_project(paths: Sequence[str], working_dir: str) -> bool:
    """Whether there are paths, and all are among the project's ordinary files, wherever their links lead."""
    root = PurePath(os.path.realpath(working_dir))
    for path in paths:
        real = PurePath(os.path.realpath(os.path.join(working_dir, path)))
        if not real.is_relative_to(root) or _PROTECTED.intersection(map(str.lower, real.relative_to(root).parts)):
            return False
    return bool(paths)
