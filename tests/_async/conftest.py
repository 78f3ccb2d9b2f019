from functools import partial

import pytest

from activecli import AsyncCommand


@pytest.fixture
def open_command(provider, project, place):
    """Opens a command in `project`, on each CLI of the conformance suite."""
    return partial(AsyncCommand.open, provider, working_dir=project, place=place)


@pytest.fixture
def open_claude(claude, project):
    return partial(AsyncCommand.open, claude, working_dir=project)
