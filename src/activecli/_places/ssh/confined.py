"""A sandbox on the other machine. A plain login reads the files there for its plan, and a second one runs it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing

from activecli._files import Files
from activecli._places import network
from activecli._places.machine import PlaceMachine
from activecli._places.sandbox import hooks
from activecli._places.sandbox.host import Host
from activecli._places.sandbox.site import SandboxSite
from activecli._places.site import Dial, Site
from activecli._places.ssh import client
from activecli._places.ssh.ports import as_asked
from activecli.errors import ActiveCliError, PlaceError, WorkingDirError
from activecli.places import Sandbox, Ssh


class ConfinedSite(Site):
    """Only `command` logs in. All else is asked after it, and answered from what it found."""

    _inner: SandboxSite
    _environ: dict[str, str]
    _home: str

    def __init__(self, login: Site, place: Ssh, sandbox: Sandbox) -> None:
        super().__init__(login.provider, login.working_dir)
        self.name, self.lease, self.keeps_daemons = f"the sandbox on {place.host}", login.lease, login.keeps_daemons
        self._login, self._place, self._sandbox = login, place, sandbox
        self._planning = threading.Lock()

    def command(self, python_args: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        def put(path: str, data: bytes) -> None:
            far.put(path, [data], replace=True)
            stack.enter_context(far.at_a_glance(project))  # What the last one remembers is out of date.

        with self._planning, closing(PlaceMachine(self._login, (), self.give_up)) as far, ExitStack() as stack:
            self._home, project = far.folder("home"), far.expanded(self.working_dir)
            stack.enter_context(far.at_a_glance(project))
            host = Host(far, self._login.surroundings(far, far.greeting.environ), far.greeting.python, put)
            inner = self._inner = SandboxSite(self._sandbox, self.provider, project, host)
            try:
                argv, variables = inner.command(python_args)
            except (PlaceError, WorkingDirError) as error:
                raise self._located(error) from None
            self._environ, self.remarks = inner.environment({}), inner.remarks
        return self._login.command(client.becoming(argv, variables))

    def explain(self, exit_code: int | None, stderr: str) -> ActiveCliError:
        if exit_code == client.OWN_FAILURE:
            return self._login.explain(exit_code, stderr)
        return self._located(self._inner.explain(exit_code, stderr))

    def _located(self, error: ActiveCliError) -> ActiveCliError:
        error.args = (f"On {self._place.host}: {error.args[0]}",)
        return error

    def environment(self, there: Mapping[str, str]) -> dict[str, str]:
        return dict(self._environ)

    def login_home(self, files: Files) -> str:
        files.folder("home")  # It waits for the link, and so for `command`.
        return self._home

    def services(
        self, files: Files, environ: dict[str, str], urls: Sequence[str], notice: Callable[[str], object]
    ) -> dict[int, Dial]:
        """The way out is through this machine, so nothing that is set there has a say in where it leads."""
        hooks.check(files, environ, self._inner.needs, notice)
        inherited = {} if self.provider.clear_env else os.environ
        proxies = {name: value for name, value in inherited.items() if name.lower().endswith("_proxy")}
        return network.confined(as_asked(self.provider, proxies), environ, urls, self._sandbox.network, notice, ())
