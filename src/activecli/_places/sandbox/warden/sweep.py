"""Renames the protected paths that the agent may have made or changed, and leaves the user's alone.

A file is the agent's if it was born while a call of the agent's was in flight, or if it is older and came to its name
while the agent was renaming. Any other is the user's, and so is one that the user's git has staged. Where the gate
refuses nothing, as in packages, any call between a file's birth and its last change makes it the agent's.

A pass during which the agent was idle settles all that went before, so the next one looks back only as far as that.
"""

from __future__ import annotations

import fcntl
import os
import signal
import stat
from collections.abc import Iterator
from contextlib import suppress

from activecli._places.sandbox.warden import moments, paths, placeholders, project, reach
from activecli._places.sandbox.warden.moments import Moments
from activecli._places.sandbox.warden.paths import Spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activecli._places.sandbox.warden.index import Index

_SUFFIX = ".untrusted"
_OBEYED_BY_GIT = {*project.OF_A_STORE, "config.worktree", "modules", "worktrees", "rebase-merge"} - {"HEAD"}
_SECOND = 10**9
_NO_FOLLOW, _BIRTH = 0x100, 0x800


class Sweep:
    def __init__(self, spec: Spec, calls: Moments, walked: dict[str, int]) -> None:
        """`walked` has the inode of each folder at the start, as far as that is known."""
        self._spec, self._calls, self._walked = spec, calls, walked
        self.settled: int = spec["since"]
        self.accepted: dict[str, tuple[int, int]] = dict(spec.get("accepted", {}))
        """The inode and the last change of each path that was found to be the user's."""
        self._indexes: dict[str, Index] = {}
        self._is_written = self._is_staging = False
        known = spec["known"].items()
        self._own = {(os.path.basename(path), was[1]) for path, was in known if isinstance(was, tuple) and not was[2]}
        """The name and the inode of each that was there at the start. It stays mounted when its folder moves."""
        self._shared: dict[str, None] = {}
        """The user's files that were changed after a call of the agent's."""

    def run(self, *, last: bool) -> None:
        """Only the last pass looks into packages, which an install may be at work on."""
        spec, started, walked, renamed = self._spec, moments.now(), dict[str, int](), list[str]()
        self._shared, self._is_written, self._is_staging = {}, False, False
        skip = {*spec["frozen"], *(() if last else project.BULKY)}
        found = list(project.search(spec, spec["project"], skip=skip, walked=walked, force=last))
        for path, is_bare in dict.fromkeys([*found, *((path, False) for path in spec["reached"])]):
            for planted in self._planted_in_store(path) if is_bare else self._planted(path):
                if self._is_staging and not last:  # A checkout writes its index after its files.
                    continue
                try:
                    _set_aside(planted)
                    renamed.append(planted)
                except FileNotFoundError:  # Another sandbox was quicker.
                    pass
                except OSError as error:
                    if last:
                        paths.tell(f"The agent may have made {planted}. It cannot be renamed: {error.strerror}.")
            if not (last or is_bare) and path in self.accepted and path not in spec["reached"]:
                more = (one for one in reach.reached_from(spec, path) if not paths.within(one, path))
                self._guard(*(one for one in more if one not in spec["reached"] and one not in spec["known"]))
        for path, target in spec["known"].items():
            if isinstance(target, str) and not os.path.lexists(path) and (path in renamed or not self._calls.is_gated):
                with suppress(OSError), paths.Opened(os.path.dirname(path)) as folder:
                    os.symlink(target, f"{folder}/{os.path.basename(path)}")
        if not (self._is_written or self._is_staging) and not self._calls.overlap(started, moments.now() + _SECOND):
            self.settled, self._walked = started, walked
        self._tell(f"Git or a CLI would obey these, which the agent may have made. Each now ends in {_SUFFIX}", renamed)
        self._tell("These changed while the agent was at work. If that was not you, review them", list(self._shared))

    def _tell(self, text: str, about: list[str]) -> None:
        if names := [os.path.relpath(path, self._spec["project"]) for path in about]:
            paths.tell(f"{text}: {', '.join(names[:20])}" + (f" and {len(names) - 20} more" if names[20:] else ""))

    def _guard(self, *more: str) -> None:
        """What the user's new link or repository leads to is the user's choice as it is now."""
        for path in more:
            self._accept(path)
        self._spec["reached"] = {**self._spec["reached"], **dict.fromkeys(more)}  # The gate is reading the old one.

    def _accept(self, path: str) -> None:
        for one, found in _tree(path):
            self.accepted[one] = found.st_ino, found.st_ctime_ns

    def _planted(self, path: str) -> list[str]:
        spec = self._spec
        before = spec["known"].get(path) or spec["reached"].get(path)
        above, found = paths.status(os.path.dirname(path)), paths.status(path)
        if above is None or found is None or placeholders.is_empty(path) or before == (paths.target(path) or False):
            return []
        is_in_place = isinstance(before, tuple) and before[0] == above.st_ino
        if is_in_place and before[1] == found.st_ino:  # It is still mounted.
            return []
        if (os.path.basename(path), found.st_ino) in self._own:
            return []
        doubted, is_whole = self._doubted(path)
        if doubted and is_in_place and not before[2]:  # Only the user can have taken the mount away.
            self._shared[path] = None
            self._accept(path)
            return []
        return [path] if doubted and is_whole else doubted

    def _planted_in_store(self, folder: str) -> list[str]:
        parts = (f"{folder}/{name}" for name in project.OF_A_STORE)
        is_spared = any(
            paths.within(folder, one) for one in self._spec["spared"] if len(one) > len(self._spec["project"])
        )
        return [f"{folder}/HEAD"] if not is_spared and any(self._doubted(one)[0] for one in parts) else []

    def _doubted(self, top: str) -> tuple[list[str], bool]:
        """The files at or below a path that may be the agent's, and whether it has no others."""
        is_bulky = not project.BULKY.isdisjoint(top[len(self._spec["project"]) :].split("/"))
        strangers = [] if is_bulky else list(self._strangers_above(top))
        floor = self._spec["since"] if is_bulky or strangers else self.settled
        is_moved = self._spec["is_surveyed"] and any(self._was_moved(*one) for one in strangers)
        doubted, of_the_agent, is_whole = [], list[str](), True
        for path, found in _tree(top):
            inode, changed = self.accepted.get(path, (0, 0))
            is_folder = stat.S_ISDIR(found.st_mode)
            is_suspect = is_shared = False
            if inode != found.st_ino or not (is_folder or changed == found.st_ctime_ns):
                born = self._birth(path)
                # What is put into a new folder changes it too, and is judged for itself.
                until = born if is_folder and born >= floor else found.st_ctime_ns
                is_shared = self._touched(max(born, floor), until)
                if is_bulky or not born:
                    is_suspect = is_shared
                elif inode:  # The user has edited or replaced it.
                    is_suspect = False
                elif born >= self.settled:
                    is_suspect = self._touched(born, born)
                else:
                    is_suspect = self._touched(self.settled, found.st_ctime_ns, moving=True)
                is_suspect = is_suspect or (is_moved and born < self.settled)
                is_suspect = is_suspect or any(paths.within(path, one) for one in of_the_agent)
            if is_folder and is_suspect:
                of_the_agent.append(path)
            elif is_suspect and not self._is_staged(path):
                doubted.append(path)
            else:
                if is_shared and not is_folder and not self._is_staged(path):
                    self._shared[path] = None
                is_whole = is_whole and is_folder
                self.accepted[path] = found.st_ino, found.st_ctime_ns
                self._is_written |= self._calls.is_gated and stat.S_ISREG(found.st_mode) and _is_open_to_write(path)
        if of_the_agent[:1] == [top] and os.path.basename(top).lower() == ".git":
            return [top], True
        if not doubted:
            self.accepted.update((one, (it.st_ino, 0)) for one in of_the_agent if (it := paths.status(one)))
        return doubted, is_whole

    def _strangers_above(self, path: str) -> Iterator[tuple[str, os.stat_result]]:
        """The folders on the way that were not there at the last settled pass."""
        while len(path := os.path.dirname(path)) > len(self._spec["project"]):
            if (found := paths.status(path)) and self._walked.get(path) != found.st_ino:
                yield path, found

    def _was_moved(self, folder: str, found: os.stat_result) -> bool:
        return self._touched(max(self._birth(folder), self.settled), found.st_ctime_ns, moving=True)

    def _touched(self, first: int, last: int, *, moving: bool = False) -> bool:
        last += 0 if last % _SECOND else 2 * _SECOND  # Some file systems round their times down.
        return first <= last and self._calls.overlap(first, last, moving=moving)

    def _birth(self, path: str) -> int:
        """0 if it is not known."""
        if self._calls.is_gated:
            with suppress(ImportError, AttributeError):
                import ctypes
                import struct

                facts = ctypes.create_string_buffer(256)
                if ctypes.CDLL(None).statx(-1, os.fsencode(path), _NO_FOLLOW, _BIRTH, facts) == 0:
                    has, seconds, nanoseconds = struct.unpack_from("I76xqI", facts)
                    return int(seconds * _SECOND + nanoseconds) if has & _BIRTH else 0
        return 0

    def _is_staged(self, path: str) -> bool:
        from activecli._places.sandbox.warden.index import Index

        spec = self._spec
        for git in dict.fromkeys([spec["git"], *(one for one in spec["known"] if one.endswith("/.git"))]):
            if paths.within(path, os.path.dirname(git)) and self._is_the_users(git):
                index = self._indexes.setdefault(git, Index(git))
                self._is_staging |= index.is_locked()
                if index.has(path):
                    return True
        return False

    def _is_the_users(self, git: str) -> bool:
        """Whether the agent cannot have written this `.git` or its store."""
        spec, store, found = self._spec, os.path.realpath(reach.store_of(git)), paths.status(git)
        if any(paths.within(store, one) or paths.within(one, store) for one in spec["spared"] if "/.git" in one):
            return False
        if not paths.within(git, spec["project"]):
            return not any(paths.within(git, one) for one in spec["spared"])
        before = spec["known"].get(git)
        return isinstance(before, tuple) and found is not None and before[1] == found.st_ino


