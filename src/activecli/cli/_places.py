"""The flags that name a place, and what `doctor` says of places."""

import argparse
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from activecli._host.discovery import find_executable

if TYPE_CHECKING:
    from activecli.places import Place

_WIDER = {
    "read": ("PATH", "a further path that it may read"),
    "write": ("PATH", "a further path that it may write"),
    "network": ("HOST", "a further host that it may reach"),
}
_TRIAL = "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "true"


def add_place_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("where the agent runs").add_argument
    add("--sandbox", action="store_true", help="in a sandbox, where it writes only the project and reaches its model")
    add("--ssh", metavar="HOST", help="on this host, in the absolute path --dir; with --sandbox, in a sandbox there")
    add("--container", metavar="IMAGE", help="in a container of this image, with the project mounted")
    for name, (value, about) in _WIDER.items():
        add(f"--{name}", action="append", metavar=value, help=f"{about}, in a sandbox or container; may be repeated")


def read_place(args: argparse.Namespace) -> "Place | None":
    """Raises `ValueError` for flags that do not go together."""
    wider: dict[str, Any] = {name: values for name in _WIDER if (values := getattr(args, name))}
    if wider and not args.sandbox and args.container is None:
        raise ValueError(f"--{next(iter(wider))} widens a sandbox or a container: add --sandbox or --container")
    if not args.sandbox and args.ssh is None and args.container is None:
        return None
    from activecli.places import Container, Sandbox, Ssh

    if args.container is not None:
        if args.sandbox or args.ssh is not None:
            raise ValueError("--container cannot go with --sandbox or --ssh")
        return Container(args.container, **wider)
    sandbox = Sandbox(**wider) if args.sandbox else None
    return sandbox if args.ssh is None else Ssh(args.ssh, place=sandbox)


def as_flags(place: "Place | None") -> list[str]:
    """The flags that `read_place` made it from."""
    if place is None:
        return []
    values = vars(place)
    if "host" in values:
        return ["--ssh", values["host"], *as_flags(values["place"])]
    wider = [word for name in _WIDER for value in values.get(name) or () for word in (f"--{name}", value)]
    return [*(["--container", values["image"]] if "image" in values else ["--sandbox"]), *wider]


def standing(timeout: float) -> Iterator[tuple[str, str, bool]]:
    """For each kind of place: its name, what was found, and whether it may work here."""
    if sys.platform == "win32":
        yield "all", "a place cannot be used from Windows. Run this program in WSL.", False
        return
    yield "sandbox", *_sandbox(timeout)
    ssh, engine = find_executable("ssh"), find_executable("podman") or find_executable("docker")
    yield "ssh", f"{ssh}. Try a host with --ssh." if ssh else "ssh was not found. Install OpenSSH.", bool(ssh)
    found = f"{engine}. Try an image with --container." if engine else "neither podman nor docker was found."
    yield "container", found, bool(engine)


def _sandbox(timeout: float) -> tuple[str, bool]:
    import subprocess

    from activecli._host.written import safe_path

    if sys.platform != "linux":
        return "it needs Linux.", False
    if (program := find_executable("bwrap", safe_path())) is None:
        return "bwrap was not found. Install bubblewrap.", False
    try:
        done = subprocess.run([program, *_TRIAL], input=b"", capture_output=True, timeout=timeout, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{program} cannot be run: {error}", False
    if done.returncode:
        return f"{program} cannot make one: {' '.join(done.stderr.decode(errors='replace').split())}", False
    return f"{program} works. Try the CLIs in it with --sandbox.", True
