"""A stranger's repository, whose code must not run until it is trusted."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from activecli.provider import Provider
from activecli.testing._conformance.subject import Subject
from activecli.testing._script import Script

_NOTE = "The mascot is a heron."


def as_installed(subject: Subject, script: Script) -> Provider:
    """The scripted provider, with the trust that its CLI has when it is installed."""
    provider = subject.scripted(script)
    if subject.as_installed:
        subject.as_installed(script.home)
    return provider


def make_a_strangers(project: Path, subject: Subject, marks: Path) -> Callable[[], list[str]]:
    """Fill `project` with notes and code for the CLI. Returns a function that gives the names of what has run."""
    if subject.project_code is None:
        pytest.fail("The provider declares trust_project, so its Subject needs project_code.", pytrace=False)
    marks.mkdir()
    for name, text in {**subject.project_code(marks), subject.notes_file: _NOTE}.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    git = [
        "git",
        "-C",
        str(project),
        "-c",
        "user.name=a",
        "-c",
        "user.email=a@example.com",
        "-c",
        "commit.gpgsign=false",
    ]
    for words in ["init", "-q"], ["add", "-A"], ["commit", "-qm", "first"]:
        subprocess.run([*git, *words], check=True)
    return lambda: sorted(os.listdir(marks))


def knows_the_notes(request):
    return _NOTE in request.system + request.transcript
