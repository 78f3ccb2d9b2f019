"""The real CLIs. Only the copies that `nox` installs under `.clis` are run, never one found on PATH.

`real_cli("claude")` and `claude_binary` give a path. `claude` is a provider wired to `agent_script`'s model, and
`provider` is the same for each CLI of the conformance suite in turn. A test that uses any of them is marked `real`.

A start of Gemini CLI or OpenCode takes seconds of CPU. So a test that is marked `thorough`, as it adds little about the
CLI to what the others show, runs on those two, or on those that the mark names, only with `--thorough`.
Without that flag a test on a real CLI also runs on just one of the three runtimes, which its name decides.

A test that has `copilot`, `qwen` or `opencode2` as a parameter or a fixture needs `--thorough`, unless it is marked
`smoke`.
"""

import os
import sys
import zlib
from pathlib import Path

import pytest

from activecli.testing._dialects import DIALECTS, dialect_of
from tests.support import ROOT
from tests.support.network import keep_to_loopback
from tests.support.runtimes import RUNTIMES

# `nox -s newest` and `nox -s oldest` set the variable.
_INSTALLS = Path(os.environ.get("TEST_CLIS") or ROOT / ".clis")
_NODE = ROOT / ".clis" / "node" / "bin"  # It is there only if the system's is too old.
_NOT_ISOLATED = pytest.StashKey[OSError]()

# The CLIs that `provider` stands for, and the runtimes on which each is tested. Give a slow one a single runtime.
CONFORMANCE = {"claude": RUNTIMES, "codex": ("trio",), "gemini": ("asyncio",), "opencode": ("blocking",)}
_SLOW = "gemini", "opencode"
_ONLY_SMOKE = {"copilot": ("trio",), "qwen": ("asyncio",), "opencode2": ("blocking",)}
CONFORMANCE |= {name: on for name, on in _ONLY_SMOKE.items() if name in DIALECTS}
# For each, a model other than the one that a script gives it.
_OTHER_MODELS = {
    "claude": "claude-haiku-4-5",
    "codex": "gpt-6-sol",
    "gemini": "gemini-2.5-pro",
    "opencode": "scripted/two",
    "copilot": "two",
    "qwen": "two",
}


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


def providers_with(capability):
    """Marks a test for which `provider` is only each CLI that has this capability."""
    from activecli._providers import resolve

    able = [name for name in CONFORMANCE if getattr(resolve(name.rstrip("2")).capabilities, capability)]
    params = [pytest.param(name, marks=pytest.mark.runtimes(*CONFORMANCE[name])) for name in able]
    return pytest.mark.parametrize("provider", params, indirect=True)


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
def other_model(provider):
    return _OTHER_MODELS[provider.name]


@pytest.fixture
def refuses_bypass(provider, pytestconfig):
    """Whether the CLI itself will not start in the bypass mode here, as Claude Code will not for root."""
    if pytestconfig.getoption("place") == "sandbox":  # Root is another user there.
        return False
    return provider.name == "claude" and sys.platform != "win32" and os.geteuid() == 0


@pytest.fixture
def gemini(real_cli, agent_script):
    return scripted("gemini", real_cli, agent_script)


@pytest.fixture
def opencode(real_cli, agent_script):
    return scripted("opencode", real_cli, agent_script)


@pytest.fixture
def copilot(real_cli, agent_script):
    return scripted("copilot", real_cli, agent_script)


@pytest.fixture
def qwen(real_cli, agent_script):
    return scripted("qwen", real_cli, agent_script)


@pytest.fixture
def opencode2(real_cli, agent_script):
    return scripted("opencode2", real_cli, agent_script)


def scripted(name, real_cli, script):
    """The provider for a CLI of the noxfile's `CLIS`, wired to this script."""
    from activecli._providers import resolve

    # `kill_grace` also bounds an interrupt, which on a busy machine can wait for a CLI that is still warming up.
    provider = resolve(name.rstrip("2")).replace(binary=real_cli(name), kill_grace=10)
    return script.provider(provider, dialect=None if name == provider.name else dialect_of(name))
