"""The upper layer of Copilot CLI's adapter: which session it opens, its MCP servers, and its slash commands."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial

from activecli._providers.acp.copilot.folders import Folders
from activecli._providers.acp.copilot.launch import administrator_asks
from activecli._providers.acp.copilot.tools import ToolLayer
from activecli._providers.acp.toolkits import MCP_STATUSES
from activecli.adapter import (
    TOOL_SERVER,
    AcpProfile,
    Alarm,
    Json,
    Line,
    Prompt,
    Reply,
    Setup,
    TurnEnded,
    as_object,
    as_objects,
    as_text,
)
from activecli.errors import ActiveCliError, DeadlineError, UnsupportedError
from activecli.permissions import Permissions
from activecli.results import SlashCommand
from activecli.status import McpServer

_LEFT_OUT = (
    *("add-dir", "allow-all", "autopilot", "cwd", "model", "permissions", "plan", "reset-allowed-tools", "sandbox"),
    *("after", "every", "remote"),
)
"""Commands that would change the mode, the model or the folder behind the library's back, or begin turns later."""
_INSTALL = "install the release that the library is tested with: `npm install -g @github/copilot@1.0.102`."
_STATUSES = {**MCP_STATUSES, "pending": "pending", "needs-auth": "needs-auth"}


class CopilotAdapter(ToolLayer):
    def __init__(self, setup: Setup, profile: AcpProfile, environ: Mapping[str, str], startup_timeout: float) -> None:
        super().__init__(setup, profile)
        self._environ, self._startup_timeout = environ, startup_timeout
        self._held = False  # Whether `index.js` has put the library's options in place.
        self._watched = False  # Whether it has reported the session's policy.
        self._waiting: Callable[[], object] | None = None  # Sends the slash command that waits for the list of them.
        self._servers: dict[str, McpServer] = {}

    @cached_property
    def _folders(self) -> Folders:
        return Folders(self.setup.machine, self.setup.working_dir, self._environ)

    def plan_path(self) -> str:
        return self.setup.machine.realpath(self._folders.top / (self.session_id or "") / "plan.md")

    # Starting

    def on_notification(self, method: str, params: Json, line: Line) -> bool:
        if method == "activecli/held":
            self._held = True
        elif method == "activecli/policy":
            self._watched = True
            self._take_policy(params)
        else:
            return super().on_notification(method, params, line)
        return True

    def _take_policy(self, policy: Json) -> None:
        self.policy_asks = administrator_asks(policy)
        if self.setup.permissions is Permissions.BYPASS and (
            self.policy_asks or policy.get("bypassPermissionsDisabled")
        ):
            words = "An administrator's policy for Copilot CLI wants a person asked, or could not be read."
            self.give_up(UnsupportedError(f"{words} Use another mode than bypass."))

    def on_opened(self, reply: Reply) -> None:
        if self._watched or reply.error:
            super().on_opened(reply)
        else:
            self.give_up(UnsupportedError(f"This Copilot CLI did not report its policy. To go on, {_INSTALL}"))

    def on_initialized(self, reply: Reply) -> None:
        if not (self._held or reply.error):
            self.version = as_text(as_object(reply.result.get("agentInfo")).get("version")) or None
            self.give_up(
                UnsupportedError(
                    "This Copilot CLI cannot be held to a mode: it did not load the library's script. Leave out "
                    f"--prefer-version, have any launcher pass on COPILOT_CLI_DIST_DIR, or {_INSTALL}"
                )
            )
        elif self.setup.fork or self.setup.rewind_to:
            self.prepare_session(self._branch, partial(super().on_initialized, reply))
        else:
            super().on_initialized(reply)

    def _branch(self) -> str:
        setup = self.setup
        if setup.fork:
            return self._folders.fork(setup.fork.session_id, setup.fork.anchor)
        self._folders.rewind(setup.session_id or "", setup.rewind_to or "")
        return setup.session_id or ""

    def open_session(self, method: str, params: Json) -> None:
        servers = [each for each in params["mcpServers"] if each["name"] == TOOL_SERVER]  # The rest are in a flag.
        if self.setup.ahead and method == "session/new":  # That makes a folder, which would stay if no prompt came.
            self.open_at_first_use({**params, "mcpServers": servers})
        else:
            super().open_session(method, {**params, "mcpServers": servers})

    def wanted_mode(self) -> str | None:
        # A session that was left in `autopilot` would come back with everything allowed.
        return self.profile.mode(self.setup.permissions or Permissions.ASK_BEFORE_EDIT)

    # MCP servers

    def on_event(self, kind: str, data: Json, agent: str, line: Line) -> None:
        if kind == "session.managed_settings_resolved":  # It is fetched again from time to time.
            return None if agent else self._take_policy(data)
        if not kind.startswith("session.mcp_server"):
            return super().on_event(kind, data, agent, line)
        for server in [] if agent else as_objects(data.get("servers", [data])):
            name, why = as_text(server.get("name") or server.get("serverName")), as_text(server.get("error"))
            now = McpServer(
                name=name, status=_STATUSES.get(as_text(server.get("status")), "unknown"), detail=why or None
            )
            before, self._servers[name] = self._servers.get(name), now
            if now.status == "failed" and name != TOOL_SERVER and not (before and before.status == "failed"):
                self.notice(f"Copilot CLI runs without the MCP server {name}: {why or 'it could not connect'}", line)

    def list_mcp_servers(self, then: Callable[[list[McpServer] | ActiveCliError], object]) -> None:
        given = {name: McpServer(name=name, status="pending") for name in self.setup.mcp_servers}
        then(list((given | self._servers).values()))

    # Slash commands

    def take_commands(self, commands: list[SlashCommand]) -> None:
        super().take_commands([command for command in commands if command.name not in _LEFT_OUT])

    def _when_listed(self, send: Callable[[], object]) -> None:
        def go_on() -> None:
            if self._waiting is not send:
                return
            self._waiting, seconds = None, self._startup_timeout
            if self.commands is not None:
                send()
            else:
                words = f"Copilot CLI listed no commands within {seconds:g} s. Raise the provider's startup_timeout."
                self.output.append(TurnEnded(error=DeadlineError(words, seconds=seconds, option="startup_timeout")))

        self._waiting = send
        self.on_commands.append(go_on)
        self.output.append(Alarm(self._startup_timeout, go_on))

    def interrupt(self) -> None:
        if self._waiting:
            self._waiting = None
            self.output.append(TurnEnded(interrupted=True))
        else:
            super().interrupt()

    def compact(self, instructions: str | None) -> None:
        if self.commands is None:
            self._when_listed(partial(self.compact, instructions))
        else:
            super().compact(instructions)

    def prompt(self, prompt: Prompt) -> None:
        named = re.match(r"[\s\ufeff]*/([\w:.-]+)(?!\S)", prompt.text) if prompt.expand else None
        if named and self.commands is None:
            self._when_listed(partial(self.prompt, prompt))
        elif named and named[1] not in (command.name for command in self.commands or ()):
            words = f"Copilot CLI has no command /{named[1]} here. command.slash_commands() lists those that it has."
            self.output.append(TurnEnded(error=UnsupportedError(words)))
        else:
            super().prompt(prompt)
