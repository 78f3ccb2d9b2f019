"""Collects the CLIs' own sessions for a save. Turns that were rewound, or are another command's, never travel."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from activecli._command.conversation import ProviderSession
from activecli._command.state import CommandState
from activecli._providers import is_known, resolve
from activecli._stored.access import open_store
from activecli.adapter import Json, SessionStore, Setup, as_object
from activecli.errors import ResumeError
from activecli.provider import Provider


def export(state: CommandState, providers: Mapping[str, Provider]) -> dict[str, Any]:
    """The sessions of these providers, and those that a load has yet to restore, by provider and id.

    A session that cannot be had is left out: where it is missed, a new one is told the turns.
    """
    waiting, carried = dict(state.transcript.carried), dict[str, Any]()
    for name, session in dict(state.transcript.sessions).items():
        found: dict[str, Json | None] = {}
        if name in waiting:
            found = _passed_on(state, name, session, waiting[name])
        elif (provider := providers.get(name)) and provider.capabilities.sessions:
            found = _from_store(state, provider)
        if kept := {session_id: value for session_id, value in found.items() if value is not None}:
            carried[name] = kept
    return carried


def _ends(session: ProviderSession) -> dict[str, str | None]:
    """The stored sessions that it needs, each with the anchor at which it leaves that one, if it does."""
    ends = {session.id: session.rewind_to} if session.id and session.stage != "new" else {}
    return {session.fork.session_id: session.fork.anchor, **ends} if session.fork else ends


def _passed_on(
    state: CommandState, name: str, session: ProviderSession, waiting: Mapping[str, Any]
) -> dict[str, Json | None]:
    """Since the load, a fork or a rewind may have dropped some of their turns."""
    provider = state.providers.get(name) or (resolve(name) if is_known(name) else None)
    found: dict[str, Json | None] = {}
    for session_id, end in _ends(session).items():
        if end is None:
            found[session_id] = waiting.get(session_id)
        elif provider is not None and provider.capabilities.sessions:
            found[session_id] = _store(state, provider).cut(as_object(waiting.get(session_id)), end)
    return found


def _from_store(state: CommandState, provider: Provider) -> dict[str, Json | None]:
    store, session = _store(state, provider), state.transcript.session(provider)
    found: dict[str, Json | None] = {}
    for session_id, end in _ends(session).items():
        with suppress(ResumeError):
            whole = store.export(session_id)
            if end is not None:
                found[session_id] = store.cut(whole, end)
            elif not _has_moved_on(state, provider, store, session_id):
                found[session_id] = whole
            elif session.head is not None and session.prompts_since == 0:
                found[session_id] = store.cut(whole, session.head)
    return found


def _has_moved_on(state: CommandState, provider: Provider, store: SessionStore, session_id: str) -> bool:
    session, process = state.transcript.session(provider), state.status.process
    if session.prompts_since is None or (process is not None and process[0] == provider):  # That has it to itself.
        return False
    return state.transcript.has_moved_on(provider, store.read(session_id))


def _store(state: CommandState, provider: Provider) -> SessionStore:
    setup = Setup(working_dir=state.options.working_dir, trust_project=state.options.trust_project)
    return open_store(provider, state.machine(provider), setup)
