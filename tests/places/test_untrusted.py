"""A place can say anything. The host gives an error, and opens only what it listed."""

import json
import random
import select
import socket
import stat
import sys
from collections import deque

import pytest

from activecli import Command, PlaceError
from activecli._places import replies
from activecli._places.files import PlaceFiles
from activecli._places.link import Link
from activecli._places.site import to_port
from activecli._places.sites import site_for
from tests.support.hosts import WINDOWS
from tests.support.nearby import Nearby
from tests.support.twins import Tools

__test__ = not WINDOWS

_LIAR = """\
import os, struct, sys
i = sys.stdin.buffer
i.read(int(i.readline()))
def send(kind, number, data=b""):
    os.write(1, struct.pack("!cII", kind, number, len(data)) + data)
def receive():
    kind, number, size = struct.unpack("!cII", i.read(9))
    return kind, number, i.read(size)
os.write(1, b'\\n\\0activecli %%s\\n' %% %r)
%s
i.read()
"""
_GREETING = b'{"folder": "/tmp/x", "python": "python3", "account": "/", "environ": {}}'


def liar(body, greeting=_GREETING):
    return Nearby([sys.executable, "-ISc", _LIAR % (greeting, body)])


@pytest.mark.parametrize(
    ("place", "words"),
    [
        (liar("", b'{"folder": 1}'), "greeting from the nearby place makes no sense"),
        (liar("", b"[" * 50_000), "greeting from the nearby place makes no sense"),
        (liar("os.write(1, b'not a frame at all')"), "it sent a frame of"),
        (liar("send(b'm', 99, b'{}')"), "not asked for"),
        (liar("send(b'm', 0, b'9999')"), "exit status that makes no sense"),
        (liar("send(b'm', receive()[1], b'{\"value\": [[]]}')"), "answer from the nearby place makes no sense"),
        (liar("n = receive()[1]\nwhile True: send(b'p', n, bytes(60000))"), "longer than any"),
    ],
    ids=range(7),
)
def test_nonsense_fails_the_turn(fake, project, place, words):
    command = Command.open(fake.provider(), working_dir=project, place=place)
    with command, pytest.raises(PlaceError, match=words):
        command.ask("go")


def test_only_listed_ports_are_opened(fake, project):
    with socket.create_server(("127.0.0.1", 0)) as listed, socket.create_server(("127.0.0.1", 0)) as other:
        good, bad = (server.getsockname()[1] for server in (listed, other))
        opens = [(3, bad), (4, good), (1, good), (5, good)]  # Even numbers are the host's, and 1 is stdout.
        body = f"receive()\nfor n, port in {opens}: send(b'o', n, struct.pack('!I', port))\nsend(b'd', 5, b'hello')"
        link = Link(site_for(liar(body), fake.provider(), str(project)), deque())
        try:
            link.keep()
            link.services[good] = to_port(good)
            link.greeting()
            link.tell("begin")
            with listed.accept()[0] as connection:
                assert connection.recv(5) == b"hello"
            assert select.select([listed, other], [], [], 0)[0] == []
        finally:
            link.close()


def test_a_place_that_floods_its_host_can_be_closed(fake, project):
    link = Link(site_for(liar("while True: os.write(1, (b'h' + bytes(8)) * 999)"), fake.provider(), "/"), deque())
    link.greeting()
    link._patience = 0
    link.close()
    assert Tools.until(link.over.is_set)


def _value(draw, depth=0):
    atoms = [None, True, 0, -1, 2, 27, 33188, 2**64, 10**400, 1.5, float("nan"), "", "..", "a/b", "\udcff", "file"]
    atoms += [[], [[["/a", ["b"]]], []]]
    kind = draw.randrange(6 if depth < 3 else 3)
    if kind < 3:
        return draw.choice(atoms)
    if kind == 3:
        return {str(draw.choice(atoms)): _value(draw, depth + 1) for _ in range(draw.randrange(3))}
    if kind == 4:
        return [[draw.choice([0, 33188, -1, 10**400, 5, 5, 5, 5, 5, 5]) for _ in range(10)]]
    return [_value(draw, depth + 1) for _ in range(draw.randrange(3))]


def test_any_answer_is_a_sound_value_or_an_error(fake):
    draw, taken = random.Random(0), set()

    class Files(PlaceFiles):
        def _call(self, kind, *args, **options):
            message = json.dumps({draw.choice(["value"] * 5 + ["error", "\udcff"]): _value(draw)}).encode()
            if draw.random() < 0.2:
                message = message[: draw.randrange(len(message))] + draw.randbytes(2)
            return replies.answer(message + b"\n" + bytes(draw.randrange(20)), kind)

    files = Files(site_for(Nearby(), fake.provider(), "/"), bool)
    sound = {
        "read": lambda: len(files.read("/", 10)) <= 10,
        "stat": lambda: (found := files.stat("/")) is None or stat.S_IFMT(found.st_mode) + found.st_mtime >= -1,
        "entries": lambda: all("/" not in name and name != ".." for name in files.entries("/")),
        "walk": lambda: all(isinstance(folder, str) for folder, _ in files.walk("/")),
        "glob": lambda: len(files.glob("/", "*", 1)) <= 1,
        "realpath": lambda: isinstance(files.realpath("/"), str),
        "port": lambda: 0 < files.free_port() < 65536,
    }
    for _ in range(3000):
        for name, check in sound.items():
            try:
                assert check()
                taken.add(name)
            except (replies.Nonsense, PlaceError, OSError):
                pass
            except ValueError as error:
                assert type(error) is ValueError
    assert taken == set(sound)
