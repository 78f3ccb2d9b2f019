"""Runs a plan on podman or docker, for a spec that has an `engine`.

An engine takes its sources by name, and an agent in another container could swap one for a link meanwhile. So the first
thing that runs inside compares what was mounted with what was meant.
"""

from __future__ import annotations

import _thread
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from activecli._places.sandbox.warden import bubblewrap, gate, paths
from activecli._places.sandbox.warden.paths import Spec

Mounts = dict[str, tuple[str, str]]
"""The kind and the source of each path."""

_TIME_TO_REMOVE = 20.0
_CHECK = """\
import os, sys
if {writes} and not os.access(".", os.W_OK):
    sys.exit("activecli: the project is not writable")
for path, known in {known!a}.items():
    if not os.path.exists(path) or os.stat(path)[1:3] != known:
        sys.exit("activecli: another file was mounted at " + ascii(path))
"""
_DOOR = "/run/activecli-gate"


def start(spec: Spec, inside: list[str], serve: Callable[[socket.socket], None]) -> int:
    """The pid of the engine's client. `inside` is Python's arguments, which end with its program.

    `serve` gets the connection by which that program hands over the gate's listener.
    """
    engine, mounts, hand_over = spec["engine"], _mounts(spec), gate.hand_over(path=_DOOR)
    with suppress(ImportError, OSError):  # Then the program finds no door, and says that it has no gate.
        import ctypes  # noqa: F401  The gate needs it, and a Python can be built without it.

        mounts[_DOOR] = "write", _await_listener(spec, serve)
    words, known = list[str](), {}
    for path, (kind, source) in mounts.items():
        if kind == "empty" or (kind == "hidden" and os.path.isdir(source)):
            words += "--tmpfs", f"{path}:{'rw,exec,mode=1777' if kind == 'empty' else 'ro'}{engine['tmpfs']}"
            continue
        if kind != "hidden":
            known[path] = os.fstat(paths.pin(source))[1:3]  # It stays open, so that its number is not used again.
        fields = ["type=bind", f"source={os.devnull if kind == 'hidden' else source}", f"target={path}"]
        fields += ["readonly"] if kind in ("read", "hidden") else []
        words += "--mount", ",".join('"' + field.replace('"', '""') + '"' for field in fields)
    check = _CHECK.format(known=known, writes=os.access(spec["project"], os.W_OK))
    argv = [*engine["run"], *words, *engine["last"], *inside[:-1], check + hand_over + inside[-1]]
    ignored = signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGINT, signal.SIGTERM
    return os.posix_spawn(argv[0], argv, engine["environ"], setsigdef=ignored)


def _await_listener(spec: Spec, serve: Callable[[socket.socket], None]) -> str:
    """The path of a socket that takes one connection, which comes before the agent runs."""
    path, door = f"{spec['calls']}.door", socket.socket(socket.AF_UNIX)
    with paths.Opened(os.path.dirname(path)) as folder:  # The whole path may be too long for a socket.
        door.bind(f"{folder}/{os.path.basename(path)}")
    door.listen(1)

    def take() -> None:
        with door:
            connection = door.accept()[0]
        serve(connection)

    _thread.start_new_thread(take, ())
    return path


def _mounts(spec: Spec) -> Mounts:
    """Parents come first."""
    wanted = [*spec["mounts"], *(("read", path, path) for path in spec["frozen"])]
    mounts: Mounts = {}
    links = []
    for kind, path, source in sorted(wanted, key=lambda mount: mount[1].count("/")):
        above = _above(mounts, path)
        if in_state := above and mounts[above][0] == "state":
            is_folder = kind != "link" and (kind == "empty" or os.path.isdir(source or path))
            below = os.path.relpath(path, above)
            bubblewrap._make_room(mounts[above][1], below, is_folder, source if kind == "link" else None)
        if kind != "link":
            mounts[path] = kind, source or path
        elif not in_state:
            links.append(path)
    for link in reversed(links):
        mounts.update(_through(mounts, link))
    for path in list(mounts):  # The engine would make the folders on the way for root alone.
        if paths.within(above := _above(mounts, path), spec["home"]) and mounts[above][0] == "empty":
            while (path := os.path.dirname(path)) != above:
                mounts.update({} if ":" in path else {path: ("empty", path)})
    return dict(sorted(mounts.items(), key=lambda item: item[0].count("/")))


def _above(mounts: Mounts, path: str) -> str:
    """The nearest mount that holds a path, or nothing."""
    while (path := os.path.dirname(path)) != "/":
        if path in mounts:
            return path
    return ""


def _through(mounts: Mounts, link: str) -> Mounts:
    """An engine makes no links, so all that one leads to is mounted again under its name."""
    real = os.path.realpath(link)
    again = {link + path[len(real) :]: mount for path, mount in mounts.items() if paths.within(path, real)}
    if link not in again and (above := _above(mounts, real)) and mounts[above][0] in ("read", "write"):
        again[link] = mounts[above][0], mounts[above][1] + real[len(above) :]
    return {path: mount for path, mount in again.items() if path not in mounts}


def remove(spec: Spec) -> None:
    """End and delete the container. Its client's status is no sign of that: on SIGTERM podman exits 0 at once."""
    import subprocess

    paths.remove(spec["calls"] + ".door")
    engine, deadline = spec["engine"], time.monotonic() + _TIME_TO_REMOVE
    with suppress(OSError, subprocess.TimeoutExpired):
        for _ in range(3):  # The engine may be at work on the container itself.
            seconds = deadline - time.monotonic()
            done = subprocess.run(
                engine["remove"], env=engine["environ"], input=b"", capture_output=True, timeout=seconds
            )
            if done.returncode == 0 or b"no such container" in done.stderr.lower():
                return
    paths.tell(f"The container may be left. Remove it with `{' '.join(engine['remove'])}`.")
