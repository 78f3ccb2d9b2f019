"""The fourth layer of the adapter for OpenCode 2: the start, and bringing a session to the working directory.

A new session is made only at the first prompt, so a process that is never asked leaves none.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote

from activecli._fetch import Fetched
from activecli._providers.acp.opencode import shells
from activecli._providers.acp.opencode.sessions.anchors import is_id
from activecli._providers.acp.opencode.v2 import frames
from activecli._providers.acp.opencode.v2.requests import RequestLayer
from activecli._providers.acp.opencode.v2.server import complaint, data
from activecli._providers.acp.toolkits import MCP_STATUSES
from activecli.adapter import TOOL_SERVER, Alarm, Branch, Json, Setup, as_object, as_objects, as_text
from activecli.errors import ResumeError, UnsupportedError
from activecli.results import Model, SlashCommand
from activecli.status import McpServer, McpStatus

OURS = {"activecli": True}
"""The metadata of the library's prompts."""
_NO_LIMIT = 2**31 - 1  # Milliseconds: the most that a timer takes.
_CONNECTING = 0.05  # Seconds between two looks at MCP servers that are starting.
_MCP_STATUSES: dict[str, McpStatus] = {**MCP_STATUSES, "needs_auth": "needs-auth", "pending": "pending"}
_COMPACT = SlashCommand(name="compact", description="Replace the conversation with a summary")


