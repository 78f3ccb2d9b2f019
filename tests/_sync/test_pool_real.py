# Generated from tests/_async/test_pool_real.py by build_sync.py. Do not edit.
"""A pool, on each real CLI."""

import json
from pathlib import Path

import pytest

from activecli import Client, Command, Pool
from activecli.testing import say


@pytest.mark.thorough
def test_a_warm_process_answers_and_its_model_is_told_what_a_new_ones_is(provider, agent_script, project, place):
    agent_script.default = say("hello")

    def is_told_of(word, command):
        with command:
            assert (command.ask("hi")).text == "hello"
        return word in json.dumps(agent_script.requests[-1].body)

    options = {"working_dir": project, "place": place}
    is_told_of("", Command.open(provider, **options))  # A CLI's first run writes some of its settings.
    with Pool(provider, warm=1, **options) as pool:
        pool.wait_ready()
        with pool.open() as command:
            pid = command.pid
            assert ((command.ask("hi")).text, command.pid) == ("hello", pid)
        pool.wait_ready()
        (project / "zebra.txt").touch()
        warm = pool.open()
    assert is_told_of("zebra", warm) == is_told_of("zebra", Command.open(provider, **options))


@pytest.mark.thorough
def test_a_process_that_was_never_asked_leaves_no_session(provider, agent_script, project):
    with Pool(provider, warm=1, working_dir=project) as pool:
        pool.wait_ready()
        with pool.open() as command:
            unused = command.session_id
    home = Path(provider.env["HOME"])
    names = [str(path.relative_to(home)) for path in home.rglob("*") if path.is_file()]
    assert [name for name in names if "/chats/" in name or (unused and unused in name)] == []
    assert not provider.capabilities.sessions or Client(provider, working_dir=project).sessions() == []
    assert agent_script.requests == []
