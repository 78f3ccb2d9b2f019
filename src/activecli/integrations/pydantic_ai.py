"""A coding agent as a pydantic-ai tool."""

from __future__ import annotations

from typing import Annotated, Any, Unpack

from activecli._command.options import CommandOptions
from activecli.integrations._delegate import TASK, AgentLike, Delegate, TaskFailed
from activecli.integrations._extras import needs

with needs("pydantic-ai-slim"):
    from pydantic import Field
    from pydantic_ai import Tool, ToolFailed, ToolReturn

__all__ = ["coding_agent"]


def coding_agent(
    agent: AgentLike,
    *,
    name: str = "coding_agent",
    description: str | None = None,
    output: Any = None,
    **options: Unpack[CommandOptions],
) -> Tool[Any]:
    """A tool for `Agent(tools=[...])`. Cancelling the run interrupts the turn.

    The tool return's `metadata` is `Result.to_dict()`.

    Args:
        agent: With a provider or a pool, each call is a new conversation. With a command, each call is its next turn.
        name: The tool's name, which the calling model sees.
        description: What the calling model is told about the tool, in place of the default.
        output: The type of a typed answer, which the calling model gets as JSON.
        **options: The options of each new conversation, except `resume` and `worktree`.

    Raises:
        UnsupportedError: The provider cannot honour an option.
    """
    delegate = Delegate(agent, name, description, output, options)

    async def call(task: Annotated[str, Field(description=TASK)]) -> ToolReturn:
        try:
            result = await delegate.arun(task)
        except TaskFailed as failure:
            raise ToolFailed(str(failure)) from failure
        return ToolReturn(delegate.report(result), metadata=result.to_dict())

    return Tool(call, takes_ctx=False, name=name, description=delegate.description)
