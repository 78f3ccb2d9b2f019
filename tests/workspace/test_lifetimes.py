"""How long checkpoints last, what a kill leaves, and the stored formats."""

import gc
import json
import os
import shutil
import signal
import time
import zipfile

import pytest

from activecli import CheckpointError
from tests.support.checkouts import contents, shell
from tests.workspace.helpers import COMMIT, FORMATS, everything, kinds, program, with_checkpoint

# Loads a conversation and calls it. The program is killed as it is about to make its nth change in the project.
KILLED = """if True:
    import os, sys, activecli
    saved, call, project, left = *sys.argv[1:4], int(sys.argv[4])

    def watch(event, args):
        global left
        if event in ("os.rename", "os.remove", "os.rmdir", "os.chmod") and str(args[0]).startswith(project + "/"):
            if (left := left - 1) == 0:
                os.kill(os.getpid(), 9)

    command = activecli.Command.load(saved)
    sys.addaudithook(watch)
    command.apply() if call == "apply" else command.rewind(files=True)
"""


def stored(state):
    return sorted(f"{path.parent.name}{path.suffix}" for path in state.glob("checkpoints/*/*"))


def test_unsaved_checkpoints_go_with_the_last_command_that_has_them(agent, state):
    with agent.unclosed(checkpoints=True) as command:
        agent.turn(command, "echo 1 > a")
        fork = command.fork()
    assert (stored(state), (state / "checkpoints").stat().st_mode & 0o777) == (["live.mirror", "live.zip"], 0o700)
    del command
    gc.collect()
    fork.close()
    assert "+1" in fork.diff()
    del fork
    gc.collect()
    assert stored(state) == []


def test_those_of_an_ended_program_go_at_its_exit_or_with_the_next_checkpoint(agent, project, state):
    code = """if True:
        import os, sys
        from activecli._workspace.checkpoints import Checkpoints
        checkpoints = Checkpoints(sys.argv[1])
        checkpoints.end(checkpoints.begin(bool), bool, bool)
        if sys.argv[2:]:
            os.kill(os.getpid(), 9)
    """
    assert (program(code, project).returncode, stored(state)) == (0, [])
    program(code, project, "killed")
    assert len(dead := list(state.glob("checkpoints/live/*"))) == 2
    agent.open(checkpoints=True).ask("Look")
    assert not any(path.exists() for path in dead)


def test_saved_checkpoints_last_30_days(agent, project, state, monkeypatch):
    saves = []
    for name, days in ("young", 29), ("old", 31):
        with agent.unclosed(checkpoints=True) as command:
            agent.turn(command, f"touch {name}")
            saves.append(command.save())
        then = time.time() - days * 86400
        os.utime(state / f"checkpoints/saved/{json.loads(saves[-1])['turns'][0]['checkpoint']}.zip", (then, then))
    del command
    gc.collect()
    monkeypatch.setattr("activecli._workspace.records._SWEEP_SECONDS", 0)
    agent.open(checkpoints=True).ask("Look")
    assert kinds(agent.load(saves[0]).rewind(files=True)) == {"young": "added"}
    with pytest.raises(CheckpointError, match="30 days"):
        agent.load(saves[1]).rewind(files=True)
    assert sorted(contents(project)) == ["old"]


@pytest.mark.parametrize("call", ["rewind", "apply"])
@pytest.mark.parametrize("changes", [2, 5, 9])
def test_a_kill_loses_no_file_and_the_same_call_then_finishes(agent, project, state, call, changes):
    shell(project, f"mkdir folder; echo old | tee a b gone file folder/x; {COMMIT}")
    before = contents(project)
    with agent.unclosed(checkpoints=True, worktree=call == "apply") as command:
        agent.turn(command, "rm -r gone file folder; mkdir file; echo new | tee a b added file/x folder")
        saved, after = command.save(), contents(command.working_dir)
    assert program(KILLED, saved, call, project, changes).returncode == -signal.SIGKILL
    found = contents(project)
    assert any(name.startswith("activecli-") for name in found)
    assert all(found.get(name) in (before.get(name), after.get(name)) for name in {*before, *after})
    with agent.load(saved) as again:
        again.apply() if call == "apply" else again.rewind(files=True)
    assert contents(project) == (after if call == "apply" else before)
    assert [*state.glob("staged/*"), *state.glob("copies/*")] == []


def test_a_checkpoint_of_version_1_is_undone(agent, project, state):
    shell(project, "echo new | tee edited > added; chmod 644 edited added")
    command = agent.open(checkpoints=True)
    command.ask("Look")
    saved = with_checkpoint(command.save(), "1" * 32)
    shutil.copy(FORMATS / "checkpoint-1.zip", state / f"checkpoints/saved/{'1' * 32}.zip")
    assert kinds(agent.load(saved).rewind(files=True)) == {"added": "added", "edited": "modified", "in/gone": "deleted"}
    assert contents(project) == {"edited": ("file", b"old\n"), "in/gone": ("file", b"old\n")}


@pytest.mark.parametrize(
    ("checkpoint", "record", "message"),
    [
        ("../saved/" + "1" * 32, {"files": {}}, "not known"),
        ("1" * 32, {"version": 2}, "version 2"),
        ("1" * 32, {"files": 7}, "damaged"),
        ("1" * 32, {"files": {}, "folders": {"../out/": 0o40700}}, "leads out"),
    ],
)
def test_a_forged_or_damaged_checkpoint_touches_nothing(agent, tmp_path, state, checkpoint, record, message):
    command = agent.open(checkpoints=True)
    command.ask("Look")
    saved, before = with_checkpoint(command.save(), checkpoint), everything(tmp_path)
    with zipfile.ZipFile(state / f"checkpoints/saved/{'1' * 32}.zip", "w") as archive:
        archive.writestr("record.json", json.dumps(record))
    with pytest.raises(CheckpointError, match=message):
        agent.load(saved).rewind(files=True)
    assert everything(tmp_path) == before


def test_a_copy_of_version_1_is_taken_up(agent, project, state):
    shell(project, f"echo old | tee a > b; chmod 644 a b; {COMMIT}")
    with agent.open(worktree=True) as command:
        shell(command.working_dir, "echo new | tee a > b")
    saved, name = command.save(), os.path.basename(command.working_dir)
    text = (FORMATS / "worktree-copy-1.json").read_text().replace("PROJECT", str(project)).replace("NAME", name)
    for file, fields in json.loads(text).items():
        (state / f"copies/{name}.store" / file).write_text(json.dumps(fields))
    assert kinds(agent.load(saved).apply()) == {"b": "modified"}


def test_a_note_of_staged_files_of_version_1_is_swept(agent, project, state):
    shell(project, "touch activecli-job-0123456789ab.0 mine")
    (note := state / "staged/v1-1-00000000-00000000-0123456789ab.json").parent.mkdir(parents=True)
    note.write_text((FORMATS / "staged-files-1.json").read_text().replace("PROJECT", str(project)))
    os.utime(note, (0, 0))
    agent.open(checkpoints=True).ask("Look")
    assert (sorted(contents(project)), note.exists()) == (["mine"], False)
