"""A login that is under way."""

from __future__ import annotations

import weakref
from time import monotonic
from typing import Any, Self

from activecli import _checks
from activecli._async.run import AsyncRun
from activecli.errors import ClosedError, DeadlineError, UnsupportedError
from activecli.subcommand import CommandOutput
from activecli.toolkit import Login


class AsyncLoginSession:
    """A login in progress, as `login()` returns it. Entering it starts the CLI and waits for the URL.

    Leaving it ends the CLI. The library opens no browser, because the CLI may have opened one already.
    """

    def __init__(self, client: Any, command: Login) -> None:
        self._client = client
        self._command = command
        self._run: AsyncRun[CommandOutput] | None = None
        self._shown: tuple[str, str | None] | None = None

    @property
    def url(self) -> str | None:
        """Where the user has to go. `None` only if the CLI logged in without needing them."""
        self._started()
        return self._shown[0] if self._shown else None

    @property
    def user_code(self) -> str | None:
        """What the user has to enter at `url`, in a login by device code."""
        self._started()
        return self._shown[1] if self._shown else None

    @property
    def done(self) -> bool:
        """Whether the CLI has ended."""
        return self._run is not None and self._run.done

    def submit_code(self, code: str) -> None:
        """Give the CLI the code that the login page showed. `wait()` then says whether the code was good.

        Raises:
            UnsupportedError: This CLI takes no code.
            ClosedError: The login has ended.
        """
        run, code = self._started(), _checks.instance("code", code, str).strip()
        if not code or not code.isprintable():
            raise ValueError("code must be one line, and not blank")
        name = self._client.provider.name
        if not self._command.takes_code:
            raise UnsupportedError(f"{name} takes no code: its login ends in the browser. Call wait().", provider=name)
        if run.done:
            raise ClosedError("This login has ended. Call wait() to see how.", provider=name)
        run.child.hidden.append(code)
        run.write(code.encode() + b"\n")

    async def wait(self, timeout: float | None = None) -> CommandOutput:
        """Return once the user is logged in.

        Args:
            timeout: The most seconds to wait.

        Raises:
            CommandFailedError: The login failed.
            DeadlineError: The time passed first. The login continues.
            RunCancelledError: `cancel()` was called.
        """
        run, seconds = self._started(), _checks.seconds("timeout", timeout, zero=True)
        if not await run.wait(deadline=None if seconds is None else monotonic() + seconds):
            message = f"The login did not finish within {seconds:g} s. Wait again, or cancel it."
            whose = {"provider": run.child.provider.name, "binary": run.child.program}
            raise DeadlineError(message, seconds=seconds, option="timeout", **whose)
        return run.result()

    async def cancel(self) -> None:
        """End the CLI, which would otherwise wait for ever. `wait()` then raises `RunCancelledError`."""
        if self._run is not None:
            await self._run.end()

    async def __aenter__(self) -> Self:
        if self._run is not None:
            raise RuntimeError("a login session is entered once; call login() for another")
        await self._client._require_known(self._command, None)
        run = self._run = AsyncRun(self._client, self._command, converse=True)
        weakref.finalize(self, run.stop)
        seconds = self._client.provider.startup_timeout
        try:
            run.start()
            if not await run.wait(self._look, monotonic() + seconds):
                message = f"`{run.label}` showed no URL within {seconds:g} s. Check that it works in a terminal."
                run.stop(DeadlineError(message, seconds=seconds, option="startup_timeout", stderr=run.child.stderr))
                await run.end()
            if not self._look():
                run.result()
        except BaseException:
            await run.end()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.cancel()

    def __repr__(self) -> str:
        stage = "not started" if self._run is None else "ended" if self.done else "waiting"
        return f"<{type(self).__name__} {self._client.provider.name}, {stage}>"

    def _look(self) -> bool:
        run = self._started()
        for stream in run.stdout, run.stderr:
            self._shown = self._shown or self._command.find(stream.decode(errors="replace") + "\n" * run.done)
        return self._shown is not None

    def _started(self) -> AsyncRun[CommandOutput]:
        if self._run is None:
            raise RuntimeError("the login has not started: use the session as a context manager")
        return self._run
