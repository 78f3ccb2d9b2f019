"""All that a command's callers and its driver share. Each part has one owner."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import msgspec

from activecli._command import placed
from activecli._command.conversation import Transcript
from activecli._command.feed import Feed
from activecli._command.inbox import Inbox
from activecli._command.options import Options, Policy
from activecli._command.requests import Requests
from activecli._command.status import Status
from activecli._command.workspace import Workspace
from activecli._host.machine import LOCAL, Machine
from activecli._runtime.base import Signal
from activecli.adapter import Setup
from activecli.events import Event
from activecli.provider import Provider


class Keeper(Protocol):
    """Stores a conversation as it changes."""

    shared: bool
    """Whether it came from the store, so that an idle process of another program may still hold its session."""

    def keep(self) -> list[Event]:
        """Called before anyone can see that a turn has ended. It does not raise, and returns what to tell of that."""

    def keep_spend(self) -> None:
        """Called when the budget has been charged for a model call, which a kill in the turn must not take back."""


class CommandState:
    def __init__(
        self, provider: Provider, options: Options, policy: Policy, transcript: Transcript, workspace: Workspace
    ) -> None:
        self.workspace = workspace
        self.providers = {choice.provider.name: choice.provider for choice in options.fallback}
        """The provider that each name last stood for, to reach its stored sessions. Anyone may add one."""
        self.providers[provider.name] = provider
        self.started: set[Provider] = set()
        """Each provider that has had a process, whose credentials its output may hold. The driver adds them."""
        self.options = options
        self.machines: dict[Provider, Machine] = {}
        """In a place, each provider has its own."""
        self.policy = policy
        self.transcript = transcript
        self.lock = threading.RLock()
        self.changed = Signal()
        """Wakes callers after a change to the status, or a new event."""
        self.inbox = Inbox(options, provider)
        self.status = Status()
        self.feed = Feed(self.changed, observed=options.on_event is not None)
        self.requests = Requests(options, self.inbox, self.status, self.lock)
        self.keeper: Keeper | None = None
        """Set before the first turn, by whoever stores the conversation."""
        self.tools_digest = None
        if options.tools:
            from activecli._typed.tools import digest

            self.tools_digest = digest(options.tools)

    def take_on(self, other: CommandState) -> None:
        """A spare becomes the command that `other` was opened as. The two differ only in what no launch depends on."""
        with self.lock:
            self.options = self.requests.options = other.options
            self.policy, self.workspace = msgspec.structs.replace(other.policy, starts_ahead=True), other.workspace
            self.providers.update(other.providers)
            self.inbox.budget = other.options.budget
            self.transcript.note_place(other.workspace.working_dir, None, checkpoints=other.options.checkpoints)
            if other.options.on_event is not None:
                self.feed.observe()

    @property
    def stopping(self) -> bool:
        """Whether a caller wants the process gone."""
        return self.inbox.closing or self.inbox.stops_wanted > self.status.stops_done

    @property
    def has_background_work(self) -> bool:
        return self.status.busy or self.status.agent_turn is not None

    @property
    def idle(self) -> bool:
        with self.lock:  # A turn leaves the inbox a moment before it is done.
            return self.inbox.turn is None and not self.has_background_work

    def machine(self, provider: Provider) -> Machine:
        """Where this provider's CLI runs."""
        options = self.options
        if options.place is None:
            return LOCAL
        if provider not in self.machines:
            from activecli._places.sites import machine_for

            urls = [str(one["url"]) for _, one in placed.servers(provider, options.mcp_servers) if "url" in one]
            made = machine_for(options.place, provider, options.working_dir, urls, self._gives_up)
            self.machines.setdefault(provider, made)
        return self.machines[provider]

    @contextmanager
    def looking(self) -> Iterator[None]:
        """What the block starts in a place, only to read its files, ends with it, unless a start is to use it."""
        try:
            yield
        finally:
            if self.inbox.turn is None and not self.inbox.starts:
                for machine in list(self.machines.values()):
                    machine.close()

    def _gives_up(self) -> bool:
        """Whether nobody wants the start that is under way."""
        turn, starts = self.inbox.turn, self.inbox.starts[:1]
        waiting = [turn] if turn else starts  # With none, a preview or a save asks, which may follow a close.
        return any(self.stopping or one.stop.wanted for one in waiting)

    def is_watched(self) -> bool:
        """Whether anyone is reading events. Waiting for a result does not count."""
        turn = self.inbox.turn
        iterated = turn is not None and not turn.reader.away(0.0)
        return iterated or self.options.on_event is not None or self.inbox.observers.present

    def in_session(self, provider: Provider, setup: Setup) -> Setup:
        """The setup, with the provider's session as it stands."""
        session = self.transcript.session(provider)
        resume = session.stage != "new" and session.id is not None  # a CLI can end before it has named its session
        fork = None if resume else session.fork
        same_tools = not (resume or fork) or session.tools == self.tools_digest
        sought = session.unconfirmed.mark if resume and session.unconfirmed else None
        return msgspec.structs.replace(
            setup,
            session_id=session.id,
            resume=resume,
            fork=fork,
            rewind_to=session.rewind_to,
            session_has_tools=same_tools,
            sought=sought,
        )
