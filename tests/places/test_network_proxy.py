"""The proxy, from the place's end of its connections."""

import random
import socket
import sys
import threading
from base64 import b64encode
from contextlib import ExitStack, suppress

import pytest

from activecli._hosts import Host, parse
from activecli._places.network import messages, proxy
from activecli._places.network.rules import Rules
from tests.support.twins import Tools
from tests.support.web import PUBLIC, pretend, serving

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="There are no places on Windows.")

NAMES = {
    "docs.example.com": [PUBLIC],
    "a.b.example.org": [PUBLIC],
    "other.example.com": [PUBLIC],
    "turned.example.org": ["127.0.0.1"],
    "both.example.org": ["127.0.0.1", PUBLIC],
    "index.test": ["127.0.0.1"],
}


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture(autouse=True)
def looked_up(monkeypatch, server):
    yield pretend(monkeypatch, server, NAMES)
    Tools.until(lambda: not proxy_threads())


def proxy_threads():
    """Some may not have started yet, and those cannot be joined."""
    return [thread for thread in threading.enumerate() if thread.name == "activecli-proxy"]


def make(*hosts, **environ):
    notices = []
    return proxy.Proxy([*map(parse, hosts)], environ, notices.append), notices


def exchange(through, sent):
    with through.dial() as client, client.makefile("rb") as answer:
        with suppress(BrokenPipeError):
            client.sendall(sent.encode("latin-1"))
            client.shutdown(socket.SHUT_WR)
        received = b""
        with suppress(ConnectionResetError):
            while data := answer.read1():
                received += data
        return received.decode("latin-1")


def get(through, host):
    return exchange(through, f"GET http://{host}/ HTTP/1.1\r\n\r\n")


def tunnel(through, host):
    return exchange(through, f"CONNECT {host} HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\n")


def test_a_listed_host_is_reached_both_ways(server):
    through, notices = make("Docs.Example.com", "*.example.org:8443")
    assert tunnel(through, "docs.example.com:443") == "HTTP/1.1 200 OK\r\n\r\n" + server.answer.decode()
    assert tunnel(through, "A.b.example.org.:8443").endswith("reached")
    asked = (
        "GET http://docs.example.com?q HTTP/1.1\r\nHost: other.example.com\r\nProxy-Authorization: x\r\nA: b\r\n\r\n"
    )
    assert exchange(through, asked) == "HTTP/1.1 200 OK\r\nContent-Length: 7\r\nConnection: close\r\n\r\nreached"
    assert server.received[-1] == b"GET /?q HTTP/1.1\r\nHost: docs.example.com\r\nA: b\r\nConnection: close\r\n\r\n"
    assert notices == []


@pytest.mark.parametrize(
    ("host", "entry"),
    [
        ("other.example.com:443", "other.example.com"),
        ("sub.docs.example.com:80", "sub.docs.example.com"),
        ("docs.example.com:22", "docs.example.com:22"),
        ("example.org:443", "example.org"),
        ("notexample.org:443", "notexample.org"),
    ],
)
def test_another_host_is_one_notice_and_is_not_looked_up(server, looked_up, host, entry):
    through, notices = make("docs.example.com", "*.example.org")
    assert tunnel(through, host).startswith("HTTP/1.1 403")
    assert "network=" in get(through, host)
    assert notices == [f'The agent was kept from reaching {entry}. To allow that, add "{entry}" to network=.']
    assert server.received == looked_up == []
    assert Rules([parse(entry)]).allow(parse(host))


def test_notices_are_bounded():
    through, notices = make()
    for number in range(proxy.MOST_NOTICES + 5):
        assert get(through, f"h{number}.test").startswith("HTTP/1.1 403")
    assert len(notices) == proxy.MOST_NOTICES + 1
    assert "No more are reported" in notices[-1]


@pytest.mark.parametrize("listed", ["turned.example.org", "*.example.org", "*"])
def test_a_public_name_does_not_lead_to_loopback_unless_that_is_listed(server, listed):
    host, own = f"turned.example.org:{server.port}", f"127.0.0.1:{server.port}"
    through, notices = make(f"{listed}:{server.port}")
    for way in get, tunnel:
        assert way(through, host).startswith("HTTP/1.1 403")
    assert len(notices) == 1
    assert f'add "{own}" to network=' in notices[0]
    assert get(through, own).startswith("HTTP/1.1 403")
    assert server.received == []
    assert get(make(f"{listed}:{server.port}", own)[0], host).endswith("reached")


