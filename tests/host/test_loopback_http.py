"""The client for a CLI's own HTTP server, on each backend, and with the threads that Windows uses."""

import asyncio
import re
import socket
import threading
from contextlib import contextmanager, suppress
from time import monotonic

import pytest
import trio

from activecli._fetch import Fetch
from activecli._host.loopback_http import LoopbackHttp
from activecli._runtime.asyncio import AsyncioBackend
from activecli._runtime.base import Signal
from activecli._runtime.threads import Backend
from activecli._runtime.trio import TrioBackend

OK = b"HTTP/1.1 200 OK\r\n"


@contextmanager
def server(*pieces, until=b"\r\n\r\n"):
    """Answers one request with these pieces, waiting at an `Event`. Gives its port, and what it received."""
    received = bytearray()

    def serve():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not received.endswith(until) and (chunk := connection.recv(1 << 20)):
                received.extend(chunk)
            for piece in pieces:
                if piece is None:  # Until the client closes.
                    received.extend(connection.recv(1) or b"<closed>")
                elif isinstance(piece, threading.Event):
                    piece.wait(30)
                else:
                    connection.sendall(piece)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        thread = threading.Thread(target=serve)
        thread.start()
        yield listener.getsockname()[1], received
        thread.join()


class Driver:
    """Serves a client as a command's driver does."""

    def __init__(self, runtime, threads):
        self._runtime, self._signal, self._poked = runtime, Signal(), False
        self.http = LoopbackHttp(self._poke, threads=threads)

    def _poke(self):
        self._poked = True
        self._signal.notify()

    def _waits(self, backend, until):
        deadline = monotonic() + 30
        while True:
            self._poked = False
            self.http.deliver()
            if until():
                return backend.release()
            assert monotonic() < deadline
            yield backend.wait(self._signal, lambda: self._poked, deadline, watches=self.http.watches())

    def serve(self, until):
        async def serve(backend):
            for wait in self._waits(backend(), until):
                await wait

        if self._runtime == "asyncio":
            asyncio.run(serve(AsyncioBackend))
        elif self._runtime == "trio":
            trio.run(serve, TrioBackend)
        else:
            list(self._waits(Backend(), until))

    def fetch(self, port, **fields):
        ended = []
        self.http.start(Fetch(port=port, then=ended.append, **{"path": "/", **fields}))
        self.serve(lambda: ended)
        assert (len(ended), self.http.watches()) == (1, [])
        return ended[0]


@pytest.fixture(
    params=[(name, threads) for name in ("asyncio", "trio", "blocking") for threads in (False, True)], ids=str
)
def driver(request):
    driver = Driver(*request.param)
    yield driver
    driver.http.close()


def test_a_large_request_goes_out_whole_and_past_any_proxy(driver, monkeypatch):
    reply = OK + b'X-Next-Cursor: 7\r\nContent-Length: 11\r\n\r\n{"a": "\xc3\xa9"}'
    with server(*(reply[at : at + 1] for at in range(len(reply))), None, until=b'"]') as (port, received):
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port}")
        fields = {"path": "/a b\r\n", "query": {"directory": "/é &x"}, "authorization": "Basic c2VjcmV0"}
        got = driver.fetch(port, method="POST", body=["x" * 8_000_000], **fields)
    assert (got.status, got.body, got.headers["x-next-cursor"], got.problem) == (200, {"a": "é"}, "7", None)
    head, _, body = received.partition(b"\r\n\r\n")
    assert head.startswith(b"POST /a%20b%0D%0A?directory=%2F%C3%A9%20%26x HTTP/1.0\r\n")
    assert {b"Authorization: Basic c2VjcmV0", b"Content-Length: 8000004"} <= set(bytes(head).split(b"\r\n"))
    assert body == b'["' + b"x" * 8_000_000 + b'"]<closed>'


def test_events_come_as_they_are_sent_and_only_the_wanted_ones(driver):
    events, seen = [], threading.Event()

    def on_event(event):
        events.append(event)
        seen.set()

    first = OK + b'\r\n: keep\n\ndata: {"keep": 1}\r\n\r\ndata: {"drop": 2}\n\ndata: {"ke'
    with server(first, seen, b'ep": 3}\n\ndata: {"keep": "cut') as (port, _):
        got = driver.fetch(port, on_event=on_event, wanted=re.compile(b"keep"))
    assert (events, got.problem) == ([{"keep": 1}, {"keep": 3}], None)


def test_a_change_of_what_is_wanted_holds_from_the_next_event(driver):
    events, ended = [], []

    def on_event(event):
        events.append(event)
        fetch.wanted = re.compile(b"data")

    with server(OK + b"\r\ndata: 1\n\ndata: 2\n\n", b"data: 3\n\n") as (port, _):
        fetch = Fetch(port=port, path="/", then=ended.append, on_event=on_event, wanted=re.compile(b"2"))
        driver.http.start(fetch)
        driver.serve(lambda: ended)
    assert events == [2, 3]


@pytest.mark.parametrize(
    ("reply", "streams", "problem"),
    [
        (b"", False, "closed before a response"),
        (b"SSH-2.0\r\n\r\n", False, "not one to an HTTP/1.0 request"),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n", True, "not one to an HTTP/1.0 request"),
        (OK + b"A: b\r\n" * 20_000, False, "head is too long"),
        (OK + b"Content-Length: 9\r\n\r\n{}", False, "cut short"),
        (OK + b"Content-Length: 1001\r\n\r\n", False, "more than 1,000 bytes"),
        (OK + b"\r\n" + b"x" * 2000, False, "more than 1,000 bytes"),
        (OK + b"\r\ndata: " + b"x" * 2000, True, "more than 1,000 bytes"),
        (b"HTTP/1.1 401 No\r\n\r\n", True, "status was 401"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_response_ends_the_request_with_its_cause(driver, reply, streams, problem):
    with server(reply) as (port, _):
        assert problem in driver.fetch(port, limit=1000, on_event=pytest.fail if streams else None).problem


def test_a_port_on_which_nothing_listens_ends_the_request(driver):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        got = driver.fetch(held.getsockname()[1])
    assert (got.status, "refused" in got.problem) == (0, True)


def test_closing_ends_an_open_stream_and_calls_nothing(driver):
    events = []
    with server(OK + b"\r\ndata: 1\n\n", None) as (port, received):
        driver.http.start(Fetch(port=port, path="/", then=pytest.fail, on_event=events.append))
        driver.serve(lambda: events)
        driver.http.close()
        driver.http.deliver()
    assert received.endswith(b"<closed>")


def test_a_request_does_not_show_its_password():
    assert "secret" not in repr(Fetch(port=1, path="/", then=print, authorization="Basic secret"))
