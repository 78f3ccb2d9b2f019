"""Claude Code loses no restriction in silence, approves only what `allow=` covers, and bills as its terminal does."""

import os
import sys
from contextlib import nullcontext, suppress

import pytest

from activecli import Client, Command, NoticeEvent, SessionEvent, TurnFailedError, UnsupportedError, WorkingDirError
from activecli.claude import QueryCommand
from activecli.testing import call, run
from tests.support.agents import approve, of_type
from tests.support.claude_projects import ask, hook, names, put, record, sent, user_settings

pytestmark = pytest.mark.safety

DENY = {"permissions": {"deny": ["Bash(cat:*)"]}}
INVALID = {**DENY, "cleanupPeriodDays": "ten"}
KEY = "sk-ant-dummy-0123456789-abcdefghijklmnopqrst"


def thorough(*values):
    return pytest.param(*values, marks=pytest.mark.thorough)


@pytest.mark.parametrize(
    ("where", "content", "cause"),
    [
        ("option", INVALID, "cleanupPeriodDays"),
        ("user", INVALID, "settings.json: cleanupPeriodDays"),
        ("user", {"permissions": {"deny": ["Bash(cat:*"]}}, r"the rule 'Bash\(cat:\*'"),
        thorough("file", INVALID, "own.json.*cleanupPeriodDays"),
        thorough("option", {"cleanupPeriodDays": "ten"}, "cleanupPeriodDays"),
        thorough("option", {"permissions": {"deny": ["Bash(cat:*"]}}, "the rule"),
        thorough("user", '{"permissions": {"deny": ["Bash(cat:*)"],}}', "restrictions in .*settings.json"),
        thorough("user", {"hooks": hook("exit 2", "PreToolUse"), "model": 3}, "settings.json: model"),
        thorough("trusted", INVALID, "project/.claude/settings.json: cleanupPeriodDays"),
        thorough("untrusted", '{"permissions": {"deny": ["Bash(cat:*)"],}}', "project/.claude/settings.json.*JSON"),
        thorough("untrusted", {"permissions": {"deny": ["Bash(cat:*"]}, "model": "x"}, "project/.claude.*the rule"),
        thorough("untrusted", " " * (3 << 20), "larger than"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_restriction_that_would_be_lost_stops_the_prompt(claude, agent_script, project, where, content, cause):
    if where == "user":
        user_settings(agent_script, content)
    put(project, {".claude/settings.json" if "trusted" in where else "own.json": content})
    provider = claude.replace(settings={"option": content, "file": "own.json"}.get(where))
    with pytest.raises(UnsupportedError, match=cause):
        ask(provider, project, trust_project=where == "trusted" or None)
    assert agent_script.requests == []


def test_an_invalid_file_that_restricts_nothing_is_a_warning(claude, agent_script, project):
    user_settings(agent_script, {"cleanupPeriodDays": "ten"})
    put(project, {"a": "DENIED", "b": "ALSO-DENIED", "c": "OPEN"})
    put(project, {".claude/settings.json": {"permissions": {"deny": ["Read(./b)"]}, "model": 3}})
    agent_script.add([call("Read", file_path=str(project / name)) for name in "abc"])
    warnings = ask(claude.replace(settings={"permissions": {"deny": ["Read(/a)"]}}), project)
    assert "cleanupPeriodDays" in warnings[-1]
    assert ("DENIED" in sent(agent_script), "OPEN" in sent(agent_script)) == (False, True)


def test_a_missing_added_folder_raises(claude, agent_script, project):
    with pytest.raises(WorkingDirError, match=r"add_dirs names .*missing"):
        ask(claude.replace(add_dirs=["~", "missing"]), project)
    assert agent_script.requests == []


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere the sandbox needs no other program.")
@pytest.mark.parametrize("whose", ["user", thorough("project")])
def test_a_sandbox_that_cannot_start_stops_the_prompt(claude, agent_script, project, tmp_path, whose):
    provider = claude.replace(env={**claude.env, "PATH": str(tmp_path)})
    put(agent_script.home if whose == "user" else project, {".claude/settings.json": {"sandbox": {"enabled": True}}})
    with pytest.raises(UnsupportedError, match="sandbox"):
        ask(provider, project)
    assert agent_script.requests == []
    ask(provider.replace(settings={"sandbox": {"failIfUnavailable": False}}), project)
    assert len(agent_script.requests) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere the sandbox needs no other program.")
@pytest.mark.parametrize("settings", [None, thorough({"sandbox": {"failIfUnavailable": False}})])
def test_no_command_runs_once_the_sandbox_has_failed(claude, agent_script, project, tmp_path, settings):
    for name in "bwrap", "socat":
        put(tmp_path, {f"bin/{name}": "#!/bin/sh\nexit 1"})
        (tmp_path / "bin" / name).chmod(0o755)
    user_settings(agent_script, {"sandbox": {"enabled": True}})
    agent_script.add(run("mkfifo first"), run("mkfifo second"))
    env = {**claude.env, "PATH": f"{tmp_path}/bin:{claude.env['PATH']}"}
    ask(claude.replace(env=env, settings=settings), project, on_permission=approve)
    assert ("second" in names(project)) == bool(settings)


@pytest.mark.parametrize("mode", ["dont-ask", thorough(None), thorough("auto"), thorough("ask-before-edit")])
def test_allow_gives_way_to_the_users_rules_and_stays_in_the_project(claude, agent_script, project, tmp_path, mode):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    user_settings(agent_script, {"permissions": {"ask": ["Bash(mkfifo asked*)"], "deny": ["Bash(mkfifo denied*)"]}})
    agent_script.add(
        *map(run, ["mkfifo plain", "mkfifo a && mkfifo b | tail -n 1", "ln -s a other", "mkfifo c; ln -s a other"]),
        *map(run, ["mkfifo asked", "mkfifo d && mkfifo asked", "mkfifo e; mkfifo denied", "mkfifo $(echo f)"]),
        call("Bash", command="mkfifo unsandboxed", dangerouslyDisableSandbox=True),
        *map(run, [f"cd {elsewhere}", "mkfifo outside"]),
    )
    query = QueryCommand("go", permissions=mode, allow=["mkfifo *"], add_dirs=[elsewhere])
    # The scripted model has no classifier, and newer versions fail a turn in which they could not consult one.
    with suppress(TurnFailedError) if mode == "auto" else nullcontext():
        Client(claude, working_dir=project).execute(query)
    assert (names(project), names(elsewhere)) == ({"plain", "a", "b"}, set())


def test_bad_values_raise_where_they_are_given(claude):
    with pytest.raises(TypeError, match="trust_project"):
        QueryCommand("go", trust_project="yes")
    with pytest.raises(TypeError, match="allow"):
        QueryCommand("go", allow="pytest *")
    with pytest.raises(ValueError, match="plan"):
        QueryCommand("go", allow=["pytest *"], permission_mode="plan")
    with pytest.raises(UnsupportedError, match="allow"):
        Command.open(claude.replace(bare=True), allow=["pytest *"]).to_argv()
    query = QueryCommand("go", allow=["pytest *"])
    assert hash(query.replace(prompt="go")) == hash(query)


@pytest.fixture
def inheriting(claude, monkeypatch):
    """A provider that inherits a key. This program's environment is cut down to that of a scripted CLI."""
    for name in os.environ.keys() - {"ACTIVECLI_STATE_DIR", "PYTEST_CURRENT_TEST"}:
        if not name.startswith("ACTIVECLI_TREE_"):
            monkeypatch.delenv(name)
    for name, value in {**claude.env, "ANTHROPIC_API_KEY": KEY}.items():
        monkeypatch.setenv(name, value)
    return claude.replace(clear_env=False, env={})


def log_in(script):
    login = {"accessToken": "dummy", "refreshToken": "dummy", "expiresAt": 4e12, "subscriptionType": "max"}
    put(script.home, {".claude/.credentials.json": {"claudeAiOauth": {**login, "scopes": ["user:inference"]}}})


@pytest.mark.parametrize(
    ("case", "payer"),
    [
        ("login", "claude.ai"),
        ("login, approved", "ANTHROPIC_API_KEY"),
        thorough("login, given", "ANTHROPIC_API_KEY"),
        thorough("login, rejected", "claude.ai"),
        thorough("nothing", "ANTHROPIC_API_KEY"),
    ],
)
def test_the_account_that_pays_is_the_terminals(inheriting, agent_script, project, case, payer):
    if "login" in case:
        log_in(agent_script)
    record(agent_script, customApiKeyResponses={case.rpartition(" ")[2]: [KEY[-20:]]})
    provider = inheriting.replace(env={"ANTHROPIC_API_KEY": KEY} if "given" in case else {})
    with Command.open(provider, working_dir=project) as command:
        events = list(command.send("go"))
    assert [event.credential for event in of_type(SessionEvent, events)] == [payer]
    assert [event.level for event in of_type(NoticeEvent, events)] == ["info"] * (payer == "claude.ai")
    status = Client(provider, working_dir=project).auth_status()
    assert status.extra.get("apiKeySource", "claude.ai") == payer


def test_a_login_in_the_keychain_is_known_by_its_account(inheriting, agent_script, project, monkeypatch):
    from activecli._providers.claude.config import UserConfig
    from activecli.adapter import Setup

    record(agent_script, oauthAccount={"emailAddress": "a@example.com"})
    with monkeypatch.context() as patch:
        passed_over = {}
        for platform in "darwin", "linux":
            patch.setattr(sys, "platform", platform)
            passed_over[platform] = UserConfig(Setup(working_dir=str(project)), os.environ).passes_over_key()
    assert passed_over == {"darwin": True, "linux": False}


@pytest.mark.thorough
def test_a_failed_hook_of_the_users_is_a_warning(claude, agent_script, project):
    user_settings(agent_script, {"hooks": hook("echo it broke >&2; exit 1")})
    (warning,) = ask(claude, project)
    assert "it broke" in warning
