"""The third layer of the adapter: the handshake, and bringing the session to the model and mode that are wanted.

`authenticate` is never called: Gemini CLI would write the chosen method to the user's settings.
"""

from __future__ import annotations

from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from functools import partial

from activecli._providers.acp import endings, frames
from activecli._providers.acp.asides import AsideLayer
from activecli._providers.acp.profile import AcpProfile
from activecli._providers.jsonrpc import Reply
from activecli.adapter import Alarm, Broken, Invoke, Json, Line, Setup, as_object, as_text
from activecli.errors import ActiveCliError, ResumeError, TurnFailedError, UnsupportedError
from activecli.results import Model, SlashCommand

_PROTOCOL_VERSION = 1
_UNREADABLE = -32700, -32600  # JSON-RPC's errors for a request whose id is unknown.
_MOST_WAITS = 20  # Times the settling time, for an agent that never falls silent.


class SessionLayer(AsideLayer):
    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup, profile)
        self.session_id = setup.session_id if setup.resume else None  # One that is set by then is opened, not begun.
        self.offers: Json = {}
        """The agent's `agentCapabilities`."""
        self.agent_name = ""
        """The name in the agent's `agentInfo`."""
        self.opened: Reply | None = None
        """The reply that opened the session."""
        self.own_mode: str | None = None
        """The id or name of one of the agent's modes, in which each turn begins. Set it before `start()`."""
        self._launch_key = profile.launch_key(setup)
        self._is_spent = False
        self._own_model: str | None = None  # The one that the session had when it was opened.
        self._model_option: str | None = None  # The id of the config option that chooses it, if there is one.
        self.steps: deque[Callable[[], object]] = deque()
        """What is to be done, one after another, before `ready`. Each calls `next_step()` when it is done."""
        self._heard = False  # Whether a line has come since the last wait for silence began.
        self._unopened: Json | None = None  # The parameters of a `session/new` that is held back.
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
        return self._is_spent or self.profile.launch_key(setup) != self._launch_key

    def _note_refused_login(self) -> None:
        """A process may keep the old login after the user has mended it, or refuse all that follows."""
        self._is_spent = self.profile.keeps_refused_login and self._reopening() is not None

    def _reopening(self) -> str | None:
        """The method that opens a stored session, if the agent has one."""
        if as_object(self.offers.get("sessionCapabilities")).get("resume") is not None:
            return "session/resume"  # It skips the replay.
        return "session/load" if self.offers.get("loadSession") else None

    def configure(self, setup: Setup) -> bool:
        if self.needs_restart(setup):
            return False
        self.setup = setup
        if self._unopened is not None:
            params, self._unopened, self.ready = self._unopened, None, False
            self.request("session/new", params, self.on_opened)
        else:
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
        servers = self._session_servers()
        for server in servers:
            if "type" in server and not as_object(self.offers.get("mcpCapabilities")).get(server["type"]):
                return self.give_up(self.lacks(f"MCP servers of the type {server['type']}"))
        params: Json = {"cwd": self.setup.working_dir, "mcpServers": servers}
        if not self.session_id:
            method = "session/new"
        elif self._sought and self.offers.get("loadSession"):
            method, self._replayed = "session/load", []
        elif reopening := self._reopening():
            method = reopening
        else:
            return self.give_up(self.resume_error("it cannot load sessions"))
        self.open_session(method, {**params, "sessionId": self.session_id} if self.session_id else params)

    def open_session(self, method: str, params: Json) -> None:
        """Send `session/new`, `session/load` or `session/resume`."""
        self.request(method, params, self.on_opened)

    def open_at_first_use(self, params: Json) -> None:
        """Hold back `session/new`, and begin the `steps`. It is for a process that is started ahead of its
        conversation, if the agent would store a session that may never get a prompt.
        """
        self._unopened = params
        self.next_step()

    def prepare_session(self, prepare: Callable[[], str], then: Callable[[], object]) -> None:
        """Work on the agent's stored sessions before one is opened. If that fails, the start raises `ResumeError`.

        Args:
            prepare: Returns the id of the session to open. It may block.
            then: Goes on with the handshake.
        """

        def on_prepared(session_id: object, error: BaseException | None) -> None:
            if error is not None:
                self.give_up(self.resume_error(str(error)))
            else:
                self.session_id = as_text(session_id)
                then()

        self.output.append(Invoke(self.new_id(), prepare, on_prepared, own=True))

    @abstractmethod
    def _session_servers(self) -> list[Json]:
        """The `mcpServers` of the request that opens the session."""

    @abstractmethod
    def _await_servers(self) -> None:
        """The last of the `steps` of a start."""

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
        if (self.setup.mcp_servers or self.setup.tools) and profile.trusted_mode:
            self._step("session/set_mode", {"modeId": profile.trusted_mode}, self._on_trust_probed)
            self._step("session/set_mode", {"modeId": self.mode}, partial(self._on_mode_set, self.mode))
        self._adjust()
        self.steps.append(self._await_servers)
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
