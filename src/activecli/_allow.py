"""The rules of `allow=`: which shell scripts are approved without asking anyone."""

from __future__ import annotations

import re

import msgspec

from activecli import _checks, _shell

# The arguments with which a program only filters its stdin: it opens no file and starts no program. Each pattern is
# matched against the arguments with a NUL after each one, and `_` in it stands for that NUL.
_ANY, _OPERAND = "[^_]*_", "(?!-)[^_]*_"
_COUNT = r"(?:-\d+_|(?:-[nc]_?|--(?:lines|bytes)[=_])[+-]?\d+_)?"
_GREP_OPTIONS = r"(?:-[EFPacinoqsvwx]+_|-[ABCm]_?\d+_|--(?:color=\w+|line-buffered|ignore-case|invert-match|count)_)*+"
_GREP = rf"{_GREP_OPTIONS}(?:{_OPERAND}{_GREP_OPTIONS}|(?:-e_{_ANY}{_GREP_OPTIONS})++)"
_FILTERS = {
    "cat": "(?:-n_)?",
    "cut": r"(?:-[bcf]_?[\d,-]+_|-d_?[^_]_|-s_)++",
    "egrep": _GREP,
    "fgrep": _GREP,
    "grep": _GREP,
    "head": _COUNT,
    "nl": "",
    "sed": r"-n_\d+(?:,(?:\d+|\$))?p_",
    "sort": r"(?:-[Vbdfghnrsu]+_|-k_?[\d,.bfnr]+_|-t_?[^_]_)*+",
    "tail": _COUNT,
    "tr": rf"(?:-[cds]+_)*+(?:{_ANY}){{1,2}}",
    "uniq": "(?:-[cdiu]+_)*+",
    "wc": "(?:-[clmw]+_)*+",
}
# After one of these a `*` would stand for a whole command, and not for arguments.
_KEYWORDS = {"case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if", "select", "then"}
_KEYWORDS |= {"time", "until", "while", "[["}
_ASSIGNMENT = r"\w+(?:\[.*\])?\+?="


class _Rule(msgspec.Struct, frozen=True):
    words: tuple[str, ...]
    """Without their quotes."""
    assignments: int
    """How many of them set a variable for the program."""
    open_ended: bool
    """Whether any arguments may follow."""

    def matches(self, words: list[str]) -> bool:
        fixed = words[: len(self.words)] if self.open_ended else words
        if tuple(map(_shell.unquoted, fixed)) != self.words or any(map(_shell.expands, fixed)):
            return False
        return _assignments(fixed) == self.assignments  # In quotes, `A=b` is the name of a program.


class AllowRules(msgspec.Struct, frozen=True):
    """Which shell commands are approved unasked. It is false if it has no rules."""

    _rules: tuple[_Rule, ...] = ()

    def __bool__(self) -> bool:
        return bool(self._rules)

    def covers(self, script: str) -> bool:
        """Whether each command of a POSIX shell script matches a rule, or only filters its stdin."""
        commands = _shell.commands(script) if self._rules else None
        return commands is not None and all(
            any(rule.matches(words) for rule in self._rules) or (joint == "|" and _only_filters(words))
            for joint, words, _ in commands
        )


def checked(name: str, value: object) -> AllowRules:
    """The rules for a list of texts such as `pytest *`."""
    if isinstance(value, AllowRules):
        return value
    return AllowRules(tuple(_checks.each(_rule)(name, value)))


def _rule(name: str, value: object) -> _Rule:
    text = _checks.instance(name, value, str)
    commands = _shell.commands(text.strip())
    if commands is None or len(commands) > 1 or commands[0].redirections:
        raise _bad_rule(name, text, "must be one plain command, with no pipe, list, substitution or redirection")
    words = commands[0].words
    open_ended = words[-1] == "*"
    fixed = words[:-1] if open_ended else words
    if any(map(_shell.expands, fixed)):
        raise _bad_rule(name, text, "can have `*` only as its last word, and no other glob or `~` outside quotes")
    assignments = _assignments(fixed)
    if assignments == len(fixed) or fixed[assignments] in _KEYWORDS:
        raise _bad_rule(name, text, "must name a program")
    return _Rule(tuple(map(_shell.unquoted, fixed)), assignments, open_ended)


def _bad_rule(name: str, text: str, problem: str) -> ValueError:
    return ValueError(f"{name} {problem}, as in 'pytest *' or 'git status'; got {text[:80]!r}")


def _assignments(words: list[str]) -> int:
    return next((index for index, word in enumerate(words) if not re.match(_ASSIGNMENT, word)), len(words))


def _only_filters(words: list[str]) -> bool:
    pattern = _FILTERS.get(words[0])
    if pattern is None or any(map(_shell.expands, words)):
        return False
    arguments = "".join(f"{_shell.unquoted(word)}\0" for word in words[1:])
    return re.fullmatch(pattern.replace("_", "\0"), arguments, re.ASCII) is not None
