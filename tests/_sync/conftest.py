# Generated from tests/_async/conftest.py by build_sync.py. Do not edit.
from functools import partial

import pytest

from activecli import Command


@pytest.fixture
def open_command(provider, project, place):
    """Opens a command in `project`, on each CLI of the conformance suite."""
    return partial(Command.open, provider, working_dir=project, place=place)


@pytest.fixture
def open_claude(claude, project):
    return partial(Command.open, claude, working_dir=project)
