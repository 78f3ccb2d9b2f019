# Generated from tests/_async/test_conformance_modes.py by build_sync.py. Do not edit.
"""A part of the shipped conformance suite, on each real CLI."""

import pytest

from activecli._providers import BUILT_IN, resolve
from activecli.testing._conformance._sync.modes import *
from activecli.testing._conformance._sync.modes import TABLE


@pytest.fixture
def place(place, project):
    """These tests look for what the agent has left beside the project."""
    return place.replace(write=project.parent) if hasattr(place, "write") else place


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_named_provider_has_every_mode_of_the_table(name):
    assert set(TABLE) <= resolve(name).capabilities.modes
