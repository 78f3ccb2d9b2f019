"""Gemini CLI's policy rules as values, and what they say of a tool call. Nothing here reads the disk.

The CLI applies its rules itself, but a request does not say why it was made. The library has to know, because it may
approve only what no rule of the user's holds back. The CLI also asks about some commands without looking at its rules:
one that wants more than the sandbox gives, and a build or a test after an edit to a build file.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias

import msgspec

from activecli import _shell, _wire

SHELL = "run_shell_command"
EDITORS = "write_file", "replace"

Decision: TypeAlias = Literal["allow", "ask_user", "deny"]
Mode: TypeAlias = Literal["default", "autoEdit", "yolo", "plan"]
NOT_PLAN: tuple[Mode, ...] = "default", "autoEdit", "yolo"

_HERE_DOCUMENT = r"(?s)<<-? ?(['\"])(\w+)\1([^\n]*)\n.*?(?:\n\t*\2$|\Z)"
_COMMAND = r"""(?:'[^']*+'|"(?:[^"$`\\]|\\.|\$(?!\())*+"|\\.|[<>]&|&>|[^;&|()`\n])++"""
_BEFORE_A_COMMAND = r"\s*(?:(?:[!{]|if|then|elif|else|while|until|do|time)\s+)*"
_WRAPPED = r"""(?s)(?:\S*/)?(?:ba|z|da)?sh\s+-\w*c\s+(['"])(.*)\1"""


