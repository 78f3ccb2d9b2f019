"""Splits a shell script into its commands, if it keeps to a small grammar that sh, bash and zsh read alike.

The grammar has words, quotes, `|`, `&&`, `||`, `;`, line breaks, `2>&1` and redirections to `/dev/null`. It has no
substitution, no other redirection and no compound command, so the commands that are found are all that can run.
Time is linear in the length of the script.
"""

from __future__ import annotations

import re
from typing import NamedTuple

QUOTED = r"""'[^'\0]*+'|"(?:[^"$`\\\0]|\\[^\n\0])*+\""""
_WORD = rf"(?:[\w./:,=+@%^~*?\[\]-]|{QUOTED})++"  # The shell expands nothing in it but a glob or `~`.
# A redirection needs a blank before it, or a word's last digit could be read as its descriptor.
_QUIET = r"(?<=[ \t])(?:2>&1|[12]?> ?/dev/null)(?![^ \t;|&\n])"
_TOKEN = rf"[ \t]*+(?:(?P<quiet>{_QUIET})|(?P<joint>&&|\|\|?|[;\n])[ \t\n]*+|(?P<word>{_WORD}))"


class ShellCommand(NamedTuple):
    """One simple command."""

    joint: str
    """What joins it to the command before, such as `|`. It is empty for the first."""
    words: list[str]
    """As they were written, with their quotes."""
    redirections: list[str]


def commands(script: str) -> list[ShellCommand] | None:
    """The commands of a script, or `None` if it is outside the grammar or has an empty command."""
    found = [ShellCommand("", [], [])]
    script, position, pattern = script.strip(" \t\n"), 0, re.compile(_TOKEN)
    while position < len(script):
        token = pattern.match(script, position)
        if token is None:
            return None
        if token["joint"]:
            found.append(ShellCommand(token["joint"], [], []))
        elif token["word"]:
            found[-1].words.append(token["word"])
        else:
            found[-1].redirections.append(token["quiet"])
        position = token.end()
    if found[-1] == (";", [], []):
        found.pop()
    return found if all(command.words for command in found) else None


def unquoted(word: str) -> str:
    """A word without its quotes, as the shell passes it on if it does not expand."""

    def inside(quoted: re.Match[str]) -> str:
        text = quoted[0][1:-1]
        return text if quoted[0][0] == "'" else re.sub(r'\\([$`"\\])', r"\1", text)

    return re.sub(QUOTED, inside, word)


def expands(word: str) -> bool:
    """Whether a shell may put other words in this one's place: it has a glob, or begins a path with `~` or `=`."""
    return re.search(r"[*?\[]|(?:^|[=:])~|^[=^]", re.sub(QUOTED, "'", word)) is not None
