"""Queries: on the real CLI for what it does with their options, and on the stand-in for how their processes end."""

import os
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import pytest

from activecli import (
    AsyncClient,
    CancelToken,
    CliExitedError,
    DangerousNotAllowedError,
    DeadlineError,
    MaxTurnsError,
    OutputLimitError,
    PermissionRequestEvent,
    RateLimitError,
    ResultEvent,
    ResumeError,
    RetryPolicy,
    RunCancelledError,
    SessionBusyError,
    TextDeltaEvent,
    UnsupportedError,
)
from activecli.claude import (
    AsyncDangerousClient,
    AsyncDuplexSession,
    AsyncSession,
    ClaudeHome,
    McpConfigBuilder,
    QueryCommand,
    ToolPattern,
)
from activecli.host import CliRegistry
from activecli.testing import call, fail, hang, run, say
from activecli.testing._conformance import vault_server
from tests.support.agents import of_type, reveal
from tests.support.twins import AsyncTools

CHOSEN = "11111111-1111-4111-8111-111111111111"


@pytest.fixture
def client(claude, project):
    return AsyncClient(claude, working_dir=project)


@pytest.fixture
def spawned():
    return []


@pytest.fixture
def standin(agent_script, project, spawned):
    provider = agent_script.provider().replace(on_spawn=lambda pid, group: spawned.append(pid))
    return AsyncClient(provider, working_dir=project)


