"""The JSON that `--mcp-config` takes, built one server at a time."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from activecli import _checks, _wire

if TYPE_CHECKING:
    from pathlib import Path


class McpConfigBuilder:
    """Each method adds a server, replacing any of the same name, and returns the builder. `mcp_config` takes it."""

    def __init__(self) -> None:
        self._servers: dict[str, Any] = {}

    def stdio_server(
        self,
        name: str,
        command: str | os.PathLike[str],
        args: Sequence[str | os.PathLike[str]] = (),
        *,
        env: Mapping[str, str | os.PathLike[str]] | None = None,
    ) -> Self:
        """Add a server that the CLI starts as `command` with `args`, and with the variables in `env`."""
        program = _checks.argument("command", command)
        if not program.strip():
            raise ValueError("command must not be blank")
        return self._add(name, "stdio", command=program, args=_checks.arguments("args", args), env=_pairs("env", env))

    def http_server(self, name: str, url: str, *, headers: Mapping[str, str] | None = None) -> Self:
        """Add a server that the CLI reaches at `url` by streamable HTTP, sending `headers`."""
        return self._add(name, "http", url=_url(url), headers=_pairs("headers", headers))

    def sse_server(self, name: str, url: str, *, headers: Mapping[str, str] | None = None) -> Self:
        """Add a server that the CLI reaches at `url` by server-sent events, sending `headers`."""
        return self._add(name, "sse", url=_url(url), headers=_pairs("headers", headers))

    def to_dict(self) -> dict[str, Any]:
        """A copy of the configuration: `{"mcpServers": {...}}`."""
        return {"mcpServers": _wire.loads(_wire.dumps(self._servers))}

    def to_json(self) -> str:
        """Return `to_dict()` as JSON text."""
        import json

        return json.dumps(self.to_dict(), indent=2)

    def write_to(self, path: str | os.PathLike[str]) -> Path:
        """Write the file, and any folders above it. A new file is owner-only, as it may hold tokens."""
        from pathlib import Path

        target, text = Path(_checks.argument("path", path)), self.to_json()
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(target, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(text + "\n")
        return target

    def build_temp(self) -> TempMcpConfig:
        """An owner-only file with the servers so far, which lasts until it is closed."""
        return TempMcpConfig(self)

    def __repr__(self) -> str:
        return f"<McpConfigBuilder {list(self._servers)}>"

    def _add(self, name: str, kind: str, **fields: object) -> Self:
        filled = {field: value for field, value in fields.items() if value}
        self._servers[_checks.word("name", name)] = {"type": kind, **filled}
        return self


class TempMcpConfig(os.PathLike[str]):
    """The path of a temporary `*.mcp.json`. `close()`, the end of a `with` block or of the program removes it."""

    def __init__(self, builder: McpConfigBuilder) -> None:
        import tempfile

        descriptor, name = tempfile.mkstemp(prefix="activecli-", suffix=".mcp.json")
        os.close(descriptor)
        # Not when this object is collected: a query keeps only its path.
        self._remove = weakref.finalize(TempMcpConfig, _remove, name, os.getpid())
        self.path = builder.write_to(name)

    def close(self) -> None:
        """Remove the file."""
        self._remove()

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    __str__ = __fspath__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<TempMcpConfig {self}>"


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave it to its parent.
        with suppress(FileNotFoundError):
            os.unlink(path)


def _url(value: object) -> str:
    url = _checks.instance("url", value, str).strip()
    if not url.lower().startswith(("http://", "https://", "${")):  # The CLI expands ${VARIABLE}.
        raise ValueError("url must start with http:// or https://")
    return url


def _pairs(name: str, value: object) -> dict[str, str]:
    pairs = dict(_checks.environment(name, {} if value is None else value))
    if None in pairs.values():
        raise _checks.wrong_type(f"each value of {name}", "a str", None)
    return pairs
