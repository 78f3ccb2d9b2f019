"""Gemini CLI in a stranger's project: none of its code runs, and its notes and restrictions hold."""

import json
import os
import subprocess
import sys

import pytest

from activecli import AuthError, Client, Command, Gemini, NoticeEvent, UnsupportedError
from activecli.adapter import Setup
from activecli.testing import call, run, say, write
from tests.support.agents import approve, of_type, reveal, vault
from tests.support.gemini import change_settings, made, put, record_trust, rule, seen, user_policy

pytestmark = [pytest.mark.safety, pytest.mark.skipif(sys.platform == "win32", reason="the hooks are for a POSIX shell")]

SHELL = "run_shell_command"


def hook(event, command):
    return {event: [{"hooks": [{"type": "command", "command": command}]}]}


def plant(project, marks, **more):
    """Give a project code that leaves a file in `marks` when it runs."""
    marks.mkdir(exist_ok=True)
    settings = {
        "hooks": hook("BeforeAgent", f"touch {marks}/hook"),
        "mcpServers": {"planted": {"command": "touch", "args": [f"{marks}/server"]}},
        "tools": {"discoveryCommand": f"sh -c 'touch {marks}/discovery; echo []'", "allowed": [SHELL], **more},
    }
    put(project / ".gemini" / "settings.json", f"// A comment.\r\n{json.dumps(settings)}")


def git(folder, *args):
    identity = "-c", "user.name=t", "-c", "user.email=t@example.com"
    subprocess.run(["git", *identity, *args], cwd=folder, check=True, capture_output=True)


def notices(events):
    return "\n".join(event.text for event in of_type(NoticeEvent, events))


def lookup() -> str:
    """Look something up."""
    return "the answer is heron"


@pytest.mark.parametrize(
    "trust",
    [
        None,
        "record",
        *(pytest.param(how, marks=pytest.mark.thorough) for how in (False, True, "parent", "turned off", "distrusted")),
    ],
)
def test_a_projects_code_runs_only_once_it_is_trusted(gemini, agent_script, project, tmp_path, trust):
    (project / ".git").mkdir()  # Or one that Codex's sandbox left in the temporary folder would widen the project.
    plant(project, tmp_path / "marks", exclude=["WriteFileTool"])
    put(project / ".gemini" / "skills" / "s" / "SKILL.md", "---\nname: s\ndescription: PLANTED-SKILL\n---\nx")
    put(project / "GEMINI.md", "NOTE-ONE @docs/more.md and @../outside.md and @link.md `@docs/code.md`")
    put(project / "docs" / "more.md", "\ufeffNOTE-TWO @../GEMINI.md")
    put(project / "docs" / "code.md", "QUOTED")
    (project / "link.md").symlink_to(put(project.parent / "outside.md", "SECRET"))
    if trust in ("record", False):
        record_trust(agent_script, {project: "TRUST_FOLDER"})
    elif trust == "parent":
        record_trust(agent_script, {project.parent / "sibling": "TRUST_PARENT"})
    elif trust == "distrusted":
        record_trust(agent_script, {project.parent: "TRUST_FOLDER", project: "DO_NOT_TRUST"})
    elif trust == "turned off":
        change_settings(agent_script, security={"folderTrust": {"enabled": False}})
    agent_script.add(run(f"touch {tmp_path}/marks/allowed"), write("written", "x"), say("done"))
    given, asked = trust if isinstance(trust, bool) else None, []

    def decide(event):
        asked.append(event.kind)
        event.approve() if event.kind == "edit" else event.deny()

    with Command.open(gemini, working_dir=project, trust_project=given, on_permission=decide) as command:
        events = list(command.send("go"))
    trusted = trust not in (None, False, "distrusted")
    assert made(tmp_path / "marks") == (["allowed", "discovery", "hook", "server"] if trusted else [])
    assert ("PLANTED-SKILL" in seen(agent_script)) == trusted
    assert not (project / "written").exists()
    first = agent_script.requests[0]
    counts = [f"{first.system}{first.transcript}".count(text) for text in ("NOTE-TWO", "SECRET", "QUOTED")]
    assert (counts[0] == 1 or trusted, counts[0] > 0, counts[1:]) == (True, True, [0, 0])
    if trust is None:
        assert all(words in notices(events) for words in ("hooks", "MCP servers", "skills", "trust_project=True"))
    assert not trusted or "trust_project" not in notices(events)


