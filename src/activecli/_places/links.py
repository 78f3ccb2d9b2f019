"""The links of one machine: one for each CLI that runs, and a spare one to read files when none does."""

from __future__ import annotations

import threading
from collections import deque
from time import monotonic

from activecli._places.link import Link, on_event_loop
from activecli._places.site import Site

_FRESH = 10.0
"""Seconds for which an event loop is given a link's failure again, and is not made to wait for a new link."""


class Links:
    """Only `close` waits. The links that it gives may not be open yet."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self.notices: deque[str] = deque(maxlen=100)
        self._lock = threading.RLock()
        self._taken: list[Link] = []
        self._spare: Link | None = None
        self._newest: Link | None = None

    def any(self) -> Link:
        """One for a call."""
        with self._lock:
            for link in self._spare, *self._taken:
                if link is not None and not link.ending:
                    return link
            last = self._newest
            if last is not None and last.failure and monotonic() < last.used_at + _FRESH and on_event_loop():
                return last
            link = self._spare = self._newest = Link(self._site, self.notices)
            return link

    def take(self) -> Link:
        """One for a CLI, whose owner has to close it."""
        with self._lock:
            link, self._spare = self._spare, None
            if link is None or not link.keep():
                link = self._newest = Link(self._site, self.notices)
                link.keep()
            self._taken = [link, *(other for other in self._taken if not other.ending)]
            return link

    def close(self) -> None:
        """End the spare one."""
        with self._lock:
            spare, self._spare = self._spare, None
        if spare is not None:
            spare.close()
