"""The job that owns a command's process: it starts it, takes each turn through it, and ends it."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from math import inf
from threading import get_ident
from time import monotonic

from msgspec.structs import replace

from activecli import attachments
from activecli._async.process import serve, shut_down
from activecli._command import trust
from activecli._command.core import Core
from activecli._command.link import Link
from activecli._command.preview import build_prompt
from activecli._command.turn import Attempt, StartRequest, TurnSpec, TurnState
from activecli._host.environment import environment
from activecli._runtime import AsyncBackend
from activecli.adapter import Launch, SessionTaken, Setup, StartAgain
from activecli.errors import (
    ActiveCliError,
    CliExitedError,
    CommandFailedError,
    DeadlineError,
    ResumeError,
    SessionBusyError,
    StructuredOutputError,
    TurnFailedError,
    UnsupportedError,
)
from activecli.events import NoticeEvent, RetryEvent
from activecli.permissions import _checked
from activecli.provider import Provider

_log = logging.getLogger("activecli")

_MOST_STARTS = 3
_HEARTBEAT = 0.5
"""Seconds between wake-ups while a time limit runs."""
_SUSPENDED = 1.5
"""Seconds by which a wake-up has to be late to show that the host was suspended, and not just busy."""
_TIME_TO_LEAVE = 0.5
"""Seconds that an idle CLI has to exit by itself once its stdin is closed."""


class AsyncDriver:
    """It lives for as long as there is a process or work to do. `retired` is set, under the lock, when that is over."""

    def __init__(self, core: Core, backend: AsyncBackend, dispatch: Callable[[], object]) -> None:
        self.backend = backend
        self.retired = False
        self.thread: int | None = None
        """Its own, if it has one."""
        self.link: Link | None = None
        self._core = core
        self._dispatch = dispatch
        self._cancel: Callable[[], object] = lambda: None

    def start(self) -> None:
        self._cancel = self.backend.spawn(self._run, self._exited)

    def abandon(self, error: BaseException | None = None) -> None:
        """End everything without waiting, as the loop has stopped or is being torn down."""
        core = self._core
        with core.lock:
            if self.retired:
                return
            self.retired = True
            link = self.link
            if link is not None:
                link.child.kill()
                link.unregister()
                link.hang_up()
                core.last_exit = link.child.exit_code, error
            core.pid, core.stops_done, core.quiet_wanted = None, core.stops_wanted, False
            for turn in core.agent_turn, core.turn:
                if turn is not None:
                    core.finish(turn, core.account(turn, turn.attempt.end(), None, prompted=turn.written), error)
            for errand in core.starts[:]:
                core.finish_start(errand, error)
        core.changed.notify()
        self._cancel()

    def _exited(self) -> None:
        self.abandon()
        if self.link is not None:
            self.link.child.close()

    async def _run(self) -> None:
        self.thread = get_ident() if self.backend.runs_handlers_inline else None
        try:
            while self._has_work():
                await self._step()
        except Exception as error:
            _log.exception("the driver failed")
            self.abandon(error)
        finally:
            self._exited()

    def _has_work(self) -> bool:
        core = self._core
        with core.lock:
            if not (self.retired or self.link or core.turn or core.starts):
                self.retired = True
                core.stops_done, core.quiet_wanted = core.stops_wanted, False
                core.changed.notify()
            return not self.retired

    async def _step(self) -> None:
        core = self._core
        with core.lock:
            stopping, wanted, turn, starts = core.stopping, core.stops_wanted, core.turn, core.starts[:]
        if stopping:
            await self._retire()
            if turn is not None and (turn.ending or core.closing):
                await self._take(turn)
            for errand in starts:
                core.finish_start(errand)
            core.stops_done = wanted
            core.changed.notify()
        elif self.link is not None and (self.link.lost or self.link.unresponsive):
            await self._retire()
        elif turn is not None:
            await self._take(turn)
        elif starts and core.agent_turn is not None:  # the process is at work, so it has started
            core.finish_start(starts[0])
        elif starts:
            await self._start(starts[0])
        elif self.link is not None:
            await self._pump(lambda: core.turn or core.starts)
        self._dispatch()

    async def _pump(self, until: Callable[[], object], deadline: float | None = None) -> bool:
        """Serve the process until a condition holds. False if the time passed, or the process has to go."""
        core, link = self._core, self.link
        assert link is not None
        while not self.retired:
            core.poked = False
            due = link.service()
            if until():
                return True
            if core.stopping or link.lost or link.unresponsive or (deadline is not None and monotonic() >= deadline):
                break
            limit = min((when for when in (due, deadline) if when is not None), default=None)
            if limit is not None:  # a time that is past must not make the wait look late
                limit = min(max(limit, now := monotonic()), now + _HEARTBEAT)
            if link.pacer.rest_until is None or not link.child.flushed:
                await self.backend.wait(core.wake, lambda: core.poked, limit, watches=link.watches())
            else:
                await self._pace(link, limit or inf)
            if limit is not None and (late := monotonic() - limit) > _HEARTBEAT and not self.retired:
                link.child.read()  # before any limit is judged
                if late > _SUSPENDED:
                    link.excuse(late)
                    deadline = deadline and deadline + late
        return False

    async def _pace(self, link: Link, limit: float) -> None:
        """Read a dense stream on the pacer's timer, until it thins out or there is something else to do."""
        core = self._core
        while (rest := link.pacer.rest_until) is not None:
            poked = await self.backend.wait(core.wake, lambda: core.poked, min(rest, limit))
            link.pacer.rest_until = None
            if not self.retired:
                link.child.read()
            if poked or rest >= limit:
                return

    async def _retire(self) -> BaseException | None:
        """End the process. If it was lost, and not told to stop, return why."""
        core, link = self._core, self.link
        if link is None:
            return None
        child = link.child
        lost = link.lost and child.pid is not None
        if lost and link.broken is None:  # its last words may end the turn, or say why it could not
            await serve(self.backend, child, core.wake, lambda: child.exited, monotonic() + _TIME_TO_LEAVE)
            if child.exited:
                child.drain()
        idle = link.started and not lost and link.turn is None and core.agent_turn is None and not core.busy
        link.hang_up()
        await shut_down(self.backend, child, core.wake, _TIME_TO_LEAVE if idle else 0.0)
        link.unregister()
        if self.retired:
            return None
        error = link.explain() if lost else None
        if child.pid is not None:
            core.last_exit = child.exit_code, error
        self.link = core.pid = None
        if turn := core.agent_turn:
            core.finish(turn, core.account(turn, turn.attempt.end(), link.adapter.model, prompted=True), error)
        core.changed.notify()
        return error

    async def _start(self, errand: StartRequest) -> None:
        try:
            await self._prepare(errand, errand.order)
        except Exception as error:
            if isinstance(error, ActiveCliError):
                error._fill(provider=errand.order.provider.name)
            self._core.finish_start(errand, error)
        else:
            self._core.finish_start(errand)

    async def _prepare(self, errand: StartRequest, order: TurnSpec) -> Link | None:
        """A process that is ready for the order, or `None` if it is no longer wanted."""
        core = self._core
        session = core.conversation.session(order.provider)
        if (link := self.link) is not None:
            link.child.poll()
            usable = not link.lost and not link.unresponsive and link.provider == order.provider
            if usable:
                trust.check_mode(order.setup.permissions or link.adapter.launch.own_mode, core.missing_guards)
            if usable and link.adapter.configure(core.in_session(order.setup, session)):
                if not link.adapter.ready:
                    limit = monotonic() + min(order.provider.startup_timeout, order.timeout or inf)
                    await self._pump(lambda: link.adapter.ready or errand.ending, limit)
                if link.adapter.ready and not link.lost:
                    link.order = order
                    return await self._registered(link)
            await self._retire()
        recovered, starts = False, 0
        while not (errand.ending or core.stopping or self.retired):
            try:
                return await self._spawn(errand, order)
            except StartAgain as error:
                if (starts := starts + 1) >= _MOST_STARTS:
                    raise UnsupportedError(error.args[0], stderr=error.stderr) from None
                order = replace(order, setup=replace(order.setup, learned=error.learned))
            except (SessionTaken, ResumeError) as error:
                unsaved = session.stage == "tried" and not isinstance(error, SessionBusyError)
                if recovered or not (unsaved or isinstance(error, SessionTaken)):
                    raise
                recovered = True
                if isinstance(error, SessionTaken):
                    session.stage = "saved"
                else:
                    text = f"Session {session.id} ended before the CLI had stored it, so a new one begins."
                    core.options.notice_log.write(notice := NoticeEvent(text=text))
                    core.publish([notice], core.turn)
                    session.begin_again(order.provider)
        return None

    async def _spawn(self, errand: StartRequest, order: TurnSpec) -> Link | None:
        core = self._core
        provider = order.provider
        _checked(order.setup.permissions)
        session = core.conversation.session(provider)
        if session.stage != "new" and not provider.capabilities.resume:
            session.begin_again(provider)
        setup = core.in_session(order.setup, session)
        environ, launch = await self.backend.offload(partial(_launch, provider, setup))
        if self.retired:
            return None
        core.missing_guards = trust.missing_guards(launch, setup.trust_project)
        trust.check_mode(setup.permissions or launch.own_mode, core.missing_guards)
        link = self.link = Link(core, order, setup, environ, self._dispatch)
        link.adapter.launch = launch
        child = link.child
        try:
            await self.backend.offload(partial(link.spawn, launch, environ))
            if self.retired or child.pid is None:
                return None
            core.pid = child.pid
            core.spawned.add(provider.name)
            for notice in trust.launch_notices(launch, provider.name, setup.working_dir, setup.trust_project):
                link.notice(notice)
            if provider.on_spawn is not None:
                provider.on_spawn(child.pid, child.pgid)
            link.adapter.start()
        except Exception:
            await self._retire()
            raise
        await self._pump(lambda: link.adapter.ready or errand.ending, monotonic() + provider.startup_timeout)
        if link.adapter.ready and link.broken is None:
            await self._check_version(link, errand)
            return None if self.link is None else await self._registered(link)
        unwanted = errand.ending or core.stopping
        error = await self._retire()
        if unwanted or self.retired:
            return None
        with suppress(CommandFailedError):  # then it is broken, and the start's own error says more
            await self._check_version(link, errand)
        raise error or link.faults.slow_start()

    async def _check_version(self, link: Link, errand: StartRequest) -> None:
        """Ask a CLI that seems old and named no version. Unless it is new enough, its process is ended."""
        adapter = link.adapter
        if not adapter.may_be_old or adapter.version is not None or link.provider.oldest is None:
            return
        from activecli._async.command.version import ask_version

        try:
            adapter.version = await ask_version(
                link.provider, adapter.setup.working_dir, lambda: errand.ending or self._core.stopping
            )
            if too_old := link.faults.too_old():
                raise too_old
        except Exception:
            await self._retire()
            raise
        if adapter.version is None:
            await self._retire()

    async def _registered(self, link: Link) -> Link:
        if link.registered != link.session.id:
            await self.backend.offload(link.register)
        return link

    async def _take(self, turn: TurnState) -> None:
        core = self._core
        attempts = 0
        while True:
            attempts += 1
            link, error = None, None
            try:
                link = await self._prompt(turn)
                if link is not None:
                    error = await self._follow(link, turn)
            except Exception as raised:
                error = raised
            if core.options.one_shot or (self.link is not None and self.link.turn is turn):
                # A CLI that is still at this turn would give its answer to the next.
                await self._retire()
            if turn.done:
                return
            ended = turn.attempt.end()
            error = ended.error or error
            model = turn.order.setup.model if link is None else link.adapter.model
            result = core.account(turn, ended, model, prompted=link is not None)
            if error is None and turn.order.output is not None and not ended.interrupted:
                try:
                    result = replace(result, output=turn.order.output.decode(result.text, ended.output))
                except StructuredOutputError as mismatch:
                    if self._repair(turn, mismatch):
                        continue
                    result, error = replace(result, output=None), mismatch
                except Exception as raised:  # from a validator of the user's
                    error = raised
            if error is None or not await self._retry(turn, error, attempts):
                if turn.ending and turn.failure is None and is_transient(error):
                    error = None  # it was interrupted, and how the CLI took that is no failure
                core.finish(turn, result, error)
                return

    async def _prompt(self, turn: TurnState) -> Link | None:
        core, order = self._core, turn.order
        if turn.repair:  # an approved plan may have changed the mode
            setup = order.setup if self.link is None else self.link.adapter.setup
            order = replace(order, setup=setup, message=turn.repair, attachments=(), expand=False)
        items = order.attachments
        if not turn.ending and any(isinstance(item, str) for item in items):
            pdfs = order.provider.capabilities.pdfs
            items = await self.backend.offload(
                lambda: tuple(attachments._load(one, pdfs=pdfs) for one in order.attachments)
            )
        attachments._check_total(items, order.provider.attachment_limit)
        limit = None if order.timeout is None else monotonic() + order.timeout
        if self.link is not None and not await self._pump(lambda: core.agent_turn is None or turn.ending, limit):
            if limit is not None and monotonic() >= limit:
                raise DeadlineError(
                    f"The agent was still busy with a turn of its own after {order.timeout:g} s. "
                    "Use wait_idle() or interrupt() first.",
                    seconds=order.timeout,
                    option="timeout",
                )
            await self._retire()
        link = None if turn.ending or core.stopping else await self._prepare(turn, order)
        if link is None or turn.ending or core.stopping:
            return None
        for errand in core.starts[:]:
            core.finish_start(errand)
        if not turn.repair:
            turn.attempt = Attempt(order)
        if core.options.budget:  # other commands may have used it up while this one was starting
            core.options.budget._admit(order.provider)
            core.options.budget._check_countable(order.provider, link.adapter.has_prices)
        link.prompt(turn, build_prompt(core, order, items))
        return link

    async def _follow(self, link: Link, turn: TurnState) -> BaseException | None:
        attempt, told = turn.attempt, link.session.told
        if link.registered is None and await self._pump(lambda: attempt.ended or link.session.id):
            try:
                await self.backend.offload(link.adopt)
            except SessionBusyError as error:
                turn.end(error)
        if not await self._pump(lambda: attempt.ended):
            cause = await self._retire()
            if attempt.ended:  # its last words were the end of the turn
                return None
            if not (attempt.had_text or attempt.acted):  # it may not have stored the turns that it was told
                link.session.told = told
            return cause
        if attempt.end().withheld:  # the missed turns went with the prompt, which never reached the model
            link.session.told = told
        if attempt.cut_short:  # the CLIs end an interrupted turn before its commands are gone, or leave them running
            await self.backend.offload(partial(link.child.end_commands, attempt.tools_since))
        return None

    def _may_prompt_again(self, turn: TurnState) -> bool:
        budget = self._core.options.budget
        return not turn.ending and not (budget and budget._breach())

    def _repair(self, turn: TurnState, mismatch: StructuredOutputError) -> bool:
        """Whether the agent gets its one chance to correct an answer."""
        core = self._core
        if turn.repair or not self._may_prompt_again(turn):
            return False
        turn.repair = f"{mismatch.args[0]}\nGive the whole answer again, corrected. Do not redo any work."
        turn.attempt.carry_on()
        core.publish([RetryEvent(attempt=1, reason=mismatch.args[0])], turn)
        return True

    async def _retry(self, turn: TurnState, error: BaseException, attempts: int) -> bool:
        """If the turn is to be tried again, wait until it is time."""
        core = self._core
        policy = core.options.retry
        if policy is None or attempts >= policy.max_attempts or turn.attempt.acted or not self._may_prompt_again(turn):
            return False
        delay = policy.delay(attempts) if isinstance(error, CliExitedError) else policy._wait_after(error, attempts)
        if delay is None:
            return False
        _log.warning("attempt %d at a turn failed with %s; the next is in %g s", attempts, type(error).__name__, delay)
        core.publish([RetryEvent(attempt=attempts, reason=str(error.args[0]), delay=delay, _cause=copy(error))], turn)
        self._dispatch()
        deadline = monotonic() + delay
        if self.link is not None and not await self._pump(lambda: turn.ending or monotonic() >= deadline, deadline):
            await self._retire()
        await self.backend.wait(core.wake, lambda: turn.ending or core.stopping, deadline)
        turn.attempt = Attempt(turn.order)
        return True


def _launch(provider: Provider, setup: Setup) -> tuple[dict[str, str], Launch]:
    """This blocks: it looks for install folders, and a provider may read its CLI's configuration."""
    environ = environment(provider)
    return environ, provider.launch(setup, environ)


def is_transient(error: BaseException | None) -> bool:
    """Whether the same message may well succeed later."""
    return isinstance(error, CliExitedError) or (isinstance(error, TurnFailedError) and error.retryable)
