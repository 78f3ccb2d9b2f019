"""Two ways to run git in which it starts no program that an agent could have named.

`Git.ask` puts a question to the user's repository, with commands that read no file of the checkout. All other work is
done in a `Scratch` repository, which is made for one operation and has no settings but those given here.
"""

from __future__ import annotations

import os
import stat
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from activecli._host import git
from activecli._runtime.refusals import raise_if_shortage
from activecli.errors import ActiveCliError

_QUESTION_SECONDS = 60.0
_WORK_SECONDS = 1800.0
_NO_PROGRAMS = "-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor="
_NO_FETCHING = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0"}
_SETTINGS = {"core.excludesFile": os.devnull, "core.attributesFile": os.devnull, "core.looseCompression": "1"}


class SnapshotError(ActiveCliError):
    """A snapshot could not be taken, compared or restored."""


class Git:
    """Runs git until `give_up()` is true. Its scratch repositories are made in `folder`."""

    def __init__(self, folder: Path | None = None, give_up: Callable[[], bool] = bool) -> None:
        self.folder, self._give_up = folder, give_up

    def check(self) -> None:
        """Raise if the work is no longer wanted. Long loops call this."""
        if self._give_up():
            raise SnapshotError("The work on the folder's files was stopped.")

    def ask(self, folder: Path, *args: str, ok: tuple[int, ...] = (0,)) -> bytes:
        return self.run(folder, *_NO_PROGRAMS, *args, ok=ok, env=_NO_FETCHING, timeout=_QUESTION_SECONDS)

    def run(self, folder: Path, *args: str, ok: tuple[int, ...], **options: Any) -> bytes:
        try:
            done = git.run(folder, *args, give_up=self._give_up, **options)
        except subprocess.TimeoutExpired as error:
            raise SnapshotError(f"git was stopped in {folder}, after {error.timeout:.0f} s without an end.") from None
        except OSError as error:
            raise_if_shortage("run git", error)
            raise SnapshotError(f"git is needed, and could not be run: {error.strerror}.") from error
        if done.returncode not in ok:
            raise SnapshotError(f"git failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

    @contextmanager
    def scratch(self, objects: Path | None = None, object_format: str = "sha1") -> Iterator[Scratch]:
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=self.folder, ignore_cleanup_errors=True) as folder:
            yield Scratch(self, Path(folder), objects, object_format)


class Scratch:
    """A repository with an empty checkout, `tree`, that knows nothing of the user's or the system's settings."""

    def __init__(self, runner: Git, folder: Path, objects: Path | None, object_format: str) -> None:
        self.folder, self.tree, self.git = folder, folder / "tree", runner
        for name in "refs", "objects", "info", "tree":
            (folder / name).mkdir()
        (folder / "HEAD").write_bytes(b"ref: refs/heads/none\n")
        (folder / "config").write_bytes(config_header(object_format))
        self._env: dict[str, str | None] = {
            **{name: None for name in os.environ if name.startswith("GIT_") and name != "GIT_EXEC_PATH"},
            "GIT_DIR": str(folder),
            "GIT_OBJECT_DIRECTORY": str(objects or folder / "objects"),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }

    def run(
        self,
        *args: str,
        data: bytes = b"",
        settings: Mapping[str, str] | None = None,
        tree: Path | None = None,
        ok: tuple[int, ...] = (0,),
    ) -> bytes:
        """Run a command with `data` as its input, in `tree` if that is to be the checkout."""
        tree, pairs = tree or self.tree, {**_SETTINGS, **(settings or {})}
        env = {**self._env, "GIT_WORK_TREE": str(tree), "GIT_CONFIG_COUNT": str(len(pairs))}
        for number, (key, value) in enumerate(pairs.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        (source := self.folder / "input").write_bytes(data)
        with source.open("rb") as stdin:
            return self.git.run(tree, *args, ok=ok, env=env, stdin=stdin, timeout=_WORK_SECONDS)

    def read_blobs(self, ids: Iterable[str]) -> Iterator[bytes]:
        wanted = list(ids)
        output, start = self.run("cat-file", "--batch", data=lines(wanted)) if wanted else b"", 0
        for blob in wanted:
            end = output.index(b"\n", start)
            if not (size := output[start:end].rpartition(b" ")[2]).isdigit():
                raise SnapshotError(f"The content of a file is missing from the snapshots' store: {blob}.")
            start = end + int(size) + 2
            yield output[end + 1 : start - 1]


def config_header(object_format: str) -> bytes:
    """The least that a repository's `config` must say."""
    if object_format == "sha1":
        return b"[core]\nrepositoryformatversion = 0\n"
    return f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {object_format}\n".encode()


def lines(items: Iterable[str], end: str = "\n") -> bytes:
    return os.fsencode("".join(item + end for item in items))


def split(output: bytes, end: str = "\0") -> list[str]:
    return os.fsdecode(output).split(end)[:-1]


def quoted(path: str | Path) -> str:
    """A path as git reads it from a line of text, whatever characters it has."""
    escaped = os.fspath(path).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def read_plain(path: Path, *, follow: bool = True) -> bytes:
    """The content of a regular file, and nothing for anything else, such as a FIFO, which would block."""
    try:
        return path.read_bytes() if stat.S_ISREG(os.stat(path, follow_symlinks=follow).st_mode) else b""
    except OSError as error:
        raise_if_shortage(f"read {path}", error)
        return b""
