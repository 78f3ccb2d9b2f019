"""Copies between two sockets on one thread, and holds at most a chunk for each direction."""

from __future__ import annotations

import select
import socket
from collections.abc import Callable
from contextlib import suppress

CHUNK = 1 << 16
_LINGER = 2000
"""Milliseconds for which a server may stall the last bytes of a client that has gone."""


class Flow:
    """One direction. `first` is sent as it is, and all that is read passes through `sieve`."""

    def __init__(
        self, source: socket.socket, sink: socket.socket, first: bytes, sieve: Callable[[bytes], bytes] = bytes
    ) -> None:
        self.source, self.sink, self.held, self._sieve = source, sink, first, sieve
        self.open = True

    def move(self) -> None:
        try:
            if not self.held:
                if not (data := self.source.recv(CHUNK)):
                    return self._end()
                self.held = self._sieve(data)
            if self.held:
                self.held = self.held[self.sink.send(self.held) :]
        except BlockingIOError:
            pass
        except OSError:
            self._end()
        return None

    def _end(self) -> None:
        self.open = False
        with suppress(OSError):
            self.sink.shutdown(socket.SHUT_WR)


def relay(up: Flow, down: Flow) -> None:
    """Until both directions have ended, or the client has gone: a server that stays silent must not keep the thread."""
    client, gone = up.source, False
    client.setblocking(False)
    up.sink.setblocking(False)
    while flows := [flow for flow in ((up,) if gone else (up, down)) if flow.open]:
        masks = {} if gone else {client.fileno(): 0}
        for flow in flows:
            end, event = (flow.sink, select.POLLOUT) if flow.held else (flow.source, select.POLLIN)
            masks[end.fileno()] = masks.get(end.fileno(), 0) | event
        poll = select.poll()
        for descriptor, mask in masks.items():
            poll.register(descriptor, mask)
        if not (ready := dict(poll.poll(_LINGER if gone else None))):
            return
        for flow in flows:
            flow.move()
        gone = gone or bool(ready.get(client.fileno(), 0) & (select.POLLHUP | select.POLLERR))
