"""The example service under uvicorn on loopback, and the parts that it is made of."""

import json
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from itertools import chain

import anyio
import httpx
import psutil
import pytest
from starlette.exceptions import HTTPException
from starlette.requests import Request

from activecli import Command, Todo, TodoEvent, ToolOutputEvent
from activecli._command import queues
from activecli.integrations.web import Conversations, event_stream, snapshot
from activecli.testing import call, hang, say, write
from tests.cli.test_cli import installed
from tests.command.test_live_state import Plays
from tests.support import ROOT
from tests.support.hosts import argv_of
from tests.support.leaks import is_running

EXAMPLES = ROOT / "examples"


@pytest.fixture
def start_service(agent_script, project, tmp_path):
    argv = [sys.executable, "-m", "uvicorn", "web_service:app", "--app-dir", EXAMPLES, "--port", "0", "--no-access-log"]
    env = installed(tmp_path / "bin", agent_script.provider())
    env |= {"STORE": str(tmp_path / "store"), "ACTIVECLI_STATE_DIR": str(tmp_path / "state")}
    argv += "--timeout-graceful-shutdown", "1"
    return partial(running, argv, project, env)


@pytest.fixture
def service(start_service):
    with start_service() as started:
        yield started


@contextmanager
def running(argv, project, env):
    """Leaving the block kills the service."""
    with subprocess.Popen(argv, cwd=project, env=env, stderr=subprocess.PIPE, text=True) as server:
        try:
            token = next(found[1] for line in server.stderr if (found := re.search(r"Bearer (\S+)", line)))
            headers = {"Authorization": f"Bearer {token}"}
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
            with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=30) as client:
                yield server, client
        finally:
            server.kill()


@contextmanager
def listening(client, chat, after=None):
    """Leaving the block drops the connection."""
    with client.stream("GET", f"{chat}/events", headers={"Last-Event-ID": str(after)} if after else {}) as response:
        assert response.headers["content-type"].startswith("text/event-stream")

        def events():
            for line in response.iter_lines():
                if line.startswith("id: "):
                    seq = int(line[4:])
                elif line.startswith("data: "):
                    event = json.loads(line[6:])
                    assert event["seq"] == seq
                    yield event

        yield events()


def read_until(client, chat, kind, seen):
    """Connect, carry on from the last event seen, and drop the connection at the first of this kind."""
    with listening(client, chat, seen and seen[-1]["seq"]) as events:
        for event in events:
            seen.append(event)
            if event["type"] == kind:
                return event
    raise AssertionError(f"the stream ended before a {kind}")


def begin(client):
    return "/conversations/" + client.post("/conversations").json()["id"]