class SessionLayer(RequestLayer):
    def __init__(self, setup: Setup, shell: str) -> None:
        super().__init__(setup)
        self.session_id = setup.session_id if setup.resume else None
        self.wants_bridge = bool(setup.tools)
        self.shell_is_posix = shells.is_posix(shell)
        self.commands: list[SlashCommand] = []
        self.session_model: str | None = None
        """The one that the stored session has."""
        self._own_model: str | None = None  # The one that it had when it was opened, or else the default.
        self._agent: Json = {}
        self._has_stored: bool | None = None
        self._steps: deque[Callable[[], object]] = deque()  # What is to be done, one after another, before `ready`.

    def _next(self, *_: object) -> None:
        self.ready = not self._steps
        if self._steps:
            self._steps.popleft()()

    def _step(self, method: str, path: str, then: Callable[[Any], object] = bool, **more: Any) -> None:
        self._steps.append(partial(self.call, method, path, lambda value: self._next(then(value)), **more))

    def on_listening(self) -> None:
        self._step("GET", "/info", lambda info: setattr(self, "version", as_text(as_object(info).get("version"))))
        self._step("GET", "/integration")  # Unlike the lists that follow, it waits until the plugins are loaded.
        self._steps.append(self._check_guard)
        self._step("GET", "/plugin", self._on_plugins)
        self._step("GET", "/location", self._on_location)
        self._step("GET", "/config", self._on_config)
        self._step("GET", "/agent", self._on_agents)
        self._step("GET", "/command", self._on_commands)
        self._step("GET", "/model", self._on_models)
        self._step("GET", "/model/default", self._on_default_model)
        for name, server in self.setup.mcp_servers.items():
            self._add_server(name, frames.mcp_config(server))
        if self.bridge:
            self._add_server(TOOL_SERVER, frames.mcp_config(self.bridge) | {"timeout": {"execution": _NO_LIMIT}})
        self._steps += self._await_servers, self._open, self._choose_model
        self._next()

    def _add_server(self, name: str, settings: Json) -> None:
        self._step("PUT", f"/experimental/mcp/{quote(name, safe='')}", body={"config": settings})

    def _check_guard(self) -> None:
        def on_plugins(plugins: object) -> None:
            states = [as_object(each.get("state")) for each in as_objects(plugins) if each.get("id") == "activecli"]
            if [state.get("status") for state in states] == ["active"]:
                return self.after_events(lambda: self._next() if self.is_guarded else refuse())
            return refuse()

        def refuse() -> None:
            self.give_up(
                UnsupportedError(
                    "OpenCode did not load the library's plugin, which holds the agent to its mode. Check that no "
                    "policy or managed configuration keeps plugins out."
                )
            )

        self.call("GET", "/plugin", on_plugins)

    def _on_plugins(self, plugins: object) -> None:
        for plugin in as_objects(plugins):
            if error := as_text(as_object(plugin.get("state")).get("error")):
                source = as_object(plugin.get("source"))
                name = as_text(plugin.get("id") or source.get("target") or source.get("path"))
                self.notice(f"OpenCode goes on without the plugin {name}, which did not load: {error[:1000]}")

    def _on_location(self, location: object) -> None:
        root = as_text(as_object(as_object(location).get("project")).get("directory"))
        self.project_root = self.directory if os.path.dirname(root) == root else root

    def _on_config(self, entries: object) -> None:
        settings: Json = {}
        for entry in as_objects(entries):
            settings |= as_object(entry.get("info"))
        loaded = {entry.get("path") for entry in as_objects(entries) if "info" in entry}
        for path, real in self.launch.findings.settings_files.items():
            if loaded.isdisjoint((path, real)):
                words = f"{path} is not valid, so OpenCode would go on without it and without any deny rules in it."
                return self.give_up(UnsupportedError(f"{words} Correct the file."))
        if shell := as_text(settings.get("shell")):
            self.shell_is_posix = shells.is_posix(os.path.basename(shell), chosen=True)
        if self.launch.findings.project and settings.get("formatter") not in (None, False):
            self.give_up(self.launch.findings.forced("formatters"))

    def _on_agents(self, agents: object) -> None:
        usable = (each for each in as_objects(agents) if each.get("mode") != "subagent" and not each.get("hidden"))
        self._agent = next(usable, {})  # The default one is first.

    def _on_commands(self, commands: object) -> None:
        self.commands = [
            SlashCommand(name=as_text(each.get("name")), description=as_text(each.get("description")))
            for each in as_objects(commands)
        ]

    def _on_models(self, models: object) -> None:
        self.models = {frames.model_name(each): each for each in as_objects(models)}

    def _on_default_model(self, model: object) -> None:
        self._own_model = frames.model_name(self._agent.get("model") or (model if "id" in as_object(model) else None))

    def _await_servers(self) -> None:
        self.list_mcp_servers(self._on_servers)

    def _on_servers(self, servers: list[McpServer]) -> None:
        if any(server.status == "pending" for server in servers):
            return self.output.append(Alarm(_CONNECTING, self._await_servers))
        for server in servers:
            if server.name == TOOL_SERVER and server.status != "connected":
                self.give_up(UnsupportedError(f"OpenCode did not connect to the Python tools: {server.detail}"))
            elif server.status in ("failed", "needs-auth"):
                self.notice(
                    f"OpenCode goes on without the MCP server {server.name}, which did not start: {server.detail}"
                )
        connected = [server.name for server in servers if server.status == "connected"]
        return self.after_events(self._next, connected) if connected else self._next()

    # Stored sessions

    def _open(self) -> None:
        if point := self.setup.fork:
            self._ask(point.session_id, "GET", "/experimental/session/{}/export", partial(self._fork, point))
        elif self.session_id:
            self._ask(self.session_id, "GET", "/session/{}", self._on_opened)
        else:
            self._next()

    def _ask(self, session: str, method: str, path: str, then: Callable[[Any], object], **more: Any) -> None:
        def on_response(got: Fetched) -> None:
            if got.problem:
                self._cannot_open(session, complaint(got))
            else:
                then(data(got))

        if is_id(session):
            self.fetch(method, path.format(session), on_response, **more)
        else:
            self._cannot_open(session, "that is no id of a session")

    def _cannot_open(self, session: str, why: str) -> None:
        advice = "Check the id and the working directory, or open a command without `resume`."
        message = f"OpenCode could not {'copy' if self.setup.fork else 'resume'} session {session[:120]}: {why}"
        self.give_up(ResumeError(f"{message}\n  {advice}", session_id=session))

    def _fork(self, point: Branch, exported: object) -> None:
        """An import, unlike OpenCode's own fork, is made in this folder, and so loads no other folder's plugins."""
        from activecli._providers.acp.opencode.v2 import portable

        messages = portable.cut(portable.standing(as_object(exported)), point.anchor)
        if messages is None:
            return self._cannot_open(point.session_id, "that turn is no longer in it")
        info = as_object(as_object(exported).get("info"))
        body = portable.for_import(portable.new_session_id(), as_text(info.get("title")), messages, self.directory)
        body["info"] |= {key: info[key] for key in ("model", "permissions") if key in info}
        return self._ask(point.session_id, "POST", "/experimental/session/import", self._on_opened, body=body)

    def _on_opened(self, value: object) -> None:
        info = as_object(value)
        session = self.session_id = as_text(info.get("id"))
        self.session_model = frames.model_name(info.get("model")) or None
        if frames.model_reference(self.session_model or "", self.models):
            self._own_model = self.session_model
        self._steps.clear()
        self._step("GET", f"/session/{session}/inbox", self._on_inbox)
        if as_object(info.get("location")).get("directory") != self.directory:
            self._step("POST", f"/session/{session}/move", body={"directory": self.directory})
            self._step("POST", f"/experimental/session/{session}/wait")
            self._step("GET", f"/session/{session}", self._on_moved)
        if self.setup.permissions and info.get("agent") not in (None, self._agent.get("id")):
            self._step("POST", f"/session/{session}/agent", body={"agent": self._agent.get("id")})
        if self.setup.sought:
            query = {"type": "user", "order": "desc", "limit": "20"}
            self._step("GET", f"/session/{session}/message", self._on_prompts, query=query)
        self._steps.append(self._choose_model)
        self._next()

    def _on_inbox(self, items: object) -> None:
        """OpenCode would take up a prompt that a killed process has left, along with the next one."""
        for item in as_objects(items):
            if item.get("type") == "compaction" or as_object(item.get("payload")).get("metadata") == OURS:
                path = f"/session/{self.session_id}/inbox/{as_text(item.get('id'))}"
                self._steps.appendleft(partial(self.fetch, "DELETE", path, self._next))

    def _on_moved(self, info: object) -> None:
        if as_object(as_object(info).get("location")).get("directory") != self.directory:
            self._cannot_open(self.session_id or "", "it stays in another folder")

    def _on_prompts(self, messages: object) -> None:
        texts = (as_text(message.get("text")) for message in as_objects(messages))
        self._has_stored = any(f"<!-- {self.setup.sought} -->" in text for text in texts)

    def has_stored(self) -> bool | None:
        return self._has_stored

    def with_session(self, then: Callable[[], object]) -> None:
        """Call `then` once there is a session, and it has the model."""

        def on_ready(info: object = None) -> None:
            self.session_id, self.session_model = self.session_id or as_text(as_object(info).get("id")), self.model
            then()

        reference = frames.model_reference(self.model or "", self.models)
        chosen = {"model": reference} if reference else {}
        if not self.session_id:
            self.call("POST", "/session", on_ready, body={"location": {"directory": self.directory}, **chosen})
        elif chosen and self.model != self.session_model:
            self.call("POST", f"/session/{self.session_id}/model", on_ready, body=chosen)
        else:
            then()

    # Settings

    def _choose_model(self) -> None:
        wanted = None if self.setup.model == "default" else self.setup.model
        if wanted and not frames.model_reference(wanted, self.models):
            advice = "Name it as provider/model; `opencode models` lists them."
            return self.give_up(UnsupportedError(f"OpenCode refused the model {wanted}: it lists no such. {advice}"))
        self.model = wanted or self._own_model or None
        listed = frames.model_name(frames.model_reference(self.model or "", self.models), variant=False)
        self.has_prices = frames.has_prices(self.models.get(listed, {}))
        return self._next()

    def needs_restart(self, setup: Setup) -> bool:
        return False

    def configure(self, setup: Setup) -> bool:
        self.setup, self.ready = setup, False
        self._choose_model()
        return self.is_guarded

    def list_models(self, then: Callable[[list[Model]], object]) -> None:
        then([Model(id=name, name=as_text(model.get("name")) or name) for name, model in self.models.items()])

    def list_slash_commands(self, then: Callable[[list[SlashCommand]], object]) -> None:
        then(self.commands + [_COMPACT] * all(each.name != "compact" for each in self.commands))

    def list_mcp_servers(self, then: Callable[[list[McpServer]], object]) -> None:
        self.call("GET", "/mcp", lambda listed: then(mcp_servers(listed)))


def mcp_servers(listed: object) -> list[McpServer]:
    servers = []
    for server in as_objects(listed):
        state = as_object(server.get("status"))
        status = _MCP_STATUSES.get(as_text(state.get("status")), "unknown")
        servers.append(McpServer(name=as_text(server.get("name")), status=status, detail=state.get("error")))
    return servers
