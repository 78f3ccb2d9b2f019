"""Whether Gemini CLI has a Google login. It has no command that says, and starting it without one opens a browser."""

from __future__ import annotations

from collections.abc import Mapping

from activecli._providers.acp.gemini.settings import Settings
from activecli.adapter import Files

GOOGLE_LOGIN = "oauth-personal"


def selected_login(machine: Files, environ: Mapping[str, str]) -> tuple[str, bool | None]:
    """The kind of login that the user has chosen, and for a Google login, whether its credentials are there.

    That is `None` if they are kept in the system's keychain.
    """
    own = Settings(machine, ".", environ, ())
    method = own.get("security.auth.selectedType") or "gemini-api-key"
    if method != GOOGLE_LOGIN:
        return method, None
    if environ.get("GOOGLE_GENAI_USE_GCA") and environ.get("GOOGLE_CLOUD_ACCESS_TOKEN"):
        return method, True
    if (given := environ.get("GOOGLE_APPLICATION_CREDENTIALS")) and own.read(own.path(given)):
        return method, True
    if environ.get("GEMINI_FORCE_ENCRYPTED_FILE_STORAGE") == "true":
        return method, None
    return method, bool(own.read(own.own_folder / "oauth_creds.json"))
