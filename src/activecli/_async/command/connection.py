"""One process of a command: it is spawned, read, paced, held to its limits and stopped. Only the driver uses it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from math import inf
from time import monotonic

from activecli._async.command.ports import Ports
from activecli._async.process import serve, shut_down
from activecli._command import trust
from activecli._command.finish import finish
from activecli._command.interrupts import Interrupter
from activecli._command.router import Router
from activecli._command.spec import TurnSpec
from activecli._command.state import CommandState
from activecli._command.turn import Phase, TurnState
from activecli._host.faults import Faults
from activecli._host.pacing import Pacer
from activecli._host.registry import CliRegistry
from activecli._host.wire_log import WireLog
from activecli._runtime import AsyncBackend
from activecli._runtime.refusals import naming_shortages
from activecli._secrets import secrets
from activecli._wire import Line, LineFramer, LineTooLong
from activecli.adapter import Fetch, Launch, Setup
from activecli.errors import OutputLimitError
from activecli.events import NoticeEvent

_HEARTBEAT = 0.5
"""Seconds between wake-ups while a time limit runs."""
_SUSPENDED = 1.5
"""Seconds by which a wake-up has to be late to show that the host was suspended, and not just busy."""
_TIME_TO_LEAVE = 0.5
"""Seconds that an idle CLI has to exit by itself once its stdin is closed."""


class AsyncConnection:
    """A process with its adapter and router. `dispatch` is called when there may be work for the user's handlers."""

    def __init__(
        self,
        state: CommandState,
        backend: AsyncBackend,
        dispatch: Callable[[], object],
        spec: TurnSpec,
        setup: Setup,
        environ: Mapping[str, str],
    ) -> None:
        machine, provider = state.machine(spec.provider), spec.provider
        self.provider = provider
        self.session = state.transcript.session(provider)
        """A rewind replaces it, after which the process will not do."""
        with naming_shortages():
            self.adapter = provider.adapter(setup, environ)
        self.adapter.is_watched = state.is_watched
        self.child = machine.child(provider, self._receive, state.inbox.poke, on_stderr=self._receive_stderr)
        self.faults = Faults(self.child, self.adapter)
        self.router = Router(state, spec, self.adapter, self.faults, self._fetch, self.child.survey)
        self.registered: str | None = None
        """The session under which the registry knows the process."""
        self._state, self._backend, self._dispatch, self._environ = state, backend, dispatch, environ
        self._interrupter = Interrupter(state, self.router, self.adapter, self.faults)
        self._ports = Ports(machine, state.inbox.poke)
        self._registry = CliRegistry()
        self._framer = LineFramer(provider.max_line_bytes)
        self._pacer = Pacer()
        self._wire = WireLog(self.child)
        self._hung_up = False
        self._steps_aside = not (machine.is_local or backend.runs_handlers_inline)
        """Whether the adapter's reads of files are round trips, which would hold up an event loop."""
        self._put_aside: list[Line] = []
        self._is_aside = False

    @property
    def lost(self) -> bool:
        """Whether the process has ended or failed without being told to."""
        child = self.child
        return self.faults.broken is not None or child.exited or not child.stdout_open or not child.stdin_open

    @property
    def usable(self) -> bool:
        return not (self.lost or self._interrupter.ignored)

    @property
    def session_id(self) -> str | None:
        return self._state.transcript.session(self.provider).id

    async def spawn(self, launch: Launch) -> None:
        """Start the process and its handshake."""
        status, provider, adapter, child = self._state.status, self.provider, self.adapter, self.child
        setup, adapter.launch = adapter.setup, launch
        status.missing_guards = trust.missing_guards(launch, setup.trust_project)
        trust.check_mode(setup.permissions or launch.own_mode, status.missing_guards)
        if adapter.wants_bridge:
            with naming_shortages():
                self._ports.open_bridge(adapter, provider.max_line_bytes)
        child.hidden += secrets(setup.mcp_servers, provider.options, adapter.bridge or {}, adapter.http_bridge or {})
        await self._backend.offload(partial(self._spawn_as_only_writer, launch))
        if child.pid is None:  # It was killed before it began.
            return
        status.pid, status.process = child.pid, (provider, adapter)
        status.spawned.add(provider.name)
        for notice in trust.launch_notices(launch, provider.name, setup.working_dir, setup.trust_project):
            self.router.notice(notice)
        provider._announce(child.pid, child.pgid)
        adapter.start()

    def _spawn_as_only_writer(self, launch: Launch) -> None:
        setup = self.adapter.setup
        if setup.resume and setup.session_id:
            self._registry._claim(self.provider.name, setup.session_id)
        self.child.spawn(launch, self._environ, setup.working_dir)
        self.register(claim=setup.resume)  # another host may have been starting one too

    def register(self, *, claim: bool = False) -> None:
        """Record the process with its session. With `claim`, raise if that has another writer. This blocks."""
        state, self.registered = self._state, self.session_id
        self._registry._record(self.child, self.registered, self.adapter.setup.working_dir, lambda: state.stopping)
        if claim and self.registered:
            self._registry._claim(self.provider.name, self.registered, self.child.pid)

    async def pump(self, until: Callable[[], object], deadline: float | None = None) -> bool:
        """Serve the process until a condition holds. False if the time passed, or the process has to go."""
        state, inbox = self._state, self._state.inbox
        while True:
            inbox.poked = False
            if self._steps_aside:
                await self._step_aside()
            times = self._service()
            if until():
                return True
            if state.stopping or not self.usable or (deadline is not None and monotonic() >= deadline):
                return False
            limit = min(times if deadline is None else [*times, deadline], default=None)
            if limit is not None:  # a time that is past must not make the wait look late
                limit = min(max(limit, now := monotonic()), now + _HEARTBEAT)
            if self._pacer.rest_until is None or not self.child.flushed:
                watches = self.child.watches() + self._ports.watches()
                await self._backend.wait(inbox.wake, lambda: inbox.poked, limit, watches=watches)
            else:
                await self._pace(limit or inf)
            if limit is not None and (late := monotonic() - limit) > _HEARTBEAT:
                self.child.read()  # before any limit is judged
                if late > _SUSPENDED:
                    self._interrupter.excuse(late)
                    self.router.delay_alarms(late)
                    deadline = deadline and deadline + late

    async def _pace(self, limit: float) -> None:
        """Read a dense stream on the pacer's timer, until it thins out or there is something else to do."""
        inbox = self._state.inbox
        while (rest := self._pacer.rest_until) is not None:
            poked = await self._backend.wait(inbox.wake, lambda: inbox.poked, min(rest, limit))
            self._pacer.rest_until = None
            self.child.read()
            if poked or rest >= limit:
                return

    async def _step_aside(self) -> None:
        """Give the adapter, on another thread, whatever may have it read files. Nothing else calls it meanwhile."""
        lines, self._put_aside, now = self._put_aside, [], monotonic()

        def work() -> None:
            try:
                if lines:
                    self._guarded(self._take, lines)
                self._guarded(self.router.ring_alarms, now)
                self._guarded(self._ports.deliver)
            finally:
                self._is_aside = False

        if lines or self._ports.has_news or any(when <= now for when, _ in self.router.alarms):
            self._is_aside = True
            await self._backend.offload(work)
            for turn in self.router.turns:  # The CLI was not read, so it has not been silent.
                turn.attempt.heard += monotonic() - now

    def _service(self) -> list[float]:
        """Do what callers have asked for and what is due. Return the times at which to be called again."""
        router, now = self.router, monotonic()
        if router.alarms and not self._steps_aside:
            self._guarded(router.ring_alarms, now)
        self._pass_notices()
        self._guarded(router.pass_answers)
        if not self._steps_aside:
            self._guarded(self._ports.deliver)
        self._guarded(router.calls.service, router.turn)
        times = self._interrupter.service(now)
        self._flush()
        if router.turn is not None and not router.turn.written and self.child.flushed:
            router.note_written(router.turn)
        return times + [when for when, _ in router.alarms]

    def _guarded(self, call: Callable[..., object], *arguments: object) -> None:
        """Make a call that runs the adapter's code. If that raises, the process has to go, and its turn fails."""
        try:
            call(*arguments)
        except Exception as error:
            self.faults.note_raised(error)
            self._state.inbox.poke()

    def _pass_notices(self) -> None:
        while self.child.notices:
            self.router.notice(NoticeEvent(text=self.child.notices.popleft()))

    def _receive(self, chunk: bytes) -> None:
        adapter, faults, state, turn = self.adapter, self.faults, self._state, self.router.owner
        if faults.broken is not None or self._hung_up:
            return
        before = adapter.ready, adapter.compacting
        try:
            lines = self._framer.feed(chunk)
            self._wire.lines("<", lines)
            if turn is not None:
                self._count(turn, len(chunk), len(lines))
            if self._pacer.note(monotonic(), len(chunk), len(lines)):
                state.inbox.poke()
            state.feed.replay.make_room(len(chunk))
            self._offer(lines)
            self._flush()
            if turn is not None and (turn.stop.errors or turn.attempt.aborted) and turn.phase is Phase.RUNNING:
                self._service()  # at once, as the CLI may be on its way to the next model call
        except LineTooLong as overflow:
            self._guarded(self._offer, overflow.before)
            limit = self.provider.max_line_bytes
            message = f"The CLI wrote a line of more than {limit:,} bytes. Raise the provider's max_line_bytes."
            faults.note_broken(OutputLimitError(message, stream="stdout", limit_bytes=limit, option="max_line_bytes"))
        except Exception as error:
            faults.note_raised(error)
        if faults.broken is not None or (adapter.ready, adapter.compacting) != before:
            state.inbox.poke()
        for turn in self.router.turns:
            turn.attempt.heard = monotonic()

    def _offer(self, lines: list[Line]) -> None:
        mark = self.adapter.delta_mark
        if self._steps_aside and (self._put_aside or not mark or b"".join(lines).count(mark) < len(lines)):
            self._put_aside += lines
            self._state.inbox.poke()
        else:
            self._take(lines)

    def _take(self, lines: list[Line]) -> None:
        self.adapter.receive(lines)
        if not self.faults.started and (too_old := self.faults.too_old()):
            raise too_old  # before its handshake goes any further

    def _receive_stderr(self, chunk: bytes) -> None:
        self._wire.stderr(chunk)
        if self.faults.broken is None and not self._hung_up:
            self._guarded(self.adapter.receive_stderr, chunk)
            if self.adapter.output:  # The next round of `pump` routes it.
                self._state.inbox.poke()

    def _count(self, turn: TurnState, size: int, lines: int) -> None:
        """Raise if the turn has brought more output than the policy allows."""
        policy, attempt = self._state.policy, turn.attempt
        attempt.bytes_read += size
        attempt.lines_read += lines
        if (limit := policy.max_turn_bytes) and attempt.bytes_read > limit:
            option = "output_limit" if policy.one_shot else "max_turn_bytes"
            message = f"The CLI wrote more than {limit:,} bytes in one turn. Raise {option} if it needs more."
            raise OutputLimitError(message, stream="stdout", limit_bytes=limit, option=option)
        if (limit := policy.max_turn_events) and attempt.lines_read > limit:
            message = f"The CLI wrote more than {limit:,} lines in one turn. Raise max_turn_events if it needs more."
            raise OutputLimitError(message, stream="stdout", option="max_turn_events")

    def _fetch(self, fetch: Fetch) -> None:
        try:
            if not self._hung_up:
                with naming_shortages():
                    self._ports.fetch(fetch, self.child)
        except OSError as error:  # The adapter would wait for ever for the response.
            self.faults.note_broken(error)
            self._state.inbox.poke()

    def _flush(self) -> None:
        """Route what the adapter has put out, and write what it has for the CLI."""
        outgoing = self.adapter.outgoing
        self.router.route()
        if outgoing:
            self._pacer.reset()
            self._wire.lines(">", outgoing)
            self.child.write(b"".join(outgoing))
            outgoing.clear()
        self._dispatch()

    def resume(self) -> None:
        """Route what followed the end of the user's turn, now that the turn's fate is decided."""
        held = self.router.held
        self.router.resume()
        if not held:
            return
        if self._hung_up:
            self.router.route()
            self.router.close()
            self._finish_agent_turn()
        else:
            self._flush()

    async def stop(self) -> BaseException | None:
        """End the process. If it was lost, and not told to stop, return why."""
        state, child, wake = self._state, self.child, self._state.inbox.wake
        lost = self.lost and child.pid is not None
        if lost and self.faults.broken is None:  # its last words may end the turn, or say why it could not
            await serve(self._backend, child, wake, lambda: child.exited, monotonic() + _TIME_TO_LEAVE)
            if child.exited:
                child.drain()
        if self._put_aside:
            await self._step_aside()
            self._flush()
        idle = self.faults.started and not lost and self.router.turn is None and not state.has_background_work
        self._hang_up()
        await shut_down(self._backend, child, wake, _TIME_TO_LEAVE if idle or self.adapter.has_last_words else 0.0)
        if child.notices:  # A place can have something to say once all has ended there.
            self._pass_notices()
            self.router.route()
        error = self.faults.explain_loss(self.session_id) if lost else None
        self._report_exit(error)
        return error

    def kill(self, error: BaseException | None) -> None:
        """End the process without a wait."""
        try:
            self.child.kill()
            self._hang_up()
        finally:
            self._report_exit(error)

    def _hang_up(self) -> None:
        """Hear no more from the process, and close what it left open."""
        self._hung_up = True
        try:
            if self._is_aside:  # The driver was cancelled, and the other thread still has the adapter.
                return
            self._guarded(self.adapter.hang_up)
            self.adapter.busy = False
            if self.faults.broken is not None and not self.faults.started:
                self.adapter.outgoing.clear()
            self._flush()
        finally:
            self._ports.close()
            self.router.close()

    def _report_exit(self, error: BaseException | None) -> None:
        status = self._state.status
        self._registry._forget(self.child)
        if self.child.pid is not None:
            status.last_exit = self.child.exit_code, error
        with self._state.lock:  # From now on no caller adds a call.
            status.pid = status.process = None
        self.router.calls.close()
        self._finish_agent_turn()
        self._state.changed.notify()

    def _finish_agent_turn(self) -> None:
        status = self._state.status
        if status.agent_turn is not None:
            finish(self._state, status.agent_turn, status.last_exit[1] if status.last_exit else None)
