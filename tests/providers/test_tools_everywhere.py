"""MCP servers over HTTP, the host's programs, and Python tools across a change of provider, on the real CLIs."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from activecli import Command
from activecli._providers import BUILT_IN, resolve
from activecli.testing import run, say, tool
from activecli.testing._conformance import vault_server
from tests.support.agents import approve, reveal

pytestmark = pytest.mark.thorough


class Vault(BaseHTTPRequestHandler):
    """The server of `vault_server.py`, whose token is the request's X-Token header."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        result = vault_server.answer(request)
        if request["method"] == "tools/call":
            result["content"][0]["text"] = self.headers["x-token"].upper()
        reply = {"jsonrpc": "2.0", "id": request.get("id"), "result": result}
        body = json.dumps(reply).encode() if "id" in request else b""
        self.send_response(200 if body else 202)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send_error(405)

    def log_message(self, *args):
        pass


@pytest.fixture
def vault_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Vault) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.05,))
        thread.start()
        yield f"http://127.0.0.1:{server.server_port}/mcp"
        server.shutdown()
        thread.join()


@pytest.fixture
def scripted(real_cli, agent_script):
    return lambda name: agent_script.provider(resolve(name).replace(binary=real_cli(name)))


@pytest.mark.parametrize("name", BUILT_IN)
def test_an_http_server_gets_its_headers_and_its_tool_is_asked_about(scripted, name, vault_url, agent_script, project):
    asked = []

    def decide(event):
        asked.append(event.name)
        approve(event)

    agent_script.add(reveal, say("done"))
    servers = {"vault": {"url": vault_url, "headers": {"X-Token": "heron"}}}
    options = {"mcp_servers": servers, "permissions": "ask-before-edit", "on_permission": decide}
    with Command.open(scripted(name), working_dir=project, **options) as command:
        (call,) = command.ask("go", timeout=60).tool_calls
    assert ("HERON" in call.output, asked) == (True, [call.name])


def test_python_tools_follow_the_conversation_to_each_provider_and_back(scripted, agent_script, project):
    def orders__find(number: int) -> str:
        return f"order-{number}"

    names = [*BUILT_IN, "codex", "gemini"]
    options = {"tools": [orders__find], "permissions": "dont-ask", "trust_project": True}
    with Command.open(scripted(names[0]), working_dir=project, **options) as command:
        for number, name in enumerate(names):
            agent_script.add(tool("orders__find", number=number), say("found"))
            (call,) = command.set_provider(scripted(name)).ask("find it", timeout=60).tool_calls
            assert (name, call.name, call.input) == (name, "orders__find", {"number": number})
            assert f"order-{number}" in call.output
            assert f"order-{number}" in agent_script.requests[-1].tool_results[0]


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_command_finds_a_program_on_the_hosts_path(scripted, name, agent_script, project, tmp_path):
    (venv := tmp_path / "venv").mkdir()
    (venv / "only-in-the-venv").write_text("#!/bin/sh\ntouch found\n")
    (venv / "only-in-the-venv").chmod(0o755)
    provider = scripted(name)
    provider = provider.replace(env={**provider.env, "PATH": f"{venv}:{provider.env['PATH']}"})
    agent_script.add(run("only-in-the-venv"), say("Done."))

    with Command.open(provider, working_dir=project, permissions="ask-before-edit", on_permission=approve) as command:
        command.ask("Run it")

    assert (project / "found").exists()
