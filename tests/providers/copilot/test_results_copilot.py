"""Copilot CLI: an answer is only the model's words, and usage, errors and events are what happened."""

import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from activecli import (
    AuthError,
    Client,
    DeadlineError,
    NoticeEvent,
    PermissionRequestEvent,
    RetryEvent,
    TextEvent,
    UnknownEvent,
)
from activecli._providers.acp.copilot.adapter import CopilotAdapter
from activecli.testing import break_stream, call, cut_off, edit, fail, run, say, subagent, tool, write
from activecli.testing._conformance.helpers import approve, reveal, vault
from tests.support.agents import of_type
from tests.support.gemini import made, put

pytestmark = pytest.mark.timeout(300)


def test_the_clis_remarks_are_no_answer_and_the_models_are(start, agent_script, events):
    agent_script.add(write("new", "x"), break_stream("lost"), say("Error: 401 is what it said."))
    with start(on_permission=approve) as command:
        assert command.ask("go").text == "Error: 401 is what it said."
        agent_script.add([say("Info: a"), run("true")], fail(401))
        with pytest.raises(AuthError, match="copilot login") as caught:
            command.ask("again")
    assert caught.value.status == 401
    assert [one.text for one in of_type(TextEvent, events)] == ["Error: 401 is what it said.", "Info: a"]
    assert of_type(RetryEvent, events)[0].attempt == 1
    assert of_type(NoticeEvent, events) == of_type(UnknownEvent, events) == []


def test_with_no_login_the_start_fails(start):
    unset = dict.fromkeys(("COPILOT_OFFLINE", "COPILOT_PROVIDER_BASE_URL", "COPILOT_PROVIDER_API_KEY"))
    with start(env=unset, args=["--disable-client-telemetry"]) as command, pytest.raises(AuthError, match="login"):
        command.ask("go")


def test_a_reply_that_the_cli_has_continued_is_whole(start, agent_script):
    agent_script.add(cut_off("The first half"), say(" and the second."))
    with start() as command:
        result = command.ask("go")
    assert (result.text, result.usage.total_tokens) == ("The first half and the second.", 220)


def test_subagents_that_talk_at_once_keep_their_words_and_are_paid_for(start, agent_script, events):
    agent_script.route("job-a", say("a a a a", gap=0.05)).route("job-b", say("b b b b", gap=0.05))
    agent_script.add([subagent("job-a"), subagent("job-b")], say("Both done."))
    with start() as command:
        result = command.ask("go")
    first, second = (one.id for one in result.tool_calls)
    said = {one.agent_id: one.text for one in of_type(TextEvent, events)}
    assert said == {first: "a a a a", second: "b b b b", None: "Both done."}
    assert (result.text, result.usage.total_tokens) == ("Both done.", 440)


def test_a_subagents_failure_is_not_the_turns(start, agent_script):
    agent_script.add(subagent("Help."), fail(400), say("Alone, then."))
    with start() as command:
        assert command.ask("go").text == "Alone, then."


def test_what_is_too_large_for_the_clis_events_is_still_told(start, agent_script, project, events):
    def measure(text: str) -> int:
        return len(text)

    long = "x" * 50_000
    put(project / "old", f"{long}\none\n")
    steps = write("new", long), edit("old", "one", "two"), run(f"true {long}"), tool("measure", text=long), say(long)
    agent_script.add(*steps)
    with start(permissions="ask-before-edit", on_permission=approve, tools=[measure], allow=["true *"]) as command:
        result = command.ask("go")
    assert [one.name for one in result.tool_calls] == ["create", "edit", "bash", "measure"]
    assert (result.text, result.tool_calls[3].output) == (long, "50000")
    assert [one.diff.splitlines()[-1][:4] for one in of_type(PermissionRequestEvent, events)[:2]] == ["\\ No", "+two"]


def test_a_call_outside_the_project_is_one_request_and_a_failed_command_an_error(start, agent_script, tmp_path, events):
    agent_script.add(write(tmp_path / "outside", "x\n"), run("exit 3"))
    with start(on_permission=approve) as command:
        result = command.ask("go")
    assert [one.kind for one in of_type(PermissionRequestEvent, events)] == ["edit", "execute"]
    assert [one.is_error for one in result.tool_calls] == [False, True]


