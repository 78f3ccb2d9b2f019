"""Answers the calls that the filter stops: one that would change a protected path fails, and any other goes on.

The kernel reads a call's path again when it goes on, so an agent that changes it from a second thread gets past.
Each call that goes on is therefore put in `Moments`, for the sweep. If the warden dies, each stopped call fails.
"""

from __future__ import annotations

import _thread
import errno
import fcntl
import os
import select
import stat
import struct
from collections.abc import Callable
from contextlib import suppress

from activecli._places.sandbox.warden import paths
from activecli._places.sandbox.warden.moments import Moments
from activecli._places.sandbox.warden.paths import Spec
from activecli._places.sandbox.warden.rules import Rules

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CALL, _ANSWER = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_GO_ON, _SAME_CPU, _FOLLOW = 1, 1, 0x400


class Gate:
    def __init__(self, spec: Spec, moments: Moments) -> None:
        self._rules, self._moments = Rules(spec), moments

    def around(self, spawn: Callable[[], int]) -> int:
        """Call `spawn` behind the gate, or without one where the system allows none."""
        done, outcome = _thread.allocate_lock(), list["int | BaseException"]()

        def filtered() -> None:
            try:
                with suppress(ImportError):  # A Python can be built without ctypes.
                    from activecli._places.sandbox.warden import seccomp

                    outcome.append(seccomp.install())
                outcome.append(spawn())
            except BaseException as error:
                outcome.append(error)
            done.release()
            select.poll().poll()  # bwrap dies with the thread that started it.

        done.acquire()
        _thread.start_new_thread(filtered, ())
        done.acquire()
        *listeners, pid = outcome
        if isinstance(pid, BaseException):
            raise pid
        for listener in listeners:
            if isinstance(listener, int) and listener >= 0:
                _thread.start_new_thread(self.serve, (listener,))
        return pid

    def serve(self, listener: int) -> None:
        """Until no filtered process is left."""
        try:
            self._moments.begin()
            with suppress(OSError):  # It needs Linux 6.6.
                fcntl.ioctl(listener, _SET_FLAGS, _SAME_CPU)
            poll = select.poll()
            poll.register(listener, select.POLLIN)
            while not (events := poll.poll(self._moments.patience)) or events[0][1] & select.POLLIN:
                if not events:
                    self._moments.look()
                    continue
                with suppress(FileNotFoundError, InterruptedError):  # A signal took the call back.
                    self._answer(listener)
        except Exception as error:
            paths.tell(f"The agent could write nothing more, as the check of its writes failed with {error!r}.")
        finally:
            os.close(listener)

    def _answer(self, listener: int) -> None:
        fcntl.ioctl(listener, _RECEIVE, call := bytearray(_CALL.size))
        key, thread, _, number, abi, _, *arguments = _CALL.unpack(call)
        try:
            error = self._verdict(thread, abi, number, arguments)
        except (OSError, ValueError, IndexError):  # As a rule the call fails too. If not, the sweep has it.
            error = 0
        if not error:
            self._moments.enter(thread)
        fcntl.ioctl(listener, _SEND, bytearray(_ANSWER.pack(key, 0, -error, 0 if error else _GO_ON)))

    def _verdict(self, thread: int, abi: int, number: int, arguments: list[int]) -> int:
        """An errno, or 0. It is the one that a read-only mount would give."""
        from activecli._places.sandbox.warden import caller, seccomp

        (kind, places), rules = seccomp.CALLS[abi, number], self._rules
        creates = kind in ("creat", "mkdir", "make")
        if kind in ("open", "openat2"):
            flags = arguments[places[0][1] + 1]
            flags = flags if kind == "open" else caller.number_at(thread, flags)
            if not flags & seccomp.WRITES:
                return 0
            creates = bool(flags & os.O_CREAT)
        follow = kind in ("open", "openat2", "creat", "change") or (kind == "linkat" and arguments[4] & _FOLLOW != 0)
        named = []
        for folder, path in places:
            at = None if folder == seccomp.NO_FOLDER else arguments[folder]
            named.append(rules.unaliased(caller.path_at(thread, at, arguments[path], follow=follow)))
            follow = False
        if len(named) == 2:
            is_refused = rules.forbids_move(*named) or (kind == "rename" and rules.forbids_move(*named[::-1]))
        else:
            is_refused = rules.forbids(named[0], kind)
        if not is_refused:
            return 0
        if (found := paths.status(named[0])) is None:
            return errno.EROFS if creates and os.path.isdir(os.path.dirname(named[0])) else errno.ENOENT
        if kind in ("mkdir", "make"):
            return errno.EEXIST
        return errno.EISDIR if creates and stat.S_ISDIR(found.st_mode) else errno.EROFS
