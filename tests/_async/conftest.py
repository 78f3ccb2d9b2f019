from functools import partial

import pytest

from activecli import AsyncCommand
from activecli.testing._conformance._async.fixtures import open_command as open_command


@pytest.fixture
def open_claude(claude, project):
    return partial(AsyncCommand.open, claude, working_dir=project)
