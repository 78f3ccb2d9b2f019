# Generated from tests/_async/test_claude_previews.py by build_sync.py. Do not edit.
"""A command before its first send: setters, previews and bad input. No CLI runs here."""

import base64
import json
import pickle
import re
import uuid

import pytest

from activecli import (
    Attachment,
    AttachmentError,
    Claude,
    CliNotFoundError,
    Command,
    DangerousNotAllowedError,
    Permissions,
    WorkingDirError,
)
from tests.support.agents import PNG

PROTOCOL = (
    "-p --output-format stream-json --input-format stream-json --verbose --include-partial-messages "
    "--permission-prompt-tool stdio"
)


@pytest.fixture
def absent(tmp_path):
    """A provider that cannot be spawned."""
    return Claude(binary=tmp_path / "no-such-claude")


@pytest.fixture
def command(absent, project):
    return Command.open(absent, working_dir=project)


def content(command):
    return json.loads(command.to_payload())["message"]["content"]


def test_argv_has_only_what_was_asked_for(command):
    base = [*PROTOCOL.split(), "--session-id", str(uuid.UUID(command.session_id))]
    assert command.to_argv() == base
    assert command.set_model("default").to_argv() == base
    command.set_model("opus").set_permissions("plan").set_message("never in argv")
    assert command.to_argv() == [*base, "--permission-mode", "plan", "--model", "opus"]
    assert command.set_model(None).set_permissions(None).to_argv() == base
    assert (command.pid, command.turn, command.history) == (None, None, [])


@pytest.mark.parametrize(
    ("mode", "flag"),
    [
        ("plan", "plan"),
        ("ask-before-edit", "default"),
        ("ask_before_edit", "default"),
        (Permissions.AUTO_EDIT, "acceptEdits"),
        ("auto", "auto"),
        ("dont-ask", "dontAsk"),
        ("bypass", "bypassPermissions"),
    ],
)
def test_each_mode_has_its_flag(command, monkeypatch, mode, flag):
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    command.permissions = mode
    assert isinstance(command.permissions, Permissions)
    assert command.to_argv()[-2:] == ["--permission-mode", flag]


def test_the_payload_is_one_line(command):
    command.message = 'two\nlines, "한글"'
    assert "\n" not in command.to_payload()
    assert json.loads(command.to_payload()) == {"type": "user", "message": {"role": "user", "content": command.message}}


def test_paths_go_above_the_message_and_images_after_it(command, project):
    (project / "notes.txt").touch()
    command.set_message("Look").set_attachments([project / "notes.txt", project])
    assert content(command) == f"{project / 'notes.txt'}\n{project}\n\nLook"

    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(PNG).decode()}
    command.set_attachment(Attachment(PNG, "image/png"))
    assert content(command) == [{"type": "text", "text": "Look"}, {"type": "image", "source": source}]
    assert content(command.set_message(None)) == [{"type": "image", "source": source}]


def test_inspect_lists_aligned_facts_and_no_secret(absent, project):
    provider = absent.replace(env={"ANTHROPIC_API_KEY": "sk-8675309"})
    command = Command.open(provider, working_dir=project, model="opus", permissions="plan").set_message("a\nb")
    rows = [re.fullmatch(r"([a-z]+(?: dir)?):? +(.*)", line) for line in command.inspect().splitlines()]

    facts = {row[1]: row[2] for row in rows}
    assert ", ".join(facts) == "provider, command, stdin, model, permissions, attachments, working dir, session"
    assert len({row.start(2) for row in rows}) == 1
    assert (facts["model"], facts["permissions"], facts["attachments"]) == ("opus", "plan", "0")
    assert (facts["working dir"], facts["session"]) == (str(project), f"{command.session_id} (not started)")
    assert "8675309" not in command.inspect() + repr(provider) + repr(command) + command.save()


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("message", 5, TypeError),
        ("model", 5, TypeError),
        ("permissions", "acceptEdits", ValueError),
        ("permissions", "bypass", DangerousNotAllowedError),
        ("provider", "clod", ValueError),
        ("provider", 5, TypeError),
        ("attachments", [5], TypeError),
    ],
)
def test_assignment_and_setter_refuse_alike_and_change_nothing(command, name, value, error):
    before = getattr(command, name)
    with pytest.raises(error) as assigned:
        setattr(command, name, value)
    with pytest.raises(error) as called:
        getattr(command, f"set_{name}")(value)
    assert str(assigned.value) == str(called.value)
    assert getattr(command, name) == before


@pytest.mark.parametrize("option", ["timeout", "idle_timeout", "max_turns"])
def test_a_negative_limit_is_refused_by_name(absent, option):
    with pytest.raises(ValueError, match=option):
        Command.open(absent, **{option: -1})


def test_a_provider_is_a_plain_value():
    assert Command.open("claude").provider == Command.open(Claude).provider == Claude()
    provider = Claude(env={"A": "1"}, effort="high", allowed_tools=["Read"])
    assert {provider, pickle.loads(pickle.dumps(provider)), Claude()} == {provider, Claude()}
    with pytest.raises(AttributeError):
        provider.binary = "other"


def test_the_working_directory_is_fixed_at_open(absent, project, monkeypatch):
    monkeypatch.chdir(project.parent)
    command = Command.open(absent, working_dir=project.name)
    monkeypatch.chdir(project)
    assert f" {project}\n" in command.inspect()


@pytest.mark.parametrize("message", [None, "", " \n"])
def test_sending_nothing_is_refused(command, message):
    with pytest.raises(ValueError, match="message"):
        command.send(message)


def test_a_missing_binary_is_named_and_the_message_is_kept(command, project):
    command.set_message("keep me").set_attachment(project)
    with pytest.raises(CliNotFoundError, match="no-such-claude"):
        command.send()
    assert (command.message, len(command.attachments)) == ("keep me", 1)


def test_a_missing_directory_is_named(claude, project):
    with pytest.raises(WorkingDirError, match="nowhere"):
        Command.open(claude, working_dir=project / "nowhere").send("hi")


def test_bypass_is_checked_again_at_spawn(open_claude, monkeypatch):
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    command = open_claude(permissions="bypass")
    monkeypatch.delenv("ACTIVECLI_ALLOW_DANGEROUS")
    with pytest.raises(DangerousNotAllowedError, match="ACTIVECLI_ALLOW_DANGEROUS"):
        command.send("hi")


@pytest.mark.parametrize(
    ("data", "cause"),
    [(None, "photo.png"), (b"not an image", "photo.png"), (PNG.ljust((10 << 20) + 1), "10 MiB")],
    ids=["missing", "corrupt", "huge"],
)
def test_a_bad_attachment_is_refused_before_anything_runs(command, project, data, cause):
    if data:
        (project / "photo.png").write_bytes(data)
    with pytest.raises(AttachmentError, match=cause):
        command.send("look", attachments=[project / "photo.png"])
