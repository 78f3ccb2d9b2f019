"""How a private server of OpenCode 2 is started. This blocks.

OpenCode is given no rules. The plugin has the library decide whatever the user's own rules do not deny.
"""

from __future__ import annotations

import os
from binascii import b2a_base64
from collections.abc import Mapping
from typing import Any

from activecli import _wire
from activecli._checks import merge
from activecli._providers.acp.opencode import config, stored
from activecli.adapter import Files, Json, Launch, PrivateFile, Setup, as_object, as_text

SERVE = "serve", "--stdio", "--port", "0"
"""It names its port on stdout, and exits when its stdin ends."""
_ACTIONS = {"bash": "shell", "task": "subagent"}


class Password:
    """Of one server. It is the first line of the server's stdin, and so is in no argument and no variable."""

    def __init__(self) -> None:
        secret = os.urandom(24).hex()
        self.frame = {"password": secret}
        self.authorization = "Basic " + b2a_base64(f"opencode:{secret}".encode(), newline=False).decode()


def port_of(frame: object) -> int | None:
    """From the line in which the server says that it listens."""
    port = as_text(as_object(frame).get("url")).rpartition(":")[2]
    return int(port) if port.isdecimal() else None


def _has_settings(machine: Files, path: str) -> bool:
    try:
        return "{" in stored.read(machine, path)
    except ValueError:
        return True


class Configuration(config.Configuration):
    def __init__(self, setup: Setup, environ: Mapping[str, str], given: Mapping[str, Any]) -> None:
        super().__init__(setup, environ, given)
        self.directory = setup.machine.realpath(setup.working_dir)
        self._additions.pop("lsp", None)  # It has no language servers.
        machine, home = setup.machine, setup.machine.home(environ)
        settings = environ.get("OPENCODE_CONFIG_DIR") or stored.user_folders(machine, environ)[0]
        data = os.path.join(environ.get("XDG_DATA_HOME") or os.path.join(home, ".local", "share"), "opencode")
        self.own_folders = [
            *(os.path.join(data, name) for name in ("tool-output", "shell")),
            *(os.path.join(settings, name) for name in ("skill", "skills")),
            *(os.path.join(home, name, "skills") for name in (".agents", ".claude")),
            os.path.join(environ.get("TMPDIR") or "/tmp", "opencode"),
        ]
        """Where it keeps long outputs, skills and the model's temporary files."""
        trusted = stored.project_folders(machine, setup.working_dir) if setup.trust_project else []
        paths = *stored.files_in(settings), *stored.project_files(trusted)
        self.settings_files = {path: machine.realpath(path) for path in paths if _has_settings(machine, path)}
        """Those that it has to load, with their real paths."""

    def launch(self) -> Launch:
        setup, extra = self._setup, dict[str, PrivateFile]()
        if setup.instructions:
            self._add_instructions([f"{{env:{config.INSTRUCTIONS}}}"])
            extra[config.INSTRUCTIONS] = PrivateFile("instructions.md", _wire.scrub(setup.instructions).encode())
        plugin = setup.machine.shipped(os.path.join(os.path.dirname(__file__), "plugin", "index.js"))
        theirs = self._passed.get("plugins")
        plugins = [*(theirs if isinstance(theirs, list) else ()), config.literally(os.path.dirname(plugin))]
        restored = {config.VARIABLE: self._environ.get(config.VARIABLE)}
        env = self._for_server({"plugins": plugins}, directory=self.directory, restored=restored)
        return Launch([*SERVE], {**env, **extra}, self.left_out, findings=self)

    def for_subcommand(self) -> dict[str, str | None]:
        limits = [
            {"action": _ACTIONS.get(rule.permission, rule.permission), "resource": rule.pattern, "effect": "deny"}
            for rule in self.restrictions
            if rule.action != "allow"
        ]
        theirs = self._passed.get("permissions")
        listed = [*(theirs if isinstance(theirs, list) else ()), *config.literally(limits)]
        added = {"permissions": listed, "agents": {self.users.agent: {"permissions": config.literally(limits)}}}
        settings = merge(self._passed, added) if limits else self._passed
        return self._variables(settings, listsServers=True, unattended=True)

    def for_store(self) -> dict[str, str | None]:
        return self._for_server({})

    def _for_server(self, settings: Json, **guard: object) -> dict[str, str | None]:
        # Any server runs the user's scheduled prompts. This setting replaces theirs as a whole.
        if (experiments := as_object(self._stored.get("experimental"))).get("schedules"):
            settings["experimental"] = experiments | {"schedules": False}
        return self._variables(self._passed | settings, channel=True, **guard)

    def _variables(self, settings: Json, **guard: object) -> dict[str, str | None]:
        # It would outrank the switch that both versions know.
        env = super()._variables(settings, **guard) | {"OPENCODE_CONFIG_PROJECT_DISABLE": None}
        return env if self.project is None else env | {config.NO_PROJECT: "1"}
