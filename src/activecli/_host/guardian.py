"""Ends the CLIs of a host that was killed outright, on POSIX systems.

The guardian is a shell in a session of its own that reads a pipe from the host. When the host dies the pipe
closes, and the shell becomes a Python that runs `sweep.main`. What to end is in the ledger, a file with no name that
has one slot for each CLI. There is one guardian for a host, and only while the host has a CLI.

A living host writes to the pipe only to `ask` for a sweep that it cannot make itself, as the guardian has descriptors
of its own. The answer comes on the guardian's stderr.
"""

from __future__ import annotations

import json
import logging
import os
import sys
import threading
import time
from contextlib import suppress
from subprocess import PIPE, Popen
from typing import IO, Any

from activecli._host.discovery import own_python
from activecli._host.forking import lock
from activecli._runtime.refusals import raise_if_shortage

assert sys.platform != "win32"

_log = logging.getLogger("activecli")

_SLOT = 2048  # within one page, so that the host's death cannot tear a write
_PATIENCE = 10.0  # for an answer
_WAIT = "trap '' HUP INT TERM PIPE; while read -r x; do %s; done; exec 2>/dev/null; "
_ANSWER = 'QUESTION=$x "$@" </dev/null >&2 2>/dev/null || echo >&2'
_SWEEP = "import sys; sys.path += sys.argv[1:]; from activecli._host.sweep import main; main()"
# A frozen or embedded program has no Python to run. The CLIs end their commands themselves on SIGTERM.
_SIGNAL_ONLY = 'while read -r target x; do [ "${target:-0}" = 0 ] || kill -s TERM -- "$target"; done <&1'
_INHERITED = "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONHOME"

_slots: dict[str, int] = {}
_ledger: IO[bytes] | None = None
_shell: Popen[bytes] | None = None
_starting = False
_asking = threading.RLock()


def watch(marker: str, target: int, details: str) -> None:
    """Add or update an entry. `target` is a pid, a negated process group, or 0 for a CLI that is about to start."""
    global _ledger, _shell, _starting
    with lock:
        if marker not in _slots:
            _slots[marker] = min(set(range(len(_slots) + 1)).difference(_slots.values()))
        try:
            _ledger = _ledger or _nameless_file()
            _write(_slots[marker], f"{target} {marker} {details}")
            if not _starting and (_shell is None or _shell.poll() is not None):
                try:
                    _starting = True
                    _dismiss()
                    _shell = _start(_ledger)
                finally:
                    _starting = False
        except OSError as error:
            raise_if_shortage("start the CLI's guardian", error)
            _log.warning("the CLI will outlive this process if it is killed, as no guardian could start: %s", error)


def ask(*question: object) -> list[Any] | None:
    """Have `sweep.main` answer a question. It takes no new descriptor. `None` if the guardian gave no answer."""
    token, received = os.urandom(8).hex(), b""
    unsent = json.dumps([token, *question]).encode() + b"\n"
    with _asking, suppress(OSError, ValueError):
        shell, deadline = _shell, time.monotonic() + _PATIENCE
        while shell and shell.stdin and shell.stderr and time.monotonic() < deadline:
            with suppress(BlockingIOError):
                if unsent:
                    unsent = unsent[os.writev(shell.stdin.fileno(), [unsent]) :]
                size = os.readv(shell.stderr.fileno(), [chunk := bytearray(4096)])
                *lines, received = (received + chunk[:size]).split(b"\n")
                if answers := [json.loads(line)[1:] for line in lines if token.encode() in line]:
                    return list(answers[0])
                if not size or b"" in lines:
                    break
            time.sleep(0.002)
    return None


def release(marker: str) -> None:
    global _ledger
    with lock:
        if (slot := _slots.pop(marker, None)) is not None:
            with suppress(OSError):  # a stale entry is harmless, as the sweep checks start times
                _write(slot, "")
        if _slots:
            return
        _dismiss()
        if _ledger is not None:
            _ledger.close()
            _ledger = None


def _write(slot: int, line: str) -> None:
    if _ledger is not None:
        os.pwrite(_ledger.fileno(), line.encode()[: _SLOT - 1].ljust(_SLOT - 1) + b"\n", slot * _SLOT)


def _nameless_file() -> IO[bytes]:
    if sys.platform == "linux":
        try:
            return open(os.memfd_create("activecli-ledger"), "r+b", buffering=0)
        except (AttributeError, OSError):
            pass
    import tempfile

    return tempfile.TemporaryFile(buffering=0)


def _start(ledger: IO[bytes]) -> Popen[bytes]:
    if (python := own_python()) is None:
        argv = [_WAIT % "echo >&2" + _SIGNAL_ONLY, "activecli-guardian"]
    else:
        modules = [sys.modules[name] for name in ("activecli", "psutil") if name in sys.modules]
        folders = [os.path.dirname(os.path.abspath(module.__path__[0])) for module in modules]
        script = _WAIT % _ANSWER + 'exec "$@" <&1 >&2'
        argv = [script, "activecli-guardian", python, "-S", "-P", "-c", _SWEEP, *folders]
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    # The ledger goes as stdout, since a shell cannot name a descriptor above 9.
    shell = Popen(["/bin/sh", "-c", *argv], 0, None, PIPE, ledger, PIPE, cwd="/", env=env, start_new_session=True)
    for pipe in filter(None, (shell.stdin, shell.stderr)):
        os.set_blocking(pipe.fileno(), False)
    return shell


def _dismiss() -> None:
    global _shell
    if _shell is not None:
        with suppress(OSError):  # then it leaves at the end of its pipe, having found nothing to do
            _shell.kill()
        with _shell:  # closes the pipes and reaps
            _shell = None


def _disown() -> None:
    """In a forked process, whose copy of the pipe would hide the host's death. It gets a guardian of its own."""
    global _ledger, _shell, _asking
    if _starting:  # This process is to be the guardian: some Popens fork in Python, as gevent's does.
        return
    _slots.clear()
    _asking = threading.RLock()
    if _shell is not None:
        _shell.returncode = 0
    for file in filter(None, (_ledger, *((_shell.stdin, _shell.stderr) if _shell else ()))):
        file.close()
    _ledger = _shell = None


os.register_at_fork(after_in_child=_disown)
