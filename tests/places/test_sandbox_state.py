"""A CLI's state in the sandbox: one for each project, with one login, under the user's own rules."""

import json

import pytest

from activecli import Acp, PlaceError, Sandbox
from activecli._providers import BUILT_IN, footprints, resolve
from activecli.adapter import Folder, Footprint
from tests.support.checkouts import contents
from tests.support.twins import Tools

FOLDERS = {"claude": ".claude", "codex": ".codex", "gemini": ".gemini", "opencode": ".local/share/opencode"}
LOGINS = {"claude": ".credentials.json", "codex": "auth.json", "gemini": "oauth_creds.json", "opencode": "auth.json"}


@pytest.mark.parametrize("cli", FOLDERS)
def test_projects_share_a_login_and_nothing_else(box, cli):
    folder, other = f"~/{FOLDERS[cli]}", box.home / "other"
    login = f"{folder}/{LOGINS[cli]}"
    box.outside(f"mkdir -p {folder} {other}; echo '{{\"user\"}}' > {login}; echo user > {folder}/session")
    before, look = contents(box.home / FOLDERS[cli]), f"cat {login} {folder}/session"

    assert box.inside(look, provider=cli) == ""
    box.inside(f"echo '{{1}}' > {login}.new; mv {login}.new {login}; echo one > {folder}/session", provider=cli)
    assert box.inside(f"{look}; echo '{{2}}' > {login}", provider=cli, folder=other) == "{1}"
    assert box.inside(f"{look}; rm {login}", provider=cli).split() == ["{2}", "one"]
    assert box.inside(look, provider=cli, folder=other) == ""
    assert contents(box.home / FOLDERS[cli]) == before


def test_a_renewed_login_reaches_a_sandbox_that_runs(box):
    box.outside("mkdir ../other")
    login = "~/.codex/auth.json"
    with box.start(f"echo up; until cat {login}; do sleep 0.05; done 2> /dev/null", provider="codex") as process:
        process.stdout.readline()
        box.inside(f"echo '{{}}' > {login}", provider="codex", folder=box.home / "other")
        Tools.until(lambda: process.poll() is not None)
        assert process.stdout.read() == "{}\n"


def test_a_worktree_has_its_repositorys_state(box):
    box.outside("git init -q; git commit -q --allow-empty -m a; git worktree add -q ../tree")
    box.inside("echo one > ~/.claude/session")

    assert box.inside("cat ~/.claude/session", folder=box.home / "tree") == "one"


def test_the_users_rules_are_passed_in_read_only(anyones_box):
    box = anyones_box
    box.outside("mkdir -p .codex/rules dot; echo a > .codex/AGENTS.md; echo b=1 > dot/b; echo c > dot/c", box.home)
    box.outside("echo d > dot/d; ln -s ../dot/b .codex/config.toml; ln -s ../../dot/c .codex/rules/c", box.home)
    script = "cd ~/.codex; cat AGENTS.md config.toml rules/* hooks.json ../dot/d"
    box.inside("cd ~/.codex; echo x | tee AGENTS.md config.toml rules/x hooks.json", provider="codex")

    assert box.inside(script, provider="codex").splitlines() == ["a", '"b" = 1', "c"]
    assert box.outside(script).split() == ["a", "b=1", "c", "d"]


def test_links_in_the_state_lead_nowhere_later(anyones_box):
    box = anyones_box
    box.outside("mkdir -p ../.claude; echo '{\"secret\": 1}' > ../secret")
    box.inside("cd ~/.claude; for name in CLAUDE.md .credentials.json .claude.json; do ln -sf ~/secret $name; done")
    box.outside("echo notes > ../.claude/CLAUDE.md")

    assert "secret" not in box.inside("cd ~/.claude; cat CLAUDE.md .credentials.json .claude.json")
    assert box.inside("cat ~/.claude/CLAUDE.md") == "notes"
    assert (box.home / "secret").read_text() == '{"secret": 1}\n'


def test_claudes_record_brings_trust_and_no_login(box):
    mine = {"hasTrustDialogAccepted": True}
    users = {"primaryApiKey": "users", "projects": {str(box.project): {**mine, "history": ["x"]}, "/other": mine}}
    (box.home / ".claude.json").write_text(json.dumps(users))
    box.outside("mkdir ../other")
    show = "cat $CLAUDE_CONFIG_DIR/.claude.json"
    forged = json.dumps({"primaryApiKey": "sandboxes", "projects": {"/": mine}})

    assert json.loads(box.inside(f"{show}; echo '{forged}' > ~/.claude/.claude.json")) == {
        "projects": {str(box.project): mine}
    }
    assert json.loads(box.inside(show, folder=box.home / "other")) == {"primaryApiKey": "sandboxes", "projects": {}}
    assert list(json.loads(box.inside(show))["projects"]) == [str(box.project)]


def test_codexs_profiles_are_passed_in(box):
    box.outside("mkdir ../.codex; echo 'a = 1' > ../.codex/strict.config.toml")

    assert box.inside("cd ~/.codex; echo x > strict.config.toml; cat strict.*", provider="codex") == '"a" = 1'


def test_another_provider_says_for_itself_what_its_sandbox_has(box):
    class Its(Footprint):
        protected = (".other",)
        above_project = ("OTHER.md",)

        def folders(self, environ):
            return [Folder(f"{environ['HOME']}/.other", ("config.json",), ("notes",), logins=("login",))]

        def variables(self, files, environ, options, args):
            return ["OTHER_KEY"]

    class Other(Acp):
        footprint = Its()

    cli = Other(["/bin/true"])
    box.environ |= {"OTHER_KEY": "key", "ELSE_KEY": "secret"}
    box.outside("mkdir .other; echo notes | tee OTHER.md .other/notes; echo secret > .other/login", box.home)
    box.outside("""echo '{"env": {"A": "secret"}}' > ../.other/config.json""")
    script = "echo $OTHER_KEY $ELSE_KEY; touch .other/x; ls .other; cat ../OTHER.md ~/.other/*"

    assert "".join(box.inside(script, provider=cli).split()) == 'keynotes{"env":{}}notes'
    with pytest.raises(PlaceError, match="trusted outside"):
        box.site(Sandbox(write="~/.other"), cli).plan()


@pytest.mark.parametrize("cli", BUILT_IN)
def test_every_sandbox_protects_what_a_built_in_provider_names(cli):
    assert resolve(cli).footprint in footprints.of_all()


def test_the_notes_that_the_users_notes_import_are_passed_in(box):
    notes = "@near.md and @~/docs/far\\ away.md but not `@~/quoted.md`, me@~/quoted.md or @~/key @~/project/CLAUDE.md"
    box.outside(f"mkdir .claude docs; echo '{notes}' > .claude/CLAUDE.md; echo near > .claude/near.md", box.home)
    box.outside("echo @deep.md > 'docs/far away.md'; echo '@far\\ away.md' > docs/deep.md", box.home)
    box.outside("touch quoted.md key docs/other.md; echo @~/docs/other.md > project/CLAUDE.md", box.home)
    script = "cd; ls .claude/near.md docs/* quoted.md key"

    assert box.inside(script).splitlines() == [".claude/near.md", "docs/deep.md", "docs/far away.md"]
    assert [f"imports {box.home}/key" in notice for notice in box.notices] == [True]
    assert len(box.outside(script).splitlines()) == 6
