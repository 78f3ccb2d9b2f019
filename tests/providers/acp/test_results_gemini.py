"""Gemini CLI: a result is true in what ACP hides, such as finish reasons, hooks, side calls and fallbacks."""

import re
import sys
import time
from pathlib import Path

import pytest

from activecli import (
    AuthError,
    BlockDiscardedEvent,
    Command,
    Gemini,
    MaxTurnsError,
    NoticeEvent,
    RateLimitError,
    RetryEvent,
    TextDeltaEvent,
    TextEvent,
    ThinkingEvent,
    TurnFailedError,
    UnsupportedError,
    Usage,
)
from activecli._providers.acp.endings import STOP_REASONS
from activecli._providers.acp.gemini import endings
from activecli._providers.acp.gemini.provider import _COMMANDS
from activecli.testing import (
    block_prompt,
    break_stream,
    call,
    cut_off,
    fail,
    fill_context,
    hang,
    rate_limit,
    refuse,
    run,
    say,
    think,
    tool,
    usage_limit,
)
from activecli.testing._dialects import gemini as dialect
from tests.support.agents import of_type
from tests.support.gemini import change_settings, hooks, put, record_trust

posix = pytest.mark.skipif(sys.platform == "win32", reason="the commands are POSIX ones")
RETRIES_ON = {"enableAutoUpdate": False, "enableAutoUpdateNotification": False}


def failure(command, message="go", kind=TurnFailedError, **options):
    with pytest.raises(kind) as raised:
        command.ask(message, **options)
    return raised.value


def test_what_acp_reports_as_a_finished_turn(gemini, agent_script, project, monkeypatch):
    with Command.open(gemini, working_dir=project, instructions="Speak Latin.", timeout=60) as command:
        agent_script.add(refuse())
        assert "safety filter" in str(failure(command))

        agent_script.add([say("A draft."), call("no_such_tool")], [say("Amster"), think("Hm."), say("dam")])
        result = command.ask("go")
        assert (result.text, result.model, command.model) == ("Amsterdam", agent_script.requests[-1].model, None)
        assert "Speak Latin." in agent_script.requests[-1].transcript

        # After a tool call the CLI itself accepts any reply.
        for step, words, retryable, text in (
            (cut_off("Half a"), "MAX_TOKENS", False, "Half a"),
            (block_prompt(), "blocked the prompt", False, ""),
            (break_stream("Half a"), "failed the turn", True, ""),
            (fail(403, "not in your region"), "not in your region", False, ""),
            (fail(500), "scripted failure", True, ""),
        ):
            agent_script.add([say("Looking."), call("list_directory", dir_path=".")], step)
            error = failure(command)
            assert (words in str(error), error.retryable, error.result.text) == (True, retryable, text), str(error)
            assert error.status == getattr(step, "status", None)

        monkeypatch.setitem(dialect._FINISH_REASONS, "normal", "SOMETHING_NEW")
        assert "unknown way: the finish reason SOMETHING_NEW" in str(failure(command))

        before = len(agent_script.requests)
        assert "/compress" in str(failure(command, "/compress", UnsupportedError, expand=True))
        assert len(agent_script.requests) == before


@pytest.mark.thorough
def test_routing_and_compaction_are_counted_and_are_no_silence_and_no_answer(
    gemini, agent_script, project, monkeypatch
):
    def with_usage(http):
        response = read(http)
        if "complexity" in str(getattr(response, "body", "")) and http.path.endswith(":generateContent"):
            response.body["usageMetadata"] = {
                "promptTokenCount": 7,
                "cachedContentTokenCount": 3,
                "thoughtsTokenCount": 2,
            }
        return response

    read = dialect.read
    monkeypatch.setattr(dialect, "read", with_usage)
    agent_script.add(say("Hello."), fill_context("SUMMARY", delay=8), say("42"))
    with Command.open(gemini, working_dir=project, timeout=60, idle_timeout=5) as command:
        assert command.ask("hi").usage == Usage(
            input_tokens=104, cache_read_tokens=3, output_tokens=12, reasoning_tokens=2
        )
        events = list(command.send("go"))
        result = events[-1].result
        assert (result.text, result.usage.total_tokens) == ("42", 9 + 900_010 + 2 * 110 + 110)
        assert [event.text for event in of_type(ThinkingEvent, events)] == ["SUMMARY"]
        assert "SUMMARY" in agent_script.requests[-1].transcript


@pytest.mark.thorough
def test_the_model_is_the_one_that_answered_after_a_fallback(gemini, agent_script, project):
    agent_script.add(usage_limit(), say("from the other"))
    with Command.open(gemini, working_dir=project, permissions="plan", timeout=60) as command:
        result = command.ask("remember the heron")
        first, second = (request.model for request in agent_script.requests)
        assert (result.text, result.model, first != second) == ("from the other", second, True)
        command.ask("and the crane")
        command.stop()
        command.ask("which birds")
    assert all(bird in agent_script.requests[-1].transcript for bird in ("heron", "crane"))


