"""A network namespace with loopback alone, so that a CLI run by root can reach nothing but the scripted model."""

import ctypes
import os
import socket
import struct

_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 0x1


def keep_to_loopback():
    """Move the calling thread, and all that it starts from now on, to a new namespace. Raises OSError if refused."""
    import fcntl

    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
