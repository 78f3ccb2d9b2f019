"""The examples that fork and fall back, each run as a program of its own."""

import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from activecli import Codex
from activecli.testing import fail, hang, say, usage_limit, write
from tests.cli.test_cli import installed
from tests.support import ROOT
from tests.support.twins import Tools

CODE = "src/adder.py"
BROKEN, SHORT, LONG = "add = max\n", "add = int.__add__\n", "def add(first, second):\n    return first + second\n"


def git(project, *arguments):
    argv = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
    return subprocess.run(argv, cwd=project, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def repository(project):
    (project / "src").mkdir()
    (project / CODE).write_text(BROKEN)
    (project / "test_adder.py").write_text("from adder import add\n\ndef test_add():\n    assert add(1, 2) == 3\n")
    for arguments in ["init"], ["add", "."], ["commit", "-m", "First"]:
        git(project, *arguments)
    return project


@pytest.fixture
def python(repository, tmp_path):
    """An environment in which the project is installed as `pip install -e` does it: by a `.pth` file."""
    venv.create(folder := tmp_path / "venv", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (packages / "editable.pth").write_text("\n".join([str(repository / "src"), str(ROOT / "src"), *sys.path]))
    return folder / "bin" / "python"


@pytest.fixture
def best_of_three(python, repository, agent_script, tmp_path):
    (temp := tmp_path / "temp").mkdir()
    env = installed(tmp_path / "bin", agent_script.provider())
    env |= {"ACTIVECLI_STATE_DIR": str(tmp_path / "state"), "TMPDIR": str(temp), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    agent_script.add(say("It takes the larger number."))

    def run(*steps, meanwhile=lambda process: None):
        for marker, step in zip(["smallest change", "root of the problem", "a rewrite"], steps, strict=True):
            agent_script.route(marker, step)
        argv, pipes = [python, ROOT / "examples/best_of_three.py"], {"stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(argv, cwd=repository, env=env, stderr=subprocess.STDOUT, **pipes) as process:
            try:
                meanwhile(process)
                output = process.communicate(timeout=90)[0]
            finally:
                process.kill()
        assert (list(tmp_path.rglob("adder.py")), list(temp.iterdir())) == ([repository / CODE], []), output
        assert git(repository, "worktree", "list").count("\n") == 1
        return process.returncode, output

    return run


def test_the_smallest_fix_that_passes_on_its_own_copy_is_applied(best_of_three, python, repository, agent_script):
    where = subprocess.check_output([python, "-B", "-c", "import adder; print(adder.__file__)"], cwd="/", text=True)
    assert where.strip() == str(repository / CODE)  # So a copy that imported the installed code would fail.
    code, output = best_of_three(write(CODE, "add = min\n"), write(CODE, LONG), write(CODE, SHORT))
    assert (code, output.count("the tests pass"), output.count("the tests fail")) == (0, 2, 1), output
    assert ((repository / CODE).read_text(), git(repository, "status", "--porcelain")) == (SHORT, f" M {CODE}\n")
    first, *later = agent_script.requests
    assert "assert 2 == 3" in first.text
    assert [one.transcript.count("It takes the larger number.") for one in later] == [1] * 6


def test_nothing_is_left_if_no_fix_passes(best_of_three, repository):
    code, output = best_of_three(write(CODE, "add = min\n"), fail(500), say("I cannot."))
    assert (code, "No fix passes" in output, git(repository, "status", "--porcelain", "--ignored")) == (1, True, "")


@pytest.mark.thorough
def test_nothing_is_left_after_ctrl_c(best_of_three, repository, agent_script):
    def interrupt(process):
        Tools.until(lambda: len(agent_script.requests) == 5, timeout=60)
        process.send_signal(signal.SIGINT)

    agent_script.default = hang()
    code, _ = best_of_three(write(CODE, SHORT), hang(), hang(), meanwhile=interrupt)
    assert (code, git(repository, "status", "--porcelain", "--ignored")) == (-signal.SIGINT, "")


def test_the_overnight_job_falls_back_and_a_rerun_does_the_rest(agent_script, real_cli, repository, tmp_path):
    env = installed(tmp_path / "bin", agent_script.provider(), agent_script.provider(Codex(binary=real_cli("codex"))))
    (tmp_path / "tasks.txt").write_text("Heron\nOsprey\n")
    agent_script.add(write("a.txt", "a\n"), usage_limit(), write("b.txt", "b\n"), say("Done"), usage_limit())

    def run():
        argv = [sys.executable, ROOT / "examples/overnight.py", tmp_path / "tasks.txt"]
        return subprocess.run(argv, cwd=repository, env=env, capture_output=True, text=True, timeout=90)

    night, morning = run(), run()
    assert (night.returncode, "Both are at their limits" in night.stderr) == (1, True), night.stderr
    assert (morning.returncode, morning.stdout.splitlines()[:2]) == (0, ["1: done by codex", "2: done by claude"])
    assert ["input" in request.body for request in agent_script.requests] == [False] * 2 + [True] * 3 + [False]
    assert git(repository, "status", "--porcelain") == ""
    git(repository, "apply", "overnight/1.patch")
    assert [(repository / name).read_text() for name in ("a.txt", "b.txt")] == ["a\n", "b\n"]
