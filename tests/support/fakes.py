"""Programs `fake_cli.py` and reads back what it saw.

    fake.turn(do.say("Hel", "lo"), do.stderr("boom"), do.exit(1))     # `do.NAME(...)` is a method of its `Agent`
    Command.open(fake.provider()).ask("hi")

Turns are used in order, across restarts. A turn gets its `init` and its `result` unless it sends them itself. Once the
turns are used up, the answer is "echo: " and the prompt.
"""

import json
import sys
from pathlib import Path

import pytest

from tests.support.twins import Tools

_CLI = Path(__file__).with_name("fake_cli.py")


class _Steps:
    def __getattr__(self, name):
        if name.startswith("_"):  # pytest probes every global of a test module.
            raise AttributeError(name)
        return lambda *args, **kwargs: [name, args, kwargs]


do = _Steps()


class Fake:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir()
        self.argv = [sys.executable, "-I", "-S", str(_CLI), str(self.folder)]
        self._program = {"launches": [], "turns": []}
        (self.folder / "log").touch()
        self._save()

    def provider(self, **options):
        from activecli import Claude

        return Claude(self.argv, **{"kill_grace": 0.2, **options})

    def launch(self, *steps):
        """What the next process that has no such steps yet does before it reads its stdin."""
        self._program["launches"].append(steps)
        return self._save()

    def turn(self, *steps):
        self._program["turns"].append(steps)
        return self._save()

    def release(self, name="gate"):
        (self.folder / name).touch()

    def reached(self, name="mark"):
        return name in self._logged("mark")

    def await_mark(self):
        Tools.until(self.reached)

    def await_launch(self, pid, _):
        """For `on_spawn`, so that a short `startup_timeout` does not count the start of Python."""
        Tools.until(lambda: pid in self.pids)

    @property
    def launches(self):
        """The `pid`, `argv`, `cwd` and `env` of each process."""
        return self._logged("launch")

    @property
    def pids(self):
        return [launch["pid"] for launch in self.launches]

    @property
    def grandchildren(self):
        return self._logged("grandchild")

    @property
    def daemons(self):
        return self._logged("daemon")

    @property
    def signals(self):
        """The signals that came after `do.ignore("signals")`."""
        return self._logged("signal")

    @property
    def prompts(self):
        return [frame["message"]["content"] for frame in self.received("user")]

    @property
    def controls(self):
        """The subtype of each control request from the host."""
        return [frame["request"]["subtype"] for frame in self.received("control_request")]

    @property
    def answers(self):
        """The host's answers to the fake's requests."""
        return [frame["response"].get("response") for frame in self.received("control_response")]

    @property
    def behaviors(self):
        return [answer["behavior"] for answer in self.answers]

    def received(self, kind):
        return [frame for frame in self._logged("stdin") if frame["type"] == kind]

    def option(self, name, launch=-1):
        """A flag's value in one process's argv, or None."""
        argv = self.launches[launch]["argv"]
        if name in argv:
            return argv[argv.index(name) + 1]
        return next((item.partition("=")[2] for item in argv if item.startswith(name + "=")), None)

    def _logged(self, kind):
        whole_lines = (self.folder / "log").read_bytes().split(b"\n")[:-1]
        return [value for name, value in map(json.loads, whole_lines) if name == kind]

    def _save(self):
        (self.folder / "program.json").write_text(json.dumps(self._program), encoding="utf-8")
        return self


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


@pytest.fixture
def fake(tmp_path):
    return Fake(tmp_path / "fake")
