"""`Container` as a `Site`: the sandbox's plan and warden, with an image for the system and an engine for bubblewrap."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from posixpath import basename
from typing import Any

from activecli._places.sandbox import inherited
from activecli._places.sandbox.host import Host
from activecli._places.sandbox.plan import Plan
from activecli._places.sandbox.site import SandboxSite, preparing, warden_command
from activecli._places.sandbox.tools import Tools
from activecli._providers import footprints
from activecli.errors import ActiveCliError, PlaceError, UnsupportedError
from activecli.places import Container, Sandbox
from activecli.provider import Provider

_CONFINED = (
    *("--interactive", "--rm", "--pull=never", "--network=none", "--log-driver=none", "--no-healthcheck"),
    *("--cap-drop=all", "--security-opt=no-new-privileges", "--label=activecli"),
    "--security-opt=label=disable",  # SELinux would keep it from the project, short of relabeling the user's files.
)
# podman would pass the user's proxy and its password in, and detach at two bytes that any frame can hold.
_OF_PODMAN = "--http-proxy=false", "--detach-keys="
_PROXIES = [name for kind in ("HTTP", "HTTPS", "FTP", "ALL") for name in (f"{kind}_PROXY", f"{kind.lower()}_proxy")]
_OF_ENGINES = (
    r"HOME|USER|TMPDIR|XDG_\w+|DBUS_SESSION_BUS_ADDRESS|DOCKER_(HOST|CONTEXT|CONFIG|API_VERSION)"
    r"|CONTAINER_HOST|CONTAINERS_\w*CONF\w*|STORAGE_(DRIVER|OPTS)"
)
_XDG = "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"
_CAUSES = {
    r"image not known|No such image|Unable to find image": (
        "The image {image} is not here, and is never pulled unasked. Run `{engine} pull {image}`, or build it."
    ),
    r"exec.*(not found|no such file)": (
        "The image {image} has no {python}. Install Python 3.9 or later in it, or give its path there as python=."
    ),
    r"needs Python 3": "The Python in the image {image} is too old. Install Python 3.9 or later in it.",
    r"[Cc]onnect to (the )?(Docker|Podman)": (
        "{engine} cannot reach its engine. Start that, check that you may use its socket, or choose another engine=."
    ),
    r"another file was mounted": (
        "The container did not get this machine's own files. Use an engine that runs here, not in a virtual machine."
    ),
    r"project is not writable": (
        'The container\'s user cannot write the project. With rootless docker, pass args=["--user=0:0"].'
    ),
}


class _Image(Tools):
    """The image has the programs, so none of this machine's is shown."""

    def show_system(self) -> None:
        pass

    def show_path(self) -> None:
        pass

    def show_launcher(self, words: Sequence[str], home: str) -> None:
        pass

    def show_program(self, path: str) -> None:
        pass


class _Plan(Plan):
    _tools = _Image

    def _runner(self) -> dict[str, Any]:
        return {}


