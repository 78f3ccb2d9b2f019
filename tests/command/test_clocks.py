"""Time limits count neither a compaction nor the time in which the host was suspended."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from activecli import Command, DeadlineError
from tests.support import ROOT
from tests.support.puppet import puppet, steps_taken
from tests.support.twins import Tools

HOST = """
import asyncio, json, pathlib, sys, trio
from activecli import AsyncCommand, Command
from tests.support.puppet import puppet

provider, options = puppet(pathlib.Path(sys.argv[2])), json.loads(sys.argv[3])

async def main():
    async with AsyncCommand.open(provider, **options) as command:
        print(await command.ask("sleep:0.3 sleep:0.3 last"))

if sys.argv[1] == "blocking":
    with Command.open(provider, **options) as command:
        print(command.ask("sleep:0.3 sleep:0.3 last"))
else:
    asyncio.run(main()) if sys.argv[1] == "asyncio" else trio.run(main)
"""


def test_a_compaction_and_an_announced_wait_are_not_silence(tmp_path):
    with Command.open(puppet(tmp_path, kill_grace=0), idle_timeout=1) as command:
        command.start()
        assert command.ask("compact:1.5 last").text == "the answer"
        assert command.ask("wait:1.5 sleep:1.5 last").text == "the answer"
        with pytest.raises(DeadlineError, match="silent"):
            command.ask("compact:0 sleep:100 last")


@pytest.mark.parametrize(
    ("runtime_name", "option", "whole_tree"),
    [("blocking", "idle_timeout", True), ("asyncio", "timeout", False), ("trio", "idle_timeout", False)],
)
def test_a_suspended_host_does_not_fail_a_healthy_turn(tmp_path, runtime_name, option, whole_tree):
    argv = [sys.executable, "-c", HOST, runtime_name, tmp_path, json.dumps({option: 3})]
    with subprocess.Popen(argv, cwd=ROOT, stdout=subprocess.PIPE, text=True) as host:
        Tools.until(lambda: steps_taken(tmp_path))
        stopped = [host.pid, *(child.pid for child in psutil.Process(host.pid).children() if whole_tree)]
        try:
            for pid in stopped:
                os.kill(pid, signal.SIGSTOP)
            Tools.sleep(3.5)
        finally:
            for pid in stopped:
                os.kill(pid, signal.SIGCONT)
        assert host.communicate(timeout=30)[0] == "the answer\n"