@pytest.mark.thorough
def test_the_clis_own_retries_have_their_cause_and_take_back_their_text(gemini, agent_script, project):
    change_settings(agent_script, general=RETRIES_ON)
    agent_script.add([say("A draft"), think("Hm."), break_stream("and more", error=True)], say("42"))
    with Command.open(gemini, working_dir=project, timeout=60, max_turns=1) as command:
        events = list(command.send("go"))
        *drafts, _ = dict.fromkeys(event.block_id for event in of_type(TextDeltaEvent, events))
        assert sorted(event.block_id for event in of_type(BlockDiscardedEvent, events)) == drafts
        assert (len(drafts), len(of_type(RetryEvent, events)), events[-1].result.text) == (2, 1, "42")

        agent_script.add(refuse(), say("43"))
        result = command.ask("go")
        assert (result.text, result.usage.total_tokens) == ("43", 220)

        agent_script.add(rate_limit(14_400))
        error = failure(command, kind=RateLimitError)
        assert (error.retryable, error.resets_at is not None) == (False, True)

        agent_script.add(rate_limit(2))
        with command.send("go") as turn:
            retry = next(event for event in turn if isinstance(event, RetryEvent))
        assert (type(retry._cause), "scripted rate limit" in retry.reason) == (RateLimitError, True)


@posix
@pytest.mark.thorough
def test_a_turn_that_a_hook_ends_or_has_done_again(gemini, agent_script, project, tmp_path):
    scripts = {
        "BeforeAgent": 'if "PASSWORD" in given["prompt"]: answer(decision="deny", reason="it holds a secret")',
        "BeforeModel": 'if "EXPENSIVE" in json.dumps(given["llm_request"]["messages"][-1]):\n'
        '    answer(**{"continue": False, "stopReason": "over budget"})',
        "AfterAgent": 'if given["prompt_response"].split() == ["draft"]: answer(decision="deny", reason="try again")',
    }
    change_settings(agent_script, hooks=hooks(tmp_path, **scripts))
    record_trust(agent_script, {project: "TRUST_FOLDER"})
    agent_script.add(say("draft"), say("final"))
    with Command.open(gemini, working_dir=project, timeout=60) as command:
        error = failure(command, "my PASSWORD")
        assert ("it holds a secret" in str(error), error.retryable, "PASSWORD" in command.save()) == (
            True,
            False,
            False,
        )
        events = list(command.send("go"))
        draft, _ = of_type(TextEvent, events)
        assert [event.block_id for event in of_type(BlockDiscardedEvent, events)] == [draft.block_id]
        assert (events[-1].result.text, events[-1].result.usage.total_tokens) == ("final", 220)
        assert "over budget" in str(failure(command, "EXPENSIVE"))
    assert len(agent_script.requests) == 2


@posix
@pytest.mark.thorough
def test_calls_that_acp_does_not_show_count_and_an_interrupted_turn_is_remembered(gemini, agent_script, project):
    agent_script.add(run("echo the heron"), hang("half"), say("noted"))
    agent_script.default = call("no_such_tool")
    with Command.open(gemini, working_dir=project, timeout=60, max_turns=3) as command:
        with command.send("remember the crane") as turn:
            next(event for event in turn if isinstance(event, TextDeltaEvent))
        command.ask("which birds")
        assert [agent_script.requests[-1].transcript.count(bird) for bird in ("the heron", "the crane")] == [1, 1]
        failure(command, kind=MaxTurnsError)
    assert len(agent_script.requests) - 3 in range(3, 10)  # The interrupt races a model that answers at once.


@pytest.mark.thorough
def test_python_tools_may_be_slow_large_and_long_named_and_a_broken_server_is_a_notice(
    gemini, agent_script, project, tmp_path
):
    def slow() -> str:
        """Take longer than the CLI's ten minutes, on its fast clock."""
        time.sleep(2)
        return "x" * 300_000 + "END"

    def read_file() -> str:
        """Have the name of one of the CLI's tools."""
        return "mine"

    def named() -> str:
        """Have the longest name that a tool can have."""
        return "long"

    named.__name__ = "a" * 43 + "_long"
    fast = "const set = setTimeout; globalThis.setTimeout = (f, ms, ...a) => set(f, ms >= 6e5 ? ms / 1e3 : ms, ...a);"
    provider = gemini.replace(env={**gemini.env, "NODE_OPTIONS": f'--require "{put(tmp_path / "fast.cjs", fast)}"'})
    agent_script.add(tool("slow"), tool("read_file"))
    agent_script.add(lambda request: call(next(name for name in request.tool_names if name.endswith("_long"))))
    options = {"tools": [slow, read_file, named], "mcp_servers": {"broken": {"command": "/nonexistent/x"}}}
    with Command.open(provider, working_dir=project, permissions="plan", timeout=60, **options) as command:
        events = list(command.send("go"))
    (notice,) = of_type(NoticeEvent, events)
    assert re.search("MCP server broken: .*ENOENT", notice.text)
    assert [each.name for each in events[-1].result.tool_calls] == ["slow", "read_file", named.__name__]
    results = [request.tool_results[0] for request in agent_script.requests[1:]]
    assert ("x" * 300_000 + "END" in results[0], "mine" in results[1], "long" in results[2]) == (True, True, True)