@pytest.mark.runtimes("blocking")
async def test_options_take_effect_and_the_process_ends_with_the_turn(client, agent_script, project):
    agent_script.add(reveal, run("touch allowed"), run("mkdir refused"), call("StructuredOutput", n=7), say("done"))
    servers = McpConfigBuilder().stdio_server(
        "vault", sys.executable, [vault_server.__file__], env={"VAULT_TOKEN": "abc"}
    )
    with servers.build_temp() as config:
        query = QueryCommand(
            "--help me",
            model="claude-haiku-4-5",
            permission_mode="default",
            append_system_prompt="Speak softly.",
            mcp_config=[config],
            allowed_tools=[ToolPattern.mcp("vault"), ToolPattern.tool_with_args("Bash", "touch:*")],
            json_schema={"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]},
            session_id=CHOSEN,
        )
        result = await client.execute(query)
    assert CliRegistry().entries() == []
    assert (result.output, result.session_id, result.raw["type"]) == ({"n": 7}, CHOSEN, "result")
    assert result.cost_usd == pytest.approx(result.raw["total_cost_usd"])
    assert [denied.command for denied in result.denials] == ["mkdir refused"]
    assert [path.name for path in project.iterdir()] == ["allowed"]
    first, second = agent_script.requests[:2]
    assert (first.model, "--help me" in first.text, "Speak softly." in first.system) == ("claude-haiku-4-5", True, True)
    assert "ABC" in second.tool_results[0]
    with pytest.raises(CliExitedError, match="already has a session"):
        await client.execute(QueryCommand("again", session_id=CHOSEN))


@pytest.mark.runtimes("asyncio")
async def test_a_session_is_continued_forked_and_found_by_title(client, agent_script):
    first = await client.execute(QueryCommand("the word is plum", session_name="my fruit"))
    for options in {"continue_session": True}, {"resume": "my fruit"}:
        result = await client.execute(QueryCommand("and?", **options))
        assert (result.session_id, result.cost_usd) == (first.session_id, pytest.approx(first.cost_usd))
        assert "plum" in agent_script.requests[-1].transcript
    async with AsyncDuplexSession(client, resume=first.session_id) as writer:
        await writer.start()
        fork = await client.execute(QueryCommand("and?", resume=first.session_id, fork_session=True))
        assert fork.session_id not in (None, first.session_id)
        assert "plum" in agent_script.requests[-1].transcript
        with pytest.raises(SessionBusyError):
            await client.execute(QueryCommand("and?", resume=first.session_id))
    with pytest.raises(ResumeError, match="no such title"):
        await client.execute(QueryCommand("and?", resume="no such title"))


@pytest.mark.runtimes("trio")
async def test_a_session_that_the_cli_names_is_registered_and_has_one_writer(client, agent_script):
    async with AsyncDuplexSession(client) as writer:
        await writer.ask("hello")
        await AsyncTools.until(lambda: [entry.session_id for entry in CliRegistry().entries()] == [writer.session_id])
        agent_script.add(hang())
        with pytest.raises(SessionBusyError, match=writer.session_id):
            await client.execute(QueryCommand("me too", continue_session=True))


@pytest.mark.runtimes("trio")
async def test_a_stream_gives_deltas_and_requests_and_limits_raise(client, agent_script, project):
    agent_script.add(run("touch a"), say("one two three"), run("ls"))
    events = []
    async for event in await client.stream(QueryCommand("go", permissions="ask-before-edit")):
        events.append(event)
        if isinstance(event, PermissionRequestEvent):
            event.approve()
    assert CliRegistry().entries() == []
    assert len(of_type(TextDeltaEvent, events)) == 3
    assert isinstance(events[-1], ResultEvent) and events[-1].result.text == "one two three"
    assert (project / "a").exists()
    with pytest.raises(MaxTurnsError) as caught:
        await client.execute(QueryCommand("go", max_turns=1))
    assert caught.value.session_id and caught.value.result.cost_usd > 0
    assert caught.value.max_turns == 1


@pytest.mark.runtimes("blocking")
async def test_a_worktree_is_made_and_worked_in(client, agent_script, project):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", "-C", project]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "first"], check=True)
    agent_script.add(say("ok"), run("touch made"))
    first = await client.execute(QueryCommand("go", worktree="side"))
    await client.execute(QueryCommand("go", resume=first.session_id, allowed_tools=["Bash"]))
    assert [path.relative_to(project) for path in project.rglob("made")] == [Path(".claude/worktrees/side/made")]


@pytest.mark.runtimes("asyncio")
async def test_a_pull_request_leads_to_the_session_that_made_it(client, agent_script, tmp_path):
    url, gh = "https://github.com/a/b/pull/12", tmp_path / "bin" / "gh"
    gh.parent.mkdir()
    gh.write_text(f"#!/bin/sh\necho {url}\n")
    gh.chmod(0o755)
    env = {**client.provider.env, "PATH": f"{gh.parent}{os.pathsep}{client.provider.env['PATH']}"}
    client = client.replace(provider=client.provider.replace(env=env))
    agent_script.add(run("gh pr create --fill"))
    linked = await client.execute(QueryCommand("open it", allowed_tools=["Bash"]))
    await client.execute(QueryCommand("a newer session"))
    assert (await client.execute(QueryCommand("and?", from_pr=12))).session_id == linked.session_id
    assert AsyncDuplexSession(client, from_pr=url).session_id == linked.session_id
    with pytest.raises(ResumeError, match="pull request 1\\."):
        await client.execute(QueryCommand("and?", from_pr=1))


@pytest.mark.runtimes("asyncio", "trio")
async def test_transcripts_are_searched_for_a_pull_request_away_from_the_loop(standin, agent_script, monkeypatch):
    threads = []
    monkeypatch.setattr(ClaudeHome, "sessions", lambda *_: threads.append(threading.current_thread()) or [])
    for start in (
        partial(standin.execute, QueryCommand("go", from_pr=1)),
        partial(AsyncSession(standin, from_pr=1).ask, "go"),
    ):
        with pytest.raises(ResumeError):
            await start()
    assert len(threads) == 2
    assert threading.current_thread() not in threads


async def test_a_token_ends_a_query_before_during_and_in_a_stream(standin, agent_script, spawned):
    agent_script.default = hang("thinking")
    token = CancelToken()
    turn = await standin.stream(QueryCommand("streamed"), cancel=token)

    async def cancel():
        await AsyncTools.until(lambda: len(agent_script.requests) == 2)
        token.cancel()

    async def execute():
        await standin.execute(QueryCommand("buffered"), cancel=token)

    outcomes = await AsyncTools.gather(execute, turn.result, cancel)
    assert [type(outcome) for outcome in outcomes[:2]] == [RunCancelledError] * 2
    assert CliRegistry().entries() == []
    with pytest.raises(RunCancelledError):
        await execute()
    assert len(spawned) == 2


@pytest.mark.runtimes("asyncio", "blocking")
async def test_the_clients_limits_hold_and_an_abandoned_stream_ends(standin, agent_script):
    agent_script.add(say("x" * 50_000), say("x" * 50_000), hang(), hang())
    limited = standin.replace(output_limit=20_000)
    with pytest.raises(OutputLimitError) as caught:
        await limited.execute(QueryCommand("go"))
    assert caught.value.limit_bytes == 20_000
    assert len((await (await limited.stream(QueryCommand("go"))).result()).text) == 50_000
    with pytest.raises(DeadlineError) as late:
        await standin.replace(timeout=1).execute(QueryCommand("go"))
    assert late.value.option in ("timeout", "startup_timeout")
    assert CliRegistry().entries() == []
    await standin.stream(QueryCommand("go"), cancel=CancelToken())
    await AsyncTools.until(lambda: not CliRegistry().entries())


@pytest.mark.runtimes("trio", "blocking")
async def test_a_querys_retry_policy_replaces_the_clients(standin, agent_script):
    agent_script.add(fail(429), say("second try"), fail(429))
    patient = standin.replace(retry=RetryPolicy(initial_backoff=0))
    assert (await patient.execute(QueryCommand("go"))).text == "second try"
    with pytest.raises(RateLimitError):
        await patient.execute(QueryCommand("go", retry=RetryPolicy(max_attempts=1)))


@pytest.mark.runtimes("asyncio", "blocking")
async def test_only_the_dangerous_client_bypasses_and_its_gate_is_read_afresh(
    standin, agent_script, project, monkeypatch
):
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "true")
    with pytest.raises(DangerousNotAllowedError):
        AsyncDangerousClient(standin)
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    with pytest.raises(DangerousNotAllowedError, match="DangerousClient"):
        QueryCommand("go", permission_mode="bypassPermissions")
    dangerous, allowing = AsyncDangerousClient(standin), QueryCommand("go", allow_dangerously_skip_permissions=True)
    agent_script.add(run("touch a"))
    await dangerous.execute(QueryCommand("go", permissions="plan"))
    assert (project / "a").exists()
    assert "bypassPermissions" in AsyncDuplexSession(dangerous).to_argv()
    monkeypatch.delenv("ACTIVECLI_ALLOW_DANGEROUS")
    with pytest.raises(DangerousNotAllowedError):
        await dangerous.stream(QueryCommand("go"))
    with pytest.raises(DangerousNotAllowedError):
        await standin.execute(allowing)


async def test_another_cli_is_refused():
    with pytest.raises(UnsupportedError):
        await AsyncClient("codex").execute(QueryCommand("go"))
    with pytest.raises(UnsupportedError, match="Use Command"):
        AsyncDuplexSession(AsyncClient("codex"))
