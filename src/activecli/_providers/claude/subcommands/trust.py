"""How a subcommand is launched, so that it runs nothing of an untrusted project and bills the right account."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from activecli._providers.claude import options as table
from activecli._providers.claude.trust import PLUGIN_KEYS, Loading, Project, is_set
from activecli.adapter import Launch, LeftOut, Setup, as_object
from activecli.errors import UnsupportedError
from activecli.provider import Provider

# These run nothing of the working directory's. After any flag, the CLI would take the first few for a prompt.
_UNCHANGED = {
    *("attach", "kill", "logs", "respawn", "rm", "stop", "--version", "-v", "--help", "-h"),
    *("mcp add", "mcp add-json", "mcp remove", "mcp reset-project-choices"),
}
# These start no agent, so a project's notes, skills and rules do not bear on them.
_NO_AGENT = {
    *("auth", "auto-mode", "doctor", "import", "install", "mcp", "plugin", "plugins", "purge", "setup-token"),
    *("update", "upgrade"),
}
_APPROVALS = "enableAllProjectMcpServers", "enabledMcpjsonServers"
# Settings that do nothing without an agent. Leaving them out would hide the user's local servers for no gain.
_IDLE_KEYS = "attribution", "hooks", "outputStyle", "permissions", "sandbox", "statusLine", *_APPROVALS


def confined(provider: Provider, launch: Launch, setup: Setup, environ: Mapping[str, str]) -> Launch:
    words = [word for word in launch.args if isinstance(word, str)]
    project = Project(setup, environ)
    bare = "--bare" in words or is_set(environ, "CLAUDE_CODE_SIMPLE")
    if not bare and "ANTHROPIC_API_KEY" not in provider.env and project.config.passes_over_key():
        launch = replace(launch, env={**launch.env, "ANTHROPIC_API_KEY": None})
    if project.trusted or not words or not _UNCHANGED.isdisjoint([words[0], " ".join(words[:2])]):
        return launch
    if words[0] == "agents" and "--json" in words:
        return launch
    if words[0] in _NO_AGENT and words[:2] != ["mcp", "serve"]:
        return _without_settings(project, launch, words[0])
    options: dict[str, Any] = {}
    loading = Loading(project, options, environ, words, not {"-c", "--continue", "-r", "--resume"}.isdisjoint(words))
    if loading.findings.error:
        raise loading.findings.error
    if options and not {"--bg", "--background"}.isdisjoint(words):
        raise UnsupportedError(
            "A background session of Claude Code outlives the files that keep an untrusted project's code out. "
            "Trust the folder in Claude Code, and leave out trust_project=False."
        )
    env = {name: value for name, value in loading.env.items() if name not in provider.env}
    return Launch([*table.render(options), *launch.args], {**env, **launch.env}, tuple(loading.left_out))


def _without_settings(project: Project, launch: Launch, word: str) -> Launch:
    idle = (*_IDLE_KEYS, *(PLUGIN_KEYS if word.startswith("plugin") else ()))  # To list or change one runs none.
    left_out = list(project.left_out_settings(but=idle))
    servers = list(project.left_out_servers()) if word in ("mcp", "doctor") else []
    options: dict[str, Any]
    if left_out:
        options = {"setting_sources": ("user",)}
        if word == "mcp" and project.config.local_servers():  # The CLI has one switch for these and the local settings.
            servers.append(LeftOut("your own MCP servers of the scope local"))
    elif servers and _may_approve_servers(project):
        listed = [as_object(content.get("mcpServers")) for content in project.server_files().values()]
        names = [name for some in listed for name in some]
        sure = all(listed) and all(map(_is_plain, names))  # The CLI respells other names.
        options = {"settings": {"disabledMcpjsonServers": names}} if sure else {"setting_sources": ("user",)}
    else:  # The CLI lists a server that nobody has approved as pending, and does not start it.
        return launch
    return replace(launch, args=[*table.render(options), *launch.args], left_out=(*left_out, *servers))


def _may_approve_servers(project: Project) -> bool:
    """Whether some setting may approve the servers, by name or all at once. The user's hold for any project."""
    places = project.config.project_entry(), *(file.data for file in (project.user, *project.files) if file)
    approves = any(place.get(key) for place in places for key in _APPROVALS)
    return approves or project.config.trusts_folder() or project.has_managed_settings()


def _is_plain(name: str) -> bool:
    return name.isascii() and name.replace("-", "").replace("_", "").isalnum()
