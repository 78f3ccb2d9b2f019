"""What a service's conversations have in common, and the making of their commands."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from activecli import _checks
from activecli._async.pool.pool import AsyncPool
from activecli._command import placed
from activecli._command.options import Options
from activecli._command.reuse import merged, reusable
from activecli._providers import resolve
from activecli.events import RequestEvent
from activecli.integrations._conversations.command import ServedCommand
from activecli.provider import Provider, ProviderLike

REQUEST_HANDLERS = "on_permission", "on_question", "on_plan", "on_form"
_WHOSE = "each conversation of this service"


class Service:
    def __init__(self, provider: ProviderLike, options: Mapping[str, Any], warm: int = 0) -> None:
        self.provider, self.given = resolve(provider), reusable(options)
        self.options = Options.checked(self.given)
        self.providers = [self.provider, *(choice.provider for choice in self.options.fallback)]
        self._warm = _checks.count("warm", warm, least=0)
        self._pool: AsyncPool | None = None
        if warm and self.options.worktree:
            raise ValueError("warm cannot go with worktree=True, as a worktree is copied when its conversation begins")
        self.open({"worktree": False})  # A trial, which needs no copy of the folder.

    def open(self, own: Mapping[str, Any]) -> ServedCommand:
        command = _tried(ServedCommand.open(self.provider, **_deferring(merged(self.given, own, _WHOSE))))
        if (pool := self._pool) is not None:
            pool._spares.serve(command)
        return command

    @asynccontextmanager
    async def warming(self) -> AsyncIterator[None]:
        """Keep processes started during the block."""
        pool = self._pool = AsyncPool(self.provider, warm=self._warm, **self.given) if self._warm else None
        try:
            yield
        finally:
            if pool is not None:
                await pool.aclose()

    def load(self, state: str, provider: Provider, options: Mapping[str, Any]) -> ServedCommand:
        place = placed.kept(self.options.place, options.get("place"), _WHOSE)
        return _tried(ServedCommand.load(state, provider, **_deferring({**options, "place": place})))


def _deferring(options: Mapping[str, Any]) -> dict[str, Any]:
    return {**options, **{name: options.get(name) or RequestEvent.defer for name in REQUEST_HANDLERS}}


def _tried(command: ServedCommand) -> ServedCommand:
    try:
        command._try_out()
    except BaseException:
        command._state.workspace.release()
        raise
    return command
