# Generated from src/activecli/_async/command/connector.py by build_sync.py. Do not edit.
"""Provides a process that is ready for a spec: the live one if it will do, or else a new one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic

from msgspec.structs import replace

from activecli._command import placed, trust
from activecli._command.spec import TurnSpec
from activecli._command.state import CommandState
from activecli._command.turn import StopRequest
from activecli._runtime import Backend
from activecli._sync.command.connection import Connection
from activecli._sync.command.sessions import SessionSetup
from activecli.adapter import Launch, SessionTaken, Setup, StartAgain
from activecli.errors import ActiveCliError, CommandFailedError, ResumeError, RunCancelledError, UnsupportedError
from activecli.permissions import _checked
from activecli.provider import Provider

_MOST_STARTS = 3
_LOOK_AGAIN = 0.1


class Connector:
    """Holds a command's one connection, and replaces it when it will not do. Only the driver uses a connector."""

    def __init__(self, state: CommandState, backend: Backend, dispatch: Callable[[], object]) -> None:
        self.current: Connection | None = None
        self._state, self._backend, self._dispatch = state, backend, dispatch
        self._due = inf  # When the present call of `connect` gives up.

    def connect(self, spec: TurnSpec, stop: StopRequest, due: float = inf) -> Connection | None:
        """A process that can take the spec's prompt, or `None` if a stop was asked for first, or `due` has passed."""
        self._due = due
        if self._is_outdated() or not self._reconfigure(spec, stop):
            self.stop_process()
            self._start(spec, stop)
            # A rewind that came during the start is left to the next process.
            if self.current is not None and self.current.session is self._state.transcript.session(spec.provider):
                self._state.transcript.note_ready(spec.provider)
                self._state.transcript.confirm(spec.provider, self.current.adapter.has_stored())
        connection = self.current
        if connection is not None and connection.registered != connection.session_id:
            self._backend.offload(connection.register)
        return connection

    def stop_process(self) -> BaseException | None:
        """End the process, if there is one. If it was lost, and not told to stop, return why."""
        error = None if self.current is None else self.current.stop()
        self.current = None
        return error

    def _is_outdated(self) -> bool:
        """Whether the process was started ahead, and what it read then has changed since."""
        state, status, connection = self._state, self._state.status, self.current
        if (then := status.surroundings) is None or connection is None or not connection.usable:
            return False
        if state.inbox.turn is not None:
            status.surroundings = None
        try:
            return then != self._backend.offload(partial(self._surroundings, connection.provider))
        except (ActiveCliError, OSError):  # A new start says what is wrong.
            return True

    def _surroundings(self, provider: Provider) -> bytes:
        from activecli._command import surroundings

        return surroundings.digest(self._state, provider)

    def _gives_up(self, stop: StopRequest) -> bool:
        return stop.wanted or self._state.stopping or monotonic() >= self._due

    def _reconfigure(self, spec: TurnSpec, stop: StopRequest) -> bool:
        """Move the live process to the spec. False if there is none that can be."""
        state, connection = self._state, self.current
        if connection is None:
            return False
        connection.child.poll()
        if not connection.usable or connection.provider != spec.provider:
            return False
        session = state.transcript.session(spec.provider)
        if session is not connection.session or session.unconfirmed:  # Only the stored session shows what it has kept.
            return False
        adapter = connection.adapter
        trust.check_mode(spec.setup.permissions or adapter.launch.own_mode, state.status.missing_guards)
        if not adapter.configure(state.in_session(spec.provider, spec.setup)):
            return False
        connection.router.spec = spec
        if not adapter.ready:
            limit = monotonic() + min(spec.provider.startup_timeout, spec.timeout or inf)
            connection.pump(lambda: adapter.ready or stop.wanted, min(limit, self._due))
        return adapter.ready and not connection.lost

    def _start(self, spec: TurnSpec, stop: StopRequest) -> None:
        """Spawn a process, and another if the first shows how a start would succeed."""
        state, starts = self._state, 0
        sessions = SessionSetup(state, self._backend, spec, partial(self._gives_up, stop))
        try:
            sessions.prepare()
            while not self._gives_up(stop):
                try:
                    return self._spawn(spec, stop)
                except StartAgain as error:
                    if (starts := starts + 1) >= _MOST_STARTS:
                        raise UnsupportedError(error.args[0], stderr=error.stderr) from None
                    spec = replace(spec, setup=replace(spec.setup, learned=error.learned))
                except RunCancelledError:  # A place has given up its start.
                    if not (stop.wanted or state.stopping):
                        raise
                except (SessionTaken, ResumeError) as error:
                    if not sessions.recover(error):
                        raise
        finally:
            for notice in sessions.notices:
                (state.policy.notice_log.write if self.current is None else self.current.router.notice)(notice)
        return None

    def _spawn(self, spec: TurnSpec, stop: StopRequest) -> None:
        """Start one process. Unless it gets ready and is new enough, it is ended again."""
        state, provider = self._state, spec.provider
        _checked(spec.setup.permissions)
        if state.transcript.session(provider).stage != "new" and not provider.capabilities.resume:
            state.transcript.begin_again(provider)
        session, setup = state.transcript.session(provider), state.in_session(provider, spec.setup)
        state.status.surroundings = None
        if state.policy.starts_ahead and state.inbox.starts and not state.transcript.turns:
            state.status.surroundings = self._backend.offload(partial(self._surroundings, provider))
            setup = replace(setup, ahead=any(each.ahead and each.stop is stop for each in list(state.inbox.starts)))
        setup, environ, launch = self._backend.offload(partial(self._plan_launch, provider, setup, stop))
        connection = self.current = Connection(state, self._backend, self._dispatch, spec, setup, environ)
        adapter, connection.session = connection.adapter, session
        try:
            connection.spawn(launch)
            limit = min(monotonic() + provider.startup_timeout, self._due)
            connection.pump(lambda: adapter.ready or stop.wanted, limit)
            ready = adapter.ready and connection.faults.broken is None
            if ready and self._check_version(connection, stop):
                return
        except Exception:
            self.stop_process()
            raise
        unwanted = self._gives_up(stop) or connection.child.pid is None
        error = self.stop_process()
        if not unwanted:
            with suppress(CommandFailedError):  # then it is broken, and the start's own error says more
                self._check_version(connection, stop)
            raise error or connection.faults.slow_start()

    def _plan_launch(self, provider: Provider, setup: Setup, stop: StopRequest) -> tuple[Setup, dict[str, str], Launch]:
        """This blocks: it looks for install folders, and a provider may read its CLI's configuration."""
        machine = self._state.machine(provider)
        with machine.reliably(), machine.at_a_glance(machine.expanded(setup.working_dir)):
            setup = machine.settled(setup)
            environ = self._state.workspace.environment(machine.environment(provider), provider.env)
            if (place := self._state.options.place) is not None:
                from activecli._places import needs

                servers, is_remote = placed.servers(provider, setup.mcp_servers), placed.is_remote(place)
                needs.check(machine, provider, setup.working_dir, environ, servers, is_remote=is_remote)
            if provider.versioned_packages:
                from activecli._stored.installed import with_version

                setup = with_version(provider, setup, environ, partial(self._gives_up, stop))
            return setup, environ, provider.launch(setup, environ)

    def _check_version(self, connection: Connection, stop: StopRequest) -> bool:
        """Run `--version` for a CLI that seems old and named none, and raise if it is. False after a stop."""
        adapter, provider = connection.adapter, connection.provider
        if not adapter.may_be_old or adapter.version is not None or provider.oldest is None:
            return True
        from activecli._client.base import ClientBase
        from activecli._sync.run import Run
        from activecli.toolkit import VersionCommand

        folder, place = adapter.setup.working_dir, self._state.options.place
        client = ClientBase(provider, working_dir=folder, timeout=provider.startup_timeout, place=place)
        run = Run(client, VersionCommand())
        try:
            run.start()
            while not run.wait(deadline=monotonic() + _LOOK_AGAIN):
                if self._gives_up(stop):
                    run.end()
                    return False
        except BaseException:
            run.abandon()
            raise
        adapter.version = str(run.result())
        if too_old := connection.faults.too_old():
            raise too_old
        return True
