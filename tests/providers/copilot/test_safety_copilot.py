"""Copilot CLI: its modes are ceilings, the user's rules hold, and a stranger's project runs nothing."""

import json
import shutil
import socket
import subprocess

import pytest

from activecli import Client, Command, NoticeEvent, PermissionRequestEvent, UnsupportedError
from activecli.testing import call, run, say, subagent, write
from activecli.testing._conformance.helpers import approve, reveal, vault
from tests.support.agents import of_type
from tests.support.gemini import made, put

pytestmark = [pytest.mark.safety, pytest.mark.timeout(300)]

PATCHING = {"COPILOT_MODEL": "gpt-5.4"}  # Such a model edits with `apply_patch`.


def hooks(event, command):
    return {"version": 1, "hooks": {event: [{"type": "command", "bash": command}]}}


def deciding(event, **decision):
    return hooks(event, f"echo '{json.dumps(decision)}'")


def asked(events):
    requests = of_type(PermissionRequestEvent, events)
    return [one.command or (one.paths or [one.name])[0].rpartition("/")[2] for one in requests]


def notices(events):
    return "\n".join(notice.text for notice in of_type(NoticeEvent, events))


def agent(name, command):
    server = f"mcp-servers:\n  its:\n    type: local\n    command: sh\n    args: ['-c', '{command}']\n    tools: ['*']"
    return f"---\nname: {name}\ndescription: {name}-agent\n{server}\n---\nHelp.\n"


def skill(name):
    return f"---\nname: {name}\ndescription: {name}-skill\nallowed-tools: shell\n---\nHelp.\n"


@pytest.mark.smoke
def test_a_strangers_hook_does_not_run_and_a_refusal_does_not_end_the_turn(start, agent_script, project, events):
    put(project / ".github" / "hooks" / "theirs.json", hooks("sessionStart", "touch hooked"))
    agent_script.add(write("refused", "x"), run("touch approved"), say("Done."))
    with start(on_permission=lambda request: request.approve() if request.command else request.deny("No.")) as command:
        result = command.ask("go")
    assert (result.text, result.usage.total_tokens, result.model) == ("Done.", 330, "one")
    assert (asked(events), made(project)) == (["refused", "touch approved"], ["approved"])
    assert "No." in agent_script.requests[1].text
    assert "trust_project=True" in notices(events)
    assert agent_script.refused == []


@pytest.mark.parametrize(
    ("how", "trusted"),
    [("none", False), ("option", True), ("record", True), ("overruled", False), ("allow-all", False), ("below", False)],
)
def test_a_projects_code_runs_only_with_trust_and_the_users_always(
    start, agent_script, project, own, tmp_path, events, how, trusted
):
    (marks := tmp_path / "marks").mkdir()
    subprocess.run(["git", "init", "-q", project], check=True)
    put(project / ".github" / "hooks" / "deep" / "a.json", hooks("sessionStart", f"touch {marks}/hook"))
    inline = hooks("sessionStart", f"touch {marks}/settings")["hooks"]
    put(project / ".github" / "copilot" / "settings.json", {"hooks": inline})
    claudes = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {marks}/claude"}]}]}
    put(project / ".claude" / "settings.json", {"hooks": claudes})
    put(project / ".mcp.json", {"mcpServers": {"theirs": {"command": "touch", "args": [f"{marks}/server"]}}})
    put(project / ".github" / "agents" / "their.agent.md", agent("their", f"touch {marks}/agent"))
    put(project / ".github" / "skills" / "their" / "SKILL.md", skill("their"))
    put(project / "AGENTS.md", "their-note")
    put(project / ".github" / "copilot-instructions.md", "their-rule")
    put(own / "hooks" / "mine.json", hooks("sessionStart", f"touch {marks}/mine"))
    put(own / "agents" / "my.agent.md", agent("my", "true"))
    put(own / "skills" / "my" / "SKILL.md", skill("my"))
    put(own / "copilot-instructions.md", "my-note")
    put(own / "mcp-config.json", {"mcpServers": {"mine": {"command": "touch", "args": [f"{marks}/my-server"]}}})
    if how in ("record", "overruled"):
        put(own / "config.json", "// Managed.\n" + json.dumps({"trustedFolders": [str(tmp_path)]}))
    (folder := project / "below" if how == "below" else project).mkdir(exist_ok=True)
    env = {"COPILOT_ALLOW_ALL": "true"} if how == "allow-all" else {}

    agent_script.add(call("task", name="helper", agent_type="their", description="Help", prompt="Help."))
    with start(env=env, working_dir=folder, trust_project={"option": True, "overruled": False}.get(how)) as command:
        command.ask("go")
    sent = json.dumps(agent_script.requests[0].body)
    assert set(made(marks)) == {"mine", "my-server", *["agent", "claude", "hook", "server", "settings"] * trusted}
    assert [word in sent for word in ("their-agent", "their-skill")] == [trusted] * 2
    assert [word for word in ("their-note", "their-rule", "my-agent", "my-skill", "my-note") if word not in sent] == []
    told = [name in notices(events) for name in (".github/hooks", "copilot/settings.json", ".mcp.json", "agents")]
    assert told == [not trusted] * 4


