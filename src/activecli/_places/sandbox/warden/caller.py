"""Reads the arguments of a call that the filter has stopped, as the calling thread means them."""

from __future__ import annotations

import ctypes
import errno
import os
import struct
from contextlib import suppress

_LONGEST_PATH = 4096
_OPENAT2, _PIDFD_GETFD, _WORKING_DIR = 437, 438, -100
_NO_LINKS_IN_ROOT = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC, 0, 0x04 | 0x10)
_SELF = "/proc/self"

_libc = ctypes.CDLL(None, use_errno=True)
_buffer = ctypes.create_string_buffer(_LONGEST_PATH + 1)
_ours = struct.pack("PN", ctypes.addressof(_buffer), _LONGEST_PATH)
_ONE, _ZERO, _SIZE = map(ctypes.c_ulong, (1, 0, len(_NO_LINKS_IN_ROOT)))


class Unreadable(Exception):
    """The system does not let the warden read the caller's memory."""


def _fetch(thread: int, address: int, size: int) -> int:
    """Unlike `/proc/PID/mem`, this works for a plain user on a process that is not dumpable, as Codex is not."""
    count: int = _libc.process_vm_readv(thread, _ours, _ONE, struct.pack("PN", address, size), _ONE, _ZERO)
    if count < 0:
        raise Unreadable if ctypes.get_errno() in (errno.EPERM, errno.ENOSYS) else OSError(errno.EFAULT, "bad address")
    return count


def number_at(thread: int, address: int) -> int:
    _fetch(thread, address, 8)
    return int(struct.unpack_from("Q", _buffer)[0])


def path_at(thread: int, folder: int | None, address: int, *, follow: bool) -> str:
    """The real path that a call names. With `follow`, its last part may be a link too."""
    _buffer[_fetch(thread, address, _LONGEST_PATH)] = b"\0"
    path = os.fsdecode(_buffer.value)
    if not path.startswith("/"):
        descriptor = _WORKING_DIR if folder is None else ctypes.c_int(folder).value
        path = f"{_opened(thread, descriptor)}/{path}"
    root = os.open(f"/proc/{thread}/root", os.O_PATH)
    found = _libc.syscall(_OPENAT2, root, os.fsencode(path), _NO_LINKS_IN_ROOT, _SIZE)
    os.close(root)
    if found >= 0:
        os.close(found)
    elif ctypes.get_errno() != errno.ENOENT:
        return _through_links(thread, path, follow)
    return "/" + os.path.normpath(path).lstrip("/")


def _opened(thread: int, descriptor: int) -> str:
    try:
        return os.readlink(f"/proc/{thread}/cwd" if descriptor == _WORKING_DIR else f"/proc/{thread}/fd/{descriptor}")
    except PermissionError:  # It is not dumpable.
        with open(f"/proc/{thread}/status", "rb") as file:
            process = os.pidfd_open(int(file.read().partition(b"\nTgid:")[2].split()[0]))
        copy = _libc.syscall(_PIDFD_GETFD, process, descriptor, 0)
        os.close(process)
        try:
            return os.readlink(f"{_SELF}/fd/{copy}")
        finally:
            os.close(copy)


def _through_links(thread: int, path: str, follow: bool) -> str:
    real, pending, links = "", path.rstrip("/").split("/")[::-1], 0
    while pending and links <= 40:
        if (name := pending.pop()) in ("", ".", ".."):
            real = real.rpartition("/")[0] if name == ".." else real
            continue
        above, real = real, f"{real}/{name}"
        if real in (_SELF, "/proc/thread-self"):
            real = _SELF
        elif pending or follow:
            with suppress(OSError):
                own = real.removeprefix(_SELF) if real.startswith(_SELF + "/") else f"/root{real}"
                target = os.readlink(f"/proc/{thread}{own}")
                real, links = "" if target.startswith("/") else above, links + 1
                pending += target.split("/")[::-1]
    return real
