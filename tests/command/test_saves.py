"""Saves and rewinds at awkward moments, what a saved value holds, and what comes of one that is damaged."""

import json
import re
import threading
from functools import partial

import pytest

from activecli import Client, Command, NoticeEvent, TextDeltaEvent, ToolCallEvent
from activecli._providers import resolve
from activecli.testing import Script, hang, run, say
from tests.command.test_failed_turns import holds
from tests.support import FIXTURES
from tests.support.agents import approve, of_type, vault

PLAIN, PORTABLE = (FIXTURES / "formats" / f"conversation-3{kind}.json" for kind in ("", "-portable"))
SECRET = "s3cret-of-the-vault"


def words(script):
    return re.findall(r"word-(\w+)", script.requests[-1].transcript)


@pytest.fixture(
    params=["stand-in", *(pytest.param(n, marks=[pytest.mark.real, pytest.mark.thorough]) for n in ("claude", "codex"))]
)
def cli(request, agent_script):
    if request.param == "stand-in":
        return agent_script.provider()
    binary = request.getfixturevalue("real_cli")(request.param)
    return agent_script.provider(resolve(request.param).replace(binary=binary, kill_grace=10))


@pytest.mark.parametrize("earlier", [[], ["first"]])
def test_a_save_during_a_turn_does_not_know_that_turn(earlier, cli, agent_script, project):
    with Command.open(cli, working_dir=project, permissions="ask-before-edit", on_permission=approve) as command:
        for word in earlier:
            command.ask(f"word-{word}")
        agent_script.add(run("until [ -e go ]; do sleep 0.05; done"), say("word-answer"))
        with command.send("word-running") as turn:
            next(event for event in turn if isinstance(event, ToolCallEvent))
            state = command.save()
            (project / "go").touch()
            turn.result()
    with Command.load(state, cli) as loaded:
        loaded.ask("And?")
    assert words(agent_script) == earlier


def test_a_save_after_an_interrupt_resumes_with_that_turn(cli, agent_script, project):
    agent_script.add(say("ok"), hang("Let me"))
    with Command.open(cli, working_dir=project) as command:
        command.ask("word-first")
        with command.send("word-cut") as turn:
            next(event for event in turn if isinstance(event, TextDeltaEvent))
        state = command.save()
    with Command.load(state, cli) as loaded:
        loaded.ask("And?")
    assert (words(agent_script), loaded.session_id) == (["first", "cut"], command.session_id)


@pytest.mark.thorough
@pytest.mark.parametrize("portable", [False, True])
def test_a_save_after_clear_has_not_moved_on_until_it_has(portable, claude, agent_script, project):
    events = []
    with Command.open(claude, working_dir=project) as command:
        command.ask("word-first")
        command.ask("/clear", expand=True)
        state = command.save(portable=portable)
    for word, notices in ("one", 0), ("two", 1):
        with Command.load(state, claude, on_event=events.append) as loaded:
            loaded.ask(f"word-{word}")
        assert words(agent_script) == [word]
        assert sum("moved on" in notice.text for notice in of_type(NoticeEvent, events)) == notices


def test_a_credential_is_masked_in_a_list_of_settings_and_in_a_fork_that_no_longer_has_it(agent_script, project):
    cli, servers = agent_script.provider(), vault(VAULT_TOKEN=SECRET)
    with Command.open(cli, working_dir=project) as command:
        command.ask(f"It is {SECRET}")
        load = partial(Command.load, command.save())
    with load(cli.replace(mcp_config=[{"mcpServers": servers}])) as listed:
        assert SECRET not in listed.save()
    with load(cli, mcp_servers=servers) as parent, parent.fork(mcp_servers={}) as fork, fork.fork() as next_fork:
        assert SECRET not in fork.save() + next_fork.save()


def test_a_rewind_that_is_refused_leaves_background_work_alone(agent_script, project):
    with Command.open(agent_script.provider(), working_dir=project, background=True) as command:
        command.ask("go")
        command._state.status.process[1].busy = command._state.status.busy = True
        with pytest.raises(ValueError, match="needs checkpoints"):
            command.rewind(files=True)
        assert command.pid is not None


def test_a_portable_save_holds_no_turn_of_another_command(cli, agent_script, project, tmp_path):
    with Command.open(cli, working_dir=project) as parent:
        parent.ask("word-first")
        with parent.fork() as fork, Command.load(parent.save(), cli) as loaded:
            assert json.loads(fork.save(portable=True))["carried"]
            parent.ask("word-private")
            states = [fork.save(portable=True), loaded.save(portable=True)]
        with Command.load(parent.save(portable=True), cli) as arrived, arrived.fork(after=arrived.history[0]) as fork:
            states += fork.save(portable=True), fork.save()
    for state in states:
        assert "word-private" not in state
        with Script() as script, Command.load(state, script.provider(cli.replace(env={}))) as moved:
            moved.ask("And?")
            assert words(script) == ["first"]
            assert "took place without you" not in script.requests[-1].transcript


def test_a_conversation_of_version_3_opens_whole():
    saved = json.loads(PLAIN.read_bytes())
    with Command.load(PLAIN.read_bytes()) as command, command.fork(after=command.history[0]) as fork:
        assert [result.text for result in command.history] == ["First", "Second"]
        assert holds(json.loads(command.save()), saved)
        assert f"--resume-session-at={saved['turns'][0]['anchor']}" in fork.to_argv()


@pytest.mark.parametrize("cli", ["stand-in", pytest.param("claude", marks=pytest.mark.real)], indirect=True)
def test_a_portable_one_resumes_its_own_session(cli, agent_script, project):
    [session] = json.loads(PORTABLE.read_bytes())["carried"]["claude"]
    with Command.load(PORTABLE.read_bytes(), cli, working_dir=project) as command:
        command.ask("three")
    assert "Bash completed with no output" in json.dumps(agent_script.requests[-1].body)
    assert [turn.message for turn in Client(cli, working_dir=project).read_session(session)] == ["one", "two", "three"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"model":null', '"model":"--help"'),
        ('"stage":"saved"', r'"stage":"\ud800"'),
        ('"command":"ls"', r'"command":"\ud800"'),
        ('"changes":null', '"_line":1'),
        ('"anchor":"', '"anchor":"-'),
        ('"told":2', '"told":[]'),
    ],
)
def test_a_damaged_value_is_refused_when_it_is_loaded(old, new):
    with pytest.raises(ValueError, match="the state is damaged"):
        Command.load(PLAIN.read_text().replace(old, new))


def test_a_rewind_is_not_lost_to_a_start_in_another_thread(agent_script, project):
    go_on, spawned = threading.Event(), threading.Event()

    class Overtaken(Command):
        def _rewound(self):
            go_on.set()
            starter.join()

    cli = agent_script.provider().replace(on_spawn=lambda *_: (spawned.set(), go_on.wait()))
    with Overtaken.open(cli, working_dir=project) as command:
        go_on.set()
        command.ask("word-first")
        command.ask("word-second")
        command.stop()
        go_on.clear()
        spawned.clear()
        (starter := threading.Thread(target=command.start)).start()
        spawned.wait()
        command.rewind(files=False)
        command.ask("And?")
    assert words(agent_script) == ["first"]
