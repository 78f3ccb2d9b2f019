"""The shipped tests of a model that misbehaves, on each real CLI."""

import pytest

from activecli.testing._conformance.misbehaviour import *
from tests.support.clis import CONFORMANCE, scripted


@pytest.fixture(params=CONFORMANCE)
def provider(request, real_cli, agent_script):
    return scripted(request.param, real_cli, agent_script)
