"""Fits a patch to a checkout in which git converts files: their line ends or encoding, or through a filter such as LFS.

`git apply` converts a file to its stored form, patches that, and converts the result back. So the old side of a patch
must be the stored form, and the new side whatever converts back to the wanted bytes.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress

from activecli._snapshot.git import Scratch, SnapshotError, lines, read_plain, split
from activecli._snapshot.repository import Repository, read_settings

_REWRITING = "filter", "ident", "working-tree-encoding"
_LINE_ENDS = "text", "eol", "crlf"
_SETTINGS = "core.autocrlf", "core.eol", "core.ignorecase"
_PROGRAMS = re.compile(r"filter\..+\.(?:clean|smudge|process)|lfs\.extension\..+")
# A filter is to find the user's repository, where it keeps its keys or its large files, and not the scratch one. If it
# runs git there, that git must start no program either.
_LEAVE_SCRATCH = (
    "unset GIT_DIR GIT_WORK_TREE GIT_OBJECT_DIRECTORY GIT_CONFIG_GLOBAL; export GIT_CONFIG_COUNT=2 "
    "GIT_CONFIG_KEY_0=core.fsmonitor GIT_CONFIG_VALUE_0=false GIT_CONFIG_KEY_1=core.hooksPath "
    "GIT_CONFIG_VALUE_1=/dev/null GIT_ALLOW_PROTOCOL=; "
)

Side = dict[str, tuple[str, str]]
"""The mode and the blob of each file on one side of a patch."""


def programs(settings: Mapping[str, str]) -> dict[str, str]:
    """The settings that name a program which a conversion may run."""
    return {key: value for key, value in settings.items() if value and _PROGRAMS.fullmatch(key)}


class Conversion:
    """The conversions of the user's checkout. Make it before an agent runs, with the `programs` that are the user's.

    They run in the user's checkout, so a script that one of them names is never an agent's copy.
    """

    def __init__(self, repository: Repository, trusted: Mapping[str, str]) -> None:
        self._root = repository.root
        self._converts_all = repository.is_on("core.autocrlf")
        self._trusts_modes = repository.is_on("core.filemode", "true")
        self._attributes = read_plain(repository.common_dir / "info/attributes")
        self._user_attributes = repository.user_file("core.attributesfile", "attributes")
        self._settings = {key: repository.settings[key] for key in _SETTINGS if key in repository.settings}
        self._settings["core.safecrlf"] = "false"
        self._settings |= {key: _LEAVE_SCRATCH + value for key, value in trusted.items() if key.startswith("filter.")}
        self._trusted = trusted
        self.refused: set[str] = set()
        """The filters that a patch needed and that were not run, as they are not trusted."""

    def rewrite(self, scratch: Scratch, before: Side, after: Side) -> set[str]:
        """Replace blobs by those that a patch needs. Returns the files for which no blob gives the wanted bytes."""
        names = {name for side in (before, after) for name, (mode, _) in side.items() if mode != "120000"}
        converted, rewritten, filters = self._look_up(scratch, names)
        if rewritten:
            self.refused |= filters & self._untrusted_filters(scratch)
        files = [{n: x[n][1] for n in converted if n in x and x[n][0] != "120000"} for x in (before, after)]
        old, new = (dict(zip(side, scratch.read_blobs(side.values()), strict=True)) for side in files)
        for name, content in old.items():
            if name in rewritten or not _applies_as_it_is(content, new.get(name, b"")):
                stored = self._stored(scratch, name, content)
                only_line_ends = name not in rewritten and name in new and stored == after[name][1]
                # Such a patch shows every line that has CRLF, so as text it applies to the file as it is.
                if not (only_line_ends and _is_text(content)):
                    before[name] = before[name][0], stored
        inexact = set()
        for name in rewritten & new.keys():
            mode, raw = after[name]
            try:
                stored = self._stored(scratch, name, new[name])
            except SnapshotError:  # It is not in the encoding that the attributes name.
                stored = raw
            fits = (blob for blob in (stored, raw) if self._checked_out(scratch, name, blob) == new[name])
            if (blob := next(fits, None)) is None:
                inexact.add(name)
            after[name] = mode, blob or stored
        return inexact

    def stored_forms(self, scratch: Scratch, blobs: Mapping[str, str]) -> dict[str, str]:
        """The blob that git would store for each of these files that it converts."""
        converted, rewritten, _ = self._look_up(scratch, set(blobs))
        if rewritten:
            self._untrusted_filters(scratch)
        found = {}
        for name in converted:
            with suppress(SnapshotError):  # It is not in the encoding that the attributes name.
                found[name] = self._stored(scratch, name, next(scratch.read_blobs([blobs[name]])))
        return found

    def with_mode(self, patch: str) -> str:
        """Under `core.fileMode=false`, `git apply` makes a file not executable unless the patch states the new mode."""
        if self._trusts_modes:
            return patch
        return re.sub(r"\A(.*\n)(index \S+) 100755\n", r"\1old mode 100755\nnew mode 100755\n\2\n", patch)

    def _look_up(self, scratch: Scratch, names: set[str]) -> tuple[set[str], set[str], set[str]]:
        """The files that git converts, those of them in which more than line ends change, and their filters."""
        (scratch.folder / "info/attributes").write_bytes(self._attributes)
        (scratch.folder / "attributes").write_bytes(self._user_attributes)
        asked = "check-attr", "-z", "--stdin", *_REWRITING, *_LINE_ENDS
        fields = split(self._run(scratch, *asked, data=lines(names, "\0")))
        converted, rewritten, filters = set(names if self._converts_all else ()), set(), set()
        for name, attribute, value in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
            if value not in ("unspecified", "unset"):
                converted.add(name)
                if attribute in _REWRITING:
                    rewritten.add(name)
                if attribute == "filter":
                    filters.add(value)
        return converted, rewritten, filters

    def _untrusted_filters(self, scratch: Scratch) -> set[str]:
        """The filters that are now set to something untrusted. Call this before any filter is run.

        Git LFS reads the repository's settings as they are now, and runs the extensions that they name. So it is
        turned off if one of those is untrusted.
        """
        now = programs(read_settings(scratch.git, self._root))
        keys = [key for key, value in now.items() if self._trusted.get(key) != value]
        if any(key.startswith("lfs.") for key in keys):
            self._settings = {key: value for key, value in self._settings.items() if not key.startswith("filter.lfs.")}
        return {"lfs" if key.startswith("lfs.") else key.removeprefix("filter.").rpartition(".")[0] for key in keys}

    def _stored(self, scratch: Scratch, name: str, content: bytes) -> str:
        return self._run(scratch, "hash-object", "-w", "--stdin", f"--path={name}", data=content).decode().strip()

    def _checked_out(self, scratch: Scratch, name: str, blob: str) -> bytes:
        return self._run(scratch, "cat-file", "--filters", f"--path={name}", blob)

    def _run(self, scratch: Scratch, *args: str, data: bytes = b"") -> bytes:
        settings = {**self._settings, "core.attributesFile": str(scratch.folder / "attributes")}
        return scratch.run(*args, data=data, settings=settings, tree=self._root)


def _applies_as_it_is(old: bytes, new: bytes) -> bool:
    """`git apply` leaves a file's line ends alone if the patch, as text, shows one of its lines with CRLF."""
    crlf = old.count(b"\r\n")
    return not crlf or (crlf == old.count(b"\n") and _is_text(old) and _is_text(new) and old != new)


def _is_text(content: bytes) -> bool:
    return b"\0" not in content and is_utf8(content)


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
