"""The fourth layer of the adapter: the session's MCP servers, and whether the agent uses them.

The protocol has no word for a server that was left out. The Python tools' server sees the agent connect, and each of
the user's stdio servers is started through the bridge's relay, which tells of its start and of its failure.
"""

from __future__ import annotations

from activecli._providers.acp import frames
from activecli._providers.acp.profile import AcpProfile
from activecli._providers.acp.session import SessionLayer
from activecli.adapter import TOOL_SERVER, Alarm, Json, Setup, StartAgain, as_object
from activecli.errors import ActiveCliError, UnsupportedError

_BOTH_TRANSPORTS = "both transports"  # Learned from a process that offered HTTP and did not use it.
_SPARE_SERVER = f"{TOOL_SERVER}_stdio"


class ServerLayer(SessionLayer):
    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup, profile)
        self._relayed = [
            name for name, each in setup.mcp_servers.items() if profile.hides_servers and "command" in each
        ]
        self.wants_bridge = bool(setup.tools or self._relayed)
        self._unstarted: list[str] = []
        self._tools_unlisted = bool(setup.tools)
        self._awaits_servers = False

    def _session_servers(self) -> list[Json]:
        given = dict(self.setup.mcp_servers)
        if relay := self.bridge:
            self._unstarted = list(self._relayed)
            for name in self._relayed:
                own = given[name]
                args = [*relay["args"], name, own["command"], *own.get("args", ())]
                given[name] = {"command": relay["command"], "args": args, "env": {**own.get("env", {}), **relay["env"]}}
            if self.setup.tools:
                given[TOOL_SERVER] = self._tool_server()
            if self.setup.learned == _BOTH_TRANSPORTS:  # It may drop HTTP, or only connect late.
                given[_SPARE_SERVER] = relay
                self.tool_servers.append(_SPARE_SERVER)
        return [frames.mcp_server(name, server) for name, server in given.items()]

    def _tool_server(self) -> Json:
        """Every agent must take stdio, but some drop it. One that offers HTTP has gone out of its way to."""
        offered = as_object(self.offers.get("mcpCapabilities"))
        usable = [each for each in self.profile.tool_transports if each == "stdio" or offered.get(each)]
        return as_object(self.http_bridge if usable[:1] == ["http"] else self.bridge)

    def note_tools_listed(self) -> None:
        self._tools_unlisted = False
        self._end_wait()

    def note_server(self, name: str, failure: str | None) -> None:
        if failure is not None:
            self.notice(f"{self.profile.label} runs without the MCP server {name}: {failure}")
        elif name in self._unstarted:
            self._unstarted.remove(name)
            self._end_wait()

    def _end_wait(self) -> None:
        if self._awaits_servers and not self.servers_error():
            self._awaits_servers = False
            self.settle(self.next_step)  # The agent has yet to take in the list.

    def servers_error(self) -> UnsupportedError | None:
        """The error for an agent that has left out the command's Python tools, or one of its stdio MCP servers."""
        if self._tools_unlisted:
            ways = "http and stdio" if len(self.tool_servers) > 1 else self._tool_server().get("type", "stdio")
            return UnsupportedError(
                f"{self.profile.label} did not connect to the MCP server that holds the Python tools, which it was "
                f"given over {ways}, so its model cannot call them. Check that its settings "
                "allow MCP servers, leave out tools=, or use another provider."
            )
        if self._unstarted:
            return UnsupportedError(
                f"{self.profile.label} did not start {', '.join(self._unstarted)} of mcp_servers, so its model lacks "
                "those tools. Add the server to the agent's own settings, give it as a url, or use another provider."
            )
        return None

    def _await_servers(self) -> None:
        def on_time_up() -> None:
            if self._awaits_servers:
                self._awaits_servers = False
                error: ActiveCliError | None = None if self.profile.connects_late else self.servers_error()
                has_spare = "url" in self._tool_server() and "stdio" in self.profile.tool_transports
                if self._tools_unlisted and has_spare and not self.setup.learned:
                    error = StartAgain(str(self.servers_error()), learned=_BOTH_TRANSPORTS)
                self.give_up(error) if error else self.next_step()

        if self.profile.tools_patience and self.servers_error():
            self._awaits_servers = True
            self.output.append(Alarm(self.profile.tools_patience, on_time_up))
        else:
            self.next_step()
