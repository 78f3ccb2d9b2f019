"""Checkpoints and worktrees with the real CLIs, judged by the disk."""

import json
import os
import threading
from pathlib import Path

import pytest

from activecli import AsyncCommand, Ssh, UnsupportedError
from activecli.events import ToolResultEvent
from activecli.testing import run, say, write
from tests.support.checkouts import contents, shell
from tests.workspace.helpers import COMMIT, as_user, kinds

OPTIONS = {"permissions": "auto-edit", "on_permission": lambda event: event.approve(), "trust_project": True}
CHANGES = {"written.txt": "added", "kept": "modified", "gone": "deleted"}


@pytest.fixture(autouse=True)
def _repository(project):
    """OpenCode installs packages in a trusted project's `.opencode`."""
    shell(project, f"mkdir .opencode; echo '{{}}' > .opencode/notes.json; echo 0 | tee kept > gone; {COMMIT}")


@pytest.mark.thorough("gemini", "opencode")
async def test_a_rewind_undoes_an_edit_and_a_shell_write_but_not_the_users(
    open_command, subject, agent_script, project, place
):
    if isinstance(place, Ssh):
        with pytest.raises(UnsupportedError, match="needs the project on this machine"):
            open_command(checkpoints=True)
        return
    before = contents(project)
    edited, results = threading.Event(), 0
    agent_script.add(write("written.txt", "new\n"), run("echo 1 >> kept; rm gone"))
    agent_script.add(lambda request: edited.wait(60) and say("Done."))
    async with open_command(checkpoints=True, **OPTIONS) as command:
        async for event in (turn := await command.send("Work")):
            if isinstance(event, ToolResultEvent) and (results := results + 1) == 2:
                as_user(project, "echo user > mine")
                before["mine"] = contents(project)["mine"]
                edited.set()
        result = await turn.result()
        assert kinds(result.changes) == CHANGES
        assert await command.rewind(files=True) == result.changes
        assert (await command.ask("Look")).changes == ()
    installed = tuple(f"{folder}/" for folder in subject.installs_in)
    assert {
        name: x for name, x in contents(project).items() if name in before or not name.startswith(installed)
    } == before


@pytest.mark.thorough("codex", "gemini", "opencode")
async def test_an_agent_stays_in_its_worktree_under_a_git_hooks_variables(provider, agent_script, project, monkeypatch):
    before, state = contents(project), Path(os.environ["ACTIVECLI_STATE_DIR"])
    for name in os.environ.keys() - {"PATH", "HOME", "ACTIVECLI_STATE_DIR", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)  # The CLI is to inherit, but nothing of this machine's.
    monkeypatch.setenv("GIT_DIR", str(project / ".git"))
    monkeypatch.setenv("GIT_WORK_TREE", str(project))
    work = 'cd "$(git rev-parse --show-toplevel)" && echo 1 >> kept && rm gone'
    agent_script.add(write("written.txt", "new\n"), run(work), say("Done."))
    inheriting = provider.replace(clear_env=False)
    async with AsyncCommand.open(inheriting, working_dir=project, worktree=True, **OPTIONS) as command:
        await command.ask("Work")
    assert contents(project) == before
    assert kinds(await command.apply()) == CHANGES
    assert {*contents(project)} == {*before, "written.txt"} - {"gone"}
    assert list(state.glob("copies/*")) == []


@pytest.mark.thorough
@pytest.mark.parametrize("trusted", [False, True])
async def test_a_worktree_has_its_repositorys_trust(open_claude, agent_script, project, tmp_path, trusted):
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {tmp_path}/ran"}]}]}
    (project / ".claude").mkdir()
    (project / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))
    record = {"projects": {str(project): {"hasTrustDialogAccepted": trusted}}}
    folder = open_claude.args[0].env.get("CLAUDE_CONFIG_DIR", agent_script.home)
    Path(folder).mkdir(exist_ok=True)
    Path(folder, ".claude.json").write_text(json.dumps(record))
    async with open_claude(worktree=True) as command:
        await command.ask("Look")
    assert (tmp_path / "ran").exists() == trusted
