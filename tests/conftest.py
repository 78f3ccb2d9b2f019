"""What every test shares. Each part is a plugin in `tests/support`, which says how to use it."""

import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = [
    "tests.support.runtimes",
    "tests.support.own_tmp",
    "tests.support.leaks",
    "tests.support.apart",
    "tests.support.clis",
    "tests.support.conformance",
    "tests.support.fakes",
    "tests.support.podman",
    "tests.support.sandbox",
    "tests.support.sshd",
]

# A shell starts a background job with SIGINT ignored, and every process that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

_OF_AGENTS = (
    *("ANTHROPIC_", "CLAUDE", "CODEX_", "COPILOT_", "DASHSCOPE_", "GEMINI_", "GH_", "GITHUB_TOKEN", "GOOGLE_"),
    *("OPENAI_", "OPENCODE_", "QWEN_", "XDG_"),
)


@pytest.fixture(autouse=True)
def _bypass_is_locked(monkeypatch):
    monkeypatch.delenv("ACTIVECLI_ALLOW_DANGEROUS", raising=False)


@pytest.fixture(autouse=True)
def _state_is_private(monkeypatch, tmp_path):
    monkeypatch.setenv("ACTIVECLI_STATE_DIR", f"{tmp_path}-state")


@pytest.fixture(autouse=True)
def _home_is_empty(monkeypatch, tmp_path):
    """A provider reads its CLI's settings and trust, even for a preview. No test may meet this machine's own."""
    home = Path(f"{tmp_path}-home")
    home.mkdir()
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(home))
    for name in [name for name in os.environ if name.startswith(_OF_AGENTS)]:
        monkeypatch.delenv(name)


@pytest.fixture
def project(tmp_path):
    """An empty folder for an agent to work in."""
    folder = tmp_path / "project"
    folder.mkdir()
    return folder.resolve()


def pytest_collection_finish():
    """A full collection that looked at every test's objects would stop all threads for longer than some timeouts."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


def _fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"A skip is a failure under CI=true. {report.longrepr[-1]}"
    return report
