# Generated from tests/_async/test_faults_environment.py by build_sync.py. Do not edit.
"""What a child is given (environment, argv, process group, signals), and what is kept from logs and errors."""

import logging
import os
import signal
from pathlib import Path

import pytest

from activecli import CliExitedError, Command
from tests.support.fakes import do
from tests.support.leaks import is_running
from tests.support.twins import Tools


def environment_of(fake, **options):
    with Command.open(fake.provider(**options)) as command:
        command.start()
    return fake.launches[-1]["env"]


def test_env_adds_overrides_and_removes(fake, monkeypatch):
    for name in ("KEPT", "CHANGED", "ANTHROPIC_API_KEY", "CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT"):
        monkeypatch.setenv(name, "inherited")
    env = environment_of(
        fake, env={"CHANGED": "given", "ADDED": "given", "ANTHROPIC_API_KEY": None, "UNSET": None}
    )
    assert (env["KEPT"], env["CHANGED"], env["ADDED"]) == ("inherited", "given", "given")
    assert not {"ANTHROPIC_API_KEY", "UNSET", "CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT"} & set(env)
    assert os.environ["CHANGED"] == "inherited"


def test_clear_env_keeps_only_what_is_given(fake, monkeypatch):
    monkeypatch.setenv("KEPT", "inherited")
    env = environment_of(fake, clear_env=True, env={"CLAUDECODE": "given"})
    assert env["CLAUDECODE"] == "given"
    assert not {"KEPT", "PATH", "HOME"} & set(env)


def test_the_child_leads_its_own_group_and_each_spawn_is_reported(fake):
    spawns = []
    with Command.open(fake.provider(on_spawn=lambda *ids: spawns.append(ids))) as command:
        command.ask("one")
        assert os.getpgid(command.pid) == command.pid
        command.stop()
        command.ask("two")
    assert spawns == [(pid, pid) for pid in fake.pids]
    assert len(spawns) == 2


def test_without_a_group_only_the_child_is_killed(fake):
    spawns = []
    fake.launch(do.grandchild(), do.ignore("signals", "eof"))
    provider = fake.provider(process_group=False, on_spawn=lambda *ids: spawns.append(ids))
    with Command.open(provider) as command:
        command.start()
        assert os.getpgid(command.pid) == os.getpgrp()
    (grandchild,) = fake.grandchildren
    assert is_running(grandchild)
    os.kill(grandchild, signal.SIGKILL)
    assert spawns == [(fake.pids[0], None)]
    assert not is_running(fake.pids[0])


def test_a_faulty_on_spawn_leaves_no_child(fake):
    pids = []

    def on_spawn(pid, pgid):
        pids.append(pid)
        raise LookupError("no room in the registry")

    with Command.open(fake.provider(on_spawn=on_spawn)) as command:
        with pytest.raises(LookupError):
            command.send("hi")
        assert not is_running(pids[0])


@pytest.mark.parametrize(
    ("options", "signals"),
    [({"termination_signal": signal.SIGINT, "kill_grace": 0.4}, [signal.SIGINT]), ({"kill_grace": 0}, [])],
    ids=["sigint", "no-grace"],
)
def test_the_chosen_signal_comes_before_the_kill(fake, options, signals):
    fake.launch(do.ignore("signals", "eof"))
    with Command.open(fake.provider(**options)) as command:
        command.start()
        command.stop()
        assert not is_running(fake.pids[0])
    assert fake.signals == signals


def test_output_is_drained_during_the_grace_which_ends_with_the_child(fake):
    fake.turn(do.ignore("signals", "interrupt"), do.mark(), do.gate(), do.say("x", repeat=9000), do.mark("wrote"))
    with Command.open(fake.provider(kill_grace=600)) as command:
        command.send("hi")
        Tools.until(fake.reached)

        def release_once_signalled():
            Tools.until(lambda: fake.signals)
            fake.release()

        assert Tools.gather(command.stop, release_once_signalled) == [None, None]
    assert fake.reached("wrote")


def test_secrets_stay_out_of_argv_logs_reprs_and_errors(fake, project, caplog):
    caplog.set_level(logging.DEBUG, "activecli")
    fake.turn(do.exit(7))
    servers = {
        "local": {"command": "server", "env": {"TOKEN": "hush-server"}},
        "remote": {"url": "http://127.0.0.1:9/mcp", "headers": {"Authorization": "hush-header"}},
    }
    provider = fake.provider(env={"KEY": "hush-env"})
    options = {"working_dir": project, "mcp_servers": servers, "instructions": "hush-instructions"}
    with Command.open(provider, **options) as command:
        shown = [command.inspect(), command.to_argv(), command.save(), provider]
        command.start()
        config = Path(fake.option("--mcp-config"))
        assert "hush-server" in config.read_text()
        assert config.stat().st_mode & 0o077 == 0
        with pytest.raises(CliExitedError) as caught:
            command.ask("hush-prompt")
        shown += [command, command.turn, caught.value, str(caught.value), fake.launches[0]["argv"], caplog.text]
    assert "hush" not in repr(shown)
    assert not config.exists()
    assert str(project) in caplog.text


def test_argv_stays_short_whatever_the_content(fake):
    with Command.open(fake.provider(), instructions="i" * 1_000_000) as command:
        command.ask("--" + "p" * 1_000_000)
    assert len(" ".join(fake.launches[0]["argv"])) < 2000
    assert [len(prompt) for prompt in fake.prompts] == [1_000_002]


def test_no_tools_differs_from_unset(fake):
    for options in ({}, {"tools": []}):
        environment_of(fake, **options)
    assert (fake.option("--tools", 0), fake.option("--tools", 1)) == (None, "")
