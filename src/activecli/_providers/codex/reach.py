"""What Codex needs in a place: its variables, and the hosts of its model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from activecli import _wire
from activecli._checks import merge
from activecli._providers import clouds
from activecli._providers.codex.project import _SYSTEM, KEY_VARIABLE, _parse_own
from activecli.adapter import Files, Json, as_object, as_text

_LOCAL_PORTS = {"ollama": "11434", "lmstudio": "1234"}
_BEDROCK = "amazon-bedrock", "amazon-bedrock-runtime"
_LOGIN = "https://auth.openai.com"


def variables(config: Json) -> list[str]:
    name, entry = _model_provider(config)
    named = entry.get("env_key"), *as_object(entry.get("env_http_headers")).values()
    of_openai = KEY_VARIABLE, "CODEX_ACCESS_TOKEN", "OPENAI_API_KEY", "OPENAI_ORGANIZATION", "OPENAI_PROJECT"
    return [
        *("CODEX_HOME", "CODEX_CA_CERTIFICATE", "CODEX_OSS_*", "RUST_LOG"),
        *filter(None, map(as_text, named)),
        *(of_openai if name == "openai" or entry.get("requires_openai_auth") else ()),
        *(clouds.AWS if name in _BEDROCK else ()),
    ]


def endpoints(config: Json, environ: Mapping[str, str]) -> list[str]:
    name, entry = _model_provider(config)
    if name in _LOCAL_PORTS:
        port = environ.get("CODEX_OSS_PORT") or _LOCAL_PORTS[name]
        return [environ.get("CODEX_OSS_BASE_URL") or f"http://localhost:{port}"]
    own = as_text(config.get("openai_base_url") if name == "openai" else entry.get("base_url"))
    if name in _BEDROCK:
        region = as_text(as_object(entry.get("aws")).get("region")) or clouds.aws_region(environ)
        usual = clouds.bedrock(region)[0] if name.endswith("-runtime") else clouds.mantle(region)
        return [own or usual, clouds.aws_login(region)]
    if own:
        return [own, _LOGIN] if name == "openai" or entry.get("requires_openai_auth") else [own]
    return ["https://api.openai.com", "https://chatgpt.com", as_text(config.get("chatgpt_base_url")), _LOGIN]


def _model_provider(config: Json) -> tuple[str, Json]:
    name = as_text(config.get("model_provider")) or "openai"
    return name, as_object(as_object(config.get("model_providers")).get(name))


def users_config(files: Files, environ: Mapping[str, str], options: Mapping[str, Any], args: Sequence[str]) -> Json:
    """The user's layers. A project's do not count here."""

    def read(*path: str | os.PathLike[str]) -> Json:
        with suppress(OSError):
            return _parse_own(files.read(os.path.join(*path)))
        return {}

    home = environ.get("CODEX_HOME") or os.path.join(files.home(environ), ".codex")
    config = merge(read(_SYSTEM, "config.toml"), read(home, "config.toml"))
    given = _wire.loads(_wire.dumps(options.get("config", {})))
    for layer in *_overrides(args), given, read(_SYSTEM, "managed_config.toml"):
        config = merge(config, layer)
    return config


def _overrides(args: Sequence[str]) -> list[Json]:
    """Those of `-c key=value`. A value that is not TOML is a string."""
    pairs = [after.partition("=") for before, after in pairwise(args) if before in ("-c", "--config")]
    pairs += (arg.removeprefix("--config=").partition("=") for arg in args if arg.startswith("--config="))
    return [
        _parse_own(f"{key}={value}".encode()) or _parse_own(f"{key}=".encode() + _wire.dumps(value))
        for key, _, value in pairs
    ]
