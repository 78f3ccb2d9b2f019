"""The commands that a shell command comes to, written plainly. OpenCode matches a rule only against the text as it is.

This finds the ways in which a model may happen to write one. No list could find all that a script can run.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from itertools import dropwhile, groupby

_WRAPPERS = {"builtin", "command", "env", "exec", "nice", "nohup", "stdbuf", "sudo", "time", "timeout", "xargs"}
_SHELLS = {"sh", "bash", "dash", "ksh", "zsh"}
_LONGEST = 10_000  # Characters that are looked at.
_MOST_WORDS = 10  # After a wrapper, among which its command may begin.
_DEEPEST = 3


def plain(script: str, depth: int = _DEEPEST) -> Iterator[str]:
    for words in _commands(script[:_LONGEST]):
        words = list(dropwhile(re.compile(r"\w+=|[{!]$").match, words))
        wraps = bool(words) and words[0].rpartition("/")[2] in _WRAPPERS
        for start in range(min(len(words), _MOST_WORDS if wraps else 1)):
            program, rest = words[start].rpartition("/")[2], words[start + 1 :]
            yield " ".join([words[start], *rest])
            yield " ".join([program, *rest])
            if depth and program == "eval":
                yield from plain(" ".join(rest), depth - 1)
            elif depth and program in _SHELLS:
                after_flag = list(dropwhile(lambda word: not re.fullmatch(r"-\w*c\w*", word), rest))
                yield from plain("".join(after_flag[1:2]), depth - 1)


def _commands(script: str) -> list[list[str]]:
    lexer = shlex.shlex(script.replace("\\\n", ""), posix=True, punctuation_chars="();|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    words: list[str] = []
    try:
        words += lexer
    except ValueError:  # A quote is not closed.
        words.append(lexer.token)
    groups = groupby(words, lambda word: bool(re.fullmatch(r"[();|&\n]+", word)))
    return [list(group) for is_joint, group in groups if not is_joint]
