# Generated from src/activecli/_async/command/driver.py by build_sync.py. Do not edit.
"""The job that reads a command's inbox. It alone, through its parts, touches the process and writes the status.

However it ends, it leaves no process, no unfinished turn and no unanswered caller.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import ExitStack
from threading import get_ident

from activecli._command.finish import finish, read_answer
from activecli._command.inbox import StartRequest
from activecli._command.state import CommandState
from activecli._runtime import Backend
from activecli._sync.command.attempts import Attempts
from activecli._sync.command.connector import Connector
from activecli.errors import ActiveCliError, CliExitedError

_log = logging.getLogger("activecli")


class Driver:
    """A driver lives while there is a process or work to do. `retired` is set, under the lock, when that is over."""

    def __init__(self, state: CommandState, backend: Backend, dispatch: Callable[[], object]) -> None:
        self.backend = backend
        self.retired = False
        self._state, self._dispatch = state, dispatch
        self._connector = Connector(state, backend, dispatch)
        self._cancel: Callable[[], object] = lambda: None

    def start(self) -> None:
        try:
            self._cancel = self.backend.spawn(self._run, self._exited)
        except BaseException as error:
            self.abandon(error if isinstance(error, Exception) else None)
            raise

    def kill_process(self) -> OSError | None:
        """Kill the CLI and change nothing else, which is safe in a finaliser. Return why, if the system refuses."""
        if (connection := self._connector.current) is None:
            return None
        connection.child.kill()
        return connection.child.survived

    def abandon(self, error: BaseException | None = None) -> None:
        """End everything without waiting. Once the driver's job has stopped, any thread may do this in its place."""
        state, connection = self._state, self._connector.current
        if error is None and state.inbox.shared_by_loops and not state.stopping:
            message = "The CLI was ended, as the event loop that started it has stopped. The next send() resumes."
            error = CliExitedError(message)
        with state.lock, ExitStack() as steps:  # Each step is taken, last first, whatever the others raise.
            if self.retired:
                return
            steps.callback(self._cancel)
            steps.callback(self._leave, error)
            if connection is not None:
                steps.callback(connection.resume)
            steps.callback(self._finish_turn, error)
            if connection is not None:
                connection.kill(error)

    def _finish_turn(self, error: BaseException | None) -> None:
        """Finish the user's turn with this error, or if the CLI had already ended it, as the CLI did."""
        if (turn := self._state.inbox.turn) is not None:
            if (ended := turn.attempt.ended) is not None:
                error = ended.error or read_answer(turn)
            finish(self._state, turn, error)

    def _leave(self, error: BaseException | None = None) -> None:
        """Answer the callers who still wait. Call it with the lock held."""
        inbox, status = self._state.inbox, self._state.status
        self.retired, status.thread, status.busy = True, None, False
        status.stops_done, inbox.interrupt_background = inbox.stops_wanted, False
        while inbox.starts:
            inbox.starts.pop().reply(error)
        self._state.changed.notify()

    def _exited(self) -> None:
        try:
            self.abandon()
        finally:
            self.backend.release()
            if (connection := self._connector.current) is not None:
                connection.child.close()

    def _run(self) -> None:
        with self._state.lock:
            if self.backend.runs_handlers_inline and not self.retired:
                self._state.status.thread = get_ident()
        try:
            while self._has_work():
                self._step()
                self._dispatch()
        except Exception as error:
            _log.exception("the driver failed")
            self.abandon(error)
        finally:
            self._exited()

    def _has_work(self) -> bool:
        inbox = self._state.inbox
        with self._state.lock:
            if not (self.retired or self._connector.current or inbox.turn or inbox.starts):
                self._leave()
            return not self.retired

    def _step(self) -> None:
        state, inbox, connector = self._state, self._state.inbox, self._connector
        connection = connector.current
        with state.lock:
            stopping, wanted, turn, starts = state.stopping, inbox.stops_wanted, inbox.turn, inbox.starts[:]
        if stopping:
            connector.stop_process()
            if turn is not None and (turn.stop.wanted or inbox.closing):
                finish(state, turn, None)
            for request in starts:
                self._reply(request, None)
            state.status.stops_done = wanted
            state.changed.notify()
        elif connection is not None and not connection.usable:
            connector.stop_process()
        elif turn is not None:
            Attempts(state, self.backend, self._dispatch, connector, turn).run()
        elif starts:
            self._start(starts[0])
        elif connection is not None:
            connection.pump(lambda: inbox.turn or inbox.starts)

    def _start(self, request: StartRequest) -> None:
        try:
            if self._state.status.agent_turn is None:  # else the process is at work, so it has started
                self._connector.connect(request.spec, request.stop)
        except Exception as error:
            if isinstance(error, ActiveCliError):
                error._fill(provider=request.spec.provider.name)
            self._reply(request, error)
        else:
            self._reply(request, None)

    def _reply(self, request: StartRequest, error: BaseException | None) -> None:
        self._state.inbox.starts.remove(request)
        request.reply(error)
