# Generated from src/activecli/_async/command/version.py by build_sync.py. Do not edit.
"""Asks a CLI for its version, for a driver whose process named none."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic

from activecli._client.base import ClientBase
from activecli._sync.run import Run
from activecli.provider import Provider
from activecli.toolkit import VersionCommand

_LOOK_AGAIN = 0.1


def ask_version(provider: Provider, working_dir: str, unwanted: Callable[[], object]) -> str | None:
    """What `--version` says, or `None` if the answer ceased to be wanted."""
    client = ClientBase(provider, working_dir=working_dir, timeout=provider.startup_timeout)
    run = Run(client, VersionCommand())
    try:
        run.start()
        while not run.wait(deadline=monotonic() + _LOOK_AGAIN):
            if unwanted():
                run.end()
                return None
    except BaseException:
        run.abandon()
        raise
    return str(run.result())
