"""That a result of the real OpenCode is true, where only its HTTP server tells the truth."""

import json
import re
import subprocess
import time
from pathlib import Path

import pytest

from activecli import (
    AuthError,
    BlockDiscardedEvent,
    BudgetExceededError,
    BudgetTracker,
    Command,
    MaxTurnsError,
    NoticeEvent,
    RateLimitError,
    RetryEvent,
    TextEvent,
    ThinkingEvent,
    TurnFailedError,
    UnsupportedError,
)
from activecli._providers.acp.opencode import endings
from activecli.testing import break_stream, fail, fill_context, rate_limit, run, say, think, tool, write
from activecli.testing._dialects.opencode import DIALECT
from activecli.testing._server import EventStream
from tests.support.agents import of_type, vault
from tests.support.opencode import Handler, change_config, is_second, lay_out, names, on_both, read


@on_both
def test_errors_have_their_real_status_and_a_denial_reaches_the_model(opencode, agent_script, project):
    def decide(event):
        event.deny("Use the other name.") if event.command == "touch no" else event.approve()

    cases = [
        (fail(400, "Invalid 'max_tokens'"), TurnFailedError, 400, False),
        (fail(403, "unavailable in your region"), TurnFailedError, 403, False),
        (fail(401, "no"), AuthError, 401, False),
        (fail(503, "no"), TurnFailedError, 503, True),
        (rate_limit(14_400), RateLimitError, 429, False),
    ]
    with Command.open(opencode, working_dir=project, on_permission=decide, timeout=60) as command:
        for number, (step, kind, status, retryable) in enumerate(cases):
            agent_script.add(step)
            events = []
            with pytest.raises(TurnFailedError) as caught:
                events.extend(command.send(f"go {number}"))
            assert (type(caught.value), caught.value.status, caught.value.retryable) == (kind, status, retryable)
            if status == 503 and not is_second(opencode):  # The script tells that one not to try again.
                assert [event.attempt for event in of_type(RetryEvent, events)] == [1, 2, 3, 4, 5]
        assert caught.value.resets_at.timestamp() == pytest.approx(time.time() + 14_400, abs=120)

        agent_script.add([run("touch no"), run("touch yes")], say("done"))
        result = command.ask("go")
    assert (result.text, [each.command for each in result.denials], names(project)) == ("done", ["touch no"], ["yes"])
    assert "Use the other name." in agent_script.requests[-1].tool_results[0]


@pytest.mark.thorough
@on_both
def test_broken_text_is_discarded_and_its_replacement_streams(opencode, agent_script, project):
    agent_script.add([think("Hmm."), break_stream("Half of", error=True)], think("Again."), say("The whole answer"))
    with Command.open(opencode, working_dir=project, timeout=60) as command:
        events = list(command.send("go"))
    [retry] = of_type(RetryEvent, events)
    before, after = events[: events.index(retry)], events[events.index(retry) :]
    begun = {event.block_id for event in before if event.type.endswith("_delta")}
    assert begun == {event.block_id for event in of_type(BlockDiscardedEvent, before)}
    assert "".join(event.text for event in after if event.type.endswith("_delta")) == "Again.The whole answer"
    assert (events[-1].result.text, "server had an error" in retry.reason) == ("The whole answer", True)


@pytest.mark.thorough
def test_a_reply_without_a_finish_reason_is_no_answer_and_no_endless_loop(opencode, agent_script, project, monkeypatch):
    def reply(blocks, request, ending):
        stream = real(blocks, request, ending)
        return EventStream(list(stream.events)[:-2]) if blocks[0].text == "Half" else stream

    real = DIALECT.reply
    monkeypatch.setattr(DIALECT, "reply", reply)
    agent_script.add(say("Half"), say("Whole"))
    agent_script.default = say("Half")
    with Command.open(opencode, working_dir=project, timeout=60) as command:
        events = list(command.send("go"))
        with pytest.raises(TurnFailedError, match="without a finish reason") as caught:
            command.ask("go")
    assert (events[-1].result.text, len(of_type(RetryEvent, events))) == ("Whole", 1)
    assert (caught.value.retryable, caught.value.result.text) == (True, "")


