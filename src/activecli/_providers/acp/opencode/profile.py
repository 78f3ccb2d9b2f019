"""Where OpenCode's frames differ from the protocol, and which of its two major versions is installed."""

from __future__ import annotations

from types import MappingProxyType

from activecli._providers.acp.profile import AcpProfile
from activecli.adapter import Json, Setup, as_object, as_text
from activecli.permissions import Permissions


class OpenCodeProfile(AcpProfile):
    label = "OpenCode"
    login_advice = "Run `opencode auth login`, or check the provider's API key."
    model_advice = " Name it as provider/model; `opencode models` lists them."
    instructions_in_prompt = False
    input_includes_cache = False
    running_totals = False
    reports_cost = True
    attaches_mentions = resumes_unfinished = False
    settling_time = frames_patience = 0
    speaks_in_text = hides_servers = keeps_refused_login = False
    client_capabilities = MappingProxyType({})
    asks_twice = True
    titles_are_names = True
    tool_transports = ("stdio",)
    tools_patience = 0
    diff_patience = commands_patience = None
    shows_output = False

    def mode(self, permissions: Permissions) -> str:
        from activecli._providers.acp.opencode.config import agent_name

        return agent_name(permissions)

    def launch_key(self, setup: Setup) -> object:
        return setup.permissions is None, setup.permissions is Permissions.BYPASS

    def command(self, call: Json) -> str | None:
        return as_text(as_object(call.get("rawInput")).get("command")) or None

    def went_wrong(self, update: Json, output: str) -> bool:
        exit_code = as_object(as_object(update.get("rawOutput")).get("metadata")).get("exit")
        return bool(exit_code) or output.startswith("The arguments provided to the tool are invalid")


PROFILE = OpenCodeProfile()


def is_second(version: str | None) -> bool:
    """Whether a version is 2 or later. One that is not known counts as 1, whose start refuses any other."""
    major = (version or "").partition(".")[0]
    return major.isdecimal() and int(major) >= 2