def test_a_private_name_that_is_listed_exactly_may_be_private(server):
    host = f"index.test:{server.port}"
    assert get(make(f"*.test:{server.port}")[0], host).startswith("HTTP/1.1 403")
    assert get(make(host)[0], host).endswith("reached")


def test_only_the_public_addresses_of_a_name_are_used(looked_up):
    with serving() as private:
        assert get(make(f"*:{private.port}")[0], f"both.example.org:{private.port}").endswith("reached")
        assert private.received == []
    assert looked_up == ["both.example.org"]


@pytest.mark.parametrize(
    "address",
    [
        "0.0.0.0",
        "10.1.2.3",
        "100.64.0.9",
        "127.8.8.8",
        "169.254.7.7",
        "172.16.0.9",
        "192.168.0.9",
        "224.0.0.9",
        "::",
        "::1",
        "fd00::9",
        "fe80::9%1",
        "::ffff:127.0.0.1",
        "::127.0.0.1",
        "64:ff9b::a00:9",
        "2002:a00:9::",
    ],
)
def test_what_counts_as_private(address):
    rules, target = Rules([parse("*")]), Host("docs.example.com", 443)
    assert not rules.allow_address(target, address)
    assert rules.allow_address(target, PUBLIC)
    assert Rules([parse("10.0.0.0/8")]).allow_address(target, address) == (address == "10.1.2.3")


@pytest.mark.parametrize(
    "head",
    [
        "",
        "GET / HTTP/1.1",
        "GET https://docs.example.com/ HTTP/1.1",
        "CONNECT docs.example.com HTTP/1.1",
        "CONNECT docs.example.com:99999 HTTP/1.1",
        "CONNECT \x1b[2J.example.com:443 HTTP/1.1",
        "CONNECT 127.1:443 HTTP/1.1",
        f"CONNECT {'a.' * 400}com:443 HTTP/1.1",
        "GET http://docs.example.com/ HTTP/1.1\r\nA: b\n\nGET http://other.example.com/ HTTP/1.1",
        "POST http://docs.example.com/ HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked",
        "POST http://docs.example.com/ HTTP/1.1\r\nContent-Length: -1",
        pytest.param("GET http://docs.example.com/ HTTP/1.1\r\nA: " + "b" * messages.LONGEST_HEAD, id="long"),
    ],
    ids=lambda head: head[:40],
)
def test_a_bad_request_goes_nowhere(server, head):
    through, notices = make("*")
    assert exchange(through, head + "\r\n\r\n").startswith("HTTP/1.1 400")
    assert server.received == notices == []


def test_a_host_that_does_not_exist_is_a_bad_gateway():
    assert "502 Bad Gateway" in get(make("*")[0], "none.example.com")


def test_connections_are_bounded_and_freed(monkeypatch):
    monkeypatch.setattr(proxy, "MOST_CONNECTIONS", 3)
    through, _ = make("*")
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(through.dial())
        assert get(through, "docs.example.com").startswith("HTTP/1.1 503")
    while not get(through, "docs.example.com").endswith("reached"):
        pass


def test_a_silent_server_does_not_keep_the_thread_of_a_client_that_has_gone():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host = f"127.0.0.1:{listener.getsockname()[1]}"
        with make(host)[0].dial() as client:
            client.sendall(f"CONNECT {host} HTTP/1.1\r\n\r\n".encode())
            assert client.recv(100).startswith(b"HTTP/1.1 200")
            assert proxy_threads()
            client.sendall(b"last words")
        Tools.until(lambda: not proxy_threads())
        with listener.accept()[0] as accepted:
            assert accepted.recv(100, socket.MSG_WAITALL) == b"last words"


