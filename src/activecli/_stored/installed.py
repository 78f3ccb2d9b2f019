"""Asks a CLI for its version, where no file tells it. This blocks."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from activecli._host import versions
from activecli._host.machine import Machine
from activecli._stored.peer import started
from activecli.adapter import Launch, Setup
from activecli.provider import Provider
from activecli.subcommand import CommandOutput
from activecli.toolkit import VersionCommand


def with_version(provider: Provider, setup: Setup, environ: Mapping[str, str], give_up: Callable[[], bool]) -> Setup:
    """The setup with its `cli_version`."""

    def ask() -> str | None:
        assert isinstance(setup.machine, Machine)
        launch = Launch(["--version"])
        with started(provider.replace(args=()), setup.machine, launch, environ, setup.working_dir, give_up) as peer:
            code, printed = peer.finish()
        try:
            return str(VersionCommand().parse(CommandOutput(printed.decode(errors="replace"), "", code)))
        except ValueError:  # The start will show what is wrong with it.
            return None

    return versions.with_version(provider, setup, environ, ask)
