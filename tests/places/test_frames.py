"""The frames of a link, with this test as the other end."""

import hashlib
import os
import random
import socket
import struct
import threading
from contextlib import ExitStack, closing, suppress

import pytest

from activecli._places.far import mux
from activecli._places.far.mux import CHUNK, HEADER, MOST_CHANNELS, WINDOW, Channel, Mux, ProtocolError
from tests.support.hosts import WINDOWS
from tests.support.twins import Tools

__test__ = not WINDOWS


def frame(kind, number=0, data=b""):
    return HEADER.pack(kind, number, len(data)) + data


class End(ExitStack):
    """A mux that is not running, which takes any stream that is opened to port 1."""

    def __init__(self):
        super().__init__()
        self.messages = []
        self.near, self.far = map(self.enter_context, socket.socketpair())
        self.mux = Mux(
            self.near.fileno(), self.near.fileno(), lambda *args: self.messages.append(args), self.open, None
        )
        self.mux.message_limit = lambda number: 2 * CHUNK
        self.callback(self.mux.close)

    def open(self, number, port):
        if port == 1:
            own, other = socket.socketpair()
            self.enter_context(other)
            self.mux.attach(number, Channel(descriptor := own.detach(), descriptor))


OPENED = frame(mux.OPEN, 3, struct.pack("!I", 1))


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (HEADER.pack(mux.DATA, 1, CHUNK + 1), "frame of 65,537 bytes"),
        (frame(b"?"), "makes no sense"),
        (frame(mux.CREDIT, 3, b"x"), "makes no sense"),
        (OPENED * 2, "makes no sense"),
        (OPENED + frame(mux.CREDIT, 3, struct.pack("!I", 1)), "window"),
        (OPENED + frame(mux.DATA, 3, bytes(CHUNK)) * 40, "window"),
        (frame(mux.PART, 1, bytes(CHUNK)) * 3, "longer than any"),
        (frame(mux.OPEN, 3, struct.pack("!I", 2)) * 100_001, "does not read"),
    ],
    ids=range(8),
)
def test_a_breach_of_the_rules_is_refused(sent, words):
    with End() as end, pytest.raises(ProtocolError, match=words):
        end.mux.feed(sent)


def test_streams_are_limited_in_number():
    with End() as end:
        end.mux.feed(b"".join(frame(mux.OPEN, number, struct.pack("!I", 1)) for number in range(MOST_CHANNELS + 50)))
        assert len(end.mux.channels) == MOST_CHANNELS


def test_messages_do_not_depend_on_how_the_bytes_are_cut():
    draw = random.Random(0)
    messages = [(number, draw.randbytes(draw.choice([0, 1, 9, 500]))) for number in range(200)]
    sent = b"".join(frame(mux.PART, n, m[:5]) + frame(mux.BEAT) + frame(mux.MESSAGE, n, m[5:]) for n, m in messages)
    with End() as end:
        while sent:
            size = draw.choice([1, 8, 9, 10, 700])
            end.mux.feed(sent[:size])
            sent = sent[size:]
        assert end.messages == messages


def test_any_frames_are_taken_within_bounds_or_refused():
    draw, outcomes = random.Random(1), set()
    kinds = [mux.DATA] * 6 + [mux.END, mux.RESET, mux.OPEN, mux.OPEN, mux.BEAT, mux.PART, mux.MESSAGE]
    for _ in range(600):
        sent = bytearray()
        for _ in range(draw.randrange(40)):
            kind = draw.choice([*kinds, mux.CREDIT])
            number = struct.pack("!I", draw.choice([0, 0, 0, 1, 1, 2, 2**32 - 1]))
            data = number if kind in (mux.OPEN, mux.CREDIT) else bytes(draw.choice([0, 3, 3, CHUNK]))
            sent += frame(kind, draw.randrange(6), data)
        if sent and draw.random() < 0.3:
            sent[draw.randrange(min(len(sent), 60))] = draw.randrange(256)
        with End() as end:
            try:
                end.mux.feed(sent)
            except ProtocolError:
                outcomes.add("refused")
            else:
                outcomes.add("taken")
            assert all(len(channel.unwritten) <= WINDOW + CHUNK for channel in end.mux.channels.values())
            assert len(end.mux.message) <= 3 * CHUNK
    assert outcomes == {"refused", "taken"}


@pytest.fixture
def joined():
    """Two running ends, and a function that gives the two ends of a new stream between them."""
    with ExitStack() as stack:
        ends = []
        for side in map(stack.enter_context, socket.socketpair()):
            ends.append(end := stack.enter_context(closing(Mux(side.fileno(), side.fileno(), print, print, None))))
            thread = threading.Thread(target=end.run)
            thread.start()
            stack.callback(thread.join)
            stack.callback(end.stop)

        def stream(number):
            outer = []
            for end in ends:
                own, other = socket.socketpair()
                outer.append(stack.enter_context(own))
                channel = Channel(descriptor := other.detach(), descriptor)
                end.post(lambda end=end, channel=channel: end.attach(number, channel))
                Tools.until(lambda end=end: number in end.channels)
            return outer

        yield ends, stream


def test_a_stalled_stream_holds_a_window_and_holds_up_no_other(joined):
    (sender, receiver), stream = joined
    (source, sink), (asker, answerer) = stream(1), stream(2)
    block, sent, received = os.urandom(1 << 20), hashlib.md5(), hashlib.md5()

    def write():
        for _ in range(100):
            source.sendall(block)
            sent.update(block)
        source.shutdown(socket.SHUT_WR)

    def read():
        Tools.until(lambda: not sender.channels[1].credit)
        asker.sendall(b"?")
        held = answerer.recv(1), len(receiver.channels[1].unwritten) <= WINDOW
        while chunk := sink.recv(1 << 20):
            received.update(chunk)
        return held

    assert Tools.gather(write, read) == [None, (b"?", True)]
    assert sent.digest() == received.digest()


def test_each_direction_of_a_socket_ends_by_itself(joined):
    ends, stream = joined
    client, server = stream(1)
    client.sendall(b"question")
    client.shutdown(socket.SHUT_WR)
    assert server.recv(100, socket.MSG_WAITALL) == b"question"
    server.sendall(b"answer")
    server.close()
    assert client.recv(100, socket.MSG_WAITALL) == b"answer"
    Tools.until(lambda: not any(end.channels for end in ends))


def test_a_reader_that_goes_away_stops_the_writer(joined):
    ends, stream = joined
    client, server = stream(1)
    server.close()
    with suppress(ConnectionError):
        while True:
            client.sendall(bytes(CHUNK))
    Tools.until(lambda: not any(end.channels for end in ends))


def test_a_finished_pipe_ends_after_what_it_held_though_it_stays_open():
    source, sink = os.pipe()
    with End() as end, open(sink, "wb", 0) as writer:
        end.mux.attach(1, Channel(source, None))
        writer.write(b"last")
        end.mux.finish(1)
        end.mux.alarm = 0, end.mux.stop
        end.mux.run()
        assert end.far.recv(100) == frame(mux.DATA, 1, b"last") + frame(mux.END, 1)