def test_a_client_that_drops_mid_turn_and_mid_approval_misses_nothing(service, agent_script, project):
    _, client = service
    dropped = threading.Event()
    question = {"question": "Which?", "header": "Pick", "options": [{"label": "A"}, {"label": "B"}]}
    agent_script.add(
        [say("Let me look."), call("Read", file_path="missing")],
        lambda request: dropped.wait(30) and write("a.txt", "approved"),
        write("b.txt", "denied"),
        call("AskUserQuestion", questions=[question]),
        say("Two\n\nlines."),
    )
    chat, other, seen = begin(client), begin(client), []

    def reply(request, where=chat, **body):
        return client.post(f"{where}/requests/{request['request_id']}", json=body).status_code

    assert client.post(f"{chat}/messages", json={"text": "Call it Heron"}).status_code == 202
    read_until(client, chat, "text_delta", seen)
    busy = client.post(f"{chat}/messages", json={"text": "Again"})
    assert (busy.status_code, busy.json()["error"]) == (409, "TurnInFlightError")
    dropped.set()

    request = read_until(client, chat, "permission_request", seen)
    state = client.get(chat).json()
    assert (state["running"], state["pending_requests"], state["seq"]) == (True, [request], request["seq"])
    assert reply(request, other, action="approve") == 409
    assert reply(request, action="answer") == reply(request, action="maybe") == 422
    # Whoever sends a changed input has not approved the call as it stands.
    assert reply(request, action="approve", input={"file_path": "b.txt"}) == 422
    assert not (project / "a.txt").exists()
    assert [reply(request, action="approve"), reply(request, action="deny")] == [204, 409]

    assert reply(read_until(client, chat, "permission_request", seen), action="deny", message="Not that one") == 204
    request = read_until(client, chat, "question", seen)
    assert reply(request, action="approve") == reply(request, action="answer", answers={"What?": "B"}) == 422
    assert reply(request, action="answer", answers={"Which?": "B"}) == 204
    assert read_until(client, chat, "result", seen)["result"]["text"] == "Two\n\nlines."
    assert [path.name for path in project.iterdir()] == ["a.txt"]

    client.post(f"{chat}/messages", json={"text": "What is it called?"})
    read_until(client, chat, "result", seen)
    assert all(text in agent_script.requests[-1].transcript for text in ("Heron", "Not that one"))
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert [turn["message"] for turn in client.get(chat).json()["history"]] == ["Call it Heron", "What is it called?"]

    assert client.post(f"{chat}/messages", json={"text": " "}).status_code == 422
    assert client.get(f"{chat}/events?after=-1").status_code == 422
    with listening(client, chat) as events:
        assert client.delete(chat).status_code == 204
        assert list(events) == seen
    assert client.get(chat).status_code == 404


def test_an_interrupt_withdraws_the_request_and_shutdown_leaves_no_process(service, agent_script):
    server, client = service
    agent_script.add(write("a.txt", "a"), hang("Thinking"))
    chat, seen = begin(client), []
    client.post(f"{chat}/messages", json={"text": "Write"})
    request = read_until(client, chat, "permission_request", seen)
    assert client.post(f"{chat}/interrupt").status_code == 204
    assert read_until(client, chat, "request_resolved", seen)["outcome"] == "withdrawn"
    assert client.post(f"{chat}/requests/{request['request_id']}", json={"action": "approve"}).status_code == 409

    client.post(f"{chat}/messages", json={"text": "Think"})
    read_until(client, chat, "text_delta", seen)
    (agent,) = [child.pid for child in psutil.Process(server.pid).children() if "stream-json" in argv_of(child)]
    with listening(client, chat):
        server.terminate()
        server.wait(30)
    assert "Application shutdown complete" in server.stderr.read()
    assert not is_running(agent)


async def test_an_idle_process_is_stopped_and_its_conversation_resumes(agent_script, project):
    agent_script.add(say("Noted.", delay=0.2))
    conversations = Conversations(agent_script.provider(), working_dir=project, limit=1, stop_after=0.05)
    async with conversations.lifespan():
        command = conversations[conversations.open()]
        with pytest.raises(HTTPException, match="503"):
            conversations.open()
        assert (await command.ask("Call it Heron")).status == "completed"
        while command.pid:
            await anyio.sleep(0.01)
        await command.ask("What is it called?")
    assert "Heron" in agent_script.requests[-1].transcript
    assert (command.pid, len(conversations)) == (None, 0)


async def test_a_client_that_stalls_during_a_flood_is_sent_a_bounded_part_and_catches_up(monkeypatch):
    monkeypatch.setattr(queues, "REPLAY_BYTES", 2_000)  # of the CLI's lines, which here have 3 bytes for each event
    plays = Plays()
    flood = (ToolOutputEvent(id="call", text="x" * 10_000) for _ in range(3000))
    plays.turns.append(lambda adapter: chain([TodoEvent(items=(Todo(text="Early"),))], flood))
    conversations = Conversations(plays.provider())
    async with conversations.lifespan():
        command = conversations[key := conversations.open()]
        body = event_stream(command, Request({"type": "http", "headers": [], "query_string": b""})).body_iterator
        await anext(body)
        await command.ask("Go")
        assert snapshot(command)["todos"] == [{"text": "Early", "status": "pending"}]
        await conversations.close(key)
        pieces = [piece async for piece in body]
    first, *output, last = (json.loads(line) for line in re.findall(r"(?m)^data: (.*)", "".join(pieces)))
    assert (first["type"], first["missed"] + len(output), last["type"]) == ("lagged", 3001, "result")
    assert 0 < len(output) < 1000
    assert max(map(len, pieces)) < 100_000


