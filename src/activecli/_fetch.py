"""How an adapter asks the engine for an HTTP request to its own CLI's port."""

from __future__ import annotations

import msgspec


class Fetch(msgspec.Struct, kw_only=True):
    """An HTTP request to the CLI's own server on loopback."""

    port: int
