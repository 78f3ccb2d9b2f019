"""The real CLIs. Only the copies that `nox` installs under `.clis` are run, never one found on PATH.

`real_cli("claude")` and `claude_binary` give a path. `claude` is a provider wired to `agent_script`'s model, and
`provider` is the same for each CLI of the conformance suite in turn, whose traits (`tests/support/traits`) are
`subject`. A test that uses any of them is marked `real`.

A start of Gemini CLI or OpenCode takes seconds of CPU. So a test that is marked `thorough`, as it adds little about the
CLI to what the others show, runs on those two, or on those that the mark names, only with `--thorough`.
Without that flag a test on a real CLI also runs on just one of the three runtimes, which its name decides.

A test that has `copilot`, `qwen` or `opencode2` as a parameter or a fixture needs `--thorough`, unless it is marked
`smoke`.
"""

import os
import sys
import zlib
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest

from activecli._providers import resolve
from tests.support import ROOT
from tests.support.network import keep_to_loopback
from tests.support.runtimes import RUNTIMES
from tests.support.traits import TRAITS

# `nox -s newest` and `nox -s oldest` set the variable.
_INSTALLS = Path(os.environ.get("TEST_CLIS") or ROOT / ".clis")
_NODE = ROOT / ".clis" / "node" / "bin"  # It is there only if the system's is too old.
_NOT_ISOLATED = pytest.StashKey[OSError]()

# The CLIs that `provider` stands for, and the runtimes on which each is tested.
CONFORMANCE = {name: traits.RUNTIMES for name, traits in TRAITS.items()}
_SLOW = "gemini", "opencode"
_ONLY_SMOKE = "copilot", "qwen", "opencode2"


def pytest_addoption(parser):
    parser.addoption("--place", help="run the conformance suite in a place: nearby, sandbox, ssh or container")
    parser.addoption("--agents", action="store_true", help="run tests/agents, whose CLIs `nox -s agents` installs")
    parser.addoption("--thorough", action="store_true", help="run the whole conformance suite on the slow CLIs too")


def _names_only_smoke(*values):
    return any(
        _names_only_smoke(*value)
        if isinstance(value, list | tuple)
        else isinstance(value, str) and value in _ONLY_SMOKE
        for value in values
    )


def pytest_collection_modifyitems(config, items):
    def is_spared(item):
        mark = item.get_closest_marker("thorough")
        params = item.callspec.params if hasattr(item, "callspec") else {}
        name = params.get("provider")
        if item.get_closest_marker("smoke"):
            return False
        if item.get_closest_marker("real") and _names_only_smoke(item.fixturenames, *params.values()):
            return True
        if mark and (name is None or name in (mark.args or _SLOW)):
            return True
        if item.path.parent.name not in ("_async", "_sync") or not item.get_closest_marker("real"):
            return False
        if any(set(limit.args) != set(RUNTIMES) for limit in item.iter_markers("runtimes")):
            return False
        runtime = "blocking" if item.path.parent.name == "_sync" else params.get("runtime")
        return runtime not in (None, RUNTIMES[zlib.crc32(item.originalname.encode()) % len(RUNTIMES)])

    def is_left_out(item):
        if item.path.parent.name == "agents":
            return not config.getoption("agents")
        if item.get_closest_marker("too_old"):
            return "TEST_TOO_OLD_CLIS" not in os.environ
        return not config.getoption("thorough") and is_spared(item)

    config.hook.pytest_deselected(items=list(filter(is_left_out, items)))
    items[:] = [item for item in items if not is_left_out(item)]


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    config.addinivalue_line("markers", "thorough: runs on the slow CLIs only with --thorough")
    config.addinivalue_line("markers", "smoke: runs on Copilot CLI, Qwen Code or OpenCode 2 even without --thorough")
    if _NODE.exists() and str(_NODE) not in os.get_exec_path():
        os.environ["PATH"] = f"{_NODE}{os.pathsep}{os.environ['PATH']}"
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
    """A function from a CLI's name in the noxfile's `CLIS` to the path of the project's copy."""

    def find(name):
        if error := pytestconfig.stash.get(_NOT_ISOLATED, None):
            pytest.skip(f"Root runs a real CLI only in a network namespace, and making one failed: {error}")
        path = _INSTALLS / name / "node_modules" / ".bin" / name.rstrip("2")
        if not path.exists():
            pytest.skip(f"{name} is not installed in {_INSTALLS / name}. Run `nox`, which installs it with npm.")
        return path

    return find


@pytest.fixture
def claude_binary(real_cli):
    return real_cli("claude")


@pytest.fixture
def claude(real_cli, agent_script):
    return scripted("claude", real_cli, agent_script)


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.runtimes(*on)) for name, on in CONFORMANCE.items()])
def provider(request, real_cli, agent_script):
    return scripted(request.param, real_cli, agent_script)


@pytest.fixture
def place(request):
    """What `--place NAME` names: the fixture `NAME_place`."""
    name = request.config.getoption("place")
    return name and request.getfixturevalue(f"{name}_place")


@pytest.fixture
def nearby_place():
    from tests.support.nearby import Nearby

    return Nearby()


@pytest.fixture
def subject(request, provider, real_cli):
    """The traits of the CLI that `provider` stands for."""
    return subject_of(cli_of(request.node), real_cli)


@pytest.fixture
def gemini(real_cli, agent_script):
    return scripted("gemini", real_cli, agent_script)


@pytest.fixture
def opencode(request, real_cli, agent_script):
    """OpenCode 1, or each version in turn under `tests.support.opencode.on_both`."""
    return scripted(getattr(request, "param", "opencode"), real_cli, agent_script)


@pytest.fixture
def copilot(real_cli, agent_script):
    return scripted("copilot", real_cli, agent_script)


@pytest.fixture
def qwen(real_cli, agent_script):
    return scripted("qwen", real_cli, agent_script)


@pytest.fixture
def opencode2(real_cli, agent_script):
    return scripted("opencode2", real_cli, agent_script)


def cli_of(item):
    """The name of the CLI that `provider` stands for in a test."""
    return item.callspec.params["provider"]


def subject_of(name, real_cli):
    """The traits of a CLI of the noxfile's `CLIS`, with a provider that runs the project's copy."""
    subject = import_module(f"tests.support.traits.{name}").SUBJECT
    # `kill_grace` also bounds an interrupt, which on a busy machine can wait for a CLI that is still warming up.
    provider = resolve(subject.provider).replace(binary=real_cli(name), kill_grace=10)
    if name == "copilot":  # It would unpack 235 MB into each test's new home.
        provider = provider.replace(env={"COPILOT_PKG_CACHE_HOME": str(_INSTALLS / name / "cache")})
    return replace(subject, provider=provider)


def scripted(name, real_cli, script):
    """The provider for such a CLI, wired to this script."""
    return subject_of(name, real_cli).scripted(script)