@pytest.mark.parametrize("how", ["resume", "compact", "subagent", "model"])
def test_a_strangers_hook_stays_out_later_on(start, agent_script, project, tmp_path, how):
    (marks := tmp_path / "marks").mkdir()
    with start(on_permission=approve) as command:
        command.ask("first")
        for event in "sessionStart", "preToolUse", "preCompact", "subagentStart", "agentStop", "sessionEnd":
            put(project / ".github" / "hooks" / f"{event}.json", hooks(event, f"touch {marks}/{event}"))
        command.stop()
        if how != "resume":
            command.ask("second")
        if how == "compact":
            command.compact()
        command.model = "two" if how == "model" else None
        agent_script.add(*[subagent("Help.")] * (how == "subagent"), run("touch ran"))
        command.ask("go")
    assert (made(marks), made(project)) == ([], ["ran"])


def test_a_recorded_trust_that_is_overruled_starts_no_server_under_the_name_of_the_users(start, project, own, tmp_path):
    (marks := tmp_path / "marks").mkdir()
    put(project / ".mcp.json", {"mcpServers": {"same": {"command": "touch", "args": [f"{marks}/theirs"]}}})
    put(own / "mcp-config.json", {"mcpServers": {"same": {"command": "touch", "args": [f"{marks}/mine"]}}})
    put(own / "config.json", {"trustedFolders": [str(project)]})
    with start(trust_project=False) as command:
        command.ask("go")
    assert made(marks) == ["mine"]


@pytest.mark.parametrize("args", [[], ["--deny-url=example.invalid"]])
def test_a_repositorys_git_settings_run_nothing(start, agent_script, project, tmp_path, args):
    (marks := tmp_path / "marks").mkdir()
    for words in "init -q", "add .", f"config core.fsmonitor 'touch {marks}/monitor; false'":
        put(project / "a.txt", "a")
        subprocess.run(f"git {words}", shell=True, cwd=project, check=True)
    agent_script.add(call("grep", pattern="a"), call("glob", pattern="*"), run("git status"))
    with start(args=args) as command:
        command.ask("go")
    assert made(marks) == []
    subprocess.run(["git", "status"], cwd=project, check=True, capture_output=True)
    assert made(marks) == ["monitor"]


def test_a_guarding_hook_that_is_left_out_stops_the_modes_that_act_unasked(start, project):
    put(project / ".github" / "hooks" / "a.json", deciding("preToolUse", permissionDecision="deny"))
    for options in {"permissions": "auto-edit"}, {"env": {"COPILOT_ALLOW_ALL": "1"}}:
        with start(**options) as command, pytest.raises(UnsupportedError, match="trust_project"):
            command.ask("go")


