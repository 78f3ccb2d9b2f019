"""The contract for the sessions that a CLI has stored. `activecli.adapter` exports it. All of its calls block."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

from activecli._contract import Launch
from activecli._fetch import Fetched
from activecli._files import Files
from activecli._wire import Json

if TYPE_CHECKING:
    from activecli.sessions import SessionInfo, StoredTurn


class Peer(Protocol):
    """A short-lived process of the CLI's. Each wait raises if the time is up, or the caller has given up."""

    @property
    def stderr(self) -> str:
        """The end of what it wrote there, with secrets masked."""

    def send(self, frame: Mapping[str, Any]) -> None:
        """Write one line of JSON to its stdin."""

    def read_line(self) -> bytes:
        """The next line of its stdout. Raises `CliExitedError` if there is none."""

    def fetch(self, port: int, path: str, **more: Any) -> Fetched:
        """Make a request to its own server, and wait for the response. `more` has other fields of a `Fetch`."""

    def finish(self) -> tuple[int, bytes]:
        """Close its stdin and wait for its exit. Return the status and the rest of its stdout."""


class StoreAccess(Protocol):
    """How a store reaches the place where its CLI runs."""

    @property
    def files(self) -> Files: ...

    @property
    def environ(self) -> Mapping[str, str]: ...

    @property
    def working_dir(self) -> str: ...

    @property
    def cli_version(self) -> str | None:
        """As in `Setup`."""

    @property
    def give_up(self) -> Callable[[], bool]:
        """True once nobody waits for the answer."""

    def start(self, launch: Launch) -> AbstractContextManager[Peer]:
        """Run the CLI in the working directory, under the project's trust. Its whole tree ends with the block."""

    def put(self, path: str, chunks: Iterable[bytes], *, replace: bool) -> bool:
        """Write a private file, whole or not at all, and any folders above it. False if it exists and is to stay."""

    def lock(self, path: str) -> AbstractContextManager[bool]:
        """Hold a file's `flock` for the block. It gives `False` at once if another has it, and always on Windows."""


class SessionStore(ABC):
    """One CLI's stored sessions. An id is a stranger's text: one that names no session raises `ResumeError`.

    No call reaches a model, runs a project's code, or leaves a new session behind.
    """

    def __init__(self, access: StoreAccess) -> None:
        self.access = access

    @abstractmethod
    def sessions(self, limit: int | None) -> list[SessionInfo]:
        """Those of the working directory that have a turn, newest first, without subagents' sessions."""

    def resolve(self, name: str) -> str:
        """The id of the session that `resume=name` means, for a CLI that also takes a title. Else `name` itself."""
        return name

    @abstractmethod
    def read(self, session_id: str) -> list[StoredTurn]:
        """The turns as they stand, those before a compaction too. It works while a process has the session open."""

    @abstractmethod
    def rename(self, session_id: str, title: str) -> None: ...

    @abstractmethod
    def delete(self, session_id: str) -> None:
        """Remove that session and no other. The engine has made sure that no command has it open."""

    @abstractmethod
    def export(self, session_id: str) -> Json:
        """All that `restore` needs, as JSON with the content in plain strings, in which the engine masks secrets."""

    def cut(self, exported: Json, anchor: str) -> Json | None:
        """An exported session up to that point, with nothing that came later. `None` if that cannot be had."""
        return None

    @abstractmethod
    def restore(self, session_id: str, exported: Json) -> str:
        """Make an exported session resumable in the working directory, and return its id there.

        `exported` may hold anything: raise `ValueError` if it is not what `export` gives. Nothing is written outside
        the CLI's store, and a session that is there already is replaced only if it holds nothing that this one lacks.
        """