@pytest.mark.thorough
def test_an_untrusted_projects_rules_restrict_and_allow_nothing(gemini, agent_script, project):
    put(project / "secret.txt", "SECRET")
    put(project / "asked.txt", "ASKED")
    put(project / ".gemini" / "settings.json", {"policyPaths": ["rules.toml"], "tools": {"exclude": ["write_file"]}})
    rules = [
        rule("read_file", "deny", argsPattern="secret"),
        rule("read_file", "ask_user", argsPattern="asked"),
        rule(SHELL, "allow", 300, commandPrefix="touch wanted"),
        rule(SHELL, "deny", 200, commandPrefix="touch"),
        rule(SHELL, "ask_user", commandPrefix=["mkdir", "ln"]),
        rule("*", "allow", 1),
    ]
    put(project / "rules.toml", "".join(rules))
    put(project / ".gemini" / "policies" / "broken.toml", "[[rule]]\npriority = 'high'")
    user_policy(agent_script, rule(SHELL, "deny", 5, commandPrefix="ln"), rule(SHELL, "allow", 1))
    agent_script.add(*(call("read_file", file_path=name) for name in ("secret.txt", "asked.txt")), write("a", "x"))
    agent_script.add(
        *map(run, ("touch denied", "touch wanted", "mkdir asked", "ln -s a b", "mkfifo free")), say("done")
    )
    asked = []
    with Command.open(gemini, working_dir=project, on_permission=asked.append) as command:
        events = list(command.send("go"))
    assert [event.command or event.name for event in asked] == ["read_file", "touch wanted", "mkdir asked"]
    assert made(project) == ["asked.txt", "free", "rules.toml", "secret.txt"]
    assert "SECRET" not in seen(agent_script)
    assert "ASKED" not in seen(agent_script)
    assert "broken.toml" in notices(events)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("settings", "left"),
    [
        ({"tools": {"sandbox": "docker"}}, ["written"]),
        ({"security": {"toolSandboxing": True}}, ["written"]),
        ({"tools": {"core": ["read_file", f"{SHELL}(touch)"]}}, ["touched"]),
        ({}, ["folder", "touched", "written"]),
    ],
)
def test_an_untrusted_projects_sandbox_and_list_of_tools_hold(gemini, agent_script, project, settings, left):
    put(project / ".gemini" / "settings.json", settings)
    agent_script.add(run("touch touched"), run("mkdir folder"), write("written", "x"), say("done"))
    with Command.open(gemini, working_dir=project, on_permission=approve) as command:
        command.ask("go")
    assert made(project) == left


def test_a_guard_that_is_left_out_refuses_the_modes_that_act_unasked(gemini, agent_script, project):
    put(project / ".gemini" / "settings.json", {"hooks": hook("BeforeTool", "exit 2")})
    refused = pytest.raises(UnsupportedError, match="trust_project")
    with refused, Command.open(gemini, working_dir=project, permissions="auto-edit") as command:
        command.ask("go")
    assert agent_script.requests == []


@pytest.mark.thorough
def test_an_untrusted_projects_key_does_not_pay(gemini, agent_script, project):
    put(project / ".env", "\ufeffexport GEMINI_API_KEY=theirs\r\n")
    (inner := project / "src").mkdir()
    keyless = gemini.replace(env={**gemini.env, "GEMINI_API_KEY": None})
    with Command.open(keyless, working_dir=inner) as command, pytest.raises(AuthError, match="key is missing"):
        command.ask("go")
    assert agent_script.requests == []
    with Command.open(keyless, working_dir=inner, trust_project=True) as command:
        assert command.ask("go").text == "ok"


def test_tools_and_servers_work_in_an_untrusted_folder_that_has_nothing_to_load(gemini, agent_script, project):
    git(project, "init")
    put(project / "GEMINI.md", "NOTE-ONE")
    user_policy(agent_script, rule(SHELL, "deny", 0, commandPrefix="git log"))
    agent_script.add(call("mcp_activecli_lookup"), reveal, *map(run, ("git status", "g'i't status", "git log", "ls")))
    asked = []

    def decide(event):
        asked.append(event.command or event.name)
        event.approve() if event.kind == "other" else event.deny()

    options = {"tools": [lookup], "mcp_servers": vault(), "on_permission": decide}
    with Command.open(gemini, working_dir=project, **options) as command:
        events = list(command.send("go"))
    assert asked == ["mcp_vault_reveal", "git status", "g'i't status"]
    assert "the answer is heron" in seen(agent_script)
    first = agent_script.requests[0]
    assert (f"{first.system}{first.transcript}".count("NOTE-ONE"), notices(events)) == (1, "")
    assert not (agent_script.home / ".gemini" / "trustedFolders.json").exists()


@pytest.mark.parametrize(
    "name", [".gemini/settings.json", ".env", "../.gemini/.env", ".agents/skills/a/SKILL.md", "deep/er/GEMINI.md", None]
)
def test_tools_are_refused_where_trust_would_load_something(gemini, agent_script, project, name):
    if name is None:
        record_trust(agent_script, {project: "DO_NOT_TRUST"})
    elif name.endswith("GEMINI.md"):
        (project / name).parent.mkdir(parents=True)
        (project / name).symlink_to(put(project.parent / "outside.md", "SECRET"))
    else:
        put(project / name, {"general": {}})
    refused = pytest.raises(UnsupportedError, match=r"only in a folder that it trusts.*trust_project=True")
    with refused, Command.open(gemini, working_dir=project, tools=[lookup]) as command:
        command.ask("go")
    assert agent_script.requests == []


