"""Collects the CLIs' own sessions for a portable save."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from activecli._command.state import CommandState
from activecli._stored.access import open_store
from activecli.adapter import Setup
from activecli.errors import ResumeError
from activecli.provider import Provider


def export(state: CommandState, providers: Mapping[str, Provider]) -> dict[str, Any]:
    """By provider and id. A session that cannot be had is left out: where it is missed, a new one is told the turns."""
    transcript, options = state.transcript, state.options
    setup = Setup(working_dir=options.working_dir, trust_project=options.trust_project)
    carried = dict(transcript.carried)
    for name, provider in providers.items():
        if name in carried or name not in transcript.sessions or not provider.capabilities.sessions:
            continue
        session = transcript.session(provider)
        wanted = session.id if session.stage != "new" else None, session.fork.session_id if session.fork else None
        for session_id in filter(None, wanted):
            with suppress(ResumeError):
                exported = open_store(provider, state.machine(provider), setup).export(session_id)
                carried.setdefault(name, {})[session_id] = exported
    return carried
