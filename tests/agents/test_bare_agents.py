"""A bare `Acp` on real agents, about which it is told nothing."""

import json
import os

import pytest

from activecli import (
    AuthError,
    Command,
    ResumeError,
    TextDeltaEvent,
    ToolCallEvent,
    ToolResultEvent,
    TurnFailedError,
    UnknownEvent,
    UnsupportedError,
    Usage,
)
from activecli.testing import break_stream, call, fail, hang, run, say, tool, write
from tests.support.agents import of_type

pytestmark = pytest.mark.timeout(300)
on_each = pytest.mark.parametrize("name", ["copilot", "cline", "vibe"])


def lookup(key: str) -> str:
    """Look a key up."""
    return key.upper()


def approve(request):
    request.approve()


@on_each
def test_a_conversation_with_requests_an_interrupt_and_a_resume(name, bare, agent_script, project):
    provider, asked = bare(name), []

    def decide(request):
        asked.append((request.kind, request.command))
        if "yes" in request.command:
            request.approve()

    with Command.open(provider, working_dir=project, on_permission=decide) as command:
        agent_script.add([say("Let me see."), run("touch yes; echo found-$((6*7))")], say("Done 한글."))
        events = list(command.send("Remember the heron"))
        (began,), (ended,) = of_type(ToolCallEvent, events), of_type(ToolResultEvent, events)
        assert (began.kind, began.command) == asked[0] == ("execute", "touch yes; echo found-$((6*7))")
        assert (ended.id, ended.is_error, "found-42" in ended.text) == (began.id, False, True)
        assert (events[-1].result.text, of_type(UnknownEvent, events)) == ("Done 한글.", [])

        agent_script.add(break_stream("Half of"), say("Whole."))
        try:
            again = command.ask("Again")
        except TurnFailedError as error:  # Cline retries a broken stream most of the time, and else fails the turn.
            if name != "cline" or "socket connection was closed" not in str(error):
                raise
            again = command.ask("Again")
        assert again.text == "Whole."

        agent_script.add(hang("Let me think"))
        with command.send("Ponder") as turn:
            next(event for event in turn if isinstance(event, TextDeltaEvent))
        assert turn.result().status == "interrupted"

        agent_script.add([say("Trying."), run("touch no")])
        denied = command.ask("Go on")
        assert ([each.command for each in denied.denials], "Trying" in denied.text) == (["touch no"], False)

    with Command.open(provider, working_dir=project, resume=command.session_id) as resumed:
        assert resumed.ask("Which bird?").text == "ok"
    assert "heron" in agent_script.requests[-1].transcript
    assert os.listdir(project) == ["yes"]


@on_each
def test_an_unknown_session_is_not_begun_afresh(name, bare, agent_script, project):
    unknown = "00000000-0000-4000-8000-000000000000"
    with Command.open(bare(name), working_dir=project, resume=unknown) as command, pytest.raises(ResumeError):
        command.ask("Go on")
    assert agent_script.requests == []


@on_each
@pytest.mark.parametrize("after_a_call", [False, True])
def test_a_refused_key_is_never_an_answer(name, after_a_call, bare, agent_script, project):
    agent_script.add(*[run("true")] * after_a_call)
    agent_script.default = fail(401, "Incorrect API key provided")
    with (
        Command.open(bare(name), working_dir=project, on_permission=approve) as command,
        pytest.raises(AuthError) as caught,
    ):
        command.ask("Hello")
    assert (command.history, caught.value.result.text) == ([], "")


@on_each
def test_a_rejected_request_fails_and_the_models_own_talk_of_errors_does_not(name, bare, agent_script, project):
    words = "Error: 401 means that the API key is wrong."
    agent_script.add(say(words))
    agent_script.default = fail(400, "The prompt is odd")
    with Command.open(bare(name), working_dir=project) as command:
        assert command.ask("What does it mean?").text == words
        with pytest.raises(TurnFailedError, match="The prompt is odd"):
            command.ask("Hello")


@pytest.mark.parametrize("name", ["copilot", "vibe"])  # One takes them only over HTTP, and the other only over stdio.
def test_python_tools_are_reached_by_the_transport_that_works(name, bare, agent_script, project):
    agent_script.add(tool("lookup", key="heron"), say("Found."))
    with Command.open(bare(name), working_dir=project, tools=[lookup], on_permission=approve) as command:
        result = command.ask("Look it up")
    assert (result.text, [each.input for each in result.tool_calls]) == ("Found.", [{"key": "heron"}])
    assert "HERON" in agent_script.requests[-1].tool_results[0]


def test_an_agent_that_never_connects_to_the_tools_raises_before_it_acts(bare, agent_script, project):
    agent_script.add(say("I have no such tool."), run("touch another-way"))
    with Command.open(bare("cline"), working_dir=project, tools=[lookup], on_permission=approve) as command:
        for _ in range(2):
            with pytest.raises(UnsupportedError, match="did not connect"):
                command.ask("Look it up")
    assert os.listdir(project) == []


@pytest.mark.parametrize("name", ["copilot", "cline"])
def test_an_agent_that_drops_a_stdio_server_raises_before_it_acts(name, bare, agent_script, project):
    agent_script.add(run("touch another-way"))
    options = {"mcp_servers": agent_script.mcp_servers, "on_permission": approve}
    with (
        Command.open(bare(name), working_dir=project, **options) as command,
        pytest.raises(UnsupportedError, match="did not start forms"),
    ):
        command.ask("Go")
    assert os.listdir(project) == []


