"""The user's own proxy, as their variables name it. No I/O."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping
from ipaddress import ip_network
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from activecli._hosts import Host, of_url, split
from activecli._places.network.rules import address_of


class Upstream(NamedTuple):
    variable: str
    host: Host | None
    """`None` if it is no HTTP proxy."""
    headers: str

    def __repr__(self) -> str:
        return f"<Upstream {self.variable}>"  # The headers hold a password.


def upstream(environ: Mapping[str, str], target: Host, *, tunnel: bool) -> Upstream | None:
    names = "https_proxy" if tunnel and target.port != 80 else "http_proxy", "all_proxy"
    variable = next((one for name in names for one in (name, name.upper()) if environ.get(one)), None)
    if variable is None or _is_exempt(target, environ.get("no_proxy") or environ.get("NO_PROXY") or ""):
        return None
    scheme, _, rest = environ[variable].strip().rpartition("://")
    login, _, address = rest.rpartition("@")
    headers = f"Proxy-Authorization: Basic {b64encode(unquote_to_bytes(login)).decode()}\r\n" if login else ""
    return Upstream(variable, of_url(f"http://{address}") if scheme.lower() in ("", "http") else None, headers)


def _is_exempt(target: Host, no_proxy: str) -> bool:
    address = address_of(target.name)
    if target.name == "localhost" or (address and (address.is_loopback or address.is_unspecified)):
        return True
    for entry in no_proxy.replace(",", " ").split():
        host = split(entry.removeprefix("*.").lstrip("."), patterns=True) or split(f"[{entry}]", patterns=True)
        if host is None or host.port not in (None, target.port):
            continue
        if host.name == "*" or f".{target.name}".endswith(f".{host.name}"):
            return True
        if address and "/" in host.name and address in ip_network(host.name):
            return True
    return False
