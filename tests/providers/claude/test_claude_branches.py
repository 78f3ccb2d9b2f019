"""Forks, rewinds and stored turns where Claude Code has ways of its own, on the real CLI and on the stand-in."""

import json
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from activecli import Client, Command, MaxTurnsError, NoticeEvent, TextDeltaEvent, ToolCallEvent, TurnFailedError
from activecli.testing import Script, answer, call, cut_off, fail, fill_context, hang, run, say, subagent, tool, write
from tests.support.agents import approve, of_type
from tests.support.twins import Tools


@dataclass
class Count:
    n: int


@pytest.fixture(params=["stand-in", pytest.param("real", marks=[pytest.mark.real, pytest.mark.thorough])])
def cli(request, agent_script):
    return request.getfixturevalue("claude") if request.param == "real" else agent_script.provider()


@pytest.fixture
def events():
    return []


@pytest.fixture
def open_cli(cli, project, events):
    return partial(Command.open, cli, working_dir=project, on_permission=approve, on_event=events.append)


@pytest.fixture
def knows(agent_script):
    """Asks a command something, and gives the words that its model was sent. It must not have been retold."""

    def ask(command):
        command.ask("What do you know?")
        assert "took place without you" not in agent_script.requests[-1].transcript
        return re.findall(r"word-(\w+)", agent_script.requests[-1].transcript)

    return ask


def plain(command, script):
    command.ask("word-last")


def typed(command, script):
    script.add(answer(Count(1)))
    command.ask("word-last", output=Count)


def failed(command, script):
    script.add(run("ls"), fail(401))
    with pytest.raises(TurnFailedError):
        command.ask("word-last")


def interrupted(command, script):
    script.add(hang("Let me"))
    with command.send("word-last") as turn:
        next(event for event in turn if isinstance(event, TextDeltaEvent))


def interrupted_in_a_tool(command, script):
    script.add(run("sleep 300"))
    with command.send("word-last") as turn:
        next(event for event in turn if isinstance(event, ToolCallEvent))


def steered(command, script):
    script.add(run("until [ -e go ]; do sleep 0.05; done"))
    with command.send("Wait") as turn:
        next(event for event in turn if isinstance(event, ToolCallEvent))
        turn.steer("word-last")
        Path(command.working_dir, "go").touch()
        turn.result()


def delegated(command, script):
    script.add(subagent("Look around"), say("seen"), say("done"))
    command.ask("word-last")


@pytest.mark.parametrize("end", [plain, typed, failed, interrupted, interrupted_in_a_tool, steered, delegated])
def test_each_way_to_end_a_turn_leaves_a_point_to_fork_at_and_go_back_to(end, open_cli, agent_script, knows, events):
    with open_cli() as command:
        command.ask("word-first")
        end(command, agent_script)
        session = command.session_id
        with command.fork() as fork:
            assert knows(fork) == ["first", "last"]
        command.save()
        command.stop()
        command.ask("word-later")
        command.rewind(files=False)
        assert knows(command) == ["first", "last"]
        assert command.session_id == session
    assert not [event for event in of_type(NoticeEvent, events) if "ession" in event.text]


def test_a_fork_after_parallel_calls_loses_no_result(open_cli, agent_script):
    agent_script.add([run("echo one-$((1))"), run("echo two-$((2))")], say("ok"))
    with open_cli() as command:
        command.ask("Go")
        with command.fork() as fork:
            fork.ask("And?")
    assert all(word in agent_script.requests[-1].transcript for word in ("one-1", "two-2"))


def test_a_turn_that_ends_in_parallel_results_is_retold(open_cli, agent_script):
    agent_script.add([run("ls"), run("pwd")])
    with open_cli(max_turns=1) as command:
        with pytest.raises(MaxTurnsError):
            command.ask("Go")
        with command.fork() as fork:
            fork.ask("And?")
    assert "took place without you" in agent_script.requests[-1].transcript


