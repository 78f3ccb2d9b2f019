"""What a command's driver reports. Only the driver writes it, and callers read it from any thread."""

from __future__ import annotations

from collections.abc import Callable

from activecli._command.latest import Latest
from activecli._command.turn import TurnState
from activecli.adapter import Adapter, Invoke, LeftOut
from activecli.provider import Provider


class ToolInvocation:
    """A call of one of the user's tools or hooks.

    The handlers set `cancel` as they start it. The first `outcome` stands: the function's, or the driver's `give_up`.
    """

    def __init__(self, invoke: Invoke, turn: TurnState | None) -> None:
        self.invoke = invoke
        self.turn = turn
        self.outcome: tuple[object, BaseException | None] | None = None
        self.cancel: Callable[[], object] | None = None
        """Cancels the job that runs the function, once there is one."""

    def give_up(self) -> None:
        """Stop waiting for the function. A plain one runs on, as a thread cannot be stopped."""
        if self.outcome is None:
            self.outcome = None, InterruptedError("the call was interrupted")
            if self.cancel:
                self.cancel()


class Status:
    """The state of a command's process and of its background work."""

    def __init__(self) -> None:
        # Written by the driver's loop.
        self.stops_done = 0
        self.thread: int | None = None
        """The id of the driver's thread while it runs; None on an event loop."""

        # Written by the connector.
        self.surroundings: bytes | None = None
        """For a process that was started ahead and has had no prompt, a digest of what it read then."""

        # Written by the connection.
        self.pid: int | None = None
        self.process: tuple[Provider, Adapter] | None = None
        """The provider and the adapter of the live process. Callers use only what changes nothing in it."""
        self.last_exit: tuple[int | None, BaseException | None] | None = None
        """The status of the last process that ended, and the error if it was not told to."""
        self.spawned: set[str] = set()
        """The providers that have had a process."""
        self.missing_guards: tuple[LeftOut, ...] = ()
        """The project's hooks that the latest process lacks, and that forbid the modes which act unasked."""

        # Written by the router and its parts, and cleared when a turn or the driver ends.
        self.agent_turn: TurnState | None = None
        """The latest turn that the agent took by itself, until it is done."""
        self.busy = False
        """Whether work that outlived its turn goes on."""
        self.invocations: dict[str, ToolInvocation] = {}

        self.latest: dict[str, Latest] = {}
        """By provider. The router writes it, and it outlasts the process."""
