"""Carries messages and byte streams over one pair of pipes. Both ends run it, each on one thread.

A frame is a kind, a number and a length, and then at most `CHUNK` bytes. The number is that of a channel or a message.
A channel may have `WINDOW` bytes on their way until its receiver gives credit for more. So a stalled stream holds up no
other, and neither end can make the other buffer without bound. Anything else raises `ProtocolError`.
"""

from __future__ import annotations

import os
import select
import struct
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic

CHUNK = 1 << 16
WINDOW = 1 << 20
MOST_CHANNELS = 256
STDIN, STDOUT, STDERR = 0, 1, 2

DATA, END, CREDIT, RESET, OPEN, BEAT, PART, MESSAGE = (bytes([kind]) for kind in b"decxohpm")
HEADER = struct.Struct("!cII")
_NUMBER = struct.Struct("!I")
_ENDLESS = 1 << 62
_BUSY = 64
"""Frames that wait to go out, from which no stream is read."""
_PIPE = 4 * CHUNK
_MOST_QUEUED = 100_000
"""Frames. An end that lets more pile up is not reading."""
_DENSE, _DENSE_READS, _REST, _SHORT_REST = 0.004, 32, 0.016, 0.002
"""After so many small reads, each this soon after the last, a paced channel rests between reads.
In a burst it rests only briefly, so that its pipe does not fill.
"""


class ProtocolError(Exception):
    """The other end has broken the rules."""


def widen(pipe: int) -> None:
    """Let a pipe hold several frames, where the system allows, as each wake-up costs more than copying one does."""
    import fcntl

    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.fcntl(pipe, 1031, _PIPE)  # F_SETPIPE_SZ


class Channel:
    """One stream. Either descriptor may be missing, and for a socket they are the same. The channel closes them."""

    def __init__(self, source: int | None, sink: int | None, on_close: Callable[[], object] = bool) -> None:
        self.source, self.sink, self.on_close = source, sink, on_close
        self.unwritten = bytearray()
        self.credit = WINDOW  # what may yet be sent
        self.owed = 0  # what has been written out, and not yet credited
        self.left = _ENDLESS  # what may yet be read
        self.ending = self.paced = False
        self.filled = False  # whether the last read was a whole frame
        self.dense_reads, self.read_at, self.rest_until = 0, 0.0, 0.0

    def close(self) -> None:
        for descriptor in {self.source, self.sink}:
            if descriptor is not None:
                os.close(descriptor)
        self.on_close()