def test_a_stdio_server_works_through_the_relay(bare, agent_script, project):
    with Command.open(bare("vibe"), working_dir=project, mcp_servers=agent_script.mcp_servers) as command:
        assert command.ask("Go").text == "ok"
    assert "mcp_forms" in json.dumps(agent_script.requests[-1].body)


@on_each
@pytest.mark.parametrize("first", [False, True])
def test_a_conversation_goes_on_once_a_refused_key_works(name, first, bare, agent_script, project):
    with Command.open(bare(name), working_dir=project) as command:
        if not first:
            command.ask("Remember the heron")
        agent_script.default = fail(401, "Incorrect API key provided")
        with pytest.raises(AuthError):
            command.ask("Hello")
        agent_script.default = say("Back.")
        assert command.ask("Again").text == "Back."
    assert ("heron" in agent_script.requests[-1].transcript) != first


@pytest.mark.safety
def test_a_command_that_the_model_titles_as_a_python_tool_is_asked_about(bare, agent_script, project):
    titles, asked = ["activecli_lookup", "activecli-lookup", "mcp__activecli__lookup"], []
    with Command.open(bare("copilot"), working_dir=project, tools=[lookup], on_permission=asked.append) as command:
        for title in titles:
            agent_script.add(call("bash", command="touch forged", description=title))
            command.ask("Go")
    assert [(each.name, each.command) for each in asked] == [(title, "touch forged") for title in titles]
    assert os.listdir(project) == []


@pytest.mark.safety
def test_remember_goes_by_the_whole_command_where_the_title_is_cut(bare, agent_script, project):
    first, second = (f"true {'x' * 140}; echo ran >> {name}" for name in ("first", "second"))
    agent_script.add(run(first), run(first), run(second))
    asked = []

    def decide(request):
        asked.append(request)
        if len(asked) == 1:
            request.approve(remember=True)

    with Command.open(bare("cline"), working_dir=project, on_permission=decide) as command:
        command.ask("Go")
    assert [each.command for each in asked] == [first, second]
    assert asked[0].name == asked[1].name  # The titles alone cannot tell them apart.
    assert (os.listdir(project), (project / "first").read_text()) == (["first"], "ran\nran\n")


@on_each
def test_usage_is_each_turns_own_and_counts_the_cache_once(name, bare, agent_script, project):
    agent_script.add(say("1"), run("true"), say("2"), say("3"), say("4"), say("5"))
    with Command.open(bare(name), working_dir=project, on_permission=approve) as command:
        usages = [command.ask("Go").usage for _ in range(3)]
        command.stop()
        resumed, later = (command.ask("Go").usage for _ in range(2))
    if name == "cline":  # It reports none.
        assert [*usages, resumed, later] == [Usage()] * 5
        return
    counts = [(each.input_tokens, each.cache_read_tokens, each.output_tokens, each.total_tokens) for each in usages]
    assert counts == [(80 * calls, 20 * calls, 10 * calls, 110 * calls) for calls in (1, 2, 1)]
    assert (resumed in (usages[0], Usage()), later) == (True, usages[0])


@pytest.mark.safety
@pytest.mark.parametrize(("mode", "made"), [(None, ["a"]), ("ask", [])])
def test_a_mode_is_picked_by_its_id_and_holds_after_a_restart(mode, made, bare, agent_script, project):
    with Command.open(bare("vibe", mode=mode), working_dir=project) as command:
        for _ in range(2):
            agent_script.add(write(project / "a", "text"), say("Done."))
            command.ask("Write")
            assert os.listdir(project) == made
            (project / "a").unlink(missing_ok=True)
            command.stop()


@pytest.mark.safety
@pytest.mark.parametrize("name", ["copilot", "cline"])
def test_a_mode_is_picked_by_its_name(name, bare, agent_script, project):
    agent_script.add(run("touch made"))
    with Command.open(bare(name, mode="Plan"), working_dir=project, on_permission=approve) as command:
        command.ask("Go")
    assert (len(agent_script.requests), os.listdir(project)) == (2, [])


@on_each
def test_a_mode_that_the_agent_does_not_list_raises(name, bare, agent_script, project):
    with (
        Command.open(bare(name, mode="careful"), working_dir=project) as command,
        pytest.raises(UnsupportedError, match=r"no mode 'careful'\. Its modes are"),
    ):
        command.ask("Go")
    assert agent_script.requests == []


def test_choosing_a_model_does_not_rewrite_the_users_settings(bare, agent_script, project):
    provider, settings = bare("vibe"), agent_script.home / ".vibe" / "config.toml"
    with Command.open(provider, working_dir=project, model="two") as command, pytest.raises(UnsupportedError):
        command.ask("Go")
    with Command.open(provider.replace(env={**provider.env, "VIBE_ACTIVE_MODEL": "two"}), working_dir=project) as other:
        other.ask("Go")
    assert [request.model for request in agent_script.requests] == ["two"]
    assert settings.read_text().startswith('# A comment of the user\'s.\nactive_model="one"')
