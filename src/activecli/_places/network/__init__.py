"""The way from a place to the CLI's model, and to the other hosts that it may reach.

What is opened depends only on this program's environment and the user's files here. Nothing is asked of the place,
where the agent could have written it.
"""

from __future__ import annotations

import socket
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count

from activecli._host.environment import environment
from activecli._hosts import LOOPBACK, Host, of_url, parse
from activecli._places.network.own_files import OwnFiles
from activecli._places.site import Dial, to_port
from activecli.provider import Provider

_PROXY_PORT = 18128


def loopback(provider: Provider, urls: Sequence[str]) -> dict[int, Dial]:
    """The ports of the model and the MCP servers that are on this machine's loopback."""
    return _forwarded(_endpoints(provider, environment(provider), urls, ()))


def confined(
    provider: Provider,
    environ: dict[str, str],
    urls: Sequence[str],
    hosts: Sequence[str],
    notice: Callable[[str], object],
    writable: Sequence[str],
) -> dict[int, Dial]:
    """The ports for a place that has no network. `environ` gets the variables that lead to the proxy among them.

    `hosts` is `network=`. `writable` holds the paths of this machine that the agent can write.
    """
    from activecli._places.network.proxy import Proxy

    own = environment(provider)
    allowed = [*_endpoints(provider, own, urls, writable), *map(parse, hosts)]
    services = _forwarded(allowed)
    port = next(port for port in count(_PROXY_PORT) if port not in services)
    proxy = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), f"http://127.0.0.1:{port}")
    for name, value in {**proxy, "NO_PROXY": ",".join(LOOPBACK)}.items():
        environ[name] = environ[name.lower()] = value
    return {**services, port: Proxy(allowed, own, notice).dial}


def _endpoints(
    provider: Provider, environ: Mapping[str, str], urls: Sequence[str], writable: Sequence[str]
) -> list[Host]:
    own = provider.footprint.endpoints(OwnFiles(writable), environ, provider.options, provider.args)
    return [host for url in (*own, *urls) if (host := of_url(url))]


def _forwarded(hosts: Sequence[Host]) -> dict[int, Dial]:
    ports = {name: [host.port for host in hosts if host.name == name and host.port] for name in LOOPBACK}
    by_address = {port: to_port(port) for port in ports["127.0.0.1"]}
    return by_address | {port: partial(_dial_localhost, port) for port in ports["localhost"]}


def _dial_localhost(port: int) -> socket.socket:
    try:
        return to_port(port)()
    except ConnectionRefusedError:  # A server that binds `localhost` may have got only this address.
        return socket.create_connection(("::1", port), 1.0)
