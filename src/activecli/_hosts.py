"""The entries of `network=`: a name, a pattern, an address or a range of them, each with or without a port."""

from __future__ import annotations

import re
from typing import NamedTuple

from activecli import _checks

LOOPBACK = "127.0.0.1", "localhost"
"""The names that a place serves by forwarding a port, and not through the proxy."""
WEB_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
_NAME = r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}"
_LONGEST = 300


class Host(NamedTuple):
    name: str
    """In lower case, and for an address in its shortest form."""
    port: int | None
    """`None` stands for 80 and 443."""

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return name if self.port is None else f"{name}:{self.port}"


def split(text: str, *, patterns: bool = False) -> Host | None:
    """`name`, `name:port` or `[address]:port`, or `None` for anything else."""
    from ipaddress import ip_address, ip_network

    shape = r"(?:\[([0-9a-f:./]+)\]|([^:\[\]]+))(?::([0-9]{1,5}))?"
    found = re.fullmatch(shape, text.lower()) if len(text) <= _LONGEST and text.isascii() else None
    if not found or (found[3] and not 0 < int(found[3]) < 1 << 16):
        return None
    name, port = found[1] or found[2].removesuffix("."), int(found[3]) if found[3] else None
    # A resolver takes `127.1` and `0x7f000001` for addresses, so a name cannot end in a number.
    if found[1] or re.search(r"/|(^|\.)([0-9]+|0x[0-9a-f]*)$", name):
        try:
            return Host(str(ip_network(name) if patterns and "/" in name else ip_address(name)), port)
        except ValueError:
            return None
    return Host(name, port) if re.fullmatch(rf"\*|(\*\.)?{_NAME}" if patterns else _NAME, name) else None


def of_url(url: str) -> Host | None:
    """The one host and port that a URL leads to."""
    found = re.match(r"(\w+)://(?:[^/?#\\]*@)?([^/?#\\]*)", url.strip())
    if not found or found[1].lower() not in WEB_PORTS or not (host := split(found[2])):
        return None
    return Host(host.name, host.port or WEB_PORTS[found[1].lower()])


def parse(entry: str) -> Host:
    if not (host := split(entry, patterns=True)):
        shown = "a URL" if "://" in entry or "@" in entry else repr(entry[:80])  # A URL can hold a password.
        raise ValueError(
            f"network takes hosts like 'example.com', '*.example.com', 'localhost:8080' or '10.0.0.0/24', not {shown}"
        )
    if host.name in LOOPBACK and host.port is None:
        raise ValueError(f"network needs a port with {host.name}, as in '{host.name}:8080'")
    return host


def checked(name: str, values: object) -> tuple[str, ...]:
    entries = _checks.arguments(name, values)
    for entry in entries:
        parse(entry)
    return entries
