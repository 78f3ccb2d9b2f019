"""What a sandbox sees, as a set of mounts.

Nothing gets in by way of a link that an agent could have made: one in a folder that this sandbox, or an earlier one,
may write. And nothing that holds a home folder gets in at all.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from activecli._files import Files
from activecli._host.written import digest

_MOST_LINKS = 40


class Mount(NamedTuple):
    kind: Literal["read", "write", "state", "empty", "hidden", "link"]
    """`state` is a writable folder of the sandbox's own. `empty` is a writable one that does not last."""
    path: str
    source: str = ""
    """A real path, or a link's target."""


class Route(NamedTuple):
    real: str
    links: dict[str, str]
    """Each link on the way, with its target."""


def within(path: str, *folders: str) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def upward(path: str) -> Iterator[str]:
    """A path and its parents."""
    yield path
    while path != "/":
        yield (path := posixpath.dirname(path))


class View:
    def __init__(self, files: Files, homes: Iterable[str], marks: str) -> None:
        """`marks` is the folder that has a file for each path that a sandbox was ever let write."""
        self.files, self._marks = files, marks
        self.homes = {files.realpath(home) for home in homes if home.startswith("/")}
        self.writable: list[str] = []
        self.private: list[str] = []
        """Folders with credentials. Only what is named in them is shown."""
        self._mounts: dict[str, Mount] = {}
        self._targets: dict[str, str | None] = {}

    def route(self, path: str) -> Route:
        real, links, followed = "/", {}, 0
        names = path.split("/")[::-1]
        while names:
            step = posixpath.normpath(posixpath.join(real, names.pop()))
            if step not in self._targets:
                self._targets[step] = self.files.readlink(step) if self.files.islink(step) else None
            if (target := self._targets[step]) is None or (followed := followed + 1) > _MOST_LINKS:
                real = step
            else:
                links[step] = target
                real = "/" if target.startswith("/") else real
                names += target.split("/")[::-1]
        return Route(real, links)

    def mark(self, path: str) -> str:
        return posixpath.join(self._marks, digest(path))

    def is_tainted(self, real: str) -> bool:
        """Whether an agent could have written this."""
        return within(real, *self.writable) or any(self.files.lexists(self.mark(up)) for up in upward(real))

    def planted(self, route: Route) -> str | None:
        """A link on a route that an agent could have made."""
        return next((link for link in route.links if self.is_tainted(posixpath.dirname(link))), None)

    def holds_home(self, real: str) -> bool:
        return any(within(home, real) for home in self.homes)

    def add(self, mount: Mount) -> None:
        self._mounts[mount.path] = mount

    def add_links(self, route: Route) -> None:
        for link, target in route.links.items():
            self._mounts.setdefault(link, Mount("link", link, target))

    def safe(self, path: str) -> Route | None:
        """The route of a path that exists and may be shown."""
        if not path.startswith("/") or not self.files.exists(path):
            return None
        route = self.route(path)
        is_wide = self.holds_home(route.real) or any(within(folder, route.real) for folder in self.private)
        return None if is_wide or self.planted(route) else route

    def show(self, path: str) -> str | None:
        """Make a path readable if that is safe, and return its real path."""
        if not (route := self.safe(path)):
            return None
        self.add_links(route)
        if not self.shows(route.real):
            self.add(Mount("read", route.real, route.real))
        return route.real

    def shows(self, real: str) -> bool:
        """Whether the sandbox sees the machine's own file at this path."""
        nearest = next((self._mounts[up] for up in upward(real) if up in self._mounts), None)
        return nearest is not None and nearest.kind in ("read", "write") and nearest.source == nearest.path

    def mounts(self) -> list[Mount]:
        """Parents come first."""
        needed = (
            one for one in self._mounts.values() if one.kind != "link" or not self.shows(posixpath.dirname(one.path))
        )
        return sorted(needed, key=lambda mount: mount.path.count("/"))
