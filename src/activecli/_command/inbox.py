"""What a command's callers want of its driver.

Callers, in any task or thread, write here and `poke()`. The driver only takes out what it has dealt with.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Generic, TypeAlias, TypeVar

from activecli._command.options import Options
from activecli._command.spec import TurnSpec
from activecli._command.turn import READER_AWAY, StopRequest, TurnState
from activecli._runtime.base import Signal
from activecli.adapter import Adapter
from activecli.errors import ClosedError, TurnInFlightError
from activecli.provider import Provider

_T = TypeVar("_T")

Action: TypeAlias = Callable[[Adapter, Callable[[object], None]], object]


class _Awaited(Generic[_T]):
    """Something that a caller waits for. The caller may ask for a `stop`, and the driver gives the `reply`."""

    def __init__(self) -> None:
        self.stop = StopRequest()
        self.signal = Signal()
        self.done = False
        self.value: _T | None = None

    def reply(self, value: _T | None) -> None:
        if not self.done:
            self.value, self.done = value, True
            self.signal.notify()


class StartRequest(_Awaited[BaseException]):
    """A call of `start()`. The reply is the error, if there is one."""

    def __init__(self, spec: TurnSpec, *, ahead: bool = False) -> None:
        super().__init__()
        self.spec = spec
        self.ahead = ahead
        """Whether it is a pool's. It then lasts only while the turn that waits behind it is wanted."""


class AdapterCall(_Awaited[object]):
    """A call of the adapter on a caller's behalf. `action` gets the adapter, and a function to call with the reply.

    With a `turn`, the call is made only while that turn runs. The reply is `None` if the turn or process ended first.
    """

    def __init__(self, action: Action, turn: TurnState | None) -> None:
        super().__init__()
        self.action = action
        self.turn = turn


class Observers:
    """Whether any subscription is being read. Subscriptions write it."""

    def __init__(self) -> None:
        self.waiting: set[object] = set()
        self.left_at = -READER_AWAY

    @property
    def present(self) -> bool:
        return bool(self.waiting) or monotonic() - self.left_at <= READER_AWAY


class Inbox:
    """The work and the settings that callers have asked for."""

    def __init__(self, options: Options, provider: Provider) -> None:
        self.provider = provider
        """The provider for the next turn. A fallback sets it too."""
        self.permissions = options.permissions
        """The mode for the next turn. The answer to a plan can set it too."""
        self.budget = options.budget
        """The `Conversation` of `activecli.claude` can set it later."""
        self.turn: TurnState | None = None
        """The user's turn, from `send()` until it is done."""
        self.exclusive: str | None = None
        """A call during which no turn may start, such as `rewind()`."""
        self.starts: list[StartRequest] = []
        self.calls: deque[AdapterCall] = deque()
        self.observers = Observers()
        self.stops_wanted = 0
        """How many times the process was asked to end. See `Status.stops_done`."""
        self.interrupt_background = False
        """Whether to interrupt work that outlived its turn."""
        self.closing = False
        self.shared_by_loops = False
        """Whether a caller has come from another event loop than the present driver's."""
        self.poked = False
        self.wake = Signal(reentrant=True)
        self._cancelled: BaseException | None = None

    def poke(self) -> None:
        """Have the driver look again."""
        self.poked = True
        self.wake.notify()

    def check_open(self) -> None:
        if self.closing:
            raise ClosedError("The command is closed. Open another, or load() one from save().")

    def check_free(self) -> None:
        if self.turn is not None:
            raise TurnInFlightError("A turn is still running. Wait for its result(), or interrupt() it.")
        if self.exclusive is not None:
            raise TurnInFlightError(f"A call of {self.exclusive} is still running. Wait for it.")

    def add_turn(self, turn: TurnState) -> None:
        self.turn = turn
        if self._cancelled is not None:
            turn.stop.ask(self._cancelled)

    def fall_back(self, failed: Provider, provider: Provider) -> None:
        """Stay with a fallback, unless a caller has chosen another provider meanwhile."""
        if self.provider == failed:
            self.provider = provider

    def cancel(self, error: BaseException) -> None:
        """Fail the turn, even one that is yet to be sent. It takes no lock, so a signal handler may call it."""
        self._cancelled = error
        if (turn := self.turn) is not None:
            turn.stop.ask(error)
        self.poke()

    def close(self) -> None:
        """End the process for good. It takes no lock, so a finaliser may call it."""
        self.closing = True
        self.poke()
