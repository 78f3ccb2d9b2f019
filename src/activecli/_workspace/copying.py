"""Copies the files of a checkout for a job: which ignored ones go along, and where the copy's links lead."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from activecli._snapshot.git import Git, read_plain
from activecli._snapshot.listing import Listing, Rules, is_own


def names_in(root: Path, paths: Iterable[str]) -> list[str]:
    """The names in the checkout of those paths that lead into it. The root's own name is empty."""
    reals = (Path(os.path.realpath(path)) for path in paths)
    return ["/".join(real.relative_to(root).parts) for real in reals if real.is_relative_to(root)]


def is_within(name: str, places: Iterable[str]) -> bool:
    """Whether a name is one of the places, or is inside one."""
    return any(not place or f"{name}/".startswith(f"{place.rstrip('/')}/") for place in places)


def included(git: Git, root: Path, listing: Listing) -> list[str]:
    """The ignored files that `.worktreeinclude` lists."""
    if not (patterns := read_plain(root / ".worktreeinclude")):
        return []
    found = (name for start in listing.ignored for name in _walk(git, root, start))
    files = [name for name in found if not name.endswith(("/", "/.git"))]
    return sorted(Rules(excludes=patterns, ignore_case=listing.scope[""].ignore_case).matches(git, files))


def attached(git: Git, root: Path, listing: Listing, attachments: list[str]) -> list[str]:
    """All that is ignored in the attachments, as `_walk` names it."""
    starts = [name for name in listing.ignored if is_within(name, attachments)]
    starts += (name + "/" * (root / name).is_dir() for name in attachments if is_within(name, listing.ignored))
    return sorted({name for start in starts if os.path.lexists(root / start) for name in _walk(git, root, start)})


def _walk(git: Git, root: Path, start: str) -> Iterator[str]:
    """A file, or a folder and all in it. A folder's name ends with a slash; a `.git` has none, and is not entered."""
    pending = [start]
    while pending:
        yield (name := pending.pop())
        if name.endswith("/"):
            git.check()
            with suppress(PermissionError, FileNotFoundError), os.scandir(root / name) as entries:
                for entry in (entry for entry in entries if not is_own(entry.name)):
                    is_folder = entry.name != ".git" and entry.is_dir(follow_symlinks=False)
                    pending.append(name + entry.name + "/" * is_folder)


def copy_files(git: Git, source: Path, target: Path, names: list[str]) -> list[str]:
    """Copy files and links with their modes and times, and return those that cannot be read.

    One that the user has deleted meanwhile is passed over.
    """
    for folder in {name.rpartition("/")[0] for name in names}:
        (target / folder).mkdir(parents=True, exist_ok=True)
    unread = []
    for name in names:
        git.check()
        original, copy = f"{source}/{name}", f"{target}/{name}"
        try:
            status = os.lstat(original)
            if stat.S_ISLNK(status.st_mode):
                os.symlink(os.readlink(original), copy)
            elif stat.S_ISREG(status.st_mode):
                shutil.copyfile(original, copy)
                os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
                os.chmod(copy, status.st_mode & 0o777 | stat.S_IRUSR)  # The original may have another owner.
        except FileNotFoundError:
            continue
        except PermissionError as error:
            if error.filename != original:
                raise
            unread.append(name)
    return unread


def retarget(root: Path, copy: Path, links: Iterable[str], attachments: list[str]) -> dict[str, str]:
    """Turn the copy's links that lead into the checkout to the copy, and return the new target of each.

    A relative link from an attachment to a place outside the checkout is made absolute, as it would lead nowhere.
    """
    targets = {}
    for name in links:
        text = os.readlink(copy / name)
        if not os.path.isabs(text) and Path(os.path.normpath((copy / name).parent / text)).is_relative_to(copy):
            continue
        path = (root / name).parent / text
        # The first is where the link itself points, which may be another link.
        places = Path(os.path.normpath(Path(os.path.realpath(path.parent), path.name))), Path(os.path.realpath(path))
        if inside := [place for place in places if place.is_relative_to(root)]:
            targets[name] = str(copy / inside[0].relative_to(root))
        elif not os.path.isabs(text) and is_within(name, attachments):
            targets[name] = str(places[0])
    for name, target in targets.items():
        (copy / name).unlink()
        (copy / name).symlink_to(target, os.path.isdir(target))
    return targets
