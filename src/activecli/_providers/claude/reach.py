"""What Claude Code needs in a place: its variables, the hosts of its model, and the user's decisions."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from activecli import _wire
from activecli._providers import clouds
from activecli._providers.claude.config import read_object
from activecli._providers.claude.settings import LARGEST
from activecli._providers.claude.trust import is_set
from activecli.adapter import Files, Json, as_object

_KEYS = "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"
_SETTINGS = "ANTHROPIC_*", "CLAUDE_*", "DISABLE_*", "BASH_*_TIMEOUT_MS", "BASH_MAX_*", "MAX_*_TOKENS", "API_TIMEOUT_MS"
_OF_MCP = "MCP_TIMEOUT", "MCP_TOOL_TIMEOUT", "ENABLE_TOOL_SEARCH"
_OF_CLOUDS = {
    "BEDROCK": clouds.AWS,
    "MANTLE": clouds.AWS,
    "ANTHROPIC_AWS": (*clouds.AWS, "ANTHROPIC_AWS_API_KEY"),
    "VERTEX": (*clouds.GOOGLE, "CLOUD_ML_REGION", "VERTEX_REGION_*"),
    "ANTHROPIC_GOOGLE_CLOUD": clouds.GOOGLE,
    "FOUNDRY": (*clouds.AZURE, "ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN"),
}
_LOGIN = "https://platform.claude.com"
_MANAGED = "/etc/claude-code/managed-settings.json"
_OF_RECORD = "mcpServers", "customApiKeyResponses", "hasCompletedOnboarding", "bypassPermissionsModeAccepted"
_OF_PROJECT = (
    *("hasTrustDialogAccepted", "allowedTools", "ignorePatterns", "hasClaudeMdExternalIncludesApproved"),
    *("mcpServers", "disabledMcpServers", "enabledMcpjsonServers", "disabledMcpjsonServers"),
)


def decisions(record: Json, roots: Sequence[str]) -> Json:
    """Of `.claude.json`, what the user has decided about these folders. It also has their login and other projects."""
    ours = [os.path.join(root, "") for root in roots]
    projects = {
        path: {key: value for key, value in as_object(entry).items() if key in _OF_PROJECT}
        for path, entry in as_object(record.get("projects")).items()
        if (theirs := os.path.join(path, "")) and any(theirs.startswith(one) or one.startswith(theirs) for one in ours)
    }
    return {**{key: record[key] for key in _OF_RECORD if key in record}, "projects": projects}


def variables(files: Files, environ: Mapping[str, str], options: Mapping[str, Any]) -> list[str]:
    used = _clouds(_with_settings(files, environ, options))
    return [*_KEYS, *_SETTINGS, *_OF_MCP, *(name for cloud in used for name in _OF_CLOUDS[cloud])]


def endpoints(files: Files, environ: Mapping[str, str], options: Mapping[str, Any]) -> Iterator[str]:
    env = _with_settings(files, environ, options)
    for cloud in (used := _clouds(env)):
        yield from _of_cloud(cloud, env)
    if not used:
        yield env.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
        if not (env.get("ANTHROPIC_BASE_URL") and any(map(env.get, _KEYS))):
            yield _LOGIN


def _clouds(env: Mapping[str, str]) -> list[str]:
    return [cloud for cloud in _OF_CLOUDS if is_set(env, f"CLAUDE_CODE_USE_{cloud}")]


def _of_cloud(cloud: str, env: Mapping[str, str]) -> list[str]:
    region = clouds.aws_region(env)
    if cloud == "BEDROCK":
        models = clouds.bedrock(region, env.get("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION") or region)
    elif cloud == "VERTEX":
        others = (value for name, value in env.items() if name.startswith("VERTEX_REGION_"))
        models = clouds.vertex(env.get("CLOUD_ML_REGION") or "us-east5", *others)
    else:
        models = {
            "FOUNDRY": [clouds.foundry(env.get("ANTHROPIC_FOUNDRY_RESOURCE", ""))],
            "MANTLE": [clouds.mantle(region)],
            "ANTHROPIC_AWS": [f"https://aws-external-anthropic.{region}.api.aws"],
            "ANTHROPIC_GOOGLE_CLOUD": ["https://claude.googleapis.com"],
        }[cloud]
    own = env.get(f"ANTHROPIC_{'BEDROCK_MANTLE' if cloud == 'MANTLE' else cloud.removeprefix('ANTHROPIC_')}_BASE_URL")
    logins = {
        "VERTEX": clouds.GOOGLE_LOGIN,
        "ANTHROPIC_GOOGLE_CLOUD": clouds.GOOGLE_LOGIN,
        "FOUNDRY": clouds.AZURE_LOGIN,
    }
    login = [] if is_set(env, f"CLAUDE_CODE_SKIP_{cloud}_AUTH") else [logins.get(cloud) or clouds.aws_login(region)]
    return [*([own] if own else models), *login]


def _with_settings(files: Files, environ: Mapping[str, str], options: Mapping[str, Any]) -> dict[str, str]:
    """The CLI lays the `env` of each settings file over its variables. A project's files do not count here."""
    folder = environ.get("CLAUDE_CONFIG_DIR") or os.path.join(files.home(environ), ".claude")
    env = dict(environ)
    for source in os.path.join(folder, "settings.json"), options.get("settings"), _MANAGED:
        if isinstance(source, str):
            is_text = source.lstrip().startswith("{")
            source = _wire.loads(source.encode()) if is_text else read_object(files, Path(source), LARGEST)
        added = as_object(_wire.loads(_wire.dumps(source))).get("env")
        env |= {name: str(value) for name, value in as_object(added).items()}
    return env
