"""A part of the shipped conformance suite, on each real CLI."""

from activecli import AsyncCommand
from activecli.testing import answer, tool
from activecli.testing._conformance._async.typed import *


async def test_the_stand_in_has_tools_and_typed_answers_and_reports_wrong_arguments(agent_script, project, caplog):
    def double(number: int) -> int:
        return 2 * number

    def unsendable() -> object:
        return object()

    steps = tool("double", number="x"), tool("unsendable"), tool("double", number=4), answer(8)
    agent_script.add(*steps)
    async with AsyncCommand.open(agent_script.provider(), working_dir=project, tools=[double, unsendable]) as command:
        result = await command.ask("double it", output=int)
    assert [call.is_error for call in result.tool_calls] == [True, True, False]
    assert "Expected `int`, got `str`, at $.number" in result.tool_calls[0].output
    assert (result.tool_calls[2].output, result.output) == ("8", 8)
    assert "wrong arguments" in caplog.text
