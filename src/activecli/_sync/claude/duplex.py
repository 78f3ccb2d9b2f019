# Generated from src/activecli/_async/claude/duplex.py by build_sync.py. Do not edit.
"""A conversation with Claude Code that keeps one process for all its turns."""

from __future__ import annotations

from collections.abc import Mapping
from time import monotonic
from typing import Any, Self, Unpack

from activecli import _checks
from activecli._claude.ledger import ExitStatus, Ledger, compact_prompt
from activecli._claude.query import QueryOptions, checked, located
from activecli._command.options import SendOptions
from activecli._sync.claude.dangerous import AnyClient, unwrapped
from activecli._sync.client.query import open_command
from activecli._sync.command.subscription import Subscription
from activecli._sync.command.turn import Turn
from activecli.budget import BudgetTracker
from activecli.events import PermissionRequestEvent, RequestEvent
from activecli.results import Result


class DuplexSession:
    """A conversation in one Claude Code process, with all the options of a query."""

    def __init__(
        self,
        client: AnyClient,
        *,
        background: bool = False,
        max_turn_bytes: int | None = None,
        max_turn_events: int | None = None,
        **options: Unpack[QueryOptions],
    ) -> None:
        """Record the settings. Nothing runs yet.

        Args:
            client: Supplies the program, the working directory and the default settings.
            background: Whether the agent's work may continue after its turn.
            max_turn_bytes: If the CLI writes more in one turn, it is ended and the turn raises `OutputLimitError`.
            max_turn_events: The same limit for lines.
            **options: As for `QueryCommand`.
        """
        plain, bypass = unwrapped(client)
        given = {"max_turn_bytes": max_turn_bytes, "max_turn_events": max_turn_events}
        limits = {name: _checks.count(name, limit) for name, limit in given.items() if limit is not None}
        wanted = located(plain, checked(options))
        self._command = open_command(plain, wanted, limits, bypass=bypass, background=background)
        self._state = self._command._state

    @property
    def session_id(self) -> str | None:
        """`None` until the CLI has named the session."""
        return self._command.session_id

    @property
    def pid(self) -> int | None:
        """The id of the CLI's process, or `None` if none is running."""
        return self._state.status.pid

    @property
    def is_alive(self) -> bool:
        """Whether a process is running."""
        return self._state.status.pid is not None

    @property
    def exit_status(self) -> ExitStatus:
        """The state of the latest process."""
        if self.is_alive:
            return ExitStatus("running")
        if self._state.status.last_exit is None:
            return ExitStatus("not-started")
        code, error = self._state.status.last_exit
        return ExitStatus("completed" if error is None else "failed", code, error)

    @property
    def pending_requests(self) -> Mapping[str, RequestEvent]:
        """The requests that wait for an answer, by `request_id`."""
        return self._command.pending_requests

    @property
    def background_tasks(self) -> Mapping[str, str]:
        """What the agent has running in the background, as descriptions by id."""
        return self._command.background_tasks

    def set_model(self, model: str | None) -> Self:
        """Change the model from the next turn on, in the same process."""
        self._command.model = model
        return self

    def to_argv(self) -> list[str]:
        """Return the arguments with which the next process would start. `<name>` stands for a private file."""
        return self._command.to_argv()

    def subscribe(self, after: int | None = None) -> Subscription:
        """Observe the session's events, as `Command.events()` does."""
        return self._command.events(after)

    def respond_to_permission(
        self, request_id: str, allow: bool, *, updated_input: Mapping[str, Any] | None = None, message: str = ""
    ) -> bool:
        """Answer a request that a handler deferred. You can call this from any thread.

        Args:
            request_id: A key of `pending_requests`.
            allow: Whether to approve the request.
            updated_input: Other input with which to run an approved tool.
            message: What to tell the model about a denial.

        Returns:
            False if the request no longer waits.
        """
        _checks.boolean("allow", allow)
        if (message and allow) or (updated_input is not None and not allow):
            raise ValueError("updated_input goes only with an approval, and message only with a denial")
        event = self.pending_requests.get(request_id)
        if event is None:
            return False
        if not isinstance(event, PermissionRequestEvent):
            raise ValueError(f"request {request_id} is a {event.type}: answer the event in pending_requests")
        return event.approve(updated_input) if allow else event.deny(message)

    def start(self) -> None:
        """Start the CLI before the first message, and return when it is ready."""
        self._command.start()

    def send(self, prompt: str, *, output: Any = None, **options: Unpack[SendOptions]) -> Turn[Any]:
        """Start a turn, as `Command.send()` does. If the process has ended, a new one resumes the session."""
        self._command.attachments = []
        turn: Turn[Any] = self._command.send(
            _checks.instance("prompt", prompt, str), output=output, **options
        )
        return turn

    def ask(self, prompt: str, *, output: Any = None, **options: Unpack[SendOptions]) -> Result[Any]:
        """Send a message and wait for the result, as `Command.ask()` does."""
        with self.send(prompt, output=output, **options) as turn:
            return turn.result()

    def compact(self, instructions: str | None = None) -> Result[Any]:
        """Have the CLI replace the conversation so far with a summary."""
        return self.ask(compact_prompt(instructions), expand=True)

    def interrupt(self) -> None:
        """End the turn and any background work, and keep the process."""
        self._command.interrupt()

    def wait_idle(self, timeout: float | None = None) -> bool:
        """Wait until no turn and no background work is left. False if `timeout` seconds pass first."""
        return self._command.wait_idle(timeout)

    def wait_for_exit(self, timeout: float | None = None) -> ExitStatus:
        """Wait until the process has ended or `timeout` seconds have passed. Any number of callers may wait at once."""
        seconds, engine = _checks.seconds("timeout", timeout, zero=True), self._command._engine
        engine.handlers.refuse_inside("wait_for_exit()")
        engine.watch(lambda: not self.is_alive, None if seconds is None else monotonic() + seconds)
        return self.exit_status

    def close(self) -> None:
        """End the process and all that it started, for good. It may be called again, and from any task or thread."""
        self._command.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.session_id or 'new'}, {self.exit_status.state}>"


