"""Finds what git or a CLI would obey in the project. What is there at the start is mounted read-only.

The gate keeps the agent from making more, and the sweep renames what it may have made all the same.
"""

from __future__ import annotations

import os

from activecli._places.sandbox.warden import paths, placeholders, reach
from activecli._places.sandbox.warden.paths import Spec, suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Container, Iterator

BULKY = {"node_modules", "site-packages", "__pycache__"}
"""These are searched only at the end, as a start has to be quick."""
OF_A_STORE = "HEAD", "config", "commondir", "hooks"
_MOST_MOUNTS = 300  # Each takes two descriptors.


def is_store(names: Container[str]) -> bool:
    return "HEAD" in names and ("commondir" in names or ("objects" in names and "refs" in names))


def is_environment(spec: Spec, path: str, is_folder: bool) -> bool:
    """Below the top, a folder named `.env` is somebody's virtual environment."""
    return is_folder and path.endswith("/.env") and path != spec["project"] + "/.env"


def search(
    spec: Spec, top: str, *, skip: Collection[str], walked: dict[str, int] | None = None, force: bool = False
) -> Iterator[tuple[str, bool]]:
    """Each protected path and each bare repository, with whether it is one of the latter.

    `skip` has names and paths. `walked` gets the inode of each folder. `force` is as for `paths.entries`.
    """
    protected, folders = set(spec["protected"]), [top]
    while folders:
        folder = folders.pop()
        entries = paths.entries(folder, force=force)
        if is_store(entries):
            yield folder, True
        for name, inode in entries.items():
            if name.lower() in protected and not is_environment(spec, f"{folder}/{name}", inode is not None):
                if f"{folder}/{name}" not in spec["spared"]:
                    yield f"{folder}/{name}", False
            elif inode is not None and name not in skip and (path := f"{folder}/{name}") not in skip:
                folders.append(path)
                if walked is not None:
                    walked[path] = inode


def survey(spec: Spec, others: list[Spec], walked: dict[str, int]) -> tuple[list[str], Spec]:
    """The paths to mount read-only, and for each protected one its link's target, or else what `_identify` says.

    `others` are the sandboxes that run in the same files. A link that is newer than they are is not the user's.
    """
    project = spec["project"]
    known: Spec = {}
    # What is empty further down may be another sandbox's placeholder, which is about to go.
    found = [path for path, is_bare in search(spec, project, skip=BULKY, walked=walked) if not is_bare]
    found = [path for path in found if os.path.dirname(path) == project or not placeholders.is_empty(path)]
    spec["is_surveyed"] = len(found) <= _MOST_MOUNTS
    # The repository may start above the project.
    reached = set(reach.reached_from(spec, spec["git"])) if spec["git"] not in spec["spared"] else set()
    reached.discard(spec["git"])
    for path in sorted(found, key=lambda path: path.count("/"))[:_MOST_MOUNTS]:
        with suppress(OSError):
            if not os.path.islink(path):
                known[path] = _identify(path)
            elif any(os.lstat(path).st_ctime_ns >= other["since"] for other in others):
                continue
            reached.update(reach.reached_from(spec, path))
    links = {path: target for path in reached if (target := paths.target(path)) is not None}
    kept: list[str] = []
    for path in sorted(reached - links.keys()):
        if not any(paths.within(path, other) for other in kept):
            kept.append(path)
    known.update((path, to) for path, to in links.items() if not any(paths.within(path, other) for other in kept))
    for other in others:
        theirs = ((path, target) for path, target in other.get("known", {}).items() if isinstance(target, str))
        known.update((path, target) for path, target in theirs if paths.within(path, project))
    # A mount keeps neither an absent path from being made, nor the folder above one from being swapped.
    spec["reached"] = {path: _as_it_is(path) for path in kept if path not in known}
    for path in (path for path, target in known.items() if isinstance(target, str)):
        if os.path.basename(path).lower() not in spec["protected"]:
            spec["reached"][path] = None
        elif not any(paths.within(os.path.realpath(path), one) for one in spec["shown"]):
            paths.tell(f"{path} leads out of what the CLI sees, so it cannot read that. Name its target in read=.")
    return list(filter(os.path.exists, kept)), known


def _identify(path: str) -> tuple[int, int, bool]:
    """The inodes of its folder and of itself, and whether it is empty. It stays open, so its inode is not reused."""
    return os.lstat(os.path.dirname(path)).st_ino, os.fstat(paths.pin(path)).st_ino, placeholders.is_empty(path)


def _as_it_is(path: str) -> tuple[int, int, bool] | None:
    with suppress(OSError):
        return _identify(path)
    return None
