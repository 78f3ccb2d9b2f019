"""What a store holds: an entry under each conversation's id, and a tally for each budget. Both are versioned JSON."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager, suppress
from typing import Any, Literal, TypeVar

import msgspec
from starlette.exceptions import HTTPException

from activecli import _checks
from activecli.permissions import Permissions
from activecli.retry import RetryPolicy

_log = logging.getLogger("activecli")

VERSION = 1
_ID = re.compile(r"[A-Za-z0-9_-]{22}")


class ProviderMark(msgspec.Struct, frozen=True, kw_only=True):
    """What a provider is known again by. Its settings are not stored, as they can hold code and credentials."""

    name: str
    digest: str
    source: Literal["service", "plain", "own"]
    """`plain` is a built-in provider with no settings."""
    place: int = 0
    """Where it stood among the service's providers, two of which may differ only by a credential."""


class BudgetMark(msgspec.Struct, frozen=True, kw_only=True):
    account: str
    """Names the tally of what has been spent."""
    max_usd: float | None
    max_tokens: int | None
    warn_at_usd: float | None
    priced: bool


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    """The options that a conversation has. Its folder, worktree and model are in its saved state."""

    own: list[str]
    """The options that it did not take from the service."""
    withheld: list[str]
    """Those of them that are code or may be secret, and so have to be given again."""
    provider: ProviderMark
    fallback: list[tuple[ProviderMark, str | None]]
    permissions: Permissions | None
    service_permissions: Permissions | None
    allow: list[str]
    """A digest of each rule."""
    own_allow: list[tuple[tuple[str, ...], int, bool]]
    own_instructions: str | None
    own_retry: dict[str, Any] | None
    handlers: dict[str, str]
    """The name of each handler's function."""
    tools: list[str]
    mcp_servers: dict[str, str]
    """A digest of each server."""
    budget: BudgetMark | None
    trust_project: bool | None
    max_turns: int | None
    timeout: float | None
    idle_timeout: float | None
    background: bool
    carry_context: bool
    checkpoints: bool
    place: str | None = None
    """A digest."""

    def retry(self) -> RetryPolicy | None:
        return None if self.own_retry is None else RetryPolicy(**self.own_retry)


class Worker(msgspec.Struct, frozen=True):
    host: str
    pid: int
    started: str


class Entry(msgspec.Struct, frozen=True, kw_only=True, tag_field="format", tag="activecli.web.conversation"):
    version: int = VERSION
    writer: str
    """Names the command that wrote it, which counts its writes in `revision`."""
    revision: int
    seq: int
    busy: Worker | None
    """The program that is at a turn or a rewind."""
    terms: Terms
    conversation: str
    """What `save()` returned."""


class Tally(msgspec.Struct, frozen=True, kw_only=True, tag_field="format", tag="activecli.web.budget"):
    version: int = VERSION
    usd: float = 0.0
    tokens: int = 0
    conversations: list[str] = []
    """Those that were given this budget as their own. It is deleted with the last of them."""


_Value = TypeVar("_Value", Entry, Tally)


def is_id(key: object) -> bool:
    """A client chooses the text, so nothing else is looked up in a store."""
    return isinstance(key, str) and _ID.fullmatch(key) is not None


def refusal(reason: str) -> HTTPException:
    return HTTPException(409, f"The stored conversation cannot be taken up: {reason}")


class Store:
    """The user's mapping, which is given `str` and may give back `bytes`. Whatever it raises becomes a 503."""

    def __init__(self, mapping: MutableMapping[Any, Any]) -> None:
        # Not all of the databases of `dbm` are registered as mappings.
        if not all(hasattr(mapping, name) for name in ("__getitem__", "__setitem__", "__delitem__", "keys")):
            raise _checks.wrong_type("store", "a mutable mapping, such as a dict or a shelf", mapping)
        self._mapping = mapping

    def ids(self) -> list[str]:
        with _failing_to("list its keys"):
            keys = self._mapping.keys()
            return list(filter(is_id, (key.decode("latin-1") if isinstance(key, bytes) else key for key in keys)))

    def text(self, key: str) -> str | bytes | None:
        with _failing_to("read"), suppress(KeyError):
            value: str | bytes | None = self._mapping[key]
            return value
        return None

    def read(self, key: str, kind: type[_Value]) -> _Value | None:
        if (text := self.text(key)) is None:
            return None
        try:
            fields = json.loads(text)
            if isinstance(fields, dict) and (version := fields.get("version", VERSION)) != VERSION:
                raise refusal(f"it has version {version!r}, and the newest known is {VERSION}. Upgrade activecli.")
            return msgspec.convert(fields, kind)
        except (ValueError, TypeError, RecursionError, msgspec.ValidationError) as error:
            raise refusal(f"it is damaged. {error}") from None

    def write(self, key: str, value: Entry | Tally) -> None:
        text = json.dumps(msgspec.to_builtins(value), separators=(",", ":"))
        with _failing_to("write"):
            self._mapping[key] = text
            self._flush()

    def delete(self, key: str) -> None:
        with _failing_to("delete"), suppress(KeyError):
            del self._mapping[key]
            self._flush()

    def _flush(self) -> None:
        """A shelf and a `dbm` keep a part of what is written in memory, where a kill would lose it."""
        if hasattr(type(self._mapping), "sync"):
            self._mapping.sync()  # type: ignore[attr-defined]


@contextmanager
def _failing_to(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its words are for the log alone, as they can hold an address or a password.
        _log.exception("the store of conversations failed to %s", what)
        raise HTTPException(503, f"The store of conversations failed to {what}: {type(error).__name__}.") from error