def test_common_options_mean_the_same_for_each_conversation(agent_script, project, monkeypatch):
    monkeypatch.chdir(project)
    conversations = Conversations(agent_script.provider(), working_dir="sub")
    monkeypatch.chdir(project.parent)
    assert conversations[conversations.open()].working_dir == str(project / "sub")
    with pytest.raises(ValueError, match="one conversation"):
        Conversations(agent_script.provider(), resume="some-session")


def test_a_blocking_stream_keeps_alive_and_ends_with_the_command(agent_script, project):
    with Command.open(agent_script.provider(), working_dir=project) as command:
        body = command.events().sse(keepalive=0.01)
        assert [next(body), next(body)] == [":\n\n"] * 2
        command.ask("Hello")
    assert "".join(body) == "".join(event.to_sse() for event in command.events(after=0)) != ""


def test_the_example_answers_nobody_who_lacks_its_token(service, agent_script):
    _, client = service
    chat = f"/conversations/{client.post('/conversations').json()['id']}"
    token = client.headers.pop("authorization").removeprefix("Bearer ")
    routes = [("POST", "/conversations"), ("GET", chat), ("GET", f"{chat}/events"), ("DELETE", chat)]
    routes += [("POST", f"{chat}/{rest}") for rest in ("messages", "interrupt", "undo", "requests/1")]
    for headers in {}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é".encode()}, {"Cookie": "token="}:
        for method, path in routes:
            assert client.request(method, path, headers=headers, json={"text": "hi"}).status_code == 401
    cookie = {"Cookie": f"token={token}"}
    assert client.post(f"{chat}/messages", headers=cookie, json={"text": "hi"}).status_code == 401
    assert client.get(chat, headers=cookie).json()["history"] == []
    assert agent_script.requests == []


def test_a_killed_service_comes_back_with_its_conversation_and_its_undo(start_service, agent_script, project):
    agent_script.add(say("Noted."), write("a.txt", "a"), say("Written."), hang("Thinking"))
    seen = []
    with start_service() as (_, client):
        chat = begin(client)
        client.post(f"{chat}/messages", json={"text": "Call it Heron"})
        read_until(client, chat, "result", seen)
        client.post(f"{chat}/messages", json={"text": "Write of egrets"})
        request = read_until(client, chat, "permission_request", seen)
        client.post(f"{chat}/requests/{request['request_id']}", json={"action": "approve"})
        read_until(client, chat, "result", seen)
        client.post(f"{chat}/messages", json={"text": "Think of storks"})
        read_until(client, chat, "text_delta", seen)

    with start_service() as (_, client):
        with listening(client, chat, seen[-1]["seq"]) as events:
            assert next(events)["type"] == "lagged"
            assert [turn["message"] for turn in client.get(chat).json()["history"]][1:] == ["Write of egrets"]
            (project / "a.txt").write_text("mine")
            refused = client.post(f"{chat}/undo")
            assert (refused.status_code, refused.json()["paths"]) == (409, ["a.txt"])
            (project / "a.txt").write_text("a")
            assert client.post(f"{chat}/undo").json() == [{"path": "a.txt", "kind": "added"}]
            seen.append(next(events))
        assert (seen[-1]["type"], list(project.iterdir())) == ("lagged", [])
        client.post(f"{chat}/messages", json={"text": "What is it called?"})
        read_until(client, chat, "result", seen)
        told = agent_script.requests[-1].transcript
        assert [word in told for word in ("Heron", "egrets", "storks")] == [True, False, False]
        assert client.post(f"{begin(client)}/undo").status_code == 409
