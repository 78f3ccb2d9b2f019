"""The sockets between the host and a CLI, while the host has no descriptor or thread to spare."""

import errno
import socket

import pytest

from activecli import ActiveCliError
from activecli._fetch import Fetch
from activecli._host.bridge import Bridge
from activecli._host.loopback_http import LoopbackHttp
from tests.support.hosts import posix_only
from tests.support.refusals import Refusal, no_descriptors
from tests.support.twins import Tools


@posix_only
def test_a_socket_that_cannot_be_opened_is_named_and_not_blamed_on_the_cli():
    fetch = Fetch(port=1, path="/", then=pytest.fail)
    for attempt in lambda: Bridge(100, print), lambda: LoopbackHttp(print).start(fetch):
        with no_descriptors("zero"), pytest.raises(ActiveCliError, match="out of file descriptors") as raised:
            attempt()
        assert raised.value.errno == errno.EMFILE


@posix_only
def test_the_bridge_serves_a_connection_once_there_is_a_thread_for_it(monkeypatch):
    refusal, bridge = Refusal("thread", monkeypatch), Bridge(100, bool)
    port, token = bridge.server["env"]["ACTIVECLI_BRIDGE_TOKEN"].split(":")
    refusal.begin()
    try:
        with socket.create_connection(("127.0.0.1", int(port))) as relay:
            relay.sendall(token.encode() + b'\n{"id": 1}\n')
            Tools.until(lambda: refusal.count)
            refusal.end()
            assert Tools.until(lambda: bridge.inbox)[0][0] == {"id": 1}
    finally:
        bridge.close()