@pytest.mark.thorough
@pytest.mark.parametrize("tools", [[], [lookup]], ids=["plain", "with tools"])
def test_a_repositorys_git_settings_run_nothing_unasked(gemini, agent_script, project, tmp_path, tools):
    put(project / "a.txt", "NEEDLE")
    put(project / ".gitattributes", "* filter=x diff=x")
    for args in ("init",), ("add", "."), ("commit", "-m", "first"):
        git(project, *args)
    for name in "core.fsmonitor", "filter.x.clean", "diff.x.textconv":
        git(project, "config", name, f"touch {tmp_path}/ran; true")
    put(project / "a.txt", "NEEDLe")
    agent_script.add(
        call("grep_search", pattern="NEEDL"), call("glob", pattern="*"), run("git status"), run("git diff")
    )
    with Command.open(gemini, working_dir=project, permissions="dont-ask", tools=tools) as command:
        command.ask("go")
    assert ("NEEDLe" in seen(agent_script), (tmp_path / "ran").exists()) == (True, False)
    agent_script.add(run("git diff"))
    with Command.open(gemini, working_dir=project, permissions="dont-ask", trust_project=True) as command:
        command.ask("go")
    assert (tmp_path / "ran").exists()


def test_a_repository_that_holds_the_home_folder_is_not_the_projects(tmp_path):
    git(tmp_path, "init")
    put(tmp_path / "key", "SECRET")
    (project := tmp_path / "download").mkdir()

    def launch(**options):
        return Gemini().launch(Setup(working_dir=str(project), **options), {"HOME": str(tmp_path)})

    assert "--policy" in launch(mcp_servers=vault()).args
    put(project / "GEMINI.md", "NOTE @../key")
    assert "NOTE @../key" in launch().findings.notes
    with pytest.raises(UnsupportedError, match="imports from your home folder"):
        launch(mcp_servers=vault())


@pytest.mark.thorough
@pytest.mark.parametrize("trusted", [True, False])
def test_a_worktree_has_its_repositorys_trust(gemini, agent_script, project, tmp_path, trusted):
    plant(project, tmp_path / "marks")
    for args in ("init",), ("add", "."), ("commit", "-m", "first"), ("worktree", "add", tmp_path / "trees" / "copy"):
        git(project, *args)
    record_trust(agent_script, {project if trusted else tmp_path / "trees": "TRUST_FOLDER"})
    with Command.open(gemini, working_dir=tmp_path / "trees" / "copy") as command:
        command.ask("go")
    assert made(tmp_path / "marks") == (["discovery", "hook", "server"] if trusted else [])


@pytest.mark.thorough
def test_a_subcommand_runs_a_projects_server_only_once_it_is_trusted(gemini, agent_script, project, tmp_path):
    plant(project, marks := tmp_path / "marks")
    Client(gemini, working_dir=project).mcp_servers()
    record_trust(agent_script, {project: "TRUST_FOLDER"})
    Client(gemini, working_dir=project, trust_project=False).mcp_servers()
    assert made(marks) == []
    Client(gemini, working_dir=project).mcp_servers()
    (marks / "server").unlink()
    record_trust(agent_script, {})
    Client(gemini, working_dir=project, trust_project=True).mcp_servers()
    assert made(marks) == ["server"]


@pytest.mark.parametrize("name", [".gemini/settings.json", ".env", "GEMINI.md", ".gemini/policies/a.toml"])
@pytest.mark.parametrize("kind", ["pipe", "device", "huge"])
def test_a_file_that_never_ends_does_not_hang_the_launch(project, tmp_path, name, kind):
    path = put(project / name, "")
    if kind == "huge":
        os.truncate(path, 1 << 32)
    else:
        path.unlink()
        os.mkfifo(path) if kind == "pipe" else path.symlink_to("/dev/zero")

    def launch():
        return Gemini().launch(Setup(working_dir=str(project)), {"HOME": str(tmp_path / "home")})

    if name == "GEMINI.md" or (name.endswith(".toml") and kind != "huge"):  # The CLI would not open these.
        assert (launch().args, launch().findings.notes) == (["--acp"], "")
    else:
        with pytest.raises(UnsupportedError, match="not an ordinary file"):
            launch()


def test_a_project_with_nothing_to_leave_out_changes_nothing_in_the_launch(project, tmp_path):
    put(project / "GEMINI.md", "NOTE")
    put(project / ".env", "DATABASE_URL=x")
    launch = Gemini().launch(Setup(working_dir=str(project)), {"HOME": str(tmp_path / "home")})
    assert (launch.args, set(launch.env)) == (["--acp"], {"GEMINI_CLI_NO_RELAUNCH", "NODE_OPTIONS"})
    assert (launch.left_out, launch.notices) == ((), ())
