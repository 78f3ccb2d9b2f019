"""What `Client`'s own methods run on Codex."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from activecli import _checks, _wire
from activecli._wire import as_object, as_objects, as_text
from activecli.adapter import Launch, Setup
from activecli.provider import Provider
from activecli.status import AuthStatus, McpServer, McpStatus, Version
from activecli.subcommand import CommandOutput, Subcommand
from activecli.toolkit import Fixed, Login, Probe, Toolkit, find_json, plain


class _AuthStatus(Fixed[AuthStatus]):
    words = "login status"

    def accepts(self, output: CommandOutput) -> bool:
        return output.exit_code in (0, 1)  # 1 when logged out

    def parse(self, output: CommandOutput) -> AuthStatus:
        text = plain(f"{output.stdout}\n{output.stderr}")
        if re.search(r"(?m)^Not logged in", text):
            return AuthStatus(logged_in=False)
        # A part of the key follows the dash.
        said = re.search(r"(?m)^(?:Logged in using (?:an? )?(.+?)|(.+?) configured)(?: - .*)?$", text)
        if said is None or not output.success:
            raise ValueError("it does not say whether anyone is logged in")
        return AuthStatus(logged_in=True, auth_method=(said[1] or said[2]).lower().replace(" ", "_"))


class _McpList(Fixed[list[McpServer]]):
    words = "mcp list --json"

    def parse(self, output: CommandOutput) -> list[McpServer]:
        return [_server(entry) for entry in as_objects(find_json(output.stdout, list))]


def _server(entry: dict[str, Any]) -> McpServer:
    transport = as_object(entry.get("transport"))
    command, url, args = as_text(transport.get("command")), as_text(transport.get("url")), transport.get("args")
    args = tuple(map(as_text, args)) if isinstance(args, list) else ()
    status: McpStatus = "needs-auth" if entry.get("auth_status") == "not_logged_in" else "not-checked"
    return McpServer(
        name=as_text(entry.get("name")),
        status="disabled" if entry.get("enabled") is False else status,
        detail=as_text(entry.get("disabled_reason")) or None,
        transport=as_text(transport.get("type")).removeprefix("streamable_") or None,
        target=url or " ".join((command, *args)),
        command=command or None,
        args=args,
        url=url or None,
        env=as_object(transport.get("env")),
        headers=as_object(transport.get("http_headers")),
        raw=_wire.dumps(entry).decode(),
    )


class _DeviceLogin(Login):
    def find(self, text: str) -> tuple[str, str | None] | None:
        match = re.search(r"(?s)(https?://\S+/device\S*)\s.*?one-time code[^\n]*\n\s*(\S+)\s", plain(text))
        return (match[1], match[2]) if match else None


class _BrowserLogin(Login):
    _not_in_a_place = "your browser cannot reach its port there. Pass device_auth=True"


def _login(*, device_auth: bool = False) -> Login:
    if _checks.boolean("device_auth", device_auth):
        return _DeviceLogin("login", ["login", "--device-auth"])
    return _BrowserLogin("login", ["login"])


class CodexToolkit(Toolkit):
    tested = Version(0, 161, 0), Version(0, 177, 999)

    def launch(self, provider: Provider, launch: Launch, setup: Setup, environ: Mapping[str, str]) -> Launch:
        from activecli._providers.codex.project import Project, trust_setting

        project = Project(setup, environ, {})
        decided = ("-c", trust_setting(setup)) if setup.trust_project is not None and project.has_settings() else ()
        safe = project.launch(decided)
        return Launch([*safe.args, *launch.args], {**launch.env, **safe.env}, safe.left_out, launch.notices)

    def auth_status(self) -> Subcommand[AuthStatus]:
        return _AuthStatus()

    def mcp_servers(self) -> Subcommand[list[McpServer]]:
        return _McpList()

    def login(self, options: Mapping[str, Any]) -> Login:
        return _login(**options)

    def probe(self, word: str, global_args: tuple[str, ...]) -> Subcommand[bool] | None:
        if word in ("login", "mcp", "help") and not global_args:
            return None
        return Probe(word, lambda text: not re.search(r"Usage: \S+ \[OPTIONS\] \[PROMPT\]", plain(text)))
