"""The second layer of the adapter: the handshake, and bringing the session to the model and mode that are wanted.

`authenticate` is never called: Gemini CLI would write the chosen method to the user's settings.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial

from activecli._providers.acp import endings, frames
from activecli._providers.acp.content import ContentLayer
from activecli._providers.acp.profile import AcpProfile
from activecli._providers.jsonrpc import Reply
from activecli.adapter import TOOL_SERVER, Alarm, Broken, Json, Line, Setup, as_object, as_objects, as_text
from activecli.errors import ActiveCliError, ResumeError, UnsupportedError
from activecli.results import Model, SlashCommand

_PROTOCOL_VERSION = 1
_MOST_WAITS = 20  # Times the settling time, for an agent that never falls silent.


class SessionLayer(ContentLayer):
    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup, profile)
        self.session_id = setup.session_id if setup.resume else None  # One that is set by then is opened, not begun.
        self.wants_bridge = bool(setup.tools)
        self.offers: Json = {}
        """The agent's `agentCapabilities`."""
        self.opened: Reply | None = None
        self._launch_key = profile.launch_key(setup)
        self._own_model: str | None = None  # The one that the session had when it was opened.
        self._model_option: str | None = None  # The id of the config option that chooses it, if there is one.
        self._steps: deque[Callable[[], object]] = deque()  # What is to be done, one after another, before `ready`.
        self._heard = False  # Whether a line has come since the last wait for silence began.
        self._tools_listed = self._awaits_tools = False
        self._sought = setup.sought if setup.resume else None
        self._replayed: list[str] | None = None  # What the user said in a session that is loaded to find that mark.

    def start(self) -> None:
        params = {"protocolVersion": _PROTOCOL_VERSION, "clientCapabilities": {}}
        self.request("initialize", params, self._on_initialized)

    def receive(self, lines: list[Line]) -> None:
        self._heard = True
        super().receive(lines)

    def on_notification(self, method: str, params: Json, line: Line) -> bool:
        if self._replayed is not None and not self.prompted:
            update = as_object(params.get("update"))
            if update.get("sessionUpdate") == "user_message_chunk":
                self._replayed.append(as_text(as_object(update.get("content")).get("text")))
        return super().on_notification(method, params, line)

    def has_stored(self) -> bool | None:
        replayed, self._replayed = self._replayed, None
        return None if replayed is None or not self._sought else self._sought in "".join(replayed)

    def settle(self, then: Callable[[], object], waits: int = _MOST_WAITS) -> None:
        """Call `then` once the updates that a reply has overtaken have had time to arrive."""

        def check() -> None:
            self.settle(then, waits - 1 if self._heard else 0)

        if waits and self.profile.settling_time:
            self._heard = False
            self.output.append(Alarm(self.profile.settling_time, check))
        else:
            then()

    def needs_restart(self, setup: Setup) -> bool:
        return self.profile.launch_key(setup) != self._launch_key

    def configure(self, setup: Setup) -> bool:
        if self.needs_restart(setup):
            return False
        self.setup = setup
        self._adjust()
        self._next()
        return True

    def list_models(self, then: Callable[[list[Model]], object]) -> None:
        then(frames.models(self.opened.result) if self.opened else [])

    def list_slash_commands(self, then: Callable[[list[SlashCommand]], object]) -> None:
        if self.commands is not None:
            then(list(self.commands))
            return
        self.on_commands.append(partial(self.list_slash_commands, then))  # The list follows the session's opening.
        if patience := self.profile.commands_patience:
            self.output.append(Alarm(patience, lambda: self.take_commands(self.commands or [])))

    def lacks(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"{self.profile.label} does not support {what}. Leave it out, or use another provider.")

    def _give_up(self, error: ActiveCliError) -> None:
        self.output.append(Broken(error))

    def _on_initialized(self, reply: Reply) -> None:
        if reply.error:
            return self._give_up(endings.start_failure(reply.error, self.profile, "could not start"))
        self.version = as_text(as_object(reply.result.get("agentInfo")).get("version")) or None
        if (version := reply.result.get("protocolVersion")) != _PROTOCOL_VERSION:
            words = f"speaks version {version} of ACP, and this library version {_PROTOCOL_VERSION}"
            return self._give_up(UnsupportedError(f"{self.profile.label} {words}."))
        self.offers = as_object(reply.result.get("agentCapabilities"))
        servers = [frames.mcp_server(name, server) for name, server in self.setup.mcp_servers.items()]
        if self.bridge:
            servers.append(frames.mcp_server(TOOL_SERVER, self._tool_server()))
        for server in servers:
            if "type" in server and not as_object(self.offers.get("mcpCapabilities")).get(server["type"]):
                return self._give_up(self.lacks(f"MCP servers of the type {server['type']}"))
        params: Json = {"cwd": self.setup.working_dir, "mcpServers": servers}
        if not self.session_id:
            method = "session/new"
        elif self._sought and self.offers.get("loadSession"):
            method, self._replayed = "session/load", []
        elif as_object(self.offers.get("sessionCapabilities")).get("resume") is not None:
            method = "session/resume"  # It skips the replay.
        elif self.offers.get("loadSession"):
            method = "session/load"
        else:
            return self._give_up(self._resume_error("it cannot load sessions"))
        self.request(method, {**params, "sessionId": self.session_id} if self.session_id else params, self._on_opened)

    def _tool_server(self) -> Json:
        """Every agent must take stdio, but some drop it. One that offers HTTP has gone out of its way to."""
        offered = as_object(self.offers.get("mcpCapabilities"))
        usable = [each for each in self.profile.tool_transports if each == "stdio" or offered.get(each)]
        return as_object(self.http_bridge if usable[:1] == ["http"] else self.bridge)

    def note_tools_listed(self) -> None:
        self._tools_listed = True
        if self._awaits_tools:
            self._awaits_tools = False
            self.settle(self._next)  # The agent has yet to take in the list.

    def tools_error(self) -> UnsupportedError | None:
        """The error for an agent that has not connected to the command's Python tools."""
        if self._tools_listed or not self.bridge:
            return None
        return UnsupportedError(
            f"{self.profile.label} did not connect to the MCP server that holds the Python tools, which it was given "
            f"over {self._tool_server().get('type', 'stdio')}, so its model cannot call them. Check that its settings "
            "allow MCP servers, leave out tools=, or use another provider."
        )

    def _await_tools(self) -> None:
        def give_up() -> None:
            if self._awaits_tools:
                self._awaits_tools = False
                error = None if self.profile.connects_late else self.tools_error()
                self._give_up(error) if error else self._next()

        if self._tools_listed:
            self._next()
        else:
            self._awaits_tools = True
            self.output.append(Alarm(self.profile.tools_patience, give_up))

    def _resume_error(self, words: str) -> ResumeError:
        advice = "Check the id and the working directory, or open a command without `resume`."
        message = f"{self.profile.label} could not resume session {self.session_id}: {words}\n  {advice}"
        return ResumeError(message, session_id=self.session_id)

    def _on_opened(self, reply: Reply) -> None:
        result, profile, resumed = reply.result, self.profile, bool(self.session_id)
        if reply.error and resumed and reply.error.code != endings.AUTH_REQUIRED:
            return self._give_up(self._resume_error(frames.complaint(reply.error)))
        if reply.error:
            return self._give_up(endings.start_failure(reply.error, profile, "could not start a session"))
        named = as_text(result.get("sessionId"))
        if resumed and named and named != self.session_id:
            return self._give_up(self._resume_error(f"it opened {named} instead"))
        self.session_id = self.session_id or named
        if not self.session_id:
            return self._give_up(UnsupportedError(f"{profile.label} began a session and gave it no id."))
        self.opened = reply
        self.model = as_text(as_object(result.get("models")).get("currentModelId")) or None
        self.mode = as_text(as_object(result.get("modes")).get("currentModeId")) or None
        for option in as_objects(result.get("configOptions")):
            if option.get("category") == "model":
                self._model_option, self.model = as_text(option.get("id")), as_text(option.get("currentValue")) or None
        self._own_model = self.model
        if not resumed:
            self.spent = 0.0
        else:
            self._steps.append(partial(self.settle, self._next))  # The replay may follow the reply.
        if (self.setup.mcp_servers or self.bridge) and profile.trusted_mode:
            self._step("session/set_mode", {"modeId": profile.trusted_mode}, self._on_trust_probed)
            self._step("session/set_mode", {"modeId": self.mode}, partial(self._on_mode_set, self.mode))
        self._adjust()
        if self.bridge and profile.tools_patience:
            self._steps.append(self._await_tools)
        self._next()

    def _adjust(self) -> None:
        wanted = self.setup.model
        model = self._own_model if wanted in (None, "default") else wanted
        if model and model != self.model:
            then = partial(self._on_model_set, model)
            if self._model_option:
                self._step("session/set_config_option", {"configId": self._model_option, "value": model}, then)
            else:
                self._step("session/set_model", {"modelId": model}, then)
        mode = self.wanted_mode()
        if mode and mode != self.mode:
            self._step("session/set_mode", {"modeId": mode}, partial(self._on_mode_set, mode))

    def wanted_mode(self) -> str | None:
        """The agent's own mode to move to, or `None` to leave it as it is."""
        return self.profile.mode(self.setup.permissions) if self.setup.permissions else None

    def _step(self, method: str, params: Json, check: Callable[[Reply], ActiveCliError | None]) -> None:
        def then(reply: Reply) -> None:
            if error := check(reply):
                self._give_up(error)
            else:
                self._next()

        self._steps.append(partial(self.request, method, {"sessionId": self.session_id, **params}, then))

    def _next(self) -> None:
        self.ready = not self._steps
        if self._steps:
            self._steps.popleft()()

    def _on_model_set(self, model: str, reply: Reply) -> ActiveCliError | None:
        if reply.error:
            words = f"refused the model {model}: {frames.complaint(reply.error).rstrip('.')}."
            return UnsupportedError(f"{self.profile.label} {words}{self.profile.model_advice}")
        self.model = model
        return None

    def _on_mode_set(self, mode: str | None, reply: Reply) -> ActiveCliError | None:
        if reply.error:
            words = f"refused its mode {mode}, which holds {self.setup.permissions}: {frames.complaint(reply.error)}"
            return UnsupportedError(f"{self.profile.label} {words}\n  Check its settings, or use another mode.")
        self.mode = mode
        return None

    def _on_trust_probed(self, reply: Reply) -> ActiveCliError | None:
        if reply.error is None:
            return None
        return UnsupportedError(
            f"{self.profile.label} does not trust {self.setup.working_dir}, so it would leave out mcp_servers and "
            "tools. Pass trust_project=True, which also loads the project's own hooks and settings."
        )