def test_a_list_of_servers_that_leaves_out_the_python_tools_is_refused(gemini, agent_script, project):
    def lookup() -> str:
        """Look something up."""
        return ""

    change_settings(agent_script, mcp={"allowed": ["other"]})
    with Command.open(gemini, working_dir=project, tools=[lookup]) as command:
        assert "mcp.allowed" in str(failure(command, kind=UnsupportedError))


@posix
@pytest.mark.thorough
@pytest.mark.parametrize("own", [{}, {"NODE_OPTIONS": "--no-warnings", "GEMINI_CLI_NO_RELAUNCH": ""}])
def test_the_users_node_options_and_telemetry_stay_theirs(gemini, agent_script, project, tmp_path, own):
    log = tmp_path / "telemetry.log"
    change_settings(agent_script, telemetry={"enabled": True, "target": "local", "outfile": str(log)})
    agent_script.add(run('echo "[$NODE_OPTIONS]"'), cut_off("half"))
    provider = gemini.replace(env={**gemini.env, **own})
    with Command.open(provider, working_dir=project, on_permission=lambda event: event.approve()) as command:
        assert "MAX_TOKENS" in str(failure(command))
    assert f"[{own.get('NODE_OPTIONS', '')}]" in agent_script.requests[1].tool_results[0]
    assert log.exists()


def test_the_tables_have_every_ending_of_the_installed_cli(real_cli):
    bundle = Path(real_cli("gemini")).resolve().parent
    chunks = re.findall(r'"\./(chunk-\w+\.js)"', (bundle / "gemini.js").read_text("utf-8"))
    core = max((bundle / name for name in chunks), key=lambda path: path.stat().st_size).read_text("utf-8")
    reasons = re.search(r'"FINISH_REASON_UNSPECIFIED"\] = (?s:.*?)\}\)', core)[0]
    assert set(re.findall(r'= "(\w+)"', reasons)) == set(endings.FINISH_REASONS)
    assert set(re.findall(r'new InvalidStreamError\(".*", "(\w+)"\)', core)) == set(endings.INVALID_STREAMS)
    program = next(bundle.glob("gemini-*.js")).read_text("utf-8")
    schema = re.search(r"var zStopReason = (?s:.*?)\]\);", program)[0]
    assert set(re.findall(r'"(\w+)"', schema)) == set(STOP_REASONS)
    commands = re.findall(r"register\(new (\w+)Command\(", program)
    assert sorted(map(str.lower, commands)) == list(_COMMANDS)


@pytest.mark.parametrize(
    ("status", "message", "details", "kind", "retryable", "resets"),
    [
        (400, "API key expired.", {"reason": "API_KEY_INVALID"}, AuthError, False, False),
        (400, "Invalid 'max_tokens': over your quota of 429", {}, TurnFailedError, False, False),
        (400, "Your project has exceeded its spending cap.", {}, RateLimitError, False, False),
        (429, "Quota exceeded, limit: 0. Please retry in 12.5s.", {}, RateLimitError, False, False),
        (429, "Quota exceeded, limit: 10. Please retry in 12.5s.", {}, RateLimitError, True, True),
        (429, "Used up.", {"violations": [{"quotaId": "PerDay"}], "retryDelay": "34s"}, RateLimitError, False, False),
        (429, "Your quota will reset after 3h2m1s.", {"reason": "QUOTA_EXHAUSTED"}, RateLimitError, False, True),
        (429, "No capacity.", {"reason": "MODEL_CAPACITY_EXHAUSTED"}, RateLimitError, True, False),
        (503, "The model is overloaded.", {}, TurnFailedError, True, False),
    ],
)
def test_an_api_error_is_classified_by_its_details(status, message, details, kind, retryable, resets):
    error = endings.api_failure({"status": status, "message": message, "details": [details]}, Gemini.profile)
    assert (type(error), error.status, error.retryable) == (kind, status, retryable)
    assert (getattr(error, "resets_at", None) is not None) == resets


@pytest.mark.thorough
def test_a_turn_that_is_interrupted_in_its_first_call_names_the_routed_model(gemini, agent_script, project):
    agent_script.add(hang("so far"))
    with Command.open(gemini, working_dir=project) as command, command.send("go") as turn:
        next(event for event in turn if event.type == "text_delta")
        turn.interrupt()
        assert turn.result().model == agent_script.requests[-1].model != "auto"
