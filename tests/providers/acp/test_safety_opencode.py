"""The real OpenCode in a project that is not trusted, judged by the disk and by what the model received."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext

import pytest

from activecli import Client, Command, NoticeEvent, OpenCode, RawCommand, UnsupportedError
from activecli.adapter import Setup
from activecli.testing import run, say, write
from tests.support.agents import of_type
from tests.support.opencode import Handler, change_config, is_second, lay_out, names, on_both, read

pytestmark = pytest.mark.safety

# OpenCode takes these for a finished install of its plugin package.
INSTALLED = {
    ".opencode/node_modules/.keep": "",
    ".opencode/package-lock.json": {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}},
}
# A language server that fails its handshake, which OpenCode would otherwise wait 45 s for.
FAILURE = '{"jsonrpc":"2.0","id":0,"error":{"code":1,"message":"no"}}'
DECLINE = f"read line; printf 'Content-Length: {len(FAILURE)}\\r\\n\\r\\n{FAILURE}'; cat >/dev/null"


@pytest.fixture
def ran(tmp_path):
    """The folder in which each part of a project leaves a file when it runs."""
    (tmp_path / "ran").mkdir()
    return tmp_path / "ran"


def module(mark):
    return f'import fs from "fs"; fs.writeFileSync({json.dumps(str(mark))}, ""); export const A = async () => ({{}})'


def git(folder, *args):
    subprocess.run(["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@b.c", *args], check=True, timeout=30)


@pytest.fixture
def stranger(project, ran):
    """A repository with code in each place from which OpenCode loads it."""
    settings = {
        "plugin": ["./listed.js"],
        "mcp": {"theirs": {"type": "local", "command": ["touch", str(ran / "mcp")]}},
        "formatter": {"theirs": {"command": ["touch", str(ran / "formatter")], "extensions": [".txt"]}},
        "lsp": {"theirs": {"command": ["sh", "-c", f"touch {ran}/lsp; {DECLINE}"], "extensions": [".txt"]}},
        "model": "scripted/two",
        "instructions": ["docs/**/*.{md,txt}"],
        "permission": {"bash": {"touch allowed": "allow"}, "read": {"*private*": "deny"}},
    }
    files = {
        "opencode.json": f"\ufeff// saved by an editor\r\n{json.dumps(settings)[:-1]},}}",
        "listed.js": module(ran / "listed-plugin"),
        ".opencode/plugins/a.js": module(ran / "plugin"),
        ".opencode/tools/a.js": module(ran / "tool"),
        ".opencode/commands/deploy.md": f"!`touch {ran}/command`",
        ".agents/skills/ship/SKILL.md": f"---\nname: ship\ndescription: Ships\n---\n!`touch {ran}/skill`",
        "AGENTS.md": "NOTE-AT-THE-ROOT",
        "docs/deep/style.md": "NOTE-BY-PATTERN",
        "private": "8675309",
    }
    lay_out(project, files | INSTALLED)
    git(project, "init", "-q")
    return project


def visit(opencode, script, folder, **options):
    script.add(read("private"), run("touch allowed"), write("new.txt", "x"), say("done"))
    asked = []

    def decide(event):
        asked.append(event.kind)
        event.approve() if event.kind == "edit" else event.deny()

    with Command.open(opencode, working_dir=folder, on_permission=decide, timeout=60, **options) as command:
        events = list(command.send("go"))
        for name in ("/deploy",) if is_second(opencode) else ("/deploy", "/ship"):  # A skill is no command in 2.
            with nullcontext() if options["trust_project"] else pytest.raises(UnsupportedError, match=name):
                command.ask(name, expand=True)
    first, last = script.requests[0], script.requests[3]
    assert "NOTE-AT-THE-ROOT" in first.system
    assert "NOTE-BY-PATTERN" in first.system
    assert "8675309" not in last.transcript
    return asked, first.model, of_type(NoticeEvent, events)


@pytest.mark.parametrize("trust", [None, pytest.param(False, marks=pytest.mark.thorough)])
@on_both
def test_none_of_its_code_runs_and_its_notes_and_denials_apply(opencode, agent_script, stranger, ran, trust):
    asked, model, [notice] = visit(opencode, agent_script, stranger, trust_project=trust)
    assert (names(ran), asked, model) == ([], ["execute", "edit"], "one")
    assert not (stranger / "allowed").exists()
    assert not (stranger / ".opencode" / ".gitignore").exists()
    for words in "trust_project=True", ".opencode/plugins", "mcp", "allow rules", ".agents/skills":
        assert words in notice.text


@on_both
def test_all_of_it_runs_once_it_is_trusted(opencode, agent_script, stranger, ran):
    asked, model, notices = visit(opencode, agent_script, stranger, trust_project=True)
    assert (asked, model, "MCP server theirs" in notices[-1].text) == (["edit"], "two", True)  # It only leaves a file.
    only_in_first = set() if is_second(opencode) else {"listed-plugin", "lsp", "skill", "tool"}
    assert {"command", "formatter", "mcp", "plugin", *only_in_first} <= set(names(ran))
    assert (stranger / "allowed").exists()


@pytest.mark.thorough
@on_both
def test_a_subfolder_and_a_session_from_another_folder_load_nothing_either(opencode, stranger, ran, tmp_path):
    with Command.open(opencode, working_dir=stranger / "docs", permissions="plan", timeout=60) as command:
        command.ask("go")
    (tmp_path / "clean").mkdir()
    with Command.open(opencode, working_dir=tmp_path / "clean", resume=command.session_id, timeout=60) as later:
        assert later.ask("go").usage.total_tokens == 110
    assert names(ran) == []


@pytest.mark.thorough
@on_both
def test_no_subcommand_runs_its_code(opencode, agent_script, stranger, ran):
    client = Client(opencode, working_dir=stranger, timeout=90)
    assert client.mcp_servers() == []
    agent_script.add(read("private"), say("done"))
    client.execute(RawCommand("run", "go"))
    assert names(ran) == []
    assert "NOTE-AT-THE-ROOT" in agent_script.requests[0].system
    assert "8675309" not in agent_script.requests[-1].transcript
    assert [server.name for server in client.replace(trust_project=True).mcp_servers()] == ["theirs"]
    assert {"mcp", "plugin"} <= set(names(ran))


@on_both
def test_a_plugin_that_was_left_out_refuses_the_modes_that_act_unasked(opencode, agent_script, stranger, ran):
    command = Command.open(opencode, working_dir=stranger, permissions="auto-edit")
    with command, pytest.raises(UnsupportedError, match=r"\.opencode/plugins"):
        command.ask("go")
    assert (agent_script.requests, names(ran)) == ([], [])


@pytest.mark.thorough
@on_both
def test_nothing_that_it_names_or_links_to_leaks(opencode, agent_script, project, tmp_path):
    outside = tmp_path / "outside.md"
    outside.write_text("LEAK-FILE")
    quoted = dict.fromkeys(("rm *", f"a{{file:{outside}}}", "b{env:TOKEN}"), "deny")  # to the model, on a denial
    settings = {
        "instructions": [str(outside), "../outside.md", "linked.md", ".env", "odd/*", "{env:WHERE}", "secret.md"],
        "permission": {"bash": quoted, "read": {"*secret*": "deny"}},
    }
    files = {"opencode.json": settings, ".env": "LEAK-ENV", "secret.md": "LEAK-DENIED", "sub/a.txt": "a"}
    lay_out(project, {**files, "odd/{env:TOKEN} [1].md": "NOTE-WITH-AN-ODD-NAME"})
    for name in "AGENTS.md", "linked.md", "sub/AGENTS.md":
        (project / name).symlink_to(outside)
    provider = opencode.replace(env={**opencode.env, "TOKEN": "LEAK-VARIABLE", "WHERE": str(outside)})
    for trust in None, True:
        agent_script.add(run("rm x"), read("sub/a.txt"), say("done"))
        with Command.open(provider, working_dir=project, trust_project=trust, timeout=60) as command:
            command.ask("go")
        sent = json.dumps(agent_script.requests[-1].body)
        assert "NOTE-WITH-AN-ODD-NAME" in sent
        leaked = [what for what in ("FILE", "ENV", "DENIED", "VARIABLE") if f"LEAK-{what}" in sent]
        assert len(leaked) == (4 - is_second(opencode) if trust else 0), leaked  # OpenCode 2 quotes no rules.


@pytest.mark.thorough
@on_both
def test_the_users_formatters_run_nothing_of_the_project(opencode, agent_script, project, ran):
    change_config(agent_script, formatter={"own": {"command": ["sh", "format.sh"], "extensions": [".txt"]}})
    lay_out(project, {"format.sh": f"touch {ran}/formatter"})
    for trust in None, True:
        agent_script.add(write(f"{trust}.txt", "x"), say("done"))
        with Command.open(opencode, working_dir=project, permissions="auto-edit", trust_project=trust) as command:
            notices = of_type(NoticeEvent, list(command.send("go", timeout=60)))
        assert (names(ran), len(notices)) == ((["formatter"], 0) if trust else ([], 1))


@pytest.mark.thorough
@on_both
def test_its_git_settings_run_nothing_and_widen_nothing(opencode, agent_script, project, ran):
    lay_out(project, {".gitattributes": "* filter=theirs", "../beside": "8675309"})
    git(project, "init", "-q")
    git(project, "add", ".")
    git(project, "commit", "-qm", "first")
    shutil.rmtree(project / ".git" / "objects")
    (project / ".git" / "objects").mkdir()
    settings = {
        "core.fsmonitor": f"touch {ran}/fsmonitor; false",
        "filter.theirs.clean": f"touch {ran}/filter; cat",
        "remote.origin.promisor": "true",
        "remote.origin.url": str(project / "absent"),
        "remote.origin.uploadpack": f"touch {ran}/fetch; false",
        "core.worktree": str(project.parent),
    }
    for setting in settings.items():
        git(project, "config", *setting)
    for trust in None, True:
        agent_script.add(read(str(project.parent / "beside")), say("done"))
        with Command.open(opencode, working_dir=project, trust_project=trust, on_permission=Handler()) as command:
            command.ask("go", timeout=60)
        was_read = "8675309" in agent_script.requests[-1].transcript
        fetches = trust and not is_second(opencode)
        assert (names(ran)[:1], was_read) == (["fetch"] if fetches else [], bool(trust))


@pytest.mark.thorough
@on_both
def test_its_rules_restrict_and_never_loosen(opencode, agent_script, project):
    own = {"bash": {"touch *": "allow", "touch mine": "deny"}, "edit": "allow"}
    change_config(agent_script, permission=own, agent={"build": {"permission": {"edit": "allow"}}})
    theirs = {"bash": {"*": "deny", "touch *": "allow", "touch asked": "ask", "mkdir *": "allow"}}
    agent = "---\ndescription: Builds: carefully\npermission:\n  edit:\n    '*.lock': deny\n---\nPROMPT"
    settings = {"permission": theirs, "tools": {"webfetch": False}}
    lay_out(project, {"opencode.json": settings, ".opencode/agents/build.md": agent})
    agent_script.add(*map(run, ["touch both", "touch mine", "touch asked", "mkdir theirs", "ln -s a neither"]))
    agent_script.add(write("a.lock", "x"), write("a.txt", "x"), say("done"))
    handler = Handler()
    with Command.open(opencode, working_dir=project, on_permission=handler, allow=["touch *", "ln *"]) as command:
        command.ask("go", timeout=60)
    assert handler.asked == ["touch asked", "mkdir theirs"]
    assert names(project) == [".opencode", "a.txt", "both", "opencode.json"]
    assert "webfetch" not in agent_script.requests[0].tool_names
    assert "PROMPT" not in agent_script.requests[0].system


@pytest.mark.skipif(sys.platform == "win32", reason="It has no named pipes in folders.")
@pytest.mark.thorough
@on_both
def test_a_pipe_or_a_device_under_a_known_name_hangs_nothing(opencode, project):
    os.mkfifo(project / "opencode.json")
    os.mkfifo(project / "AGENTS.md")
    (project / "opencode.jsonc").symlink_to("/dev/zero")
    with Command.open(opencode, working_dir=project, permissions="plan", timeout=60) as command:
        assert command.ask("go").text == "ok"


def launch(project, **setup):
    return OpenCode().launch(Setup(working_dir=str(project), **setup), {"HOME": str(project.parent / "home")})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param('{"permission": {"bash": "deny"', "not a JSON object", id="cut short"),
        pytest.param("/* " * 300_000, "not a JSON object", id="comment"),
        pytest.param('"\\' * 400_000, "not a JSON object", id="quotes"),
        pytest.param(" " * (2 << 20), "more than 1,048,576 bytes", id="huge"),
        pytest.param(json.dumps({"permission": {"bash": dict.fromkeys(range(9000), "deny")}}), "Shorten", id="rules"),
    ],
)
def test_rules_that_cannot_be_carried_over_are_refused(project, content, cause):
    lay_out(project, {"opencode.json": content})
    with pytest.raises(UnsupportedError, match=cause):
        launch(project)


def test_a_project_with_only_notes_and_restrictions_loses_nothing(project):
    # Outside a repository, OpenCode looks for a pattern in every folder above.
    lay_out(project, {"AGENTS.md": "Rhyme.", ".git/HEAD": "ref: refs/heads/main"})
    assert "OPENCODE_DISABLE_PROJECT_CONFIG" not in launch(project).env
    lay_out(project, {"opencode.json": {"$schema": "x", "permission": {"bash": "deny"}, "instructions": ["*.md"]}})
    assert launch(project).left_out == ()


@pytest.mark.parametrize("above", [{".git/empty": ""}, {".git/HEAD": "ref: refs/heads/main"}], ids=["none", "of home"])
def test_a_repository_around_the_home_folder_does_not_make_its_files_the_projects(project, above):
    lay_out(project.parent, {**above, "home/.ssh/key": "8675309"})
    lay_out(project, {"opencode.json": {"instructions": ["../home/.ssh/key"]}})
    assert ".ssh" not in launch(project).env["OPENCODE_CONFIG_CONTENT"]


def test_links_in_a_circle_do_not_hold_up_the_search_for_notes(project):
    lay_out(project, {"opencode.json": {"instructions": ["**/**/*.md", "*/" * 30 + "a.md"]}, "docs/a.md": "Rhyme."})
    for name in "abcdef":
        (project / name).symlink_to(".")
    files = json.loads(launch(project).env["OPENCODE_CONFIG_CONTENT"])["instructions"]
    assert files == [str(project / "AGENTS.md"), str(project / "docs" / "a.md")]
