"""A file that a kill leaves half written is removed by a later run, and one that is being written is not."""

import fcntl
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from activecli import _drafts
from tests.support import ROOT
from tests.support.checkouts import shell

PRELUDE = """
import os, sys
from pathlib import Path

def hold_up(event, args):
    if event in ("os.rename", "os.link") and str(args[1]).endswith(sys.argv[1]):
        print(args[0], flush=True)
        sys.stdin.read()

sys.addaudithook(hold_up)
"""
WORKTREE = """
from activecli import Job
from activecli._batch.worktree import Worktree
Worktree(".", Job("go"))
"""
REPORT = "from activecli._batch.leftovers import report; report()"
WRITERS = {
    "note": (".json", WORKTREE, REPORT),
    "filters": (".filters", WORKTREE, REPORT),
    "patch": (".patch", "from activecli._batch.leftovers import save_patch; save_patch('+work')", REPORT),
    "registry": (
        ".json",
        "from activecli import Command; from tests.support.puppet import puppet; Command.open(puppet(Path())).start()",
        "from activecli.host import CliRegistry; CliRegistry().entries()",
    ),
    "store": ("session", "from activecli._writing import put; put(os.path.abspath('session'), [], replace=False)", ""),
    "place": ("session", "from activecli._places.far.disk import put; put(os.path.abspath('session'), True)", ""),
    "definition": (
        "a.md",
        "from activecli._providers.claude.home.definitions import write_atomically; "
        "write_atomically(Path('a.md'), '', overwrite=True)",
        "",
    ),
    "table": (
        "a.csv",
        "from activecli.cli._results_file import ResultsFile;"
        " table = ResultsFile('a.csv', None, [], []); table.start(); "
        "table._begin(); table._make_room({'output.new': 1})",
        "",
    ),
}


@contextmanager
def held_up(ending, source, project):
    """Gives the draft of a program that is about to name it. The program is then killed."""
    argv, env = [sys.executable, "-c", PRELUDE + source, ending], os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(argv, cwd=project, env=env, stdin=-1, stdout=-1, text=True) as process:
        try:
            yield project / process.stdout.readline().strip()
        finally:
            process.kill()


@pytest.mark.parametrize("writer", WRITERS)
def test_a_draft_goes_once_its_writer_has_been_killed(writer, project, tmp_path, monkeypatch):
    ending, write, sweep = WRITERS[writer]
    shell(project, "git init -q")
    monkeypatch.chdir(project)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with held_up(ending, write, project) as draft:
        exec(sweep or write, {"os": os, "Path": Path})
        assert draft.is_file()
    assert draft.is_file()
    exec(sweep or write, {"os": os, "Path": Path})
    assert not draft.exists()


def test_a_sandbox_leaves_no_half_written_login(project):
    (project / "own").mkdir()
    (project / "own/login").write_text("{}")
    share = "from activecli._places.sandbox.warden.logins import share; "
    share += f"share('{project}/own/login', '{project}/all/login', [])"
    with held_up("login", share, project) as draft:
        assert draft.read_text() == "{}"
    exec(share, {})
    assert os.listdir(project / "all") == ["login"]


def test_a_sweep_before_the_lock_costs_the_writer_nothing(project, monkeypatch):
    def sweep_first(*args):
        monkeypatch.setattr(fcntl, "flock", flock)
        _drafts.sweep(project)
        assert os.listdir(project) == []
        flock(*args)

    flock = fcntl.flock
    monkeypatch.setattr(fcntl, "flock", sweep_first)
    with _drafts.draft(project) as draft:
        _drafts.sweep(project)
        assert list(project.iterdir()) == [Path(draft)]


def test_a_sweep_leaves_other_files(project):
    names = {"letter.draft", ".activecli-mine.draft", ".activecli-0123456789ab.json"}
    for name in names:
        (project / name).touch()
    _drafts.sweep(project)
    assert set(os.listdir(project)) == names
