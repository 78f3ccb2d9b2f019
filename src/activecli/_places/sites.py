"""The site for each kind of place."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from activecli._host.machine import Machine
from activecli._places.site import Site
from activecli.errors import UnsupportedError
from activecli.places import Place
from activecli.provider import Provider


def site_for(place: Place, provider: Provider, working_dir: str) -> Site:
    module, _, name = place._site.rpartition(".")
    site: Site = getattr(import_module(module), name)(place, provider, working_dir)
    return site


def machine_for(
    place: Place, provider: Provider, working_dir: str, urls: Sequence[str] = (), give_up: Callable[[], bool] = bool
) -> Machine:
    """It starts nothing yet. Raises for what no place can honour."""
    if sys.platform == "win32":
        raise UnsupportedError("A place cannot be used from Windows. Run this program in WSL.")
    if provider.keep_daemons or not provider.process_group:
        raise UnsupportedError(
            "Nothing outlives its CLI in a place, so keep_daemons and process_group=False cannot hold. Leave them out.",
            provider=provider.name,
        )
    from activecli._places.machine import PlaceMachine

    return PlaceMachine(site_for(place, provider, working_dir), urls, give_up)
