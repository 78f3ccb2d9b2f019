"""`activecli.testing`. What a script does is checked on the stand-in and on the real Claude Code alike."""

import http.client
import json
import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import make_dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from activecli import (
    AuthError,
    Claude,
    CliExitedError,
    Command,
    MaxTurnsError,
    RateLimitError,
    ResumeError,
    RetryEvent,
    TextDeltaEvent,
    ThinkingEvent,
    TurnFailedError,
)
from activecli.testing import Script, answer, call, fail, hang, run, say, think, write
from tests.support import ROOT
from tests.support.agents import SLEEPER, approve, of_type, sleeper_pid
from tests.support.leaks import is_running


@pytest.fixture(params=["stand-in", pytest.param("claude", marks=pytest.mark.real)])
def cli(request, agent_script):
    return agent_script.provider() if request.param == "stand-in" else request.getfixturevalue("claude")


@pytest.fixture
def open_cli(cli, project):
    return partial(Command.open, cli, working_dir=project, permissions="ask-before-edit", timeout=30)


def connect(url):
    return http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)


def post(script, text):
    """Ask the scripted model with no CLI in between, and return the connection."""
    url = script.provider().env["ANTHROPIC_BASE_URL"]
    body = {"model": "m", "tools": [], "stream": True, "messages": [{"role": "user", "content": text}]}
    connection = connect(url)
    connection.request("POST", f"{urlsplit(url).path}/v1/messages", json.dumps(body))
    return connection


def test_steps_are_played_in_order_and_requests_are_recorded(open_cli, agent_script, project):
    agent_script.add(
        think("Let me see."),
        [say("Writing."), write("notes/é.txt", "line\n")],
        run("cat notes/é.txt && touch ran"),
        say("All done now."),
    )
    with open_cli(on_permission=approve, instructions="Be brief.") as command:
        events = list(command.send("first prompt"))
        assert command.ask("second prompt").text == "ok"
    assert [event.text for event in of_type(ThinkingEvent, events)] == ["Let me see."]
    assert [event.text for event in of_type(TextDeltaEvent, events)] == ["Writing.", "All", " done", " now."]
    assert (project / "notes" / "é.txt").read_bytes() == b"line\n"
    assert (project / "ran").exists()
    first, _, third, fourth = agent_script.requests
    assert "first prompt" in first.text
    assert "Be brief." in first.system
    assert {"Bash", "Write"} <= set(first.tool_names)
    assert third.tool_results == ["line"]
    assert "second prompt" in fourth.text and "first prompt" not in fourth.text
    assert "first prompt" in fourth.transcript and "All done now." in fourth.transcript
    assert agent_script.refused == []


@pytest.mark.parametrize(
    ("mode", "asked", "made"),
    [
        ("ask-before-edit", ["Write", "Bash"], []),
        ("auto-edit", ["Bash"], ["written"]),
        ("dont-ask", [], []),
        ("plan", [], []),
    ],
)
def test_the_mode_decides_what_is_asked(open_cli, agent_script, project, mode, asked, made):
    agent_script.add(run("echo harmless"), write("written", "x"), run("sh -c 'touch ran'"))
    seen = []

    def deny(event):
        seen.append(event.name)
        event.deny()

    with open_cli(permissions=mode, on_permission=deny) as command:
        result = command.ask("go")
    assert seen == asked
    assert [path.name for path in project.iterdir()] == made
    assert [denial.name for denial in result.denials][-2:] == (["Bash"] if made else ["Write", "Bash"])


def test_questions_and_plans_reach_their_handlers(open_cli, agent_script, project):
    options = [{"label": label, "description": label} for label in ("Red", "Blue")]
    question = {"question": "Which colour?", "header": "Colour", "multiSelect": False, "options": options}
    agent_script.add(
        call("AskUserQuestion", questions=[question]),
        lambda request: write(re.search(r"\S+plans\S+\.md", request.transcript)[0], "Paint it."),
        call("ExitPlanMode"),
        write("wall", "blue"),
    )
    plans = []

    def accept(event):
        plans.append(event.text)
        event.approve("auto-edit")

    with open_cli(permissions="plan", on_question=lambda event: event.answer(["Blue"]), on_plan=accept) as command:
        command.ask("go")
    assert '"Which colour?"="Blue"' in agent_script.requests[1].tool_results[0]
    assert plans == ["Paint it."]
    assert (project / "wall").read_text() == "blue"