class Mux:
    """`post`, `send_message` and `stop` are for any thread. All else, and each callback, is on the thread of `run`."""

    def __init__(
        self,
        source: int,
        sink: int,
        on_message: Callable[[int, bytes], object],
        on_open: Callable[[int, int], object],
        lease: float | None,
    ) -> None:
        self.channels: dict[int, Channel] = {}
        self.watched: dict[int, Callable[[], object]] = {}
        """Further descriptors, with what to call when one is readable."""
        self.message_limit: Callable[[int], int] = lambda number: _ENDLESS
        """The most bytes that the message with a number may have."""
        self.alarm: tuple[float, Callable[[], object]] | None = None
        """A time of `monotonic()`, and what to call once then."""
        self.message = bytearray()
        """The part of a message that has come so far."""
        self.carried = 0
        """Bytes, in both directions."""
        self._source, self._sink, self._lease = source, sink, lease
        self._on_message, self._on_open = on_message, on_open
        self._received = bytearray()
        self._outbox: deque[bytes] = deque()
        self._posted: deque[Callable[[], object]] = deque()
        self._stopped, self._lock = False, threading.RLock()
        widen(source)
        self._woken, self._waker = os.pipe()
        for descriptor in source, sink, self._woken, self._waker:
            os.set_blocking(descriptor, False)

    def post(self, action: Callable[[], object]) -> bool:
        """Have the loop call something. False if it has ended."""
        with self._lock:
            if self._waker < 0:
                return False
            self._posted.append(action)
            with suppress(BlockingIOError):
                os.write(self._waker, b"!")
            return True

    def send_message(self, number: int, message: bytes) -> bool:
        def send() -> None:
            for start in range(0, len(message) or 1, CHUNK):
                self.send(MESSAGE if start + CHUNK >= len(message) else PART, number, message[start : start + CHUNK])

        return self.post(send)

    def stop(self) -> None:
        self._stopped = True
        self.post(bool)

    def send(self, kind: bytes, number: int = 0, data: bytes = b"") -> None:
        self._outbox.append(HEADER.pack(kind, number, len(data)) + data)
        if len(self._outbox) > _MOST_QUEUED:
            raise ProtocolError("it does not read")

    def attach(self, number: int, channel: Channel, port: int | None = None) -> None:
        """Begin to serve a channel. With `port`, the other end is asked to connect it there."""
        self.channels[number] = channel
        for descriptor in channel.source, channel.sink:
            if descriptor is not None:
                os.set_blocking(descriptor, False)
        if port is not None:
            self.send(OPEN, number, _NUMBER.pack(port))

    def finish(self, number: int) -> None:
        """End a pipe's channel after what the pipe now holds, even if a process keeps it open."""
        import fcntl
        import termios

        channel = self.channels.get(number)
        if channel is not None and channel.source is not None:
            channel.left = struct.unpack("i", fcntl.ioctl(channel.source, termios.FIONREAD, bytes(4)))[0]
            channel.paced, channel.rest_until = False, 0.0
            self._read(number)

    def run(self) -> None:
        """Serve until the other end has gone, or `stop`. Raises `TimeoutError` if it is silent for the lease."""
        lease = self._lease
        heard = next_beat = monotonic()
        while not self._stopped:
            while self._posted:
                self._posted.popleft()()
            now = monotonic()
            if self.alarm is not None and now >= self.alarm[0]:
                (_, ring), self.alarm = self.alarm, None
                ring()
            if lease is not None and now >= next_beat:
                next_beat = now + min(lease / 4, 1.0)
                self.send(BEAT)
            self._flush()
            if self._stopped:
                return
            times = [] if lease is None else [next_beat]
            if self._serve(now, times if self.alarm is None else [*times, self.alarm[0]]):
                heard = monotonic()
            elif lease is not None and now - heard > lease:  # By the time before the look: this end may have slept.
                raise TimeoutError

    def close(self) -> None:
        """Free all that `run` served, but for the link's own two descriptors."""
        with self._lock:
            waker, self._waker = self._waker, -1
        while self._posted:  # Some of these hand over descriptors.
            with suppress(Exception):
                self._posted.popleft()()
        for number in list(self.channels):
            self._drop(number)
        if waker >= 0:
            os.close(waker)
            os.close(self._woken)

    def disown(self) -> None:
        """`close`, in a forked process, where nobody is to be told."""
        self._lock = threading.RLock()
        self._posted.clear()
        for channel in self.channels.values():
            channel.on_close = bool
        self.close()

    def _serve(self, now: float, times: list[float]) -> bool:
        """Wait for the descriptors, at most until the first of these times. True if the other end was heard."""
        readers = {**self.watched, self._source: self._read_link, self._woken: self._note_woken}
        writers: dict[int, Callable[[], object]] = {self._sink: self._flush} if self._outbox else {}
        for number, channel in self.channels.items():
            if channel.source is not None and channel.credit and len(self._outbox) < _BUSY:
                if channel.rest_until <= now:
                    readers[channel.source] = partial(self._read, number)
                else:
                    times.append(channel.rest_until)
            if channel.sink is not None and channel.unwritten:
                writers[channel.sink] = partial(self._write, number)
        poll, heard = select.poll(), False
        for descriptor in readers:
            poll.register(descriptor, select.POLLIN)
        for descriptor in writers:
            poll.register(descriptor, select.POLLOUT | (select.POLLIN if descriptor in readers else 0))
        for descriptor, events in poll.poll(max(min(times) - now, 0.0) * 1000 if times else None):
            heard |= descriptor == self._source
            if descriptor in writers and events & ~select.POLLIN:
                writers[descriptor]()
            if descriptor in readers and events & ~select.POLLOUT:
                readers[descriptor]()
        return heard

    def _note_woken(self) -> None:
        os.read(self._woken, 4096)

    def _flush(self) -> None:
        outbox = self._outbox
        try:
            while outbox:
                frame = outbox.popleft()
                written = 0
                try:
                    written = os.write(self._sink, frame)
                    self.carried += written
                finally:
                    if written < len(frame):
                        outbox.appendleft(frame[written:])
        except BlockingIOError:
            pass
        except OSError:  # What it wrote before it left may yet be read.
            outbox.clear()

    def _read_link(self) -> None:
        try:
            chunk = os.read(self._source, _PIPE)
        except BlockingIOError:
            return
        except OSError:
            chunk = b""
        self.carried += len(chunk)
        if not chunk:
            self._stopped = True
        self.feed(chunk)

    def feed(self, chunk: bytes) -> None:
        """Take bytes from the other end."""
        received, start = self._received, 0
        received += chunk
        while len(received) - start >= HEADER.size and not self._stopped:
            kind, number, size = HEADER.unpack_from(received, start)
            if size > CHUNK:
                raise ProtocolError(f"it sent a frame of {size:,} bytes")
            if (end := start + HEADER.size + size) > len(received):
                break
            self._take(kind, number, bytes(received[start + HEADER.size : end]))
            start = end
        del received[:start]

    def _take(self, kind: bytes, number: int, data: bytes) -> None:
        channel = self.channels.get(number)
        if kind in (PART, MESSAGE):
            self.message += data
            if len(self.message) > self.message_limit(number):
                raise ProtocolError("it sent a message that is longer than any that was asked for")
            if kind == MESSAGE:
                message, self.message = bytes(self.message), bytearray()
                self._on_message(number, message)
        elif kind == OPEN and len(data) == _NUMBER.size and channel is None:
            if len(self.channels) < MOST_CHANNELS:
                self._on_open(number, _NUMBER.unpack(data)[0])
            if number not in self.channels:
                self.send(RESET, number)
        elif kind in (DATA, END, RESET) or (kind == CREDIT and len(data) == _NUMBER.size):
            if channel is not None:  # Else this end has dropped it, and the other has yet to hear.
                self._take_for(channel, kind, number, data)
        elif kind != BEAT:
            raise ProtocolError(f"it sent a frame of the kind {kind!r} that makes no sense")

    def _take_for(self, channel: Channel, kind: bytes, number: int, data: bytes) -> None:
        if kind == CREDIT:
            channel.credit += _NUMBER.unpack(data)[0]
        elif kind == DATA and channel.sink is not None:
            channel.unwritten += data
        elif kind != DATA:
            channel.ending = True
        if channel.credit > WINDOW or len(channel.unwritten) + channel.owed > WINDOW:
            raise ProtocolError("it overran a stream's window")
        if kind == RESET:
            self._let_go(number, channel, source=True)
        self._write(number)

    def _read(self, number: int) -> None:
        channel = self.channels.get(number)
        if channel is None or channel.source is None:
            return
        if channel.left and not channel.credit:
            return
        try:
            data = os.read(channel.source, min(CHUNK, channel.credit, channel.left))
        except BlockingIOError:
            return
        except OSError:
            data = b""
        channel.credit -= len(data)
        channel.left -= len(data)
        if data:
            self.send(DATA, number, data)
        if not data or not channel.left:
            self.send(END, number)
            self._let_go(number, channel, source=True)
        elif channel.paced:  # The other end would be woken for each line.
            now = monotonic()
            soon = now - max(channel.read_at, channel.rest_until) < _DENSE
            channel.dense_reads, channel.read_at = channel.dense_reads + 1 if soon else 0, now
            if channel.dense_reads > _DENSE_READS and len(data) < CHUNK:
                channel.rest_until = now + (_REST if len(data) < CHUNK // 4 and not channel.filled else _SHORT_REST)
            channel.filled = len(data) == CHUNK

    def _write(self, number: int) -> None:
        channel = self.channels.get(number)
        if channel is None or channel.sink is None:
            return
        try:
            written = os.write(channel.sink, channel.unwritten) if channel.unwritten else 0
        except BlockingIOError:
            return
        except OSError:
            self.send(RESET, number)
            self._drop(number)
            return
        del channel.unwritten[:written]
        channel.owed += written
        if channel.owed >= WINDOW // 4:
            self.send(CREDIT, number, _NUMBER.pack(channel.owed))
            channel.owed = 0
        if channel.ending and not channel.unwritten:
            self._let_go(number, channel, source=False)

    def _let_go(self, number: int, channel: Channel, *, source: bool) -> None:
        """End one direction of a channel, and with the last, the channel."""
        descriptor, other = (channel.source, channel.sink) if source else (channel.sink, channel.source)
        if other is None:
            self._drop(number)
            return
        channel.source, channel.sink = (None, other) if source else (other, None)
        if descriptor is not None and not source:
            _shut_for_writing(descriptor)

    def _drop(self, number: int) -> None:
        if channel := self.channels.pop(number, None):
            channel.close()


def _shut_for_writing(descriptor: int) -> None:
    import socket

    with suppress(OSError):
        connection = socket.socket(fileno=descriptor)
        try:
            connection.shutdown(socket.SHUT_WR)
        finally:
            connection.detach()
