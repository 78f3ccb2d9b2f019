"""Whose account Claude Code runs on, what it takes from that user's home, and the modes that it refuses to root."""

import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import pytest

from activecli import AuthError, Client, CliExitedError, Command, SessionEvent
from activecli.claude import DangerousClient, DuplexSession, QueryCommand
from activecli.testing import fail, run, say
from tests.support.agents import of_type
from tests.support.fakes import do

NOBODY = 65534


@pytest.fixture
def subscriber(claude, agent_script):
    """A provider with no key, whose scratch home holds a made-up login."""
    login = {
        "accessToken": "dummy-access-token",
        "refreshToken": "dummy-refresh-token",
        "expiresAt": int(time.time() + 86400) * 1000,
        "scopes": ["user:inference", "user:profile"],
        "subscriptionType": "max",
    }
    config = agent_script.home / ".claude"
    config.mkdir(exist_ok=True)
    (config / ".credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
    return claude.replace(env={**claude.env, "ANTHROPIC_API_KEY": None})


@pytest.fixture
def unprivileged(claude, agent_script):
    """A provider whose process is not root's, and a folder that it can write to."""
    with tempfile.TemporaryDirectory() as folder:
        if sys.platform != "win32" and os.geteuid() == 0:
            setpriv = shutil.which("setpriv") or pytest.skip("Root needs setpriv to run the CLI as another user.")
            # A link, as the checkout may be in a folder that only root can enter.
            binary = Path(folder, "claude")
            try:
                binary.hardlink_to(Path(claude.binary).resolve())
            except OSError:
                shutil.copy(claude.binary, binary)
            for path in folder, agent_script.home, *agent_script.home.rglob("*"):
                os.chown(path, NOBODY, NOBODY)
            claude = claude.replace(
                binary=[setpriv, f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", binary]
            )
        yield claude, Path(folder)


def test_subscription_only_keeps_inherited_keys_from_the_cli(fake, project, monkeypatch):
    keys = {"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_USE_BEDROCK"}
    for name in *keys, "CLAUDE_CODE_OAUTH_TOKEN":
        monkeypatch.setenv(name, "dummy")
    with Command.open(fake.provider(subscription_only=True), working_dir=project) as command:
        with pytest.raises(AuthError, match="reports no login"):
            command.ask("hi")
        assert fake.prompts == []
        command.provider = command.provider.replace(subscription_only=False)
        command.ask("hi")
    strict, lax = (launch["env"].keys() for launch in fake.launches)
    assert keys.isdisjoint(strict)
    assert "CLAUDE_CODE_OAUTH_TOKEN" in strict
    assert keys - lax == {"ANTHROPIC_API_KEY"}  # The login outranks a key that was never approved.


def test_a_key_in_the_settings_is_caught_before_anything_is_billed_to_it(subscriber, agent_script, project):
    provider = subscriber.replace(subscription_only=True, settings={"env": {"ANTHROPIC_API_KEY": "dummy-key"}})
    with Command.open(provider, working_dir=project) as command:
        with pytest.raises(AuthError, match="would use ANTHROPIC_API_KEY") as caught:
            command.ask("hi")
        assert (caught.value.kind, agent_script.requests) == ("mismatch", [])
        command.provider = provider.replace(settings=None)
        assert [event.credential for event in of_type(SessionEvent, command.send("hi"))] == ["claude.ai"]


@pytest.mark.thorough
def test_a_credential_that_can_be_renewed_gets_one_more_try(claude, agent_script, project):
    env = {**claude.env, "ANTHROPIC_API_KEY": None, "CLAUDE_CODE_MAX_RETRIES": "10"}
    provider = claude.replace(env=env, settings={"apiKeyHelper": "echo dummy-key"})
    agent_script.add(fail(401), say("renewed"))
    with Command.open(provider, working_dir=project) as command:
        assert command.ask("hi").text == "renewed"
        agent_script.default = fail(401)
        with pytest.raises(AuthError, match="apiKeyHelper"):
            command.ask("again", timeout=20)


@pytest.mark.thorough
def test_a_hermetic_run_is_told_nothing_from_the_home_or_the_project(claude, agent_script, project):
    client, events = Client(claude, working_dir=project), []
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": {"ambient": {"command": "false"}}}))
    client.execute(QueryCommand("hi", on_event=events.append))
    memory = Path(of_type(SessionEvent, events)[0].raw["memory_paths"]["auto"])
    memory.mkdir(parents=True, exist_ok=True)
    for path in memory / "MEMORY.md", project / "CLAUDE.md", agent_script.home / ".claude" / "CLAUDE.md":
        path.write_text("AMBIENT NOTE")
    for hermetic in None, "project", "full":
        client.execute(
            QueryCommand("hi", hermetic=hermetic, trust_project=None if hermetic else True, on_event=events.append)
        )
    assert [json.dumps(request.body).count("AMBIENT NOTE") for request in agent_script.requests[1:]] == [3, 2, 0]
    assert [len(event.raw["mcp_servers"]) for event in of_type(SessionEvent, events)[1:]] == [1, 0, 0]


@pytest.mark.thorough
def test_bypass_runs_a_command_unasked_and_ends_with_the_wish_for_it(unprivileged, agent_script, monkeypatch):
    provider, folder = unprivileged
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    agent_script.add(run("touch bypassed"), say("done"), run("touch held"))
    with Command.open(provider, working_dir=folder, permissions="bypass") as command:
        assert command.ask("go").denials == []
        assert [call.command for call in command.set_permissions(None).ask("go").denials] == ["touch held"]
    assert [(folder / name).exists() for name in ("bypassed", "held")] == [True, False]


@pytest.mark.thorough
def test_the_dangerous_client_overrides_the_mode_of_queries_and_sessions(unprivileged, agent_script, monkeypatch):
    provider, folder = unprivileged
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    client = DangerousClient(Client(provider, working_dir=folder))
    agent_script.add(run("touch by-query"), say("done"), run("touch by-session"))
    client.execute(QueryCommand("go", permissions="plan"))
    with DuplexSession(client, permissions="dont-ask") as session:
        session.ask("go")
    assert sorted(path.name for path in folder.glob("by-*")) == ["by-query", "by-session"]


def test_a_crash_names_the_binary_and_the_version_that_it_gave(fake, project):
    fake.turn(do.init(claude_code_version="9.8.7"), do.exit(3))
    with Command.open(fake.provider(), working_dir=project) as command, pytest.raises(CliExitedError) as caught:
        command.ask("hi")
    assert caught.value.cli_version == "9.8.7"
    assert f"cli: {sys.executable}" in str(caught.value)