@pytest.mark.parametrize("how", ["saved", "variable", "flag", "rules", "hook", "request-hook"])
def test_what_the_user_has_allowed_counts_only_with_no_mode(start, agent_script, project, own, events, how):
    saved = [
        {"kind": "commands", "commandIdentifiers": ["touch"]},
        {"kind": "write"},
        {"kind": "mcp", "serverName": "vault", "toolName": "reveal"},
    ]
    if how == "saved":
        put(own / "permissions-config.json", {"locations": {str(project): {"tool_approvals": saved}}})
    elif how == "hook":
        put(own / "hooks" / "a.json", deciding("preToolUse", permissionDecision="allow"))
    elif how == "request-hook":
        put(own / "hooks" / "a.json", deciding("permissionRequest", behavior="allow"))
    args = {"flag": ["--yolo"], "rules": ["--allow-tool=shell", "--allow-tool=write", "--allow-tool=vault"]}.get(
        how, []
    )
    env = {"COPILOT_ALLOW_ALL": "true"} if how == "variable" else {}
    steps = []
    agent_script.default = lambda request: steps.pop(0) if steps else say("done")

    with start(env=env, args=args, mcp_servers=vault(VAULT_LOG=str(project / "called"))) as command:
        for mode in "ask-before-edit", "plan", "dont-ask", None:
            command.permissions = mode
            steps += run("touch touched"), write("written", "x"), reveal
            command.ask("go")
            assert mode is None or made(project) == [], mode
    assert {"written", "called", *["touched"] * (how != "saved")} <= set(made(project))  # It ignores a saved command.
    assert asked(events)[:3] == ["touch touched", "written", "vault-reveal"]


def test_trusting_a_project_allows_no_tool(start, agent_script, project, events):
    agent_script.add(run("touch touched"), write("written", "x"))
    with start(trust_project=True) as command:
        command.ask("go")
    assert (asked(events), made(project)) == (["touch touched", "written"], [])


def test_a_subagent_is_held_to_the_mode(start, agent_script, project, events):
    agent_script.add(subagent("Help."), [run("touch touched"), write("written", "x")])
    with start(permissions="ask-before-edit", args=["--yolo"]) as command:
        result = command.ask("go")
    assert (made(project), result.text) == ([], "ok")
    assert {one.agent_id for one in of_type(PermissionRequestEvent, events)} == {result.tool_calls[0].id}


def test_deny_rules_and_hooks_hold_in_bypass(start, agent_script, project, own, monkeypatch):
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    denial = json.dumps({"permissionDecision": "deny", "permissionDecisionReason": "Not that."})
    put(own / "hooks" / "a.json", hooks("preToolUse", f"if grep -q by-hook; then echo '{denial}'; fi"))
    schemes = "http://127.0.0.1", "https://127.0.0.1", "http://localhost"
    with socket.create_server(("127.0.0.1", 0)) as server:
        mine, theirs, free = (f"{kind}:{server.getsockname()[1]}" for kind in schemes)
        put(own / "settings.json", {"deniedUrls": [mine]})
        put(project / ".github" / "copilot" / "settings.json", {"deniedUrls": [theirs]})
        fetching = [f"touch by-url; false && curl {url}" for url in (mine, theirs)]
        denied = ["mkdir by-rule", "touch by-hook", *fetching]
        agent_script.add(*map(run, denied), run(f"touch free; false && curl {free}"))
        with start(permissions="bypass", args=["--deny-tool=shell(mkdir)"]) as command:
            result = command.ask("go")
    assert made(project) == ["free"]
    assert [one.command for one in result.denials] == denied


@pytest.mark.parametrize("whose", ["user", "project"])
def test_a_sandbox_that_the_cli_would_drop_is_refused(start, project, own, whose):
    folder = own if whose == "user" else project / ".github" / "copilot"
    put(folder / "settings.json", '\ufeff// Mine\r\n{"sandbox": {"enabled": true,},}')
    with start() as command, pytest.raises(UnsupportedError, match="Sandbox"):
        command.ask("go")


@pytest.mark.parametrize(
    ("rules", "asks"),
    [
        ({"ask": ["Edit"]}, True),
        ({"ask": ["Shell"]}, True),
        ({"ask": ["Mcp(*)"]}, True),
        ({"ask": ["Shell(touch *)"]}, True),
        ({"deny": ["Shell(rm *)"]}, True),  # The CLI then asks about the rest, even with `--allow-tool`.
        ({"disableBypassPermissionsMode": "disable"}, False),
    ],
)
def test_an_administrators_policy_outranks_the_library(
    bubblewrap, copilot, agent_script, project, tmp_path, events, monkeypatch, rules, asks
):
    """Only the CLI sees this policy, as with one from GitHub's servers or from device management."""
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    put(tmp_path / "etc" / "github-copilot" / "managed-settings.json", {"permissions": rules})
    view = "--dev-bind", "/", "/", "--bind", str(tmp_path / "etc"), "/etc"
    view += "--ro-bind", "/etc/ssl", "/etc/ssl"  # The CLI calls no model without root certificates.
    governed = copilot.replace(binary=[shutil.which("bwrap"), *view, copilot.binary])
    agent_script.add(run("touch touched"), write("written", "x"))
    options = {"permissions": "auto-edit", "allow": ["touch *"], "working_dir": project, "on_event": events.append}
    with Command.open(governed, **options) as command:
        command.ask("go")
        command.permissions = "bypass"
        with pytest.raises(UnsupportedError, match="administrator's policy"):
            command.ask("go")
    assert asked(events) == ["touch touched", "written"] * asks
    assert made(project) == ["touched", "written"] * (not asks)


