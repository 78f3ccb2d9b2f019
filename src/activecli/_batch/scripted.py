"""Tells a provider that talks to a `Script` from a real one, so that a journal keeps their answers apart."""

from __future__ import annotations

import os

from activecli.provider import Provider

VARIABLE = "ACTIVECLI_SCRIPTED"
"""A script sets it beside its address, so it goes wherever that goes: into copies, workers and other programs."""


def is_scripted(provider: Provider) -> bool:
    return bool(provider.env.get(VARIABLE, None if provider.clear_env else os.environ.get(VARIABLE)))
