"""The tests that every provider must pass, for pytest. Provisional, like `activecli.adapter`.

Import all of this module into a test file, and define the fixture `subject`, which returns a `Subject`. A test of
something that the provider's capabilities do not declare is skipped.
"""

from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pytest

from activecli.provider import Provider
from activecli.testing._conformance.leaks import nothing_is_left_behind
from activecli.testing._conformance.needs import lacking
from activecli.testing._conformance.strangers import as_installed, make_a_strangers
from activecli.testing._conformance.subject import Subject
from activecli.testing._script import Script

_ON_EVERY_RUNTIME = "fixtures", "turns", "requests", "modes", "stopping", "sessions", "typed", "live", "branches"
_PARTS = *(f"_sync.{name}" for name in _ON_EVERY_RUNTIME), "misbehaviour", "safety"


def _tests_and_fixtures() -> Iterator[tuple[str, Any]]:
    for part in _PARTS:
        pytest.register_assert_rewrite(name := f"activecli.testing._conformance.{part}")
        for own_name, value in vars(import_module(name)).items():
            if callable(value) and getattr(value, "__module__", None) == name:
                is_fixture = hasattr(value, "__wrapped__")
                if is_fixture or own_name.startswith("test_"):
                    yield own_name, value


@pytest.fixture
def provider(request: pytest.FixtureRequest, subject: Subject, agent_script: Script) -> Provider:
    """The subject's provider, with `agent_script` as its model."""
    scripted = as_installed(subject, agent_script)
    parameters = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    if missing := lacking(request.function, parameters, scripted.capabilities):
        pytest.skip(f"{scripted.name} does not declare {', '.join(missing)}")
    return scripted


@pytest.fixture
def other_provider(agent_script: Script) -> Provider:
    """The provider that a conversation is switched to: the bundled stand-in."""
    return agent_script.provider()


@pytest.fixture
def project(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """An empty folder for the agent. The library keeps its own state beside it."""
    monkeypatch.setenv("ACTIVECLI_STATE_DIR", str(tmp_path / "state"))
    (tmp_path / "project").mkdir()
    return (tmp_path / "project").resolve()


@pytest.fixture
def place() -> None:
    """The CLI runs on this machine."""


@pytest.fixture
def ran(project: Path, subject: Subject, tmp_path: Path) -> Callable[[], list[str]]:
    """Makes `project` a stranger's repository, and gives the names of its code that has run."""
    return make_a_strangers(project, subject, tmp_path / "marks")


# Without a limit, a provider that never ends a turn would hang the run.
pytestmark = [pytest.mark.timeout(300)] if find_spec("pytest_timeout") else []

_found = dict(_tests_and_fixtures())
globals().update(_found)
__all__ = ["Subject", "nothing_is_left_behind", "other_provider", "place", "project", "provider", "pytestmark", "ran"]
__all__.extend(_found)
