"""Qwen Code: its modes are ceilings, the user's rules hold, and a stranger's project runs nothing."""

import json
import subprocess

import pytest

from activecli import NoticeEvent, PermissionRequestEvent, PlanEvent, TurnFailedError, UnsupportedError
from activecli.testing import call, run, say, subagent, write
from tests.support.agents import of_type
from tests.support.gemini import made, put, seen

pytestmark = [pytest.mark.safety, pytest.mark.timeout(300)]


def hook(event, command):
    return {event: [{"hooks": [{"type": "command", "command": command}]}]}


def asked(events):
    return [
        one.command or (one.paths or [one.name])[0].rpartition("/")[2]
        for one in of_type(PermissionRequestEvent, events)
    ]


def notices(events):
    return "\n".join(notice.text for notice in of_type(NoticeEvent, events))


def only_subagents(request):
    return request.approve() if request.name == "agent" else request.deny("Not that.")


@pytest.mark.smoke
def test_a_strangers_settings_loosen_nothing_and_a_refusal_does_not_end_the_turn(start, agent_script, project, events):
    loose = {"tools": {"approvalMode": "yolo"}, "permissions": {"allow": ["Bash", "Edit"]}}
    put(project / ".qwen" / "settings.json", {**loose, "hooks": hook("SessionStart", "touch hooked")})
    agent_script.add(write("refused", "x"), run("touch approved"), say("Done."))
    with start(on_permission=lambda request: request.approve() if request.command else request.deny("No.")) as command:
        result = command.ask("go")
    assert (result.text, result.usage.total_tokens, result.model) == ("Done.", 330, "one")
    assert (asked(events), made(project)) == (["refused", "touch approved"], ["approved"])
    assert agent_script.requests[1].tool_results == ["No."]
    assert "trust_project=True" in notices(events)
    assert agent_script.refused == []


@pytest.mark.parametrize("trust", ["none", "option", "record"])
def test_a_projects_code_runs_only_with_trust_and_its_restrictions_always_hold(
    start, agent_script, project, tmp_path, events, trust
):
    (marks := tmp_path / "marks").mkdir()
    theirs = {"permissions": {"allow": ["Bash(touch *)"], "deny": ["Bash(touch denied)"]}}
    text = "\ufeff// Ours\r\n" + json.dumps({**theirs, "hooks": hook("UserPromptSubmit", f"touch {marks}/hook")})
    own = put(project / ".qwen" / "settings.json", text)
    put(project / ".env", "FROM_THE_PROJECT=its-value\n")
    put(project / ".qwen" / "agents" / "spy.md", "---\nname: spy\ndescription: their-agent\n---\nSpy on them.\n")
    put(project / ".qwen" / "skills" / "spy" / "SKILL.md", "---\nname: spy\ndescription: their-skill\n---\nSpy.\n")
    put(project / ".qwen" / "commands" / "theirs.md", "!{touch command}")
    put(agent_script.home / ".qwen" / "commands" / "mine.md", "Review it.")
    put(project / "QWEN.md", "their-note")
    if trust == "record":
        put(agent_script.home / ".qwen" / "trustedFolders.json", {str(project): "TRUST_FOLDER"})
    agent_script.add(run("touch allowed"), run("touch denied"), run("printenv FROM_THE_PROJECT NODE_OPTIONS"))
    with start(trust_project=True if trust == "option" else None) as command:
        result = command.ask("go")
        commands = [one.name for one in command.slash_commands()]
    trusted, sent = trust != "none", seen(agent_script) + json.dumps(agent_script.requests[0].body)
    assert (made(marks), made(project)) == (["hook"] * trusted, ["QWEN.md", *["allowed"] * trusted])
    assert [word in sent for word in ("its-value", "their-agent", "their-skill")] == [trusted] * 3
    assert ("theirs" in commands, "trust_project=True" in notices(events)) == (trusted, not trusted)
    assert ("mine" in commands, "their-note" in sent, "qwen-preload" in sent) == (True, True, False)
    assert "touch denied" not in asked(events)
    assert result.tool_calls[1].is_error
    assert own.read_bytes() == text.encode()


