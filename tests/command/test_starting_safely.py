"""What the engine makes of a provider's findings: notices, parts of a project that were left out, and old versions."""

import logging
import os
import subprocess

import pytest

from activecli import Client, Command, NoticeEvent, PlanEvent, UnsupportedError, VersionMismatchError
from activecli._files import DISK
from activecli._providers.project import in_main_checkout
from activecli.adapter import LeftOut
from tests.support.agents import of_type
from tests.support.puppet import puppet, steps_taken

GUARD, SERVER = LeftOut("the hook", guards=True), LeftOut("the server")


def test_notices_from_a_start_ahead_of_need_come_with_the_first_turn(tmp_path, caplog):
    provider = puppet(tmp_path, left_out=[GUARD, SERVER], warnings=["key hunter2-hunter2 \x1b[2J"])
    with Command.open(provider.replace(env={**provider.env, "API_KEY": "hunter2-hunter2"})) as command:
        command.start()
        first, second = (list(command.send("last")) for _ in range(2))
    left_out, warning = of_type(NoticeEvent, first)
    assert "without the hook and the server" in left_out.text
    assert "trust_project=True" in left_out.text
    assert warning.to_dict().items() >= {"type": "notice", "level": "warning", "text": "key *** \x1b[2J"}.items()
    assert caplog.messages == [left_out.text, r"key *** \x1b[2J"]
    assert of_type(NoticeEvent, second) == []
    assert first[-1].result.text == "the answer"


def test_what_the_user_chose_to_leave_out_is_no_warning(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    with Command.open(puppet(tmp_path, left_out=[SERVER]), trust_project=False) as command:
        [notice] = of_type(NoticeEvent, command.send("last"))
    assert (notice.level, [record.levelname for record in caplog.records]) == ("info", ["INFO"])


@pytest.mark.parametrize("mode", ["auto-edit", "auto", "bypass"])
def test_a_mode_that_acts_unasked_needs_a_decision_about_a_hook_that_can_block(tmp_path, mode, monkeypatch):
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    provider = puppet(tmp_path, left_out=[GUARD, SERVER])
    with Command.open(provider, permissions=mode) as command:
        with pytest.raises(UnsupportedError, match=r"without the hook, .* trust_project=False"):
            command.ask("last")
        assert command.pid is None
        command.set_permissions("ask-before-edit").ask("last")
        with pytest.raises(UnsupportedError, match="trust_project=True"):
            command.set_permissions(mode).ask("last")
    assert steps_taken(tmp_path) == 1
    for other, trust in (provider, True), (provider, False), (puppet(tmp_path, left_out=[SERVER]), None):
        with Command.open(other, permissions=mode, trust_project=trust) as command:
            assert command.ask("last").text == "the answer"


def test_approving_a_plan_is_no_way_round_that(tmp_path):
    with Command.open(puppet(tmp_path, left_out=[GUARD]), permissions="plan") as command:
        for event in command.send("plan last"):
            if isinstance(event, PlanEvent):
                with pytest.raises(UnsupportedError, match="the hook"):
                    event.approve("auto-edit")
                assert event.approve()
        assert command.permissions == "ask-before-edit"


@pytest.mark.parametrize("how", [{"version": "2.4.10"}, {"version": None, "says": "2.4.10 (Puppet)"}])
def test_an_old_cli_is_refused_before_the_prompt(tmp_path, how):
    with Command.open(puppet(tmp_path, **how)) as command:
        with pytest.raises(VersionMismatchError, match="`get puppet`") as caught:
            command.ask("last")
        assert (caught.value.found, caught.value.minimum, command.pid) == ("2.4.10", "2.5.0", None)
    assert steps_taken(tmp_path) == 0


@pytest.mark.parametrize(
    "how", [{"version": "2.5.0"}, {"version": "2.10.0-beta.1"}, {"version": None, "says": "10.0.0"}]
)
def test_a_cli_that_is_new_enough_is_used(tmp_path, how):
    with Command.open(puppet(tmp_path, **how)) as command:
        assert command.ask("last").text == "the answer"


@pytest.mark.parametrize("value", ["no", 0, 1])
def test_trust_is_true_false_or_none(value):
    for make in Command.open, Client:
        with pytest.raises(TypeError, match="trust_project"):
            make("claude", trust_project=value)


def test_a_worktree_stands_for_its_repository_and_a_forged_one_does_not(project, tmp_path):
    git = ["git", "-C", project, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in ["init", "-q"], ["commit", "-qm", "first", "--allow-empty"], ["worktree", "add", "-q", "../tree"]:
        subprocess.run([*git, *words], check=True)
    tree, forged, linked, piped = (project.parent / name for name in ("tree", "forged", "linked", "piped"))
    for folder in tree / "sub", forged, linked, piped:
        folder.mkdir()
    (forged / ".git").write_bytes((tree / ".git").read_bytes())
    (linked / ".git").symlink_to(tree / ".git")
    os.mkfifo(piped / ".git")
    assert in_main_checkout(DISK, tree / "sub") == project / "sub"
    folders = [project, forged, linked, piped]
    assert [in_main_checkout(DISK, each) for each in folders] == folders


def test_a_new_process_that_cannot_be_told_every_turn_brings_a_notice(tmp_path):
    with Command.open(puppet(tmp_path)) as command:
        for _ in range(5):
            command.ask("last " + "x" * 24_000)
        command.stop()
        [notice] = of_type(NoticeEvent, command.send("last"))
    assert "only the latest 4 of the turns" in notice.text