def test_a_failure_takes_one_step_however_often_the_cli_repeats_the_request(open_cli, agent_script):
    failures = {400: TurnFailedError, 404: TurnFailedError, 429: RateLimitError, 500: TurnFailedError, 401: AuthError}
    with open_cli() as command:
        for status, kind in failures.items():
            agent_script.add(fail(status), say(f"after {status}"))
            with pytest.raises(kind):
                command.ask("again")
            assert command.ask("again").text == f"after {status}"
    assert len(agent_script.requests) == 2 * len(failures)


def test_the_clis_own_retries_can_be_turned_back_on(cli, agent_script, project):
    agent_script.add(fail(500), say("recovered"))
    provider = cli.replace(env={**cli.env, "CLAUDE_CODE_MAX_RETRIES": "1"})
    with Command.open(provider, working_dir=project) as command:
        turn = command.send("go")
        assert [event.attempt for event in of_type(RetryEvent, turn)] == [1]
        assert turn.result().text == "recovered"


def test_an_interrupt_ends_a_hang_and_a_command_and_keeps_the_process(open_cli, agent_script, project):
    agent_script.add(hang("partial"), run(SLEEPER), say("next"))
    with open_cli(on_permission=approve) as command:
        turn = command.send("one")
        next(event for event in turn if isinstance(event, TextDeltaEvent))
        pid = command.pid
        turn.interrupt()
        assert (turn.result().status, turn.result().text) == ("interrupted", "partial")
        turn = command.send("two")
        while not (sleeper := sleeper_pid(project)):
            turn.next_event(timeout=0.01)
        turn.interrupt()
        assert not is_running(sleeper)
        assert (command.ask("three").text, command.pid) == ("next", pid)


def test_a_conversation_resumes_with_its_model_and_each_turn_has_its_own_cost(open_cli, agent_script):
    with open_cli() as command:
        command.ask("remember the walrus")
        second = command.set_model("claude-sonnet-4-6").ask("two")
        command.stop()
        third = command.ask("three")
    assert [request.model for request in agent_script.requests[1:]] == ["claude-sonnet-4-6"] * 2
    assert "remember the walrus" in agent_script.requests[2].transcript
    assert third.session_id == second.session_id
    assert [second.cost_usd, third.cost_usd] == pytest.approx([0.00045, 0.00045])
    assert (third.usage.input_tokens, third.usage.output_tokens) == (100, 10)
    with open_cli(resume="45869f0d-1b0e-445c-8083-2aa4062752eb") as command, pytest.raises(ResumeError):
        command.ask("hello")


def test_max_turns_ends_a_model_that_never_stops(open_cli, agent_script):
    agent_script.default = run("echo more")
    with open_cli(max_turns=2) as command, pytest.raises(MaxTurnsError):
        command.ask("go")
    assert len(agent_script.requests) == 2


def test_a_cli_gets_a_scratch_home_and_none_of_the_callers_variables(open_cli, agent_script, project, monkeypatch):
    monkeypatch.setenv("OUTER_SECRET", "leaked")
    agent_script.add(run('echo "$HOME:$OUTER_SECRET" > seen'))
    with open_cli(on_permission=approve) as command:
        command.ask("go")
    assert (project / "seen").read_text() == f"{agent_script.home}:\n"


@pytest.mark.real
def test_a_route_keeps_a_subagent_apart_from_its_parent(claude, agent_script, project):
    agent_script.add(call("Agent", description="count", prompt="Count the walruses"), say("parent done"))
    agent_script.route("Count the walruses", run("echo 7"), say("seven of them"))
    with Command.open(claude, working_dir=project) as command:
        assert command.ask("delegate").text == "parent done"
    assert "seven of them" in agent_script.requests[-1].tool_results[0]


def test_concurrent_conversations_get_their_own_answers(project):
    together = threading.Barrier(3, timeout=30)

    def echo(request):
        together.wait()
        return say(request.text.upper())

    def ask(prompt):
        with Command.open(script.provider(), working_dir=project) as command:
            return command.ask(prompt).text

    with Script(default=echo) as script, ThreadPoolExecutor(4) as pool:
        script.route("special", run("echo 1"), say("routed"))
        assert list(pool.map(ask, ["a", "special", "b", "c"])) == ["A", "routed", "B", "C"]


