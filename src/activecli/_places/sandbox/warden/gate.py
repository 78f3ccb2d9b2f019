"""Answers the calls that the filter stops: one that would change a protected path fails, and any other goes on.

The kernel reads a call's path again when it goes on, so an agent that changes it from a second thread gets past. So
does one that writes through an overlay mount. Each call that goes on is therefore put in `Moments`, for the sweep.
If the warden dies, each stopped call fails.
"""

from __future__ import annotations

import _thread
import fcntl
import os
import select
import struct
from collections.abc import Callable
from contextlib import suppress

from activecli._places.sandbox.warden import paths
from activecli._places.sandbox.warden.moments import Moments
from activecli._places.sandbox.warden.paths import Spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activecli._places.sandbox.warden.verdicts import Verdicts

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CALL, _ANSWER = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_GO_ON, _SAME_CPU = 1, 1
ABSENT = (
    "This system cannot check the agent's writes as they happen. A protected name that it makes below the top of the "
    "project is renamed only when the CLI ends."
)


class Gate:
    def __init__(self, spec: Spec, moments: Moments) -> None:
        self._spec, self._moments = spec, moments

    def around(self, spawn: Callable[[], int]) -> int:
        """Call `spawn` behind the gate, or without one where the system allows none."""
        done, outcome, listener = _thread.allocate_lock(), list["int | BaseException"](), -1

        def filtered() -> None:
            nonlocal listener
            try:
                with suppress(ImportError):  # A Python can be built without ctypes.
                    from activecli._places.sandbox.warden import devices, seccomp

                    if os.geteuid() == 0:
                        devices.protect()
                    listener = seccomp.install()
                outcome.append(spawn())
            except BaseException as error:
                outcome.append(error)
            done.release()
            select.poll().poll()  # bwrap dies with the thread that started it.

        done.acquire()
        _thread.start_new_thread(filtered, ())
        done.acquire()
        if isinstance(pid := outcome[0], BaseException):
            raise pid
        if listener >= 0:
            _thread.start_new_thread(self.serve, (listener,))
        else:
            paths.tell(ABSENT)
        return pid

    def serve(self, listener: int) -> None:
        """Until no filtered process is left."""
        try:
            from activecli._places.sandbox.warden.verdicts import Verdicts

            verdicts = Verdicts(self._spec)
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
                    self._answer(listener, verdicts)
        except Exception as error:
            paths.tell(f"The agent could write nothing more, as the check of its writes failed with {error!r}.")
        finally:
            os.close(listener)

    def _answer(self, listener: int, verdicts: Verdicts) -> None:
        fcntl.ioctl(listener, _RECEIVE, call := bytearray(_CALL.size))
        key, thread, _, number, abi, _, *arguments = _CALL.unpack(call)
        error, moves = verdicts.on(thread, abi, number, arguments)
        if not error:
            self._moments.enter(thread, moves=moves)
        fcntl.ioctl(listener, _SEND, bytearray(_ANSWER.pack(key, 0, -error, 0 if error else _GO_ON)))
