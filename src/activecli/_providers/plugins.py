"""Providers that other packages add, under the entry-point group `activecli.providers`.

Reading the group goes through every installed package, so it is done only for a name that is not built in. Only the
plug-in that has that name is imported.
"""

from __future__ import annotations

from contextlib import suppress
from importlib.metadata import EntryPoint, distributions

from activecli.provider import Provider

GROUP = "activecli.providers"


def installed() -> dict[str, list[EntryPoint]]:
    found: dict[str, list[EntryPoint]] = {}
    for package in distributions():
        with suppress(TypeError, ValueError):  # `entry_points()` would fail for all if one package's list is malformed.
            for entry in package.entry_points.select(group=GROUP):
                found.setdefault(entry.name.lower(), []).append(entry)
    return found


def load(name: str, entries: list[EntryPoint]) -> Provider:
    entries = list({_package(entry): entry for entry in reversed(entries)}.values())  # The first on the path counts.
    if len({entry.value for entry in entries}) > 1:
        packages = " and ".join(sorted(map(_package, entries)))
        raise ValueError(f"{packages} each add a provider named {name!r}: uninstall one, or pass its Provider")
    entry = entries[0]
    broken = f"the provider {name!r}, which {_package(entry)} adds, is broken: {entry.value}"
    try:
        provider = entry.load()
        if isinstance(provider, type) and issubclass(provider, Provider):
            provider = provider()
    except (Exception, SystemExit) as error:
        raise ValueError(f"{broken} raised {type(error).__name__}: {error}") from error
    if not isinstance(provider, Provider):
        raise ValueError(f"{broken} is neither a Provider nor a subclass of it")
    # A saved conversation finds its provider again by that name.
    if (own := getattr(provider, "name", None)) != name:
        raise ValueError(f"{broken} has the name {own!r}, which must be that of its entry point")
    return provider


def _package(entry: EntryPoint) -> str:
    return f"the package {entry.dist.name if entry.dist else entry.module}"
