"""Which files of a folder belong in a snapshot: those that git tracks, and those that it does not ignore.

The rules are read once, into a `Scope`. A later listing goes by that scope, so that a changed `.gitignore` neither
hides a file nor brings in one that was ignored. Git only matches names against copies of the rules.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from activecli._snapshot.git import Git, lines, read_plain, split
from activecli._snapshot.repository import NoRepositoryError, Repository

OWN_PREFIX = "activecli-job-"
"""How the names of the library's own files begin. The temporary folder may be inside the one that is listed."""

_OWN_NAME = re.compile(OWN_PREFIX + r"[0-9a-f]{12}(?:\.\w+)?")
_REFUSED_BY_GIT = re.compile(r"(?is)(?:^|\\)(?:\.git|git~1)[. ]*(?:$|[:\\])")


class Rules(msgspec.Struct, kw_only=True):
    """What one repository ignores, or a folder that is in none."""

    excludes: bytes = b""
    """The patterns that hold everywhere in it."""
    by_folder: dict[str, bytes] = {}
    """Each `.gitignore`, by its folder."""
    start: str = ""
    """Where in the repository the listed folder is."""
    ignore_case: bool = False

    def matches(self, git: Git, names: Collection[str]) -> set[str]:
        """Those of the names that the rules match. A folder's name ends with a slash."""
        if not names or not (self.excludes or self.by_folder):
            return set()
        asked = {f"./{self.start}{name}".rstrip("/"): name for name in names}
        with git.scratch() as scratch:
            (scratch.folder / "info/exclude").write_bytes(self.excludes)
            for folder in {"", *_parents(self.start + name for name in names)} & self.by_folder.keys():
                (scratch.tree / folder).mkdir(parents=True, exist_ok=True)
                (scratch.tree / folder / ".gitignore").write_bytes(self.by_folder[folder])
            for path, name in asked.items():
                if name.endswith("/"):  # Git looks on the disk to see whether a name is a folder's.
                    with suppress(FileExistsError, NotADirectoryError):
                        (scratch.tree / path).mkdir(parents=True)
            command = "check-ignore", "--no-index", "-z", "--stdin"
            settings = {"core.ignoreCase": str(self.ignore_case), "core.precomposeUnicode": "false"}
            return {
                asked[x] for x in split(scratch.run(*command, data=lines(asked, "\0"), settings=settings, ok=(0, 1)))
            }


Scope = dict[str, Rules]
"""The rules for the folder, under "", and for each submodule or other repository in it, under "its/path/"."""


