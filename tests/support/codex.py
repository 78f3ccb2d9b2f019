"""A user of the real Codex: their configuration, a project, and what one conversation did."""

import json
from typing import NamedTuple

import pytest

from activecli import Codex, Command, NoticeEvent, Result
from activecli.testing import call, say

# Projects lie under /tmp here, which Codex's workspace sandbox would otherwise leave open.
WORKSPACE = {"sandbox_mode": "workspace-write", "sandbox_workspace_write": {"exclude_slash_tmp": True}}


class Outcome(NamedTuple):
    result: Result
    asked: list
    notices: list

    @property
    def warnings(self):
        return [notice.text for notice in self.notices if notice.level == "warning"]

    @property
    def leaving(self):
        """The commands, and the last part of each path, whose requests said that they leave the sandbox."""
        leaving = (event for event in self.asked if event.input.get("leaves_sandbox"))
        return [event.command or event.paths[0].rpartition("/")[2] for event in leaving]


class User:
    def __init__(self, binary, script, project):
        self.script, self.project = script, project
        self.provider = script.provider(Codex(binary))
        self.home = script.home / ".codex"
        self.config = self.home / "config.toml"
        self._stock = self.config.read_text()

    def configure(self, top="", tables=""):
        self.config.write_text(f"{top}\n{self._stock}\n{tables}\n")

    def record_trust(self, level="trusted", folder=None):
        self.configure(tables=f'[projects.{json.dumps(str(folder or self.project))}]\ntrust_level = "{level}"')

    def open(self, config=None, env=(), **options):
        provider = self.provider.replace(config=config, env={**self.provider.env, **dict(env)})
        return Command.open(provider, **{"working_dir": self.project, **options})

    def ask(self, *steps, approve=lambda event: False, **options):
        """One turn in a new process. It checks that nothing wrote to the user's configuration."""
        asked, events, before = [], [], self.config.read_bytes()

        def decide(event):
            asked.append(event)
            if approve(event):
                event.approve(remember=True)

        if steps:
            self.script.add(*steps, say("done"))
        with self.open(on_permission=decide, on_event=events.append, **options) as command:
            result = command.ask("go")
        assert self.config.read_bytes() == before
        return Outcome(result, asked, [event for event in events if isinstance(event, NoticeEvent)])

    def sent(self):
        """All that the model received in its latest request."""
        return json.dumps(self.script.requests[-1].body)

    def made(self):
        """The names in the project and, with `../`, beside it."""
        beside = {f"../{path.name}" for path in self.project.parent.iterdir() if path != self.project}
        return beside | {path.name for path in self.project.iterdir() if not path.name.startswith(".")}


@pytest.fixture
def user(real_cli, agent_script, project, monkeypatch):
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    return User(real_cli("codex"), agent_script, project)


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        if text.startswith("#!"):
            (folder / name).chmod(0o755)


def escalated(command, **more):
    return call("exec_command", cmd=command, sandbox_permissions="require_escalated", **more)


def rule(words, decision):
    return f"prefix_rule(pattern={json.dumps(words.split())}, decision={json.dumps(decision)})\n"


def stays(event):
    return not event.input.get("leaves_sandbox")
