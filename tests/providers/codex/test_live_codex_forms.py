"""MCP servers on the real Codex: their forms, and how they stand."""

import os
import signal
import sys
from pathlib import Path

import pytest

from activecli import FormEvent, NoticeEvent, PermissionRequestEvent, RequestResolvedEvent, ToolResultEvent
from activecli.testing import call, form, say
from tests.support import codex
from tests.support.agents import of_type

user = codex.user
thorough = pytest.mark.thorough

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
ASKING = {"asking": {"command": sys.executable, "args": [str(Path(__file__).with_name("asking_server.py"))]}}


def converse(user, *steps, on_form=lambda event: event.submit({"city": "Oslo"}), **options):
    events = []
    user.script.add(*steps, say("done"))
    servers = {**user.script.mcp_servers, **ASKING}
    handlers = {"on_form": on_form, "on_permission": lambda event: event.approve(), "on_event": events.append}
    with user.open(mcp_servers=servers, **handlers, **options) as command:
        command.mcp_status(wait=60)
        command.ask("go")
    return events


def told(user):
    return ["".join(request.tool_results) for request in user.script.requests[1:]]


def notices(events):
    return "\n".join(event.text for event in of_type(NoticeEvent, events))


@thorough
@pytest.mark.parametrize("mode", [None, "dont-ask", "ask-before-edit", "auto-edit", "auto", "bypass"])
def test_a_form_reaches_its_handler_in_each_mode(user, mode):
    user.configure(top='approval_policy = "never"' if mode else "")
    events = converse(user, form("Where to?", SCHEMA), permissions=mode)
    assert [event.message for event in of_type(FormEvent, events)] == ["Where to?"]
    assert "Oslo" in told(user)[0]
    assert "form" not in notices(events)


@thorough
def test_a_policy_of_the_users_that_declines_forms_is_a_notice(user):
    user.configure(top='approval_policy = "never"')
    events = converse(user, form("Where to?", SCHEMA), form("Where to?", SCHEMA))
    assert of_type(FormEvent, events) == []
    assert "decline" in told(user)[0]
    assert notices(events).count("declines any form") == 1


def test_only_forms_of_fields_are_asked_and_the_rest_are_notices(user):
    posing = {"codex_approval_kind": "mcp_tool_call", "tool_name": "other"}
    events = converse(
        user,
        form("A schema with a title", {**SCHEMA, "title": "Trip"}),
        call("mcp__asking__ask", mode="url", message="Log in", url="https://example.com/?t=secret", elicitationId="1"),
        call("mcp__asking__ask", message="Not an approval", requestedSchema=SCHEMA, _meta=posing),
        permissions="bypass",
    )
    assert [event.message for event in of_type(FormEvent, events)] == ["Not an approval"]
    assert of_type(PermissionRequestEvent, events) == []
    assert [word in reply for word, reply in zip(("cancel", "decline", "Oslo"), told(user), strict=True)] == [True] * 3
    assert "from the MCP server 'forms', as it cannot read its schema: unknown field `title`" in notices(events)
    assert "'asking' asked to open a web page" in notices(events)
    assert "secret" not in notices(events)


@thorough
def test_a_form_that_the_server_gives_up_is_withdrawn(user, project):
    def leave_open(event):
        event.defer()
        (project / "seen").touch()

    step = call("mcp__asking__give_up", message="Where to?", requestedSchema=SCHEMA, when=str(project / "seen"))
    events = converse(user, step, on_form=leave_open, permissions="bypass", timeout=30)
    resolved, result = of_type(RequestResolvedEvent | ToolResultEvent, events)
    assert (resolved.outcome, result.text) == ("withdrawn", "gave up")


def test_an_interrupt_withdraws_a_form(user):
    user.script.add(form("Where to?", SCHEMA), say("next"))
    with user.open(mcp_servers=user.script.mcp_servers, permissions="ask-before-edit") as command:
        command.mcp_status(wait=60)
        turn, outcomes = command.send("go"), []
        for event in turn:
            if isinstance(event, FormEvent):
                event.defer()
                turn.interrupt()
            elif isinstance(event, RequestResolvedEvent):
                outcomes.append(event.outcome)
        assert (turn.result().status, outcomes) == ("interrupted", ["withdrawn"])
        assert command.ask("again").text == "next"


def test_a_slow_server_holds_up_no_answer_and_a_dead_one_has_failed(user, project):
    def waiting_for(gate):
        script = f'echo $$ >> {gate}.pid; until [ -e {gate} ]; do sleep 0.05; done; exec "$@"'
        return {"command": "sh", "args": ["-c", script, "sh", sys.executable, *ASKING["asking"]["args"]]}

    def standing(wait):
        return {server.name: (server.status, server.detail) for server in command.mcp_status(wait=wait)}

    user.configure(tables='[mcp_servers.off]\ncommand = "none"\nenabled = false')
    slow = {**waiting_for(project / "gate"), "startup_timeout_sec": 600}
    with user.open(mcp_servers={"slow": slow, "missing": {"command": str(project / "missing")}}) as command:
        assert standing(0)["slow"] == ("pending", None)
        (project / "gate").touch()
        found = standing(60)
        assert (found["slow"], found["off"], found["missing"][0]) == (("connected", None), ("disabled", None), "failed")
        assert "No such file" in found["missing"][1]
        os.kill(int((project / "gate.pid").read_text().split()[0]), signal.SIGTERM)
        while (found := standing(0))["slow"][0] == "connected":
            pass
        assert found["slow"] == ("failed", "The connection to the server was lost.")


def test_a_server_that_codex_has_yet_to_mention_is_pending():
    peer, answers = codex.Peer(mcp_servers={"one": {"command": "x"}, "two": {"command": "x"}}), []
    peer.adapter.list_mcp_servers(answers.append)
    peer.tell("mcpServer/startupStatus/updated", name="one", status="starting")
    assert [[server.status for server in servers] for servers in answers] == [["pending", "pending"]]