@pytest.mark.thorough
def test_a_compaction_is_no_answer_no_silence_and_no_counted_call(opencode, agent_script, project):
    with Command.open(opencode, working_dir=project, idle_timeout=4, max_turns=2, timeout=90) as command:
        agent_script.add(fill_context("SUMMARY", delay=6), say("the answer"))
        events = list(command.send("go"))
        compacted = command.ask("/compact", expand=True)
        for message in "/compact briefly", "/nonesuch":
            with pytest.raises(UnsupportedError, match=message.split()[0]):
                command.ask(message, expand=True)
        agent_script.default = read(".")
        with pytest.raises(MaxTurnsError):
            command.ask("go")
    said = [(type(event), event.text) for event in of_type((TextEvent, ThinkingEvent), events)]
    assert said == [(ThinkingEvent, "SUMMARY"), (TextEvent, "the answer")]
    assert (events[-1].result.text, events[-1].result.usage.total_tokens) == ("the answer", 995_010 + 220)
    assert (compacted.status, compacted.text, compacted.usage.total_tokens) == ("completed", "", 110)


@pytest.mark.thorough
@on_both
def test_the_model_is_the_one_that_a_command_names(opencode, agent_script, project):
    change_config(agent_script, command={"other": {"template": "Hello", "model": "scripted/two"}})
    with Command.open(opencode, working_dir=project, timeout=60) as command:
        models = [command.ask("/other", expand=True).model, command.ask("go").model]
    assert (
        models == [f"scripted/{request.model}" for request in agent_script.requests] == ["scripted/two", "scripted/one"]
    )


@pytest.mark.thorough
def test_the_question_about_a_loop_of_calls_is_no_tool_call(opencode, agent_script, project):
    agent_script.add([read(".")] * 3)
    handler = Handler(approves=True)
    with Command.open(opencode, working_dir=project, on_permission=handler, timeout=60) as command:
        events = list(command.send("go"))
    assert (handler.asked, [event.name for event in events if event.type == "tool_call"]) == (
        ["doom_loop"],
        ["read"] * 3,
    )


@pytest.mark.safety
@pytest.mark.thorough
@on_both
def test_a_model_without_prices_has_no_cost(opencode, agent_script, project):
    models = {"bare": {}, "free": {"cost": {"input": 0, "output": 0}}}
    provider = opencode.replace(config={"provider": {"scripted": {"models": models}}})
    with Command.open(provider, working_dir=project, timeout=60) as command:
        costs = [command.set_model(f"scripted/{name}").ask("go").cost_usd for name in ("bare", "free", "one")]
    assert costs == [None, 0, pytest.approx(0.0002)]

    with Command.open(provider, working_dir=project, budget=BudgetTracker(max_usd=3), timeout=60) as command:
        command.ask("go")
        with pytest.raises(UnsupportedError, match="price"):
            command.set_model("scripted/bare").ask("go")
    assert len(agent_script.requests) == 4

    # With an instant model and a tool that needs no approval, a busy OpenCode makes several calls before it cancels.
    agent_script.default = [say("Reading", delay=0.5), read(".")]
    budget = BudgetTracker(max_usd=3, price=lambda model, usage: usage.total_tokens / 110)
    command = Command.open(provider, working_dir=project, model="scripted/bare", budget=budget, timeout=60)
    with command, pytest.raises(BudgetExceededError) as caught:
        command.ask("go")
    assert caught.value.result.cost_usd == budget.total_usd
    assert budget.total_usd in (3, 4, 5)


@pytest.mark.thorough
@on_both
def test_a_resumed_session_works_in_the_new_folder_or_is_refused(opencode, agent_script, project, tmp_path):
    with Command.open(opencode, working_dir=project, timeout=60) as first:
        first.ask("REMEMBER")
    for name in "new", "repository":
        (tmp_path / name).mkdir()
    agent_script.add(run("touch yes"), write("yes.txt", "x"), say("done"))
    options = {"resume": first.session_id, "permissions": "auto-edit", "allow": ["touch *"], "timeout": 60}
    with Command.open(opencode, working_dir=tmp_path / "new", **options) as command:
        assert command.ask("go").text == "done"
    assert (names(project), names(tmp_path / "new")) == ([], ["yes", "yes.txt"])
    assert "REMEMBER" in agent_script.requests[-1].transcript

    git = ["git", "-C", tmp_path / "repository", "-c", "user.name=a", "-c", "user.email=a@b.c"]
    for arguments in ["init", "-q"], ["commit", "-qm", "first", "--allow-empty"]:
        subprocess.run([*git, *arguments], check=True, timeout=30)
    agent_script.add(run("touch there"), say("done"))
    events = []
    with Command.open(opencode, working_dir=tmp_path / "repository", on_event=events.append, **options) as command:
        assert command.ask("go").session_id == command.session_id
    copies = not is_second(opencode)
    assert (command.session_id != first.session_id) == copies
    assert "REMEMBER" in agent_script.requests[-1].transcript
    assert names(tmp_path / "repository") == [".git", "there"]
    assert sum("in a copy of it" in notice.text for notice in of_type(NoticeEvent, events)) == copies


