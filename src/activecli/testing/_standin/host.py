"""The line to the program that drives the stand-in: frames out, requests that wait for an answer, and interrupts."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any

Json = dict[str, Any]


class Interrupted(Exception):
    """The host has interrupted the turn."""


def new_uuid() -> str:
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


class Host:
    """The main thread reads stdin and calls `answer` and `interrupt`; the turn's thread does the waiting."""

    def __init__(self, session_id: str) -> None:
        self.session_id = session_id
        self.interrupted = threading.Event()
        self._writing = threading.Lock()
        self._waiting: dict[str, SimpleQueue[Json]] = {}
        self._abort: Callable[[], object] | None = None
        self._gone = False
        self.call = ""
        """The id of the tool call that is running."""
        self.outputs: dict[str, str] = {}
        """The file to which each running command writes, by task id."""
        self.agent: Json = {}
        """While a subagent runs, the fields that mark its frames."""
        self.quota: Json = {}
        """The limits that were told last."""

    def write(self, frame: Json) -> None:
        line = json.dumps(frame, separators=(",", ":")).encode() + b"\n"
        with self._writing:
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()

    def emit(self, kind: str, **fields: Any) -> str:
        """Return the frame's uuid, which its record in the transcript shares."""
        uuid = new_uuid()
        if kind in ("assistant", "user"):
            fields |= self.agent
        self.write({"type": kind, **fields, "session_id": self.session_id, "uuid": uuid})
        return uuid

    def ask(self, subtype: str, **fields: Any) -> Json:
        """Send a control request and return its answer, which is empty if the host failed or has gone."""
        request_id = new_uuid()
        answers = self._waiting[request_id] = SimpleQueue()
        self.write({"type": "control_request", "request_id": request_id, "request": {"subtype": subtype, **fields}})
        try:
            with self.abortable(lambda: answers.put({})):
                return {} if self._gone else answers.get()
        except Interrupted:
            self.write({"type": "control_cancel_request", "request_id": request_id})
            raise
        finally:
            del self._waiting[request_id]

    def answer(self, response: Json) -> None:
        if answers := self._waiting.get(response.get("request_id", "")):
            answers.put(response.get("response") or {})

    def hang_up(self) -> None:
        self._gone = True
        for answers in list(self._waiting.values()):
            answers.put({})

    def interrupt(self) -> None:
        self.interrupted.set()
        if abort := self._abort:
            with suppress(OSError):
                abort()

    def check(self) -> None:
        if self.interrupted.is_set():
            raise Interrupted

    @contextmanager
    def abortable(self, abort: Callable[[], object]) -> Iterator[None]:
        """A wait that `abort` ends. After an interrupt it raises `Interrupted`, however the wait ended."""
        self._abort = abort
        try:
            if self.interrupted.is_set():
                self.interrupt()
            yield
        finally:
            self._abort = None
            self.check()
