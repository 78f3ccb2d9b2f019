import sys

import pytest

from activecli import Command

collect_ignore_glob = ["*"] * (sys.platform == "win32")  # The commands are POSIX ones.


@pytest.fixture
def events():
    return []


@pytest.fixture
def own(agent_script):
    """The user's folder of settings."""
    return agent_script.home / ".copilot"


@pytest.fixture
def start(copilot, project, events):
    """Opens a command whose events go to `events`. Its requests are denied, unless it is given a handler."""

    def open_command(*, env=None, args=(), **options):
        provider = copilot.replace(env={**copilot.env, **(env or {})}, args=args)
        return Command.open(provider, **{"working_dir": project, "on_event": events.append, **options})

    return open_command
