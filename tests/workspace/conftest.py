"""Commands on the stand-in CLI, whose turns are shell commands."""

import gc
import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from activecli import Command
from activecli.testing import run, say
from tests.support.checkouts import AUTHOR


class Agent:
    def __init__(self, script, project, stack):
        self.script, self._project, self._stack = script, project, stack
        self.provider = script.provider()
        self.provider = self.provider.replace(env={**self.provider.env, **AUTHOR})

    def unclosed(self, **options):
        return Command.open(self.provider, **{"working_dir": self._project, **options}, on_permission=approve)

    def open(self, **options):
        return self._stack.enter_context(self.unclosed(**options))

    def load(self, state, **options):
        return self._stack.enter_context(Command.load(state, self.provider, on_permission=approve, **options))

    def turn(self, command, work):
        self.script.add(run(f"set -e; {work}; echo finished"), say("Done."))
        result = command.ask("Work")
        assert "finished" in self.script.requests[-1].tool_results[0]
        return result


def approve(event):
    event.approve()


@pytest.fixture
def agent(agent_script, project):
    with ExitStack() as stack:
        yield Agent(agent_script, project, stack)
    gc.collect()


@pytest.fixture
def state():
    return Path(os.environ["ACTIVECLI_STATE_DIR"])
