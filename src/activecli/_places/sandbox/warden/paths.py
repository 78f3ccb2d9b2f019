"""Work on paths that an agent may be changing at this moment. Nothing here follows a link."""

from __future__ import annotations

import errno
import os
import stat

# A start waits for the warden's imports. `typing`, `contextlib` and `collections` take longer than all of its work.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from contextlib import suppress as suppress
    from typing import Any
else:

    class suppress:
        def __init__(self, *kinds):
            self._kinds = kinds

        def __enter__(self):
            pass

        def __exit__(self, kind, *_):
            return kind is not None and issubclass(kind, self._kinds)


Spec = dict[str, "Any"]
"""What `Plan.spec` gives, and what the warden adds to it."""
NOTICE = "activecli-notice: "
DRAFT = ".activecli-draft"


def tell(text: str) -> None:
    with suppress(OSError):
        os.write(2, os.fsencode(NOTICE + "".join(one if one.isprintable() else "?" for one in text) + "\n"))


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def is_folder(path: str) -> bool:
    return (found := status(path)) is not None and stat.S_ISDIR(found.st_mode)


def target(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def entries(folder: str, *, force: bool = False) -> dict[str, int | None]:
    """Each name, with its inode if it is a folder.

    With `force`, a folder that its owner may not list or enter is opened up: that would hide what is in it.
    """
    if force and not os.access(folder, os.R_OK | os.X_OK):
        with suppress(OSError):
            descriptor = pin(folder)
            try:
                os.chmod(f"/proc/self/fd/{descriptor}", stat.S_IMODE(os.fstat(descriptor).st_mode) | 0o500)
            finally:
                os.close(descriptor)
    try:
        with os.scandir(folder) as found:
            return {one.name: one.inode() if one.is_dir(follow_symlinks=False) else None for one in found}
    except OSError:
        return {}


def pin(path: str) -> int:
    """A descriptor of what is at a real path. Raises if the path has come to lead elsewhere."""
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    if os.readlink(f"/proc/self/fd/{descriptor}") != path or stat.S_ISLNK(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.ELOOP, "it has been replaced by a link", path)
    return descriptor


class Opened:
    """A folder as a path that cannot be redirected. Its owner may use it meanwhile, whatever mode an agent gave it."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def __enter__(self) -> str:
        self._descriptor = pin(self._folder)
        self._path, self._mode = f"/proc/self/fd/{self._descriptor}", stat.S_IMODE(os.fstat(self._descriptor).st_mode)
        self._chmod(self._mode | 0o700)
        return self._path

    def __exit__(self, *_: object) -> None:
        self._chmod(self._mode)
        os.close(self._descriptor)

    def _chmod(self, mode: int) -> None:
        if self._mode & 0o700 != 0o700:
            with suppress(OSError):
                os.chmod(self._path, mode)


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            import shutil

            shutil.rmtree(path)
        else:
            os.unlink(path)


def read(path: str, limit: int = 1 << 24) -> bytes | None:
    """The content of a regular file."""
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        found = os.fstat(file.fileno())
        if stat.S_ISREG(found.st_mode) and found.st_size <= limit:
            return file.read(found.st_size)
    return None


def write(path: str, data: bytes) -> None:
    """Put a private file in the place of whatever is there. A path may have only one writer at a time."""
    remove_drafts(path)
    draft = f"{path}.{os.urandom(8).hex()}{DRAFT}"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)
    if (found := status(path)) and stat.S_ISDIR(found.st_mode):
        remove(path)
    os.replace(draft, path)


def remove_drafts(path: str) -> None:
    """Remove what a killed writer of this file has left."""
    folder, name = os.path.split(path)
    with suppress(OSError):
        for other in os.listdir(folder):
            if other.startswith(f"{name}.") and other.endswith(DRAFT):
                with suppress(OSError):
                    os.unlink(f"{folder}/{other}")


def make_private(folder: str) -> None:
    if not os.path.isdir(folder):
        make_private(os.path.dirname(folder))
        os.makedirs(folder, 0o700, exist_ok=True)
