"""The user's settings as a sandbox gets them: with every rule, and with no secret but the model's."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Sequence
from typing import Any

from activecli._places.sandbox.view import within
from activecli._providers.acp.opencode.stored import parse as parse_json
from activecli.adapter import Json, as_object

ACCOUNT_KEYS = "oauthAccount", "primaryApiKey"
"""The part of Claude Code's login that is in `.claude.json`."""

_TABLES = "env", "environment", "headers", "http_headers", "oauth", "set"
_OF_MODELS = "provider", "model_providers"
_OF_SERVERS = "mcpServers", "mcp_servers", "mcp"
_OF_A_SERVER = "args", "command", "url", "httpUrl"
_LEFT_OUT = "left-out"
_SECRET = r"(?i)(key|token|secret|password|passwd|credentials?|authorization|auth|cookie|[_-]pat)$"
_PASSWORD_IN_URL = r"\w://[^/\s:@]*:[^/\s@]+@"
_REFERENCE = r"(Bearer )?(\$\w+|\$\{[^}]*\}|\{env:[^}]*\})"
_OF_CLAUDES_MODEL = "ANTHROPIC_", "AWS_", "CLAUDE_CODE_"
_OF_RECORD = "mcpServers", "customApiKeyResponses", "hasCompletedOnboarding", "bypassPermissionsModeAccepted"
_OF_PROJECT = (
    *("hasTrustDialogAccepted", "allowedTools", "ignorePatterns", "hasClaudeMdExternalIncludesApproved"),
    *("mcpServers", "disabledMcpServers", "enabledMcpjsonServers", "disabledMcpjsonServers"),
)


def parse(name: str, data: bytes) -> Json | None:
    try:
        text = data.decode("utf-16" if data.startswith(b"\xff\xfe") else "utf-8-sig")
        return tomllib.loads(text) if name.endswith(".toml") else parse_json(text)
    except (ValueError, RecursionError):
        return None


def dump(name: str, settings: Json) -> bytes:
    if name.endswith(".toml"):
        return "".join(f"{_toml(key)} = {_toml(value)}\n" for key, value in settings.items()).encode()
    return json.dumps(settings, indent=2).encode()


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value)


def remove_secrets(settings: Json, above: tuple[str, ...] = ()) -> list[str]:
    """Take out what servers and commands would be given, and return the dotted names."""
    removed = []
    for name, value in list(settings.items()):
        if isinstance(value, dict):
            removed += [] if not above and name in _OF_MODELS else remove_secrets(value, (*above, name))
        elif isinstance(value, str) and _is_secret(above, name, value):
            del settings[name]
            removed.append(".".join((*above, name)))
        elif len(above) > 1 and above[-2] in _OF_SERVERS and name in _OF_A_SERVER:
            words = value if isinstance(value, list) else [value]
            if (masked := list(map(_masked, ["", *words], words))) != words:
                settings[name] = masked if isinstance(value, list) else masked[0]
                removed.append(".".join((*above, name)))
    return removed


def _masked(before: Any, word: Any) -> Any:
    """A server's argument or URL. `before` is the argument that it follows."""

    def mask(found: re.Match[str]) -> str:
        is_secret = found.re.groups == 2 or re.search(_SECRET, found[3])
        return found[1] + _LEFT_OUT if is_secret and not re.fullmatch(_REFERENCE, found[2]) else found[0]

    if not isinstance(word, str) or re.fullmatch(_REFERENCE, word):
        return word
    if re.fullmatch(r"--?(?!no-)[\w-]+", str(before)) and re.search(_SECRET, str(before)) and word[:1] not in "-/":
        return _LEFT_OUT
    word = re.sub(r"(\w://[^/\s:@]*:)([^/\s@]+)(?=@)", mask, word)
    word = re.sub(r"(?i)^((?:authorization|[\w-]*(?:key|token)): *)(.+)", mask, word)
    return re.sub(r"(?<![\w-])(?=([\w-]+=)([^&\s]+))([\w-]+)=[^&\s]+", mask, word)


def _is_secret(above: tuple[str, ...], name: str, value: str) -> bool:
    if re.fullmatch(_REFERENCE, value) or (above == ("env",) and name.startswith(_OF_CLAUDES_MODEL)):
        return False
    if not above or above[-1] not in _TABLES:
        return name == "bearer_token"
    return bool(re.search(_SECRET, name) or re.search(_PASSWORD_IN_URL, value))


def claude_record(users: Json, roots: Sequence[str]) -> Json:
    """Of `.claude.json`, what the user has decided about these folders. It also has their login and other projects."""
    projects = {
        path: {key: value for key, value in as_object(entry).items() if key in _OF_PROJECT}
        for path, entry in as_object(users.get("projects")).items()
        if any(within(path, root) or within(root, path) for root in roots)
    }
    return {**{key: users[key] for key in _OF_RECORD if key in users}, "projects": projects}