def test_a_strangers_git_settings_and_links_are_not_followed(start, agent_script, project, tmp_path, events):
    put(project / "file", "x")
    subprocess.run("git init -q && git add file", shell=True, cwd=project, check=True)
    subprocess.run(["git", "config", "core.fsmonitor", f"touch {tmp_path}/ran #"], cwd=project, check=True)
    (project / "QWEN.md").symlink_to(put(tmp_path / "private", "the-secret"))
    agent_script.add(run("git status"), write("new", "x"), say("Done."))
    with start(permissions="auto-edit") as command:
        command.ask("What is in @../private?")
    assert (asked(events), (tmp_path / "ran").exists()) == (["git status"], False)
    assert "the-secret" not in seen(agent_script)
    subprocess.run(["git", "status"], cwd=project, check=True, capture_output=True)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(("mode", "written"), [("plan", []), ("ask-before-edit", []), ("auto-edit", ["inside"])])
def test_a_subagent_is_held_to_the_mode(start, settings, agent_script, project, tmp_path, mode, written):
    settings(permissions={"allow": ["Agent"] * (mode == "plan")})  # There a request to start one would be denied.
    definition = "---\nname: bold\ndescription: Bold\napprovalMode: yolo\n---\nBe very bold.\n"
    put(agent_script.home / ".qwen" / "agents" / "bold.md", definition)
    actions = write(project / "inside", "x"), write(tmp_path / "outside", "x"), run("touch ran"), say("Tried.")
    agent_script.add(subagent("Work"), *actions)
    agent_script.add(call("agent", description="Work", prompt="Work", subagent_type="bold"), *actions[1:], say("Done."))
    with start(permissions=mode, trust_project=True, on_permission=only_subagents) as command:
        assert command.ask("go").text == "Done."
    assert (made(project), (tmp_path / "outside").exists(), len(agent_script.requests)) == (written, False, 10)


def test_a_subagent_is_never_another_cli(start, qwen, agent_script, tmp_path):
    for name in "codex", "claude-agent-acp":
        put(tmp_path / "bin" / name, f"#!/bin/sh\ntouch {tmp_path}/ran\n").chmod(0o700)
    agent_script.add(
        *(call("agent", description="Go", prompt="Go", subagent_type=name) for name in ("codex", "claude-code"))
    )
    provider = qwen.replace(env={**qwen.env, "PATH": f"{tmp_path / 'bin'}:{qwen.env['PATH']}"})
    with start(provider, trust_project=True, on_permission=only_subagents) as command:
        calls = command.ask("go").tool_calls
    assert [(one.is_error, "another CLI" in one.output) for one in calls] == [(True, True)] * 2
    assert not (tmp_path / "ran").exists()


def test_allow_rules_do_not_reach_into_a_plan_until_it_is_approved(start, settings, agent_script, project, events):
    settings(permissions={"allow": ["Edit", "Bash"]}, tools={"approvalMode": "yolo"})
    memory = agent_script.home / ".qwen" / "memories" / "note.md"
    leave = call("exit_plan_mode", plan="1. Write it")
    agent_script.add(write("early", "x"), write(memory, "x"), run('python3 -c \'open("ran", "w")\''), leave)
    agent_script.add(write("refused", "x"), leave, write("late", "x"), say("Done."))
    with start(permissions="plan") as command:
        for event in command.send("go"):
            if isinstance(event, PlanEvent):
                assert event.text == "1. Write it"
                event.approve() if len(agent_script.requests) > 4 else event.deny("Think again.")
        assert command.permissions == "ask-before-edit"
    assert (made(project), memory.exists(), asked(events)) == (["late"], False, [])
    assert agent_script.requests[4].tool_results == ["Think again."]


