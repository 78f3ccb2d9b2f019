# Generated from src/activecli/_async/command/sessions.py by build_sync.py. Do not edit.
"""Gets a conversation's stored session into the state that a new process expects. Only the driver uses this."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from activecli._command.spec import TurnSpec
from activecli._command.state import CommandState
from activecli._runtime import Backend
from activecli.adapter import SessionStore, SessionTaken, Setup
from activecli.errors import ActiveCliError, CliNotFoundError, ResumeError, SessionBusyError, WorkingDirError
from activecli.events import NoticeEvent
from activecli.provider import Provider

if TYPE_CHECKING:
    from activecli.sessions import StoredTurn

_TOLD = "so a new session begins, and is told the conversation."


class SessionSetup:
    """The preparations for one start. `notices` collects what the user is to be told of them."""

    def __init__(
        self, state: CommandState, backend: Backend, spec: TurnSpec, gives_up: Callable[[], bool]
    ) -> None:
        self.notices: list[NoticeEvent] = []
        self._state, self._backend, self._spec = state, backend, spec
        self._gives_up = gives_up
        self._was_taken = False

    def prepare(self) -> None:
        state, provider, transcript = self._state, self._spec.provider, self._state.transcript
        state.providers[provider.name] = provider
        state.started.add(provider)
        if provider.name in transcript.carried and provider.capabilities.sessions:
            self._restore(provider)
        if transcript.unread is not None:
            self._read_history(transcript.unread)
        session = transcript.session(provider)
        if session.shared and session.id and session.prompts_since is not None and provider.capabilities.sessions:
            self._check_unmoved(provider, session.id)

    def recover(self, error: SessionTaken | ResumeError) -> bool:
        """Arrange for the next best session, after a start that failed. False if there is none."""
        transcript, provider = self._state.transcript, self._spec.provider
        session = transcript.session(provider)
        if isinstance(error, SessionTaken):
            first, self._was_taken = not self._was_taken, True
            transcript.note_saved(provider)
            return first
        if session.rewind_to is not None:
            transcript.branch(provider.name)
        elif isinstance(error, SessionBusyError) and self._is_left_open():
            self._tell(f"Session {session.id} is still open elsewhere, so this conversation forks from it.")
            transcript.branch(provider.name)
        elif isinstance(error, SessionBusyError) or self._was_taken:
            return False
        elif session.fork is not None and session.stage == "new":
            self._tell(f"Session {session.fork.session_id} could not be forked at that point, {_TOLD}")
            transcript.retell(provider.name)
        elif session.fork is not None:
            transcript.branch(provider.name)
        elif session.stage == "tried":
            self._tell(f"Session {session.id} ended before the CLI had stored it, so a new one begins.")
            transcript.begin_again(provider)
        elif session.stage == "saved" and (session.travelled or self._spec.handover is not None):
            self._tell(f"Session {session.id} cannot be resumed here, {_TOLD}")
            transcript.retell(provider.name)
        else:
            return False
        return True

    def _is_left_open(self) -> bool:
        """Whether a busy session may be held by the program that stored this conversation, and can be left to it."""
        keeper, transcript, provider = self._state.keeper, self._state.transcript, self._spec.provider
        stored = keeper is not None and keeper.shared and transcript.session(provider).shared
        return stored and transcript.can_branch(provider, len(transcript.turns))

    def _restore(self, provider: Provider) -> None:
        transcript = self._state.transcript

        def restore() -> dict[str, str]:
            store = self._store(provider)
            return {key: store.restore(key, value) for key, value in transcript.carried[provider.name].items()}

        try:
            transcript.note_restored(provider, self._backend.offload(restore))
        except ActiveCliError:
            if not self._gives_up():
                raise
        except ValueError as error:
            raise ResumeError(f"The saved session is damaged: {error}", provider=provider.name) from None

    def _read_history(self, name: str) -> None:
        transcript, provider = self._state.transcript, self._state.providers.get(name)
        session_id, stored = transcript.sessions[name].id, None
        if provider is not None and provider.capabilities.sessions and session_id:
            try:
                session_id = self._backend.offload(partial(self._resolve, provider, session_id))
                transcript.note_id(provider, session_id)
                stored = self._backend.offload(partial(self._read, provider, session_id))
            except ActiveCliError as error:
                if self._gives_up():
                    return
                if provider != self._spec.provider or isinstance(error, CliNotFoundError | WorkingDirError):
                    raise  # Else the CLI says itself what is wrong.
        if stored is None:
            self._tell(f"The earlier turns of session {session_id} cannot be read, so only {name} knows them.")
        transcript.take_stored(stored)

    def _check_unmoved(self, provider: Provider, session_id: str) -> None:
        transcript = self._state.transcript
        try:
            stored = self._backend.offload(partial(self._read, provider, session_id))
        except ResumeError:  # The session is gone, which the start reports.
            return
        except ActiveCliError:
            if self._gives_up():
                return
            raise
        if transcript.has_moved_on(provider, stored):
            self._tell(f"Session {session_id} has moved on since it was saved, so this conversation forks from it.")
            transcript.branch(provider.name)

    def _resolve(self, provider: Provider, name: str) -> str:
        return self._store(provider).resolve(name)

    def _read(self, provider: Provider, session_id: str) -> list[StoredTurn]:
        return self._store(provider).read(session_id)

    def _store(self, provider: Provider) -> SessionStore:
        from activecli._stored.access import open_store

        options = self._state.options
        setup = Setup(working_dir=options.working_dir, trust_project=options.trust_project)
        return open_store(provider, self._state.machine(provider), setup, self._gives_up)

    def _tell(self, text: str) -> None:
        self.notices.append(NoticeEvent(text=text))
