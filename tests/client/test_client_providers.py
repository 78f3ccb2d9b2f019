"""`Client`'s own methods on the real Codex, Gemini CLI and OpenCode."""

import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from activecli import Client, Codex, LoginSession, RawCommand, UnsupportedError
from activecli._providers.codex.toolkit import CodexToolkit
from tests.support.agents import vault

SERVER = vault()["vault"]["args"][0]


def statuses(client):
    return {server.name: (server.status, server.transport, server.target) for server in client.mcp_servers()}


def test_codex(real_cli, agent_script, project):
    provider = agent_script.provider(Codex(real_cli("codex"), env={"BROWSER": "true"}))
    client = Client(provider, working_dir=project, timeout=60)
    assert client.check_version("0.100").major == 0
    assert not client.auth_status()
    client.execute(RawCommand("login", "--with-api-key", stdin="sk-dummy-0123456789"))
    status = client.auth_status()
    assert (status.logged_in, status.auth_method) == (True, "api_key")

    client.execute(RawCommand("mcp", "add", "vault", "--env", "A=b", "--", sys.executable, SERVER, "a b"))
    [server] = client.mcp_servers()
    assert (server.name, server.status, server.args, server.env) == (
        "vault",
        "not-checked",
        (SERVER, "a b"),
        {"A": "b"},
    )
    with pytest.raises(UnsupportedError, match="no subcommand 'featuers'"):
        client.execute(RawCommand("featuers"))
    assert client.execute(RawCommand("logout")).success

    if sys.platform == "linux":  # Elsewhere a browser would open.
        socket.create_server(("127.0.0.1", 1455)).close()  # Codex would cancel a login that already has its port.
        with client.login() as login:
            assert "/oauth/authorize?" in login.url
            with pytest.raises(UnsupportedError, match="takes no code"):
                login.submit_code("abc")


class Issuer(BaseHTTPRequestHandler):
    """Hands out a device code that nobody ever enters."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = json.dumps({"device_auth_id": "id", "user_code": "ABCD-12345", "interval": "1"}).encode()
        self.send_response(200 if self.path.endswith("usercode") else 403)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_codex_shows_a_device_code(real_cli, agent_script, project):
    client = Client(agent_script.provider(Codex(real_cli("codex"))), working_dir=project, timeout=60)
    with HTTPServer(("127.0.0.1", 0), Issuer) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url, usual = f"http://127.0.0.1:{server.server_port}", CodexToolkit().login({"device_auth": True})
        try:
            with LoginSession(client, type(usual)("login", [*usual.to_argv(), "--experimental_issuer", url])) as login:
                assert (login.url, login.user_code) == (f"{url}/codex/device", "ABCD-12345")
        finally:
            server.shutdown()


@pytest.mark.thorough
def test_gemini(gemini, project):
    provider = gemini.replace(env={**gemini.env, "GEMINI_CLI_TRUST_WORKSPACE": "true"})
    client = Client(provider, working_dir=project, timeout=90)
    servers = {"my vault": {"command": sys.executable, "args": [SERVER]}, "broken": {"command": "absent"}}
    (project / ".gemini").mkdir()
    (project / ".gemini/settings.json").write_text(json.dumps({"mcpServers": servers}))
    assert statuses(client) == {
        "my vault": ("connected", "stdio", f"{sys.executable} {SERVER}"),
        "broken": ("failed", "stdio", "absent"),
    }
    assert client.check_version("0.1").major == 0
    with pytest.raises(UnsupportedError, match="no subcommand"):
        client.execute(RawCommand("docter"))
    for method in client.auth_status, client.login:
        with pytest.raises(UnsupportedError, match="gemini has no command"):
            method()


@pytest.mark.thorough
def test_opencode(opencode, project):
    client = Client(opencode, working_dir=project, timeout=90, trust_project=True)
    servers = {
        "my vault": {"type": "local", "command": [sys.executable, SERVER]},
        "broken": {"type": "local", "command": ["absent"]},
        "off": {"type": "local", "command": ["absent"], "enabled": False},
    }
    (project / "opencode.json").write_text(json.dumps({"mcp": servers}))
    assert statuses(client) == {
        "my vault": ("connected", "stdio", f"{sys.executable} {SERVER}"),
        "broken": ("failed", "stdio", "absent"),
        "off": ("disabled", "stdio", "absent"),
    }
    assert client.check_version("1.0").major == 1
    Path(opencode.env["HOME"], ".local/share/opencode/auth.json").write_text('{"openai": {"type": "api", "key": "x"}}')
    status = client.auth_status()
    assert (status.logged_in, status.api_provider, status.auth_method) == (True, "OpenAI", "api")
    with pytest.raises(UnsupportedError, match="interactive=True"):
        client.login()


@pytest.mark.thorough
def test_opencode_2(opencode2, project):
    client = Client(opencode2, working_dir=project, timeout=90, trust_project=True)
    servers = {
        "broken": {"type": "local", "command": ["absent"]},
        "off": {"type": "local", "command": ["absent"], "enabled": False},
    }
    (project / "opencode.json").write_text(json.dumps({"mcp": servers}))
    client.execute(RawCommand("mcp", "add", "vault", "--global", "--", sys.executable, SERVER))
    listed = {server.name: (server.status, bool(server.detail)) for server in client.mcp_servers()}
    assert listed == {"vault": ("connected", False), "broken": ("failed", True), "off": ("disabled", False)}
    assert client.check_version("2.0").major == 2
    assert not client.auth_status()
    keyed = Client(opencode2.replace(env={**opencode2.env, "OPENAI_API_KEY": "dummy"}), working_dir=project, timeout=90)
    status = keyed.auth_status()
    assert (status.logged_in, status.api_provider, status.auth_method) == (True, "OpenAI", "environment")
    with pytest.raises(UnsupportedError, match="interactive=True"):
        client.login()
