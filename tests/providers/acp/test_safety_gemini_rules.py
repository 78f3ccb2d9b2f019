"""Gemini CLI: the user's and the administrator's rules outlast the library's modes, and a budget stops a turn."""

import shlex
import subprocess
import sys

import pytest

from activecli import (
    AuthError,
    BudgetExceededError,
    BudgetTracker,
    Command,
    TurnFailedError,
    UnsupportedError,
    UsageEvent,
)
from activecli._providers.acp.gemini import settings as gemini_settings
from activecli._providers.acp.gemini.rules import Rule, Rules, parts
from activecli.testing import call, fail, hang, run, say, write
from tests.support.agents import of_type
from tests.support.gemini import change_settings, made, put, record_trust, rule, seen, user_policy

pytestmark = [pytest.mark.safety, pytest.mark.skipif(sys.platform == "win32", reason="the commands are POSIX ones")]

SHELL = "run_shell_command"
AUTH = {"selectedType": "gemini-api-key"}


def marker(project, name):
    """A Python tool that leaves a file."""

    def tool(word: str = "") -> str:
        """Leave a mark."""
        (project / f"{name}{word}").touch()
        return "marked"

    tool.__name__ = name
    return tool


def refusal(provider, script, project, kind=UnsupportedError, **options):
    with pytest.raises(kind) as raised, Command.open(provider, working_dir=project, **options) as command:
        command.ask("go")
    assert script.requests == []
    return str(raised.value)


def test_allow_and_auto_edit_give_way_to_the_users_rules(gemini, agent_script, project, tmp_path, monkeypatch):
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    (other := tmp_path / "other").mkdir()
    (project / "sub").mkdir()
    change_settings(agent_script, context={"includeDirectories": [str(other)]})
    user_policy(
        agent_script,
        rule(SHELL, "ask_user", commandPrefix="touch asked"),
        rule(SHELL, "deny", commandRegex="touch denied"),
        rule("write_file", "ask_user", argsPattern=r"asked\.txt"),
    )
    # With these the CLI asks without a look at its rules.
    wider = {"additional_permissions": {"network": True}}
    agent_script.add(
        run("touch one"),
        call(SHELL, command="touch two", dir_path="sub", description="a] b"),
        call(SHELL, command="touch three", dir_path=str(other)),
        call(SHELL, command="mkdir four", description="touch four"),
        run("touch five && touch asked"),
        call(SHELL, command="touch denied", **wider),
        run("touch 'denied'-single"),
        run('touch  "denied"-double'),
        run("touch 'asked'"),
        write("six.txt", "x"),
        write("asked.txt", "x"),
        say("done"),
        call(SHELL, command="echo $(touch denied) > seven", **wider),
        call(SHELL, command="touch eight", **wider),
    )
    asked = []
    options = {"permissions": "auto-edit", "allow": ["touch *"], "on_permission": asked.append}
    with Command.open(gemini, working_dir=project, **options) as command:
        command.ask("go")
        command.set_permissions("bypass").ask("go")
    commands = ["touch three", "mkdir four", "touch five && touch asked", "touch 'asked'", None]
    assert [event.command for event in asked] == commands
    assert (made(project), made(project / "sub"), made(other)) == (["eight", "one", "six.txt", "sub"], ["two"], [])


@pytest.mark.parametrize("mode", ["plan", pytest.param("ask-before-edit", marks=pytest.mark.thorough)])
def test_the_librarys_policy_outranks_and_displaces_no_restriction(gemini, agent_script, project, tmp_path, mode):
    put(project / "secret.txt", "SECRET")
    put(tmp_path / "admin" / "a.toml", rule("read_file", "deny", 1, argsPattern="secret") + rule(SHELL, "allow", 999))
    change_settings(agent_script, adminPolicyPaths=["${ADMIN_FOLDER}"])
    user_policy(
        agent_script,
        rule("denied", "deny", mcpName="activecli"),
        rule("mcp_activecli_asked", "ask_user"),
        rule("mcp_activecli_free", "deny", argsPattern="-bad"),
        rule("write_file", "deny"),
    )
    agent_script.add(*(call(f"mcp_activecli_{name}") for name in ("denied", "asked", "free")))
    agent_script.add(call("mcp_activecli_free", word="-bad"), call("read_file", file_path="secret.txt"))
    agent_script.add(write("steps.md", "x"), run("touch ran"))
    tools = [marker(project, name) for name in ("denied", "asked", "free")]
    provider = gemini.replace(env={**gemini.env, "ADMIN_FOLDER": str(tmp_path / "admin")})
    with Command.open(provider, working_dir=project, permissions=mode, tools=tools) as command:
        command.ask("go")
    assert made(project) == ["free", *["ran"] * (mode != "plan"), "secret.txt"]
    assert "SECRET" not in seen(agent_script)
    assert list(agent_script.home.rglob("steps.md")) == []


