"""The environment of one OpenCode process: its configuration, the guard script, and what keeps a project out.

A mode is an agent that is defined for the process, as OpenCode's own `plan` runs shell commands.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

from activecli import _wire
from activecli._checks import merge
from activecli._providers.acp.opencode import notes, rules, stored
from activecli._providers.acp.opencode.project import UntrustedProject, own_folders
from activecli._providers.acp.opencode.rules import Rules, UserRules
from activecli.adapter import TOOL_SERVER, Json, LeftOut, Setup, as_object
from activecli.errors import UnsupportedError
from activecli.permissions import Permissions

VARIABLE = "OPENCODE_CONFIG_CONTENT"
INSTRUCTIONS = "ACTIVECLI_OPENCODE_INSTRUCTIONS"
RUN_PROJECT_CODE = {"formatter": "formatters", "lsp": "language servers"}
"""Settings that make OpenCode run a project's own programs and scripts, such as `prettier.config.js`."""

NO_PROJECT = "OPENCODE_DISABLE_PROJECT_CONFIG"
_PRELOAD = "BUN_INSPECT_PRELOAD"
_LOOPBACK = "127.0.0.1", "localhost", "::1"
_NO_LIMIT = 2**31 - 1  # Milliseconds: the most that a timer takes.
_LONGEST_VARIABLE = 32_000 if sys.platform == "win32" else 131_000
# A project's configuration could add rules to an agent whose name it knew.
_SUFFIX = os.urandom(4).hex()
# OpenCode replaces `{env:...}` and `{file:...}` before it parses, so a brace that is only text is written as an escape.
_BRACE = f"<{os.urandom(8).hex()}>"


def agent_name(mode: Permissions) -> str:
    return f"activecli-{mode.value if mode in (Permissions.PLAN, Permissions.BYPASS) else 'ask'}-{_SUFFIX}"


def _permission_settings(setup: Setup, users: UserRules, project: Rules) -> Json:
    """The `permission` and the agents that hold a setup's mode, with the user's and the project's restrictions."""
    mode, tools = setup.permissions, [f"{TOOL_SERVER}_{name}" for name in setup.tools]
    own = users.top + users.on_agent
    if mode is None:
        top = rules.tables(rules.beyond(users.top), [project], tools)
        if top["*" + rules.OURS] == {"*": "allow"}:  # It would lift what OpenCode's own agents deny.
            del top["*" + rules.OURS]
        # An agent's own rules come after those at the top, and must lift neither the project's nor a check.
        lists = {name: rules.beyond(users.top + its, name) for name, its in users.subagents}
        lists[users.agent] = rules.beyond(own)
        held = {name: each for name, each in lists.items() if project or name != users.agent or users.on_agent}
        agents = {name: {"permission": rules.tables(each, [project], tools)} for name, each in held.items()}
        return {"permission": top, "agent": agents}
    modes = [mode] if mode is Permissions.BYPASS else [Permissions.PLAN, Permissions.ASK_BEFORE_EDIT]
    tables = {each: rules.tables(rules.of_mode(each), [own, project], tools) for each in modes}
    ours: Json = {agent_name(each): {"mode": "primary", "permission": table} for each, table in tables.items()}
    # Subagents get the tables that ask, as the mode can change within a process. In `plan` the verdict then denies.
    for name, its in ({rules.EXPLORER: ()} | dict(users.subagents)).items():
        base = rules.for_agent(rules.of_mode(modes[-1]), name)
        ours[name] = {"permission": rules.tables(base, [own, its, project], tools)}
    # The top level is for other subagents, and for a slash command that names another agent.
    return {"permission": tables[modes[-1]], "agent": ours}


def _checks_commands(setup: Setup, users: UserRules, project: Rules) -> bool:
    own = users.top + users.on_agent
    lists = rules.of_mode(setup.permissions) if setup.permissions else rules.beyond(own), own, project
    return any(rules.restrict(each, "bash") for each in lists)


