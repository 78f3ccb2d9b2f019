# Generated from tests/_async/conftest.py by build_sync.py. Do not edit.
from functools import partial

import pytest

from activecli import Command
from activecli.testing._conformance._sync.fixtures import open_command as open_command


@pytest.fixture
def open_claude(claude, project):
    return partial(Command.open, claude, working_dir=project)
