"""Leads from the other machine's loopback to the servers on this one's that the program has named.

That loopback is shared with all that runs there, other commands too. So each CLI gets ports of its own.
"""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Callable, Mapping, Sequence

from activecli._files import Files
from activecli._places import network
from activecli._places.site import Dial, Servers
from activecli.errors import PlaceError
from activecli.provider import Provider

_ADDRESS = re.compile(r"(?<=[/@])(?:127\.0\.0\.1|localhost):(\d{1,5})\b", re.IGNORECASE)


def as_asked(provider: Provider, kept: Mapping[str, str]) -> Provider:
    """Without this user's settings or this program's variables, which the CLI there does not have, but for `kept`."""
    return provider.replace(clear_env=True, env={"HOME": os.devnull, **kept, **provider.env})


class Ports:
    """For one start. A port on which nothing listens here is taken to be one of the other machine's."""

    def __init__(self, provider: Provider, urls: Sequence[str], files: Files) -> None:
        named = network.loopback(as_asked(provider, {}), urls)
        self._here = {port: dial for port, dial in named.items() if _answers(dial)}
        self._names, self._files = list(provider.env), files
        self._moved: dict[int, int] = {}  # The port there, by the one here.

    def servers(self, given: Servers) -> Servers:
        return {name: {**one, "url": self._move(one["url"])} if "url" in one else one for name, one in given.items()}

    def services(self, environ: dict[str, str]) -> dict[int, Dial]:
        """Each port also keeps its number there if it can, for an address that is in the CLI's settings."""
        environ.update({name: self._move(environ[name]) for name in self._names if name in environ})
        return self._here | {there: self._here[here] for here, there in self._moved.items()}

    def does_without(self, port: int, code: int, where: str, notice: Callable[[str], object]) -> bool:
        if port in self._moved or port not in self._here:
            return port in self._moved
        if code == errno.EPERM:
            raise PlaceError(
                f"Another user listens on port {port} of {where}, and would get what the CLI sends to your server "
                "here, with its key. Give your server another port."
            )
        if code == errno.EADDRINUSE:
            notice(f"Port {port} is in use on {where}, so the CLI gets what listens there, and not your server here.")
        return code == errno.EADDRINUSE

    def _move(self, text: str) -> str:
        def moved(address: re.Match[str]) -> str:
            if (port := int(address[1])) not in self._here:
                return address[0]
            if port not in self._moved:
                self._moved[port] = self._free_port()
            return f"{address[0].partition(':')[0]}:{self._moved[port]}"

        return _ADDRESS.sub(moved, text)

    def _free_port(self) -> int:
        for _ in range(8):
            if (port := self._files.free_port()) not in (*self._here, *self._moved.values()):
                return port
        raise PlaceError("The other machine has no free port on its loopback.")


def _answers(dial: Dial) -> bool:
    try:
        dial().close()
    except TimeoutError:  # It is busy.
        return True
    except OSError:
        return False
    return True
