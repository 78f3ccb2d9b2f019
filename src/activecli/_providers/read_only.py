"""Which shell scripts change nothing. It accepts a small grammar and listed programs, and says no to all else."""

from __future__ import annotations

import re
from typing import NamedTuple

from activecli import _shell

READERS = frozenset(
    {
        *("basename", "cat", "cut", "dirname", "echo", "find", "grep", "head", "ls", "nl", "pwd", "rg", "sort", "stat"),
        *("tail", "tr", "wc"),
    }
)
GIT_READERS = frozenset(f"git {word}" for word in ("blame", "diff", "log", "ls-files", "rev-parse", "show", "status"))
"""Apart from the rest, as a repository's settings can make them run programs."""

# How the options that write a file or run a program begin. Long options can be abbreviated.
_UNSAFE_OPTIONS = {
    "find": r"-(delete|exec|fls|fprint|ok)",
    "git": r"--(ext|op|ou|show-sig|text)|-[^-]*O",
    "rg": r"--(hostname-bin|pre|search-zip)|-[^-]*z",
    "sed": r"-",
    "sort": r"--(o|co|t)|-[^-]*[oT]",
}
_LINE_RANGE = r"\d+(,(\d+|\$))?p"


class Grammar(NamedTuple):
    """Words, `|`, `&&`, `||`, `;` and `2>/dev/null`, with the programs that may be named."""

    programs: frozenset[str]
    """`git` goes with its subcommand."""
    lines: bool = False
    """Whether a line break may join commands."""
    strict: bool = True
    """If not, it also has globs, `~`, `2>&1`, `>/dev/null`, `!` and an escaped `$` in double quotes, and the long
    options of `sort`.
    """

    def only_reads(self, script: str) -> bool:
        commands = _shell.commands(script)
        return commands is not None and all(
            (self.lines or joint != "\n")
            and (not self.strict or set(redirections) <= {"2>/dev/null"})
            and self._reads(words)
            for joint, words, redirections in commands
        )

    def _reads(self, words: list[str]) -> bool:
        program, *rest = words
        if " ".join(words[: 2 if program == "git" else 1]) not in self.programs:
            return False
        if self.strict and not all(map(_is_literal, rest)):
            return False
        if program not in _UNSAFE_OPTIONS:
            return True
        if any(re.search(r"[*?\[]", re.sub(_shell.QUOTED, "", word)) for word in rest):
            return False  # A glob could match a file that is named like an option.
        arguments = list(map(_shell.unquoted, rest))
        if program == "sed":
            if len(arguments) < 2 or arguments[0] != "-n" or not re.fullmatch(_LINE_RANGE, arguments[1]):
                return False
            del arguments[:2]
        unsafe = _UNSAFE_OPTIONS[program] + ("|--" if self.strict and program == "sort" else "")
        return not any(re.match(unsafe, argument) for argument in arguments)


def _is_literal(word: str) -> bool:
    return re.fullmatch(r"""(?:[\w./,:@%+=-]|'[^']*'|"(?:[^"$`\\!]|\\[^"$`\\!\n])*")++""", word) is not None
