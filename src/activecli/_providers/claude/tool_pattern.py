"""The rules that `allowed_tools` and `disallowed_tools` take."""

from __future__ import annotations

import re
from typing import Self

from activecli import _checks


class ToolPattern(str):
    """A rule such as `Bash(git log:*)` whose form has been checked. Whether the tool exists is not."""

    __slots__ = ()

    def __new__(cls, text: str) -> Self:
        text = _checks.instance("a tool pattern", text, str).strip()
        if problem := _problem(text):
            raise ValueError(f"the tool pattern {text[:80]!r} {problem}")
        return super().__new__(cls, text)

    @classmethod
    def parse(cls, text: str) -> Self:
        """The same as `ToolPattern(text)`."""
        return cls(text)

    @classmethod
    def tool(cls, name: str) -> Self:
        """Any use of a tool: `Read`."""
        return cls(_name("name", name))

    @classmethod
    def tool_with_args(cls, name: str, args: str) -> Self:
        """The uses whose argument matches: `Bash(git log:*)`."""
        return cls(f"{_name('name', name)}({_checks.instance('args', args, str)})")

    @classmethod
    def all(cls, name: str) -> Self:
        """A tool with any argument: `Write(*)`."""
        return cls.tool_with_args(name, "*")

    @classmethod
    def mcp(cls, server: str, tool: str = "*") -> Self:
        """A tool of an MCP server, or all of them: `mcp__docs__*`."""
        # The CLI respells both names like this, and a rule with the old spelling would match nothing.
        own = re.sub(r"[^A-Za-z0-9_-]", "_", _name("server", server))
        return cls(f"mcp__{own}__{re.sub(r'[^A-Za-z0-9_*-]', '_', _name('tool', tool))}")

    def __repr__(self) -> str:
        return f"ToolPattern({str(self)!r})"


def _name(what: str, value: object) -> str:
    name = _checks.word(what, value)
    if "(" in name or " " in name:  # The CLI splits its lists at spaces too.
        raise ValueError(f"{what} must be one name, without spaces or parentheses: got {name[:80]!r}")
    return name


def _problem(text: str) -> str | None:
    if not text:
        return "is empty"
    if "," in text or not text.isprintable():
        return "has a comma or a control character: give each pattern by itself"
    if text.startswith("("):
        return "has no tool name before '('"
    pairs = text.count("("), text.count(")")
    if pairs != (0, 0) and not (pairs == (1, 1) and text.endswith(")")):
        return "must have no parentheses, or one pair that ends it"
    return None
