"""What may go on to Claude Code's own permission check in the plan mode.

The CLI's plan mode still runs whatever the user's allow rules match, so a `PreToolUse` hook refuses all that is not
known to change nothing. Passing here grants nothing: the CLI decides next, as it would have.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

from activecli._providers.claude.config import config_folder
from activecli._providers.claude.frames import TOOL_KINDS
from activecli._providers.read_only import GIT_READERS, READERS, Grammar
from activecli.adapter import Json, Setup, as_text

_HARMLESS_TOOLS = {
    *("AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "StructuredOutput", "SendUserMessage", "ToolSearch", "LSP"),
    *("TodoWrite", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate", "TaskOutput"),
    *("ListMcpResourcesTool", "ReadMcpResourceTool"),
}
# Searching goes through Bash, as Glob and Grep are not among the default tools, so Bash cannot simply be refused.
_MORE_READERS = {
    *("cd", "cmp", "df", "diff", "du", "egrep", "false", "fgrep", "readlink", "realpath", "sleep", "true", "which"),
    *("git grep", "git ls-tree", "git shortlog"),
}
_SHELL = Grammar(READERS | GIT_READERS | _MORE_READERS, strict=False)


def plans_folder(setup: Setup, environ: Mapping[str, str]) -> str:
    return _normal(os.path.join(config_folder(setup, environ), "plans"))


def is_within(path: str, folder: str) -> bool:
    return os.path.join(_normal(path), "").startswith(os.path.join(_normal(folder), ""))


def changes_nothing(tool: str, arguments: Json, plans: str) -> bool:
    """Whether a call at most reads, or writes the plan itself."""
    kind = TOOL_KINDS.get(tool)
    if tool == "Bash":
        return _SHELL.only_reads(as_text(arguments.get("command")))
    if tool in ("Agent", "Task"):  # The subagent's own calls come through the hook too.
        return not arguments.get("isolation")
    if tool in ("Write", "Edit"):
        path = _normal(as_text(arguments.get("file_path")))
        return os.path.dirname(path) == plans and path.endswith(".md")
    return kind in ("read", "search", "fetch") or tool in _HARMLESS_TOOLS


def _normal(path: str) -> str:
    return os.path.normcase(os.path.normpath(path))
