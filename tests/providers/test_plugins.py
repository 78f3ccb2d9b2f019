"""A plug-in's name works everywhere, and a broken plug-in breaks no other. A stand-in plays the agent."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from activecli import Command
from tests.support import FIXTURES
from tests.support.plugin import install_plugin

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in's launcher is a shell script")

# By the name of the entry point: what it refers to, the module's text, and a part of the error.
BROKEN = {
    "missing": ("nowhere:Agent", None, "ModuleNotFoundError"),
    "raises": ("bad_raises:Agent", "raise OSError('no luck')", "OSError: no luck"),
    "exits": ("bad_exits:Agent", "raise SystemExit(3)", "SystemExit"),
    "number": ("bad_number:Agent", "Agent = 5", "neither a Provider"),
    "misnamed": ("activecli:Codex", None, "has the name 'codex'"),
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The page's package, beside one that is broken in every way and also claims a built-in name."""
    site = install_plugin(tmp_path_factory.mktemp("plugin"))
    (about := site / "broken-1.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
    entries = "".join(f"{name} = {value}\n" for name, (value, _, _) in BROKEN.items())
    (about / "entry_points.txt").write_text(f"[activecli.providers]\nclaude = nowhere:Agent\n{entries}")
    for value, text, _ in BROKEN.values():
        if text:
            (site / f"{value.partition(':')[0]}.py").write_text(text)
    return site


@pytest.fixture
def installed(site, project, tmp_path, monkeypatch):
    """The packages are importable, and `vibe-acp` is a stand-in that says hello, here and in a child process."""
    (folder := tmp_path / "bin").mkdir()
    words = shlex.join([sys.executable, "-I", str(FIXTURES / "acp" / "player.py")])
    lines = "#!/bin/sh", '[ "$1" = --version ] && exec echo 3.0.2', f"cd {shlex.quote(str(project))}", f"exec {words}"
    (folder / "vibe-acp").write_text("\n".join(lines))
    (folder / "vibe-acp").chmod(0o700)
    hello = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "Hello from the plug-in"}}
    (project / "turn.json").write_text(json.dumps([hello, {"result": {"stopReason": "end_turn"}}]))
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.defpath}")
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.syspath_prepend(site)
    monkeypatch.chdir(project)
    yield
    sys.modules.pop("activecli_vibe", None)


def python(*args):
    return subprocess.run([sys.executable, *args], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=90)


def test_the_name_opens_a_command_and_loads_a_saved_one(installed):
    with Command.open("Vibe", permissions="auto-edit") as command:
        result = command.ask("Hello")
    assert (result.provider, result.text) == ("vibe", "Hello from the plug-in")
    with Command.load(command.save()) as loaded:
        assert (type(loaded.provider).__name__, loaded.ask("Again").session_id) == ("Vibe", result.session_id)


def test_the_name_works_in_the_terminal_program(installed):
    asked = python("-m", "activecli", "ask", "--provider", "vibe", "Hello")
    assert (asked.returncode, asked.stdout) == (0, "Hello from the plug-in\n"), asked.stderr
    [report] = json.loads(python("-m", "activecli", "doctor", "--json", "vibe").stdout)
    assert (report["provider"], report["version"], report["error"]) == ("vibe", "3.0.2", None)
    refused = python("-m", "activecli", "ask", "--provider", "raises", "Hello")
    assert (refused.returncode, "no luck" in refused.stderr, "Traceback" in refused.stderr) == (2, True, False)


def test_the_name_works_in_the_magic(installed):
    cells = "%load_ext activecli", "%%agent --provider vibe\nHello"
    shell = "from IPython import InteractiveShell; shell = InteractiveShell.instance()"
    done = python("-c", f"{shell}\nfor cell in {cells!r}: shell.run_cell(cell).raise_error()")
    assert (done.returncode, "Hello from the plug-in" in done.stdout) == (0, True), done.stdout + done.stderr


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_plugin_breaks_only_its_own_name(installed, name):
    with pytest.raises(ValueError, match=f"'{name}', which the package broken adds, is broken.*{BROKEN[name][2]}"):
        Command.open(name)
    assert [type(Command.open(other).provider).__name__ for other in ("claude", "vibe")] == ["Claude", "Vibe"]
    with pytest.raises(ValueError, match=r"unknown provider 'vibes'.* vibe,"):
        Command.open("vibes")


def test_a_package_with_unreadable_entry_points_breaks_no_name(installed, tmp_path, monkeypatch):
    (about := tmp_path / "more" / "torn-1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: torn\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[activecli.providers]\nhalf a line\n")
    monkeypatch.syspath_prepend(about.parent)
    assert Command.open("vibe").provider.name == "vibe"


def test_a_built_in_name_reads_no_entry_point(installed):
    code = "import sys, activecli as a; a.Command.open('codex'); print('activecli._providers.plugins' in sys.modules)"
    assert python("-c", code).stdout == "False\n"


def test_the_shipped_suite_runs_outside_the_checkout_and_fails_an_agent_that_breaks_a_promise(installed, site):
    suite = site.parent / "source" / "test_conformance.py"
    chosen = "not_declared or turns_share_one_process or todo_list"
    done = python("-m", "pytest", "-p", "no:langsmith_plugin", "-rA", "--rootdir", suite.parent, suite, "-k", chosen)
    assert "1 failed, 1 passed, 1 skipped" in done.stdout, done.stdout + done.stderr
    assert "vibe does not declare todos" in done.stdout
    assert "'Hello from the plug-in' != 'first answer'" in done.stdout