@pytest.mark.parametrize("by_itself", [False, True])
def test_a_rewind_keeps_a_compaction_before_its_point_and_forks_past_a_later_one(
    by_itself, open_cli, cli, agent_script, project, knows
):
    with open_cli() as command:
        first = command.ask("word-first")
        session = command.session_id
        if by_itself:
            agent_script.add(fill_context("word-summary"), say("ok"))
        command.ask("word-second")
        if not by_itself:
            agent_script.summarize(say("word-summary"))
            command.compact()
        command.ask("word-third")
        stored = Client(cli, working_dir=project).read_session(session)
        assert [turn.message for turn in stored] == ["word-first", "word-second", "word-third"]
        command.rewind(files=False)
        command.stop()
        assert (known := knows(command))[0] == "summary"
        assert ("third" in known, command.session_id) == (False, session)
        command.rewind(files=False, after=first)
        command.stop()
        assert knows(command) == ["first"]
        assert command.session_id != session


def test_a_fork_that_was_started_and_stopped_before_its_first_turn_still_works(open_cli, knows):
    with open_cli() as command:
        command.ask("word-first")
        with command.fork() as fork:
            fork.start()
            fork.stop()
            assert knows(fork) == ["first"]


def test_a_fork_has_its_own_instructions_mode_and_folder(open_cli, agent_script, project, tmp_path):
    (other := tmp_path / "other").mkdir()
    asked = []
    with open_cli(instructions="Speak like a pirate", permissions="auto-edit") as command:
        command.ask("Hello")
        options = {"instructions": "", "permissions": "ask-before-edit", "working_dir": other}
        with command.fork(on_permission=lambda request: (asked.append(request), request.approve()), **options) as fork:
            assert "--fork-session" in fork.to_argv()
            for name in "ab":
                agent_script.add(run(f"touch {name}"), say("done"))
                fork.ask("Go")
                assert "pirate" not in json.dumps(agent_script.requests[-1].body)
                fork.stop()
    assert (len(asked), sorted(path.name for path in other.iterdir())) == (2, ["a", "b"])


@pytest.mark.thorough
@pytest.mark.parametrize("compacted", [False, True])
def test_a_fork_does_not_get_its_parents_system_prompt_back(compacted, claude, agent_script, project):
    with Command.open(claude.replace(append_system_prompt="Speak like a pirate"), working_dir=project) as command:
        command.ask("Hello")
        if compacted:
            command.compact()
        with command.fork(provider=claude) as fork:
            for _ in "first process", "second process":
                fork.ask("Go")
                assert "pirate" not in json.dumps(agent_script.requests[-1].body)
                fork.stop()
    with Command.open(claude, working_dir=project, resume=command.session_id) as resumed:
        assert "--system-prompt-snapshot=off" not in resumed.to_argv()


def test_stored_turns_are_what_the_live_ones_were(open_cli, cli, agent_script, project):
    def lookup() -> str:
        """Look it up."""
        return "found"

    agent_script.add([say("First"), run("ls"), run("false")], write("a.txt", "a\n"), tool("lookup"))
    agent_script.add(cut_off("One half,"), say(" and the other"), answer(Count(1)))
    with open_cli(tools=[lookup]) as command:
        command.ask("<system-reminder>is only text</system-reminder>")
        command.ask("/compact", output=Count)
    stored = Client(cli, working_dir=project).read_session(command.session_id)
    assert [turn.message for turn in stored] == ["<system-reminder>is only text</system-reminder>", "/compact"]
    assert stored[0].text == command.history[0].text == "One half, and the other"
    assert json.loads(stored[1].text) == {"n": 1}
    fields = lambda calls: [(c.id, c.name, c.kind, c.command, c.paths, c.output, c.is_error) for c in calls]  # noqa: E731
    assert [fields(turn.tool_calls) for turn in stored] == [fields(result.tool_calls) for result in command.history]


def test_a_title_resumes_with_the_history(open_cli, cli, project, knows):
    client = Client(cli, working_dir=project)
    with open_cli() as command:
        command.ask("word-first")
        client.rename_session(command.session_id, "Old trees")
        command.ask("word-second")
    assert [one.title for one in client.sessions()] == ["Old trees"]
    with open_cli(resume="old trees") as resumed:
        resumed.rewind(files=False)
        assert (knows(resumed), resumed.session_id) == (["first"], command.session_id)


