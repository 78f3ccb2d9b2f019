"""What Qwen Code needs in a place: the key and the hosts of the model API that the user has chosen, and no other's."""

from __future__ import annotations

from collections.abc import Mapping

from activecli._providers.acp.qwen.settings import Settings
from activecli.adapter import Files, Json, as_object, as_objects, as_text

_OPENAI = "OPENAI", "https://dashscope.aliyuncs.com/compatible-mode/v1"
_APIS = {
    "openai": _OPENAI,
    "openai-responses": ("OPENAI", "https://api.openai.com/v1"),
    "gemini": ("GEMINI", "https://generativelanguage.googleapis.com"),
    "vertex-ai": ("GOOGLE", "https://aiplatform.googleapis.com"),
    "anthropic": ("ANTHROPIC", "https://api.anthropic.com"),
}
"""How the variables of each kind of login begin, and its default host. With none chosen, the first that is set wins."""


def variables(files: Files, environ: Mapping[str, str]) -> list[str]:
    own = Settings(files, "/", environ)
    prefix, _ = _api(own)
    keys = [key for model in _models(own) if (key := as_text(model.get("envKey")))]
    return ["QWEN_*", *(f"{prefix}_{name}" for name in ("API_KEY", "BASE_URL", "MODEL")), *keys]


def endpoints(files: Files, environ: Mapping[str, str]) -> list[str]:
    own = Settings(files, "/", environ)
    prefix, default = _api(own)
    variable = f"{prefix}_BASE_URL"
    given = environ.get(variable) or own.get(f"env.{variable}") or own.get("security.auth.baseUrl")
    named = [given, *(model.get("baseUrl") for model in _models(own))]
    return list(dict.fromkeys(filter(None, map(as_text, named)))) or [default]


def _api(own: Settings) -> tuple[str, str]:
    is_set = (api for api in _APIS.values() if own.environ.get(f"{api[0]}_MODEL"))
    return _APIS.get(as_text(own.get("security.auth.selectedType"))) or next(is_set, _OPENAI)


def _models(own: Settings) -> list[Json]:
    return [model for listed in as_object(own.get("modelProviders")).values() for model in as_objects(listed)]
