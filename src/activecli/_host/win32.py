"""The Windows calls that the standard library does not offer. A failure raises `OSError`."""

from __future__ import annotations

import ctypes
import sys
from ctypes import c_int64, c_size_t, c_uint64, wintypes
from typing import Any

assert sys.platform == "win32"

_KILL_ON_JOB_CLOSE = 0x2000
_PROCESS_ID_LIST, _EXTENDED_LIMITS = 3, 9
_MORE_DATA = 234
_ACCESS = 0x0001 | 0x0100 | 0x0400 | 0x0800 | 0x100000  # terminate, set quota, query, resume, synchronise
_INFINITE = 0xFFFFFFFF
_UNIX_EPOCH = 11_644_473_600

# Not ctypes.windll, whose prototypes are shared with every other library in the process.
_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_ntdll = ctypes.WinDLL("ntdll")
_kernel32.CreateJobObjectW.restype = _kernel32.OpenProcess.restype = wintypes.HANDLE


class _Limits(ctypes.Structure):
    _fields_ = (
        ("times", c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", c_size_t * 2),
        ("processes", wintypes.DWORD),
        ("affinity", c_size_t),
        ("classes", wintypes.DWORD * 2),
        ("io", c_uint64 * 6),
        ("memory", c_size_t * 4),
    )


def _checked(result: Any) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return int(result)


class _Handle:
    _value: wintypes.HANDLE | None = None

    def close(self, close_handle: Any = _kernel32.CloseHandle) -> None:
        value, self._value = self._value, None
        if value is not None:
            close_handle(value)

    __del__ = close


class Process(_Handle):
    """While it is open, the pid cannot be reused."""

    def __init__(self, pid: int) -> None:
        self._value = wintypes.HANDLE(_checked(_kernel32.OpenProcess(_ACCESS, False, pid)))
        self.pid = pid

    @property
    def born(self) -> float:
        """As `time.time()`."""
        times = [c_uint64() for _ in range(4)]
        _checked(_kernel32.GetProcessTimes(self._value, *map(ctypes.byref, times)))
        return times[0].value / 1e7 - _UNIX_EPOCH

    @property
    def parent(self) -> int:
        """The pid that its parent had, which may be another's by now."""
        basics = (c_size_t * 6)()
        _ntdll.NtQueryInformationProcess(self._value, 0, basics, ctypes.sizeof(basics), None)
        return int(basics[5])

    def resume(self) -> None:
        if status := _ntdll.NtResumeProcess(self._value):
            raise ctypes.WinError(_ntdll.RtlNtStatusToDosError(status))

    def wait(self, seconds: float | None) -> bool:
        """Whether it has exited."""
        limit = _INFINITE if seconds is None else max(int(seconds * 1000), 0)
        return bool(_kernel32.WaitForSingleObject(self._value, wintypes.DWORD(limit)) == 0)

    def kill(self) -> None:
        _kernel32.TerminateProcess(self._value, 1)  # it fails for one that is already ending


class Job(_Handle):
    """Its processes, and all that they start, die when it is closed, as it is when the host dies."""

    def __init__(self) -> None:
        self._value = wintypes.HANDLE(_checked(_kernel32.CreateJobObjectW(None, None)))
        self._set_flags(_KILL_ON_JOB_CLOSE)

    def _set_flags(self, flags: int) -> None:
        limits = _Limits(flags=flags)
        size = ctypes.sizeof(limits)
        _checked(_kernel32.SetInformationJobObject(self._value, _EXTENDED_LIMITS, ctypes.byref(limits), size))

    def add(self, process: Process) -> None:
        _checked(_kernel32.AssignProcessToJobObject(self._value, process._value))

    def holds(self, process: Process) -> bool:
        inside = wintypes.BOOL()
        return bool(_kernel32.IsProcessInJob(process._value, self._value, ctypes.byref(inside)) and inside.value)

    def pids(self) -> list[int]:
        header, room = 8 // ctypes.sizeof(c_size_t), 256  # two 32-bit counts come first
        while True:
            words = (c_size_t * (header + room))()
            done = _kernel32.QueryInformationJobObject(self._value, _PROCESS_ID_LIST, words, ctypes.sizeof(words), None)
            if done or ctypes.get_last_error() != _MORE_DATA:
                _checked(done)
                return list(words[header : header + (wintypes.DWORD * 2).from_buffer(words)[1]])
            room *= 4

    def kill(self) -> None:
        _kernel32.TerminateJobObject(self._value, 1)

    def let_go(self) -> None:
        """Let what is still in it outlive it."""
        self._set_flags(0)


def cancel_io(handle: int) -> None:
    """Wake a thread that is blocked in reading or writing."""
    _kernel32.CancelIoEx(wintypes.HANDLE(handle), None)
