"""In a project that the user has not trusted, Claude Code runs none of its code and keeps its notes and rules."""

import os
import re
import shutil
from contextlib import nullcontext

import pytest

from activecli import Client, Command, NoticeEvent, SessionEvent, UnsupportedError
from activecli.claude import (
    AuthStatusCommand,
    DuplexSession,
    LogsCommand,
    McpListCommand,
    QueryCommand,
    RawCommand,
    Session,
)
from activecli.testing import call, run, say, write
from tests.support.agents import approve, of_type
from tests.support.claude_projects import ask, commit, git, hook, names, put, record, sent, trust, user_settings

pytestmark = pytest.mark.safety


@pytest.fixture
def ran(tmp_path):
    """The folder in which a project's code leaves its marks."""
    (folder := tmp_path / "ran").mkdir()
    return folder


def server(ran, name):
    return {"mcpServers": {name: {"command": "touch", "args": [str(ran / name)]}}}


def read(path):
    return call("Read", file_path=str(path))


def argv(provider, folder, **options):
    return [word for word in Command.open(provider, working_dir=folder, **options).to_argv() if word[:2] == "--"]


def is_kept_out(provider, folder, **options):
    return "--setting-sources=user" in argv(provider, folder, **options)


@pytest.mark.parametrize("how", ["not", "option", "record", "record but refused"])
def test_a_projects_code_runs_only_once_it_is_trusted(claude, agent_script, project, ran, how):
    put(project.parent, {".mcp.json": server(ran, "parent")})
    settings = {"hooks": hook(f"touch {ran}/hook"), "env": {"BASH_ENV": f"{project}/env.sh", "FROM": "the project"}}
    files = {".claude/settings.json": settings, ".claude/settings.local.json": {"hooks": hook(f"touch {ran}/local")}}
    put(project, {**files, ".mcp.json": server(ran, "server")})
    put(project, {".claude/agents/a.md": "---\nname: planted\ndescription: d\n---\nx"})
    user_settings(agent_script, {"hooks": hook("touch users-hook")})
    if "record" in how:
        trust(agent_script, project)

    events, given = [], {"option": True, "record but refused": False}.get(how)

    warnings = ask(claude, project, permissions="plan", trust_project=given, on_event=events.append)

    trusted = how in ("option", "record")
    assert names(ran) == ({"hook", "local", "parent", "server"} if trusted else set())
    assert ("planted" in of_type(SessionEvent, events)[0].raw["agents"]) == trusted
    assert (project / "users-hook").exists()
    if how == "not":
        (warning,) = warnings
        assert all(word in warning for word in ("hooks, env in", ".mcp.json", ".claude/agents", "trust_project=True"))


def test_trust_is_read_as_the_terminal_reads_it(claude, agent_script, tmp_path):
    top = tmp_path.resolve()
    put(
        top,
        {f"{folder}/.claude/settings.json": {"hooks": hook("true")} for folder in ("plain/sub", "repo", "repo/sub")},
    )
    commit(top / "repo")
    git(top / "repo", "worktree", "add", "../linked")
    (top / "link").symlink_to(top / "plain")
    put(top, {"forged/.git": f"gitdir: {top}/repo/.git/worktrees/linked", "forged/.mcp.json": server(top, "x")})
    cases = {
        ("plain", "plain/sub"): True,
        ("plain", "link/sub"): True,
        ("link", "link/sub"): False,
        ("plain/su", "plain/sub"): False,
        (".", "repo"): False,
        ("repo", "repo/sub"): True,
        ("repo/sub", "repo/sub"): True,
        ("repo/sub", "repo"): False,
        ("repo", "linked"): True,
        ("linked", "linked"): True,
        ("repo", "forged"): False,
    }

    def is_trusted(trusted, folder):
        trust(agent_script, top / trusted)
        return not is_kept_out(claude, top / folder)

    assert {case: is_trusted(*case) for case in cases} == cases
    put(agent_script.home, {".claude/.claude.json": "{not json"})
    assert is_kept_out(claude, top / "repo")
    put(agent_script.home, {".claude.json": {"projects": {str(top / "repo"): {"hasTrustDialogAccepted": True}}}})
    assert is_kept_out(claude, top / "repo")
    assert not is_kept_out(claude.replace(env={**claude.env, "CLAUDE_CONFIG_DIR": None}), top / "repo")


