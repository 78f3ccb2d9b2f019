"""Whose a socket on the loopback is. Over SSH, all users of the machine share that loopback."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import suppress

_LISTENS = b"0A"
_LOOKS = 3
"""The table is read in pieces, so a row can be missed while other sockets come and go."""


def is_own_client(peer: tuple[str, int], port: int) -> bool:
    """Whether this user or root holds the other end of a connection to 127.0.0.1."""
    wanted = _address(*peer), _address("127.0.0.1", port)
    for _ in range(_LOOKS):
        for local, remote, _state, user in _sockets():
            if local.endswith(wanted[0]) and remote.endswith(wanted[1]):
                return user in (0, os.geteuid())
    return False


def is_anothers(port: int) -> bool:
    """Whether another user listens on a port."""
    ending = b":%04X" % port
    return any(state == _LISTENS and at.endswith(ending) and user != os.geteuid() for at, _, state, user in _sockets())


def _address(host: str, port: int) -> bytes:
    """As the table has it. In that of IPv6, it is the end of a mapped address."""
    return b"%08X:%04X" % (struct.unpack("=I", bytes(map(int, host.split("."))))[0], port)


def _sockets() -> Iterator[tuple[bytes, bytes, bytes, int]]:
    """The two addresses, the state and the user of each. One that has been closed has no inode, and seems root's."""
    for table in "tcp", "tcp6":
        with suppress(OSError), open(f"/proc/net/{table}", "rb") as file:
            for row in map(bytes.split, file):
                if row[7].isdigit() and row[9] != b"0":
                    yield row[1], row[2], row[3], int(row[7])
