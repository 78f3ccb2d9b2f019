"""A git worktree for one job. It is removed only once all that the job left is in the diff or has been moved out."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import threading
import time
from pathlib import Path

from activecli._host import git
from activecli.errors import WorkingDirError
from activecli.jobs import WorktreeError

_SETTINGS = f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "core.quotePath=true", "core.safecrlf=false"
_TRIES = 4
_registering = threading.Lock()


def _git(folder: Path | str, *args: str) -> bytes:
    try:
        done = git.run(folder, *(part for setting in _SETTINGS for part in ("-c", setting)), *args)
    except OSError as error:
        raise WorktreeError(f"worktree=True needs git, which could not be run: {error.strerror}.") from error
    if done.returncode:
        raise WorktreeError(f"git failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def _line(output: bytes) -> str:
    return os.fsdecode(output).removesuffix("\n")


def _names(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def locate(working_dir: str) -> tuple[Path, str]:
    """The root of the checkout that holds a folder, and its commit."""
    if not os.path.isdir(working_dir):
        raise WorkingDirError(f"The working directory {working_dir} does not exist.")
    try:
        root = _line(_git(working_dir, "rev-parse", "--show-toplevel"))
        return Path(root).resolve(), _line(_git(working_dir, "rev-parse", "--verify", "HEAD"))
    except WorktreeError as error:
        raise WorktreeError(f"A worktree needs a git repository that has a commit. {error}") from None


class Worktree:
    def __init__(self, working_dir: str) -> None:
        self._root, self._base = locate(working_dir)
        self._home = Path(tempfile.mkdtemp(prefix="activecli-job-")).resolve()
        self.path = self._home / self._home.name  # git names its record after the folder
        try:
            self._register("add", "--detach", "--no-checkout", str(self.path), self._base)
        except BaseException:
            shutil.rmtree(self._home, ignore_errors=True)
            raise
        try:
            self._git_dir = _line(_git(self.path, "rev-parse", "--absolute-git-dir"))
            self._git("reset", "--hard", "--quiet", "--no-recurse-submodules")
            self.working_dir = self.path / Path(working_dir).resolve().relative_to(self._root)
            self.working_dir.mkdir(parents=True, exist_ok=True)
        except BaseException:
            self._remove()
            raise

    def counterpart(self, path: str) -> str:
        """The worktree's copy of a path in the checkout, so that the agent is not sent to the original."""
        real = Path(path).resolve()
        copy = self.path / real.relative_to(self._root) if real.is_relative_to(self._root) else None
        return str(copy) if copy is not None and copy.exists() else path

    def collect(self) -> tuple[str, str | None]:
        """The diff, and the folder that holds whatever else there was. If this raises, the worktree stays."""
        listed = _names(self._git("ls-files", "-z", "--others", "--exclude-standard"))
        repositories = [f":(exclude,literal){name}" for name in listed if name.endswith("/")]
        self._git("add", "--all", "--", ".", *repositories)
        diff = self._diff()
        links = [entry for entry in _names(self._git("ls-files", "-z", "--stage")) if entry.startswith("160000")]
        if any(any((self.path / entry.partition("\t")[2]).glob("*")) for entry in links):
            return diff, str(self.path)  # a submodule's commits are stored with the worktree's record
        kept = self._home / "kept"
        for name in _names(self._git("ls-files", "-z", "--others", "--directory", "--no-empty-directory")):
            (kept / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).rename(kept / name)
        self._remove()
        return diff, str(kept) if kept.exists() else None

    def _diff(self) -> str:
        command = "diff-index", "--cached", "--patch", "--binary", self._base, "--"
        patch = self._git(*command)
        if _is_utf8(patch):
            return patch.decode()
        # Text in another encoding goes as a binary patch, which is ASCII.
        attributes = self._home / "attributes"
        attributes.write_text("* -diff\n")
        binary = self._git("-c", f"core.attributesFile={attributes}", *command)
        attributes.unlink()
        pairs = zip(*(re.split(rb"(?m)^(?=diff --git )", each) for each in (patch, binary)), strict=True)
        return b"".join(text if _is_utf8(text) else other for text, other in pairs).decode()

    def _git(self, *args: str) -> bytes:
        return _git(self.path, f"--git-dir={self._git_dir}", f"--work-tree={self.path}", *args)

    def _register(self, *args: str) -> None:
        """`git worktree` fails when it reads a record that another is writing, so take turns, and try again."""
        for left in reversed(range(_TRIES)):
            try:
                with _registering:
                    _git(self._root, "worktree", *args)
                return
            except WorktreeError:
                if not left:
                    raise
                time.sleep(0.1)

    def _remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)  # first, as git refuses one whose `.git` file is gone
        try:
            self._register("remove", "--force", "--force", str(self.path))
            self._home.rmdir()
        except (WorktreeError, OSError):  # it holds kept files, or something that cannot be deleted
            pass


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def rescue(diff: str) -> str:
    """Save a diff that nobody will be handed, and return where."""
    handle, path = tempfile.mkstemp(prefix="activecli-job-", suffix=".patch")
    with open(handle, "wb") as file:
        file.write(diff.encode())
    return path
