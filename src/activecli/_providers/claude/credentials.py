"""Which credential Claude Code uses, from the `account` in its handshake, and what to say when that fails."""

from __future__ import annotations

import re

from activecli._providers import failures
from activecli.adapter import Json, as_text
from activecli.errors import AuthError, AuthFailure, TurnFailedError

_STORED_LOGIN = "claude.ai"
_SUBSCRIPTIONS = _STORED_LOGIN, "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN_FILE_DESCRIPTOR"
_CLOUDS = "BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD"

OUTRANK_SUBSCRIPTION = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR"),
    *(f"CLAUDE_CODE_USE_{cloud}" for cloud in _CLOUDS),
)
"""The variables with which the CLI passes over a subscription, without a word."""


def source(account: Json) -> str | None:
    """In the CLI's words. `init` cannot tell: its `apiKeySource` is "none" for all that is not an API key."""
    named = _cloud(account), as_text(account.get("apiKeySource")), as_text(account.get("tokenSource"))
    stored = _STORED_LOGIN if account.get("subscriptionType") else None
    return next((name for name in named if name and name != "none"), stored)


def is_subscription(account: Json) -> bool:
    return source(account) in _SUBSCRIPTIONS


def mismatch(account: Json) -> AuthError | None:
    """The error for `subscription_only`, unless the CLI has shown that it is on a subscription."""
    used = source(account)
    if used in _SUBSCRIPTIONS:
        return None
    if used is None:
        return AuthError(
            "subscription_only is set, and Claude Code reports no login.\n  Run `claude auth login`.",
            kind="not-logged-in",
        )
    return AuthError(
        f"subscription_only is set, and Claude Code would use {used} instead.\n"
        "  Take that out of the provider's env and the CLI's settings, or log in with `claude auth login --claudeai`.",
        kind="mismatch",
    )


def refusal(words: str, status: int | None, account: Json, *, missing: bool = False) -> TurnFailedError:
    """The error for a request that had no credential, or whose credential was refused."""
    kind: AuthFailure
    used = source(account)
    if cloud := _cloud(account):
        kind, advice = "cloud-provider", f"Check the credentials for {cloud}."
    elif missing:
        kind, advice = "not-logged-in", "Run `claude auth login`, or set ANTHROPIC_API_KEY."
    else:
        kind = "expired" if re.search(r"(?i)\bexpired\b", words) else "invalid"
        advice = "Run `claude auth login`, or check ANTHROPIC_API_KEY."
        if used:
            advice = "Run `claude auth login`." if used == _STORED_LOGIN else f"Check its credential, from {used}."
    return failures.failure("Claude Code", words, status=status, cause="auth", login_advice=advice, auth_kind=kind)


def _cloud(account: Json) -> str:
    provider = as_text(account.get("apiProvider"))
    return "" if provider == "firstParty" else provider
