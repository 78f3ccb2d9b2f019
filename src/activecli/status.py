"""What a CLI says about itself, in the same form for every provider."""

from __future__ import annotations

import re
from typing import Any, Literal, Self, TypeAlias

import msgspec

from activecli import _checks

VersionStatus: TypeAlias = Literal["tested", "newer-untested", "older-than-minimum"]
McpStatus: TypeAlias = Literal["connected", "failed", "needs-auth", "pending", "disabled", "not-checked", "unknown"]


class Version(msgspec.Struct, frozen=True, order=True):
    """A CLI's version. Versions compare by their numbers."""

    major: int
    minor: int = 0
    patch: int = 0

    def __post_init__(self) -> None:
        if not all(isinstance(part, int) for part in (self.major, self.minor, self.patch)):
            raise TypeError("Version takes numbers, as in Version(2, 1, 0). For text, use Version.parse()")

    @classmethod
    def parse(cls, text: str) -> Self:
        """From `2`, `2.1`, `v2.1.0` or `2.1.0-beta.1`. What follows the numbers plays no part in the order."""
        match = re.fullmatch(r"v?(\d+(?:\.\d+){0,2})(?:[-+][\w.+-]+)?", _checks.instance("version", text, str).strip())
        if match is None:
            raise ValueError(f"{text[:80]!r} is not a version such as '2.1.0'")
        return cls(*map(int, match[1].split(".")))

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"


class AuthStatus(msgspec.Struct, frozen=True, kw_only=True, repr_omit_defaults=True):
    """Whether the CLI holds credentials, which does not prove that they work. What it does not say is `None`."""

    logged_in: bool
    auth_method: str | None = None
    api_provider: str | None = None
    email: str | None = None
    org_id: str | None = None
    org_name: str | None = None
    subscription_type: str | None = None
    extra: dict[str, Any] = {}
    """Whatever else the CLI reported."""

    def __bool__(self) -> bool:
        return self.logged_in


class McpServer(msgspec.Struct, frozen=True, kw_only=True):
    """An MCP server that the CLI is configured with. What the CLI does not say is `None` or empty."""

    name: str
    status: McpStatus = "unknown"
    detail: str | None = None
    """Why it failed, or the CLI's words for a status that is `unknown`."""
    transport: str | None = None
    """`stdio`, `http`, `sse` or `ws`."""
    target: str = ""
    """The URL, or the command and its arguments joined by spaces."""
    scope: str | None = None
    command: str | None = None
    args: tuple[str, ...] = ()
    url: str | None = None
    env: dict[str, str] = {}
    headers: dict[str, str] = {}
    raw: str = ""
    """What the CLI printed about it."""

    def __repr__(self) -> str:
        """Targets, variables and headers often hold keys."""
        return f"<McpServer {self.name!r}: {self.status}>"
