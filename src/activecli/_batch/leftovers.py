"""What a worktree job has on disk until its changes are in the user's hands, and the note that finds it after a kill.

A note is written before the worktree is made. The diff is synced to a patch file before the worktree is removed. The
patch and the note go only once the journal has the outcome, or the consumer has lived to the end of the outcomes.
"""

from __future__ import annotations

import json
import logging
import os
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import msgspec

from activecli import _drafts
from activecli._batch import filter_trust
from activecli._host.identity import identity
from activecli._host.registry import CliRegistry
from activecli._snapshot.git import Git, read_plain
from activecli._snapshot.listing import OWN_PREFIX
from activecli._snapshot.repository import Repository
from activecli._workspace import git_view
from activecli._workspace.state import remove_tree
from activecli.jobs import Job

_log = logging.getLogger("activecli")

VERSION = 1


def notes_folder() -> Path:
    """The folder of notes: beside the registry of CLIs, and like it separate for each machine."""
    registry = Path(CliRegistry().root)
    return registry.parent.with_name("worktrees") / registry.name


class Note(msgspec.Struct, kw_only=True):
    """One job's files. It can be pickled, so a worker can hand it to the batch."""

    version: int = VERSION
    name: str
    folder: str
    """Where the note is."""
    temporary: str
    """The temporary folder of the process that ran the job."""
    repository: str
    common_dir: str
    job_id: str | None = None
    message: str = ""
    index: int | None = None
    owner_pid: int = 0
    owner_started: str = ""
    patch: str | None = None

    @classmethod
    def begin(cls, repository: Repository, job: Job) -> Note:
        """Write the note of a new job."""
        note = cls(
            name=_new_name(),
            folder=str(notes_folder()),
            temporary=os.path.realpath(tempfile.gettempdir()),
            repository=str(repository.root),
            common_dir=str(repository.common_dir),
            job_id=job.id,
            message=job.message[:200],
        )
        try:
            os.makedirs(note.folder, 0o700, exist_ok=True)
            note.write()
        except OSError:  # A home that is read-only or full. Only the warning after a kill is lost.
            note.folder = note.temporary
            note.write()
        return note

    @property
    def record(self) -> Path:
        """The folder in which the repository records the worktree."""
        return Path(self.common_dir, "worktrees", self.name)

    @property
    def home(self) -> Path:
        """The folder that holds the worktree, and later what is kept of it."""
        return Path(self.temporary, self.name)

    @property
    def store(self) -> Path:
        """The folder for the job's snapshots, which is out of the agent's way."""
        return Path(self.folder, f"{self.name}.store")

    @property
    def unprompted(self) -> Path:
        """A file that exists until the agent is prompted, and so marks a worktree with nothing to lose."""
        return self.store / "unprompted"

    @property
    def path(self) -> Path:
        return Path(self.folder, f"{self.name}.json")

    def write(self) -> None:
        """Store the note, with this process as the one that answers for the files."""
        self.owner_pid, self.owner_started = os.getpid(), identity(os.getpid()) or ""
        with _drafts.draft(self.folder, OWN_PREFIX) as draft:
            Path(draft).write_text(json.dumps(msgspec.structs.asdict(self)))
            os.replace(draft, self.path)

    def adopt(self, index: int) -> None:
        """Take the files over for the batch, as the worker that ran the job may outlive it."""
        self.index = index
        with suppress(OSError):
            if self.path.exists():
                self.write()

    def forget(self) -> None:
        """Remove the note and the snapshots, once the user knows of the other files or there are none."""
        remove_tree(self.store)
        with suppress(OSError):
            self.path.unlink()

    def release(self) -> None:
        """Remove the patch too, as the user has the outcome."""
        with suppress(OSError):
            if self.patch is not None:
                os.unlink(self.patch)
        self.forget()

    def remove_worktree(self) -> None:
        remove_tree(self.home / self.name)
        git_view.unlink(self.record)
        with suppress(OSError):  # It holds kept files.
            self.home.rmdir()

    def existing(self) -> list[str]:
        """The files and folders that may hold the job's changes."""
        patches = (Path(folder, f"{self.name}.patch") for folder in dict.fromkeys((self.temporary, self.folder)))
        return [str(path) for path in (*patches, self.home / self.name, self.home / "kept") if path.exists()]


def save_patch(diff: str, note: Note | None = None) -> str:
    """Put a diff on the disk, unless the note's patch is there, and return where."""
    if note is not None and note.patch is not None and os.path.exists(note.patch):
        return note.patch
    name = f"{_new_name() if note is None else note.name}.patch"
    try:
        return _write_synced(Path(tempfile.gettempdir(), name), diff)
    except OSError:
        return _write_synced(notes_folder() / name, diff)


def _new_name() -> str:
    return OWN_PREFIX + uuid.uuid4().hex[:12]


def report() -> None:
    """Warn of the changes that programs which have ended left behind, and clear away what holds none."""
    folders = {os.path.realpath(tempfile.gettempdir()), str(notes_folder())}
    for path in sorted(notes_folder().glob(f"{OWN_PREFIX}*.json")):
        try:
            note = msgspec.convert(json.loads(read_plain(path)), Note)
        except (ValueError, msgspec.ValidationError):
            continue
        if note.version > VERSION or note.path != path or identity(note.owner_pid) in (note.owner_started, ""):
            continue
        if note.unprompted.exists():
            filter_trust.cancel(Path(note.folder), note.name)
        filter_trust.settle(Git(), Path(note.folder), note.name, Path(note.repository))
        folders.add(note.temporary)
        if note.unprompted.exists() or not (found := note.existing()):
            note.remove_worktree()
            note.forget()
            continue
        remove_tree(note.store)
        label = note.index if note.job_id is None else repr(note.job_id)
        _log.warning(
            "an earlier batch in %s ended before it had handed over the changes of %s: they are in %s. "
            "Delete that when you are done with it. %s has the start of the job's message.",
            *(note.repository, "a job" if label is None else f"job {label}", " and ".join(found), path),
        )
    for folder in folders:
        _drafts.sweep(folder, OWN_PREFIX)
        filter_trust.sweep(Path(folder))


def _write_synced(path: Path, text: str) -> str:
    """A patch has its name only once it is whole."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with _drafts.draft(path.parent, OWN_PREFIX) as draft:
        with open(draft, "wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    return str(path)
