"""The top layer of OpenCode's adapter: starting, and prompts that OpenCode drops.

At the start it checks that the rules hold which the process was started for, and learns what ACP does not tell: which
models have prices, and which MCP servers have failed.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial

from activecli._providers import failures
from activecli._providers.acp.opencode import config, shells
from activecli._providers.acp.opencode.rules import Policy
from activecli._providers.acp.opencode.warming import WarmLayer
from activecli._providers.acp.profile import AcpProfile
from activecli._providers.acp.toolkits import MCP_STATUSES
from activecli._providers.jsonrpc import Reply
from activecli.adapter import Json, Line, Prompt, Setup, StartAgain, TurnEnded, as_int, as_object, as_objects, as_text
from activecli.errors import ActiveCliError, CliExitedError, TurnFailedError, UnsupportedError
from activecli.permissions import Permissions
from activecli.results import SlashCommand
from activecli.status import McpServer, McpStatus

_MCP_STATUSES: dict[str, McpStatus] = {**MCP_STATUSES, "needs auth": "needs-auth", "": "failed"}
_COMPACT = SlashCommand(name="compact", description="Replace the conversation with a summary")


class OpenCodeAdapter(WarmLayer):
    counts_calls = True

    def __init__(self, setup: Setup, profile: AcpProfile, shell: str) -> None:
        super().__init__(setup, profile)
        self.shell_is_posix = shells.is_posix(shell)
        self._guarded = self._has_plugins = self._withheld = False
        self._has_servers = bool(setup.mcp_servers or setup.tools)
        self._commands: set[str] = set()
        self._command = ""  # The name of the slash command that the turn is.

    def start(self) -> None:
        if self.launch.findings:
            self.server = self.launch.findings[0]
        super().start()

    def explain_exit(self, exit_code: int, stderr: str) -> ActiveCliError | None:
        if broken := re.search(r"Config file at (.+) is not valid JSON", stderr):
            # OpenCode prints the whole file, with any keys in it.
            places = "\n".join(re.findall(r"(?m)^\w+ at line \d+, column \d+$", stderr)[:5])
            return CliExitedError(f"OpenCode could not start, as {broken[1]} is not valid JSON.", stderr=places)
        if self.server is None or self.version or "ServeError" not in stderr:
            return super().explain_exit(exit_code, stderr)
        words = f"OpenCode could not listen on port {self.server.port} of 127.0.0.1, which another program may hold."
        return StartAgain(words, learned=self.setup.learned) if self.server.port_is_ours else UnsupportedError(words)

    def on_notification(self, method: str, params: Json, line: Line) -> bool:
        if method == "activecli/guarded":
            self._guarded = True
        elif method == "activecli/unchecked":
            self.notice(
                "A command was not run, as it cannot be told whether this release of OpenCode held it against the "
                "permission rules. Update activecli."
            )
        elif method != "activecli/editing":  # That is only a sign of life.
            return super().on_notification(method, params, line)
        return True

    def take_commands(self, commands: list[SlashCommand]) -> None:
        self._commands = {command.name for command in commands}
        super().take_commands(commands if "compact" in self._commands else [*commands, _COMPACT])  # It lists no such.

    def on_initialized(self, reply: Reply) -> None:
        if self.server is None or reply.error:
            return super().on_initialized(reply)
        self.version = as_text(as_object(reply.result.get("agentInfo")).get("version")) or None
        if not self._guarded:
            return self.give_up(
                UnsupportedError(
                    "OpenCode did not load the script that keeps a project's plugins out and has every command "
                    "checked. Use a released build, and let a launcher pass on its environment."
                )
            )
        found: Json = {}

        def note(name: str, value: object = None) -> None:
            found[name] = value
            if len(found) == 4:
                self.priced_models = _priced_models(as_object(found["models"]), as_object(found["config"]))
                self.windows = _windows(as_object(found["models"]))
                self._on_resolved(reply, as_object(found["config"]), as_objects(found["agents"]))

        self.subscribe(partial(note, "events"))
        self.get("/config", partial(note, "config"))
        self.get("/agent", partial(note, "agents"))
        self.get("/config/providers", partial(note, "models"))

    def _on_resolved(self, initialized: Reply, resolved: Json, agents: list[Json]) -> None:
        """Open the session, if the configuration was made for the rules that OpenCode turns out to have."""
        launched: config.Configuration = self.launch.findings[1]
        self.policy = Policy(resolved, agents, launched.restrictions, set(map(config.agent_name, Permissions)))
        users = self.policy.users
        self._has_plugins = bool(resolved.get("plugin"))
        self._has_servers |= bool(resolved.get("mcp"))
        if shell := as_text(resolved.get("shell")):
            self.shell_is_posix = shells.is_posix(os.path.basename(shell), chosen=True)
        forced = [what for key, what in config.RUN_PROJECT_CODE.items() if resolved.get(key) not in (None, False)]
        if launched.project and forced:
            self.give_up(launched.forced(forced[0]))
        elif not launched.fits(users):
            # Remote configuration, plugins and agents in Markdown show only in a running process.
            words = "OpenCode's permission rules differ at each start, so the library cannot make them hold."
            self.give_up(StartAgain(words, learned=users))
        else:
            self.bring_session(partial(super().on_initialized, initialized))

    def on_opened(self, reply: Reply) -> None:
        if self.server is not None and self._has_servers:
            self.steps.append(partial(self.get, "/mcp", self._on_servers))
        super().on_opened(reply)

    def _on_servers(self, servers: object) -> None:
        for server in self._servers(servers):
            if server.status not in ("connected", "disabled"):
                self.notice(
                    f"OpenCode goes on without the MCP server {server.name}, which did not start: {server.detail}"
                )
        self.next_step()

    def list_mcp_servers(self, then: Callable[[list[McpServer]], object]) -> None:
        self.get("/mcp", lambda servers: then(self._servers(servers)))

    def _servers(self, listed: object) -> list[McpServer]:
        servers = []
        for name, about in {**dict.fromkeys(self.setup.mcp_servers), **as_object(listed)}.items():
            words = as_text(as_object(about).get("status")).replace("_", " ")
            status = _MCP_STATUSES.get(words, "unknown")
            why = as_text(as_object(about).get("error")) or words or "it gave no reason"
            servers.append(
                McpServer(name=name, status=status, detail=None if status in ("connected", "disabled") else why)
            )
        return servers

    def next_step(self) -> None:
        if self.server is not None and self.model:
            self.has_prices = self.priced_models.get(self.listed_model(), False)
        super().next_step()

    # Prompts that never reach the model

    def prompt(self, prompt: Prompt) -> None:
        command = re.match(r"/(\S+)\s*(\S?)", prompt.text.replace("\ufeff", " ").lstrip()) if prompt.expand else None
        self._command = command[1] if command else ""
        if command and command[2] and self._command == "compact" and "compact" not in self._commands:
            error = UnsupportedError("OpenCode's /compact takes no instructions. Send it alone.")
            self.output.append(TurnEnded(error=error, cost_usd=0.0 if self.has_prices else None))
        else:
            self.asked_to_compact = self._command == "compact"
            super().prompt(prompt)

    def compact(self, instructions: str | None) -> None:
        self._command = ""
        super().compact(instructions)

    def turn_error(self, reply: Reply) -> ActiveCliError | None:
        error = super().turn_error(reply)
        if (
            reply.error and self._has_plugins and not self.status
        ):  # OpenCode logs what a plugin throws, and tells nothing.
            self._withheld = True
            return TurnFailedError(
                f"OpenCode did not take the message ({reply.error.message}). One of its plugins may have refused it: "
                'pass args=["--print-logs"] to see why.'
            )
        if error or self.server is None or self.session_id in self.latest:
            return error
        if self._command and self._command not in self._commands:  # OpenCode drops it, and reports a success.
            return UnsupportedError(
                f"OpenCode has no command /{self._command[:100]}. Send it as text, without expand=True; or if it is "
                "the project's own, pass trust_project=True."
            )
        return failures.unknown_ending(self.profile.label, "it never called the model")

    def amend(self, ended: TurnEnded) -> None:
        super().amend(ended)
        ended.withheld, self._withheld = self._withheld, False


def _windows(listed: Json) -> dict[str, int | None]:
    return {
        f"{as_text(provider.get('id'))}/{model_id}": as_int(as_object(as_object(model).get("limit")).get("context"))
        or None
        for provider in as_objects(listed.get("providers"))
        for model_id, model in as_object(provider.get("models")).items()
    }


def _priced_models(listed: Json, resolved: Json) -> dict[str, bool]:
    """OpenCode lists a model without prices as free. That is true if the user wrote it, or the model is its own."""
    priced = {}
    for provider in as_objects(listed.get("providers")):
        name = as_text(provider.get("id"))
        written = as_object(as_object(as_object(resolved.get("provider")).get(name)).get("models"))
        for model_id, model in as_object(provider.get("models")).items():
            cost = as_object(as_object(model).get("cost"))
            is_free = "cost" in as_object(written[model_id]) if model_id in written else name == "opencode"
            priced[f"{name}/{model_id}"] = bool(cost.get("input") or cost.get("output") or is_free)
    return priced
