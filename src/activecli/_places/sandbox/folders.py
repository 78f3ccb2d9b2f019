"""Where each CLI keeps its state, and which parts of it are the user's rules, notes and trust."""

from __future__ import annotations

from collections.abc import Mapping
from posixpath import join
from typing import NamedTuple


class Folder(NamedTuple):
    """A folder of a CLI's. A sandbox has one of its own in its place."""

    path: str
    settings: tuple[str, ...] = ()
    """Files that are passed in, less the secrets in them. The first is there, empty, even if the user has none."""
    passed: tuple[str, ...] = ()
    """Passed in as they are. What the agent makes under such a name is gone at the next start."""
    borrowed: tuple[str, ...] = ()
    """Passed in if the user has them, and else the CLI's to make."""
    logins: tuple[str, ...] = ()
    """Files that all projects share. The user's own are never passed in."""


_CLAUDE = (
    *("CLAUDE.md", "rules", "agents", "commands", "skills", "hooks", "output-styles", "plugins"),
    "keybindings.json",
)
_CODEX = "AGENTS.md", "AGENTS.override.md", "rules", "prompts", "agents", "hooks.json", "hooks"
_GEMINI = "GEMINI.md", "policies", "trustedFolders.json", "trusted_hooks.json", "commands", "agents", "skills", "hooks"
_OPENCODE = tuple(part + end for part in ("agent", "command", "mode", "plugin", "skill", "tool") for end in ("", "s"))
_OF_NPM = "node_modules", "package.json", "package-lock.json"

FILE_VARIABLES = (
    *("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "GEMINI_CLI_TRUSTED_FOLDERS_PATH", "GEMINI_SYSTEM_MD"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    "CODEX_CA_CERTIFICATE",
)
"""What these name is passed in."""
IN_HOME = {
    "claude": (),
    "codex": (".agents/skills",),
    "gemini": (".agents/skills",),
    "opencode": (".agents/skills", ".claude/skills", ".claude/CLAUDE.md"),
}
ABOVE_PROJECT = {
    "claude": ("CLAUDE.md", "CLAUDE.local.md"),
    "opencode": ("AGENTS.md", "opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"),
}
"""What a CLI reads in the folders above the project."""
IN_MAIN_CHECKOUT = {"claude": (".claude/settings.json", ".claude/settings.local.json")}
"""What a CLI in a worktree reads in its repository's own checkout."""


def folders(name: str, environ: Mapping[str, str]) -> list[Folder]:
    """For a CLI that is not known, this is empty."""
    home = environ["HOME"]

    def xdg(kind: str, default: str) -> str:
        return join(environ.get(f"XDG_{kind}_HOME") or join(home, default), "opencode")

    if name == "claude":
        path = environ.get("CLAUDE_CONFIG_DIR") or join(home, ".claude")
        return [Folder(path, ("settings.json", "settings.local.json"), _CLAUDE, (), (".credentials.json",))]
    if name == "codex":
        path = environ.get("CODEX_HOME") or join(home, ".codex")
        return [Folder(path, ("config.toml",), _CODEX, ("skills",), ("auth.json",))]
    if name == "gemini":
        path = join(environ.get("GEMINI_CLI_HOME") or home, ".gemini")
        return [
            Folder(path, ("settings.json",), (*_GEMINI, "extensions"), (), ("oauth_creds.json", "google_accounts.json"))
        ]
    if name == "opencode":
        settings = "opencode.json", "opencode.jsonc"
        return [
            Folder(xdg("CONFIG", ".config"), (*settings, "config.json"), ("AGENTS.md", *_OPENCODE), _OF_NPM),
            Folder(xdg("DATA", ".local/share"), logins=("auth.json",)),
            Folder(xdg("STATE", ".local/state")),
            Folder(xdg("CACHE", ".cache")),
            Folder(join(home, ".opencode"), settings, _OPENCODE, _OF_NPM),
        ]
    return []