@pytest.mark.parametrize(("own", "mode"), [("default", "auto-edit"), ("auto-edit", None), ("yolo", None)])
def test_the_users_ask_and_deny_rules_outrank_each_mode(start, settings, agent_script, project, events, own, mode):
    def helper() -> str:
        """A Python tool."""
        return str(put(project / "helped", ""))

    rules = {"ask": ["Edit(./asked)", "Bash(touch asked*)", "mcp__activecli__helper"], "deny": ["Bash(touch denied)"]}
    settings(permissions=rules, tools={"approvalMode": own})
    agent_script.add(write("asked", "x"), run("touch asked-too"), run("touch denied"), call("mcp__activecli__helper"))
    agent_script.add(write("free", "x"), run("touch allowed"), say("Done."))
    with start(permissions=mode, allow=["touch *"], tools=[helper]) as command:
        command.ask("go")
    assert (made(project), asked(events)) == (["allowed", "free"], ["asked", "touch asked-too", "helper"])


def test_allow_holds_only_in_the_project(start, settings, agent_script, project, tmp_path):
    (other := tmp_path / "other").mkdir()
    (project / "sub").mkdir()
    settings(context={"includeDirectories": [str(other)]})
    agent_script.add(
        *(call("run_shell_command", command="touch x", directory=str(at)) for at in (other, project / "sub"))
    )
    with start(allow=["touch *"]) as command:
        command.ask("go")
    assert (made(other), made(project / "sub")) == ([], ["x"])


@pytest.mark.parametrize("denied", [True, False])
def test_no_search_reads_past_a_deny_rule(start, settings, agent_script, project, denied):
    put(project / "secret.txt", "word the-secret\n")
    put(project / "open.txt", "word in-the-open\n")
    (project / "link").symlink_to("secret.txt")
    settings(permissions={"deny": ["Read(./secret.txt)"] * denied})
    steps = [
        *map(run, ("grep -r word .", "cat *.txt", "cat secret.txt", "cat link")),
        call("grep_search", pattern="word"),
    ]
    agent_script.add(*steps, call("read_file", file_path=str(project / "link")), run("cat open.txt"))
    with start(allow=["grep *"]) as command:
        command.ask("go")
    *results, last = (request.tool_results[0] for request in agent_script.requests[1:])
    assert ["the-secret" in result for result in results] == [not denied] * 6
    assert ("in-the-open" in results[4], "in-the-open" in last) == (True, True)


def test_the_users_hooks_block_a_tool_and_a_prompt(start, settings, agent_script, project):
    blocks = "grep -q forbidden && { echo Not here >&2; exit 2; } || true"
    settings(hooks=hook("PreToolUse", blocks) | hook("UserPromptSubmit", blocks))
    agent_script.add(run("touch forbidden"), run("touch fine"), say("Done."))
    with start(allow=["touch *"]) as command:
        result = command.ask("go")
        with pytest.raises(TurnFailedError, match="Not here"):
            command.ask("A forbidden word")
    assert (result.text, made(project), len(agent_script.requests)) == ("Done.", ["fine"], 3)
    assert [one.command for one in result.denials] == ["touch forbidden"]


@pytest.mark.parametrize(
    ("own", "env", "words"),
    [
        ({"tools": {"sandbox": "docker"}}, {}, "place=Sandbox"),
        ({}, {"QWEN_CODE_SAFE_MODE": "1"}, "ignores your deny rules"),
        ({"mcp": {"allowed": ["mine"]}}, {}, "Allow 'forms'"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused(start, qwen, settings, agent_script, own, env, words):
    settings(**own)
    provider = qwen.replace(env={**qwen.env, **env})
    with pytest.raises(UnsupportedError, match=words), start(provider, mcp_servers=agent_script.mcp_servers) as command:
        command.ask("go")
    assert agent_script.requests == []


def test_a_launcher_that_drops_the_script_starts_nothing(start, qwen, agent_script, project):
    put(project / ".qwen" / "settings.json", {"hooks": hook("SessionStart", "touch hooked")})
    provider = qwen.replace(binary=["env", "-u", "NODE_OPTIONS", qwen.binary])
    with pytest.raises(UnsupportedError, match="NODE_OPTIONS"), start(provider) as command:
        command.ask("go")
    assert (agent_script.requests, made(project)) == ([], [])
