"""The pytest plugin. Installing activecli registers it."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from activecli import testing


@pytest.fixture
def agent_script() -> Iterator[testing.Script]:
    """An open, empty `activecli.testing.Script`, which is closed after the test."""
    with testing.Script() as script:
        yield script
