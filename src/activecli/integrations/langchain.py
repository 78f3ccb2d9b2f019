"""A coding agent as a LangChain or LangGraph tool."""

from __future__ import annotations

from typing import Any, Unpack

from activecli._command.options import CommandOptions
from activecli.integrations._delegate import TASK, AgentLike, Delegate, TaskFailed
from activecli.integrations._extras import needs

with needs("langchain-core"):
    from langchain_core.tools import BaseTool, StructuredTool, ToolException
    from pydantic import BaseModel, Field

__all__ = ["coding_agent"]


class _Arguments(BaseModel):
    task: str = Field(description=TASK)


def coding_agent(
    agent: AgentLike,
    *,
    name: str = "coding_agent",
    description: str | None = None,
    output: Any = None,
    **options: Unpack[CommandOptions],
) -> BaseTool:
    """A tool for `bind_tools()`, `ToolNode` and agents. Cancelling `ainvoke()` interrupts the turn.

    The tool message's `artifact` is `Result.to_dict()`.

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

    def call(task: str) -> tuple[str, dict[str, Any]]:
        try:
            result = delegate.run(task)
        except TaskFailed as failure:
            raise ToolException(str(failure)) from failure
        return delegate.report(result), result.to_dict()

    async def acall(task: str) -> tuple[str, dict[str, Any]]:
        try:
            result = await delegate.arun(task)
        except TaskFailed as failure:
            raise ToolException(str(failure)) from failure
        return delegate.report(result), result.to_dict()

    return StructuredTool(
        name=name,
        description=delegate.description,
        args_schema=_Arguments,
        func=call,
        coroutine=acall,
        response_format="content_and_artifact",
        handle_tool_error=True,
    )
