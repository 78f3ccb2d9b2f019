"""The terminal's and the notebook's flags for places, and a project's copies and checkpoints in the real sandbox."""

import argparse
import json
import re
import subprocess

import pytest

from activecli import Batch, Client, Command, Container, Job, Sandbox, Ssh
from activecli.cli._places import add_place_options, as_flags, read_place
from activecli.testing import run, say
from tests.cli.test_cli import Shell
from tests.integrations.test_notebook import kernel  # noqa: F401
from tests.support import ROOT


def place_of(*words):
    add_place_options(parser := argparse.ArgumentParser())
    return read_place(parser.parse_args(words))


@pytest.fixture
def shell(tmp_path, claude, claude_binary, project, bubblewrap):
    shell = Shell(tmp_path / "bin", claude, project)
    shell.launcher.unlink()
    shell.launcher.symlink_to(claude_binary)
    return shell


@pytest.mark.parametrize(
    "place",
    [
        None,
        Sandbox(read=["a", "b"], write=["c"], network=["example.com"]),
        Ssh("box"),
        Ssh("box", place=Sandbox(write=["/srv"])),
        Container("image", network=["example.com"]),
    ],
    ids=repr,
)
def test_the_flags_that_are_advised_name_the_same_place(place):
    assert place_of(*as_flags(place)) == place


@pytest.mark.parametrize("words", ["--read a", "--ssh box --network a.example", "--container a --sandbox", "--ssh="])
def test_flags_that_would_be_ignored_are_refused(words):
    with pytest.raises(ValueError, match=r"--sandbox|host"):
        place_of(*words.split())


@pytest.mark.parametrize(
    ("words", "piped"),
    [
        pytest.param(["ask", "Go"], b"", id="ask"),
        pytest.param(["chat"], b"/new\nGo\n", id="chat", marks=pytest.mark.thorough),
        pytest.param(["batch", "-"], b"Go\n", id="batch", marks=pytest.mark.thorough),
    ],
)
def test_the_terminal_confines_an_allowed_command(shell, agent_script, project, tmp_path, words, piped):
    (outside := tmp_path / "outside").mkdir()
    for flags, escapes in (["--sandbox"], False), (["--sandbox", "--write", str(outside)], True), ([], True):
        agent_script.add(run(f"touch inner {outside}/file"), say("Done"))
        code, _, err = shell.run(*words, "--allow", "touch *", *flags, piped=piped)
        assert (code, (project / "inner").exists(), (outside / "file").exists()) == (0, True, escapes), err
        (project / "inner").unlink()
        (outside / "file").unlink(missing_ok=True)


@pytest.mark.thorough
def test_sessions_and_doctor_look_into_the_sandbox(shell):
    session = json.loads(shell.run("ask", "--json", "--sandbox", "Hello")[1])["session_id"]
    listed = [shell.run("sessions", "--provider", "claude", *flags)[1] for flags in (["--sandbox"], [])]
    assert [session in text for text in listed] == [True, False]
    code, out, _ = shell.run("doctor", "claude", "--sandbox", "--json")
    assert (code, json.loads(out)[0]["path"]) == (0, "in Sandbox()")


def test_a_column_named_place_stays_the_users_own(tmp_path, agent_script, project):
    shell = Shell(tmp_path / "bin", agent_script.provider(), project)
    code, out, _ = shell.run("batch", "-", "--format", "csv", piped=b"message,place\nGo,Paris\n")
    assert (code, json.loads(out)["place"]) == (0, "Paris")


def test_a_notebooks_conversation_keeps_its_place(kernel):  # noqa: F811
    kernel.run(f"import sys; sys.path.append({str(ROOT)!r})\nfrom tests.support.nearby import Nearby")
    kernel.run("%load_ext activecli\nbroken = Nearby(['/bin/false'])")
    kernel.run("%%agent --place broken\nGo", error="PlaceError")
    kernel.run("%%agent --new\nGo", error="PlaceError")
    kernel.run("%agent --place none", error="UsageError")
    kernel.run("%agent --sandbox", error="UsageError")
    kernel.run("%%agent --new --place none\nGo")


@pytest.mark.thorough
def test_checkpoints_and_worktrees_work_in_the_sandbox(claude, agent_script, project, bubblewrap):
    subprocess.run(["git", "init", "-q", project], check=True)
    options = {"working_dir": project, "place": Sandbox(), "allow": ["touch *"], "checkpoints": True}
    agent_script.add(*[run("touch made"), say("Done")] * 3)
    with Command.open(claude, **options) as command:
        command.ask("Go")
        assert [change.path for change in command.rewind(files=True)] == ["made"]
    with Batch(claude, worktree=True, **options) as batch:
        [outcome] = batch.map(["Go"])
        assert [change.path for change in outcome.unwrap().changes] == ["made"]
        assert ("b/made" in outcome.diff, outcome.kept) == (True, None)
    with Command.open(claude, worktree=True, **options) as command:
        command.ask("Go")
        assert not (project / "made").exists()
        assert [change.path for change in command.apply()] == ["made"]
        command.discard()
    assert sorted(path.name for path in project.iterdir()) == [".git", "made"]


@pytest.mark.thorough
def test_a_batch_and_a_client_work_over_ssh(claude, agent_script, project, ssh_place, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("word-amber")
    agent_script.add(lambda request: run("cat " + re.findall(r"/\S+/attached-\w+/notes.txt", request.text)[-1]))
    options = {"working_dir": project, "place": ssh_place}
    with Batch(claude, allow=["cat *"], **options) as batch:
        [outcome] = batch.map([Job("Read it", attachments=[notes])])
    assert outcome.unwrap().tool_calls[0].output == "word-amber"
    assert [one.id for one in Client(claude, **options).sessions()] == [outcome.result.session_id]
