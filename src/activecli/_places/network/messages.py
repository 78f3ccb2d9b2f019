"""As much of HTTP/1 as the proxy needs. No I/O.

A connection carries one request. What follows its body is dropped, as the user's own proxy would take that for a
second request, to any host.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from activecli._hosts import Host, of_url, split

LONGEST_HEAD = 1 << 16
END = b"\r\n\r\n"
_TOKEN = r"[-!#$%&'*+.^_`|~0-9A-Za-z]+"
_OF_ONE_HOP = "connection", "keep-alive", "proxy-connection", "proxy-authorization", "upgrade"
_LONGEST_LINE = 4096


class BadMessage(Exception):
    """Its text is for the client."""


class Request(NamedTuple):
    method: str
    target: Host
    path: str
    version: str
    headers: list[tuple[str, str]]

    def head(self, proxy_headers: str | None) -> bytes:
        """For the server, or with `proxy_headers`, for another proxy."""
        if self.method == "CONNECT":
            return f"CONNECT {self.target} HTTP/1.1\r\nHost: {self.target}\r\n{proxy_headers}\r\n".encode()
        host = str(self.target).removesuffix(":80")
        start = f"{self.method} {'' if proxy_headers is None else f'http://{host}'}{self.path} {self.version}"
        kept = (f"{name}:{value}\r\n" for name, value in self.headers if name.lower() not in (*_OF_ONE_HOP, "host"))
        text = f"{start}\r\nHost: {host}\r\n{''.join(kept)}{proxy_headers or ''}Connection: close\r\n\r\n"
        return text.encode("latin-1")


def parse(head: bytes) -> Request:
    first, *lines = head.decode("latin-1").split("\r\n")
    start = re.fullmatch(r"([A-Z]{1,20}) ([!-~]+) (HTTP/1\.[01])", first)
    fields = [re.fullmatch(rf"({_TOKEN}):([\t -~\x80-\xff]*)", line) for line in lines]
    if not start or not all(fields):
        raise BadMessage("This is not an HTTP/1 request.")
    method, where, version = start.groups()
    url = re.fullmatch(r"(?i)(http://[^/?#\\]*)([/?].*)?", where)
    target = split(where) if method == "CONNECT" else of_url(url[1]) if url else None
    if not target or not target.port:
        raise BadMessage("A request needs an http:// URL, or CONNECT with a host and a port.")
    path = "/" + (url[2] or "").removeprefix("/") if url else ""
    return Request(method, target, path, version, [(field[1], field[2]) for field in fields if field])


def reply(status: str, text: str) -> bytes:
    body = f"{text}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close"
    return head.encode() + END + body


class Body:
    """Lets through one request's body."""

    def __init__(self, request: Request) -> None:
        framing = [
            f"{name}:{value.strip()}".lower()
            for name, value in request.headers
            if name.lower() in ("content-length", "transfer-encoding")
        ]
        found = re.fullmatch(r"|content-length:([0-9]{1,18})|(transfer-encoding:chunked)", "\n".join(framing))
        if not found or (found[2] and request.version == "HTTP/1.0"):
            raise BadMessage("The length of the request is unclear.")
        self._left, self._line = int(found[1] or 0), b""
        self._awaits = "size" if found[2] else "nothing"  # Once `_left` bytes have passed.

    def feed(self, data: bytes) -> bytes:
        passed, at = [], 0
        while at < len(data) and (self._left or self._awaits != "nothing"):
            if self._left:
                passed.append(part := data[at : at + self._left])
                self._left -= len(part)
            else:
                part = data[at : data.find(b"\n", at) + 1 or None]
                self._line += part
                if len(self._line) > _LONGEST_LINE:
                    raise BadMessage("A chunk's size is too long.")
                if part.endswith(b"\n"):
                    passed.append(self._take_line())
            at += len(part)
        return b"".join(passed)

    def _take_line(self) -> bytes:
        line, self._line = self._line, b""
        if self._awaits == "size" and (size := re.fullmatch(rb"([0-9A-Fa-f]{1,15})(;.*)?\r\n", line)):
            self._left = int(size[1], 16)
            self._awaits = "end of chunk" if self._left else "nothing"
            return b"%x\r\n" % self._left if self._left else b"0" + END
        if self._awaits == "end of chunk" and line == b"\r\n":
            self._awaits = "size"
            return line
        raise BadMessage("A chunk is malformed.")


class Response:
    """Lets through a response, and tells the client in its head not to use the connection again."""

    def __init__(self) -> None:
        self._held: bytes | None = b""

    def feed(self, data: bytes) -> bytes:
        if self._held is None:
            return data
        passed, rest = b"", self._held + data
        while END in rest:
            head, _, rest = rest.partition(END)
            if not re.match(rb"HTTP/1\.. 1", head):
                self._held = None
                head = re.sub(rb"(?i)\r\n(proxy-connection|connection|keep-alive):[^\r]*", b"", head)
                return passed + head + b"\r\nConnection: close" + END + rest
            passed += head + END
        if len(rest) > LONGEST_HEAD:
            raise BadMessage("The response's head is too long.")
        self._held = rest
        return passed
