"""Makes a look at a key and the write that follows one step, among the workers of one machine. A mapping cannot."""

from __future__ import annotations

import os
import sys
import time
from binascii import crc32
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from starlette.exceptions import HTTPException

from activecli._workspace.state import private, state_folder

_FILES = 64
"""Keys share this many empty files, so none ever has to be removed."""
_PATIENCE = 5.0
_LOOK_AGAIN = 0.002


@contextmanager
def locked(key: str) -> Iterator[None]:
    """Blocks must not be nested. Where no file can be locked, as on Windows, the block runs all the same."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            with suppress(OSError):
                folder = private(state_folder() / "web-locks")
                descriptor = os.open(folder / str(crc32(key.encode()) % _FILES), os.O_RDWR | os.O_CREAT, 0o600)
                stack.callback(os.close, descriptor)
                _hold(descriptor, stack)
        yield


if sys.platform != "win32":
    import fcntl

    def _hold(descriptor: int, stack: ExitStack) -> None:
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A child that was forked meanwhile shares it.
                return
            time.sleep(_LOOK_AGAIN)
        raise HTTPException(503, "Another worker is stuck in a call of the store of conversations. Try again later.")
