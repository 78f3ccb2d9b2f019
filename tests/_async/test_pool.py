"""A pool, on the stand-in CLI."""

import gc
import logging
import os
import signal
from contextlib import suppress
from dataclasses import dataclass

import pytest

from activecli import (
    AsyncPool,
    BudgetTracker,
    Claude,
    CliExitedError,
    CliNotFoundError,
    ClosedError,
    NoticeEvent,
    ResultEvent,
    Sandbox,
)
from activecli._async.pool import spares
from tests.support.fakes import do, only
from tests.support.leaks import is_running
from tests.support.twins import AsyncTools


@dataclass
class Count:
    n: int


def look(word: str) -> str:
    return word


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home" / ".claude").mkdir(parents=True)
    return tmp_path / "home"


@pytest.fixture
def make_pool(fake, project, home):
    provider = fake.provider(env={"HOME": str(home), "USERPROFILE": str(home), "CLAUDE_CONFIG_DIR": None})
    return lambda **options: AsyncPool(provider, **{"warm": 1, "working_dir": project, **options})


async def test_each_conversation_gets_a_started_process_of_its_own_and_outlives_the_pool(make_pool, fake):
    async with make_pool(warm=2, tools=[look]) as pool:
        assert await pool.wait_ready()
        warm, commands = fake.pids, [pool.open(), pool.open(tools=[look], model=None)]
        assert sorted(command.pid for command in commands) == sorted(warm)
        assert await pool.wait_ready()
        assert (pool.ready, len(fake.pids)) == (2, 4)
    assert [is_running(pid) for pid in fake.pids] == [True, True, False, False]
    for command in commands:
        async with command:
            assert (await command.ask("hi")).text == "echo: hi"
    assert (len(fake.pids), len({command.session_id for command in commands})) == (4, 2)
    with pytest.raises(ClosedError, match="pool"):
        pool.open()


async def test_a_commands_own_handlers_and_budget_hold_on_a_warm_process(make_pool, fake, project):
    (project / ".mcp.json").write_text('{"mcpServers": {"theirs": {"command": "x"}}}')
    fake.turn(do.ask(), do.say("done"))
    seen, ours, theirs = [], BudgetTracker(max_usd=5), BudgetTracker(max_usd=5)
    async with make_pool(on_permission=lambda event: event.deny(), budget=ours) as pool:
        await pool.wait_ready()
        own = {"on_permission": lambda event: event.approve(), "on_event": seen.append, "budget": theirs}
        async with pool.open(**own, checkpoints=True, timeout=600) as command:
            result = await command.ask("go")
            assert command.pid == fake.pids[0]
    assert (fake.behaviors, result.changes) == (["allow"], ())
    assert (ours.total_usd, theirs.total_usd) == (0, result.cost_usd) != (0, 0)
    assert "trust_project" in only(NoticeEvent, seen)[0].text
    assert [event.seq for event in seen] == list(range(1, only(ResultEvent, seen)[0].seq + 1))


@pytest.mark.parametrize(
    "own", [{"permissions": "plan"}, {"model": "opus"}, {"instructions": "x"}, {"tools": [look]}, {"resume": "abc"}]
)
async def test_an_option_that_changes_the_process_starts_cold(make_pool, own):
    async with make_pool() as pool:
        await pool.wait_ready()
        async with pool.open(**own) as command:
            assert (command.pid, pool.ready) == (None, 1)


async def test_the_pools_output_type_is_each_answers(make_pool, fake):
    fake.turn(do.result(structured_output={"n": 3}))
    async with make_pool(output=Count) as pool:
        await pool.wait_ready()
        async with pool.open() as command:
            assert ((await command.ask("count")).output, command.pid) == (Count(3), fake.pids[0])


async def test_an_empty_pool_does_not_wait_and_a_turn_behind_a_start_can_be_ended(make_pool, fake):
    fake.launch(do.mark(), do.hang())
    async with make_pool() as pool:
        await AsyncTools.until(fake.reached)
        assert not await pool.wait_ready(0)
        async with pool.open() as stuck, pool.open() as other:
            assert (await other.ask("hi")).text == "echo: hi"

            async def interrupt():
                await AsyncTools.until(lambda: stuck._state.inbox.turn)
                await stuck.interrupt()

            await AsyncTools.gather(lambda: stuck.ask("hi"), interrupt)
            assert not is_running(fake.pids[0])
    assert len(fake.prompts) == 1


