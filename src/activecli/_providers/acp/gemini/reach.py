"""What Gemini CLI needs in a place: its variables, and the hosts of its model."""

from __future__ import annotations

from collections.abc import Mapping

from activecli._providers import clouds
from activecli._providers.acp.gemini.settings import Settings
from activecli.adapter import Files

VARIABLES = (
    *("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_ACCESS_TOKEN", *clouds.GOOGLE),
    *("GEMINI_*", "GOOGLE_GENAI_*", "GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "CODE_ASSIST_*"),
)


def endpoints(files: Files, environ: Mapping[str, str]) -> list[str]:
    selected = Settings(files, "/", environ, ()).get("security.auth.selectedType")
    if selected == "vertex-ai" or (not selected and environ.get("GOOGLE_GENAI_USE_VERTEXAI") == "true"):
        own = environ.get("GOOGLE_VERTEX_BASE_URL")
        models = [own] if own else clouds.vertex("global", environ.get("GOOGLE_CLOUD_LOCATION") or "global")
        return [*models, clouds.GOOGLE_LOGIN]
    by_key = environ.get("GOOGLE_GEMINI_BASE_URL") or "https://generativelanguage.googleapis.com"
    by_login = [environ.get("CODE_ASSIST_ENDPOINT") or "https://cloudcode-pa.googleapis.com", clouds.GOOGLE_LOGIN]
    if selected in ("oauth-personal", "compute-default-credentials", "cloud-shell"):
        return by_login
    # With nothing chosen here, the login may be one that was made in the place.
    has_key = selected or environ.get("GEMINI_API_KEY") or environ.get("GOOGLE_GEMINI_BASE_URL")
    return [by_key] if has_key else [by_key, *by_login]