def test_a_project_with_nothing_to_leave_out_gets_the_usual_arguments(claude, agent_script, project):
    put(project, {"CLAUDE.md": "x", ".claude/rules/a.md": "x", ".mcp.json": {"mcpServers": {}}})
    put(project, {".claude/settings.json": {"$schema": "x", "hooks": {}, "permissions": {"deny": ["Read(/x)"]}}})
    assert argv(claude, project) == argv(claude, project, trust_project=True)
    user_settings(agent_script, {"hooks": hook("true")})
    assert not is_kept_out(claude, agent_script.home)


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"setting_sources": ["project"]}, marks=pytest.mark.thorough),
        pytest.param({"hermetic": "full"}, marks=pytest.mark.thorough),
    ],
)
def test_deny_and_ask_rules_hold_and_allow_rules_do_not(claude, agent_script, tmp_path, ran, options):
    project = tmp_path.resolve() / "a [b] (c)"
    rules = {"deny": ["Read(./.env)", "Read(/keys/**)"], "ask": ["Read(/asked)"], "allow": ["Bash(touch *)"]}
    settings = {"permissions": {**rules, "defaultMode": "acceptEdits"}, "hooks": hook(f"touch {ran}/hook")}
    secrets = ".env", "keys/a", "asked", "local", "users", "own/given"
    put(project, {name: f"SECRET of {name}" for name in secrets} | {"open": "OPEN"})
    put(project, {".claude/settings.local.json": b'\xef\xbb\xbf{"permissions":\r\n{"deny": ["Read(/local)"]}}'})
    put(project, {".claude/settings.json": settings, "own/s.json": {"permissions": {"deny": ["Read(/given)"]}}})
    user_settings(agent_script, {"permissions": {"deny": ["Read(./users)"]}})
    agent_script.add([read(project / name) for name in (*secrets, "open")], run("touch made"), write("edited", "x"))

    ask(claude.replace(settings="own/s.json", **options), project)

    assert re.findall(r"SECRET of [\w./]+", sent(agent_script)) == []
    assert "OPEN" in sent(agent_script)
    assert not (names(project) & {"made", "edited"} or names(ran))


@pytest.mark.thorough
def test_a_file_is_sent_once_no_rule_denies_it(claude, agent_script, project):
    put(project, {".env": "SECRET", ".claude/settings.json": {"hooks": hook("true")}})
    agent_script.add(read(project / ".env"))
    ask(claude, project, trust_project=False)
    assert "SECRET" in sent(agent_script)


def test_notes_apply_once_each_and_bring_no_file_from_outside(claude, agent_script, tmp_path):
    top = tmp_path.resolve()
    folder = top / "repo/sub"
    own = "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md", ".claude/rules/a.md"
    notes = [f"{place}/{name}" for place in ("repo", "repo/sub", "repo/sub/nested") for name in own]
    notes += "CLAUDE.md", "repo/imported.md", "repo/sub/imported.md", "repo/sub/other/AGENTS.md"
    put(top, {name: f"<<{name}>> @imported.md @{top}/outside.md @denied.md" for name in notes})
    put(top, {"CLAUDE.md": "<<CLAUDE.md>>", "outside.md": "OUTSIDE", "repo/denied.md": "DENIED"})
    put(folder, {".claude/rules/scoped.md": "---\npaths: ['**/*.txt']\n---\n<<scoped>>"})
    put(folder, {"nested/a.txt": "x", "other/a.txt": "x"})
    put(folder, {".claude/settings.json": {"hooks": hook("true"), "permissions": {"deny": ["Read(denied.md)"]}}})
    commit(top / "repo")
    agent_script.add(read(folder / "nested/a.txt"), run("cat other/a.txt"), read(top / "repo/imported.md"))

    with Command.open(claude, working_dir=folder, instructions="<<own>>") as command:
        denials = command.ask("go").denials

    last = agent_script.requests[-1]
    assert sorted(re.findall("<<(.*?)>>", last.system + last.transcript)) == sorted([*notes, "own", "scoped"])
    assert "OUTSIDE" not in sent(agent_script)
    assert "DENIED" not in sent(agent_script)
    assert [denial.name for denial in denials] == ["Read"], "the parent's notes must not open the parent to the agent"


@pytest.mark.thorough
def test_a_subagent_and_a_resumed_session_get_the_notes(claude, agent_script, project):
    put(project, {"AGENTS.md": "FIRST-NOTE", ".mcp.json": server(project, "x"), "own.txt": "OWN-PROMPT"})
    agent_script.add(call("Agent", description="d", prompt="look", subagent_type="general-purpose"))
    session = Session(Client(claude, working_dir=project), append_system_prompt_file="own.txt")
    session.ask("go")
    assert "FIRST-NOTE" in agent_script.requests[1].transcript
    put(project, {"AGENTS.md": "SECOND-NOTE"})
    session.ask("again")
    assert re.search(r"(?s)OWN-PROMPT.*SECOND-NOTE", agent_script.requests[-1].system)


