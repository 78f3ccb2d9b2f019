"""The sandbox, for `--place sandbox` and its own tests."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

import activecli
from activecli import Sandbox
from activecli._files import DISK
from activecli._providers import resolve
from tests.support.checkouts import AUTHOR
from tests.support.twins import Tools

if sys.platform == "linux":
    from activecli._places.far import disk
    from activecli._places.sandbox.host import Host
    from activecli._places.sandbox.site import SandboxSite
    from activecli._places.sandbox.warden import moments


@pytest.fixture
def bubblewrap():
    if sys.platform != "linux" or not shutil.which("bwrap"):
        pytest.skip("The sandbox needs Linux and bubblewrap.")


@pytest.fixture
def sandbox_place(bubblewrap):
    """It can read the MCP servers that tests start."""
    return Sandbox(read=[Path(__file__).parent, Path(activecli.__file__).parent / "testing"])


class Box:
    """Runs shell scripts in the sandbox that a CLI would get, or unconfined as a control, as one user."""

    def __init__(self, top, user):
        self.top, self.user = top, user
        self.home, self.project = top / "home", top / "home" / "project"
        self.project.mkdir(parents=True)
        self.environ = {"HOME": str(self.home), "PATH": "/usr/bin:/bin", **AUTHOR}
        self.notices = []

    def site(self, place=None, provider="claude", folder=None):
        python = sys._base_executable if self.user is None else "/usr/bin/python3"
        host = Host(DISK, self.environ, python, lambda path, data: disk.put(path, True, data))
        # The CLI is only looked for, and this machine's own must not be found.
        cli = resolve(provider).replace(binary="/bin/true") if isinstance(provider, str) else provider
        return SandboxSite(place or Sandbox(), cli, str(folder or self.project), host)

    def start(self, script, *args, prefix=(), **where):
        site = self.site(*args, **where)
        environ = {**site.environment({}), **AUTHOR}
        argv, own = site.command(["-Ic", f"import os; os.execve('/bin/sh', ['sh', '-c', {script!r}], {environ!r})"])
        self.notices = list(site.remarks)
        return self._popen([*prefix, *argv], own, "/")

    def inside(self, script, *args, **where):
        """What the script printed."""
        with self.start(script, *args, **where) as process:
            output, errors = self._finish(process)
        assert "bwrap:" not in errors, errors
        assert "activecli:" not in errors, errors
        assert "Traceback" not in errors, errors
        self.notices += (line for line in errors.splitlines() if line.startswith("activecli-notice"))
        return output

    def outside(self, script, folder=None):
        with self._popen(["sh", "-c", script], self.environ, folder or self.project) as process:
            return self._finish(process)[0]

    def meanwhile(self, script):
        """As `outside`, at a time when no write of a running sandbox's is in flight."""

        def is_idle():
            gates = [moments.Moments(str(path)) for path in self.home.rglob("calls-*")]
            return not any(gate.overlap(moments.now(), 1 << 62) for gate in gates)

        Tools.until(is_idle, 120)
        output, ended = self.outside(script), time.time_ns()
        Tools.until(lambda: moments.now() > ended)
        return output

    def _finish(self, process):
        """The end of its input would tell a sandbox that its host has gone."""
        output = process.stdout.read()
        return output.strip(), process.stderr.read()

    def _popen(self, argv, environ, folder):
        options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        if self.user is not None:
            subprocess.run(["chown", "-hR", f"{self.user}:{self.user}", self.top], check=True)
            options |= {"user": self.user, "group": self.user, "extra_groups": []}
        return subprocess.Popen(argv, env=environ, cwd=folder, text=True, start_new_session=True, **options)


def _box(user):
    with tempfile.TemporaryDirectory(prefix="sandbox-test-") as top:  # A plain user cannot enter root's `tmp_path`.
        yield Box(Path(top).resolve(), user)


@pytest.fixture
def box(bubblewrap):
    yield from _box(None)


@pytest.fixture(params=["own user", "plain user"] if sys.platform == "linux" and os.geteuid() == 0 else ["own user"])
def anyones_box(request, bubblewrap):
    yield from _box(54321 if request.param == "plain user" else None)
