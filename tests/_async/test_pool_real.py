"""A pool, on each real CLI."""

import json

import pytest

from activecli import AsyncCommand, AsyncPool
from activecli.testing import say


@pytest.mark.thorough
async def test_a_warm_process_answers_and_its_model_is_told_what_a_new_ones_is(provider, agent_script, project, place):
    agent_script.default = say("hello")

    async def is_told_of(word, command):
        async with command:
            assert (await command.ask("hi")).text == "hello"
        return word in json.dumps(agent_script.requests[-1].body)

    options = {"working_dir": project, "place": place}
    await is_told_of("", AsyncCommand.open(provider, **options))  # A CLI's first run writes some of its settings.
    async with AsyncPool(provider, warm=1, **options) as pool:
        await pool.wait_ready()
        async with pool.open() as command:
            pid = command.pid
            assert ((await command.ask("hi")).text, command.pid) == ("hello", pid)
        await pool.wait_ready()
        (project / "zebra.txt").touch()
        warm = pool.open()
    assert await is_told_of("zebra", warm) == await is_told_of("zebra", AsyncCommand.open(provider, **options))
