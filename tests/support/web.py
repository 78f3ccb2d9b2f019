"""A web of the test's own: one server on loopback, and a resolver that knows only the names that a test gives it."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

PUBLIC = "100.0.0.1"
"""Stands for a public address. `pretend` leads it to the test's server, so no packet is ever sent to it."""


class Server(socketserver.ThreadingTCPServer):
    """Answers each head with `answer`, and keeps all that each connection has sent. After a CONNECT it echoes."""

    daemon_threads, request_queue_size = True, 256
    answer = b"HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nContent-Length: 7\r\n\r\nreached"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.received, self.ended = self.server_address[1], [], threading.Semaphore(0)

    def finish_request(self, request, client_address):
        self.received.append(seen := bytearray())
        with suppress(OSError):
            answered = False
            while data := request.recv(1 << 16):
                seen += data
                if answered and seen.startswith(b"CONNECT"):
                    request.sendall(data)
                elif not answered and b"\r\n\r\n" in seen:
                    answered = True
                    request.sendall(self.answer)
        self.ended.release()


@contextmanager
def serving():
    with Server() as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def pretend(monkeypatch, server, names):
    """Resolve `names` and no others, and lead `PUBLIC` to `server`. Returns the names that get looked up."""
    look_up, connect, asked = socket.getaddrinfo, socket.create_connection, []

    def getaddrinfo(host, port, *args, **options):
        if host != "127.0.0.1":
            asked.append(host)
        if host != "127.0.0.1" and host not in names:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [one for address in names.get(host, [host]) for one in look_up(address, port, *args, **options)]

    def create_connection(address, *args, **options):
        assert address[0] in (PUBLIC, "127.0.0.1")
        return connect(server.server_address if address[0] == PUBLIC else address, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(socket, "create_connection", create_connection)
    return asked
