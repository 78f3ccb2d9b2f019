"""Live state and forms over HTTP, in the example service on real CLIs."""

import runpy
import socket
import threading
from datetime import UTC, datetime, timedelta

import httpx
import pytest
import uvicorn

from activecli._providers import resolve
from activecli.integrations.web import Conversations, Reply
from activecli.testing import edit, form, quota, run, say, subagent, todos
from tests.integrations.test_web import EXAMPLES, begin, listening, read_until
from tests.support.twins import Tools

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "nights": {"type": "integer", "minimum": 1}},
    "required": ["city"],
}


@pytest.fixture
def client(request, real_cli, agent_script, project, monkeypatch):
    """The example, on the CLI that the parameter names, with to-dos, a subscription and a server of forms."""
    cli = resolve(request.param).replace(binary=real_cli(request.param), todos=True, kill_grace=10)
    provider = agent_script.provider(cli, subscription=True)

    def scripted(name, **options):
        return Conversations(provider, working_dir=project, mcp_servers=agent_script.mcp_servers, **options)

    monkeypatch.setattr("activecli.integrations.web.Conversations", scripted)
    monkeypatch.delenv("STORE", raising=False)
    example = runpy.run_path(str(EXAMPLES / "web_service.py"))
    server = uvicorn.Server(uvicorn.Config(example["app"], log_config=None, ws="none", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, headers = f"http://127.0.0.1:{listener.getsockname()[1]}", {"Authorization": f"Bearer {example['TOKEN']}"}
        serving = threading.Thread(target=server.run, args=([listener],))
        serving.start()
        try:
            Tools.until(lambda: server.started)
            with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            serving.join()
            example["store"].close()


def approve_until(client, chat, kind, seen):
    with listening(client, chat, seen and seen[-1]["seq"]) as events:
        for event in events:
            seen.append(event)
            if event["type"] == kind:
                return event
            assert event["type"] not in ("result", "turn_failed"), event
            if event["type"] == "permission_request":
                client.post(f"{chat}/requests/{event['request_id']}", json={"action": "approve"})
    raise AssertionError(f"the stream ended before a {kind}")


@pytest.mark.parametrize("client", ["claude", pytest.param("codex", marks=pytest.mark.thorough)], indirect=True)
def test_live_state_is_streamed_and_kept_and_a_form_is_filled_in(client, agent_script, project):
    (project / "a.txt").write_text("old\n")
    agent_script.add(quota(0.25, 0.5), todos({"Book": "in-progress"}), edit(project / "a.txt", "old\n", "new\n"))
    agent_script.add(form("Where to?", SCHEMA), say("Booked."))
    chat, seen = begin(client), []
    assert [client.get(chat).json()[name] for name in ("context", "quota", "todos")] == [None] * 3

    client.post(f"{chat}/messages", json={"text": "Go"})
    request = approve_until(client, chat, "form", seen)
    assert (request["server"], request["message"], request["schema"]["required"]) == ("forms", "Where to?", ["city"])
    where = f"{chat}/requests/{request['request_id']}"
    for body, cause in (
        ({"action": "approve"}, "'submit', with values"),
        ({"action": "submit"}, "'submit', with values"),
        ({"action": "submit", "values": {}}, "'city' is a required"),
        ({"action": "submit", "values": {"city": "Oslo", "nights": 0}}, "the field 'nights'"),
        ({"action": "submit", "values": {"city": "Oslo", "town": "Oslo"}}, "no field 'town'"),
    ):
        refusal = client.post(where, json=body)
        assert (refusal.status_code, cause in refusal.text, "Oslo" in refusal.text) == (422, True, False)
    assert client.get(chat).json()["pending_requests"] == [request]
    filled = {"action": "submit", "values": {"city": "Oslo", "nights": 2}}
    assert [client.post(where, json=filled).status_code for _ in range(2)] == [204, 409]
    read_until(client, chat, "result", seen)
    assert "Oslo" in "".join(agent_script.requests[-1].tool_results)

    state, last = client.get(chat).json(), {event["type"]: event for event in seen}
    assert state["todos"] == last["todo"]["items"] == [{"text": "Book", "status": "in-progress"}]
    assert state["context"] == {name: last["context"][name] for name in ("used", "window")}
    assert state["quota"] == last["quota"]["windows"]
    assert {window["name"]: window["used"] for window in state["quota"]} == {"five_hour": 0.25, "seven_day": 0.5}
    soonest = min(datetime.fromisoformat(window["resets_at"]) for window in state["quota"])
    assert timedelta(minutes=50) < soonest - datetime.now(UTC) < timedelta(minutes=61)
    assert any("-old\n+new\n" in (event["diff"] or "") for event in seen if event["type"] == "permission_request")

    assert client.post(f"{chat}/compact").json()["status"] == "completed"
    read_until(client, chat, "result", seen)
    assert [event["stage"] for event in seen if event["type"] == "compaction"] == ["started", "ended"]


@pytest.mark.thorough
@pytest.mark.parametrize("client", ["claude", "codex"], indirect=True)
def test_output_and_subagents_are_streamed(client, agent_script, project):
    agent_script.add(run("sleep 1; echo '<b>'; until [ -e seen ]; do sleep 0.1; done"), subagent("count", "Counts"))
    chat, seen = begin(client), []
    client.post(f"{chat}/messages", json={"text": "Go"})
    assert approve_until(client, chat, "tool_output", seen)["text"] == "<b>\n"
    (project / "seen").touch()
    assert approve_until(client, chat, "subagent", seen)["stage"] == "started"


def test_a_reply_keeps_its_values_out_of_its_repr():
    assert "hunter2" not in repr(Reply("submit", values={"password": "hunter2"}))
