"""The site of `Ssh`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence

from activecli._files import Files
from activecli._host import discovery, environment
from activecli._places import network
from activecli._places.site import Dial, Site
from activecli._places.ssh import client
from activecli.errors import ActiveCliError
from activecli.places import Ssh
from activecli.provider import Provider

_FORWARDED = "SSH_AUTH_SOCK", "DISPLAY"
"""On a shared connection, sshd names the agent that any earlier session has forwarded."""


class SshSite(Site):
    keeps_daemons = True  # Such as the shared connection to a jump host, which ControlPersist asks for.

    def __init__(self, place: Ssh, provider: Provider, working_dir: str) -> None:
        super().__init__(provider, working_dir)
        assert place.place is None
        self.place, self.name, self.lease = place, f"the machine {place.host}", place.lease
        self._path: str | None = None

    def command(self, python_args: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        return client.command(self.place, python_args, self.provider.startup_timeout)

    def explain(self, exit_code: int | None, stderr: str) -> ActiveCliError:
        return client.explain(self.place, exit_code, stderr)

    def surroundings(self, files: Files, there: Mapping[str, str]) -> Mapping[str, str]:
        if self._path is None and not self.provider.clear_env:
            self._path = discovery.augmented_path(there, self.provider._install_folders, files)
        return {**there, "PATH": self._path} if self._path else there

    def environment(self, there: Mapping[str, str]) -> dict[str, str]:
        provider = self.provider
        left_out = *_FORWARDED, *provider._not_inherited
        inherited = {} if provider.clear_env else {name: there[name] for name in there if name not in left_out}
        return environment.updated(inherited, provider.env)

    def services(
        self, files: Files, environ: dict[str, str], urls: Sequence[str], notice: Callable[[str], object]
    ) -> dict[int, Dial]:
        return network.loopback(as_asked(self.provider), urls)


def as_asked(provider: Provider) -> Provider:
    """Without this program's variables and this user's settings, which the CLI there does not have."""
    return provider.replace(clear_env=True, env={"HOME": os.devnull, **provider.env})
