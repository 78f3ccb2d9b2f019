"""What Claude Code keeps on a disk and needs in a place. Every sandbox reads this, so it imports little."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from posixpath import join
from typing import TYPE_CHECKING, Any

from activecli._footprint import Folder, Footprint, Record

if TYPE_CHECKING:
    from activecli.adapter import Files

_SETTINGS = "settings.json", "settings.local.json"
_PASSED = "CLAUDE.md", "rules", "agents", "commands", "skills", "hooks", "output-styles", "plugins", "keybindings.json"
_OLD_RECORD = ".config.json"  # The CLI prefers this name, if the file is there.


class ClaudeFootprint(Footprint):
    protected = ".claude", ".mcp.json"
    above_project = "CLAUDE.md", "CLAUDE.local.md"
    in_main_checkout = ".claude/settings.json", ".claude/settings.local.json"
    managed = ("/etc/claude-code",)
    model_settings = "apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh"
    prefixes = "ANTHROPIC_", "CLAUDE_"
    folder_variables = ("CLAUDE_CONFIG_DIR",)
    path_options = (
        *("system_prompt_file", "append_system_prompt_file", "settings", "agents"),
        *("mcp_config", "plugin_dirs", "add_dirs"),
    )
    log_options = ("debug_file",)
    login = "auth", "login"

    def folders(self, environ: Mapping[str, str]) -> Sequence[Folder]:
        return [Folder(_folder(environ), _SETTINGS, _PASSED, logins=(".credentials.json",), cleared=(_OLD_RECORD,))]

    def variables(
        self, files: Files, environ: Mapping[str, str], options: Mapping[str, Any], args: Sequence[str]
    ) -> Iterable[str]:
        from activecli._providers.claude import reach

        return reach.variables(files, environ, options)

    def endpoints(
        self, files: Files, environ: Mapping[str, str], options: Mapping[str, Any], args: Sequence[str]
    ) -> Iterable[str]:
        from activecli._providers.claude import reach

        return reach.endpoints(files, environ, options)

    def obstacle(self, options: Mapping[str, Any]) -> str | None:
        if options.get("chrome") or options.get("_run", {}).get("tmux"):
            return "Neither your browser nor your terminal can be reached from a place. Leave out chrome and tmux."
        return None

    def added_variables(self, environ: Mapping[str, str]) -> Mapping[str, str]:
        return {"CLAUDE_CONFIG_DIR": _folder(environ)}  # With this, `.claude.json` is in the folder too.

    def record(self, files: Files, environ: Mapping[str, str]) -> Record:
        from activecli._providers.claude.reach import decisions

        if not files.exists(path := join(_folder(environ), _OLD_RECORD)):
            path = join(environ.get("CLAUDE_CONFIG_DIR") or environ["HOME"], ".claude.json")
        return Record(path, ".claude.json", decisions, ("oauthAccount", "primaryApiKey"))


def _folder(environ: Mapping[str, str]) -> str:
    return environ.get("CLAUDE_CONFIG_DIR") or join(environ["HOME"], ".claude")


FOOTPRINT = ClaudeFootprint()