def _tree(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """Parents come first. Of a git store, it has only what could make git run something."""
    pending = [top]
    while pending:
        if (found := paths.status(path := pending.pop())) and not stat.S_ISSOCK(found.st_mode):
            yield path, found
            names = paths.entries(path, force=True) if stat.S_ISDIR(found.st_mode) else {}
            names = {name: None for name in names if not name.endswith(_SUFFIX)}
            is_store = project.is_store(names) and "/.git/" in f"{path}/".lower()
            pending += (f"{path}/{name}" for name in names if not is_store or name.lower() in _OBEYED_BY_GIT)


def _is_open_to_write(path: str) -> bool:
    """An agent that holds a file open needs no further call to write it. Only a file that nobody holds has a lease."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # The usual one would end the warden.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _set_aside(path: str) -> None:
    with paths.Opened(os.path.dirname(path)) as folder:
        old = f"{folder}/{os.path.basename(path)}"
        new = old + _SUFFIX
        if os.path.lexists(new):
            new = f"{old}.{os.urandom(4).hex()}{_SUFFIX}"
        os.rename(old, new)
    if os.path.basename(path).lower() == ".git":  # Under any name, git takes it for a bare repository.
        with suppress(OSError):
            _set_aside(f"{os.path.dirname(path)}/{os.path.basename(new)}/HEAD")