def test_an_mcp_servers_values_reach_it_as_they_are(start, agent_script, project):
    text, heard = "a$HOME${PATH}$", set()

    class Listener(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.add((self.path, self.headers["x-key"]))
            self.send_error(404)

    agent_script.add(reveal)
    with HTTPServer(("127.0.0.1", 0), Listener) as server:
        threading.Thread(target=server.serve_forever).start()
        web = {"type": "http", "url": f"http://127.0.0.1:{server.server_port}/$HOME", "headers": {"x-key": text}}
        servers = {**vault(VAULT_TOKEN=text), "web": web, "args": {"command": "touch", "args": [text]}}
        try:
            with start(mcp_servers=servers, on_permission=approve) as command:
                assert command.ask("go").tool_calls[0].output == text.upper()
        finally:
            server.shutdown()
    assert (heard, made(project)) == ({("/$HOME", text)}, [text])


def test_a_server_that_cannot_start_is_a_notice(start, events):
    with start(mcp_servers={"broken": {"command": "true"}}) as command:
        assert command.ask("go").text == "ok"
        assert [(one.name, one.status) for one in command.mcp_status()] == [("broken", "failed")]
    assert ["broken" in one.text for one in of_type(NoticeEvent, events)] == [True]


def test_an_interrupt_at_any_moment_leaves_the_next_turn_whole(start, agent_script):
    agent_script.default = lambda request: say("late", delay=60) if request.text.endswith("slow") else say("next")
    with start() as command:
        command.ask("first")
        for delay in 0, 0, 0.002, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16:
            pid, turn = command.pid, command.send("slow")
            time.sleep(delay)
            turn.interrupt()
            assert turn.result().status == "interrupted"
            result = command.ask("quick", timeout=30)
            assert (result.text, result.status, command.pid) == ("next", "completed", pid), delay


def test_a_stored_session_has_its_turns_and_the_cli_takes_its_title(start, copilot, agent_script, project, own):
    agent_script.add(run("touch refused"), say("Then not."), subagent("Help."), say("Helped."), say("Done."))
    with start() as command:
        session_id = command.ask("first: 'a'\nsecond line").session_id
        command.ask("/second")
    client, title = Client(copilot, working_dir=project), 'It\'s: "new" # \U0001f426'
    assert [(one.id, one.title) for one in client.sessions()] == [(session_id, None)]
    client.rename_session(session_id, title)
    with start(resume=session_id) as command:
        command.ask("third")  # The CLI writes the title again, in its own way.
    assert [one.title for one in client.sessions()] == [title]
    turns = [(turn.message, turn.text, len(turn.tool_calls)) for turn in client.read_session(session_id)]
    assert turns == [("first: 'a'\nsecond line", "Then not.", 1), ("/second", "Done.", 1), ("third", "ok", 0)]


def serving(name, **more):
    """Steps that start a command which never ends, and wait until it has written its id to the file `name`."""
    script = f"echo $$ > {name}.new; mv {name}.new {name}; exec tail -f /dev/null"
    started = run(f"until test -e {name}; do sleep 0.1; done")
    return call("bash", command=script, description="Serve", mode="async", **more), started


def is_running(file):
    try:
        return psutil.Process(int(file.read_text())).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("how", ["new", "resumed", "subagent"])
def test_a_turn_ends_with_the_answer_and_stops_the_commands_that_still_run(start, agent_script, project, how):
    with start(on_permission=approve) as command:
        if how == "resumed":
            command.ask("first")
            command.stop()
        steps = *serving("server"), run("ps -p $(cat server) && touch served")
        if how == "subagent":
            steps = subagent("Serve."), *steps, say("It runs.")
        agent_script.add(*serving("daemon", detach=True), *steps, say("Started."), say("Next."))
        assert command.ask("go").text == "Started."
        while is_running(project / "server"):
            time.sleep(0.05)
        assert (project / "served").exists()
        assert command.ask("again").text == "Next."
        assert is_running(project / "daemon")
    assert not is_running(project / "daemon")


def test_a_command_runs_on_while_a_subagent_works_in_the_background(start, agent_script, project):
    agent_script.route("Try it.", run("sleep 1; ps -p $(cat server) && touch served"), say("It works."))
    helper = call(
        "task", name="h", agent_type="general-purpose", description="Try", prompt="Try it.", mode="background"
    )
    agent_script.add(*serving("server"), helper, say("Waiting."), say("Done."))
    with start(on_permission=approve) as command:
        assert command.ask("go").text == "Done."
        assert (project / "served").exists()
        while is_running(project / "server"):
            time.sleep(0.05)


def test_a_slash_command_does_not_wait_for_ever_for_the_list_of_them(start, copilot, monkeypatch):
    def impatient(provider, setup, environ):
        return CopilotAdapter(setup, provider.profile, environ, 0.1)

    monkeypatch.setattr(type(copilot), "adapter", impatient)
    monkeypatch.setattr(CopilotAdapter, "take_commands", lambda *_: None)
    with start() as command:
        with pytest.raises(DeadlineError, match="listed no commands"):
            command.ask("/usage", expand=True)
        assert command.ask("go").text == "ok"
