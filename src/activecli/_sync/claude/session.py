# Generated from src/activecli/_async/claude/session.py by build_sync.py. Do not edit.
"""A conversation with Claude Code that starts a process for each turn."""

from __future__ import annotations

import threading
from typing import Any, Self, Unpack

from activecli import _checks
from activecli._claude.ledger import Ledger, compact_prompt, model_calls
from activecli._claude.query import QueryCommand, QueryOptions, checked, overlaid
from activecli._command.inbox import Inbox
from activecli._providers.claude.options import OPENING, is_uuid
from activecli._sync.claude.dangerous import AnyClient, unwrapped
from activecli._sync.client.query import QueryRun, locate, open_command
from activecli._sync.command.turn import Turn
from activecli.budget import BudgetTracker
from activecli.cancel import CancelToken
from activecli.errors import TurnInFlightError, UnsupportedError
from activecli.results import Result


class Session(Ledger):
    """A conversation in which each turn is a new Claude Code process. It needs no closing."""

    def __init__(
        self, client: AnyClient, *, budget: BudgetTracker | None = None, **options: Unpack[QueryOptions]
    ) -> None:
        """Record the settings. Nothing runs yet.

        Args:
            client: Supplies the program, the working directory and the default settings.
            budget: A limit on spending.
            **options: As for `QueryCommand`, for every turn. A turn's own options take priority.

        Raises:
            UnsupportedError: `no_session_persistence` was given, so that a second turn would have nothing to resume.
        """
        self.client = client
        self.budget = budget
        self._options = checked(options)
        plain, bypass = unwrapped(client)
        command = open_command(plain, self._options, {}, bypass=bypass, budget=budget)
        if command.provider.options.get("no_session_persistence"):
            raise UnsupportedError("With no_session_persistence a turn has nothing to resume. Use a duplex session.")
        self._transcript = command._state.transcript
        self._bound = False  # Whether the conversation's session is this one's for good.
        self._sending = threading.Lock()
        self._latest: Inbox | None = None

    @classmethod
    def resume(
        cls, client: AnyClient, session_id: str, /, *, budget: BudgetTracker | None = None, **options: Any
    ) -> Self:
        """Continue a stored session, given its id or title. The history starts empty, and the cost at zero."""
        name = _checks.instance("session_id", session_id, str).strip()
        session = cls(client, budget=budget, resume=name, **options)
        session._bound = is_uuid(name) and "fork_session" not in session._options
        return session

    @property
    def id(self) -> str | None:
        """`None` until the CLI has named the session."""
        session = self._transcript.sessions.get(unwrapped(self.client)[0].provider.name)
        return session.id if session and self._bound else None

    session_id = id

    @property
    def total_turns(self) -> int:
        """The sum of the CLI's `num_turns`, which counts calls of the model."""
        return sum(map(model_calls, self.history))

    def send(self, prompt: str, **options: Any) -> Turn[Any]:
        """Start a turn. This is short for `stream(QueryCommand(prompt, **options))`."""
        return self.stream(QueryCommand(prompt, **options))

    def ask(self, prompt: str, **options: Any) -> Result[Any]:
        """Run a turn to its end. This is short for `execute(QueryCommand(prompt, **options))`."""
        return self.execute(QueryCommand(prompt, **options))

    def compact(self, instructions: str | None = None) -> Result[Any]:
        """Have the CLI replace the conversation so far with a summary."""
        return self.ask(compact_prompt(instructions), expand=True)

    def stream(self, query: QueryCommand, *, cancel: CancelToken | None = None) -> Turn[Any]:
        """Start a turn. Once `id` is known, it overrides whatever session the query names."""
        _, turn = self._begin(query, cancel, streamed=True)
        return turn

    def execute(self, query: QueryCommand, *, cancel: CancelToken | None = None) -> Result[Any]:
        """Take a turn to its end. Once `id` is known, it overrides whatever session the query names."""
        run, turn = self._begin(query, cancel, streamed=False)
        return run.result(turn)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id or 'not started'}, {len(self.history)} turns>"

    def _begin(
        self, query: QueryCommand, cancel: CancelToken | None, *, streamed: bool
    ) -> tuple[QueryRun, Turn[Any]]:
        options = overlaid(self._options, _checks.instance("query", query, QueryCommand).options)
        if not self._sending.acquire(blocking=False):
            raise _in_flight()
        try:
            if self._latest is not None and self._latest.turn is not None:
                raise _in_flight()
            if self.id is None:
                self._bound = False
                self._transcript.forget_sessions()
            else:
                options = {name: value for name, value in options.items() if name not in OPENING}
            client, bypass = unwrapped(self.client)
            run = QueryRun(
                client,
                query,
                locate(client, options),
                cancel,
                streamed=streamed,
                bypass=bypass,
                transcript=self._transcript,
                budget=self.budget,
            )
            self._latest = run.inbox
            turn = run.send()
            self._bound = True
            return run, turn
        finally:
            self._sending.release()


def _in_flight() -> TurnInFlightError:
    return TurnInFlightError("A turn is still running. Wait for its result(), or interrupt() it.")
