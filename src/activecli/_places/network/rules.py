"""Which hosts and addresses the proxy may connect to. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from activecli._hosts import Host

_PRIVATE_NAMES = ".internal", ".local", ".localdomain", ".localhost", ".lan", ".corp", ".home.arpa", ".test"
_HOLD_IPV4 = ip_network("64:ff9b::/96"), ip_network("::ffff:0:0/96")
_GLOBAL_IPV6 = ip_network("2000::/3")


class Rules:
    def __init__(self, allowed: Sequence[Host]) -> None:
        self._allowed = allowed

    def allow(self, target: Host) -> bool:
        """Whether a host is listed. One that is not is never looked up, as a lookup too carries data out."""
        if address := address_of(target.name):
            return self._lists(address, target.port) or ("*" in self._names(target.port) and _is_public(address))
        return any(
            name == target.name or (name.startswith("*") and target.name.endswith(name[1:]))
            for name in self._names(target.port)
        )

    def allow_address(self, target: Host, found: str) -> bool:
        """Whether a listed host may be reached at this address. Whoever owns a public name can point it anywhere."""
        address, name = ip_address(found.partition("%")[0]), target.name
        if _is_public(address) or self._lists(address, target.port):
            return True
        is_private = "." not in name or name.endswith(_PRIVATE_NAMES)
        return is_private and name in self._names(target.port)

    def _names(self, port: int | None) -> list[str]:
        return [host.name for host in self._allowed if port in ((host.port,) if host.port else (80, 443))]

    def _lists(self, address: IPv4Address | IPv6Address, port: int | None) -> bool:
        names = ("127.0.0.1" if name == "localhost" else name for name in self._names(port))
        return any(address in ip_network(name) for name in names if address_of(name.partition("/")[0]))


def address_of(name: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(name)
    except ValueError:
        return None


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        if any(address in network for network in _HOLD_IPV4):
            return _is_public(IPv4Address(address.packed[-4:]))
        if address.sixtofour or address not in _GLOBAL_IPV6:
            return False
    return address.is_global and not address.is_multicast
