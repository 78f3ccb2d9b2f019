"""Reads the command lines that Codex reports. Codex has no tool for reading files, so it reads them with these.

An approved command can leave the sandbox, and Codex's own `commandActions` are a summary for display. So `only_reads`
accepts a small grammar and listed programs, and says no to all that it does not understand.
"""

from __future__ import annotations

import re
import shlex

_SHELL = re.compile(r"(/usr(/local)?|/opt/homebrew)?/bin/(ba|z|da)?sh")
# Plain characters and quoted text in which the shell expands nothing.
_WORD = r"""(?:[\w./,:@%+=-]|'[^']*'|"(?:[^"$`\\!]|\\[^"$`\\!\n])*")++"""
_TOKEN = re.compile(rf"[ \t]*(?:2>/dev/null(?![^ \t;|&\n])|(?P<word>{_WORD})|(?P<joint>&&|\|\||[|;\n]))")

# No option of these writes a file or runs a program.
_READERS = {"basename", "cat", "cut", "dirname", "echo", "grep", "head", "ls", "nl", "pwd", "stat", "tail", "tr", "wc"}
# The options that do, in those that have some.
_UNSAFE_OPTIONS = {
    "find": re.compile(r"-(exec|ok|delete|fls|fprint)"),
    "rg": re.compile(r"--(pre|hostname-bin|search-zip)|-[^-]*z"),
    "sort": re.compile(r"--|-[^-]*[oT]"),
    "git": re.compile(r"--(ou|ext|text|show-sig)"),
}
_GIT_READERS = {"blame", "diff", "log", "ls-files", "rev-parse", "show", "status"}
_LINE_RANGE = re.compile(r"\d+(,(\d+|\$))?p")


def unwrap(command: str) -> str | None:
    """The script of `/bin/bash -lc SCRIPT`. The model can choose the shell, so only the system's own count."""
    try:
        words = shlex.split(command)
    except ValueError:
        return None
    return words[2] if len(words) == 3 and _SHELL.fullmatch(words[0]) and words[1] in ("-c", "-lc") else None


def only_reads(command: str, *, git: bool) -> bool:
    """Whether a command, as Codex reports it, changes nothing. A repository's settings can make `git` run programs."""
    script = (unwrap(command) or "").strip()
    commands: list[list[str]] = [[]]
    position = 0
    while position < len(script):
        token = _TOKEN.match(script, position)
        if token is None:
            return False
        position = token.end()
        if token["joint"]:
            commands.append([])
        elif token["word"]:
            commands[-1] += shlex.split(token["word"])
    return all(words and (git or words[0] != "git") and _reads(words[0], words[1:]) for words in commands)


def _reads(program: str, arguments: list[str]) -> bool:
    if program == "sed":
        prints = len(arguments) > 1 and arguments[0] == "-n" and _LINE_RANGE.fullmatch(arguments[1])
        return bool(prints) and not any(word.startswith("-") for word in arguments[2:])
    if program == "git" and not _GIT_READERS.intersection(arguments[:1]):
        return False
    if unsafe := _UNSAFE_OPTIONS.get(program):
        return not any(map(unsafe.match, arguments))
    return program in _READERS
