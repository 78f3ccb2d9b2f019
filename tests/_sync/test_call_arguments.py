# Generated from tests/_async/test_call_arguments.py by build_sync.py. Do not edit.
"""What one call or one loaded copy was given never reaches another."""

import pytest

from activecli import AttachmentError, CliExitedError, ClosedError, Command, TurnInFlightError
from tests.support.fakes import do
from tests.support.twins import Tools


@pytest.fixture
def secret(project):
    path = project / "secret.txt"
    path.write_text("private")
    return path


def test_an_attachment_that_cannot_be_sent_does_not_fail_the_next_message(fake, project):
    with Command.open(fake.provider()) as command:
        with pytest.raises(AttachmentError):
            command.ask("first", attachments=[project / "missing.png"])
        assert command.attachments == []
        command.ask("second")
    assert fake.prompts == ["second"]


@pytest.mark.parametrize("how", ["argument", "assigned"])
def test_the_attachments_of_a_failed_call_go_with_no_other_message(fake, secret, how):
    fake.launch(do.exit(1))
    with Command.open(fake.provider()) as command:
        with pytest.raises(CliExitedError):
            command.ask("first", attachments=[secret])
        (command.ask("second") if how == "argument" else command.set_message("second").ask())
        with pytest.raises(ValueError, match="nothing to send"):
            command.ask()
    assert fake.prompts == ["second"]


def test_a_send_with_no_arguments_tries_the_whole_failed_message_again(fake, secret):
    fake.launch(do.exit(1))
    with Command.open(fake.provider()) as command:
        with pytest.raises(CliExitedError):
            command.ask("first", attachments=[secret])
        command.ask()
    assert fake.prompts == [f"{secret}\n\nfirst"]


def test_a_call_that_is_interrupted_while_the_cli_starts_leaves_nothing_for_another_caller(fake, secret):
    fake.launch(do.mark(), do.gate())
    with Command.open(fake.provider()) as command:

        def other():
            Tools.until(fake.reached)
            with pytest.raises(TurnInFlightError):
                command.ask("refused", attachments=[secret])
            command.interrupt()
            fake.release()
            return command.ask("second")

        first, second = Tools.gather(lambda: command.ask("first", attachments=[secret]), other)
    assert (first.status, second.text, fake.prompts) == ("interrupted", "echo: second", ["second"])


def test_a_call_on_a_closed_command_leaves_nothing(fake, secret):
    command = Command.open(fake.provider())
    command.close()
    with pytest.raises(ClosedError):
        command.ask("first", attachments=[secret])
    assert (command.message, command.attachments) == (None, [])


def test_copies_of_a_conversation_saved_before_its_first_turn_are_separate(claude, agent_script, project):
    original = Command.open(claude, working_dir=project)
    state = original.save()
    copies = [Command.load(state, claude), Command.load(state, claude), original]
    for index, command in enumerate(copies):
        with command:
            command.ask(f"secret-{index}")
    assert len({command.session_id for command in copies}) == 3
    assert [request.transcript.count("secret-") for request in agent_script.requests] == [1, 1, 1]
