"""Makes the attachments that go by path readable in a place."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Sequence

from activecli._files import DISK, Files
from activecli._host.child import Child
from activecli._places.child import PlaceChild
from activecli.attachments import Attachment
from activecli.errors import AttachmentError

_MOST_BYTES = 64 << 20
_MOST_FILES = 1000

Items = Sequence[str | Attachment]


def brought(
    there: Files, child: Child, project: str | None, given: Items, loaded: Items
) -> tuple[str | Attachment, ...]:
    """`loaded`, with the path of a copy for each that the CLI cannot see. The copies last as long as its process.

    `project` is the working directory, if it is this machine's. This blocks.
    """
    assert isinstance(child, PlaceChild) and child.link is not None
    link, items, room, files = child.link, list(loaded), _MOST_BYTES, 0
    for at, path in enumerate(given):
        if not isinstance(path, str) or (project is not None and _is_seen(there, project, path)):
            continue
        if isinstance(items[at], Attachment):
            continue
        name = os.path.basename(path)
        copy = items[at] = posixpath.join(link.greeting(bool).folder, f"attached-{os.urandom(4).hex()}", name)
        before = files
        try:
            for source in _files(path):
                if (files := files + 1) > _MOST_FILES or os.path.getsize(source) > room:
                    raise _refusal(path, f"at most {_MOST_FILES:,} files and {_MOST_BYTES >> 20} MiB are copied")
                room -= len(data := DISK.read(source, room))
                link.call(bool, "put", copy + source[len(path) :], True, data=data)
        except OSError as error:
            raise _refusal(path, f"it cannot be copied ({error.strerror or error})") from None
        if files == before:
            raise _refusal(path, "it holds no file to copy")
    return tuple(items)


def _is_seen(there: Files, project: str, path: str) -> bool:
    """Whether a path means the same there. Raises for a link that the agent may have made to have a file fetched."""
    ours, theirs, real = DISK.stat(path), there.stat(path), DISK.realpath(path)
    if ours and theirs and os.path.samestat(ours, theirs):
        return True
    real_there = there.realpath(path)
    if theirs and real == real_there and real.startswith(os.path.join(DISK.realpath(project), "")):
        return True  # A virtual machine's mounts number their files anew.
    if path not in (real, real_there):
        raise AttachmentError(
            f"Cannot attach {path}: it leads through a link to {real}, which the agent may not see. "
            "If you mean that file, attach it by its own path."
        )
    return False


def _files(path: str) -> Iterator[str]:
    if not DISK.isdir(path):
        yield path
        return
    for name, kind in DISK.entries(path, strict=True).items():
        inner = os.path.join(path, name)
        if kind not in ("file", "folder"):
            raise _refusal(inner, "links and special files are not copied")
        yield from _files(inner)


def _refusal(path: str, reason: str) -> AttachmentError:
    return AttachmentError(f"Cannot attach {path}: it is not in the place, and {reason}. Put it there, and name it.")
