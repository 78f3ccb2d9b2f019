"""A user of the real Codex, with their configuration and project; and a peer that plays Codex to its adapter."""

import json
from typing import NamedTuple

import pytest

from activecli import Codex, Command, NoticeEvent, Result
from activecli.adapter import Prompt, Setup, TurnEnded
from activecli.testing import call, say
from tests.support.agents import of_type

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


class Peer:
    """Plays Codex to an adapter, from the point at which a prompt has been sent."""

    def __init__(self, thread="main", **setup):
        self.adapter = Codex().adapter(Setup(working_dir="/proj", **setup), {})
        self.output, self.sent, self.thread = [], [], thread
        self.adapter.start()
        self.reply("initialize", userAgent="activecli/0.177.3 (Debian 12; x86_64)")
        for method in "account/read", "config/read":
            self.reply(method)
        self.reply("thread/resume" if setup.get("resume") else "thread/start", thread={"id": thread}, model="gpt-5.5")
        self.adapter.prompt(Prompt(text="go"))

    def feed(self, *frames):
        self.adapter.receive([json.dumps(frame).encode() + b"\n" for frame in frames])
        self.output += self.adapter.take_output()
        self.sent += map(json.loads, b"".join(self.adapter.outgoing).splitlines())
        self.adapter.outgoing.clear()

    def calls(self, method):
        self.feed()
        return [frame for frame in self.sent if frame.get("method") == method]

    def reply(self, method, **result):
        self.feed({"id": self.calls(method)[-1]["id"], "result": result})

    def tell(self, method, thread="main", **params):
        self.feed({"method": method, "params": {"threadId": thread, **params}})

    def turn(self, status=None, thread="main", **fields):
        self.tell("turn/completed" if status else "turn/started", thread, turn={"id": "t", "status": status, **fields})

    @property
    def ends(self):
        return of_type(TurnEnded, self.output)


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


def spawn(task):
    """Start a subagent that knows only its task, with the tool that the model has for that."""

    def step(request):
        if "collaboration__spawn_agent" not in request.tool_names:
            return call("multi_agent_v1__spawn_agent", message=task)
        return call("collaboration__spawn_agent", message=task, task_name=task.replace("-", "_"), fork_turns="none")

    return step


def rule(words, decision):
    return f"prefix_rule(pattern={json.dumps(words.split())}, decision={json.dumps(decision)})\n"


def stays(event):
    return not event.input.get("leaves_sandbox")
