"""The real CLIs. Only the copies that `nox` installs under `.clis` are run, never one found on PATH.

`real_cli("claude")` and `claude_binary` give a path. `claude` is a provider wired to `agent_script`'s model, and
`provider` is the same for each CLI of the conformance suite in turn. A test that uses any of them is marked `real`.
"""

import os
import sys
from pathlib import Path

import pytest

from tests.support.network import keep_to_loopback
from tests.support.runtimes import RUNTIMES

_INSTALLS = Path(__file__).resolve().parents[2] / ".clis"
_NOT_ISOLATED = pytest.StashKey[OSError]()

# The CLIs that `provider` stands for, and the runtimes on which each is tested. Give a slow one a single runtime.
CONFORMANCE = {"claude": RUNTIMES, "codex": ("trio",), "gemini": ("asyncio",), "opencode": ("blocking",)}


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    # This runs before xdist starts its workers, so they inherit the namespace; each then makes one of its own.
    if sys.platform == "linux" and os.geteuid() == 0:
        try:
            keep_to_loopback()
        except OSError as error:
            config.stash[_NOT_ISOLATED] = error


def pytest_itemcollected(item):
    if "real_cli" in getattr(item, "fixturenames", ()):
        item.add_marker("real")


@pytest.fixture(scope="session")
def real_cli(pytestconfig):
    """A function from a CLI's name ("claude", "codex", "gemini", "opencode") to the path of the project's copy."""

    def find(name):
        if error := pytestconfig.stash.get(_NOT_ISOLATED, None):
            pytest.skip(f"Root runs a real CLI only in a network namespace, and making one failed: {error}")
        path = _INSTALLS / name / "node_modules" / ".bin" / name
        if not path.exists():
            pytest.skip(f"{name} is not installed in .clis/{name}. Run `nox`, which installs it with npm.")
        return path

    return find


@pytest.fixture
def claude_binary(real_cli):
    return real_cli("claude")


@pytest.fixture
def claude(real_cli, agent_script):
    return _scripted("claude", real_cli, agent_script)


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.runtimes(*on)) for name, on in CONFORMANCE.items()])
def provider(request, real_cli, agent_script):
    return _scripted(request.param, real_cli, agent_script)


def _scripted(name, real_cli, script):
    from activecli._providers import resolve

    return script.provider(resolve(name).replace(binary=real_cli(name)))
