"""The file side of a machine: all that a provider or an adapter may learn of the disk where its CLI runs.

The abstract methods are few, and take and give plain data, so that a process elsewhere can serve them. All block.
"""

from __future__ import annotations

import errno
import os
import stat
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from typing import TYPE_CHECKING, BinaryIO, Literal, TypeAlias

if TYPE_CHECKING:
    from pathlib import Path

StrPath: TypeAlias = str | os.PathLike[str]
Kind: TypeAlias = Literal["file", "folder", "link", "other"]


class RefusedFile(OSError):
    """A file was not read, because it is too large or is no regular file."""


class Files(ABC):
    """The files of a machine. A method that has the name of one in `os.path` means the same."""

    is_local = False
    """Whether it is this program's own system, with its time zone."""
    _shortage: OSError | None = None

    @abstractmethod
    def read(self, path: StrPath, limit: int = 1 << 20, *, cut: bool = False) -> bytes:
        """The bytes of a file that a stranger may have put there, or none if it is missing. Raises `RefusedFile` for a
        folder, a pipe or a device, and for more than `limit` bytes unless the rest is to be `cut` off.
        """

    @abstractmethod
    def stat(self, path: StrPath, *, follow: bool = True) -> os.stat_result | None:
        """The status of a path, or `None` if it cannot be had."""

    @abstractmethod
    def realpath(self, path: StrPath) -> str: ...

    @abstractmethod
    def can_execute(self, path: StrPath) -> bool:
        """Whether the CLI's user may run a file, or enter a folder."""

    @abstractmethod
    def entries(self, folder: StrPath, *, strict: bool = False) -> dict[str, Kind]:
        """What a folder holds, by name. One that cannot be listed is empty, or with `strict` raises `OSError`."""

    @abstractmethod
    def walk(self, top: StrPath, skip: str = "") -> Iterator[tuple[str, list[str]]]:
        """Each folder of a tree with the names of its files. It enters no link, and no folder named `skip`."""

    @abstractmethod
    def glob(self, folder: StrPath, pattern: str, limit: int) -> list[str]:
        """The first `limit` paths to which a shell in `folder` would expand a pattern."""

    @abstractmethod
    def folder(self, name: Literal["home", "account", "temp"]) -> str:
        """The home folder, the one that the user's account names whatever `HOME` says, or that for private files."""

    @abstractmethod
    def free_port(self) -> int:
        """A port of 127.0.0.1 on which nothing listens."""

    @property
    def platform(self) -> str:
        """As `sys.platform` is there."""
        return sys.platform

    def open(self, path: StrPath, buffer: int = 1 << 18) -> BinaryIO:
        """A long file, to be read in pieces of about `buffer` bytes. An `OSError` may come only with the first read."""
        raise NotImplementedError

    def put(self, path: StrPath, chunks: Iterable[bytes], *, replace: bool) -> bool:
        """Write a private file, whole or not at all, and any folders above it. False if it exists and is to stay."""
        raise NotImplementedError

    def append(self, path: StrPath, data: bytes) -> None:
        """Add to a file that exists."""
        raise NotImplementedError

    def hard_link(self, path: StrPath, other: StrPath) -> None:
        """Give a file another name, and make any folders above that."""
        raise NotImplementedError

    def remove(self, path: StrPath) -> None:
        """Remove a file, a link or a whole folder, if it is there."""
        raise NotImplementedError

    def lock(self, path: StrPath) -> AbstractContextManager[bool]:
        """Hold a file's `flock` for the block. It gives `False` at once if another has it, and always on Windows."""
        raise NotImplementedError

    def readlink(self, path: StrPath) -> str:
        """A link's target. Where a machine cannot tell, this is where the link leads in the end."""
        return self.realpath(path)

    def shipped(self, path: str) -> str:
        """Where the CLI finds a script of the library's, for its arguments or variables. Neighbours stay together."""
        return path

    @contextmanager
    def reliably(self) -> Iterator[None]:
        """Raise after the block if the host was short of descriptors or memory, which can hide a file from a search."""
        before = self._shortage
        try:
            yield
        finally:
            if (error := self._shortage) is not None and error is not before:
                raise error

    @contextmanager
    def at_a_glance(self, project: str) -> Iterator[None]:
        """For a block that changes no file and waits for none, in which a distant machine may remember its answers."""
        yield

    def _note(self, error: Exception) -> None:
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
            self._shortage = OSError(error.errno, error.strerror, error.filename)

    def home(self, environ: Mapping[str, str]) -> str:
        """The home folder of a CLI that has this environment."""
        return environ.get("USERPROFILE" if os.name == "nt" else "HOME") or self.folder("home")

    def resolve(self, path: StrPath) -> Path:
        """`realpath`, as a `Path`."""
        import pathlib

        return pathlib.Path(self.realpath(path))

    def exists(self, path: StrPath) -> bool:
        return self.stat(path) is not None

    def lexists(self, path: StrPath) -> bool:
        return self.stat(path, follow=False) is not None

    def isfile(self, path: StrPath) -> bool:
        return (status := self.stat(path)) is not None and stat.S_ISREG(status.st_mode)

    def isdir(self, path: StrPath) -> bool:
        return (status := self.stat(path)) is not None and stat.S_ISDIR(status.st_mode)

    def islink(self, path: StrPath) -> bool:
        return (status := self.stat(path, follow=False)) is not None and stat.S_ISLNK(status.st_mode)

    def is_program(self, path: StrPath) -> bool:
        return self.isfile(path) and self.can_execute(path)


