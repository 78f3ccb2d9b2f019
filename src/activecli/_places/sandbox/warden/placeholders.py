"""Keeps the absent names at the top of a project from being created.

Only what exists can be mounted on, so such a name gets a *placeholder* that git passes over: an empty folder or a
socket, known by its sticky bit. Each sandbox holds a shared lock on the project, and the last to leave removes them.
"""

from __future__ import annotations

import errno
import fcntl
import os
import stat
from binascii import crc32

from activecli._places.sandbox.warden import paths
from activecli._places.sandbox.warden.paths import suppress

_AS_FILES = "opencode.json", "opencode.jsonc"
"""OpenCode stops at a folder of such a name, and only a file can be mounted on a socket."""


def hold(project: str) -> int:
    """The placeholders stay until this descriptor is closed."""
    descriptor = os.open(project, os.O_RDONLY | os.O_DIRECTORY)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


def reserve(path: str) -> None:
    try:
        if os.path.basename(path) in _AS_FILES:
            with suppress(OSError):  # Not every file system has sockets.
                return os.mknod(path, stat.S_IFSOCK | 0o1644)
        os.mkdir(path, 0o1755)
    except OSError as error:
        # An agent cannot create it either, unless it is the owner and can change the folder's mode.
        is_foreign = error.errno == errno.EACCES and os.stat(os.path.dirname(path)).st_uid != os.geteuid()
        if error.errno not in (errno.EEXIST, errno.EROFS) and not is_foreign:
            raise
    return None


def is_socket(path: str) -> bool:
    return (found := paths.status(path)) is not None and stat.S_ISSOCK(found.st_mode)


def is_empty(path: str) -> bool:
    with suppress(OSError):
        return is_socket(path) or (not os.path.islink(path) and not os.listdir(path))
    return False


def with_gitignore(folder: str, own: str) -> list[tuple[str, str, str]]:
    """Mounts that show a read-only folder as if it had a `.gitignore`. OpenCode stops if it cannot write one."""
    with os.scandir(folder) as found:
        entries = {one.name: os.readlink(one) if one.is_symlink() else one.is_dir() for one in found}
    if ".gitignore" in entries:
        return []
    frame = f"{own}/frame-{crc32(ascii(sorted(entries.items())).encode()):x}"
    paths.make_private(frame)
    for name, kind in {**entries, ".gitignore": False}.items():
        with suppress(FileExistsError):
            if isinstance(kind, str):
                os.symlink(kind, f"{frame}/{name}")
            elif kind:
                os.mkdir(f"{frame}/{name}")
            else:
                with open(f"{frame}/{name}", "x") as file:
                    file.write(".gitignore\n")
    inner = (f"{folder}/{name}" for name, kind in entries.items() if not isinstance(kind, str))
    return [("read", folder, frame), *(("read", path, path) for path in inner)]


def release(project: str, names: list[str]) -> None:
    """Remove the placeholders unless a sandbox holds them. One that the user has filled becomes an ordinary folder."""
    with suppress(OSError), paths.Opened(project) as folder:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for name in names:
                with suppress(OSError):
                    _remove(project, folder, name)
        finally:
            os.close(descriptor)


def _remove(project: str, opened: str, name: str) -> None:
    mode = os.lstat(path := f"{opened}/{name}").st_mode
    if not mode & stat.S_ISVTX:
        return
    if stat.S_ISSOCK(mode):
        os.unlink(path)
    elif stat.S_ISDIR(mode) and not os.listdir(path):
        os.rmdir(path)
    elif stat.S_ISDIR(mode):
        with paths.Opened(f"{project}/{name}") as filled:
            os.chmod(filled, stat.S_IMODE(mode) & ~stat.S_ISVTX)
