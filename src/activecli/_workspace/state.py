"""Where checkpoints and copies are stored, and whose a file there is.

A file that lasts only as long as a program has a *tag* in its name. So no second file has to say who owns it, and
there is no moment at which a kill leaves it without an owner.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import stat
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from activecli._host.identity import identity
from activecli._host.registry import CliRegistry

KEPT_SECONDS = 30 * 24 * 3600

_TAG = re.compile(r"v1-(\d{1,9})-([0-9a-f]{8})-([0-9a-f]{8})-[0-9a-f]{12}")


def state_folder() -> Path:
    return Path(os.path.realpath(Path(CliRegistry().root).parent.parent))


def private(folder: Path) -> Path:
    """Make a folder, and those that lead to it, for this user alone."""
    for path in (*reversed(folder.parents), folder):
        if not path.is_dir():
            path.mkdir(0o700, exist_ok=True)
    return folder


def new_tag() -> str:
    """A new name that says which program on which machine made it."""
    return f"v1-{os.getpid()}-{_machine()}-{_short(identity(os.getpid()) or '')}-{os.urandom(6).hex()}"


def is_orphan(path: Path) -> bool:
    """Whether the program in a file's tag has ended. One on another machine is taken to have, after 30 days."""
    if (tag := _TAG.search(path.name)) is None:
        return False
    if tag[2] != _machine():
        return is_expired(path)
    started = identity(int(tag[1]))
    return started is None or (started != "" and _short(started) != tag[3])


def is_expired(path: Path) -> bool:
    try:
        return path.lstat().st_mtime < time.time() - KEPT_SECONDS
    except OSError:
        return False


def when_dropped(owner: object, action: Callable[[], object]) -> weakref.finalize[[], object]:
    """Act once the owner is collected or the program exits, but not in a process that was forked from this one."""
    pid = os.getpid()

    def act() -> None:
        if os.getpid() == pid:
            with suppress(OSError):
                action()

    return weakref.finalize(owner, act)


def write_whole(path: Path, content: bytes) -> None:
    """A kill leaves the old content or the new."""
    new = path.with_name(f"{path.name}.{os.urandom(4).hex()}.new")
    try:
        new.write_bytes(content)
        new.replace(path)
    finally:
        new.unlink(missing_ok=True)


def _machine() -> str:
    return _short(os.path.basename(CliRegistry().root))


def _short(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]


def remove_tree(folder: Path) -> None:
    """Remove a folder, even if parts of it are read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        for parent, folders, files in os.walk(folder):
            for path in (Path(parent, name) for name in (".", *folders, *(files if os.name == "nt" else ()))):
                with suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(stat.S_IRWXU)
        shutil.rmtree(folder, ignore_errors=True)
