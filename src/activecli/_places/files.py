"""The files of a place, as calls on its supervisor."""

from __future__ import annotations

import errno
import os
import posixpath
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from msgspec import Meta

from activecli._files import Files, Kind, RefusedFile, StrPath
from activecli._places import replies
from activecli._places.glance import Glance, Question, Status
from activecli._places.link import LinkGone
from activecli._places.links import Links
from activecli._places.site import Greeting, Site
from activecli.errors import ActiveCliError, PlaceError

_LONGEST_FILE = 1 << 28
_MOST_PAGES = 1000
"""Of a walk, which is some ten million files."""

_Port = Annotated[int, Meta(ge=1, le=65535)]
_Status = Annotated[list[int], Meta(min_length=10, max_length=10)] | None
_Page = tuple[list[tuple[str, list[str]]], list[str]]


class PlaceFiles(Files):
    """They are read through the link of the running CLI, or else through a spare one. A lost link raises."""

    def __init__(self, site: Site, give_up: Callable[[], bool]) -> None:
        self.site = site
        self._links, self._give_up = Links(site), give_up
        self._greeting: Greeting | None = None
        self._glances: dict[int, Glance] = {}  # By thread.

    @property
    def greeting(self) -> Greeting:
        if self._greeting is None:
            self._greeting = self._links.any().greeting(self._give_up)
        return self._greeting

    def _call(self, kind: Any, name: str, *args: object, data: bytes = b"", limit: int = 0) -> Any:
        def call() -> Any:
            return self._links.any().call(kind, name, *args, data=data, limit=limit, give_up=self._give_up)

        try:
            try:
                return call()
            except LinkGone:  # Its CLI may have been stopped just then.
                return call()
        except OSError as error:
            self._note(error)
            if isinstance(error, ActiveCliError):  # The host was refused something, which says nothing of the file.
                self._shortage = error
            raise

    @contextmanager
    def at_a_glance(self, project: str) -> Iterator[None]:
        self._glances[threading.get_ident()] = Glance(
            project, self._statuses, (self.site.name, self.site.provider.name)
        )
        try:
            yield
        finally:
            self._glances.pop(threading.get_ident(), None)

    @property
    def _glance(self) -> Glance | None:
        return self._glances.get(threading.get_ident())

    def _statuses(self, questions: list[Question]) -> list[Status]:
        found: list[Status] = self._call(list[_Status], "statuses", questions, limit=200 * len(questions))
        if len(found) != len(questions):
            raise self._nonsense()
        return found

    def _nonsense(self) -> PlaceError:
        return PlaceError(f"An answer from {self.site.name} makes no sense.")

    def read(self, path: StrPath, limit: int = 1 << 20, *, cut: bool = False) -> bytes:
        limit = min(limit, _LONGEST_FILE)
        try:
            content: bytes = self._call(bytes, "read", os.fspath(path), limit, cut, limit=limit)
        except ActiveCliError:
            raise
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise RefusedFile(f"{os.fspath(path)} is not a regular file of at most {limit:,} bytes") from None
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        if len(content) > limit:
            raise self._nonsense()
        return content

    def stat(self, path: StrPath, *, follow: bool = True) -> os.stat_result | None:
        question, glance = (os.fspath(path), follow), self._glance
        found = glance.status(*question) if glance else self._statuses([question])[0]
        if found is None:
            return None
        if not 0 <= found[0] < 1 << 16 or any(abs(number) >> 96 for number in found):
            raise self._nonsense()
        times = dict(zip(("st_atime", "st_mtime", "st_ctime"), found[7:], strict=True))
        seconds = {name: ns // 10**9 + ns % 10**9 * 1e-9 for name, ns in times.items()}
        exact = seconds | {f"{name}_ns": ns for name, ns in times.items()}
        return os.stat_result((*found[:7], *(ns // 10**9 for ns in found[7:])), exact)

    def realpath(self, path: StrPath) -> str:
        known = glance.real if (glance := self._glance) else {}
        if (name := os.fspath(path)) not in known:
            known[name] = self._call(str, "realpath", name)
        return known[name]

    def readlink(self, path: StrPath) -> str:
        return str(self._call(str, "readlink", os.fspath(path)))

    def can_execute(self, path: StrPath) -> bool:
        return bool(self._call(bool, "can_execute", os.fspath(path)))

    def entries(self, folder: StrPath, *, strict: bool = False) -> dict[str, Kind]:
        if self._glance and not strict and not self.isdir(folder):
            return {}
        try:
            found: dict[str, Kind] = self._call(dict[str, Kind], "entries", os.fspath(folder), limit=replies.LONGEST)
        except (OSError, ValueError) as error:
            if strict or isinstance(error, ActiveCliError):
                raise
            return {}
        if any(name in ("", ".", "..") or "/" in name for name in found):
            raise self._nonsense()
        return found

    def walk(self, top: StrPath, skip: str = "") -> Iterator[tuple[str, list[str]]]:
        if self._glance and "\0" not in os.fspath(top) and not self.isdir(top):
            return
        pending = [os.fspath(top)]
        for _ in range(_MOST_PAGES):
            visited, pending = self._call(_Page, "walk", pending, skip, limit=replies.LONGEST)
            yield from visited
            if not pending:
                return
        raise PlaceError(f"{os.fspath(top)} in {self.site.name} holds too many files to be searched.")

    def glob(self, folder: StrPath, pattern: str, limit: int) -> list[str]:
        return list(self._call(list[str], "glob", os.fspath(folder), pattern, limit, limit=replies.LONGEST)[:limit])

    def folder(self, name: Literal["home", "account", "temp"]) -> str:
        greeting = self.greeting
        if name == "temp":
            return posixpath.dirname(greeting.folder)
        return greeting.account if name == "account" else greeting.environ.get("HOME") or greeting.account

    def free_port(self) -> int:
        return int(self._call(_Port, "free_port"))