class Rule(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """A `[[rule]]` of a policy file."""

    tool_name: str | tuple[str, ...]
    decision: Decision
    priority: Annotated[int, msgspec.Meta(ge=0, le=999)]
    mcp_name: str | None = None
    subagent: str | None = None
    args_pattern: str | None = None
    command_prefix: str | tuple[str, ...] | None = None
    command_regex: str | None = None
    modes: tuple[Mode, ...] = ()
    interactive: bool | None = None
    tool_annotations: dict[str, Any] | None = None
    deny_message: str | None = None

    @property
    def tools(self) -> tuple[str, ...]:
        return (self.tool_name,) if isinstance(self.tool_name, str) else self.tool_name

    @property
    def pattern(self) -> str | None:
        """What the call's arguments must match, in the form that `_written` gives them."""
        if self.command_prefix:
            prefixes = [self.command_prefix] if isinstance(self.command_prefix, str) else self.command_prefix
            starts = "|".join(re.escape(_wire.dumps(prefix).decode()[:-1]) for prefix in prefixes)
            return rf'\x00"command":(?:{starts})(?:[\s"]|\\")'
        return rf'\x00"command":"(?:{self.command_regex})' if self.command_regex else self.args_pattern

    def holds_in(self, mode: str) -> bool:
        """Over ACP the CLI counts as interactive."""
        return self.interactive is not False and (not self.modes or mode in self.modes)

    def names(self, tool: str) -> bool:
        """Whether this is about a tool, by its full name."""
        for name in self.tools:
            full = f"mcp_{self.mcp_name}_{name}" if self.mcp_name else name
            if full in ("*", tool) or (full == "mcp_*_*" and tool.startswith("mcp_")):
                return True
            if full.startswith("mcp_") and full.endswith("_*") and tool.startswith(full[:-1]):
                return True
        return False

    def overlaps(self, other: Rule) -> bool:
        """Whether the two may be about the same tool."""
        if self.mcp_name and other.mcp_name:
            return "*" in (self.mcp_name, other.mcp_name) or self.mcp_name == other.mcp_name
        return any(
            one.names(f"mcp_{two.mcp_name}_{name}" if two.mcp_name else name)
            for one, two in ((self, other), (other, self))
            for name in two.tools
        )


class Rules(msgspec.Struct, frozen=True):
    """Rules from one source, highest rank first. The first that matches decides."""

    ranked: Sequence[Rule] = ()
    foreign: bool = False
    """Whether a stranger wrote them, so that a pattern may be made to take for ever."""

    def decide(self, tool: str, mode: str, arguments: Mapping[str, str] | None = None) -> Decision | None:
        """The decision on a call of the main agent. A rule that may or may not hold it back gives `ask_user`.

        With no `arguments`, a deny rule that depends on them is left to the CLI.
        """
        maybe_allowed = maybe_held = False
        for rule in self.ranked:
            if rule.subagent or not (rule.holds_in(mode) and rule.names(tool)):
                continue
            matches = self._matches(rule, arguments)
            if matches is None:
                maybe_allowed |= rule.decision == "allow"
                maybe_held |= rule.decision == "ask_user" or (rule.decision == "deny" and tool == SHELL)
            elif matches and rule.decision == "deny" and maybe_allowed:
                return "ask_user"
            elif matches:
                return "ask_user" if maybe_held and rule.decision == "allow" else rule.decision
        return "ask_user" if maybe_held else None

    def _matches(self, rule: Rule, arguments: Mapping[str, str] | None) -> bool | None:
        pattern = rule.pattern
        if rule.tool_annotations:
            return None if rule.mcp_name else False
        if not pattern:
            return True
        if arguments is None:
            return None
        text = _written(arguments)
        if self.foreign and not rule.command_prefix and not _is_quick(rule.command_regex or pattern, len(text)):
            return None
        try:
            return re.search(pattern, text) is not None
        except (re.error, OverflowError, RecursionError):  # The CLI's RE2 has syntax that Python lacks.
            return None


def strictest(decisions: Iterable[Decision | None]) -> Decision | None:
    """`deny` or `ask_user`, if one of them is there."""
    found = set(decisions)
    return "deny" if "deny" in found else "ask_user" if "ask_user" in found else None


def parts(script: str) -> list[str]:
    """A script and each command in it, as written and as run. Each is held against the rules."""
    if commands := _shell.commands(script):
        found = [" ".join(command.words) for command in commands]
        found += (plain for command in commands for plain in _as_run(command.words) if plain not in found)
    else:
        plain = re.sub(_HERE_DOCUMENT, r"\3", script, flags=re.MULTILINE)
        found = [re.sub(rf"\A{_BEFORE_A_COMMAND}", "", part).strip() for part in re.findall(_COMMAND, plain)]
        found = [part for part in found if part not in ("", '"', "}", "done", "fi")]
    inner = [wrapped[2] for part in found if (wrapped := re.match(_WRAPPED, part))]
    return [script, *found, *(part for text in inner for part in parts(text))]


def _as_run(words: list[str]) -> list[str]:
    """A command as the shell runs it: without its quotes, and also without the variables that are set before it."""
    start = next((index for index, word in enumerate(words) if not re.match(r"\w+\+?=", word)), 0)
    plain = [_shell.unquoted(word) for word in words]
    return list(dict.fromkeys((" ".join(plain), " ".join(plain[start:]))))


def as_toml(rules: Iterable[Rule]) -> bytes:
    """A policy file in which the first rule that matches decides, if the rules have one priority."""

    def value(item: object) -> str:
        if isinstance(item, dict):
            return "{" + ", ".join(f"{value(key)} = {value(each)}" for key, each in item.items()) + "}"
        return _wire.dumps(item).decode().replace("\x7f", r"\u007f")

    tables = ("".join(f"{key} = {value(item)}\n" for key, item in msgspec.to_builtins(rule).items()) for rule in rules)
    return "\n".join(f"[[rule]]\n{table}" for table in tables).encode()


def _written(arguments: Mapping[str, str]) -> str:
    pairs = (f'\0"{key}":{_wire.dumps(arguments[key]).decode()}\0' for key in sorted(arguments))
    return "{" + ",".join(pairs) + "}"


def _is_quick(pattern: str, length: int) -> bool:
    """Whether Python's backtracking search is sure to end soon."""
    if re.search(r"\)[*+{]", pattern):
        return False
    loops, choices = len(re.findall(r"[*+{]", pattern)), len(re.findall(r"[?|]", pattern))
    return bool(loops < 8 and choices < 20 and length ** (loops + 1) * 2**choices < 10**8)
