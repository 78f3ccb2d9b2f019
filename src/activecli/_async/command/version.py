"""Asks a CLI for its version, for a driver whose process named none."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic

from activecli._async.run import AsyncRun
from activecli._client.base import ClientBase
from activecli.provider import Provider
from activecli.toolkit import VersionCommand

_LOOK_AGAIN = 0.1


async def ask_version(provider: Provider, working_dir: str, unwanted: Callable[[], object]) -> str | None:
    """What `--version` says, or `None` if the answer ceased to be wanted."""
    client = ClientBase(provider, working_dir=working_dir, timeout=provider.startup_timeout)
    run = AsyncRun(client, VersionCommand())
    try:
        run.start()
        while not await run.wait(deadline=monotonic() + _LOOK_AGAIN):
            if unwanted():
                await run.end()
                return None
    except BaseException:
        run.abandon()
        raise
    return str(run.result())
