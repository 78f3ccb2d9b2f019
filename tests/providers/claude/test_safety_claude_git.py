"""Which git commands count as reading in an untrusted project, and the mode that the user's own settings choose."""

import pytest

from activecli import Claude, Command, UnsupportedError
from activecli._files import DISK
from activecli._providers.git_programs import program_setting
from activecli.adapter import Setup
from activecli.testing import run, write
from tests.support.claude_projects import ask, commit, git, hook, put, user_settings

ORDINARY = {
    "core.sshCommand": "ssh -i ~/.ssh/work",
    "core.pager": "delta",
    "pager.log": "less -R",
    "gpg.program": "/opt/homebrew/bin/gpg",
    "gpg.ssh.program": "/Applications/1Password.app/Contents/MacOS/op-ssh-sign",
    "credential.helper": "!gh auth git-credential",
    "includeIf.gitdir:~/work/.path": "~/.gitconfig-work",
    "core.hooksPath": "~/my hooks",
}


@pytest.fixture
def repository(project):
    put(project, {"README.md": "hi git\n"})
    commit(project)
    for name, value in ORDINARY.items():
        git(project, "config", name, value)
    return project


def program_for(script, folder):
    watch = Claude().launch(Setup(working_dir=str(folder)), {"HOME": str(folder.parent)}).findings.watch
    return watch.look({"tool_name": "Bash", "cwd": str(folder), "tool_input": {"command": script}}).program


def test_git_reads_in_the_plan_mode_with_a_users_ordinary_settings(claude, agent_script, repository):
    scripts = "git status", "git log -p | grep -C 3 hi", "git grep -C 2 hi", "grep -C 2 git README.md"
    agent_script.add([run(script) for script in scripts])
    assert ask(claude, repository, permissions="plan") == []
    outputs = agent_script.requests[-1].tool_results
    assert [sum(words in output for output in outputs) for words in ("nothing to commit", "hi git")] == [1, 3]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("remote.origin.promisor", "true"),
        ("extensions.partialClone", "origin"),
        ("gpg.program", "./gpg"),
        ("gpg.program", "/proc/self/cwd/gpg"),
        ("gpg.program", "/usr/../proc/self/cwd/gpg"),
        ("diff.x.command", "show"),
        ("include.path", "~/theirs"),
    ],
)
def test_a_setting_counts_where_a_reading_command_could_run_it(repository, tmp_path, name, value):
    put(tmp_path, {"theirs": "[core]\nfsmonitor = ./run"})
    assert program_setting(DISK, repository, tmp_path) is None
    git(repository, "config", name, value)
    assert program_setting(DISK, repository, tmp_path) == repository / ".git/config"


@pytest.mark.parametrize(
    ("script", "counts"),
    [
        *((script, False) for script in ("git diff -C HEAD", "mkdir new && cd new && git init", "git log -C inner")),
        *((script, False) for script in ("cd inner && grep git a", 'cd "$PWD" && git status', "cd ~ && ls")),
        *((script, True) for script in ("git -C inner status", "git -c a=b -C inner log", "cd inn* && git status")),
        *((script, True) for script in ("cd no; cd inner; git status", "cd -P inner && time git status")),
        *((script, True) for script in ("cd no/../inner && git log", "(cd docs); cd 'inner'\ngit status")),
        *((script, True) for script in ("env -C inner git status", "cd ~/project/inner && git status")),
        *((script, True) for script in ("git ls-remote", "git remote show origin", "cd - && git status")),
    ],
)
def test_only_the_folders_in_which_git_may_run_are_looked_at(repository, script, counts):
    put(repository, {"inner/a": "1", "docs/b": "1"})
    commit(repository / "inner")
    git(repository / "inner", "config", "core.fsmonitor", "./run")
    assert bool(program_for(script.replace("project", repository.name), repository)) == counts


def test_a_mode_from_the_users_settings_does_not_act_without_the_projects_guard(claude, agent_script, project):
    put(project, {".claude/settings.json": {"hooks": hook("exit 2", "PreToolUse")}})
    with pytest.raises(UnsupportedError, match="trust_project"):
        ask(claude.replace(settings={"permissions": {"defaultMode": "acceptEdits"}}), project)
    user_settings(agent_script, {"permissions": {"defaultMode": "acceptEdits"}})
    with pytest.raises(UnsupportedError, match="trust_project"):
        ask(claude, project)
    agent_script.add(write("made", "1"))
    with Command.open(claude, working_dir=project, trust_project=False) as command:
        assert command.ask("go").denials == []
    assert (project / "made").exists()
