"""What a CLI in a place gets of this machine: a few variables, and a way to its model.

What is opened depends only on this program's environment and the user's files here. Nothing is asked of the place,
where the agent could have written it.
"""

from __future__ import annotations

import re
import socket
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import count

from activecli._files import DISK, Files
from activecli._host.environment import environment, updated
from activecli._hosts import LOOPBACK, Host, of_url, parse
from activecli._places.network.own_files import OwnFiles
from activecli._places.site import Dial, to_port
from activecli.provider import Provider

_COMMON = "LANG", "LANGUAGE", "LC_*", "TZ", "TERM", "NO_COLOR", "DO_NOT_TRACK"
CERTIFICATES = "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"
_SECRET = r"_(KEY|TOKEN|SECRET|PASSWORD|PAT)$"
_PATH = r"(DIR|_HOME|_PATH|_FILE|_CONFIG|_CREDENTIALS|_CERT|_CERTIFICATE)$"
_PROXY_PORT = 18128


def variables(
    provider: Provider, inherited: Mapping[str, str], *, paths: bool = False, files: Files = DISK
) -> dict[str, str]:
    """Those of `inherited` that are this CLI's own, and then its `env`. With `paths`, also those that name files."""
    if provider.clear_env:
        return updated({}, provider.env)
    offered = {name: value for name, value in inherited.items() if name not in provider._not_inherited}
    wanted = *_COMMON, *own_variables(provider, files, updated(offered, provider.env)), *(CERTIFICATES if paths else ())

    def is_wanted(name: str) -> bool:
        if name.endswith("_FILE_DESCRIPTOR") or (not paths and re.search(_PATH, name)):
            return False
        return is_among(name, wanted)

    return updated({name: value for name, value in offered.items() if is_wanted(name)}, provider.env)


def own_variables(provider: Provider, files: Files, environ: Mapping[str, str]) -> list[str]:
    return list(provider.footprint.variables(files, environ, provider.options, provider.args))


def is_among(name: str, wanted: Sequence[str]) -> bool:
    """A `*` stands for any text, but never lets in a key."""
    patterns = (one for one in wanted if "*" in one and name.startswith(one.partition("*")[0]))
    return name in wanted or (any(fnmatchcase(name, one) for one in patterns) and not re.search(_SECRET, name))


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
