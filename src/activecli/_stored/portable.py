"""Collects the CLIs' own sessions for a portable save."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from activecli._command.state import CommandState
from activecli._stored.access import open_store
from activecli.adapter import SessionStore, Setup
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
        store, session = open_store(provider, state.machine(provider), setup), transcript.session(provider)
        wanted = session.id if session.stage != "new" else None, session.fork.session_id if session.fork else None
        for session_id in filter(None, wanted):
            with suppress(ResumeError):
                exported = store.export(session_id)
                if not _has_other_turns(state, provider, store, session_id):
                    carried.setdefault(name, {})[session_id] = exported
    return carried


def _has_other_turns(state: CommandState, provider: Provider, store: SessionStore, session_id: str) -> bool:
    """Whether it has turns that were rewound or are another command's, which must not travel with this one."""
    session, process = state.transcript.session(provider), state.status.process
    end = session.fork.anchor if session.fork and session_id != session.id else session.rewind_to
    if end is not None:
        return not any(end in turn._anchors for turn in store.read(session_id)[-1:])
    if session.prompts_since is None or (process is not None and process[0] == provider):  # That has it to itself.
        return False
    return state.transcript.has_moved_on(provider, store.read(session_id))
