"""What OpenCode needs in a place: the variables and the hosts of the model providers that the user has set up."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from activecli import _wire
from activecli._checks import merge
from activecli._providers import clouds
from activecli._providers.acp.opencode import notes, stored
from activecli._providers.acp.opencode.config import VARIABLE
from activecli.adapter import Files, Json, as_object, as_text

# The variables of each provider that a key alone turns on, and its hosts.
_BY_KEY = {
    "anthropic": ("ANTHROPIC_API_KEY", "api.anthropic.com"),
    "openai": ("OPENAI_API_KEY", "api.openai.com chatgpt.com auth.openai.com"),
    "google": ("GOOGLE_GENERATIVE_AI_API_KEY GEMINI_API_KEY", "generativelanguage.googleapis.com"),
    "opencode": ("OPENCODE_API_KEY", "opencode.ai"),
    "opencode-go": ("OPENCODE_API_KEY", "opencode.ai"),
    "openrouter": ("OPENROUTER_API_KEY", "openrouter.ai"),
    "cerebras": ("CEREBRAS_API_KEY", "api.cerebras.ai"),
    "deepseek": ("DEEPSEEK_API_KEY", "api.deepseek.com"),
    "fireworks-ai": ("FIREWORKS_API_KEY", "api.fireworks.ai"),
    "groq": ("GROQ_API_KEY", "api.groq.com"),
    "mistral": ("MISTRAL_API_KEY", "api.mistral.ai"),
    "moonshotai": ("MOONSHOT_API_KEY", "api.moonshot.ai"),
    "togetherai": ("TOGETHER_API_KEY", "api.together.xyz"),
    "xai": ("XAI_API_KEY", "api.x.ai"),
}
# These keys open more than a model, so they are passed only for a provider that the user names.
_BY_NAME = {
    "amazon-bedrock": clouds.AWS,
    "azure": ("AZURE_API_KEY", "AZURE_RESOURCE_NAME"),
    "azure-cognitive-services": ("AZURE_COGNITIVE_SERVICES_API_KEY", "AZURE_COGNITIVE_SERVICES_RESOURCE_NAME"),
    "github-copilot": ("GITHUB_TOKEN",),
    "google": ("GOOGLE_API_KEY",),
    "google-vertex": (*clouds.GOOGLE, "GOOGLE_VERTEX_*", "VERTEX_LOCATION"),
    "google-vertex-anthropic": (*clouds.GOOGLE, "GOOGLE_VERTEX_*", "VERTEX_LOCATION"),
}
_BASE_URLS = {"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL"}
_REFERENCE = r"\{env:(\w+)\}"


class Reach:
    def __init__(self, files: Files, environ: Mapping[str, str], given: Mapping[str, Any]) -> None:
        self._environ = environ
        passed = merge(stored.parse(environ.get(VARIABLE, "")) or {}, _wire.loads(_wire.dumps(given)))
        config = stored.users_config(files, _Unexpanded(environ), passed, [])
        entries = as_object(config.get("provider"))
        agents = as_object(config.get("agent")).values()
        models = config.get("model"), config.get("small_model"), *(as_object(one).get("model") for one in agents)
        names = [*entries, *(self._expand(model).partition("/")[0] for model in models if model)]
        self._named = {*names, *_wire.as_texts(config.get("enabled_providers"))}
        names += (name for name, (keys, _) in _BY_KEY.items() if any(map(environ.get, keys.split())))
        names += _logins(files, environ)
        off = _wire.as_texts(config.get("disabled_providers"))
        names = [*_wire.as_texts(config.get("enabled_providers"))] or names or ["opencode"]
        self._providers = {name: as_object(entries.get(name)) for name in names if name not in off}

    def variables(self) -> Iterator[str]:
        yield "OPENCODE_*"
        for name, entry in self._providers.items():
            yield from _BY_KEY.get(name, ("", ""))[0].split()
            yield from _BY_NAME.get(name, ()) if name in self._named or name not in _BY_KEY else ()
            yield from _wire.as_texts(entry.get("env"))
            yield from re.findall(_REFERENCE, _wire.dumps(entry).decode())
            if name in _BASE_URLS:
                yield _BASE_URLS[name]

    def endpoints(self) -> Iterator[str]:
        if not notes.is_on(self._environ, "OPENCODE_DISABLE_MODELS_FETCH"):
            catalog = self._environ.get("OPENCODE_MODELS_URL")
            yield from [catalog] if catalog else ["https://models.opencode.ai", "https://models.dev"]
        for name, entry in self._providers.items():
            options = as_object(entry.get("options"))
            own = self._expand(options.get("baseURL") or options.get("endpoint") or entry.get("api"))
            own = own or self._environ.get(_BASE_URLS.get(name, ""), "")
            yield from [own] if own else self._usual(name, options)

    def _usual(self, name: str, options: Json) -> list[str]:
        environ = self._environ
        if name == "amazon-bedrock":
            region = self._expand(options.get("region")) or clouds.aws_region(environ)
            return [*clouds.bedrock(region), clouds.mantle(region), clouds.aws_login(region)]
        if name == "google-vertex":
            named = (environ.get(f"{prefix}_LOCATION") for prefix in ("GOOGLE_VERTEX", "GOOGLE_CLOUD", "VERTEX"))
            region = self._expand(options.get("location")) or next(filter(None, named), "us-central1")
            return [*clouds.vertex(region), clouds.GOOGLE_LOGIN]
        if name == "google-vertex-anthropic":
            region = environ.get("GOOGLE_CLOUD_LOCATION") or environ.get("VERTEX_LOCATION") or "global"
            return [*clouds.vertex(self._expand(options.get("location")) or region), clouds.GOOGLE_LOGIN]
        if name == "azure-cognitive-services":
            resource = environ.get("AZURE_COGNITIVE_SERVICES_RESOURCE_NAME", "")
            return [f"https://{resource}.cognitiveservices.azure.com", clouds.foundry(resource)]
        if name == "azure":
            resource = self._expand(options.get("resourceName")) or environ.get("AZURE_RESOURCE_NAME", "")
            return [f"https://{resource}.openai.azure.com", clouds.foundry(resource)]
        if name == "github-copilot":
            return ["https://api.githubcopilot.com"]
        return [f"https://{host}" for host in _BY_KEY.get(name, ("", ""))[1].split()]

    def _expand(self, value: object) -> str:
        return re.sub(_REFERENCE, lambda found: self._environ.get(found[1], ""), as_text(value))


class _Unexpanded(dict[str, str]):
    """Variables with which `{env:NAME}` stays as it is, unless it says where the configuration lies."""

    def get(self, name: str, default: Any = None, /) -> Any:
        says_where = name.startswith(("OPENCODE_", "XDG_")) and not name.endswith("_KEY")
        return super().get(name, default) if says_where or name == "HOME" else f"{{env:{name}}}"


def _logins(files: Files, environ: Mapping[str, str]) -> list[str]:
    data = environ.get("XDG_DATA_HOME") or os.path.join(files.home(environ), ".local", "share")
    with suppress(ValueError):
        return list(stored.parse(stored.read(files, os.path.join(data, "opencode", "auth.json"))) or ())
    return []
