"""Gives a provider's session store its files, its environment and short-lived processes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from activecli._command.options import unsupported
from activecli._host.machine import Machine
from activecli._stored.installed import with_version
from activecli._stored.peer import Process, started
from activecli.adapter import Launch, SessionStore, Setup
from activecli.provider import Provider
from activecli.toolkit import toolkit_of


def open_store(provider: Provider, machine: Machine, setup: Setup, give_up: Callable[[], bool] = bool) -> SessionStore:
    """`setup` gives the working directory and the project's trust."""
    if not provider.capabilities.sessions:
        raise unsupported(provider, "stored sessions")
    return provider.session_store(Access(provider, machine, setup, give_up))


class Access:
    """A `StoreAccess`."""

    def __init__(self, provider: Provider, machine: Machine, setup: Setup, give_up: Callable[[], bool]) -> None:
        self.files, self.put, self.lock = machine, machine.put, machine.lock
        self.environ = machine.environment(provider)
        self.working_dir = machine.expanded(setup.working_dir)
        self.give_up = give_up
        self._provider = provider
        self._setup = Setup(machine=machine, working_dir=self.working_dir, trust_project=setup.trust_project)
        if provider.versioned_packages:
            with machine.reliably():
                self._setup = with_version(provider, self._setup, self.environ, give_up)
        self.cli_version = self._setup.cli_version

    @contextmanager
    def start(self, launch: Launch) -> Iterator[Process]:
        provider = self._provider
        with self.files.reliably():
            launch = toolkit_of(provider).launch(provider, launch, self._setup, self.environ)
        with started(provider, self.files, launch, self.environ, self.working_dir, self.give_up) as process:
            yield process
