"""The third layer of the adapter: the handshake, and bringing the session to the model and mode that are wanted.

`authenticate` is never called: Gemini CLI would write the chosen method to the user's settings.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial

from activecli._providers.acp import endings, frames
from activecli._providers.acp.asides import AsideLayer
from activecli._providers.acp.profile import AcpProfile
from activecli._providers.jsonrpc import Reply
from activecli.adapter import TOOL_SERVER, Alarm, Broken, Json, Line, Setup, StartAgain, as_object, as_text
from activecli.errors import ActiveCliError, ResumeError, TurnFailedError, UnsupportedError
from activecli.results import Model, SlashCommand

_PROTOCOL_VERSION = 1
_UNREADABLE = -32700, -32600  # JSON-RPC's errors for a request whose id is unknown.
_MOST_WAITS = 20  # Times the settling time, for an agent that never falls silent.
_BOTH_TRANSPORTS = "both transports"  # Learned from a process that offered HTTP and did not use it.
_SPARE_SERVER = f"{TOOL_SERVER}_stdio"


class SessionLayer(AsideLayer):
    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup, profile)
        self.session_id = setup.session_id if setup.resume else None  # One that is set by then is opened, not begun.
        self.wants_bridge = bool(setup.tools)
        self.offers: Json = {}
        """The agent's `agentCapabilities`."""
        self.agent_name = ""
        """The name in the agent's `agentInfo`."""
        self.opened: Reply | None = None
        """The reply that opened the session."""
        self.own_mode: str | None = None
        """The id or name of one of the agent's modes, in which each turn begins. Set it before `start()`."""
        self._launch_key = profile.launch_key(setup)
        self._own_model: str | None = None  # The one that the session had when it was opened.
        self._model_option: str | None = None  # The id of the config option that chooses it, if there is one.
        self.steps: deque[Callable[[], object]] = deque()
        """What is to be done, one after another, before `ready`. Each calls `next_step()` when it is done."""
        self._heard = False  # Whether a line has come since the last wait for silence began.
        self._tools_listed = self._awaits_tools = False
        self._sought = setup.sought if setup.resume else None
        self._replayed: list[str] | None = None  # What the user said in a session that is loaded to find that mark.

    def start(self) -> None:
        params = {"protocolVersion": _PROTOCOL_VERSION, "clientCapabilities": dict(self.profile.client_capabilities)}
        self.request("initialize", params, self.on_initialized)

    def handle(self, frame: Json, line: Line) -> bool:
        error = as_object(frame.get("error")) if frame.get("id") is None else {}
        if error.get("code") in _UNREADABLE and (self.in_turn or not self.ready):  # No reply will come.
            words = f"could not read a message: {as_text(error.get('message'))}"
            self.give_up(TurnFailedError(f"{self.profile.label} {words}"))
            return True
        return super().handle(frame, line)

    def receive(self, lines: list[Line]) -> None:
        self._heard = True
        super().receive(lines)

    def on_notification(self, method: str, params: Json, line: Line) -> bool:
        if self._replayed is not None and not self.prompted:
            update = as_object(params.get("update"))
            if update.get("sessionUpdate") == "user_message_chunk":
                self._replayed.append(as_text(as_object(update.get("content")).get("text")))
        return super().on_notification(method, params, line)

    def on_update(self, kind: str, update: Json, line: Line) -> bool:
        if kind != "config_option_update":
            return super().on_update(kind, update, line)
        if self.in_turn:  # The agent has changed a setting itself. At other times the update may be a stale one.
            self.model = frames.current(update, "model") or self.model
            self.mode = frames.current(update, "mode") or self.mode
        return True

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
        self.next_step()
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
        """The error for something that the agent turns out not to support."""
        return UnsupportedError(f"{self.profile.label} does not support {what}. Leave it out, or use another provider.")

    def give_up(self, error: ActiveCliError) -> None:
        """Stop the process, and raise `error` to whoever waits for it."""
        self.output.append(Broken(error))

    def on_initialized(self, reply: Reply) -> None:
        """Take the reply to `initialize`, and open the session."""
        if reply.error:
            return self.give_up(endings.start_failure(reply.error, self.profile, "could not start"))
        about = as_object(reply.result.get("agentInfo"))
        self.agent_name, self.version = as_text(about.get("name")), as_text(about.get("version")) or None
        if (version := reply.result.get("protocolVersion")) != _PROTOCOL_VERSION:
            words = f"speaks version {version} of ACP, and this library version {_PROTOCOL_VERSION}"
            return self.give_up(UnsupportedError(f"{self.profile.label} {words}."))
        self.offers = as_object(reply.result.get("agentCapabilities"))
        servers = [frames.mcp_server(name, server) for name, server in self.setup.mcp_servers.items()]
        if self.bridge:
            servers.append(frames.mcp_server(TOOL_SERVER, self._tool_server()))
            if self.setup.learned == _BOTH_TRANSPORTS:  # It may drop HTTP, or only connect late.
                servers.append(frames.mcp_server(_SPARE_SERVER, self.bridge))
                self.tool_servers.append(_SPARE_SERVER)
        for server in servers:
            if "type" in server and not as_object(self.offers.get("mcpCapabilities")).get(server["type"]):
                return self.give_up(self.lacks(f"MCP servers of the type {server['type']}"))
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
            return self.give_up(self.resume_error("it cannot load sessions"))
        self.open_session(method, {**params, "sessionId": self.session_id} if self.session_id else params)

    def open_session(self, method: str, params: Json) -> None:
        """Send `session/new`, `session/load` or `session/resume`."""
        self.request(method, params, self.on_opened)

    def _tool_server(self) -> Json:
        """Every agent must take stdio, but some drop it. One that offers HTTP has gone out of its way to."""
        offered = as_object(self.offers.get("mcpCapabilities"))
        usable = [each for each in self.profile.tool_transports if each == "stdio" or offered.get(each)]
        return as_object(self.http_bridge if usable[:1] == ["http"] else self.bridge)

    def note_tools_listed(self) -> None:
        self._tools_listed = True
        if self._awaits_tools:
            self._awaits_tools = False
            self.settle(self.next_step)  # The agent has yet to take in the list.

    def tools_error(self) -> UnsupportedError | None:
        """The error for an agent that has not connected to the command's Python tools."""
        if self._tools_listed or not self.bridge:
            return None
        ways = "http and stdio" if len(self.tool_servers) > 1 else self._tool_server().get("type", "stdio")
        return UnsupportedError(
            f"{self.profile.label} did not connect to the MCP server that holds the Python tools, which it was given "
            f"over {ways}, so its model cannot call them. Check that its settings "
            "allow MCP servers, leave out tools=, or use another provider."
        )

    def _await_tools(self) -> None:
        def on_time_up() -> None:
            if self._awaits_tools:
                self._awaits_tools = False
                error: ActiveCliError | None = None if self.profile.connects_late else self.tools_error()
                if "url" in self._tool_server() and "stdio" in self.profile.tool_transports and not self.setup.learned:
                    error = StartAgain(str(self.tools_error()), learned=_BOTH_TRANSPORTS)
                self.give_up(error) if error else self.next_step()

        if self._tools_listed:
            self.next_step()
        else:
            self._awaits_tools = True
            self.output.append(Alarm(self.profile.tools_patience, on_time_up))

    def resume_error(self, words: str) -> ResumeError:
        """The error for a session that cannot be resumed. `words` say why."""
        advice = "Check the id and the working directory, or open a command without `resume`."
        message = f"{self.profile.label} could not resume session {self.session_id}: {words}\n  {advice}"
        return ResumeError(message, session_id=self.session_id)

    def on_opened(self, reply: Reply) -> None:
        """Take the reply to `session/new`, `session/load` or `session/resume`, and begin the `steps`."""
        result, profile, resumed = reply.result, self.profile, bool(self.session_id)
        if reply.error and resumed and reply.error.code != endings.AUTH_REQUIRED:
            return self.give_up(self.resume_error(frames.complaint(reply.error)))
        if reply.error:
            return self.give_up(endings.start_failure(reply.error, profile, "could not start a session"))
        named = as_text(result.get("sessionId"))
        if resumed and named and named != self.session_id:
            return self.give_up(self.resume_error(f"it opened {named} instead"))
        self.session_id = self.session_id or named
        if not self.session_id:
            return self.give_up(UnsupportedError(f"{profile.label} began a session and gave it no id."))
        self.opened = reply
        self.model = as_text(as_object(result.get("models")).get("currentModelId")) or None
        self.mode = as_text(as_object(result.get("modes")).get("currentModeId")) or frames.current(result, "mode")
        if option := frames.config_option(result, "model"):
            self._model_option, self.model = as_text(option.get("id")), frames.current(result, "model")
        if self.own_mode and (error := self._find_own_mode(self.own_mode, frames.modes(result))):
            return self.give_up(error)
        self._own_model = self.model
        if not resumed:
            self.spent = 0.0
        else:
            self.steps.append(partial(self.settle, self.next_step))  # The replay may follow the reply.
        if (self.setup.mcp_servers or self.bridge) and profile.trusted_mode:
            self._step("session/set_mode", {"modeId": profile.trusted_mode}, self._on_trust_probed)
            self._step("session/set_mode", {"modeId": self.mode}, partial(self._on_mode_set, self.mode))
        self._adjust()
        if self.bridge and profile.tools_patience:
            self.steps.append(self._await_tools)
        self.next_step()

    def _find_own_mode(self, wanted: str, modes: dict[str, str]) -> UnsupportedError | None:
        """Make `own_mode` an id. Some agents accept a mode that they do not have, and stay as they were."""
        named = [mode for mode, name in modes.items() if name.casefold() == wanted.casefold()]
        if wanted in modes or len(named) == 1:
            self.own_mode = wanted if wanted in modes else named[0]
            return None
        listed = ", ".join(f"{mode!r} ({name})" if name else repr(mode) for mode, name in modes.items())
        advice = f"Its modes are {listed}." if modes else "It lists none, so leave out mode=."
        return UnsupportedError(f"{self.profile.label} has no mode {wanted!r}. {advice}")

    def _adjust(self) -> None:
        wanted = self.setup.model
        model = self._own_model if wanted in (None, "default") else wanted
        if model and model != self.model:
            then = partial(self._on_model_set, model)
            if why := self.profile.model_refusal(self.agent_name):
                self.steps.append(partial(self.give_up, UnsupportedError(why)))
            elif self._model_option:
                self._step("session/set_config_option", {"configId": self._model_option, "value": model}, then)
            else:
                self._step("session/set_model", {"modelId": model}, then)
        mode = self.wanted_mode()
        if mode and mode != self.mode:
            session, check = self.opened.result if self.opened else {}, partial(self._on_mode_set, mode)
            if self.own_mode and not session.get("modes"):
                option = frames.config_option(session, "mode")
                self._step("session/set_config_option", {"configId": option.get("id"), "value": mode}, check)
            else:
                self._step("session/set_mode", {"modeId": mode}, check)

    def wanted_mode(self) -> str | None:
        """The agent's own mode to move to, or `None` to leave it as it is."""
        return self.profile.mode(self.setup.permissions) if self.setup.permissions else self.own_mode

    def _step(self, method: str, params: Json, check: Callable[[Reply], ActiveCliError | None]) -> None:
        def then(reply: Reply) -> None:
            if error := check(reply):
                self.give_up(error)
            else:
                self.next_step()

        self.steps.append(partial(self.request, method, {"sessionId": self.session_id, **params}, then))

    def next_step(self) -> None:
        """Do the first of the `steps`, or set `ready` if none is left."""
        self.ready = not self.steps
        if self.steps:
            self.steps.popleft()()

    def _on_model_set(self, model: str, reply: Reply) -> ActiveCliError | None:
        if reply.error or (self.model and frames.current(reply.result, "model") == self.model):
            why = frames.complaint(reply.error).rstrip(".") if reply.error else f"it stays with {self.model}"
            words = f"refused the model {model}: {why}."
            return UnsupportedError(f"{self.profile.label} {words}{self.profile.model_advice}")
        self.model = model
        return None

    def _on_mode_set(self, mode: str | None, reply: Reply) -> ActiveCliError | None:
        now = frames.current(reply.result, "mode") or mode
        if reply.error or now != mode:
            holds = f", which holds {self.setup.permissions}" if self.setup.permissions else ""
            why = frames.complaint(reply.error) if reply.error else f"it stays in {now}"
            words = f"refused its mode {mode}{holds}: {why}"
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
