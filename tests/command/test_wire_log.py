"""The `activecli` and `activecli.wire` loggers."""

import json
import logging
import sys

import pytest

from activecli import Claude, CliExitedError, Command
from activecli.testing import say
from tests.support.fakes import do


def wire(caplog, mark):
    lines = [record.getMessage().split(" ", 2) for record in caplog.records if record.name == "activecli.wire"]
    return [text for _, found, text in lines if found == mark]


def test_debug_logging_alone_shows_turns_and_no_prompt(agent_script, project, caplog):
    caplog.set_level(logging.DEBUG)
    agent_script.add(say("A private answer"))
    with Command.open(agent_script.provider(), working_dir=project) as command:
        command.ask("A private question")
    assert "a turn of claude ended" in caplog.text
    assert "A private" not in caplog.text


def test_the_wire_shows_both_directions_with_secrets_masked(agent_script, project, caplog):
    secret = 'quo"ted-s3cret'
    provider = agent_script.provider()
    provider = provider.replace(env={**provider.env, "MY_TOKEN": secret})
    agent_script.add(say("unseen"), say(f"It is {secret}"))
    with Command.open(provider, working_dir=project) as command:
        command.ask("Before the log is on")
        caplog.set_level(logging.DEBUG, "activecli.wire")
        assert command.ask(f"Repeat {secret}").text == f"It is {secret}"

    assert "Repeat ***" in wire(caplog, ">")[0]
    assert [frame["result"] for frame in map(json.loads, wire(caplog, "<")) if "result" in frame] == ["It is ***"]
    assert "s3cret" not in caplog.text


def test_stderr_is_logged_in_whole_lines_with_no_terminal_escapes(project, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "activecli.wire")
    program = r"""
import os, time
print('{"accessToken": "from-a-login", "input_tokens": 3}', flush=True)
os.write(2, b"\x1b[2Jbad key: split-")
time.sleep(0.05)
os.write(2, b"secret\nlast")
"""
    env = {"HOME": str(tmp_path), "MY_KEY": "split-secret"}
    provider = Claude(binary=[sys.executable, "-c", program], env=env, clear_env=True)
    with Command.open(provider, working_dir=project) as command, pytest.raises(CliExitedError):
        command.start()
    assert wire(caplog, "!") == [r"\u001b[2Jbad key: ***", "last"]
    assert wire(caplog, "<") == ['{"accessToken": "***", "input_tokens": 3}']


def test_the_variables_in_a_clis_settings_are_masked(fake, caplog):
    caplog.set_level(logging.DEBUG, "activecli.wire")
    fake.turn(do.frame(type="settings", env={"DSN": 'a"}hunter2', "URL": "hunter2"}, license_key="hunter2", model="m"))
    with Command.open(fake.provider()) as command:
        command.ask("hi")
    assert '"DSN":"***","URL":"***"},"license_key":"***","model":"m"' in caplog.text.replace(" ", "")
    assert "hunter2" not in caplog.text
