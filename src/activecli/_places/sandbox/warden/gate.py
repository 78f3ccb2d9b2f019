"""Answers the calls that the filter stops: one that would change a protected path fails, and any other goes on.

The kernel reads a call's path again when it goes on, so an agent that changes it from a second thread gets past. So
does one that writes through an overlay mount. Each call that goes on is therefore put in `Moments`, for the sweep.
If the warden dies, each stopped call fails.
"""

from __future__ import annotations

import _socket
import fcntl
import os
import select
import struct

from activecli._places.sandbox.warden import paths
from activecli._places.sandbox.warden.moments import Moments
from activecli._places.sandbox.warden.paths import Spec, suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket

    from activecli._places.sandbox.warden.verdicts import Verdicts

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CALL, _ANSWER = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_GO_ON, _SAME_CPU = 1, 1
_ABSENT = (
    "This system cannot check the agent's writes as they happen. A protected name that it makes below the top of the "
    "project is renamed only when the CLI ends."
)
_HAND_OVER = """\
import _socket, os, sys
door = _socket.socket(_socket.AF_UNIX, fileno={descriptor})
try:
    {path!a} and door.connect({path!a})
    exec({source!a}, gate := {{}})
    listener = gate["install"]()
except (ImportError, OSError):
    listener = -1
if listener >= 0:
    door.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))])
    os.close(listener)
    door.recv(1)
else:
    print({absent!a}, file=sys.stderr, flush=True)
door.close()
"""


def hand_over(*, descriptor: int | None = None, path: str = "") -> str:
    """Code for the first Python inside. It installs the filter, and sends the listener to `Gate.serve`.

    It has the socket as a descriptor, or connects to a path. A filter around bwrap would stop some 500 of its calls.
    """
    source = (paths.read(f"{os.path.dirname(__file__)}/seccomp.py") or b"").decode()
    return _HAND_OVER.format(descriptor=descriptor, path=path, source=source, absent=paths.NOTICE + _ABSENT)


class Gate:
    def __init__(self, spec: Spec, moments: Moments) -> None:
        self._spec, self._moments = spec, moments

    def serve(self, door: socket) -> None:
        """Take the listener from the code of `hand_over`, and answer until no filtered process is left."""
        listener = -1
        try:
            from activecli._places.sandbox.warden.verdicts import Verdicts

            verdicts = Verdicts(self._spec)
            if not (sent := door.recvmsg(1, _socket.CMSG_LEN(4), _socket.MSG_CMSG_CLOEXEC)[1]):
                return
            (listener,) = struct.unpack("i", sent[0][2])
            self._moments.begin()
            door.close()  # The other end waits for this.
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
        except ImportError:  # This Python was built without ctypes, so no filter comes.
            pass
        except Exception as error:
            paths.tell(f"The agent could write nothing more, as the check of its writes failed with {error!r}.")
        finally:
            door.close()
            if listener >= 0:
                os.close(listener)

    def _answer(self, listener: int, verdicts: Verdicts) -> None:
        fcntl.ioctl(listener, _RECEIVE, call := bytearray(_CALL.size))
        key, thread, _, number, abi, _, *arguments = _CALL.unpack(call)
        error, moves = verdicts.on(thread, abi, number, arguments)
        if not error:
            self._moments.enter(thread, moves=moves)
        fcntl.ioctl(listener, _SEND, bytearray(_ANSWER.pack(key, 0, -error, 0 if error else _GO_ON)))
