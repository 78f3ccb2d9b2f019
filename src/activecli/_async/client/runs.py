"""The part of a client that runs one subcommand: it checks that the CLI has it, and tries it again if need be."""

from __future__ import annotations

from time import monotonic
from typing import Any, TypeVar

from activecli._async.run import AsyncRun
from activecli._client.base import ClientBase
from activecli._runtime import AsyncRuntime
from activecli._runtime.base import Signal
from activecli.cancel import CancelToken
from activecli.errors import ActiveCliError
from activecli.retry import RetryPolicy, _Retries
from activecli.subcommand import Subcommand

_T = TypeVar("_T")


class AsyncRunningClient(ClientBase):
    async def _require_known(self, command: Subcommand[Any], cancel: CancelToken | None) -> None:
        word = next(iter(command.to_argv()), "-")
        if word.startswith("-") or word in self._known:
            return
        if (probe := self._toolkit.probe(word, self.global_args)) is not None:
            # The limit is for the output that the caller asked for.
            if not await self.replace(output_limit=None)._repeat(probe, cancel, self.retry):
                raise self._unknown(word)
            self._known.add(word)

    async def _repeat(self, command: Subcommand[_T], cancel: CancelToken | None, policy: RetryPolicy | None) -> _T:
        token, retries = cancel or CancelToken(), _Retries(policy, self._label(command), (ActiveCliError,))
        while True:
            try:
                return await self._attempt(command, token)
            except ActiveCliError as error:
                if (delay := retries.wait_after(error)) is None:
                    raise
            wake = Signal(reentrant=True)
            with token._calling(wake.notify):
                await AsyncRuntime.current().wait(wake, lambda: token.cancelled, monotonic() + delay)

    async def _attempt(self, command: Subcommand[_T], token: CancelToken) -> _T:
        run = AsyncRun(self, command)
        with token._calling(run.stop):
            try:
                run.start()
                await run.wait()
            except GeneratorExit:  # nothing can be waited for any more
                run.abandon()
                raise
            except BaseException:
                await run.end()
                raise
        return run.result()
