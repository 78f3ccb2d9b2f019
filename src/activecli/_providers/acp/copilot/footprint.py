"""What Copilot CLI keeps on a disk and needs in a place. Every sandbox reads this, so it imports little."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from posixpath import join
from typing import TYPE_CHECKING, Any

from activecli._footprint import Folder, Footprint, Record

if TYPE_CHECKING:
    from activecli.adapter import Files, Json

MANAGED = "/etc/github-copilot/managed-settings.json"
_SETTINGS = "settings.json", "mcp-config.json", "lsp-config.json", "permissions-config.json"
_PASSED = "copilot-instructions.md", "instructions", "agents", "skills", "hooks", "extensions", "installed-plugins"
_PLANS = "", "individual.", "business.", "enterprise."


class CopilotFootprint(Footprint):
    protected = ".github", ".agents", ".claude", ".mcp.json"
    in_home = (".agents/skills",)
    managed = (MANAGED,)
    prefixes = ("COPILOT_",)
    folder_variables = ("COPILOT_HOME",)

    def folders(self, environ: Mapping[str, str]) -> Sequence[Folder]:
        return [Folder(_own_folder(environ), _SETTINGS, _PASSED, cleared=("pkg",))]

    def added_variables(self, environ: Mapping[str, str]) -> Mapping[str, str]:
        """It runs the code that it unpacks, so that goes where nothing outlasts the process."""
        return {"COPILOT_PKG_CACHE_HOME": join(environ["HOME"], ".cache", "copilot")}

    def record(self, files: Files, environ: Mapping[str, str]) -> Record:
        return Record(join(_own_folder(environ), "config.json"), "config.json", _decisions)

    def variables(
        self, files: Files, environ: Mapping[str, str], options: Mapping[str, Any], args: Sequence[str]
    ) -> Iterable[str]:
        if environ.get("COPILOT_PROVIDER_BASE_URL"):
            return "COPILOT_*", "COPILOT_PROVIDER_API_KEY", "COPILOT_PROVIDER_BEARER_TOKEN"
        return "COPILOT_*", "COPILOT_GITHUB_TOKEN", "GH_HOST"  # `GH_TOKEN` can usually do far more than call a model.

    def endpoints(
        self, files: Files, environ: Mapping[str, str], options: Mapping[str, Any], args: Sequence[str]
    ) -> Iterable[str]:
        if own := environ.get("COPILOT_PROVIDER_BASE_URL"):
            return [own]
        host = (environ.get("COPILOT_GH_HOST") or environ.get("GH_HOST") or "github.com").removeprefix("https://")
        if host != "github.com":
            return f"https://api.{host}", f"https://copilot-api.{host}"
        return "https://api.github.com", *(f"https://api.{plan}githubcopilot.com" for plan in _PLANS)


def _own_folder(environ: Mapping[str, str]) -> str:
    return environ.get("COPILOT_HOME") or join(environ["HOME"], ".copilot")


def _decisions(config: Json, folders: Sequence[str]) -> Json:
    """The file may also hold tokens."""
    return {key: config[key] for key in ("trustedFolders", "installedPlugins") if key in config}


FOOTPRINT = CopilotFootprint()