class Configuration:
    """What is read for one launch, and the variables that come of it. Making one blocks."""

    def __init__(self, setup: Setup, environ: Mapping[str, str], given: Mapping[str, Any]) -> None:
        self._setup, self._environ, machine = setup, environ, setup.machine
        passed = stored.parse(environ.get(VARIABLE, ""))
        if passed is None:
            raise UnsupportedError(
                f"{VARIABLE} is not a JSON object, so nothing can be added to it. Correct or unset it."
            )
        self._passed = merge(_users_own(passed), _users_own(_wire.loads(_wire.dumps(given))))
        trusted = stored.project_folders(machine, setup.working_dir) if setup.trust_project else []
        self._stored = stored.users_config(machine, environ, self._passed, trusted)
        self.users: UserRules = setup.learned or stored.users_rules(self._stored, machine.home(environ))
        self.project = None if setup.trust_project else UntrustedProject(setup, environ, self.users)
        self.restrictions = self.project.restrictions if self.project else ()
        self._additions: Json = {}
        self.left_out: tuple[LeftOut, ...] = ()
        if project := self.project:
            if project.found and not notes.is_on(environ, NO_PROJECT):
                self._add_instructions(literally(project.instructions(self._stored)))
            if project.forbids_sharing:
                self._additions["share"] = "disabled"
            self._additions |= dict.fromkeys(RUN_PROJECT_CODE, False)
            enabled = [what for key, what in RUN_PROJECT_CODE.items() if self._stored.get(key) not in (None, False)]
            self.left_out = (*project.left_out, *(LeftOut(f"your {what}, which run its code") for what in enabled))

    def forced(self, what: str) -> UnsupportedError:
        """The error for a process that would run the code of a project that is not trusted."""
        return UnsupportedError(
            f"OpenCode's managed configuration turns on {what}, which run the code of a project that is "
            "not trusted. If you trust this one, pass trust_project=True."
        )

    def fits(self, users: UserRules) -> bool:
        """Whether the process would have been started alike, had these been known to be the user's rules. No I/O."""

        def outcome(users: UserRules) -> bytes:
            known = self._setup, users, self.restrictions
            agent = users.agent if self.project and self.project.found else ""  # The project may have rules for it.
            return _wire.dumps([_permission_settings(*known), _checks_commands(*known), agent])

        return outcome(users) == outcome(self.users)

    def for_session(self) -> dict[str, str | None]:
        """The variables of `opencode acp`."""
        setup = self._setup
        if setup.instructions:
            self._add_instructions([f"{{env:{INSTRUCTIONS}}}"])
        defaults: Json = {"experimental": {"continue_loop_on_deny": True}}  # Or a refused tool ends the turn.
        if setup.tools:
            # ACP adds the server itself, and cannot lift the limit of a minute on a call. An entry of its name can.
            defaults["mcp"] = {TOOL_SERVER: {"type": "local", "command": ["-"], "enabled": False, "timeout": _NO_LIMIT}}
        permissions = _permission_settings(setup, self.users, self.restrictions)
        config = merge(merge(defaults, self._passed), literally(permissions))
        return self._variables(
            config, announce=True, commandsAreChecked=_checks_commands(setup, self.users, self.restrictions)
        )

    def for_subcommand(self) -> dict[str, str | None]:
        """The variables of any other run, such as `opencode run`, whose requests the library does not answer."""
        config = self._passed
        if limits := rules.appended(self.users.top + self.users.on_agent, self.restrictions):
            config = merge(
                config, literally({"permission": limits, "agent": {self.users.agent: {"permission": limits}}})
            )
        return self._variables(config, unattended=True)

    def _add_instructions(self, entries: list[str]) -> None:
        files = self._additions.get("instructions", self._passed.get("instructions", []))
        if not isinstance(files, list):
            raise UnsupportedError("`instructions` in OpenCode's configuration must be a list of files. Correct it.")
        self._additions["instructions"] = [*files, *entries]

    def _variables(self, settings: Json, **guard: object) -> dict[str, str | None]:
        environ, project = self._environ, self.project
        text = _wire.dumps(settings | self._additions).decode().replace(_BRACE, r"\u007b")
        if len(text.encode()) > _LONGEST_VARIABLE:
            raise UnsupportedError(
                f"OpenCode's permission rules and `instructions` come to {len(text):,} characters, more than can be "
                "passed to it. Shorten those of the project, or your own."
            )
        if project is not None:
            guard |= {"root": project.root, "ownFolders": own_folders(self._setup.machine, environ)}
        guard_script, *_ = (
            self._setup.machine.shipped(os.path.join(os.path.dirname(__file__), name))
            for name in ("guard.js", "progress.js", "channel.js", "searches.js", "rules.js")
        )
        env: dict[str, str | None] = {
            VARIABLE: text,
            _PRELOAD: guard_script,
            "ACTIVECLI_OPENCODE_GUARD": _wire.dumps(guard).decode(),
            **_proxy_exemption(environ),
        }
        if project is None or project.found:
            env[NO_PROJECT] = None if project is None else "1"
        return env


def _users_own(config: Json) -> Json:
    """With each `permission` as a table, less the library's rules, which a program that OpenCode starts inherits."""
    if "permission" in config:
        own = rules.as_table(config["permission"])
        config["permission"] = {name: rule for name, rule in own.items() if not name.endswith(rules.OURS)}
    for agent in as_object(config.get("agent")).values():
        _users_own(as_object(agent))
    return config


def literally(value: Any) -> Any:
    """A copy in which OpenCode will substitute nothing."""
    if isinstance(value, dict):
        return {literally(key): literally(item) for key, item in value.items()}
    return list(map(literally, value)) if isinstance(value, list) else value.replace("{", _BRACE)


def _proxy_exemption(environ: Mapping[str, str]) -> dict[str, str]:
    """OpenCode calls its own server, with its password, and would do that through the user's proxy."""
    if not any(value and name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name, value in environ.items()):
        return {}
    exempt = {}
    for name, other in ("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY"):
        own = environ.get(name) or environ.get(other) or ""
        hosts = [host for part in own.split(",") if (host := part.strip())]
        exempt[name] = "*" if hosts == ["*"] else ",".join(dict.fromkeys([*hosts, *_LOOPBACK]))
    return exempt
