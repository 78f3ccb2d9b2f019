"""Takes out of the user's settings what they give to servers and commands, unless it is known to be harmless."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from activecli._places.sandbox.hooks import can_block
from activecli._places.sandbox.plain import LEFT_OUT, Plain, is_wordlike, names_secret
from activecli.adapter import Json

Keys = tuple[str, ...]

_GIVEN = "env", "environment", "headers", "http_headers", "oauth", "set"
_SERVERS = "mcpServers", "mcp_servers", "mcp"
_BY_LABEL = *_SERVERS, "agent", "agents", "command", "mode", "profiles", "projects", "lsp", "formatter"
"""The keys of these tables are the user's own names, and mean nothing."""
_RULES = "permission", "permissions", "env_http_headers"
_URLS = "url", "httpUrl", "endpoint"
_COMMAND = r"command(Windows|_windows)?|notify|args|bash|powershell|\w+(Command|Helper)"


class Secrets:
    """For one file. `of_model` holds the top keys that stay whole, and `is_own` knows the CLI's own variables."""

    def __init__(
        self, plain: Plain, of_model: Sequence[str], is_own: Callable[[str, str], bool] = lambda _name, _value: False
    ) -> None:
        self._plain, self._of_model, self._is_own = plain, of_model, is_own
        self.removed: list[str] = []
        """The dotted name of each setting that lost something."""
        self.needed: list[str] = []
        """Those of them that belong to a hook that can block, which might then let everything pass."""
        self._of_guards: set[str] = set()

    def remove(self, settings: Json) -> None:
        hooks = settings.get("hooks")
        guards = [entry for event, entry in hooks.items() if can_block(event)] if isinstance(hooks, dict) else []
        self._of_guards = set(re.findall(r"\$\{?(\w+)", str(guards)))
        self._table(settings, ())

    def _note(self, keys: Keys, *, needed: bool = False) -> None:
        is_guard = keys[0] == "hooks" and len(keys) > 1 and can_block(keys[1])
        for names in self.removed, *([self.needed] if needed or is_guard else []):
            if ".".join(keys) not in names:
                names.append(".".join(keys))

    def _table(self, table: Json, above: Keys, *, is_server: bool = False) -> None:
        program = table.get("command")
        for name, value in list(table.items()):
            keys = *above, name
            if not above and name in self._of_model:
                continue
            if name in _BY_LABEL and isinstance(value, dict):
                self._labelled(value, keys, is_server=name in _SERVERS)
            elif name in _RULES or name == "allowedTools":
                self._allow_rules(value.get("allow") if isinstance(value, dict) else value, keys)
            elif name in _GIVEN and isinstance(value, dict):
                self._given(value, keys)
            else:
                self._replace(table, keys, self._value(value, keys, program, is_server=is_server))

    def _labelled(self, table: Json, above: Keys, *, is_server: bool) -> None:
        for label, entry in table.items():
            keys = *above, label
            if not isinstance(entry, dict):
                self._replace(table, keys, self._value(entry, keys, None, is_server=False))
            elif label == "servers" and all(isinstance(one, dict) for one in entry.values()):
                self._labelled(entry, keys, is_server=is_server)
            else:
                self._table(entry, keys, is_server=is_server)

    def _replace(self, table: Json, keys: Keys, kept: Any) -> None:
        if kept is not table[keys[-1]] and kept != table[keys[-1]]:
            table[keys[-1]] = kept
            self._note(keys)

    def _value(self, value: Any, keys: Keys, program: object, *, is_server: bool) -> Any:
        name, plain = keys[-1], self._plain
        is_command = re.fullmatch(_COMMAND, name)
        if is_command and isinstance(value, list) and name != "serverCommand":  # That is a rule about servers.
            words = [str(program)] * (name == "args") + list(map(str, value))
            kept = plain.arguments(words) if is_server else list(self._exec_form(words))
            return value if kept == words else kept[len(words) - len(value) :]
        for table in value if isinstance(value, list) else [value]:
            if isinstance(table, dict):
                self._table(table, keys)
        if not isinstance(value, str):
            return value
        if is_command:
            return plain.line(value)
        if name in _URLS:
            return plain.url(value) if is_server else plain.url(value, is_wordlike)
        return LEFT_OUT if names_secret(name) and name != "auth" and not plain.is_value(name, value) else value

    def _exec_form(self, words: Sequence[str]) -> Iterator[str]:
        for before, word in zip(["", *words], words, strict=False):
            is_announced = before[:2] == "--" and names_secret(before) and word[:1] != "-"
            yield LEFT_OUT if is_announced and not self._plain.is_value(before, word) else self._plain.line(word)

    def _given(self, table: Json, above: Keys) -> None:
        for name, value in list(table.items()):
            text = str(value)
            if self._plain.is_value(name, text) or (above == ("env",) and self._is_own(name, text)):
                continue
            is_needed = name in self._of_guards and above[-1] in ("env", "set") and len(above) < 3
            if not is_needed or names_secret(name) or self._plain.line(text) != text:
                del table[name]
                self._note((*above, name), needed=is_needed)

    def _allow_rules(self, rules: object, keys: Keys) -> None:
        """A CLI records an approved command whole, with any token in it. Without the rule, it asks."""
        if isinstance(rules, list):
            kept = [one for one in rules if not str(one).startswith("Bash(") or self._plain.line(one) == one]
            if kept != rules:
                rules[:] = kept
                self._note(keys if keys[-1] == "allowedTools" else (*keys, "allow"))
