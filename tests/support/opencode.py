"""Pieces that the tests of the real OpenCode have in common."""

import json

import pytest

from activecli.testing import call

on_both = pytest.mark.parametrize("opencode", ["opencode", "opencode2"], indirect=True)
"""Runs a test on both major versions."""


def is_second(provider):
    return "opencode2" in str(provider.binary)


def read(path):
    return call("read", filePath=str(path), path=str(path))


def delegate(agent, prompt="ERRAND", **more):
    def step(request):
        tool, key = ("subagent", "agent") if "subagent" in request.tool_names else ("task", "subagent_type")
        return call(tool, description="An errand", prompt=prompt, **{key: agent}, **more)

    return step


def run_in(folder, command):
    return lambda request: call(
        "shell" if "shell" in request.tool_names else "bash", command=command, description="a", workdir=folder
    )


DELEGATE = delegate("general")


def change_config(script, **settings):
    """Set keys of the user's own `opencode.json`."""
    path = script.home / ".config" / "opencode" / "opencode.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    return path


def lay_out(folder, files):
    """Write files by their relative paths. A value that is not text is written as JSON."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())


def texts(folder):
    """Each file's text by its relative path, with its own line endings."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes().decode() for path in files}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


class Handler:
    """Notes what it is asked about, and gives each request the same answer."""

    def __init__(self, approves=False):
        self.asked = []
        self._approves = approves

    def __call__(self, event):
        self.asked.append(event.command or (event.paths[0].rpartition("/")[2] if event.paths else event.name))
        event.approve() if self._approves else event.deny()
