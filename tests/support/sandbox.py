"""The sandbox, for `--place sandbox` and its own tests."""

import shutil
import sys
from pathlib import Path

import pytest

import activecli
from activecli import Sandbox


@pytest.fixture
def bubblewrap():
    if sys.platform != "linux" or not shutil.which("bwrap"):
        pytest.skip("The sandbox needs Linux and bubblewrap.")


@pytest.fixture
def sandbox_place(bubblewrap):
    """It can read the MCP servers that tests start."""
    return Sandbox(read=[Path(__file__).parent, Path(activecli.__file__).parent / "testing"])