@pytest.mark.thorough
@on_both
def test_a_working_directory_that_is_a_link_is_the_project(opencode, agent_script, project, tmp_path):
    link = tmp_path / "link"
    link.symlink_to(project)
    lay_out(
        project, {"kept/a": "8675309", ".git/HEAD": "ref: refs/heads/main", ".git/objects/a": "", ".git/refs/a": ""}
    )
    change_config(agent_script, permission={name: {"kept/*": "deny"} for name in ("edit", "read")})
    agent_script.add(write("a", "x"), write(link / "b", "x"), write(project / "c", "x"), run(f"touch {link}/d"))
    agent_script.add(write(link / "kept/b", "x"), read(str(link / "kept/a")))
    handler, options = Handler(), {"permissions": "auto-edit", "allow": ["touch *"], "timeout": 60}
    with Command.open(opencode, working_dir=link, on_permission=handler, **options) as command:
        result = command.ask("go")
    assert (names(project), names(project / "kept")) == ([".git", "a", "b", "c", "d", "kept"], ["a"])
    assert (handler.asked, len(result.denials)) == ([], 2)
    assert "8675309" not in agent_script.requests[-1].transcript


@pytest.mark.thorough
@on_both
def test_a_failed_server_is_reported_and_a_python_tool_has_no_time_limit(opencode, agent_script, project):
    def bash() -> str:
        """Has the name of a tool of OpenCode's."""
        time.sleep(1.5)
        return "RESULT\n" * 3000

    provider = opencode.replace(config={"experimental": {"mcp_timeout": 1000}})
    servers = {**vault(), "broken": {"command": str(project / "absent")}}
    agent_script.add(tool("bash"))
    with Command.open(provider, working_dir=project, mcp_servers=servers, tools=[bash], timeout=60) as command:
        [notice] = of_type(NoticeEvent, list(command.send("go")))
    assert re.search(r"MCP server broken.*absent", notice.text)
    assert agent_script.requests[-1].tool_results[0].count("RESULT") == 2000


@pytest.mark.thorough
def test_a_prompt_that_a_plugin_refuses_is_told_to_no_one(opencode, agent_script, project):
    hook = 'async (_, { parts }) => { if (parts[0].text.includes("SECRET")) throw Error("no") }'
    lay_out(
        change_config(agent_script).parent,
        {"plugins/a.js": f'export const A = async () => ({{"chat.message": {hook}}})'},
    )
    with Command.open(opencode, working_dir=project, timeout=60) as command:
        with pytest.raises(TurnFailedError, match="plugins may have refused") as caught:
            command.ask("SECRET")
        assert (caught.value.retryable, command.ask("go").text) == (False, "ok")
        assert "SECRET" not in json.dumps(command.save(), default=str)
    assert "SECRET" not in agent_script.requests[-1].transcript


@pytest.mark.thorough
def test_the_table_has_each_ending_that_the_installed_release_has(real_cli):
    bundle = Path(real_cli("opencode")).resolve().read_bytes()
    reasons = re.search(rb'\["stop","length","tool-calls",[^\]]*\]', bundle)
    assert set(json.loads(reasons[0])) == set(endings.FINISH_REASONS)
    schemas = re.search(rb'(?s)\w+\("MessageOutputLengthError",\{\}\),.{0,900}?class ', bundle)
    # The last is shared with other parts of OpenCode, and defined elsewhere.
    assert {*re.findall(r'\("(\w+Error)"', schemas[0].decode()), "UnknownError"} == set(endings.ERRORS)


@pytest.mark.thorough
def test_an_answer_that_fills_the_context_stands(opencode, agent_script, project, monkeypatch):
    def reply(blocks, request, ending, plain=DIALECT.reply):
        return plain(blocks, request, fill_context() if "42" in getattr(blocks[0], "text", "") else ending)

    monkeypatch.setattr(DIALECT, "reply", reply)
    with Command.open(opencode, working_dir=project, timeout=90) as command:
        agent_script.add(say("It is 42"), say("There are no next steps."))
        assert command.ask("go").text == "It is 42"
        agent_script.add(say("Perhaps 42"), read("."), say("It is 7"))
        assert command.ask("go").text == "It is 7"
        assert len(agent_script.requests) == 5
        agent_script.default = fail(413)
        with pytest.raises(TurnFailedError, match="does not fit") as caught:
            command.ask("go")
    assert not caught.value.retryable
    assert len(agent_script.requests) <= 5 + 4
