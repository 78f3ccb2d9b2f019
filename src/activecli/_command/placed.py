"""The rules for a command's place that need no I/O. A program that uses no place imports nothing else of them."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from activecli import _checks
from activecli._host import wsl
from activecli.errors import AuthError, UnsupportedError, WorkingDirError
from activecli.provider import Provider

if TYPE_CHECKING:
    from activecli.places import Place

_GUARDS = {"Sandbox": {"walls"}, "Container": {"walls"}, "Ssh": {"distance"}}
"""What each kind of place puts between the agent and this machine's user."""


class PlaceMark(msgspec.Struct, frozen=True):
    """What a saved conversation records of its place."""

    kinds: tuple[str, ...]
    """From the outside in, as in `("Ssh", "Sandbox")`."""
    digest: str

    def __str__(self) -> str:
        return " with a ".join(self.kinds)

    @property
    def is_remote(self) -> bool:
        return "distance" in self.guards()

    def guards(self) -> set[str]:
        return {guard for kind in self.kinds for guard in _GUARDS.get(kind, {kind})}


def mark(place: Place | None) -> PlaceMark | None:
    if place is None:
        return None
    from hashlib import sha256

    inner = mark(getattr(place, "place", None))
    kinds = type(place).__name__, *(inner.kinds if inner else ())
    return PlaceMark(kinds, sha256(ascii(place).encode()).hexdigest()[:16])


def check_as_confined(saved: PlaceMark | None, place: Place | None) -> None:
    now = mark(place)
    if saved is not None and now is None:
        raise ValueError(f"the conversation was saved in a place ({saved}), and may not leave it: pass place=")
    if saved is not None and now is not None and not saved.guards() <= now.guards():
        raise ValueError(f"the conversation was saved in a place ({saved}), which {now} cannot stand in for")


def kept(place: Place | None, given: Place | None, whose: str) -> Place | None:
    """The place of something that inherits one. It may be given one only where there is none."""
    if place is not None and given not in (None, place):
        raise ValueError(f"{whose} stays in {place!r}, so it cannot be given another place")
    return place or given


def advise_login(place: Place | None, provider: Provider, error: AuthError) -> None:
    """The CLI's own advice leads to a login that a confined CLI never gets."""
    advice = f"In a sandbox or a container, log in with `activecli login --sandbox --provider {provider.name}`."
    if provider.footprint.login is None:
        advice = "In a sandbox or a container it has none of your logins. Give it a key in the provider's env=."
    if (here := mark(place)) and "walls" in here.guards() and error.kind != "cloud-provider":
        error.args = (f"{error.args[0].removesuffix(advice).rstrip()}\n  {advice}",)


def is_remote(place: object) -> bool:
    return not getattr(place, "_shares_project", True)


def working_dir(place: object, given: object) -> str:
    """The absolute path of a working directory, which by default is this program's."""
    if not is_remote(place):
        return wsl.working_dir("working_dir", "." if given is None else given)
    path = "" if given is None else _checks.argument("working_dir", given)
    if path.partition("/")[0] == "~":  # It is expanded there. Until then, `..` could take it for a name.
        return "/".join(part for part in path.split("/") if part not in ("", "."))
    if not path.startswith("/"):
        problem = f"{path!r} means nothing" if path else "This program's folder means nothing"
        raise WorkingDirError(
            f"{problem} on another machine. Give working_dir as an absolute path there, or as ~/folder."
        )
    return posixpath.normpath(path)


def check_local(place: object, **wanted: bool) -> None:
    """Raise for options that work on the project's files from this machine."""
    for name, value in wanted.items():
        if value and is_remote(place):
            raise UnsupportedError(f"{name}=True needs the project on this machine, so it cannot go with {place!r}.")


def servers(provider: Provider, given: Mapping[str, Mapping[str, Any]]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The MCP servers that are given as values: to the command, and in the provider's own options."""
    configs = *provider.options.get("mcp_config", ()), provider.options.get("config")
    tables = [one.get("mcpServers") or one.get("mcp_servers") for one in configs if isinstance(one, Mapping)]
    for table in given, *tables:
        if isinstance(table, Mapping):
            yield from ((name, server) for name, server in table.items() if isinstance(server, Mapping))
