"""The third layer of the adapter: the handshake, the login, and the thread with its settings."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import PurePath
from typing import Any

from activecli._checks import merge
from activecli._providers.codex import frames, modes
from activecli._providers.codex.approvals import ApprovalLayer
from activecli._providers.codex.provider import KEY_VARIABLE
from activecli._providers.jsonrpc import Reply
from activecli.adapter import TOOL_SERVER, Broken, Json, Line, Setup, as_object, as_objects, as_text
from activecli.errors import ActiveCliError, ResumeError, UnsupportedError
from activecli.events import SessionEvent
from activecli.permissions import Permissions
from activecli.results import Model

_log = logging.getLogger("activecli")

_HELLO = {"clientInfo": {"name": "activecli", "version": "1"}, "capabilities": {"experimentalApi": True}}
_ENDLESS_RETRIES = "unbounded_connection_retries"


class SessionLayer(ApprovalLayer):
    def __init__(self, setup: Setup, options: Mapping[str, Any], environ: Mapping[str, str]) -> None:
        super().__init__(setup)
        self.options = options
        self.wants_bridge = bool(setup.tools) and not setup.session_has_tools  # Dynamic tools are fixed at the start.
        self.effort: str | None = options.get("effort")
        self.introduction: SessionEvent | None = None
        """For the first turn."""
        self.delegated = False
        """Whether a subagent has run."""
        self._can_plan = setup.permissions is Permissions.PLAN
        self._key = environ.get(KEY_VARIABLE)
        self._credential: str | None = None
        self._config: Json = {}

    def start(self) -> None:
        self._step("initialize", _HELLO, self._on_initialized)

    def needs_restart(self, setup: Setup) -> bool:
        if setup.permissions is Permissions.PLAN and not self._can_plan:
            return True
        # A turn's settings stay until others replace them, and a subagent keeps those that it began with.
        return setup.permissions != self.setup.permissions and (setup.permissions is None or self.delegated)

    def configure(self, setup: Setup) -> bool:
        if self.needs_restart(setup):
            return False
        if setup.model != self.setup.model:
            self.model = setup.model or as_text(self._config.get("model"))
            if not self.model:
                self.ready = False
                self._step("model/list", {}, self._on_models)
        self.setup = setup
        return True

    def list_models(self, then: Callable[[list[Model] | ActiveCliError], object]) -> None:
        models: list[Model] = []

        def on_page(reply: Reply) -> None:
            models.extend(map(frames.model, as_objects(reply.result.get("data"))))
            if cursor := reply.result.get("nextCursor"):
                self.request("model/list", {"cursor": cursor}, on_page)
            else:
                then(self._refusal("model/list", reply.error.message) if reply.error else models)

        self.request("model/list", {}, on_page)

    def on_server_status(self, thread: str, params: Json, line: Line) -> None:
        if params.get("status") == "failed" and not self.agent(thread):  # Its `error` could quote a secret.
            _log.warning("Codex could not load the MCP server %s, and goes on without it", params.get("name"))

    def _step(self, method: str, params: Json, then: Callable[[Json], None]) -> None:
        """A request without which the process is of no use."""

        def check(reply: Reply) -> None:
            if reply.error is None:
                then(reply.result)
            else:
                self.output.append(Broken(self._refusal(method, reply.error.message)))

        self.request(method, params, check)

    def _refusal(self, method: str, words: str) -> ActiveCliError:
        if method == "thread/resume":
            held = "active writer" in words
            advice = "Close the other program that has it open." if held else "Check the id and CODEX_HOME."
            return ResumeError(f"Codex cannot resume session {self.session_id}: {words}\n  {advice}")
        if method == "account/login/start":
            return frames.auth_error(words, "invalid")
        return UnsupportedError(f"Codex refused {method}: {words}\n  Check its configuration and its version.")

    def _on_initialized(self, result: Json) -> None:
        self.version = as_text(result.get("userAgent")).partition("/")[2].partition(" ")[0] or None
        self.notify("initialized")
        if self._key:
            self._step("account/login/start", {"type": "apiKey", "apiKey": self._key}, self._read_account)
        else:
            self._read_account(result)

    def _read_account(self, result: Json) -> None:
        self.request("account/read", {}, self._on_account)

    def _on_account(self, reply: Reply) -> None:
        account = as_object(reply.result.get("account"))
        if not account and reply.result.get("requiresOpenaiAuth") is True:
            # Codex would take a turn all the same, and fail it after its retries.
            self.output.append(Broken(frames.auth_error("it is not logged in.", "not-logged-in")))
            return
        self._credential = KEY_VARIABLE if self._key else as_text(account.get("type")) or None
        self._step("config/read", {"cwd": self.setup.working_dir}, self._open_thread)

    def _open_thread(self, result: Json) -> None:
        setup = self.setup
        self._config = merge(as_object(result.get("config")), self.options.get("config", {}))
        params: Json = {"config": self._overrides()}
        if setup.model:
            params["model"] = setup.model
        if "base_instructions" in self.options:
            params["baseInstructions"] = self.options["base_instructions"]
        if setup.instructions:
            own = as_text(self._config.get("developer_instructions"))
            params["developerInstructions"] = "\n\n".join(filter(None, (own, setup.instructions)))
        if self._can_plan:
            params |= modes.POLICIES[Permissions.PLAN]
        elif setup.permissions:
            # Each turn sets the mode's sandbox.
            params |= {"approvalPolicy": modes.POLICIES[setup.permissions]["approvalPolicy"], "sandbox": "read-only"}
        elif setup.resume:
            params |= self._own_policy()
        if setup.resume:
            params |= {"threadId": setup.session_id, "excludeTurns": True, "cwd": setup.working_dir}
        elif setup.tools:
            from activecli._providers.mcp import definitions

            params["dynamicTools"] = [{"type": "function", **tool} for tool in definitions(self)]
        # A new thread gets no `cwd`: with that and a writable sandbox, Codex trusts the project in config.toml.
        self._step("thread/resume" if setup.resume else "thread/start", params, partial(self._on_thread, params))

    def _overrides(self) -> Json:
        overrides: Json = dict(self.options.get("config", {}))
        if _ENDLESS_RETRIES not in (self._config.get("features") or ()):
            # Or a turn with no network would never end.
            overrides = merge(overrides, {"features": {_ENDLESS_RETRIES: False}})
        if self.setup.mcp_servers:
            servers = {name: frames.mcp_server(server) for name, server in self.setup.mcp_servers.items()}
            overrides["mcp_servers"] = {**overrides.get("mcp_servers", {}), **servers}
        if self._can_plan:
            for name, server in self._servers(overrides).items():
                # The user's approvals in advance do not hold in this mode.
                given = overrides.get("mcp_servers", {})
                tools = {tool: {"approval_mode": "prompt"} for tool in server.get("tools") or ()}
                asking = {**given.get(name, {}), "default_tools_approval_mode": "prompt", "tools": tools}
                overrides["mcp_servers"] = {**given, name: asking}
        if self.bridge:
            server = {**self.bridge, "default_tools_approval_mode": "approve", "tool_timeout_sec": 86_400}
            overrides["mcp_servers"] = {**overrides.get("mcp_servers", {}), TOOL_SERVER: {**server, "required": True}}
        return overrides

    def _servers(self, overrides: Json) -> Json:
        return merge(self._config.get("mcp_servers") or {}, overrides.get("mcp_servers", {}))

    def _own_policy(self) -> Json:
        """The user's own settings. Left alone, a resumed thread has those of its last turn, even full access."""
        config, folder = self._config, PurePath(self.setup.working_dir)
        projects = as_object(config.get("projects"))
        levels = (as_object(projects.get(str(path))).get("trust_level") for path in (folder, *folder.parents))
        # Trust in a folder above may not reach this one, so it counts only as distrust.
        level = next(levels)
        trusted, distrusted = level == "trusted", (level or next(filter(None, levels), None)) == "untrusted"
        policy = {
            "approvalPolicy": config.get("approval_policy") or ("untrusted" if distrusted else "on-request"),
            "approvalsReviewer": config.get("approvals_reviewer") or "user",
        }
        if profile := config.get("default_permissions"):
            return {**policy, "permissions": profile}
        return {**policy, "sandbox": config.get("sandbox_mode") or ("workspace-write" if trusted else "read-only")}

    def _on_thread(self, params: Json, result: Json) -> None:
        thread = as_text(as_object(result.get("thread")).get("id"))
        if not thread:
            self.output.append(Broken(self._refusal("thread/start", "its reply names no thread")))
            return
        if self.setup.resume and thread != self.session_id:
            self.output.append(Broken(self._refusal("thread/resume", f"it opened {thread} instead.")))
            return
        self.session_id, self.model = thread, as_text(result.get("model")) or self.model
        self.effort = self.effort or as_text(result.get("reasoningEffort")) or None
        servers = self._servers(params["config"])
        servers.pop(TOOL_SERVER, None)
        enabled = tuple(name for name, server in servers.items() if server.get("enabled") is not False)
        self.introduction = SessionEvent(
            session_id=thread, model=self.model, mcp_servers=enabled, credential=self._credential
        )
        self.ready = True

    def _on_models(self, result: Json) -> None:
        defaults = (as_text(model.get("model")) for model in as_objects(result.get("data")) if model.get("isDefault"))
        self.model, self.ready = next(defaults, None), True
