"""A `Machine` whose CLI runs in a place."""

from __future__ import annotations

import errno
import os
import posixpath
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from activecli._files import Kind, RefusedFile, StrPath
from activecli._host.bridge import RELAY, Bridge
from activecli._host.child import Child, Stdin
from activecli._host.loopback_http import LoopbackHttp
from activecli._host.machine import Machine
from activecli._host.pipes import Sink
from activecli._places.child import PlaceChild
from activecli._places.link import LONGEST_REPLY, Link, LinkGone
from activecli._places.site import Greeting, Site, to_port
from activecli.errors import PlaceError
from activecli.provider import Provider

_PRIVATE = "/.activecli-private"
"""The supervisor replaces this with its private folder."""
_LONGEST_FILE = 1 << 28
_SPARE_LIFE = 2.0
"""Seconds for which a link with no CLI is kept after its last call. The CLI that follows takes it."""


class PlaceMachine(Machine):
    """Files are read through the link of the running CLI, or else through a spare one."""

    def __init__(self, site: Site, urls: Sequence[str] = (), give_up: Callable[[], bool] = bool) -> None:
        self.site = site
        self._urls, self._give_up = urls, give_up
        self._lock = threading.RLock()
        self._taken: list[Link] = []
        self._spare: Link | None = None
        self._spare_timer: threading.Timer | None = None
        self._calls = 0  # It counts beginnings and ends, so that the timer can tell whether the spare is in use.
        self._in_flight = 0
        self._greeting: Greeting | None = None
        self._shipped: set[str] = set()
        self._bridged: dict[int, int] = {}  # The host's port for each of the place's.

    # Links

    def _link(self) -> Link:
        with self._lock:
            self._taken = [link for link in self._taken if not link.over.is_set()]
            if self._spare is not None and not self._spare.over.is_set():
                return self._spare
            return next((link for link in self._taken if link.exit_code is None), None) or self._new_spare()

    def _new_spare(self) -> Link:
        link = Link(self.site)
        link.open(self._give_up)
        self._spare, self._greeting = link, link.greeting
        self._time_spare()
        return link

    def _time_spare(self) -> None:
        def expire(calls: int) -> None:
            with self._lock:
                if self._spare_timer is timer:
                    self.close() if calls == self._calls and not self._in_flight else self._time_spare()

        timer = self._spare_timer = threading.Timer(_SPARE_LIFE, expire, [self._calls])
        timer.daemon = True
        timer.start()

    def _take_spare(self) -> Link | None:
        spare, timer, self._spare, self._spare_timer = self._spare, self._spare_timer, None, None
        if timer is not None:
            timer.cancel()
        return spare

    def take_link(self) -> Link:
        with self._lock:
            if self._spare is None or self._spare.over.is_set():
                self._take_spare()
                self._new_spare()
            link = self._take_spare()
            assert link is not None
            self._taken.append(link)
            return link

    def close(self) -> None:
        with self._lock:
            if (spare := self._take_spare()) is not None:
                spare.close()

    def _call(self, kind: Any, name: str, *args: object, data: bytes = b"", limit: int = LONGEST_REPLY) -> Any:
        for last in False, True:
            with self._lock:
                link = self._link()
                self._calls, self._in_flight = self._calls + 1, self._in_flight + 1
            try:
                return link.call(kind, name, *args, data=data, limit=limit)
            except LinkGone:  # Its CLI may have ended just then.
                if last or link.failure is not None:
                    raise
                link.over.wait()
            finally:
                with self._lock:
                    self._in_flight -= 1
        raise AssertionError

    @property
    def greeting(self) -> Greeting:
        return self._greeting or self._link().greeting

    # Processes

    @property
    def files(self) -> PlaceMachine:
        return self

    def environment(self, provider: Provider) -> dict[str, str]:
        return self.site.environment(self.site.surroundings(self, self.greeting.environ))

    def child(
        self,
        provider: Provider,
        on_stdout: Sink,
        on_change: Callable[[], object],
        *,
        on_stderr: Sink | None = None,
        stdin: Stdin = "pipe",
    ) -> Child:
        return PlaceChild(self, provider, on_stdout, on_change, on_stderr, stdin)

    def shipped(self, path: str) -> str:
        self._shipped.add(path)
        return posixpath.join(_PRIVATE, os.path.basename(path))

    def provide(self, link: Link, environ: dict[str, str]) -> None:
        for path in self._shipped.copy():
            target = posixpath.join(link.greeting.folder, os.path.basename(path))
            link.call(bool, "put", target, True, data=Path(path).read_bytes())
        bridged, self._bridged = self._bridged, {}
        services = self.site.services(self, environ, self._urls, link.notice)
        for port, dial in {**services, **{there: to_port(here) for there, here in bridged.items()}}.items():
            link.services[port] = dial
            try:
                link.call(type(None), "listen", port)
            except OSError as error:
                del link.services[port]
                if port in bridged or error.errno != errno.EADDRINUSE:  # Else the place has a server of its own there.
                    raise PlaceError(f"Port {port} cannot be opened in {self.site.name}: {error.strerror}.") from None

    def bridge(self, line_limit: int, on_message: Callable[[], object]) -> Bridge:
        port = self.free_port()
        relay = ["-c", Path(RELAY).read_text("utf-8")]
        bridge = Bridge(line_limit, on_message, python=self.greeting.python, script=relay, port=port)
        self._bridged[port] = bridge.port
        return bridge

    def http(self, on_change: Callable[[], object], child: Child) -> LoopbackHttp:
        assert isinstance(child, PlaceChild)
        return LoopbackHttp(on_change, dial=partial(_dial, child))

    # Files

    def read(self, path: StrPath, limit: int = 1 << 20, *, cut: bool = False) -> bytes:
        limit = min(limit, _LONGEST_FILE)
        try:
            content: bytes = self._call(bytes, "read", os.fspath(path), limit, cut, limit=limit)
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise RefusedFile(f"{os.fspath(path)} is not a regular file of at most {limit:,} bytes") from None
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        return content

    def stat(self, path: StrPath, *, follow: bool = True) -> os.stat_result | None:
        found = self._call(tuple[(int,) * 10] | None, "status", os.fspath(path), follow)  # type: ignore[misc]
        if found is None:
            return None
        times = dict(zip(("st_atime", "st_mtime", "st_ctime"), found[7:], strict=True))
        exact = {name: ns / 1e9 for name, ns in times.items()} | {f"{name}_ns": ns for name, ns in times.items()}
        return os.stat_result((*found[:7], *(ns // 10**9 for ns in found[7:])), exact)

    def realpath(self, path: StrPath) -> str:
        return str(self._call(str, "realpath", os.fspath(path)))

    def can_execute(self, path: StrPath) -> bool:
        return bool(self._call(bool, "can_execute", os.fspath(path)))

    def entries(self, folder: StrPath, *, strict: bool = False) -> dict[str, Kind]:
        try:
            found: dict[str, Kind] = self._call(dict[str, Kind], "entries", os.fspath(folder))
        except OSError:
            if strict:
                raise
            return {}
        return found

    def walk(self, top: StrPath, skip: str = "") -> Iterator[tuple[str, list[str]]]:
        folders = [os.fspath(top)]
        while folders:
            folder = folders.pop()
            try:
                found = self.entries(folder, strict=True)
            except OSError:
                continue
            paths = {name: posixpath.join(folder, name) for name in found}
            linked = {name for name, kind in found.items() if kind == "link" and self.isdir(paths[name])}
            yield folder, [name for name, kind in found.items() if kind != "folder" and name not in linked]
            folders += (paths[name] for name, kind in found.items() if kind == "folder" and name != skip)

    def glob(self, folder: StrPath, pattern: str, limit: int) -> list[str]:
        return list(self._call(list[str], "glob", os.fspath(folder), pattern, limit))

    def folder(self, name: Literal["home", "account", "temp"]) -> str:
        greeting = self.greeting
        if name == "temp":
            return posixpath.dirname(greeting.folder)
        return greeting.account if name == "account" else greeting.environ.get("HOME") or greeting.account

    def free_port(self) -> int:
        return int(self._call(int, "free_port"))


def _dial(child: PlaceChild, port: int) -> socket.socket:
    assert child.link is not None
    own, other = socket.socketpair()
    child.link.connect(other.detach(), port)
    return own