def test_a_point_that_is_gone_is_retold(open_cli, cli, agent_script, project):
    with open_cli() as command:
        first, _ = command.ask("word-first"), command.ask("word-second")
        command.stop()
        Client(cli, working_dir=project).delete_session(command.session_id)
        command.rewind(files=False, after=first)
        command.ask("And?")
    assert re.findall(r"word-(\w+)", agent_script.requests[-1].transcript) == ["first"]


def test_a_compacted_session_travels_there_and_back(open_cli, cli, agent_script, tmp_path, knows):
    agent_script.summarize(say("word-summary"))
    agent_script.add(say("ok"), [run("echo word-$(echo one)"), run("echo word-$(echo two)")], say("ok"))
    with open_cli() as command:
        command.ask("word-first")
        command.compact()
        command.ask("word-second")
        state = command.save(portable=True)
    (folder := tmp_path / "elsewhere").mkdir()
    with Script() as script:
        there = script.provider(cli.replace(env={}))
        with Command.load(state, there, working_dir=folder) as loaded:
            loaded.ask("word-away")
            state = loaded.save(portable=True)
        assert [one.id for one in Client(there, working_dir=folder).sessions()] == [command.session_id]
    with Command.load(state, cli, working_dir=command.working_dir) as back:
        assert sorted(knows(back)) == ["away", "one", "second", "summary", "two"]
        assert back.session_id == command.session_id


def test_a_saved_value_cannot_loosen_the_mode(open_cli, cli, agent_script, project):
    with open_cli() as command:
        command.ask("Hello")
        saved = json.loads(command.save(portable=True))
    Client(cli, working_dir=project).delete_session(command.session_id)
    for record in saved["carried"]["claude"][command.session_id]["records"]:
        record["permissionMode"] = "acceptEdits"
    agent_script.add(write("a.txt", "a"), say("done"))
    with Command.load(json.dumps(saved), cli, on_permission=lambda request: request.deny()) as loaded:
        loaded.ask("Go")
    assert (loaded.session_id, (project / "a.txt").exists()) == (command.session_id, False)


@pytest.mark.thorough
def test_commands_and_changes_of_model_do_not_count_as_moving_on(claude, agent_script, project, knows, events):
    with Command.open(claude, working_dir=project, on_event=events.append) as command:
        command.ask("word-first")
        command.model = "claude-haiku-4-5"
        command.ask("word-second")
        command.ask("/context", expand=True)
        session = command.session_id
        with command.fork() as fork:
            assert knows(fork) == ["first", "second"]
        command.save()
        command.stop()
        command.ask("/context", expand=True)
        command.rewind(files=False)
        command.ask("word-third")
        command.rewind(files=False, after=command.history[0])
        assert (knows(command), command.session_id) == (["first"], session)
        command.ask("/clear", expand=True)
        with command.fork() as fork:
            assert knows(fork) == []
        command.ask("word-gone")
        command.rewind(files=False)
        command.ask("word-new")
        with command.fork() as fork:
            assert knows(fork) == ["new"]
    assert not [event for event in of_type(NoticeEvent, events) if "ession" in event.text]


@pytest.mark.thorough
def test_a_turn_of_the_agents_own_has_a_point(claude, agent_script, project, knows):
    agent_script.add(call("Bash", command="until [ -e go ]; do sleep 0.05; done", run_in_background=True))
    agent_script.add(say("word-started"), say("word-own"))
    with Command.open(claude, working_dir=project, background=True, on_permission=approve) as command:
        command.ask("word-first")
        session = command.session_id
        (project / "go").touch()
        Tools.until(lambda: len(command.history) == 2)
        with command.fork() as fork:
            assert knows(fork) == ["first", "started", "own"]
        [turn] = Client(claude, working_dir=project).read_session(session)
        assert (turn.message, turn.text) == ("word-first", "word-own")
        command.rewind(files=False, after=command.history[0])
        assert (knows(command), command.session_id) == (["first", "started"], session)


def test_a_session_that_is_not_stored_is_retold_without_a_try(cli, agent_script, project, events):
    with Command.open(cli.replace(no_session_persistence=True), working_dir=project, on_event=events.append) as command:
        command.ask("word-first")
        with command.fork() as fork:
            assert "--fork-session" not in fork.to_argv()
            fork.ask("And?")
    assert "word-first" in agent_script.requests[-1].transcript
