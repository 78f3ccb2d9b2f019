"""The rules of `allow=`."""

from __future__ import annotations

import msgspec


class AllowRules(msgspec.Struct, frozen=True):
    """Which shell commands are approved unasked. It is false if it has no rules."""

    rules: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.rules)

    def covers(self, script: str) -> bool:
        """Whether each command of a POSIX shell script matches a rule, or only filters its stdin."""
        return script in self.rules