def test_the_users_own_proxy_is_used_with_its_password(server):
    server.answer = b"HTTP/1.1 200 OK\r\n\r\n"
    through, _ = make("*", HTTPS_PROXY=f"http://me:p%40ss@127.0.0.1:{server.port}")
    sent = random.Random(0).randbytes(4 << 20)
    with through.dial() as client, client.makefile("rb") as answer:
        client.sendall(b"CONNECT known-to-it.example.com:443 HTTP/1.1\r\n\r\n")
        assert answer.read(19) == b"HTTP/1.1 200 OK\r\n\r\n"
        writer = threading.Thread(target=client.sendall, args=[sent])
        writer.start()
        assert answer.read(len(sent)) == sent
        writer.join()
    assert server.received[0].startswith(b"CONNECT known-to-it.example.com:443 HTTP/1.1\r\n")
    assert b"Proxy-Authorization: Basic " + b64encode(b"me:p@ss") in server.received[0][:200]
    assert tunnel(through, "turned.example.org:443").startswith("HTTP/1.1 403")
    assert len(server.received) == 1


@pytest.mark.parametrize(
    ("framing", "body"),
    [("Content-Length: 2", "ab"), ("Transfer-Encoding: chunked", "2\r\nab\r\n0\r\n\r\n"), ("A: b", "")],
)
def test_a_second_request_does_not_reach_the_users_proxy(server, framing, body):
    through, _ = make("docs.example.com", all_proxy=f"127.0.0.1:{server.port}")
    start = "POST http://docs.example.com/ HTTP/1.1\r\n"
    exchange(through, f"{start}{framing}\r\n\r\n{body}GET http://other.example.com/ HTTP/1.1\r\n\r\n")
    server.ended.acquire()
    assert server.received == [
        f"{start}Host: docs.example.com\r\n{framing}\r\nConnection: close\r\n\r\n{body}".encode()
    ]


def test_the_users_exemptions_and_refusals_hold(server):
    with serving() as theirs:
        theirs.answer = b"HTTP/1.1 407 No\r\n\r\n"
        through, _ = make("*", https_proxy=f"http://me:hunter2@127.0.0.1:{theirs.port}", NO_PROXY="::1, .example.org")
        assert tunnel(through, "a.b.example.org:443").endswith("reached")
        assert tunnel(through, "docs.example.com:443").endswith(
            "in https_proxy answered 407 for docs.example.com:443.\n"
        )
    assert len(server.received) == 1


def test_a_proxy_that_cannot_be_used_is_not_gone_around(server):
    through, notices = make("*", ALL_PROXY=f"socks5://me:hunter2@127.0.0.1:{server.port}")
    assert get(through, "docs.example.com").startswith("HTTP/1.1 502")
    assert notices == ["ALL_PROXY must be an http:// URL for a confined agent to use it."]
    assert server.received == []


def test_bodies_and_responses_do_not_depend_on_how_they_are_cut():
    chance, request = random.Random(1), messages.parse(b"PUT http://a/ HTTP/1.1\r\nTransfer-Encoding: chunked")

    def in_pieces(feed, data):
        cuts = sorted(chance.choices(range(len(data)), k=8))
        return b"".join(feed(data[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True))

    for _ in range(300):
        parts = [bytes(chance.choices(b"0a\r\n", k=chance.randrange(1, 40))) for _ in range(chance.randrange(4))]
        body = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in parts) + b"0\r\n\r\n"
        assert in_pieces(messages.Body(request).feed, body + b"GET more") == body
        heads = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n"
        passed = in_pieces(messages.Response().feed, heads + b"\r\n" + body)
        assert passed == heads + b"Connection: close\r\n\r\n" + body


def test_a_damaged_head_is_refused_or_names_a_printable_host():
    chance = random.Random(2)
    for _ in range(3000):
        head = bytearray(chance.choice([b"CONNECT [::1]:443 HTTP/1.1", b"GET http://u@a.b:81/c HTTP/1.1\r\nA: b"]))
        for _ in range(chance.randrange(1, 4)):
            head[chance.randrange(len(head))] = chance.choice(b"\0\r\n\x1b\xff .:/@[]%*09ax")
        with suppress(messages.BadMessage):
            request = messages.parse(bytes(head))
            assert str(request.target).isprintable()
            assert messages.parse(request.head("").removesuffix(messages.END)).target == request.target
