"""A part of the shipped conformance suite, on each real CLI."""

import pytest

from activecli.testing._conformance._async.branches import *
from tests.support.clis import scripted


@pytest.fixture
def other_provider(provider, real_cli, agent_script):
    return scripted("codex" if provider.name == "claude" else "claude", real_cli, agent_script)
