"""The fourth layer of the adapter: the handshake, the login, and the thread with its settings."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from activecli import _wire
from activecli._checks import merge
from activecli._providers.codex import endings, forms, frames, notices, retry_log, sandbox, skills
from activecli._providers.codex.approvals import ApprovalLayer
from activecli._providers.codex.escalation import DIRECT_TOOLS
from activecli._providers.codex.limits import Limits
from activecli._providers.codex.policy import inherited, policy
from activecli._providers.codex.project import KEY_VARIABLE, NO_LOGIN, Findings
from activecli._providers.codex.servers import Listener, Servers
from activecli._providers.jsonrpc import Reply
from activecli.adapter import TOOL_SERVER, Broken, Invoke, Json, Line, Setup, StartAgain, as_object, as_objects, as_text
from activecli.errors import ActiveCliError, ResumeError, UnsupportedError
from activecli.events import SessionEvent
from activecli.permissions import Permissions
from activecli.results import Model, SlashCommand

_ENDLESS_RETRIES = "unbounded_connection_retries"
_TERMINALS = "unified_exec_tty"
_LOGIN_SHELL = "allow_login_shell"
_SNAPSHOT = "shell_snapshot"
_VARIABLES = "shell_environment_policy"
_TOOLS = "Tools of the program that runs this conversation."


class SessionLayer(ApprovalLayer):
    def __init__(self, setup: Setup, options: Mapping[str, Any], environ: Mapping[str, str]) -> None:
        super().__init__(setup)
        self.options = options
        self.has_past = setup.resume or setup.fork is not None
        """Whether the thread begins with the history, the settings and the token count of earlier turns."""
        self.rewinding = setup.resume and setup.rewind_to is not None
        self.instructions = [setup.instructions] if self.has_past and setup.instructions else []
        """For the history, ahead of the first prompt: a thread with a past ignores new `developerInstructions`."""
        # Dynamic tools are fixed at the start of a thread, and may not be named like an MCP server's.
        reserved = any(name.partition("__")[0] == "mcp" for name in setup.tools)
        self.wants_bridge = bool(setup.tools) and (reserved or not setup.session_has_tools)
        self.effort: str | None = options.get("effort")
        self.introduction: SessionEvent | None = None
        """For the first turn."""
        self.delegated = False
        """Whether a subagent has run."""
        self.may_run_unasked = False
        """Whether a script of the model's may be left over from a turn in which Codex did not ask about everything.

        Nothing shows or ends such a script, and it calls its tools in a later turn with the settings of its own.
        """
        self.skills: set[str] | None = None
        """Their names, once they have been listed."""
        self._mcp = Servers()
        self._refuses_forms = False  # Whether the thread's policy does, and the user has yet to be told.
        self._can_plan = setup.permissions is Permissions.PLAN
        self._inherits_log = retry_log.VARIABLE in environ
        self._key = environ.get(KEY_VARIABLE)
        self._credential: str | None = None
        self._config: Json = {}
        self._given: Json = _wire.loads(_wire.dumps(options.get("config", {})))
        self._places = sandbox.Places(setup, environ)
        self.findings = Findings()
        self._profiles: Json = {}  # Those that the thread was opened with.
        self._watching = False  # Whether it was opened so that each call's arguments can be seen.
        self._asking = False  # Whether it was opened so that each command can be asked about.
        self._hook_trust: Json = {}
        self._warned: set[str] = set()
        self._lost = False
        self._learned: dict[str, Json] | None = {}  # The replies that the thread waits for, until it is asked for.

    def start(self) -> None:
        self.findings = self.launch.findings or self.findings
        self._step("initialize", frames.HELLO, self._on_initialized)

    def needs_restart(self, setup: Setup) -> bool:
        if setup.permissions is Permissions.PLAN and not self._can_plan:
            return True
        # A turn's settings stay until others replace them, and a subagent keeps those that it began with.
        if setup.permissions == self.setup.permissions:
            return False
        if setup.permissions is None or self.delegated or not self.ready:
            return True
        if self.may_run_unasked and setup.permissions is not Permissions.BYPASS:
            return True
        try:
            wanted = policy(setup, self.limits)
        except ValueError:
            return True  # The new process gives the reason.
        if wanted.asks_always and not self._asking:
            return True
        return not wanted.profiles.keys() <= self._profiles.keys() or (wanted.watches and not self._watching)

    def configure(self, setup: Setup) -> bool:
        if self.needs_restart(setup):
            return False
        if setup.model != self.setup.model:
            self.model = setup.model or as_text(self._config.get("model"))
            if not self.model:
                self.ready = False
                self._step("model/list", {}, self._on_models)
        self.move_to(setup)
        return True

    def move_to(self, setup: Setup) -> None:
        """Have the next of Codex's turns run with `setup`."""
        if setup.permissions != self.setup.permissions:
            self.policy = policy(setup, self.limits)
        self.setup = setup

    def list_models(self, then: Callable[[list[Model] | ActiveCliError], object]) -> None:
        models: list[Model] = []

        def on_page(reply: Reply) -> None:
            models.extend(map(frames.model, as_objects(reply.result.get("data"))))
            if cursor := reply.result.get("nextCursor"):
                self.request("model/list", {"cursor": cursor}, on_page)
            else:
                then(self._refusal("model/list", reply.error.message) if reply.error else models)

        self.request("model/list", {}, on_page)

    def list_skills(self, then: Callable[[Reply], object], **more: object) -> None:
        def on_skills(reply: Reply) -> None:
            self.skills = None if reply.error else {as_text(one.get("name")) for one in skills.listed(reply.result)}
            then(reply)

        self.request("skills/list", {"cwds": [self.setup.working_dir], **more}, on_skills)

    def list_slash_commands(self, then: Callable[[list[SlashCommand] | ActiveCliError], object]) -> None:
        def on_skills(reply: Reply) -> None:
            found = skills.commands(skills.listed(reply.result), self._given)
            then(self._refusal("skills/list", reply.error.message) if reply.error else found)

        self.list_skills(on_skills, forceReload=True)

    def list_mcp_servers(self, then: Listener) -> None:
        self._mcp.ask(self, then)

    def note_server_call(self, server: object) -> None:
        """Any call of an MCP server's tool may bring a form, and nothing shows that Codex has declined one."""
        if self._refuses_forms and server != TOOL_SERVER and self.setup.permissions is None:
            self._refuses_forms = False
            refusal = "Under its approval_policy, Codex declines any form from an MCP server without asking."
            self.notice(f"{refusal} To get forms, pass permissions= or change that setting.", level="info")

    def on_server_status(self, thread: str, params: Json, line: Line) -> None:
        if self.session_id and self.agent(thread):
            return
        self._mcp.on_status(params)
        if params.get("status") == "failed":  # Its `error` could quote a secret.
            self.notice(f"Codex could not load the MCP server {params.get('name')}, and goes on without it.")

    def on_warning(self, thread: str, params: Json, line: Line | None) -> None:
        text = notices.text(params)
        if not text or text in self._warned or notices.is_about_trust(text):
            return
        if not self.ready:  # Codex repeats each warning about its configuration for the thread.
            self._warned.add(text)
        self.notice(text, line, level=notices.level(text))
        if notices.loses_restrictions(text):
            self._give_up(
                f"Codex would run without a part of its configuration: {text}\n  Correct that, and try again."
            )

    def _give_up(self, message: str) -> None:
        self._lost = True
        self.output.append(Broken(UnsupportedError(message)))

    def _step(self, method: str, params: Json, then: Callable[[Json], None]) -> None:
        """A request without which the process is of no use."""

        def check(reply: Reply) -> None:
            if self._lost:
                return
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
        if method in ("thread/fork", "thread/revert"):
            return ResumeError(f"Codex cannot go back to that point of the session: {words}")
        if method == "account/login/start":
            return endings.auth_error(words, "invalid")
        return UnsupportedError(f"Codex refused {method}: {words}\n  Check its configuration and its version.")

    def _on_initialized(self, result: Json) -> None:
        self.version = as_text(result.get("userAgent")).partition("/")[2].partition(" ")[0] or None
        self.notify("initialized")
        if self.findings.uses_key:
            self._step("account/login/start", {"type": "apiKey", "apiKey": self._key}, self._read_account)
        else:
            self._read_account(result)

    def _read_account(self, result: Json) -> None:
        """Ask at once for all that the thread depends on."""
        self.request("account/read", {}, self._on_account)
        cwd = self._places.real(".")  # Through a link, Codex would list other layers than it loads.
        self._step("config/read", {"cwd": cwd, "includeLayers": True}, partial(self._on_config, cwd))
        # The list says which profiles the managed requirements allow.
        self._step("permissionProfile/list", {"cwd": cwd}, partial(self._learn, "profiles"))

    def _on_account(self, reply: Reply) -> None:
        account = as_object(reply.result.get("account"))
        if not account and reply.result.get("requiresOpenaiAuth") is True:
            # Codex would take a turn all the same, and fail it after its retries.
            error: ActiveCliError = endings.auth_error("it is not logged in.", "not-logged-in")
            if self._key and not self.findings.uses_key:  # This process would store the key.
                error = StartAgain("Codex has no stored login", learned=NO_LOGIN)
            self.output.append(Broken(error))
            return
        self._credential = KEY_VARIABLE if self.findings.uses_key else as_text(account.get("type")) or None
        if self._key and account and not self.findings.uses_key:
            advice = f"To use the inherited {KEY_VARIABLE} instead, pass it in env=."
            self.notice(f"Codex uses its stored login, as in a terminal. {advice}", level="info")
        self._learn("account", account)

    def _on_config(self, cwd: str, read: Json) -> None:
        def on_hooks(result: Json) -> None:
            for listed in as_objects(result.get("data")):
                self._take_hooks(listed)
            self._learn("config", read)

        if self.findings.has_hooks or as_object(read.get("config")).get("hooks"):
            self._step("hooks/list", {"cwds": [cwd]}, on_hooks)
        else:
            self._learn("config", read)

    def _learn(self, name: str, result: Json) -> None:
        learned = self._learned
        if learned is None or self._lost:
            return
        learned[name] = result
        # With no layers of configuration there are no requirements either.
        if {"account", "config"} <= learned.keys() and ("profiles" in learned or not learned["config"].get("layers")):
            self._learned = None
            self._weigh(learned["config"], learned.get("profiles", {}))

    def _take_hooks(self, listed: Json) -> None:
        """Codex says nothing by itself of a hook that it cannot read, or that nobody has reviewed in its terminal."""
        problems = *(listed.get("warnings") or ()), *(one.get("message") for one in as_objects(listed.get("errors")))
        for problem in problems:
            self.on_warning("", {"message": problem}, None)
        unreviewed = set()
        for hook in as_objects(listed.get("hooks")):
            if hook.get("enabled") and hook.get("trustStatus") in ("untrusted", "modified"):
                if self.setup.trust_project and hook.get("source") == "project":
                    self._hook_trust[hook["key"]] = {"trusted_hash": hook["currentHash"]}
                else:
                    unreviewed.add(as_text(hook.get("sourcePath")))
        for path in sorted(unreviewed):
            self.notice(f"Codex skips hooks in {path} until you review them with /hooks in its terminal.")

    def _weigh(self, read: Json, profiles: Json) -> None:
        setup = self.setup
        try:
            self.limits = Limits(read, self._given, as_objects(profiles.get("data")), self.findings, self._places)
            self.policy = policy(setup, self.limits)
            # An approved plan goes on in any mode, with no new process.
            others = (replace(setup, permissions=mode) for mode in Permissions) if self._can_plan else ()
            reachable = [self.policy, *(policy(other, self.limits) for other in others)]
        except ValueError as error:
            advice = "If the project is the cause and you trust it, pass trust_project=True."
            self._give_up(f"Codex would run without a restriction: {error}.\n  {advice}")
            return
        self._config = self.limits.config
        self._profiles = {name: profile for each in reachable for name, profile in each.profiles.items()}
        self._watching = any(each.watches for each in reachable)
        self._asking = any(each.asks_always for each in reachable)
        self._open_thread()

    def _open_thread(self) -> None:
        setup = self.setup
        params: Json = {"config": self._overrides()}
        if setup.model:
            params["model"] = setup.model
        if "base_instructions" in self.options:
            params["baseInstructions"] = self.options["base_instructions"]
        if setup.instructions:
            own = as_text(self._config.get("developer_instructions"))
            params["developerInstructions"] = "\n\n".join(filter(None, (own, setup.instructions)))
        if self.has_past and not setup.permissions and "sandboxPolicy" not in self.policy.params:
            params |= inherited(self.limits)
        if self.policy.params:
            params |= self.policy.params
            if params.pop("sandboxPolicy", None):  # Each turn sets that.
                params |= {"permissions": sandbox.READ_ONLY} if self._profiles else {"sandbox": "read-only"}
            if "permissions" in params:
                params.pop("sandbox", None)
        self.reads_rollouts = self.has_past and (self._watching or self.limits.confines)
        if (self._watching or self.limits.confines) and not self.has_past:
            params["experimentalRawEvents"] = True
        method = "thread/resume" if setup.resume else "thread/fork" if setup.fork else "thread/start"
        if self.has_past:
            params |= {"threadId": setup.session_id, "excludeTurns": True, "cwd": setup.working_dir}
            if setup.fork and not setup.resume:
                params |= {"threadId": setup.fork.session_id, "lastTurnId": setup.fork.anchor}
        elif setup.tools and not self.wants_bridge:
            from activecli._providers.mcp import definitions

            # Outside a namespace, a tool that has the name of one of Codex's own is dropped in silence.
            tools = [{"type": "function", **tool} for tool in definitions(self)]
            params["dynamicTools"] = [{"type": "namespace", "name": TOOL_SERVER, "description": _TOOLS, "tools": tools}]
        # A new thread gets no `cwd`: with that and a writable sandbox, Codex trusts the project in config.toml.
        self._step(method, params, partial(self._on_thread, params))

    def _overrides(self) -> Json:
        overrides = merge(self._given, self.limits.overrides())
        if self.setup.trust_project is not None:
            overrides.pop("projects", None)
        hides_log = retry_log.VARIABLE in self.launch.env and not self._inherits_log
        if hides_log or _VARIABLES in overrides:
            # This table replaces what `-c` has set in it, so it has to be whole.
            whole = merge(as_object(self._config.get(_VARIABLES)), as_object(overrides.get(_VARIABLES)))
            whole = {name: value for name, value in whole.items() if value is not None}
            overrides[_VARIABLES] = merge(whole, retry_log.kept_from_commands(whole)) if hides_log else whole
        if self._profiles:
            overrides = merge(overrides, {"permissions": self._profiles})
        if self._watching:
            overrides = merge(overrides, DIRECT_TOOLS)
        if self._asking and _TERMINALS not in as_object(self._given.get("features")):
            # Codex does not ask about what the model types into a command, such as a shell, that has a terminal.
            overrides = merge(overrides, {"features": {_TERMINALS: False}})
        if self._hook_trust:
            overrides = merge(overrides, {"hooks": {"state": self._hook_trust}})
        if self.options.get("todos"):
            overrides = merge(overrides, {"tools": {"update_plan": {"enabled": True}}})
        if self.findings.notes is not None:
            overrides["project_doc_max_bytes"] = 0
        if _ENDLESS_RETRIES not in (self._config.get("features") or ()):
            # Or a turn with no network would never end.
            overrides = merge(overrides, {"features": {_ENDLESS_RETRIES: False}})
        if not self.limits.is_set(_LOGIN_SHELL):
            # Debian's /etc/profile resets PATH, so commands would lose the program's virtual environment.
            overrides[_LOGIN_SHELL] = False
            if _SNAPSHOT not in as_object(merge(self._config, self._given).get("features")):
                # Only a login shell uses this file. It holds every variable, and outlives a Codex that is killed.
                overrides = merge(overrides, {"features": {_SNAPSHOT: False}})
        if self.limits.level != "trusted":
            # Codex loads even such a project's skills, and could add and start the MCP servers that one names.
            overrides = merge(overrides, {"features": {"skill_mcp_dependency_install": False}})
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

    def _on_thread(self, params: Json, result: Json) -> None:
        thread = as_text(as_object(result.get("thread")).get("id"))
        if not thread:
            self.output.append(Broken(self._refusal("thread/start", "its reply names no thread")))
            return
        if self.setup.resume and thread != self.session_id:
            self.output.append(Broken(self._refusal("thread/resume", f"it opened {thread} instead.")))
            return
        for name, got in (
            ("approvalPolicy", result.get("approvalPolicy")),
            ("permissions", as_object(result.get("activePermissionProfile")).get("id")),
        ):
            # Codex only warns, and takes another, if the managed requirements forbid one.
            wanted = self.policy.params.get(name)
            if isinstance(wanted, str) and "approvalPolicy" in result and got != wanted:
                mode = f"the mode {self.setup.permissions}" if self.setup.permissions else "this call"
                self._give_up(f"Codex's managed requirements do not allow {name} {wanted!r}, which {mode} needs.")
                return
        self.session_id, self.model = thread, as_text(result.get("model")) or self.model
        self.effort = self.effort or as_text(result.get("reasoningEffort")) or None
        servers = self._servers(params["config"])
        servers.pop(TOOL_SERVER, None)
        self._mcp.configure(servers)
        self._refuses_forms = forms.are_refused(result.get("approvalPolicy"))
        enabled = tuple(name for name, server in servers.items() if server.get("enabled") is not False)
        self.introduction = SessionEvent(
            session_id=thread, model=self.model, mcp_servers=enabled, credential=self._credential
        )
        self._bring_up_to_date(as_text(as_object(result.get("thread")).get("path")))

    def _bring_up_to_date(self, path: str) -> None:
        setup, home = self.setup, self.findings.home
        if self.rewinding:
            from activecli._providers.codex.rewinding import first_to_drop

            self.output.append(Invoke(self.new_id(), partial(first_to_drop, setup, home, path), self._revert, own=True))
        elif setup.fork and not setup.resume:
            from activecli._providers.codex.instructions import for_fork

            compare = partial(for_fork, setup, home, path, as_text(self._config.get("developer_instructions")))
            self.output.append(Invoke(self.new_id(), compare, self._on_compared, own=True))
        else:
            self.ready = True

    def _on_compared(self, messages: object, error: BaseException | None) -> None:
        if error is None:
            self.instructions = list(_wire.as_texts(messages))
        self.ready = True

    def _revert(self, turn: object, error: BaseException | None) -> None:
        def on_reverted(result: Json) -> None:
            if turn and self.introduction and self.introduction.mcp_servers:
                # Codex has stopped the servers, and would start one again only when it is called.
                self.output.append(Broken(StartAgain("Codex did not keep the rewind", learned=self.setup.learned)))
            else:
                self.rewinding, self.ready = False, True

        if error:
            self.output.append(Broken(self._refusal("thread/revert", str(error))))
        elif turn:
            self._step("thread/revert", {"threadId": self.session_id, "beforeTurnId": turn}, on_reverted)
        else:
            on_reverted({})

    def _on_models(self, result: Json) -> None:
        defaults = (as_text(model.get("model")) for model in as_objects(result.get("data")) if model.get("isDefault"))
        self.model, self.ready = next(defaults, None), True
