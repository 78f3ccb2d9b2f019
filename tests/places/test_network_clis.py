"""Real CLIs, and the programs that an agent runs, behind the proxy."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from activecli import Command, NoticeEvent, Sandbox
from activecli.testing import run, say
from tests.support.agents import of_type
from tests.support.web import PUBLIC, pretend, serving


def without_the_scripts_proxy(provider):
    return {name: value for name, value in provider.env.items() if not name.lower().endswith("_proxy")}


@pytest.mark.thorough("codex", "gemini", "opencode")
@pytest.mark.parametrize("provider", ["claude", "codex", "gemini", "opencode", "opencode2"], indirect=True)
def test_a_model_that_has_a_name_is_reached_through_the_proxy(provider, agent_script, project, bubblewrap, monkeypatch):
    url = provider.env["HTTP_PROXY"]
    model = SimpleNamespace(server_address=("127.0.0.1", int(url.rpartition(":")[2])))
    looked_up, named = pretend(monkeypatch, model, {"model.example.com": [PUBLIC]}), "http://model.example.com"
    for name in ".codex/config.toml", ".config/opencode/opencode.json":
        if (path := Path(provider.env["HOME"], name)).exists():
            path.write_text(path.read_text().replace(url, named))
    env = {name: value.replace(url, named) for name, value in without_the_scripts_proxy(provider).items()}
    agent_script.add(say("from afar"))
    with Command.open(provider.replace(env=env), working_dir=project, place=Sandbox()) as command:
        assert command.ask("go").text == "from afar"
    assert set(looked_up) == {"model.example.com"}


@pytest.mark.thorough
def test_git_and_npm_use_the_proxy(claude, agent_script, project, bubblewrap, monkeypatch):
    line = "git ls-remote http://git.example.com/a; git ls-remote https://no.example.com/a"
    agent_script.add(run(f"{line}; npm ping --no-update-notifier --registry http://npm.example.com"), say("done"))
    provider, events = claude.replace(env=without_the_scripts_proxy(claude)), []
    place = Sandbox(network=["git.example.com", "npm.example.com"])
    with serving() as server:
        pretend(monkeypatch, server, {"git.example.com": [PUBLIC], "npm.example.com": [PUBLIC]})
        options = {"on_permission": lambda event: event.approve(), "on_event": events.append}
        with Command.open(provider, working_dir=project, place=place, **options) as command:
            command.ask("go")
    assert {bytes(seen).split(b"\r\n")[1] for seen in server.received} == {
        b"Host: git.example.com",
        b"Host: npm.example.com",
    }
    assert ['"no.example.com"' in event.text for event in of_type(NoticeEvent, events)] == [True]
