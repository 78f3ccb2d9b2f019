"""`claude auth` and `claude setup-token`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Literal, TypeAlias

from activecli import _wire
from activecli._providers.claude.subcommands import prose
from activecli._providers.claude.subcommands.base import (
    JsonCommand,
    PlainCommand,
    TerminalCommand,
    option,
    switch,
)
from activecli.status import AuthStatus
from activecli.subcommand import CommandOutput
from activecli.toolkit import find_json

AuthStrategy: TypeAlias = Literal[
    "bedrock", "vertex", "foundry", "other-cloud", "auth-token", "api-key", "oauth-token", "subscription"
]

_FIELDS = {
    "auth_method": "authMethod",
    "api_provider": "apiProvider",
    "email": "email",
    "org_id": "orgId",
    "org_name": "orgName",
    "subscription_type": "subscriptionType",
}
_SWITCHES: dict[str, AuthStrategy] = {
    "CLAUDE_CODE_USE_BEDROCK": "bedrock",
    "CLAUDE_CODE_USE_VERTEX": "vertex",
    "CLAUDE_CODE_USE_FOUNDRY": "foundry",
    "CLAUDE_CODE_USE_MANTLE": "other-cloud",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": "other-cloud",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "other-cloud",
}
_KEYS: dict[str, AuthStrategy] = {
    "ANTHROPIC_AUTH_TOKEN": "auth-token",
    "ANTHROPIC_API_KEY": "api-key",
    "CLAUDE_CODE_OAUTH_TOKEN": "oauth-token",
}


def auth_strategy(environ: Mapping[str, str | None] | None = None) -> AuthStrategy:
    """Say how `claude -p` would authenticate. This runs nothing and reads no file, so it does not prove a login.

    Args:
        environ: The environment to judge. The default is this program's.

    Returns:
        The first that applies of `bedrock`, `vertex`, `foundry`, `other-cloud`, `auth-token`, `api-key`,
        `oauth-token` and `subscription`.
    """
    variables = os.environ if environ is None else environ
    for name, strategy in (_SWITCHES | _KEYS).items():
        value = (variables.get(name) or "").strip().lower()
        if value and (name in _KEYS or value not in ("0", "false", "no", "off")):
            return strategy
    return "subscription"


class AuthStatusCommand(JsonCommand[AuthStatus]):
    """Runs `claude auth status`, and gives an `AuthStatus`.

    With `text`, that has only `logged_in`, and in `extra` the lines that the CLI shows to a person, by label.
    """

    words = "auth status"
    repeatable = True

    _: KW_ONLY
    text: bool = switch("--text")

    def _has_json(self) -> bool:
        return not self.text

    def accepts(self, output: CommandOutput) -> bool:
        return output.exit_code in (0, 1)  # 1 when logged out

    def parse(self, output: CommandOutput) -> AuthStatus:
        if self.text:
            return prose.auth_status(output)
        data = find_json(output.stdout, dict, "loggedIn")
        if not isinstance(logged_in := data.pop("loggedIn"), bool):
            raise ValueError("loggedIn is neither true nor false")
        known = {name: _wire.as_text(data.pop(key, None)) or None for name, key in _FIELDS.items()}
        return AuthStatus(logged_in=logged_in, extra=data, **known)


class AuthLoginCommand(TerminalCommand):
    """Runs `claude auth login` on this program's terminal. `Client.login()` needs no terminal."""

    words = "auth login"
    _hands_over = True
    exclusive = (("claudeai", "console"),)

    _: KW_ONLY
    claudeai: bool = switch("--claudeai")
    console: bool = switch("--console")
    email: str | None = option("--email")
    sso: bool = switch("--sso")


class AuthLogoutCommand(PlainCommand):
    """Runs `claude auth logout`."""

    words = "auth logout"


class SetupTokenCommand(TerminalCommand):
    """Runs `claude setup-token`, which makes a long-lived token. This program's stdin must be a terminal."""

    words = "setup-token"
    _hands_over = True

    def needs_keyboard(self) -> bool:
        return True  # over pipes it hangs, and says nothing