async def test_a_process_that_died_is_replaced(make_pool, fake):
    async with make_pool() as pool:
        await pool.wait_ready()
        os.kill(fake.pids[0], signal.SIGTERM)
        await AsyncTools.until(lambda: len(fake.pids) == 2 and pool.ready)
        async with pool.open() as command:
            assert command.pid == fake.pids[1]
            os.kill(fake.pids[1], signal.SIGTERM)
            with suppress(ChildProcessError):  # It shows as a zombie sooner, while its other threads are still ending.
                os.waitid(os.P_PID, fake.pids[1], os.WEXITED | os.WNOWAIT)
            assert (await command.ask("hi")).text == "echo: hi"


CHANGES = {
    "~/.claude/settings.json": '{"permissions": {"deny": ["Bash"]}}',
    "~/.claude/.credentials.json": '{"other": "login"}',
    "~/.claude/skills/one/SKILL.md": "A skill",
    "~/.claude.json": '{"oauthAccount": {"emailAddress": "a@example.com"}}',
    "CLAUDE.md": "Notes",
    ".claude/settings.local.json": '{"permissions": {"deny": ["Bash"]}}',
}
NO_CHANGES = {"~/.claude.json": '{"numStartups": 9}', "~/.claude/projects/a/b.jsonl": "{}", "main.py": "pass"}


@pytest.mark.runtimes("asyncio")
@pytest.mark.parametrize(("name", "text"), [*CHANGES.items(), *NO_CHANGES.items()])
async def test_a_process_takes_no_prompt_after_its_settings_changed(make_pool, fake, home, project, name, text):
    async with make_pool() as pool:
        await pool.wait_ready()
        path = home / name[2:] if name.startswith("~") else project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        async with pool.open() as command:
            assert (await command.ask("hi")).text == "echo: hi"
            assert is_running(fake.pids[0]) == (command.pid == fake.pids[0]) == (CHANGES.get(name) != text)


async def test_a_waiting_process_is_replaced_once_a_key_has_changed(make_pool, fake, monkeypatch):
    monkeypatch.setattr(spares, "_LOOK_AGAIN", 0.02)
    async with make_pool() as pool:
        await pool.wait_ready()
        monkeypatch.setenv("ANTHROPIC_API_KEY", "another")
        await AsyncTools.until(lambda: len(fake.pids) == 2 and not is_running(fake.pids[0]))
    assert fake.launches[1]["env"]["ANTHROPIC_API_KEY"] == "another"


async def test_a_refill_that_fails_backs_off_and_recovers(make_pool, fake, monkeypatch, caplog):
    delays, back_off = [], spares.AsyncSpares._back_off
    monkeypatch.setattr(spares, "_FIRST_DELAY", 0.01)
    monkeypatch.setattr(
        spares.AsyncSpares, "_back_off", lambda self, e: (back_off(self, e), delays.append(self._delay))
    )
    for _ in range(3):
        fake.launch(do.stderr("broken"), do.exit(1))
    fake.launch(do.gate())
    async with make_pool() as pool:
        with pytest.raises(CliExitedError, match="broken"):
            await pool.wait_ready()
        fake.release()
        await AsyncTools.until(lambda: pool.ready)
        assert await pool.wait_ready()
    assert (delays, len(fake.pids)) == ([0.01, 0.02, 0.04], 4)
    assert [record.levelno for record in caplog.records if "pool" in record.message] == [logging.WARNING]


async def test_with_no_cli_the_command_raises_as_it_would_alone(project):
    async with AsyncPool(Claude(project / "absent"), working_dir=project) as pool, pool.open() as command:
        with pytest.raises(CliNotFoundError, match="absent"):
            await command.ask("hi")


async def test_a_dropped_pool_leaves_nothing(make_pool, fake):
    pool = make_pool(warm=2)
    await pool.wait_ready()
    kept = pool._spares
    del pool
    gc.collect()
    await AsyncTools.until(lambda: kept._backend is None)
    assert [is_running(pid) for pid in fake.pids] == [False, False]


async def test_what_cannot_be_warm_is_refused(make_pool, fake):
    for options in {"resume": "abc"}, {"worktree": True}, {"warm": 0}:
        with pytest.raises(ValueError, match=next(iter(options))):
            make_pool(**options)
    assert fake.pids == []


@pytest.mark.thorough
@pytest.mark.runtimes("asyncio")
async def test_a_command_cannot_leave_the_pools_place(make_pool, nearby_place):
    async with make_pool(place=nearby_place) as pool:
        await pool.wait_ready()
        with pytest.raises(ValueError, match="stays in"):
            pool.open(place=Sandbox())
        async with pool.open() as command:
            pid = command.pid
            assert ((await command.ask("hi")).text, command.pid) == ("echo: hi", pid)