class Conversation(Ledger):
    """A duplex session with its history and cost.

    Args:
        session: The session. Turns that are sent to it directly are recorded too.
        budget: A limit on spending, for every turn of `session` from now on.
    """

    def __init__(self, session: DuplexSession, *, budget: BudgetTracker | None = None) -> None:
        self.session = _checks.instance("session", session, DuplexSession)
        self._transcript = session._state.transcript
        if budget is not None:
            if self.budget not in (None, _checks.instance("budget", budget, BudgetTracker)):
                raise ValueError("the session already has another budget")
            session._state.inbox.budget = budget

    @property
    def budget(self) -> BudgetTracker | None:
        """The limit on spending, if there is one."""
        return self.session._state.inbox.budget

    @property
    def session_id(self) -> str | None:
        """The session's id, or `None` until the CLI has named it."""
        return self.session.session_id

    @property
    def last(self) -> Result[Any] | None:
        """The same as `last_result`."""
        return self.last_result

    @property
    def total_turns(self) -> int:
        """How many turns that you sent have completed or were interrupted."""
        return sum(result.origin == "user" for result in self.history)

    def send(self, prompt: str, *, output: Any = None, **options: Unpack[SendOptions]) -> Turn[Any]:
        """Start a turn, as `Command.send()` does."""
        return self.session.send(prompt, output=output, **options)

    def ask(self, prompt: str, *, output: Any = None, **options: Unpack[SendOptions]) -> Result[Any]:
        """Send a message and wait for the result, as `Command.ask()` does."""
        return self.session.ask(prompt, output=output, **options)

    def compact(self, instructions: str | None = None) -> Result[Any]:
        """Have the CLI replace the conversation so far with a summary."""
        return self.session.compact(instructions)

    def interrupt(self) -> None:
        """End the turn and any background work, and keep the process."""
        self.session.interrupt()

    def close(self) -> None:
        """Close the session."""
        self.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.session_id or 'new'}, {self.total_turns} turns>"
