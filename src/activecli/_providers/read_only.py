"""Which shell scripts change nothing. It accepts a small grammar and listed programs, and says no to all else."""

from __future__ import annotations

import re
import shlex
from typing import NamedTuple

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

_QUOTED = r"""'[^']*+'|"(?:[^"$`\\]|\\[^\n])*+\""""
_WORD = rf"(?:[\w./:,=+@%^~*?\[\]-]|{_QUOTED})++"  # The shell expands nothing in it but a glob or `~`.
_TOKEN = rf"[ \t]*+(?:(?P<quiet>2>&1|2> ?/dev/null)(?![^ ;|&\n])|(?P<joint>&&|\|\|?|[;\n])|(?P<word>{_WORD}))"


class Grammar(NamedTuple):
    """Words, `|`, `&&`, `||`, `;` and `2>/dev/null`, with the programs that may be named."""

    programs: frozenset[str]
    """`git` goes with its subcommand."""
    lines: bool = False
    """Whether a line break may join commands."""
    strict: bool = True
    """If not, it also has globs, `~`, `2>&1`, `!` and escaped `$` in double quotes, and the long options of `sort`."""

    def only_reads(self, script: str) -> bool:
        commands: list[list[str]] = [[]]
        script, position, pattern = script.strip(), 0, re.compile(_TOKEN)
        while position < len(script):
            token = pattern.match(script, position)
            if token is None or (token["joint"] == "\n" and not self.lines):
                return False
            if self.strict and token["quiet"] not in (None, "2>/dev/null"):
                return False
            if token["joint"]:
                commands.append([])
            elif token["word"]:
                commands[-1].append(token["word"])
            position = token.end()
        return all(map(self._reads, commands))

    def _reads(self, words: list[str]) -> bool:
        program, *rest = words or [""]
        if " ".join(words[: 2 if program == "git" else 1]) not in self.programs:
            return False
        if self.strict and not all(map(_is_literal, rest)):
            return False
        if program not in _UNSAFE_OPTIONS:
            return True
        if any(re.search(r"[*?\[]", re.sub(_QUOTED, "", word)) for word in rest):
            return False  # A glob could match a file that is named like an option.
        arguments = ["".join(shlex.split(word)) for word in rest]
        if program == "sed":
            if len(arguments) < 2 or arguments[0] != "-n" or not re.fullmatch(_LINE_RANGE, arguments[1]):
                return False
            del arguments[:2]
        unsafe = _UNSAFE_OPTIONS[program] + ("|--" if self.strict and program == "sort" else "")
        return not any(re.match(unsafe, argument) for argument in arguments)


def _is_literal(word: str) -> bool:
    return re.fullmatch(r"""(?:[\w./,:@%+=-]|'[^']*'|"(?:[^"$`\\!]|\\[^"$`\\!\n])*")++""", word) is not None
