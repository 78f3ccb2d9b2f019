"""A seccomp filter that stops each call which makes, removes or writes a name, until its listener has answered.

The first Python in the place runs this file's text, so it imports nothing of the library's.
"""

import ctypes
import errno
import os
import struct

# What a call does, and for each of its paths the argument that has its folder's descriptor and the one that has itself.
Shape = tuple[str, tuple[tuple[int, int], ...]]
NO_FOLDER = -1
_PLAIN, _AT = ((NO_FOLDER, 0),), ((0, 1),)
_TWO_PLAIN, _TWO_AT = ((NO_FOLDER, 0), (NO_FOLDER, 1)), ((0, 1), (2, 3))
_X86_64, _I386, _AARCH64, _ARM = _ABIS = 0xC000003E, 0x40000003, 0xC00000B7, 0x40000028
_NUMBERS: list[tuple[Shape, tuple[int, int, int, int]]] = [  # In the order of `_ABIS`. 0 is for none.
    (("open", _AT), (257, 295, 56, 322)),
    (("open", _PLAIN), (2, 5, 0, 5)),
    (("openat2", _AT), (437, 437, 437, 437)),
    (("creat", _PLAIN), (85, 8, 0, 8)),
    (("change", _PLAIN), (76, 92, 45, 92)),  # truncate
    (("change", _PLAIN), (0, 193, 0, 193)),  # truncate64
    (("change", _PLAIN), (90, 15, 0, 15)),  # chmod
    (("change", _AT), (268, 306, 53, 333)),  # fchmodat
    (("change", _AT), (452, 452, 452, 452)),  # fchmodat2
    (("mkdir", _PLAIN), (83, 39, 0, 39)),
    (("mkdir", _AT), (258, 296, 34, 323)),
    (("make", _PLAIN), (133, 14, 0, 14)),  # mknod
    (("make", _AT), (259, 297, 33, 324)),  # mknodat
    (("make", ((NO_FOLDER, 1),)), (88, 83, 0, 83)),  # symlink
    (("make", ((1, 2),)), (266, 304, 36, 331)),  # symlinkat
    (("remove", _PLAIN), (87, 10, 0, 10)),  # unlink
    (("remove", _PLAIN), (84, 40, 0, 40)),  # rmdir
    (("remove", _AT), (263, 301, 35, 328)),  # unlinkat
    (("link", _TWO_PLAIN), (86, 9, 0, 9)),
    (("linkat", _TWO_AT), (265, 303, 37, 330)),
    (("rename", _TWO_PLAIN), (82, 38, 0, 38)),
    (("rename", _TWO_AT), (264, 302, 38, 329)),
    (("rename", _TWO_AT), (316, 353, 276, 382)),
]
CALLS = {(abi, number): shape for shape, numbers in _NUMBERS for abi, number in zip(_ABIS, numbers) if number}
WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_MACHINES = {"x86_64": (317, (_X86_64, _I386)), "aarch64": (277, (_AARCH64, _ARM))}
"""The number of `seccomp` itself, and the ABIs that programs can use."""
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _ASK, _ABSENT = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
_IO_URING_SETUP, _X32 = 425, 0x40000000
_NO_NEW_PRIVILEGES, _SET_FILTER = 38, 1
_KEEP_SPECULATION, _NEW_LISTENER, _IGNORE_SIGNALS = 4, 8, 32


def _program(abis: tuple[int, ...]) -> bytes:
    """io_uring and x32 would get past it, so to a program the kernel seems to lack them."""
    steps = []
    for abi in abis:
        part = [(_LOAD, 0, 0, 0)]
        for test, number in (_IF_AT_LEAST, _X32), (_IF_EQUAL, _IO_URING_SETUP):
            part += (test, 0, 1, number), (_RETURN, 0, 0, _ABSENT)
        for (of, number), (kind, places) in CALLS.items():
            if of == abi:
                then = [(_RETURN, 0, 0, _ASK)]
                if kind == "open":
                    flags = 16 + 8 * (places[0][1] + 1)
                    then = [(_LOAD, 0, 0, flags), (_IF_ANY_BIT, 0, 1, WRITES), *then, (_RETURN, 0, 0, _ALLOW)]
                part += (_IF_EQUAL, 0, len(then), number), *then
        steps += [(_LOAD, 0, 0, 4), (_IF_EQUAL, 0, len(part) + 1, abi), *part, (_RETURN, 0, 0, _ALLOW)]
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, (_RETURN, 0, 0, _ABSENT)))


def install() -> int:
    """Filter this thread and all that it starts. Return the listener, or -1 if this system gives none."""
    system = os.uname()
    version = [int(part) for part in system.release.replace("-", ".").split(".")[:2] if part.isdigit()]
    if system.machine not in _MACHINES or struct.calcsize("P") != 8 or version < [5, 6]:
        return -1
    number, abis = _MACHINES[system.machine]
    program = ctypes.create_string_buffer(code := _program(abis))
    header = struct.pack("HP", len(code) // 8, ctypes.addressof(program))
    libc = ctypes.CDLL(None)
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    for flags in _IGNORE_SIGNALS, 0:  # The first needs Linux 5.19.
        if (listener := libc.syscall(number, _SET_FILTER, flags | _KEEP_SPECULATION | _NEW_LISTENER, header)) >= 0:
            break
    return int(listener)
