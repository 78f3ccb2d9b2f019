"""Turns mounts into bwrap's arguments. A source goes as a descriptor, so no agent can swap it in the meantime."""

from __future__ import annotations

import os
import stat
from binascii import crc32

from activecli._places.sandbox.warden import paths
from activecli._places.sandbox.warden.paths import Spec, suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_SEARCHED_FOR_ROOT = "/etc", "/usr/etc", "/usr/local/etc"


def arguments(spec: Spec, descriptors: list[int]) -> list[str]:
    """It adds to `descriptors` those that bwrap has to inherit."""
    words = ["--unshare-all", "--unshare-user", "--die-with-parent", "--cap-drop", "ALL"]
    words += ["--share-net"] if spec.get("terminal") else ["--new-session", "--as-pid-1"]
    words += "--proc", "/proc", "--dev", "/dev"
    words += "--ro-bind", "/proc/sys", "/proc/sys"  # Root needs no capability to set `core_pattern`.
    mounts = [*spec["mounts"], *(("read", path, path) for path in spec["frozen"])]
    if os.geteuid() == 0:
        words += "--uid", str(spec["stand_in"]), "--gid", str(spec["stand_in"])
        mounts[:0] = (("hidden", path, "") for path in (*_only_roots(), *_kernel_controls()))
        mounts += _accounts(spec)
    mounts.sort(key=lambda mount: mount[1].count("/"))
    last, done = list[str](), dict[str, tuple[str, str]]()
    for kind, path, source in mounts:
        if kind == "state":
            paths.make_private(source)
        above = os.path.dirname(path)
        while above not in done and above != "/":
            above = os.path.dirname(above)
        is_folder = kind != "link" and (kind == "empty" or os.path.isdir(source or path))
        if done.get(above, ("", ""))[0] == "state":
            _make_room(done[above][1], os.path.relpath(path, above), is_folder, source if kind == "link" else None)
            if kind == "link":
                continue
        if kind == "link":
            words += "--symlink", source, path
        elif kind == "empty":
            words += "--tmpfs", path
        elif kind == "hidden" and is_folder:  # For each bind, bwrap reads the table of all the mounts before it.
            is_leaf = not any(other.startswith(path + "/") or (other == path and of != kind) for of, other, _ in mounts)
            (last if is_leaf else words).extend(("--perms", "0555", "--tmpfs", path))
        elif kind == "hidden":
            words += "--ro-bind", os.devnull, path
        else:
            descriptors.append(paths.pin(source))
            words += "--ro-bind-fd" if kind == "read" else "--bind-fd", str(descriptors[-1]), path
        done[path] = kind, source
    return [*words, *last, "--remount-ro", "/", "--chdir", spec["project"]]


def _make_room(folder: str, below: str, is_folder: bool, target: str | None) -> None:
    """bwrap follows links on its way to a mount point, and in the state's folder the agent may have left some."""
    name, _, rest = below.partition("/")
    with paths.Opened(folder) as opened:
        path = f"{opened}/{name}"
        is_wanted = stat.S_ISDIR if rest or is_folder else stat.S_ISREG if target is None else stat.S_ISLNK
        if (found := paths.status(path)) and not (
            is_wanted(found.st_mode) and (rest or not target or os.readlink(path) == target)
        ):
            paths.remove(path)
        with suppress(FileExistsError):
            if rest or is_folder:
                os.mkdir(path, 0o700)
            elif target is None:
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
            else:
                os.symlink(target, path)
    if rest:
        _make_room(f"{folder}/{name}", rest, is_folder, target)


def _only_roots() -> Iterator[str]:
    """Inside, root is still the owner of its files. These are the system's that no other user may read."""
    pending = [folder for folder in _SEARCHED_FOR_ROOT if not os.path.islink(folder)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    continue
                with suppress(OSError):
                    needed = 0o005 if entry.is_dir() else 0o004
                    if entry.stat().st_mode & needed != needed:
                        yield entry.path
                    elif entry.is_dir():
                        pending.append(entry.path)


def _kernel_controls() -> Iterator[str]:
    """All in `/proc` that belongs to no process, less the files that anyone may read and nobody may write."""
    for name in os.listdir("/proc"):
        mode = found.st_mode if (found := paths.status(f"/proc/{name}")) else 0
        is_open = stat.S_ISREG(mode) and mode & 0o226 == 0o004
        if mode and not (name.isdigit() or name == "sys" or stat.S_ISLNK(mode) or is_open):
            yield f"/proc/{name}"


def _accounts(spec: Spec) -> Iterator[tuple[str, str, str]]:
    """Programs look their user up, so the stand-in needs an account."""
    number = spec["stand_in"]
    home = spec["home"] if spec["home"].isprintable() and ":" not in spec["home"] else "/"
    for name, line in ("passwd", f"agent:x:{number}:{number}::{home}:/bin/bash"), ("group", f"agent:x:{number}:"):
        if (others := paths.read(f"/etc/{name}")) is not None:
            content = os.fsencode(line + "\n") + others
            copy = f"{spec['own']}/{name}-{crc32(content):x}"
            if not os.path.exists(copy):
                draft = f"{copy}.{os.getpid()}{paths.DRAFT}"
                with suppress(FileExistsError, FileNotFoundError):  # Another warden was first.
                    paths.write(draft, content)
                    os.chmod(draft, 0o644)
                    os.link(draft, copy)  # One that is replaced could no longer be mounted.
            paths.remove_drafts(copy)
            yield "read", f"/etc/{name}", copy
