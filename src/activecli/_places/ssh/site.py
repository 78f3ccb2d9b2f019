"""The site of `Ssh`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from activecli._files import Files
from activecli._host import discovery, environment
from activecli._places.site import Dial, Servers, Site
from activecli._places.ssh import client
from activecli._places.ssh.ports import Ports
from activecli.errors import ActiveCliError
from activecli.places import Ssh
from activecli.provider import Provider

_FORWARDED = "SSH_AUTH_SOCK", "DISPLAY"
"""On a shared connection, sshd names the agent that any earlier session has forwarded."""


class SshSite(Site):
    """The plain login, whatever else the place asks for."""

    keeps_daemons = True  # Such as the shared connection to a jump host, which ControlPersist asks for.

    def __init__(self, place: Ssh, provider: Provider, working_dir: str) -> None:
        super().__init__(provider, working_dir)
        self.place, self.name, self.lease = place, f"the machine {place.host}", place.lease
        self._path: str | None = None
        self._ports: Ports | None = None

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

    def servers(self, files: Files, given: Servers, urls: Sequence[str]) -> Servers:
        self._ports = Ports(self.provider, urls, files)
        return self._ports.servers(given)

    def services(
        self, files: Files, environ: dict[str, str], urls: Sequence[str], notice: Callable[[str], object]
    ) -> dict[int, Dial]:
        self._ports = self._ports or Ports(self.provider, urls, files)
        return self._ports.services(environ)

    def does_without(self, port: int, code: int, notice: Callable[[str], object]) -> bool:
        return self._ports is not None and self._ports.does_without(port, code, self.name, notice)


def ssh_site(place: Ssh, provider: Provider, working_dir: str) -> Site:
    site = SshSite(place, provider, working_dir)
    if place.place is None:
        return site
    from activecli._places.ssh.confined import ConfinedSite

    return ConfinedSite(site, place, place.place)
