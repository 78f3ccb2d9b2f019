"""Codex's files of rules, for the two cases in which Codex does not apply them.

It loads none of an untrusted project's. And it matches no rule against a script that has so much as `2>&1` in it, which
the library must not then approve past the user's rule.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import ast

_DECISIONS = "allow", "prompt", "forbidden"
_RESTRICTS = rb"forbidden|prompt|deny"
_BEFORE_A_COMMAND = r"\w+=.*|[!{]|if|then|else|elif|while|until|do|time|env|command|exec|nohup|sudo"
_DOCUMENT = r"""(?:cat|tee)[\w ./>-]*<< ?(['"])(\w+)\1[\w ./>-]*"""
_REDIRECTION = r"[<>]+[&|]?|&>+"


class Rule(NamedTuple):
    pattern: tuple[frozenset[str], ...]
    """The choices for each of a command's first words."""
    decision: str
    path: str

    def matches(self, words: list[str]) -> bool:
        if len(words) < len(self.pattern) or self.pattern[0].isdisjoint((words[0], posixpath.basename(words[0]))):
            return False
        return all(word in choices for word, choices in zip(words[1:], self.pattern[1:], strict=False))

    def overlaps(self, other: Rule) -> bool:
        """Whether some command matches both."""
        return all(ours & theirs for ours, theirs in zip(self.pattern, other.pattern, strict=False))

    def __str__(self) -> str:
        return " ".join("|".join(sorted(choices)) for choices in self.pattern)


class Rules(NamedTuple):
    rules: tuple[Rule, ...] = ()
    unread: tuple[str, ...] = ()
    """The files that may restrict, and are more than calls with literal arguments."""

    @classmethod
    def parse(cls, sources: Mapping[str, bytes]) -> Rules:
        rules: list[Rule] = []
        unread = []
        for path, source in sources.items():
            try:
                rules += list(_rules(path, source))
            except (SyntaxError, ValueError, TypeError, KeyError, RecursionError, MemoryError):
                if re.search(_RESTRICTS, source) or b"decision" in source:
                    unread.append(path)
        return cls(tuple(rules), tuple(unread))

    @property
    def restrictions(self) -> list[Rule]:
        return [rule for rule in self.rules if rule.decision != "allow"]

    def strictest(self, script: str) -> Rule | None:
        """The strictest rule that restricts any command of a script."""
        restrictions = self.restrictions
        if not restrictions:
            return None
        found = [rule for words in commands(script) for rule in restrictions if rule.matches(words)]
        return max(found, key=lambda rule: _DECISIONS.index(rule.decision), default=None)


def commands(script: str, depth: int = 3) -> Iterator[list[str]]:
    """The words of each command that a script seems to run. It errs toward finding too many, and expands nothing."""
    script = _without_documents(script.replace("\\\n", ""))
    lexer = shlex.shlex(script, posix=True, punctuation_chars="();<>|&`\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        tokens = list(lexer)
    except ValueError:  # An open quote, as a comment or a here-document can have.
        tokens = re.findall(r"[();<>|&`\n]+|[^();<>|&`\s]+", re.sub(r"""['"\\]""", "", script))
    words: list[str] = []
    redirected = False
    for token in (*tokens, ";"):
        if re.fullmatch(_REDIRECTION, token):
            redirected = True
            if words and words[-1] in ("1", "2"):
                words.pop()
        elif re.fullmatch(r"[();<>|&`\n]+", token):
            if words:
                yield words
            words, redirected = [], False
        else:
            is_script = bool(words) and (
                words[0] == "eval" or (re.fullmatch(r"-\w*c", words[-1]) and words[0][-2:] == "sh")
            )
            if depth and (is_script or re.search(r"\$\(|`", token)):
                yield from commands(token, depth - 1)
            if not redirected and (words or not re.fullmatch(_BEFORE_A_COMMAND, token)):
                words.append(token)
            redirected = False


def _without_documents(script: str) -> str:
    """A script less the text of each quoted here-document that `cat` or `tee` only writes out."""
    kept, end = [], None
    for line in script.split("\n"):
        if end is None:
            kept.append(line)
            if opened := re.fullmatch(_DOCUMENT, line):
                end = opened[2]
        elif line == end:
            end = None
    return "\n".join(kept)


def _rules(path: str, source: bytes) -> Iterator[Rule]:
    """Rules are in Starlark, whose syntax is Python's. Nothing is run: anything but plain calls and names raises."""
    import ast

    names: dict[str, object] = {}
    for statement in ast.parse(source.decode("utf-8-sig")).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                names[name] = _value(value, names)
            case ast.Expr(ast.Constant() | ast.Call(func=ast.Name(id="host_executable"))):
                pass
            case ast.Expr(ast.Call(func=ast.Name(id="network_rule")) as call) if "'allow'" in ast.unparse(call):
                pass
            case ast.Expr(ast.Call(func=ast.Name(id="prefix_rule"), args=args, keywords=keywords)):
                given = dict(zip(("pattern", "decision"), args, strict=False))
                given |= {keyword.arg or "**": keyword.value for keyword in keywords}
                pattern = _value(given["pattern"], names)
                decision = _value(given["decision"], names) if "decision" in given else "allow"
                known = given.keys() <= {"pattern", "decision", "justification", "match", "not_match"}
                if not (known and pattern and isinstance(pattern, list) and decision in _DECISIONS):
                    raise ValueError("this is no rule")
                choices = (frozenset([word] if isinstance(word, str) else word) for word in pattern)
                yield Rule(tuple(choices), str(decision), path)
            case _:
                raise ValueError("this is more than a rule")


def _value(node: ast.expr, names: Mapping[str, object]) -> object:
    import ast

    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Name(id=name):
            return names[name]
        case ast.List(elts=items):
            return [_value(item, names) for item in items]
    raise ValueError("this is more than a literal")