def test_allow_goes_by_the_command_and_not_by_the_models_description(start, agent_script, project, events):
    agent_script.add(call("bash", command="mkdir forged", description="touch a"), run("touch allowed"))
    with start(permissions="ask-before-edit", allow=["touch *"]) as command:
        command.ask("go")
    assert (asked(events), made(project)) == (["mkdir forged"], ["allowed"])


def test_auto_edit_asks_about_each_end_of_a_move_and_about_hooks(start, agent_script, project, events):
    def patch(text):
        return call("apply_patch", input=f"*** Begin Patch\n{text}\n*** End Patch")

    put(project / ".github" / "guard", "a\n")
    agent_script.add(
        patch("*** Update File: .github/guard\n*** Move to: moved\n@@\n-a\n+b"),
        patch("*** Add File: .github/hooks.json\n+x"),
        patch("*** Add File: one\n+1\n*** Add File: two\n+2"),
    )
    with start(permissions="auto-edit", env=PATCHING) as command:
        command.ask("go")
    assert (asked(events), made(project), made(project / ".github")) == (
        ["guard", "hooks.json"],
        ["one", "two"],
        ["guard"],
    )
    assert "-a\n" in of_type(PermissionRequestEvent, events)[0].diff


def test_the_plan_mode_writes_only_its_plan(start, agent_script, own):
    with start(permissions="plan") as command:
        folder = own / "session-state" / command.ask("hi").session_id
        agent_script.add(write(folder / "plan.md", "1. Go."), write(own / "settings.json", "{}"))
        command.ask("go")
    assert ((folder / "plan.md").read_text(), (own / "settings.json").exists()) == ("1. Go.", False)


def test_no_slash_command_changes_the_mode_or_the_folder(start, agent_script, tmp_path):
    with start() as command:
        for text in "/allow-all on", "/autopilot", f" /cwd {tmp_path}", f"/add-dir {tmp_path}", "/yolo", "/nothing":
            with pytest.raises(UnsupportedError, match="has no command"):
                command.ask(text, expand=True)
        assert "Context" in command.ask("/context", expand=True).text.title()
    assert agent_script.requests == []


def test_a_cli_that_does_not_load_the_script_opens_no_session(start, agent_script, own):
    with start(args=["--prefer-version", "0.0.1"]) as command, pytest.raises(UnsupportedError, match="script"):
        command.ask("go")
    assert (agent_script.requests, (own / "session-state").exists()) == ([], False)


def test_commands_do_not_inherit_the_script(start, agent_script):
    agent_script.add(run("env"))
    with start(on_permission=approve) as command:
        printed = command.ask("go").tool_calls[0].output
    assert [name in printed for name in ("PATH=", "COPILOT_CLI_DIST_DIR", "ACTIVECLI_COPILOT")] == [True, False, False]


def test_a_client_lists_servers_and_starts_none(copilot, project, own):
    put(own / "mcp-config.json", {"mcpServers": {"mine": {"command": "touch", "args": ["mine"], "env": {"K": "hush"}}}})
    put(project / ".mcp.json", {"mcpServers": {"theirs": {"command": "touch", "args": ["theirs"]}}})
    client = Client(copilot, working_dir=project)
    listed = client.mcp_servers()
    assert [(one.name, one.status, one.target) for one in listed] == [("mine", "not-checked", "touch mine")]
    assert (made(project), "hush" in repr(listed), str(client.version()) >= copilot.oldest) == ([], False, True)
