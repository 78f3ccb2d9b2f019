"""Keeps an agent from leaving anything in the project that git or a CLI would run later.

What exists under a protected name is mounted read-only, and at the top each absent name has a placeholder. Further
down, what turns up under such a name is renamed at the end.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from activecli._places.sandbox.warden import paths, placeholders
from activecli._places.sandbox.warden.paths import Spec

_BULKY = {"node_modules", "site-packages", "__pycache__"}
"""These are searched only at the end, as a start has to be quick."""
_MOST_MOUNTS = 300  # Each takes two descriptors.
_OF_A_STORE = "HEAD", "config", "commondir", "hooks"
_SUFFIX = ".untrusted"


def _search(spec: Spec, skip: set[str], *, thorough: bool) -> Iterator[tuple[str, bool]]:
    """Each protected path and each bare repository, with whether it is one of the latter."""
    protected, folders = set(spec["protected"]), [spec["project"]]
    while folders:
        folder = folders.pop()
        entries = _entries(folder, force=thorough)
        if "HEAD" in entries and ("commondir" in entries or {"objects", "refs"} <= entries.keys()):
            yield folder, True
        for name, is_folder in entries.items():
            if name.lower() in protected and not (is_folder and name == ".env" and folder != spec["project"]):
                if f"{folder}/{name}" not in spec["spared"]:
                    yield f"{folder}/{name}", False
            elif is_folder and (thorough or name not in _BULKY) and f"{folder}/{name}" not in skip:
                folders.append(f"{folder}/{name}")


def _entries(folder: str, *, force: bool = False) -> dict[str, bool]:
    """With `force`, a folder that its owner may not list or enter is opened up: that would hide what is in it."""
    if force and not os.access(folder, os.R_OK | os.X_OK):
        with suppress(OSError):
            descriptor = paths.pin(folder)
            try:
                os.chmod(f"/proc/self/fd/{descriptor}", stat.S_IMODE(os.fstat(descriptor).st_mode) | 0o500)
            finally:
                os.close(descriptor)
    try:
        with os.scandir(folder) as found:
            return {one.name: one.is_dir(follow_symlinks=False) for one in found}
    except OSError:
        return {}


def survey(spec: Spec, others: list[Spec]) -> tuple[list[str], Spec]:
    """The paths to mount read-only, and for each protected one its link's target, or else what `_identify` says.

    `others` are the sandboxes that run in the same files. A link that is newer than they are is not the user's.
    """
    project, frozen = spec["project"], list[str]()
    known: Spec = {}
    # What is empty further down may be another sandbox's placeholder, which is about to go.
    found = [path for path, is_bare in _search(spec, set(), thorough=False) if not is_bare]
    found = [path for path in found if os.path.dirname(path) == project or not _is_empty(path)]
    spec["is_surveyed"] = len(found) <= _MOST_MOUNTS
    for path in sorted(found, key=lambda path: path.count("/"))[:_MOST_MOUNTS]:
        with suppress(OSError):
            if not os.path.islink(path):
                known[path] = _identify(path)
            elif any(_changed(path, other["since"]) for other in others):
                continue
            else:
                known[path] = os.readlink(path)
            frozen += map(os.path.realpath, (path, *_reached_from(path)))
    for other in others:
        links = ((path, target) for path, target in other.get("known", {}).items() if isinstance(target, str))
        known.update((path, target) for path, target in links if paths.within(path, project))
    inside = (path for path in frozen if paths.within(path, project) and path != project)
    kept: list[str] = []
    for path in sorted(set(inside) - set(spec["spared"])):
        if not any(paths.within(path, other) for other in kept):
            kept.append(path)
    # A mount keeps neither an absent path from being made, nor the folder above one from being swapped.
    spec["reached"] = {path: _as_it_is(path) for path in kept if path not in known}
    kept = list(filter(os.path.exists, kept))
    for path, target in known.items():
        if isinstance(target, str) and not any(paths.within(os.path.realpath(path), one) for one in spec["shown"]):
            paths.tell(f"{path} leads out of what the CLI sees, so it cannot read that. Name its target in read=.")
    return kept, known


def _identify(path: str) -> tuple[int, int, bool]:
    """The inodes of its folder and of itself, and whether it is empty. It stays open, so its inode is not reused."""
    return os.lstat(os.path.dirname(path)).st_ino, os.fstat(paths.pin(path)).st_ino, _is_empty(path)


def _as_it_is(path: str) -> tuple[int, int, bool] | None:
    above, found = paths.status(os.path.dirname(path)), paths.status(path)
    return (above.st_ino, found.st_ino, _is_empty(path)) if above and found else None


def _was_swapped(path: str, folder: int, inode: int, was_empty: bool) -> bool:
    """A mount goes with its file, so what is replaced from outside, as by `git clean` or an editor, loses its guard."""
    above, found = paths.status(os.path.dirname(path)), paths.status(path)
    if above is None or found is None or above.st_ino != folder:
        return True
    if found.st_ino != inode and not was_empty:
        paths.tell(f"{path} was replaced from outside while the agent ran, so it could write that. Check it.")
    return found.st_ino != inode and was_empty


def _is_empty(path: str) -> bool:
    with suppress(OSError):
        return placeholders.is_socket(path) or (not os.path.islink(path) and not os.listdir(path))
    return False


def _reached_from(path: str) -> Iterator[str]:
    """What counts as part of a protected path: its links' targets, git's hooks and includes, and empty submodules."""
    checkout, is_git = os.path.dirname(path), os.path.basename(path) == ".git"
    if is_git:
        if (pointer := paths.read(path, 1 << 16)) is not None:
            yield (
                path := os.path.join(checkout, os.fsdecode(pointer).removeprefix("gitdir:").strip().replace("\0", ""))
            )
        for name, value in _settings(f"{path}/config"):
            if name in ("hookspath", "fsmonitor", "path"):
                yield (named := os.path.join(path if name == "path" else checkout, value))
                if named.endswith("/.husky/_"):  # Its hooks run the scripts in the folder above.
                    yield os.path.dirname(named)
        for name, value in _settings(f"{checkout}/.gitmodules"):
            if name == "path" and _is_empty(os.path.join(checkout, value)):
                yield os.path.join(checkout, value)
    for folder in (f"{path}/hooks", *(() if is_git else (path,))):
        yield from (f"{folder}/{name}" for name in _entries(folder) if os.path.islink(f"{folder}/{name}"))


def _settings(path: str) -> Iterator[tuple[str, str]]:
    for line in os.fsdecode(paths.read(os.path.realpath(path)) or b"").replace("\0", "").splitlines():
        name, _, value = line.partition("=")
        if value := value.strip().strip('"'):
            yield name.strip().lower(), value


def sweep(spec: Spec, since: int) -> None:
    """Rename what the agent may have planted. `since` is the time of the start, by the clock of the files."""
    known, reached, renamed = spec["known"], spec.get("reached", {}), []
    found = list(_search(spec, set(spec["frozen"]), thorough=True))
    for path, is_bare in dict.fromkeys([*found, *((path, False) for path in reached if os.path.lexists(path))]):
        if is_bare:
            path = f"{(folder := path)}/HEAD"
            planted = any(_changed(f"{folder}/{name}", since) for name in _OF_A_STORE)
        elif path in reached:
            planted = reached[path] is None or _was_swapped(path, *reached[path])
        elif isinstance(before := known.get(path), str):
            planted = not os.path.islink(path) or os.readlink(path) != before
        elif before is not None:
            planted = _was_swapped(path, *before)
        else:
            is_surveyed = spec["is_surveyed"] and _BULKY.isdisjoint(path[len(spec["project"]) :].split("/"))
            planted = is_surveyed or _changed(path, since)
        if planted and not _is_empty(path):
            try:
                _set_aside(path)
                renamed.append(os.path.relpath(path, spec["project"]))
            except FileNotFoundError:  # Another sandbox was quicker.
                pass
            except OSError as error:
                paths.tell(
                    f"{path} appeared while the agent ran, and could not be renamed: {error.strerror}. Check it."
                )
    for path, target in known.items():
        if isinstance(target, str) and not os.path.lexists(path):
            with suppress(OSError), paths.Opened(os.path.dirname(path)) as folder:
                os.symlink(target, f"{folder}/{os.path.basename(path)}")
    if renamed:
        shown = ", ".join(renamed[:20]) + (f" and {len(renamed) - 20} more" if renamed[20:] else "")
        paths.tell(
            f"Git or a CLI would obey these, which appeared while the agent ran. Each now ends in {_SUFFIX}: {shown}"
        )


def _changed(path: str, since: int) -> bool:
    pending = [path]
    while pending:
        if found := paths.status(path := pending.pop()):
            if found.st_ctime_ns >= since:
                return True
            pending += (f"{path}/{name}" for name in _entries(path)) if stat.S_ISDIR(found.st_mode) else ()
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
