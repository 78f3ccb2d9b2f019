"""The HTTP side of `bridge.py`: MCP's streamable HTTP, with one message to a connection and no stream of its own."""

from __future__ import annotations

import hmac
from http import HTTPStatus
from http.client import HTTPException, HTTPMessage, parse_headers
from io import BufferedIOBase

from activecli import _wire
from activecli._wire import Json

OPENING = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
)
"""It is sent at once, and white space follows while a tool runs, as HTTP clients give up on a silent server."""


class Refused(Exception):
    """The request is not served. The argument is the status to answer with."""


def authorised(first: bytes, stream: BufferedIOBase, token: str) -> HTTPMessage:
    """The headers that follow a request's first line, if they hold the token."""
    try:
        headers = parse_headers(stream)
    except HTTPException:
        raise Refused(HTTPStatus.BAD_REQUEST) from None
    if not hmac.compare_digest(headers.get("Authorization", "").encode(), f"Bearer {token}".encode()):
        raise Refused(HTTPStatus.UNAUTHORIZED)
    if not first.startswith(b"POST "):
        raise Refused(HTTPStatus.METHOD_NOT_ALLOWED)
    return headers


def message(headers: HTTPMessage, stream: BufferedIOBase, limit: int) -> Json:
    """The JSON-RPC message in a request's body."""
    body = bytearray()

    def take(size: int) -> None:
        if not 0 <= size <= limit - len(body):
            raise Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        body.extend(stream.read(size))

    try:
        if "chunked" in headers.get("Transfer-Encoding", "").lower():
            while size := int(stream.readline(100).partition(b";")[0], 16):
                take(size)
                stream.readline(2)
            stream.readline(2)
        else:
            take(int(headers.get("Content-Length", "0")))
    except ValueError:
        raise Refused(HTTPStatus.BAD_REQUEST) from None
    if found := _wire.as_object(_wire.loads(bytes(body))):
        return found
    raise Refused(HTTPStatus.BAD_REQUEST)


def empty_response(status: HTTPStatus) -> bytes:
    return f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode()


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)
