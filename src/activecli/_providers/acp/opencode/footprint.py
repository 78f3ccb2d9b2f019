"""What OpenCode keeps on a disk and needs in a place. Every sandbox reads this, so it imports little."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from posixpath import join
from typing import TYPE_CHECKING, Any

from activecli._footprint import Folder, Footprint

if TYPE_CHECKING:
    from activecli.adapter import Files

_SETTINGS = "opencode.json", "opencode.jsonc"
_PARTS = tuple(part + end for part in ("agent", "command", "mode", "plugin", "skill", "tool") for end in ("", "s"))
_OF_NPM = "node_modules", "package.json", "package-lock.json"


class OpenCodeFootprint(Footprint):
    protected = ".opencode", *_SETTINGS, ".agents"
    in_home = ".agents/skills", ".claude/skills", ".claude/CLAUDE.md"
    above_project = "AGENTS.md", *_SETTINGS, *(f".opencode/{name}" for name in _SETTINGS)
    managed = ("/etc/opencode",)
    model_settings = ("provider",)
    prefixes = ("OPENCODE_",)
    settings_variables = "OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"
    login = "auth", "login"

    def folders(self, environ: Mapping[str, str]) -> Sequence[Folder]:
        def xdg(kind: str, default: str) -> str:
            return join(environ.get(f"XDG_{kind}_HOME") or join(environ["HOME"], default), "opencode")

        return [
            Folder(xdg("CONFIG", ".config"), (*_SETTINGS, "config.json"), ("AGENTS.md", *_PARTS), _OF_NPM),
            Folder(xdg("DATA", ".local/share"), logins=("auth.json",)),
            Folder(xdg("STATE", ".local/state")),
            Folder(xdg("CACHE", ".cache")),
            Folder(join(environ["HOME"], ".opencode"), _SETTINGS, _PARTS, _OF_NPM, optional=True),
        ]

    def variables(
        self, files: Files, environ: Mapping[str, str], options: Mapping[str, Any], args: Sequence[str]
    ) -> Iterable[str]:
        from activecli._providers.acp.opencode.reach import Reach

        return Reach(files, environ, options.get("config", {})).variables()

    def endpoints(
        self, files: Files, environ: Mapping[str, str], options: Mapping[str, Any], args: Sequence[str]
    ) -> Iterable[str]:
        from activecli._providers.acp.opencode.reach import Reach

        return Reach(files, environ, options.get("config", {})).endpoints()

    def needs_gitignore(self, folders: Sequence[str], environ: Mapping[str, str]) -> Iterable[str]:
        return *(join(folder, ".opencode") for folder in folders), environ.get("OPENCODE_CONFIG_DIR", "")


FOOTPRINT = OpenCodeFootprint()
