# Generated from tests/_async/test_conformance_branches.py by build_sync.py. Do not edit.
"""A part of the shipped conformance suite, on each real CLI."""

import pytest

from activecli.testing._conformance._sync.branches import *
from tests.support.clis import scripted


@pytest.fixture
def other_provider(provider, real_cli, agent_script):
    return scripted("codex" if provider.name == "claude" else "claude", real_cli, agent_script)
