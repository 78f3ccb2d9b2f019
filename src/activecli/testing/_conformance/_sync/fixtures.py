# Generated from src/activecli/testing/_conformance/_async/fixtures.py by build_sync.py. Do not edit.
from functools import partial

import pytest

from activecli import Command


@pytest.fixture
def open_command(provider, project, place):
    """Opens a command in `project`."""
    return partial(Command.open, provider, working_dir=project, place=place)
