"""Keeps root's agent from changing the mode of the machine's devices, which bwrap mounts and root owns."""

import ctypes

_NEW_MOUNTS = 0x20000
_READ_ONLY, _NO_SUID, _NO_EXEC, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 2, 8, 0x20, 0x1000, 0x4000, 0x80000
_NAMES = b"null", b"zero", b"full", b"random", b"urandom", b"tty"


def protect() -> None:
    """For this process and all that it starts. bwrap's own read-only mounts allow no use of a device."""
    libc = ctypes.CDLL(None)

    def mount(path: bytes, flags: int) -> bool:
        return bool(libc.mount(path, path, None, ctypes.c_ulong(flags), None) == 0)

    if libc.unshare(_NEW_MOUNTS) == 0 and mount(b"/", _RECURSIVE | _SLAVE):  # No later mount reaches the machine.
        for name in _NAMES:
            if mount(b"/dev/" + name, _BIND):
                mount(b"/dev/" + name, _REMOUNT | _BIND | _READ_ONLY | _NO_SUID | _NO_EXEC)