class LocalFiles(Files):
    """The files of the machine on which this program runs."""

    is_local = True

    def read(self, path: StrPath, limit: int = 1 << 20, *, cut: bool = False) -> bytes:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return b""
        if not stat.S_ISREG(status.st_mode) or (status.st_size > limit and not cut):
            raise RefusedFile(f"{os.fspath(path)} is not a regular file of at most {limit:,} bytes")
        try:
            with open(path, "rb") as file:  # Files in /proc say that they are empty, and some never end.
                return file.read(min(status.st_size, limit))
        except OSError as error:
            self._note(error)
            raise

    def stat(self, path: StrPath, *, follow: bool = True) -> os.stat_result | None:
        try:
            return os.stat(path, follow_symlinks=follow)
        except (OSError, ValueError):
            return None

    def realpath(self, path: StrPath) -> str:
        return os.path.realpath(path)

    def readlink(self, path: StrPath) -> str:
        return os.readlink(path)

    def can_execute(self, path: StrPath) -> bool:
        return os.access(path, os.X_OK)

    def entries(self, folder: StrPath, *, strict: bool = False) -> dict[str, Kind]:
        try:
            with os.scandir(folder) as entries:
                return {entry.name: _kind(entry) for entry in entries}
        except (OSError, ValueError) as error:
            self._note(error)
            if strict:
                raise
            return {}

    def walk(self, top: StrPath, skip: str = "") -> Iterator[tuple[str, list[str]]]:
        for folder, inner, files in os.walk(top, onerror=self._note):
            inner[:] = [name for name in inner if name != skip]
            yield folder, files

    def glob(self, folder: StrPath, pattern: str, limit: int) -> list[str]:
        import glob

        return list(islice(glob.iglob(pattern, root_dir=folder), limit))

    def folder(self, name: Literal["home", "account", "temp"]) -> str:
        if name == "temp":
            import tempfile

            return tempfile.gettempdir()
        if sys.platform == "win32" or name == "home":
            return os.path.expanduser("~")
        import pwd

        try:
            return pwd.getpwuid(os.geteuid()).pw_dir
        except KeyError:
            return os.devnull

    def free_port(self) -> int:
        import socket

        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return int(probe.getsockname()[1])

    def open(self, path: StrPath, buffer: int = 1 << 18) -> BinaryIO:
        return open(path, "rb", buffer)

    def put(self, path: StrPath, chunks: Iterable[bytes], *, replace: bool) -> bool:
        from activecli import _writing

        return _writing.put(os.fspath(path), chunks, replace=replace)

    def append(self, path: StrPath, data: bytes) -> None:
        from activecli import _writing

        _writing.append(os.fspath(path), data)

    def hard_link(self, path: StrPath, other: StrPath) -> None:
        from activecli import _writing

        _writing.hard_link(os.fspath(path), os.fspath(other))

    def remove(self, path: StrPath) -> None:
        from activecli import _writing

        _writing.remove(os.fspath(path))

    def lock(self, path: StrPath) -> AbstractContextManager[bool]:
        from activecli import _writing

        return _writing.lock(os.fspath(path))


DISK = LocalFiles()


def _kind(entry: os.DirEntry[str]) -> Kind:
    return "link" if entry.is_symlink() else "folder" if entry.is_dir() else "file" if entry.is_file() else "other"