def test_an_error_in_a_function_step_fails_the_turn_and_is_raised_on_close(project):
    with Script(lambda request: 1 / 0) as script:
        with Command.open(script.provider(), working_dir=project) as command:
            with pytest.raises(TurnFailedError, match="ZeroDivisionError"):
                command.ask("go")
            assert command.ask("go on").text == "ok"
        with pytest.raises(ZeroDivisionError):
            script.close()


def test_the_provider_keeps_its_own_settings_and_is_equal_each_time(agent_script):
    own = Claude(binary="/opt/claude", env={"MINE": "1", "CLAUDE_CODE_MAX_RETRIES": None}, kill_grace=1, effort="low")
    provider = agent_script.provider(own)
    assert provider.replace(env=own.env, clear_env=False) == own
    assert (provider.env["MINE"], provider.env["CLAUDE_CODE_MAX_RETRIES"], provider.clear_env) == ("1", None, True)
    assert agent_script.provider(own) == agent_script.provider(provider) == provider
    assert agent_script.provider(Claude) == agent_script.provider("claude") != agent_script.provider()


@pytest.mark.parametrize("method", ["GET", "CONNECT"])
def test_the_proxy_forwards_nothing(agent_script, method):
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        target = address if method == "CONNECT" else f"http://{address}/"
        proxy = connect(agent_script.provider().env["HTTPS_PROXY"])
        proxy.request(method, target)
        with proxy.getresponse() as response:
            assert response.status == 403
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()
    assert agent_script.refused == [target]


def test_close_ends_open_connections_and_leaves_nothing():
    threads = set(threading.enumerate())
    with Script(hang("partial"), say("late", delay=300), say("slow words", gap=300)) as script:
        idle = connect(script.provider().env["HTTP_PROXY"])
        idle.connect()
        responses = [post(script, "go").getresponse() for _ in range(3)]
        script.close()
    assert set(threading.enumerate()) <= threads
    assert not script.home.exists()
    assert idle.sock.recv(1) == b""
    idle.close()
    streams = [response.read().decode() for response in responses]
    assert [re.findall(r'"text": "(\w+)"', stream) for stream in streams] == [["partial"], [], ["slow"]]
    with pytest.raises(RuntimeError, match="closed"):
        script.provider()


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: Script("hello"), TypeError, "a step is say"),
        (lambda: Script(default=None), TypeError, "a step is say"),
        (lambda: Script([]), ValueError, "empty list"),
        (lambda: Script([say("a"), fail(500)]), ValueError, "whole reply"),
        (lambda: say(b"bytes"), TypeError, "text must be a str"),
        (lambda: say("a", gap=-1), ValueError, "gap"),
        (lambda: say("a", delay=float("nan")), ValueError, "delay"),
        (lambda: run(["ls"]), TypeError, "command must be a str"),
        (lambda: fail(200), ValueError, "400 to 599"),
        (lambda: call("Read", file_path=Path("a")), TypeError, "not JSON serializable"),
    ],
)
def test_a_wrong_step_is_refused_where_it_is_written(make, kind, message):
    with pytest.raises(kind, match=message):
        make()


def test_an_answer_can_be_given_as_the_type_that_is_asked_for(agent_script, project):
    review = make_dataclass("Review", [("score", int)])
    agent_script.add(answer(review(3)), answer([review(4)]))
    with Command.open(agent_script.provider(), working_dir=project) as command:
        assert command.ask("one", output=review).output == review(3)
        assert command.ask("all", output=list[review]).output == [review(4)]


def test_the_stand_in_has_a_version_and_refuses_what_it_cannot_do(agent_script, project):
    provider = agent_script.provider()
    version = subprocess.run([*provider.binary, "--version"], capture_output=True, text=True, check=True).stdout
    assert re.fullmatch(r"\d+\.\d+\.\d+ \(Claude Code stand-in\)\n", version)
    command = Command.open(provider.replace(args=["--continue"]), working_dir=project)
    with command, pytest.raises(CliExitedError, match="does not have --continue"):
        command.ask("go")


def test_the_plugin_loads_no_server_until_a_script_is_used():
    code = "import sys, activecli.testing._pytest_plugin; print(sorted({'http.server', 'asyncio'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_the_examples_in_the_manual_pass_in_a_project_of_their_own(tmp_path):
    manual = (ROOT / "docs" / "testing.md").read_text(encoding="utf-8")
    code = "\n\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
    (tmp_path / "test_examples.py").write_text(code, encoding="utf-8")
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert f"{code.count('def test_')} passed" in done.stdout
