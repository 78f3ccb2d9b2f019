from functools import partial

import pytest

from activecli import AsyncCommand


@pytest.fixture
def open_command(provider, project, place):
    """Opens a command in `project`."""
    return partial(AsyncCommand.open, provider, working_dir=project, place=place)
