"""The one door to where a CLI runs: its processes, its environment, its files and its ports."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

from activecli._files import Files, LocalFiles
from activecli._host.environment import environment
from activecli.provider import Provider

if TYPE_CHECKING:
    from activecli._host.bridge import Bridge
    from activecli._host.child import Child, Stdin
    from activecli._host.loopback_http import LoopbackHttp
    from activecli._host.pipes import Sink
    from activecli.adapter import Setup


class Machine(Files):
    """Where a CLI runs."""

    @abstractmethod
    def environment(self, provider: Provider) -> dict[str, str]:
        """The variables that the provider's CLI gets there. This blocks."""

    @abstractmethod
    def child(
        self,
        provider: Provider,
        on_stdout: Sink,
        on_change: Callable[[], object],
        *,
        on_stderr: Sink | None = None,
        stdin: Stdin = "pipe",
    ) -> Child:
        """A process that has yet to be spawned. It writes its own private files, and removes them."""

    @abstractmethod
    def bridge(self, line_limit: int, on_message: Callable[[], object]) -> Bridge:
        """An MCP server that the CLI can start there, to reach the Python tools here."""

    @abstractmethod
    def http(self, on_change: Callable[[], object], child: Child) -> LoopbackHttp:
        """A client for the ports on which this process listens there."""

    def expanded(self, working_dir: str) -> str:
        """The absolute path of a working directory. One on another machine may start with `~`. This blocks."""
        return working_dir

    def settled(self, setup: Setup) -> Setup:
        """A setup for one start, with its folder and its servers' addresses as they are there. This blocks."""
        return setup

    def close(self) -> None:
        """End what was started only to read files. The machine can still be used. This blocks."""


class LocalMachine(LocalFiles, Machine):
    """The machine on which this program runs."""

    def environment(self, provider: Provider) -> dict[str, str]:
        return environment(provider)

    def child(
        self,
        provider: Provider,
        on_stdout: Sink,
        on_change: Callable[[], object],
        *,
        on_stderr: Sink | None = None,
        stdin: Stdin = "pipe",
    ) -> Child:
        from activecli._host.child import Child

        return Child(provider, on_stdout, on_change, on_stderr=on_stderr, stdin=stdin)

    def bridge(self, line_limit: int, on_message: Callable[[], object]) -> Bridge:
        from activecli._host.bridge import Bridge

        return Bridge(line_limit, on_message)

    def http(self, on_change: Callable[[], object], child: Child) -> LoopbackHttp:
        from activecli._host.loopback_http import LoopbackHttp

        return LoopbackHttp(on_change)


LOCAL: Machine = LocalMachine()
