"""The job that owns the process of one subcommand.

Every way of ending it goes through `shut_down`, unless no loop is left to wait on: then `abandon` kills the tree.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from math import inf
from time import monotonic
from typing import Generic, TypeVar

from activecli._async.process import serve, shut_down
from activecli._client.base import ClientBase
from activecli._host.child import Stdin
from activecli._runtime import AsyncRuntime
from activecli._runtime.base import Signal
from activecli.adapter import Setup
from activecli.errors import ActiveCliError, DeadlineError, OutputLimitError, RunCancelledError
from activecli.provider import Provider
from activecli.subcommand import CommandOutput, Subcommand

_log = logging.getLogger("activecli")

_T = TypeVar("_T")


class AsyncRun(Generic[_T]):
    """`stop` and `write` are safe from any thread. With `converse`, stdin stays open and output notifies `wake`."""

    def __init__(self, client: ClientBase, command: Subcommand[_T], *, converse: bool = False) -> None:
        self.command = command
        self.label = client._label(command)
        self.wake = Signal(reentrant=True)
        self.stdout, self.stderr = bytearray(), bytearray()
        self.done = False
        self._client = client
        self._converse = converse
        self._backend = AsyncRuntime.current()
        self._began = False
        self._error: BaseException | None = None
        data = command.to_stdin()
        self._outbox = [] if data is None else [data]
        stdin: Stdin = "terminal" if command.needs_terminal() else "pipe" if converse or self._outbox else "null"
        # A provider's `args` are flags of a turn, which a subcommand would refuse.
        provider = client.provider.replace(args=()) if client.provider.args else client.provider
        self._hands_over = command._hands_over and client.place is None
        if self._hands_over:
            provider = provider.replace(keep_daemons=True)
        on_stdout, on_stderr = partial(self._take, "stdout", self.stdout), partial(self._take, "stderr", self.stderr)
        self._deadline = inf
        self._machine = client._machine(self._gives_up)
        self.child = self._machine.child(provider, on_stdout, self.wake.notify, on_stderr=on_stderr, stdin=stdin)
        self.child.hidden += command.secrets()

    def start(self) -> None:
        self._backend.spawn(self._run, self._exited)

    def write(self, data: bytes) -> None:
        self._outbox.append(data)
        self.wake.notify()

    def stop(self, error: BaseException | None = None) -> None:
        """Ask for the end. The first reason stands, however the CLI then exits."""
        if self._error is None and not self.done:
            self._error = error or RunCancelledError(f"`{self.label}` was cancelled.")
            self.wake.notify()

    async def wait(self, until: Callable[[], object] = bool, deadline: float | None = None) -> bool:
        """Wait for the end, or for a condition."""
        self._notice_dead_loop()
        return await AsyncRuntime.current().wait(self.wake, lambda: self.done or until(), deadline)

    async def end(self) -> None:
        """Stop, and wait until the tree is gone, even in a task that is being cancelled."""
        self.stop()
        self._notice_dead_loop()
        if not self.done:  # A job that has not begun will see the stop, and start nothing.
            await AsyncRuntime.current().wait(self.wake, lambda: self.done or not self._began, shield=True)

    def abandon(self) -> None:
        self.stop()
        self.child.kill()

    def result(self) -> _T:
        child = self.child
        try:
            if self._error is not None:
                raise self._error
            if child.failure is not None:
                raise child.failure
            assert child.exit_code is not None
            stdout, stderr = self.stdout.decode(errors="replace"), self.stderr.decode(errors="replace")
            return self._client._read(self.command, CommandOutput(stdout, stderr, child.exit_code), child.hidden)
        except ActiveCliError as error:
            error._fill(provider=child.provider.name, binary=child.program)
            raise

    def _notice_dead_loop(self) -> None:
        if not self.done and not self._backend.running:
            self.abandon()
            self.done = True

    def _take(self, stream: str, kept: bytearray, chunk: bytes) -> None:
        if self._error is not None:
            return
        limit = self._client.output_limit
        if limit is not None and len(kept) + len(chunk) > limit:
            # Not the output itself: that of `mcp get`, for one, holds the values of variables.
            _log.warning("%s wrote more than %d bytes to %s, which are dropped", self.label, limit, stream)
            message = f"`{self.label}` wrote more than {limit} bytes to {stream}. Raise the client's output_limit."
            self.stop(OutputLimitError(message, stream=stream, limit_bytes=limit, option="output_limit"))
            return
        kept += chunk
        if self._converse:
            self.wake.notify()

    async def _run(self) -> None:
        self._began = True
        child, began = self.child, monotonic()
        try:
            try:
                if self._error is None:
                    await self._follow()
            except Exception as error:
                self.stop(error)
            await shut_down(self._backend, child, self.wake)
        except Exception as error:
            self.stop(error)
        else:
            self.done = True
            where, elapsed = self._client.working_dir, monotonic() - began
            _log.debug("%s in %s ended with status %s after %.2f s", self.label, where, child.exit_code, elapsed)

    async def _follow(self) -> None:
        client, child = self._client, self.child
        provider, seconds = child.provider, client.timeout
        deadline = None if seconds is None else monotonic() + seconds
        self._deadline = deadline or inf
        try:
            await self._backend.offload(self._spawn)
        except RunCancelledError:  # The way to a place took too long, or the run has been stopped.
            self._time_out()
        if child.pid is None:
            self.stop()
        else:
            provider._announce(child.pid, child.pgid)
        while not child.exited and self._error is None:
            while self._outbox:
                child.write(self._outbox.pop(0))
            if child.stdin == "pipe" and not self._converse:
                child.finish_stdin()
            if not await serve(self._backend, child, self.wake, self._is_wanted, deadline):
                self._time_out()
        if self._hands_over and child.exited:
            child.let_go()

    def _time_out(self) -> None:
        if (seconds := self._client.timeout) is not None:
            message = f"`{self.label}` did not finish within {seconds:g} s. Raise the client's timeout."
            self.stop(DeadlineError(message, seconds=seconds, option="timeout"))

    def _gives_up(self) -> bool:
        return self._error is not None or monotonic() > self._deadline

    def _with_version(self, provider: Provider, setup: Setup, environ: Mapping[str, str]) -> Setup:
        from activecli._stored.installed import with_version

        return with_version(provider, setup, environ, self._gives_up)

    def _spawn(self) -> None:
        client = self._client
        with closing(self._machine) as machine:
            environ = machine.environment(self.child.provider)
            launch = client._launch(self.command, machine, environ, self._with_version)
            client._log_notices(launch)
            self.child.spawn(launch, environ, machine.expanded(client.working_dir))

    def _is_wanted(self) -> object:
        return self.child.exited or self._error is not None or self._outbox

    def _exited(self) -> None:
        self.stop()  # It counts only if the loop was torn down under the job.
        try:
            self._backend.release()
            self.child.close()
        finally:
            self.done = True
            self.wake.notify()
