"""What may go on to Claude Code's own permission check in the plan mode.

The CLI's plan mode still runs whatever the user's allow rules match, so a `PreToolUse` hook refuses all that is not
known to change nothing. Passing here grants nothing: the CLI decides next, as it would have.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping

from activecli._providers.claude.frames import TOOL_KINDS
from activecli.adapter import Json, as_text

_HARMLESS_TOOLS = {
    *("AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "StructuredOutput", "SendUserMessage", "ToolSearch", "LSP"),
    *("TodoWrite", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate", "TaskOutput"),
    *("ListMcpResourcesTool", "ReadMcpResourceTool"),
}
# Searching goes through Bash, as Glob and Grep are not among the default tools, so Bash cannot simply be refused.
_READERS = {
    *("basename", "cat", "cd", "cmp", "cut", "df", "diff", "dirname", "du", "echo", "egrep", "false", "fgrep", "grep"),
    *("head", "ls", "nl", "pwd", "readlink", "realpath", "sleep", "stat", "tail", "tr", "true", "wc", "which"),
}
# Programs that only read, unless an argument starts like this. Long options can be abbreviated.
_WRITING_ARGUMENTS = {
    "find": r"-(delete|exec|ok|fprint|fls)",
    "git": r"--(ou|op|ext|textc)|-[^-]*O",
    "rg": r"--(pre|hostname-bin|search-zip)|-[^-]*z",
    "sort": r"--(o|co|t)|-[^-]*[oT]",
}
_GIT_READERS = {"blame", "diff", "grep", "log", "ls-files", "ls-tree", "rev-parse", "shortlog", "show", "status"}

# A word in which the shell expands nothing but a glob or `~`.
_QUOTED = r"""'[^']*+'|"(?:[^"$`\\]|\\[^\n])*+\""""
_WORD = rf"(?:[\w./:,=+@%^~*?\[\]-]|{_QUOTED})++"
_TOKEN = rf"[ \t]*+(?:(?P<quiet>2>&1|2> ?/dev/null)(?![^ ;|&])|(?P<join>&&|\|\|?|;)|(?P<word>{_WORD}))"


def plans_folder(working_dir: str, environ: Mapping[str, str]) -> str:
    home = environ.get("USERPROFILE" if os.name == "nt" else "HOME") or os.path.expanduser("~")
    config = environ.get("CLAUDE_CONFIG_DIR") or os.path.join(home, ".claude")
    return _normal(os.path.join(working_dir, config, "plans"))


def changes_nothing(tool: str, arguments: Json, plans: str) -> bool:
    """Whether a call at most reads, or writes the plan itself."""
    kind = TOOL_KINDS.get(tool)
    if tool == "Bash":
        return _only_reads(as_text(arguments.get("command")))
    if tool in ("Agent", "Task"):  # The subagent's own calls come through the hook too.
        return not arguments.get("isolation")
    if tool in ("Write", "Edit"):
        path = _normal(as_text(arguments.get("file_path")))
        return os.path.dirname(path) == plans and path.endswith(".md")
    return kind in ("read", "search", "fetch") or tool in _HARMLESS_TOOLS


def _normal(path: str) -> str:
    return os.path.normcase(os.path.normpath(path))


def _only_reads(script: str) -> bool:
    commands: list[list[str]] = [[]]
    script, position, token = script.strip(), 0, re.compile(_TOKEN)
    while position < len(script):
        match = token.match(script, position)
        if match is None:
            return False
        if match["join"]:
            commands.append([])
        elif match["word"]:
            commands[-1].append(match["word"])
        position = match.end()
    return all(map(_is_reader, commands))


def _is_reader(words: list[str]) -> bool:
    program, *rest = words or [""]
    if program in _READERS:
        return True
    if program not in _WRITING_ARGUMENTS or (program == "git" and not _GIT_READERS.intersection(rest[:1])):
        return False
    # A glob could match a file that is named like an option.
    if any(re.search(r"[*?\[]", re.sub(_QUOTED, "", word)) for word in rest):
        return False
    return not any(re.match(_WRITING_ARGUMENTS[program], "".join(shlex.split(word))) for word in rest)
