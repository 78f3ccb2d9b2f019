"""What is the same for the agents that keep each session in a file: listing them, and the errors."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import ClassVar

from activecli.adapter import SessionStore
from activecli.errors import ActiveCliError, ResumeError, RunCancelledError
from activecli.sessions import SessionInfo, StoredTurn

_PREVIEW = 200  # Characters.


class FiledStore(SessionStore):
    provider: ClassVar[str]
    label: ClassVar[str]

    @abstractmethod
    def own_files(self) -> Iterable[Path]:
        """The files that may be sessions of the working directory."""

    @abstractmethod
    def heading(self, path: Path) -> tuple[str, str, StoredTurn] | None:
        """The id, the title and the first turn of the session in a file, or `None` if it is not to be listed."""

    def sessions(self, limit: int | None) -> list[SessionInfo]:
        with self.using_files():
            return list(islice(self._listed(), limit))

    def _listed(self) -> Iterator[SessionInfo]:
        dated = [(status.st_mtime, path) for path in self.own_files() if (status := self.access.files.stat(path))]
        listed = {""}
        for changed, path in sorted(dated, reverse=True):
            if self.access.give_up():
                raise RunCancelledError("The listing of sessions was given up.", provider=self.provider)
            if (heading := self.heading(path)) and heading[0] not in listed:
                session_id, title, first = heading
                listed.add(session_id)
                yield SessionInfo(
                    id=session_id,
                    provider=self.provider,
                    title=title or None,
                    preview=" ".join(first.message.split(None, _PREVIEW)[:_PREVIEW])[:_PREVIEW],
                    modified=datetime.fromtimestamp(changed, UTC),
                )

    def missing(self, session_id: str, folder: Path) -> ResumeError:
        message = f"{self.label} has no session {session_id!r:.200} in {folder}."
        return ResumeError(message, session_id=session_id, provider=self.provider)

    @contextmanager
    def using_files(self) -> Iterator[None]:
        try:
            with self.access.files.reliably():
                yield
        except OSError as error:
            raise ActiveCliError(f"{self.label}'s sessions cannot be used: {error}", provider=self.provider) from error
