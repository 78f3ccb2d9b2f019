"""`Sandbox` as a `Site`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache

from activecli._files import Files
from activecli._host import written
from activecli._places import network
from activecli._places.sandbox import hooks, imports, inherited
from activecli._places.sandbox.host import Host, local_host
from activecli._places.sandbox.plan import Plan
from activecli._places.site import Dial, Site
from activecli._providers import footprints
from activecli._runtime.refusals import raise_if_shortage
from activecli.errors import ActiveCliError, PlaceError
from activecli.places import Sandbox
from activecli.provider import Provider

_WARDEN = "activecli._places.sandbox.warden"
_RUN_WARDEN = (
    "import sys;sys.version_info<(3,9)and sys.exit('activecli: a place needs Python 3.9 or later');"
    f"sys.path.insert(0,sys.argv[1]);from {_WARDEN}.run import main;main()"
)
_OF_THE_HOST = (
    *("PATH", "USER", "LOGNAME", "SHELL", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "NVM_DIR"),
    *("RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "JAVA_HOME", "GOROOT", "VOLTA_HOME", "LD_LIBRARY_PATH"),
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"),
)
_NAMESPACES = (
    "This system forbids the user namespaces that the sandbox needs. Allow them with "
    "`sysctl user.max_user_namespaces=15000`, on Debian with `sysctl kernel.unprivileged_userns_clone=1`, and on "
    "Ubuntu with an AppArmor profile for bwrap. In a container, its seccomp profile has to allow them."
)
_CAUSES = {
    r"namespace|[ug]id map|RTM_NEW(ADDR|LINK)|make / slave|pivot_root": _NAMESPACES,
    r"mount proc": "The sandbox cannot mount /proc. In a container, pass `--security-opt systempaths=unconfined`.",
    r"Unknown option": "This bubblewrap is too old for the sandbox. Upgrade it, to one that has --bind-fd.",
    r"needs Python 3": "The sandbox needs Python 3.9 or later. Install a newer `python3`.",
}


class SandboxSite(Site):
    """With a `host`, its command is one to run on that machine."""

    name = "the sandbox"
    _plan = Plan

    def __init__(self, place: Sandbox, provider: Provider, working_dir: str, host: Host | None = None) -> None:
        super().__init__(provider, working_dir)
        self.place, self._far = place, host
        self._writable: list[str] = []
        self._spans: list[imports.Span] = []
        self.needs: list[hooks.Need] = []

    @property
    def host(self) -> Host:
        return self._far or local_host(self.provider)

    def plan(self, *, logging_in: bool = False) -> Plan:
        host, remarks = self.host, list[str]()
        environ = self._variables(host, remarks.append)
        plan = self._plan(self.place, self.provider, self.working_dir, host, environ, logging_in=logging_in)
        plan.state.remarks += remarks
        self.needs = plan.state.needs
        if self._far is None:
            written.known.add(f"{plan.root}/written")
        return plan

    def command(self, python_args: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        with preparing(self.name):
            plan = self.plan()
            python = plan.python()
            self.remarks, self._writable = plan.state.remarks, [] if self._far else plan.view.writable
            return self._guarded(warden_command(plan, python, [python, *python_args]))

    def _guarded(self, command: tuple[list[str], dict[str, str]]) -> tuple[list[str], dict[str, str]]:
        self._spans.append(imports.guard(self._writable))
        return command

    def ended(self, notice: Callable[[str], object]) -> None:
        if self._spans:  # Whichever link it was, the later spans cover those that are left.
            self._spans.pop(0).end()

    def explain(self, exit_code: int | None, stderr: str) -> ActiveCliError:
        said = stderr.strip().rpartition("\n")[2][:500]
        known = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, said))
        return PlaceError(next(known, f"The sandbox did not start (status {exit_code}): {said or 'it gave no reason'}"))

    def _variables(self, host: Host, notice: Callable[[str], object] = bool) -> dict[str, str]:
        provider = self.provider
        names = () if provider.clear_env else (*_OF_THE_HOST, *footprints.folder_variables(provider.footprint))
        environ = {name: host.environ[name] for name in names if name in host.environ and name not in provider.env}
        environ |= inherited.variables(provider, host.environ, files=host.files, notice=notice)
        return {**environ, "HOME": environ.get("HOME") or host.files.home(host.environ)}

    def environment(self, there: Mapping[str, str]) -> dict[str, str]:
        environ = self._variables(self.host)
        return {**environ, **self.provider.footprint.added_variables(environ)}

    def services(
        self, files: Files, environ: dict[str, str], urls: Sequence[str], notice: Callable[[str], object]
    ) -> dict[int, Dial]:
        hooks.check(files, environ, self.needs, notice)
        return network.confined(self.provider, environ, urls, self.place.network, notice, self._writable)


@contextmanager
def preparing(name: str = "the sandbox") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise_if_shortage(f"prepare {name}", error)
        raise PlaceError(f"Cannot prepare {name}: {error}. Check that path and its permissions.") from error


def warden_command(plan: Plan, python: str, inside: Sequence[str], **more: object) -> tuple[list[str], dict[str, str]]:
    """The arguments and variables of a warden that runs `inside` in the sandbox."""
    view, libraries = plan.view, plan.host.environ.get("LD_LIBRARY_PATH", "").split(":")
    safe = [one for one in libraries if (route := view.safe(one)) and not view.is_tainted(route.real)]
    spec = ascii({**plan.spec(), **more})
    environ = {"LD_LIBRARY_PATH": ":".join(safe)} if safe else {}
    return [python, "-ISc", _RUN_WARDEN, _install_warden(plan), spec, *inside], environ


def _install_warden(plan: Plan) -> str:
    """Its code goes to the state folder, which no agent can write, and where Python keeps it compiled."""
    version, sources = _warden()
    folder = f"{plan.root}/warden/{version}"
    package = f"{folder}/{_WARDEN.replace('.', '/')}"
    if not plan.host.files.exists(f"{package}/run.py"):
        for name, source in sources.items():
            plan.host.put(f"{package}/{name}.py", source)
    return folder


@cache
def _warden() -> tuple[str, dict[str, bytes]]:
    from importlib.resources import files

    parts = {part.name: part for part in files(_WARDEN).iterdir() if re.fullmatch(r"[a-z]\w*\.py", part.name)}
    in_order = sorted(parts, key=lambda name: (name == "run.py", name))  # Where `run` is, all the others are.
    sources = {name.removesuffix(".py"): parts[name].read_bytes() for name in in_order}
    return written.digest(*sources.values()), sources
