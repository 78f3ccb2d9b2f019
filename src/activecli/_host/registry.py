"""A record of the long-lived CLIs that this user's programs have running, so that one program can see another's.

Each CLI has a file of its own, `<pid>.json`, so hosts never write to the same one.
"""

from __future__ import annotations

import atexit
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from activecli import _checks, _drafts, _wire
from activecli._host import tree
from activecli._host.child import Child
from activecli._host.environment import MARKER
from activecli._host.identity import identity
from activecli._runtime.refusals import raise_if_shortage, trying_to
from activecli.errors import SessionBusyError

_log = logging.getLogger("activecli")

VERSION = 1
_GRACE = 3.0
_HANDOVER = 5.0  # for a CLI of this process that is already on its way out

_own: dict[str, Callable[[], bool]] = {}
"""The files that this process has written, and whether each one's CLI is being stopped."""


class RegistryEntry(msgspec.Struct, frozen=True, kw_only=True):
    """One CLI. `started` and `owner_started` tell a process from a later one with its id, and mean nothing else."""

    version: int = VERSION
    pid: int
    started: str
    provider: str
    session_id: str | None
    working_dir: str
    marker: str
    """The name of the variable that the CLI's descendants inherit."""
    keep_daemons: bool = False
    owner_pid: int
    owner_started: str
    owner_program: str

    @property
    def running(self) -> bool:
        """Whether the CLI is still running."""
        return self.pid > 1 and bool(self.started) and identity(self.pid) == self.started

    @property
    def orphaned(self) -> bool:
        """Whether the program that started it has ended."""
        return identity(self.owner_pid) not in (self.owner_started, "")


class SweepResult(msgspec.Struct, frozen=True):
    """How many CLIs a sweep ended, and how many it left."""

    killed: int
    skipped: int
    """CLIs whose owners are alive."""


class _Versioned(msgspec.Struct):
    version: int


class CliRegistry:
    """Commands register their CLIs by themselves. Use this to list them, or to end those whose owner has gone.

    The default folder is under `ACTIVECLI_STATE_DIR`, or else under the user's folder for the state of programs.
    """

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        given = _default_root() if root is None else _checks.argument("root", root)
        self.root = os.path.abspath(os.path.expanduser(given))

    def entries(self) -> list[RegistryEntry]:
        """The CLIs that are running. The files of those that are not, and broken files, are removed."""
        _drafts.sweep(self.root)
        try:
            names = sorted(name for name in os.listdir(self.root) if name.endswith(".json") and name[:-5].isdigit())
        except OSError as error:
            raise_if_shortage("list the running CLIs", error)
            return []
        found = []
        for name in names:
            path = os.path.join(self.root, name)
            try:
                with open(path, "rb") as file:
                    data = file.read(1 << 20)
                if msgspec.json.decode(data, type=_Versioned).version > VERSION:
                    continue  # a later release's
                entry = msgspec.json.decode(data, type=RegistryEntry)
            except OSError as error:
                raise_if_shortage("list the running CLIs", error)
                continue
            except _wire.REJECTED:
                entry = None
            # A sweep for any other name, such as PATH, would end processes that are not the CLI's.
            if entry is not None and entry.marker.startswith(MARKER) and entry.running:
                found.append(entry)
            else:
                _remove(path)
        return found

    def sweep(self) -> SweepResult:
        """End each CLI whose owner has gone, with all that it started."""
        entries = self.entries()
        orphans = [entry for entry in entries if entry.orphaned]
        self._end(orphans)
        return SweepResult(len(orphans), len(entries) - len(orphans))

    def __repr__(self) -> str:
        return f"CliRegistry({self.root!r})"

    def _path(self, pid: int) -> str:
        return os.path.join(self.root, f"{pid}.json")

    def _end(self, orphans: list[RegistryEntry]) -> None:
        if sys.platform != "win32":
            for entry in orphans:
                with suppress(ProcessLookupError, PermissionError):
                    (os.killpg if os.getpgid(entry.pid) == entry.pid else os.kill)(entry.pid, signal.SIGTERM)
            _wait_for(orphans, _GRACE)
        for entry in orphans:
            with trying_to(f"end process {entry.pid}"):
                tree.kill_orphan(entry.pid if entry.running else None, entry.marker, keep_daemons=entry.keep_daemons)
            _remove(self._path(entry.pid))

    def _claim(self, provider: str, session_id: str, own_pid: int | None = None) -> None:
        """Make sure that no other CLI writes to the session, as two writers would fork its transcript."""
        wanted = provider, session_id
        writers = [one for one in self.entries() if (one.provider, one.session_id) == wanted and one.pid != own_pid]
        self._end([entry for entry in writers if entry.orphaned])
        _wait_for([entry for entry in writers if _own.get(self._path(entry.pid), bool)()], _HANDOVER)
        for entry in writers:
            if entry.running:
                owner = "this program" if entry.owner_pid == os.getpid() else entry.owner_program
                raise SessionBusyError(
                    f"Session {session_id} is in use by {provider} (process {entry.pid}), which {owner} "
                    f"(process {entry.owner_pid}) started. Stop or close that command first.",
                    provider=provider,
                    session_id=session_id,
                    cli_pid=entry.pid,
                    owner_pid=entry.owner_pid,
                )

    def _record(self, child: Child, session_id: str | None, cwd: str, leaving: Callable[[], bool]) -> None:
        """A failure is only logged: a full or read-only disk must not cost a turn."""
        if (pid := child.pid) is None:
            return
        path = self._path(pid)
        try:
            entry = RegistryEntry(
                pid=pid,
                started=identity(pid) or "",
                provider=child.provider.name,
                session_id=session_id,
                working_dir=_wire.scrub(cwd),
                marker=child.marker,
                keep_daemons=child.provider.keep_daemons or not child.provider.process_group,
                owner_pid=os.getpid(),
                owner_started=identity(os.getpid()) or "",
                owner_program=_wire.scrub(os.path.basename(sys.argv[0] if sys.argv else "") or "python"),
            )
            os.makedirs(self.root, 0o700, exist_ok=True)
            with _drafts.draft(self.root) as draft:
                with open(draft, "wb") as file:
                    file.write(msgspec.json.encode(entry))
                _own[path] = leaving
                os.replace(draft, path)
        except OSError as error:
            _log.debug("could not register process %d: %s", pid, error)

    def _forget(self, child: Child) -> None:
        if child.pid is not None and (path := self._path(child.pid)) in _own:
            _own.pop(path, None)
            _remove(path)


def _default_root() -> str:
    if sys.platform == "win32":
        machine, base = os.environ.get("COMPUTERNAME", ""), os.environ.get("LOCALAPPDATA")
    else:
        machine, base = os.uname().nodename, os.environ.get("XDG_STATE_HOME")
    state = os.environ.get("ACTIVECLI_STATE_DIR") or os.path.join(
        base or os.path.expanduser("~/.local/state"), "activecli"
    )
    return os.path.join(state, "clis", machine)  # machines may share a home


def _wait_for(entries: list[RegistryEntry], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while any(entry.running for entry in entries) and time.monotonic() < deadline:
        time.sleep(0.02)


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


@atexit.register
def _forget_all() -> None:
    for path in _own.copy():
        _remove(path)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_own.clear)