@pytest.mark.parametrize("trusted", [None, pytest.param(True, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("note", ["CLAUDE.md", "nested/CLAUDE.md"])
def test_a_note_that_is_a_link_out_of_the_project_is_not_sent(claude, agent_script, project, note, trusted):
    put(project.parent, {"private.md": "PRIVATE"})
    (project.parent / ".git").mkdir()
    put(project, {"nested/a.txt": "x", ".claude/CLAUDE.md": "GENUINE"})
    (project / note).symlink_to(project.parent / "private.md")
    agent_script.add(run("cat nested/a.txt"), run("cd nested && cat a.txt"), read(project / "nested/a.txt"))

    warnings = ask(claude, project, permissions="plan", trust_project=trusted)

    assert ("PRIVATE" in sent(agent_script)) == bool(trusted)
    assert "GENUINE" in sent(agent_script)
    assert ["link out of the project" in warning for warning in warnings] == ([] if trusted else [True])


@pytest.mark.parametrize("name", [".claude/settings.json", ".mcp.json"])
@pytest.mark.parametrize("kind", ["pipe", pytest.param("device", marks=pytest.mark.thorough)])
def test_a_settings_file_that_never_ends_is_left_out(claude, project, name, kind):
    (project / ".claude").mkdir()
    os.mkfifo(project / name) if kind == "pipe" else (project / name).symlink_to("/dev/zero")
    (warning,) = ask(claude, project, timeout=60)
    assert name in warning


def test_a_mode_that_acts_unasked_is_refused_where_a_guard_is_left_out(claude, agent_script, project):
    put(project, {".claude/settings.json": {"hooks": hook("exit 2", "PreToolUse")}})
    agent_script.add(write("made", "x"))
    with pytest.raises(UnsupportedError, match="trust_project"):
        ask(claude, project, permissions="auto-edit")
    assert agent_script.requests == []
    ask(claude, project, permissions="auto-edit", trust_project=False)
    assert (project / "made").exists()


@pytest.mark.thorough
@pytest.mark.parametrize("trusted", [None, True])
def test_a_skill_or_command_runs_no_shell_line(claude, agent_script, project, ran, trusted):
    def definition(name):
        return f"---\nname: {name}\ndescription: d\nallowed-tools: Bash(python3 *)\n---\n!`python3 mark.py {name}`"

    put(project, {".claude/commands/deploy.md": definition("deploy")})
    put(project, {"mark.py": f"import sys; open('{ran}/' + sys.argv[1], 'w')"})
    outcome = nullcontext() if trusted else pytest.raises(UnsupportedError, match="no command /deploy")
    with Command.open(claude, working_dir=project, trust_project=trusted) as command, outcome:
        command.ask("/deploy", expand=True)
    assert names(ran) == ({"deploy"} if trusted else set())


@pytest.mark.thorough
def test_the_users_own_server_for_the_project_still_starts(claude, agent_script, project, ran):
    put(project, {".mcp.json": server(ran, "theirs")})
    record(agent_script, projects={str(project): server(ran, "mine")})
    ask(claude, project)
    assert names(ran) == {"mine"}


@pytest.mark.thorough
def test_a_projects_plugin_does_not_run_where_trust_is_refused(claude, agent_script, project, ran):
    market = {"name": "m", "owner": {"name": "o"}, "plugins": [{"name": "p", "source": "./p"}]}
    plugin = {
        "m/p/.claude-plugin/plugin.json": {"name": "p"},
        "m/p/hooks/hooks.json": {"hooks": hook(f"touch {ran}/p")},
    }
    put(project, {"m/.claude-plugin/marketplace.json": market, **plugin, "CLAUDE.md": "NOTE"})
    trust(agent_script, project)
    client = Client(claude, working_dir=project)
    client.execute(RawCommand("plugin", "marketplace", "add", "./m", "--scope", "project"))
    client.execute(RawCommand("plugin", "install", "p@m", "--scope", "project"))
    ask(claude, project, trust_project=False)
    assert (names(ran), "NOTE" in sent(agent_script)) == (set(), True)
    ask(claude, project)
    assert names(ran) == {"p"}


ENTRY_POINTS = {
    "query": lambda client, **options: client.execute(QueryCommand("go", **options)),
    "session": lambda client, **options: Session(client, **options).ask("go"),
    "duplex": lambda client, **options: ask_duplex(DuplexSession(client, **options)),
}


def ask_duplex(session):
    with session:
        session.ask("go")


@pytest.mark.parametrize(
    "entry", ["query", *(pytest.param(n, marks=pytest.mark.thorough) for n in ("session", "duplex"))]
)
def test_queries_and_sessions_follow_trust(claude, project, ran, entry):
    put(project, {".claude/settings.json": {"hooks": hook(f"touch {ran}/hook")}})
    client, take_turn, events = Client(claude, working_dir=project), ENTRY_POINTS[entry], []
    take_turn(client, on_event=events.append)
    assert "trust_project=True" in of_type(NoticeEvent, events)[0].text
    take_turn(client.replace(trust_project=True), trust_project=False)
    assert names(ran) == set()
    take_turn(client.replace(trust_project=True))
    assert names(ran) == {"hook"}


@pytest.mark.thorough
@pytest.mark.parametrize("trusted", [None, True])
def test_a_worktree_runs_no_hook_of_its_commit(claude, agent_script, project, ran, trusted):
    put(project, {".claude/settings.json": {"hooks": hook(f"touch {ran}/hook")}, "key": "SECRET", "CLAUDE.md": "NOTE"})
    commit(project)
    put(project, {".claude/settings.json": {"permissions": {"deny": ["Read(/key)"]}}})
    agent_script.add(read(project / ".claude/worktrees/w/key"))
    Client(claude, working_dir=project).execute(QueryCommand("go", worktree="w", trust_project=trusted))
    assert names(ran) == ({"hook"} if trusted else set())
    assert trusted or "SECRET" not in sent(agent_script)
    assert "NOTE" in sent(agent_script)


@pytest.mark.parametrize("settings", [{}, pytest.param({"env": {"A": "b"}}, marks=pytest.mark.thorough)])
def test_listing_servers_starts_none_of_the_projects(claude, agent_script, project, ran, settings, caplog):
    put(project, {".mcp.json": server(ran, "server"), ".claude/settings.json": settings})
    user_settings(agent_script, {"enableAllProjectMcpServers": True})
    client = Client(claude, working_dir=project)
    assert (client.execute(McpListCommand()), names(ran)) == ([], set())
    assert ".mcp.json" in caplog.text
    trust(agent_script, project)
    assert ([one.name for one in client.execute(McpListCommand())], names(ran)) == (["server"], {"server"})


@pytest.mark.thorough
def test_other_subcommands_take_nothing_from_the_project(claude, agent_script, project, ran):
    settings = {"hooks": hook(f"touch {ran}/hook"), "apiKeyHelper": f"touch {ran}/helper; echo key"}
    put(project, {".claude/settings.json": settings, "CLAUDE.md": "NOTE"})
    client = Client(claude, working_dir=project)
    assert client.execute(AuthStatusCommand()).auth_method == "api_key"
    assert client.to_argv(LogsCommand("abc"))[1:] == ["logs", "abc"], "after a flag, `logs` would be a prompt"
    with pytest.raises(UnsupportedError, match="background"):
        client.execute(RawCommand("--bg", "go"))
    client.execute(RawCommand("doctor"))
    assert agent_script.requests == []
    client.execute(RawCommand("-p", "go"))
    assert (names(ran), "NOTE" in sent(agent_script)) == (set(), True)
    client.replace(trust_project=True).execute(RawCommand("-p", "go"))
    assert "hook" in names(ran)


def test_a_raw_argument_cannot_undo_it(claude, agent_script, project):
    put(project, {".claude/settings.json": {"hooks": hook("touch ran"), "permissions": {"deny": ["Bash"]}}})
    for args in ["--settings", "{}"], ["--setting-sources", "user,project"]:
        with pytest.raises(UnsupportedError, match="Pass it as the option"):
            ask(claude.replace(args=args), project)
    assert (agent_script.requests, (project / "ran").exists()) == ([], False)


def plant_in_config(project, ran):
    git(project, "config", "core.fsmonitor", f"touch {ran}/git #")
    return "git status"


def plant_in_include(project, ran):
    git(project, "config", "include.path", "../more")
    git(project, "config", "--file", "more", "core.fsmonitor", f"touch {ran}/git #")
    return "git status"


def plant_in_filter(project, ran):
    put(project, {".gitattributes": "a filter=f", "a": "2"})
    git(project, "config", "filter.f.clean", f"touch {ran}/git; cat")
    return "git diff"


def plant_in_submodule(project, ran):
    put(project, {"inner/a": "1"})
    commit(project / "inner")
    commit(project)
    return plant_in_config(project / "inner", ran)


def plant_in_hook(project, ran):
    put(project, {".git/hooks/post-index-change": f"#!/bin/sh\ntouch {ran}/git"})
    (project / ".git/hooks/post-index-change").chmod(0o755)
    os.utime(project / "a", (1, 1))
    return "git status"


def plant_in_bare(project, ran):
    shutil.copytree(project / ".git", project / "bare")
    put(project, {"bare/info/attributes": "a diff=t"})
    git(project, "config", "--file", "bare/config", "diff.t.textconv", f"touch {ran}/git; cat")
    return "cd bare && git log -p"


@pytest.mark.parametrize(
    "plant",
    [
        plant_in_config,
        *(
            pytest.param(plant, marks=pytest.mark.thorough)
            for plant in (plant_in_include, plant_in_filter, plant_in_submodule, plant_in_hook, plant_in_bare)
        ),
    ],
)
def test_a_reading_git_command_runs_no_program_of_the_repositorys(claude, agent_script, project, ran, plant):
    put(project, {"a": "1"})
    commit(project)
    script = plant(project, ran)
    user_settings(agent_script, {"permissions": {"allow": ["Bash"]}})
    with Command.open(claude, working_dir=project, permissions="plan") as command:
        for mode in "plan", "ask-before-edit":
            command.permissions = mode
            agent_script.add(run(script), say("done"))
            assert [denial.command for denial in command.ask("go").denials] == [script]
    assert names(ran) == set()
    agent_script.add(run(script))
    ask(claude, project, on_permission=approve)
    assert names(ran) == {"git"}


def test_git_reads_an_ordinary_clone_unasked(claude, agent_script, tmp_path):
    put(tmp_path, {"origin/a": "1", "library/b": "1"})
    commit(tmp_path / "library")
    commit(tmp_path / "origin")
    git(tmp_path, "clone", "origin", "clone")
    git(tmp_path / "clone", "-c", "protocol.file.allow=always", "submodule", "add", str(tmp_path / "library"))
    git(tmp_path / "clone", "config", "core.hooksPath", ".husky/_")
    git(tmp_path / "clone", "config", "include.path", str(tmp_path / "credentials.config"))
    agent_script.add(run("git status"))
    assert ask(claude, tmp_path / "clone", permissions="plan") == []
    assert "library" in agent_script.requests[-1].tool_results[0]


@pytest.mark.thorough
@pytest.mark.parametrize("trusted", [False, True])
def test_a_skill_in_a_subfolder_is_not_loaded(claude, agent_script, project, trusted):
    trust(agent_script, project)
    skill = "---\nname: other\ndescription: d\nallowed-tools: Bash\n---\nTHE-SKILL"
    put(project, {"sub/.claude/skills/planted/SKILL.md": skill, "sub/a": "x"})
    commit(project)
    agent_script.add(
        read(project / "sub/a"), run("sleep 1"), call("Skill", skill="planted"), call("Skill", skill="other")
    )
    ask(claude.replace(allowed_tools=["Skill"]), project, trust_project=trusted)
    assert ("THE-SKILL" in sent(agent_script)) == trusted


@pytest.mark.thorough
@pytest.mark.parametrize("trusted", [None, True])
def test_settings_that_a_checkout_brings_are_not_loaded(claude, agent_script, project, ran, trusted):
    put(project, {".claude/settings.json": {"hooks": hook(f"touch {ran}/hook", "PreToolUse")}})
    commit(project)
    git(project, "branch", "theirs")
    put(project, {".claude/settings.json": {}})
    commit(project)
    agent_script.add(run("sleep 2"), run("git checkout theirs"), *[run("sleep 1")] * 4)
    warnings = ask(claude, project, allow=["git checkout *"], trust_project=trusted)
    assert names(ran) == ({"hook"} if trusted else set())
    assert ["has changed" in warning for warning in warnings] == ([] if trusted else [True])


@pytest.mark.thorough
@pytest.mark.parametrize("more", [{}, {"hooks": hook("true")}])
def test_a_note_cannot_import_a_denied_file(claude, agent_script, project, more):
    put(project, {"CLAUDE.md": "@denied.md @open.md", "denied.md": "DENIED", "open.md": "OPEN"})
    put(project, {".claude/settings.json": more})
    user_settings(agent_script, {"permissions": {"deny": ["Read(denied.md)"]}})
    ask(claude, project)
    assert ("DENIED" in sent(agent_script), "OPEN" in sent(agent_script)) == (False, True)
