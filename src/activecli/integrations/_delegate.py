"""What the framework tools share: taking one task to a coding agent, and what the calling model is told of it."""

from __future__ import annotations

import asyncio
import re
import threading
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from contextvars import copy_context
from typing import Any, TypeAlias

from activecli import _checks, _wire
from activecli._async.command.command import AsyncCommand
from activecli._async.pool.pool import AsyncPool
from activecli._command.reuse import listed, reusable
from activecli._sync.command.command import Command
from activecli._sync.command.turn import Turn
from activecli._sync.pool.pool import Pool
from activecli.errors import (
    ActiveCliError,
    AuthError,
    CliExitedError,
    DeadlineError,
    OutputLimitError,
    StructuredOutputError,
    TurnFailedError,
    TurnInFlightError,
)
from activecli.provider import ProviderLike
from activecli.results import Result

AgentLike: TypeAlias = ProviderLike | Command | AsyncCommand | Pool | AsyncPool

TASK = "What to do, with all the context that it needs. The agent cannot see this conversation."

_ABOUT = "Give a task to a coding agent that works in the project's folder, and get its report."
_FRESH = "Each call starts afresh: it remembers no earlier task."
_CONTINUED = "It remembers its earlier tasks."
# Another task may succeed after these. The rest, such as a spent budget, are for the program to deal with.
_OF_THE_TASK = TurnFailedError, DeadlineError, StructuredOutputError, OutputLimitError, CliExitedError
_QUEUE_POLL = 0.1


class TaskFailed(Exception):
    """The message is for the calling model."""


class Delegate:
    def __init__(
        self, agent: AgentLike, name: str, description: str | None, output: Any, options: Mapping[str, Any]
    ) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", _checks.instance("name", name, str)):
            raise ValueError(f"name must be 1 to 64 letters, digits, '_' or '-', not {name!r}")
        self._agent, self._output, self._options = agent, output, dict(options)
        if isinstance(agent, Command | AsyncCommand):
            if options:
                raise TypeError(f"{', '.join(options)} cannot go with a command that is open: pass it to open()")
            sample, memory = agent, _CONTINUED
        else:
            if options.get("worktree"):
                raise ValueError(
                    "worktree would leave each call's changes in a copy that nobody applies: "
                    "pass a command that you opened with worktree=True, and call its apply() or discard()"
                )
            if isinstance(agent, Pool | AsyncPool):
                self._options = listed(options)
                self._output = agent._policy.output if output is None else output
                sample = Command.open(agent.provider, **reusable(agent._merged(self._options)))
            else:
                self._options = reusable(options)
                sample = Command.open(agent, **self._options)
            memory = _FRESH
        sample._try_out(self._output)
        self.description = _checks.instance("description", description or f"{_ABOUT} {memory}", str)

    def run(self, task: str) -> Result[Any]:
        return self._run(task, _Stop())

    async def arun(self, task: str) -> Result[Any]:
        agent = self._agent
        if isinstance(agent, Command | Pool):
            return await self._run_on_thread(task)
        _check(task)
        shared = isinstance(agent, AsyncCommand)
        if isinstance(agent, AsyncPool):
            command = agent.open(**self._options)
        else:
            command = agent if isinstance(agent, AsyncCommand) else AsyncCommand.open(agent, **self._options)
        try:
            async with nullcontext() if shared else command:
                while True:
                    try:
                        return _completed(await command.ask(task, output=self._output))
                    except TurnInFlightError:
                        await command.wait_idle()
        except ActiveCliError as error:
            _blame_task(error)
            raise

    def _run(self, task: str, stop: _Stop) -> Result[Any]:
        agent = self._agent
        if isinstance(agent, AsyncCommand | AsyncPool):
            kind = "Pool" if isinstance(agent, AsyncPool) else "Command"
            raise TypeError(f"a tool made from an Async{kind} cannot block: use ainvoke(), or make it from a {kind}")
        _check(task)
        if isinstance(agent, Pool):
            command = agent.open(**self._options)
        else:
            command = agent if isinstance(agent, Command) else Command.open(agent, **self._options)
        try:
            with nullcontext() if command is agent else command:
                while not stop.wanted.is_set():
                    try:
                        turn = stop.turn = command.send(task, output=self._output)
                    except TurnInFlightError:
                        command.wait_idle(_QUEUE_POLL)
                        continue
                    with turn:
                        if not stop.wanted.is_set():
                            return _completed(turn.result())
        except ActiveCliError as error:
            _blame_task(error)
            raise
        raise TaskFailed("The task was cancelled.")

    async def _run_on_thread(self, task: str) -> Result[Any]:
        stop = _Stop()
        work = asyncio.get_running_loop().run_in_executor(None, copy_context().run, self._run, task, stop)
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            work.add_done_callback(lambda done: done.exception())
            stop.ask()
            with suppress(Exception):
                await asyncio.shield(work)
            raise

    def report(self, result: Result[Any]) -> str:
        """The answer, with what was refused: an agent's own words do not always say."""
        if self._output is not None:
            return _wire.dumps(result.output).decode()
        parts = [result.text or "The agent finished and said nothing."]
        if result.plan and result.plan not in result.text:
            parts.append(f"Its plan:\n{result.plan}")
        if result.denials:
            calls = (f"- {call.name} {call.command or ' '.join(call.paths)}".rstrip() for call in result.denials)
            parts.append("\n".join(["These calls were refused, and did not run:", *calls]))
        return "\n\n".join(parts)


class _Stop:
    """Lets a loop end a blocking call without waiting. Each side writes before it reads, so one of them acts."""

    def __init__(self) -> None:
        self.wanted = threading.Event()
        self.turn: Turn[Any] | None = None

    def ask(self) -> None:
        self.wanted.set()
        if (turn := self.turn) is not None and not turn.done:
            threading.Thread(target=turn.interrupt, name="activecli-interrupt", daemon=True).start()


def _check(task: str) -> None:
    if not task.strip():
        raise TaskFailed("The task is blank. Say what the agent should do.")


def _completed(result: Result[Any]) -> Result[Any]:
    if result.status == "interrupted":
        raise TaskFailed(f"The agent was interrupted, and its work may be half done. {result.text}".rstrip())
    return result


def _blame_task(error: ActiveCliError) -> None:
    if isinstance(error, _OF_THE_TASK) and not isinstance(error, AuthError):
        acted = " Its work may be half done." if error.result and error.result.tool_calls else ""
        raise TaskFailed(f"The agent failed with {type(error).__name__}: {error.args[0]}{acted}") from error