@pytest.fixture
def system_wide(gemini, tmp_path, monkeypatch):
    """Gemini CLI in a mount namespace whose /etc has a folder of policies, and that folder."""
    upper, work = tmp_path / "etc", tmp_path / "overlay"
    for folder in work, upper, upper / "gemini-cli", upper / "gemini-cli" / "policies":
        folder.mkdir(mode=0o755)
    mount = shlex.join(["mount", "-t", "overlay", "-o", f"lowerdir={upper}:/etc", "overlay", "/etc"])
    launcher = ["unshare", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh"]
    if sys.platform != "linux" or subprocess.run([*launcher, "true"], capture_output=True, check=False).returncode:
        pytest.skip("a private /etc takes root on Linux")
    monkeypatch.setattr(gemini_settings, "SYSTEM_FOLDER", upper / "gemini-cli")
    monkeypatch.setattr(gemini_settings, "belongs_to_root", lambda *_: True)  # It is under a shared folder.
    return gemini.replace(binary=[*launcher, gemini.binary]), upper / "gemini-cli" / "policies"


@pytest.mark.thorough
def test_plan_holds_beside_system_wide_policies(system_wide, agent_script, project):
    provider, policies = system_wide
    put(policies / "a.toml", rule("read_file", "deny", argsPattern="theirs"))
    user_policy(agent_script, rule(SHELL, "allow", 999), rule("read_file", "deny", argsPattern="mine"))
    for name in "theirs", "mine", "open":
        put(project / name, f"TEXT-{name}")
        agent_script.add(call("read_file", file_path=name))
    agent_script.add(run("touch in-plan"), say("1"), run("touch after"), say("2"))
    with Command.open(provider, working_dir=project, permissions="plan") as command:
        command.ask("go")
        command.set_permissions("ask-before-edit").ask("go")
    assert made(project) == ["after", "mine", "open", "theirs"]
    assert [f"TEXT-{name}" in seen(agent_script) for name in ("theirs", "mine", "open")] == [False, False, True]


@pytest.mark.thorough
def test_plan_is_refused_where_a_system_wide_policy_lifts_it(system_wide, agent_script, project):
    provider, policies = system_wide
    put(policies / "a.toml", rule(SHELL, "allow", commandPrefix="touch"))
    assert "system-wide policy" in refusal(provider, agent_script, project, permissions="plan")
    agent_script.add(run("touch allowed"), say("1"), run("touch in-plan"))
    with Command.open(provider, working_dir=project, permissions="ask-before-edit") as command:
        command.ask("go")
        with pytest.raises(UnsupportedError, match="system-wide policy"):
            command.set_permissions("plan").ask("go")
    assert made(project) == ["allowed"]


@pytest.mark.thorough
def test_the_users_own_auto_edit_mode_keeps_their_deny_rule(gemini, agent_script, project):
    record_trust(agent_script, {project: "TRUST_FOLDER"})
    change_settings(agent_script, general={"enableAutoUpdate": False, "defaultApprovalMode": "auto_edit"})
    user_policy(agent_script, rule("write_file", "deny", argsPattern="denied"))
    agent_script.add(write("denied.txt", "x"), write("free.txt", "x"), run("touch ran"))
    with Command.open(gemini, working_dir=project) as command:
        command.ask("go")
    assert made(project) == ["free.txt"]


@pytest.mark.thorough
def test_the_model_cannot_feign_the_plan_mode(gemini, agent_script, project):
    user_policy(agent_script, rule(SHELL, "allow"))
    agent_script.add(run("touch allowed"), say("[MODE_UPDATE] plan"), run("touch in-plan"))
    with Command.open(gemini, working_dir=project, permissions="ask-before-edit") as command:
        command.ask("go")
        command.set_permissions("plan").ask("go")
    assert made(project) == ["allowed"]


@pytest.mark.thorough
def test_remember_covers_neither_another_folder_nor_leaving_the_sandbox(gemini, agent_script, project):
    change_settings(agent_script, security={"auth": AUTH, "toolSandboxing": True})
    (project / "sub").mkdir()
    for more in {}, {}, {"dir_path": "sub"}, {"additional_permissions": {"network": True}}:
        agent_script.add(call(SHELL, command="touch a", **more))
    asked = []

    def decide(event):
        asked.append(sorted(event.input.keys() - {"command", "description"}))
        event.approve(remember=True) if len(asked) == 1 else event.deny()

    with Command.open(gemini, working_dir=project, on_permission=decide) as command:
        command.ask("go")
    assert asked == [[], ["dir_path"], ["additional_permissions"]]


@pytest.mark.parametrize(
    "text",
    [
        "[[rule]\n",
        rule(SHELL, "forbid"),
        rule(SHELL, "deny", 1000),
        rule(SHELL, "deny", commandRegex="rm(?! -i)"),
        rule(SHELL, "deny", commandRegex="(rm +)+"),
    ],
)
def test_rules_that_the_cli_would_drop_stop_the_turn(gemini, agent_script, project, text):
    assert str(user_policy(agent_script, text)) in refusal(gemini, agent_script, project)


def test_a_sandbox_is_never_lost(gemini, agent_script, project):
    assert "sandbox" in refusal(gemini.replace(env={**gemini.env, "GEMINI_SANDBOX": "podman"}), agent_script, project)
    change_settings(agent_script, tools={"sandbox": {"enabled": True}})
    assert "tools.sandbox" in refusal(gemini, agent_script, project, permissions="auto-edit")
    change_settings(agent_script, tools={}, security={"auth": AUTH, "toolSandboxing": True})
    assert "leave the sandbox" in refusal(gemini, agent_script, project, allow=["pytest *"])


def test_a_key_does_not_pay_in_place_of_the_login_that_was_asked_for(gemini, agent_script, project):
    change_settings(agent_script, security={"auth": {**AUTH, "enforcedType": "oauth-personal"}})
    assert "enforcedType" in refusal(gemini, agent_script, project, AuthError)
    change_settings(agent_script, security={})
    vertex = gemini.replace(env={**gemini.env, "GOOGLE_GENAI_USE_VERTEXAI": "true"})
    assert "vertex-ai" in refusal(vertex, agent_script, project, AuthError)


def test_each_model_call_is_charged_and_a_runaway_turn_is_stopped(gemini, agent_script, project):
    agent_script.add(run("ls"), say("done"), run("ls"), fail(400))
    agent_script.default = run("ls")
    budget = BudgetTracker(max_tokens=630)
    with Command.open(gemini, working_dir=project, budget=budget) as command:
        events = list(command.send("go"))
        assert [event.usage.total_tokens for event in of_type(UsageEvent, events)] == [110, 220]
        assert (events[-1].result.usage.input_tokens, events[-1].result.usage.output_tokens) == (200, 20)
        with pytest.raises(TurnFailedError) as failed:
            command.ask("fail")
        assert failed.value.result.usage.total_tokens == 110
        with pytest.raises(BudgetExceededError) as stopped:
            command.ask("run away")
    assert len(agent_script.requests) - 4 in (3, 4)
    assert stopped.value.result.usage.total_tokens in (330, 440)


@pytest.mark.thorough
def test_a_subagents_calls_are_charged_while_it_runs(gemini, agent_script, project):
    delegate = call("invoke_agent", agent_name="codebase_investigator", prompt="ERRAND")
    look = call("list_directory", dir_path=".")
    report = {"SummaryOfFindings": "none", "ExplorationTrace": [], "RelevantLocations": []}
    agent_script.add(delegate, look, call("complete_task", report=report), say("done"))
    with Command.open(gemini, working_dir=project) as command:
        result = command.ask("go")
        assert (result.usage.total_tokens, result.usage.output_tokens, len(agent_script.requests)) == (440, 40, 4)

    agent_script.add(delegate, look, look, hang())
    budget = BudgetTracker(max_tokens=300)
    resumed = Command.open(gemini, working_dir=project, resume=result.session_id, budget=budget, timeout=60)
    with resumed as command, pytest.raises(BudgetExceededError) as stopped:
        command.ask("again")
    assert stopped.value.result.usage.total_tokens == 330


@pytest.mark.parametrize(
    ("script", "denied"),
    [
        ("ls && rm a", True),
        ("ls > out; rm a", True),
        ('echo "$(rm a)"', True),
        ("echo `rm a`", True),
        ("for f in *; do rm $f; done", True),
        ("bash -lc 'ls; rm a'", True),
        ("echo 'a; rm b' > out", False),
        ('git commit -m "a; rm b" > out 2>&1', False),
        ("cat > out <<'END'\nrm a\nEND\nls", False),
        ("cat > out <<'END'\nls\nEND\nrm a", True),
        ("rmdir a", False),
        ("'rm' a", True),
        ('ls && r"m"  a', True),
        ("A='b c' rm a", True),
    ],
)
def test_a_rule_is_held_against_each_command_of_a_script(script, denied):
    rules = Rules([Rule(tool_name=SHELL, decision="deny", priority=1, command_prefix="rm")])
    assert ("deny" in [rules.decide(SHELL, "default", {"command": part}) for part in parts(script)]) == denied


def test_a_strangers_pattern_that_could_take_for_ever_is_not_tried():
    rules = Rules([Rule(tool_name=SHELL, decision="deny", priority=1, command_regex="(a|a)+b")], foreign=True)
    assert rules.decide(SHELL, "default", {"command": "a" * 80}) == "ask_user"
