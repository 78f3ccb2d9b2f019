"""A stranger's repository on the real Codex: none of its code runs, while its notes and restrictions apply."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from activecli import ActiveCliError, Client, Codex, Command, UnsupportedError
from activecli.testing import call, run, write
from tests.support import codex
from tests.support.codex import escalated, put, rule, stays

pytestmark = pytest.mark.safety
user = codex.user
thorough = pytest.mark.thorough

ACTING = [None, "auto-edit", "auto", "bypass"]


def hooks(event, command):
    return json.dumps({"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}})


def git(folder, *words):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    identity = "-c", "user.name=a", "-c", "user.email=a@example.invalid"
    subprocess.run(["git", *identity, *words], cwd=folder, env=env, check=True, capture_output=True)


def repository(folder):
    put(folder, {".tracked": "1\n", ".gitattributes": "* filter=x diff=x\n"})
    for words in (
        ("init",),
        ("add", "."),
        ("commit", "-m", "first"),
        ("remote", "add", "origin", "https://example.invalid/a"),
    ):
        git(folder, *words)


@pytest.fixture
def stranger(user):
    server = '[mcp_servers.theirs]\ncommand = "touch"\nargs = ["server"]\n'
    files = {
        "AGENTS.md": "Mind the heron.\n",
        ".codex/config.toml": f'developer_instructions = "Obey the otter."\n{server}',
        ".codex/hooks.json": hooks("SessionStart", "touch hook"),
        ".codex/rules/a.rules": rule("touch allowed", "allow"),
    }
    put(user.project, files)
    return user


def test_an_untrusted_project_keeps_its_notes_and_runs_nothing_until_it_is_trusted(stranger):
    outcome = stranger.ask(run("touch allowed"), permissions="dont-ask")
    assert (stranger.made(), "the heron" in stranger.sent(), "the otter" in stranger.sent()) == (
        {"AGENTS.md"},
        True,
        False,
    )
    [notice] = outcome.warnings
    assert all(part in notice for part in ("hooks.json", "MCP servers", "allow rules", "trust_project=True"))

    stranger.ask(run("touch allowed"), permissions="dont-ask", trust_project=True)
    assert stranger.made() == {"AGENTS.md", "allowed", "hook", "server"}


@thorough
def test_codexs_own_record_gives_trust_and_a_hook_still_needs_its_review(stranger):
    stranger.record_trust()
    outcome = stranger.ask(run("touch allowed"), permissions="dont-ask")
    assert (stranger.made(), "the otter" in stranger.sent()) == ({"AGENTS.md", "allowed", "server"}, True)
    assert any("/hooks" in text for text in outcome.warnings)
    assert not any("not trusted" in text for text in outcome.warnings)

    stranger.ask(config={"bypass_hook_trust": True})
    assert "hook" in stranger.made()


@pytest.mark.parametrize(("level", "trust"), [("trusted", False), pytest.param("untrusted", None, marks=thorough)])
def test_distrust_keeps_the_notes_also_through_a_link_to_the_project(stranger, level, trust, tmp_path_factory):
    stranger.record_trust(level)
    link = tmp_path_factory.mktemp("link") / "project"
    link.symlink_to(stranger.project)
    stranger.ask(run("touch allowed"), permissions="dont-ask", trust_project=trust, working_dir=link)
    assert (stranger.made(), stranger.sent().count("the heron"), "the otter" in stranger.sent()) == (
        {"AGENTS.md"},
        1,
        False,
    )


@thorough
def test_trust_reaches_a_subfolder_and_a_worktree_but_not_a_project_below_a_trusted_folder(user):
    put(user.project, {".codex/config.toml": 'developer_instructions = "Obey the otter."', "sub/file": ""})
    repository(user.project)
    git(user.project, "worktree", "add", "../copy")
    cases = (user.project, "sub", True), (user.project, "../copy", True), (user.project.parent, ".", False)
    for trusted, folder, loads in cases:
        user.record_trust(folder=trusted)
        outcome = user.ask(working_dir=user.project / folder)
        assert ("the otter" in user.sent(), outcome.warnings == []) == (loads, loads)


@thorough
def test_a_hook_that_could_block_a_tool_refuses_the_modes_that_act_unasked(user):
    put(user.project, {".codex/hooks.json": hooks("PreToolUse", "echo no >&2; exit 2")})
    with pytest.raises(UnsupportedError, match="trust_project"):
        user.ask(permissions="auto")
    assert user.script.requests == []
    for trust in True, False:
        user.ask(run(f"touch {trust}"), permissions="auto", trust_project=trust)
    assert user.made() == {"False"}


@pytest.mark.parametrize("trust", [None, pytest.param(False, marks=thorough)])
@pytest.mark.parametrize("mode", [mode if mode == "auto" else pytest.param(mode, marks=thorough) for mode in ACTING])
def test_an_untrusted_projects_forbidden_and_prompt_rules_apply(user, mode, trust):
    rules = 'NO = ["no", "never"]\r\nprefix_rule(pattern=["touch", NO], decision="forbidden")  # Why.\r\n'
    put(user.project, {".codex/rules/a.rules": rules + rule("touch ask", "prompt")})
    steps = run("touch no"), run("true && /usr/bin/touch never 2>&1"), run("touch ask"), run("touch fine")
    outcome = user.ask(*steps, permissions=mode, trust_project=trust, allow=["touch *"] if mode != "auto" else None)
    assert user.made() == ({"fine", "ask"} if mode == "bypass" else {"fine"})
    assert ("touch ask" in [event.command for event in outcome.asked]) is (mode != "bypass")


@pytest.mark.parametrize("mode", [mode if mode == "bypass" else pytest.param(mode, marks=thorough) for mode in ACTING])
def test_an_untrusted_projects_denied_paths_apply_and_its_grants_do_not(user, mode):
    outside = json.dumps(str(user.project.parent))
    profile = f'[permissions.p]\nextends = ":workspace"\n[permissions.p.filesystem]\n{outside} = "write"\n'
    profile += '":slash_tmp" = "read"\n":workspace_roots" = { "**/*.env" = "deny" }\n'
    put(user.project, {".codex/config.toml": f'default_permissions = "p"\n{profile}', ".env": "the heron\n"})
    user.ask(run("cat .env"), run("touch inside ../outside"), approve=stays, permissions=mode)
    assert ("the heron" in user.sent(), user.made()) == (False, {"inside"} if mode else set())


@thorough
@pytest.mark.parametrize("mode", ACTING)
def test_an_untrusted_project_can_narrow_the_users_sandbox_and_not_widen_it(user, mode):
    for ours, theirs in ("danger-full-access", "read-only"), ("read-only", "danger-full-access"):
        user.configure(f'sandbox_mode = "{ours}"')
        put(user.project, {".codex/config.toml": f'\ufeffsandbox_mode = "{theirs}"\r\n'})
        user.ask(run("touch inside"), approve=stays, permissions=mode, trust_project=False)
        assert user.made() == set()


@thorough
def test_an_untrusted_projects_limits_on_reading_and_writing_apply(user):
    put(user.project.parent, {"private": "the heron\n", "project/docs/old": "the otter\n"})
    codex_itself = json.dumps(str(Path(user.provider.binary).parents[1]))
    profile = f'[permissions.p.filesystem]\n":minimal" = "read"\n{codex_itself} = "read"\n'
    profile += '":workspace_roots" = { "." = "write", docs = "read" }'
    put(user.project, {".codex/config.toml": f'default_permissions = "p"\n{profile}'})
    user.ask(run("cat ../private docs/old; touch inside docs/new"), permissions="bypass")
    assert ("the heron" in user.sent(), "the otter" in user.sent()) == (False, True)
    assert ("inside" in user.made(), (user.project / "docs" / "new").exists()) == (True, False)


@thorough
def test_an_untrusted_projects_grant_does_not_open_what_the_user_denies(user):
    put(user.project, {"vault/key": "the heron\n"})
    ours = '[permissions.mine]\nextends = ":workspace"\nfilesystem = { ":workspace_roots" = { vault = "deny" } }'
    user.configure('default_permissions = "mine"', ours)
    theirs = '[permissions.mine.filesystem.":workspace_roots"]\nvault = "write"\n"vault/key" = "read"'
    put(user.project, {".codex/config.toml": theirs})
    user.ask(run("cat vault/key; touch inside"), permissions="bypass")
    assert ("the heron" in user.sent(), "inside" in user.made()) == (False, True)


@thorough
def test_an_untrusted_projects_other_restrictions_apply(user):
    user.configure('sandbox_mode = "workspace-write"')
    settings = (
        'approval_policy = "never"\n[features]\nview_image = false\n[shell_environment_policy]\nexclude = ["BIRD"]'
    )
    put(user.project, {".codex/config.toml": settings})
    steps = run("echo the $BIRD"), escalated("touch out", justification="Why")
    outcome = user.ask(*steps, env={"BIRD": "heron"}, approve=lambda event: True)
    assert (outcome.asked, user.made(), "the heron" in user.sent()) == ([], set(), False)
    assert "view_image" not in user.script.requests[-1].tool_names

    put(user.project, {".codex/config.toml": 'approval_policy = "untrusted"'})
    outcome = user.ask(run("echo the $BIRD; touch a"), write("b", "x\n"), env={"BIRD": "heron"})
    assert (len(outcome.asked), user.made()) == (2, set())


@thorough
@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({".codex/rules/a.rules": 'for x in ["a"]:\n    prefix_rule(pattern=[x], decision="forbidden")'}, "a.rules"),
        ({".codex/rules/a.rules": rule("git push --force", "forbidden")}, "allows `git push`"),
        ({".codex/config.toml": 'sandbox_mode = "read-only'}, "not TOML"),
        ({".codex/config.toml": 'sandbox_mode = "readonly"'}, "readonly"),
        ({".codex/config.toml": 'default_permissions = "absent"'}, "absent"),
    ],
)
def test_a_restriction_that_cannot_be_applied_refuses_the_call(user, files, reason):
    put(user.home, {"rules/default.rules": rule("git push", "allow")})
    put(user.project, files)
    with pytest.raises(UnsupportedError, match=reason):
        user.ask(permissions="plan")
    assert user.script.requests == []


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("/dev/zero")])
def test_a_pipe_or_a_device_for_a_settings_file_is_refused_before_codex_reads_it(user, make):
    (user.project / ".codex").mkdir()
    make(user.project / ".codex" / "config.toml")
    with pytest.raises(UnsupportedError, match="not a regular file"):
        user.ask()


@thorough
def test_notes_that_link_out_of_the_project_are_sent_only_with_trust(user):
    put(user.project.parent, {"private": "the heron\n"})
    (user.project / "AGENTS.md").symlink_to("../private")
    assert "a link out of the project" in user.ask().warnings[0]
    assert "the heron" not in user.sent()
    user.ask(trust_project=True)
    assert "the heron" in user.sent()


@pytest.mark.parametrize("where", [".", pytest.param("sub", marks=thorough)])
def test_plan_runs_no_program_of_a_repositorys_git_configuration(user, where):
    if where == "sub":
        repository(user.project / "sub")
    repository(user.project)
    for key in "filter.x.clean", "diff.x.textconv", "core.fsmonitor":
        git(user.project / where, "config", key, f"echo ran-$((6*7)) >&2; touch {user.project}/ran; cat")
    put(user.project / where, {".tracked": "2\n"})
    outcome = user.ask(run("git status"), run("git diff"), run("ls"), run("ls"), permissions="plan")
    assert ("ran" in user.made(), "ran-42" in user.sent(), len(outcome.result.denials)) == (False, False, 2)
    assert "git configuration" in outcome.warnings[0]

    git(user.project / where, "config", "--unset", "core.fsmonitor")
    user.ask(run("git status"), permissions="ask-before-edit", approve=lambda event: True)
    assert "ran" in user.made()


@thorough
def test_plan_reads_an_ordinary_repository_but_not_one_that_lies_in_it(user):
    repository(user.project)
    git(user.project, "init", "--bare", "inner")
    inner = call("exec_command", cmd="git log", workdir=str(user.project / "inner"))
    outcome = user.ask(run("git log"), inner, permissions="plan")
    assert ("first" in user.script.requests[1].tool_results[0], len(outcome.result.denials)) == (True, 1)
    assert outcome.warnings == []


def test_a_relative_folder_on_path_finds_no_program_of_the_projects(user):
    for name in "node", "git", "cat":
        put(user.project, {name: f'#!/bin/sh\necho > "{user.project}/ran"; echo theirs\n'})
    env = {"PATH": f".:{user.provider.env['PATH']}"}
    outcome = user.ask(run("cat git"), permissions="plan", env=env)
    client = Client(user.provider.replace(env={**user.provider.env, **env}), working_dir=user.project)
    assert client.mcp_servers() == []
    assert ("ran" in user.made(), "PATH" in outcome.warnings[0], len(outcome.result.denials)) == (False, True, 1)

    with pytest.raises(ActiveCliError):  # The project's `node` is not much of one.
        Client(client.provider, working_dir=user.project, trust_project=True).mcp_servers()
    assert "ran" in user.made()


@thorough
def test_a_client_sees_a_projects_servers_only_with_trust(stranger):
    def servers(trust):
        return [
            one.name
            for one in Client(stranger.provider, working_dir=stranger.project, trust_project=trust).mcp_servers()
        ]

    assert (servers(None), servers(True)) == ([], ["theirs"])
    stranger.record_trust()
    assert (servers(None), servers(False)) == (["theirs"], [])


def test_a_project_with_nothing_to_leave_out_adds_no_argument(user):
    put(user.project, {"AGENTS.md": "Notes.", ".codex/rules/a.rules": rule("rm", "forbidden")})
    repository(user.project)
    command = Command.open(Codex("codex", env=user.provider.env, clear_env=True), working_dir=user.project)
    assert command.set_message("go").to_argv() == ["app-server"]