class ContainerSite(SandboxSite):
    name = "the container"
    keeps_daemons = True  # Rootless podman leaves one process, which all of the user's containers share.
    _plan = _Plan

    def __init__(self, place: Container, provider: Provider, working_dir: str) -> None:
        super().__init__(Sandbox(read=place.read, write=place.write, network=place.network), provider, working_dir)
        self._container, self._engine = place, place.engine

    @property
    def host(self) -> Host:
        if sys.platform != "linux":
            raise UnsupportedError(
                f"A container needs this program to run on Linux, and this is {sys.platform}. Use Ssh(host)."
            )
        return super().host

    def command(self, python_args: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        with preparing(self.name):
            plan = self.plan()
            for managed in self.provider.footprint.managed:
                plan.view.show(managed)
            self.remarks, self._writable = plan.state.remarks, plan.view.writable
            return self._guarded(warden_command(plan, plan.python(), python_args, engine=self._engine_spec(plan)))

    def _engine_spec(self, plan: Plan) -> dict[str, object]:
        place, program = self._container, self._find_engine(plan)
        self._engine, name = basename(program), f"activecli-{os.urandom(8).hex()}"
        run = [program, "run", *_CONFINED, f"--name={name}", f"--user={os.geteuid()}:{os.getegid()}"]
        run += f"--workdir={plan.project}", f"--entrypoint={place.python}"
        # `docker` can be a link to podman, or a short script that runs it.
        start = plan.host.files.read(program, 1024, cut=True)
        is_podman = "podman" in basename(os.path.realpath(program)) or (start[:2] == b"#!" and b"podman" in start)
        run += _OF_PODMAN if is_podman else (f"--env={variable}=" for variable in _PROXIES)
        if os.geteuid() == 0:
            run.append("--cap-add=SETFCAP")  # Without it, root cannot make the user namespace of Codex's own sandbox.
        elif is_podman:
            run.append("--userns=keep-id")
        return {
            "run": run,
            "last": [*place.args, "--", place.image],
            "tmpfs": ",notmpcopyup" if is_podman else "",
            "remove": [program, "rm", "--force", "--volumes", *(["--time=0"] if is_podman else []), name],
            "environ": _engine_variables(plan),
        }

    def _find_engine(self, plan: Plan) -> str:
        chosen, tools = self._container.engine, plan.tools
        if chosen and "/" in chosen:
            found = path if tools.trusted(path := os.path.abspath(os.path.expanduser(chosen))) else None
        else:
            programs = (tools.find(name, trusted=True) for name in ([chosen] if chosen else ["podman", "docker"]))
            found = next(filter(None, programs), None)
        if found is None:
            raise PlaceError(
                f"A container needs {chosen or 'podman or docker'}, and there is none outside the agent's folders. "
                "Install one, as with `apt install podman`, or give its path as engine=."
            )
        return found

    def explain(self, exit_code: int | None, stderr: str) -> ActiveCliError:
        place = self._container
        if cause := next((cause for pattern, cause in _CAUSES.items() if re.search(pattern, stderr)), None):
            return PlaceError(cause.format(image=place.image, python=place.python, engine=self._engine))
        said = " ".join(stderr.split())[-500:] or "it gave no reason"
        return PlaceError(f"{self._engine} did not start the container (status {exit_code}): {said}")

    def _variables(self, host: Host, notice: Callable[[str], object] = bool) -> dict[str, str]:
        provider = self.provider
        names = () if provider.clear_env else _XDG
        environ = {name: host.environ[name] for name in names if name in host.environ and name not in provider.env}
        environ |= inherited.variables(provider, os.environ, notice=notice)
        return {**environ, "HOME": environ.get("HOME") or host.files.home(host.environ)}

    def environment(self, there: Mapping[str, str]) -> dict[str, str]:
        """The image's variables hold, except those that would move the CLI's state off its lasting folder."""
        dropped = {*_XDG, *footprints.folder_variables(self.provider.footprint), *_PROXIES, *self.provider.env}
        return {name: value for name, value in there.items() if name not in dropped} | super().environment(there)


def _engine_variables(plan: Plan) -> dict[str, str]:
    """They are part of the warden's arguments, so none is a secret. The engine finds its helpers on `PATH`."""
    view = plan.view
    environ = {name: value for name, value in os.environ.items() if re.fullmatch(_OF_ENGINES, name)}
    for name in "DOCKER_HOST", "CONTAINER_HOST":
        if environ.get(name) and not environ[name].startswith("unix://"):
            raise UnsupportedError(f"{name} names another machine, which cannot mount the project. Unset it.")
    routes = ((folder, view.route(folder)) for folder in (*os.get_exec_path(), "/usr/bin", "/usr/sbin"))
    own = (one for one, route in routes if one[:1] == "/" and not (view.planted(route) or view.is_tainted(route.real)))
    return {**environ, "PATH": ":".join(own)}