class Listing:
    """The content of a folder. Names are relative to it, with slashes, and a folder's name ends with one.

    Given the `scope` and the files that an earlier listing found, it reads no rules and asks no repository. The files
    in `forced` are listed even if they are ignored.
    """

    def __init__(
        self,
        git: Git,
        folder: Path,
        scope: Scope | None = None,
        known: Collection[str] = (),
        forced: Collection[str] = (),
    ) -> None:
        self.files: dict[str, os.stat_result] = {}
        """Regular files and symbolic links."""
        self.folders: list[str] = []
        self.ignored: list[str] = []
        self.unfit: list[str] = []
        """What no patch can hold: new repositories, FIFOs, names that git refuses and folders that cannot be read."""
        self.repositories: dict[str, Repository] = {}
        self.tracked: dict[str, bytes] = {}
        """What `git ls-files -z` said in each of them."""
        self.scope: Scope = {} if scope is None else scope
        self._git, self._folder, self._is_first = git, folder, scope is None
        self._known = {*known, *_parents(known)}
        self._self_ignoring = tuple(name for name in _parents(forced) - self._known if self._ignores_itself(name))
        self._known.update(forced, _parents(forced))
        self._tops = self._first_tops()
        if self._is_first:
            self._read_repository("")
        while self._tops:
            top = self._tops.pop()
            self._list_repository(top, self._starts(top))

    def _first_tops(self) -> list[str]:
        """The repositories with which the listing begins."""
        return [""]

    def _starts(self, top: str) -> list[str]:
        """The folders of a repository with which its listing begins."""
        return [top]

    def _read_repository(self, top: str) -> None:
        folder, rules = self._folder / top, Rules()
        with suppress(NoRepositoryError):
            found = Repository.find(self._git, folder)
            start = "".join(f"{part}/" for part in folder.resolve().relative_to(found.root).parts)
            if top and start:  # Its `.git` is no repository.
                return
            excludes = found.user_file("core.excludesfile", "ignore"), read_plain(found.common_dir / "info/exclude")
            rules = Rules(
                excludes=b"\n".join(text.removeprefix(b"\xef\xbb\xbf") for text in excludes),
                by_folder={up: read_plain(found.root / up / ".gitignore") for up in ("", *_parents([start]))},
                ignore_case=found.is_on("core.ignorecase"),
            )
            if start and rules.matches(self._git, [start]):  # The repository has no say in a folder that it ignores.
                rules = Rules()
            else:
                rules.start = start
            self.tracked[top] = self._git.ask(folder, "ls-files", "-z")
            tracked = [top + name for name in split(self.tracked[top])]
            self._known.update(tracked, _parents(tracked))
            self.repositories[top] = found
        if not top or top in self.repositories:
            self.scope[top] = rules

    def _list_repository(self, top: str, pending: list[str]) -> None:
        """Git is asked once for each level of folders that are not known, and an ignored folder is never entered."""
        rules = self.scope[top]
        while pending:
            unknown: dict[str, os.stat_result] = {}
            while pending:
                for name, status in self._entries(pending.pop(), top):
                    if name in self._known or name.removesuffix("/") in self._known:
                        self._accept(name, status, pending)
                    elif name.startswith(self._self_ignoring):
                        self.ignored.append(name)
                    else:
                        unknown[name] = status
            ignored = rules.matches(self._git, [name[len(top) :] for name in unknown])
            for name, status in unknown.items():
                if name[len(top) :] in ignored or (not self._is_first and self._ignores_itself(name)):
                    self.ignored.append(name)
                else:
                    self._accept(name, status, pending)

    def _entries(self, folder: str, top: str) -> Iterator[tuple[str, os.stat_result]]:
        self._git.check()
        try:
            with os.scandir(self._folder / folder) as found:
                entries = list(found)
        except (PermissionError, FileNotFoundError):
            if not folder or (folder in self._known and not self._is_first):  # Its files would seem deleted.
                raise
            self.unfit.append(folder)
            return
        self.folders.append(folder)
        for entry in entries:
            name = folder + entry.name
            if entry.name == ".git" and folder == top:
                continue
            if self._is_first and is_own(entry.name) and not {name, f"{name}/"} & self._known:
                continue
            if entry.name == ".gitignore" and self._is_first:
                rules = self.scope[top]
                rules.by_folder[rules.start + folder[len(top) :]] = read_plain(Path(entry.path), follow=False)
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            except PermissionError:  # The folder can be listed, but not entered.
                if not self._is_first:
                    raise
                self.unfit.append(folder)
                return
            if _REFUSED_BY_GIT.search(entry.name) or (entry.name.lower() == ".gitmodules" and entry.is_symlink()):
                self.unfit.append(name)
            else:
                yield name + "/" * stat.S_ISDIR(status.st_mode), status

    def _accept(self, name: str, status: os.stat_result, pending: list[str]) -> None:
        if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            self.files[name] = status
        elif not stat.S_ISDIR(status.st_mode):
            self.unfit.append(name)
        else:
            nested = os.path.lexists(self._folder / name / ".git")
            if nested and self._is_first:
                self._read_repository(name)
            if name in self.scope:
                self._tops.append(name)
            elif nested and not self._is_first and name not in self._known and not self._enters(name):
                self.unfit.append(name)
            else:
                pending.append(name)

    def _enters(self, name: str) -> bool:
        """Whether the files of this new repository are listed, by the rules of the one around it."""
        return False

    def _ignores_itself(self, name: str) -> bool:
        """Whether this is a folder such as `.venv` or `.pytest_cache`, which a tool marks as wholly ignored."""
        text = read_plain(self._folder / name / ".gitignore") if name.endswith("/") else b""
        return [line for line in text.splitlines() if line and not line.startswith(b"#")] == [b"*"]


def is_own(name: str) -> bool:
    """Whether a file or folder is named as the library names a job's."""
    return _OWN_NAME.fullmatch(name) is not None


def is_plain_name(name: str) -> bool:
    """Whether a name stays inside its folder, and outside any `.git`."""
    parts = re.split(r"[/\\:]" if os.name == "nt" else "/", name)
    return "\0" not in name and not any(part in ("", ".", "..") or _REFUSED_BY_GIT.search(part) for part in parts)


def _parents(names: Iterable[str]) -> set[str]:
    """Every folder that leads to one of the names."""
    found: set[str] = set()
    for name in names:
        end = len(name)
        while (end := name.rfind("/", 0, end)) > 0 and name[: end + 1] not in found:
            found.add(name[: end + 1])
    return found
