"""Tells cheaply whether what a folder ignores may have changed since it was listed."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from activecli._snapshot.git import Git, split
from activecli._snapshot.listing import Listing
from activecli._snapshot.store import Stamp, is_settled, stamp

_WORTH_A_SEARCH = 200


class RuleFiles:
    """The files on which a first listing rested. It began at `now`, and could not read what is `unread`."""

    def __init__(self, folder: Path, listing: Listing, unread: Iterable[str], now: int) -> None:
        self._folder, self._tracked = folder, listing.tracked
        self._stamps = {path: _stamp(path, now) for path in _sources(folder, listing, unread)}
        indexes = {top: found.git_dir / "index" for top, found in listing.repositories.items()}
        self._indexes = {top: (path, _stamp(path, now)) for top, path in indexes.items()}
        self._unfit = set(listing.unfit)
        self._outdated = False

    def note(self, listing: Listing, newly_ignored: list[str]) -> None:
        """A later listing may have found new rules, a new repository, or a tracked file that was missing."""
        rules = (name for name in (*listing.files, *listing.ignored) if name.rpartition("/")[2] == ".gitignore")
        self._outdated |= any(self._folder / name not in self._stamps for name in rules)
        self._outdated |= not self._unfit.issuperset(listing.unfit)
        self._outdated |= len(newly_ignored) > _WORTH_A_SEARCH or any(map(self._may_count, newly_ignored))

    def outdate(self) -> None:
        self._outdated = True

    def _may_count(self, name: str) -> bool:
        if name.endswith("/") and os.path.lexists(self._folder / name / ".gitignore"):
            return True
        inside = (top for top in self._tracked if name.startswith(top))
        return any(b"\0" + os.fsencode(name[len(top) :]) in b"\0" + self._tracked[top] for top in inside)

    def hold(self, git: Git, files: Collection[str], now: int) -> bool:
        """Whether a first listing would find these files again, if none has come or gone."""
        if self._outdated or any(old is None or _stamp(path, now) != old for path, old in self._stamps.items()):
            return False
        for top, (path, old) in self._indexes.items():
            if (new := _stamp(path, now)) != old or old is None:  # Even `git status` writes the index.
                tracked = git.ask(self._folder / top, "ls-files", "-z", ok=(0, 128))
                if tracked != self._tracked[top] and self._matters(top, tracked, files):
                    return False
                self._indexes[top], self._tracked[top] = (path, new), tracked
        return True

    def _matters(self, top: str, tracked: bytes, files: Collection[str]) -> bool:
        """Whether an ignored file may have become tracked, or a tracked one ignored."""
        old, new = set(split(self._tracked[top])), set(split(tracked))
        return any(top + name in files for name in old - new) or any(top + name not in files for name in new - old)


def _sources(folder: Path, listing: Listing, unread: Iterable[str]) -> Iterator[Path]:
    names = (name for name in (*listing.files, *listing.ignored) if name.rpartition("/")[2] == ".gitignore")
    yield from (folder / name for name in (*names, *unread))
    for above in (*folder.parents, *(folder / top for top in listing.scope)):
        yield from (above / ".git/config", above / ".gitignore")
    for found in listing.repositories.values():
        yield from (found.common_dir / "config", found.common_dir / "info/exclude")
        yield from (found.user_path("core.excludesfile", "ignore"), found.user_path("", "config"))
        yield Path(os.environ.get("GIT_CONFIG_GLOBAL") or os.path.expanduser("~/.gitconfig"))


def _stamp(path: Path, now: int) -> Stamp | None:
    """`None` if the file is too new to tell its next change."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return stamp(status) if is_settled(status, now) else None
