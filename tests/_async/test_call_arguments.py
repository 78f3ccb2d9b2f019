"""What one call or one loaded copy was given never reaches another."""

import pytest

from activecli import AsyncCommand, AttachmentError, CliExitedError, ClosedError, TurnInFlightError
from tests.support.fakes import do
from tests.support.twins import AsyncTools


@pytest.fixture
def secret(project):
    path = project / "secret.txt"
    path.write_text("private")
    return path


async def test_an_attachment_that_cannot_be_sent_does_not_fail_the_next_message(fake, project):
    async with AsyncCommand.open(fake.provider()) as command:
        with pytest.raises(AttachmentError):
            await command.ask("first", attachments=[project / "missing.png"])
        assert command.attachments == []
        await command.ask("second")
    assert fake.prompts == ["second"]


@pytest.mark.parametrize("how", ["argument", "assigned"])
async def test_the_attachments_of_a_failed_call_go_with_no_other_message(fake, secret, how):
    fake.launch(do.exit(1))
    async with AsyncCommand.open(fake.provider()) as command:
        with pytest.raises(CliExitedError):
            await command.ask("first", attachments=[secret])
        await (command.ask("second") if how == "argument" else command.set_message("second").ask())
        with pytest.raises(ValueError, match="nothing to send"):
            await command.ask()
    assert fake.prompts == ["second"]


async def test_a_send_with_no_arguments_tries_the_whole_failed_message_again(fake, secret):
    fake.launch(do.exit(1))
    async with AsyncCommand.open(fake.provider()) as command:
        with pytest.raises(CliExitedError):
            await command.ask("first", attachments=[secret])
        await command.ask()
    assert fake.prompts == [f"{secret}\n\nfirst"]


async def test_a_call_that_is_interrupted_while_the_cli_starts_leaves_nothing_for_another_caller(fake, secret):
    fake.launch(do.mark(), do.gate())
    async with AsyncCommand.open(fake.provider()) as command:

        async def other():
            await AsyncTools.until(fake.reached)
            with pytest.raises(TurnInFlightError):
                await command.ask("refused", attachments=[secret])
            await command.interrupt()
            fake.release()
            return await command.ask("second")

        first, second = await AsyncTools.gather(lambda: command.ask("first", attachments=[secret]), other)
    assert (first.status, second.text, fake.prompts) == ("interrupted", "echo: second", ["second"])


async def test_a_call_on_a_closed_command_leaves_nothing(fake, secret):
    command = AsyncCommand.open(fake.provider())
    await command.aclose()
    with pytest.raises(ClosedError):
        await command.ask("first", attachments=[secret])
    assert (command.message, command.attachments) == (None, [])


async def test_copies_of_a_conversation_saved_before_its_first_turn_are_separate(claude, agent_script, project):
    original = AsyncCommand.open(claude, working_dir=project)
    state = original.save()
    copies = [AsyncCommand.load(state, claude), AsyncCommand.load(state, claude), original]
    for index, command in enumerate(copies):
        async with command:
            await command.ask(f"secret-{index}")
    assert len({command.session_id for command in copies}) == 3
    assert [request.transcript.count("secret-") for request in agent_script.requests] == [1, 1, 1]
