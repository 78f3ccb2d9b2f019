"""What Gemini CLI keeps on a disk and needs in a place. Every sandbox reads this, so it imports little."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from posixpath import join
from typing import TYPE_CHECKING, Any

from activecli._footprint import Folder, Footprint

if TYPE_CHECKING:
    from activecli.adapter import Files, Json

_PASSED = (
    *("GEMINI.md", "policies", "trustedFolders.json", "trusted_hooks.json"),
    *("commands", "agents", "skills", "hooks", "extensions"),
)


class GeminiFootprint(Footprint):
    protected = ".gemini", ".agents", ".env"
    lists_project = True
    in_home = (".agents/skills",)
    root_owned = "/etc/gemini-cli/settings.json", "/etc/gemini-cli/policies"
    prefixes = "GEMINI_", "GOOGLE_"
    folder_variables = ("GEMINI_CLI_HOME",)
    file_variables = "GEMINI_CLI_TRUSTED_FOLDERS_PATH", "GEMINI_SYSTEM_MD"
    login = ()
    login_hint = "Gemini CLI asks you to log in as it starts. Afterwards, leave it with /quit."

    def folders(self, environ: Mapping[str, str]) -> Sequence[Folder]:
        path = join(environ.get("GEMINI_CLI_HOME") or environ["HOME"], ".gemini")
        return [Folder(path, ("settings.json",), _PASSED, logins=("oauth_creds.json", "google_accounts.json"))]

    def variables(
        self, files: Files, environ: Mapping[str, str], options: Mapping[str, Any], args: Sequence[str]
    ) -> Iterable[str]:
        from activecli._providers.acp.gemini import reach

        return reach.VARIABLES

    def endpoints(
        self, files: Files, environ: Mapping[str, str], options: Mapping[str, Any], args: Sequence[str]
    ) -> Iterable[str]:
        from activecli._providers.acp.gemini import reach

        return reach.endpoints(files, environ)

    def named_paths(self, settings: Json) -> Iterable[str]:
        from activecli._providers.acp.gemini.settings import texts

        return *texts(settings.get("policyPaths")), *texts(settings.get("adminPolicyPaths"))

    def login_settings(self, settings: Json, environ: Mapping[str, str], *, logging_in: bool) -> Json:
        from activecli._providers.jsonc import lookup

        if not logging_in and (lookup(settings, "security.auth.selectedType") or environ.get("GEMINI_API_KEY")):
            return {}
        return {"security": {"auth": {"selectedType": "oauth-personal"}}}


FOOTPRINT = GeminiFootprint()
