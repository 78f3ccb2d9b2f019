"""Reads what a git index tracks. Git is given a copy in a scratch repository, so no setting beside the index counts."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from activecli._snapshot.git import Git, lines, quoted, read_plain, split

IndexFiles = dict[str, bytes]
"""The content of an index's files, by their names."""


class Tracked(NamedTuple):
    """A file in an index."""

    mode: str
    blob: str
    skipped: bool
    """Whether git does not look for it on the disk, as with a file outside a sparse checkout."""


def index_files(git_dir: Path) -> IndexFiles:
    return {path.name: read_plain(path) for path in (git_dir / "index", *git_dir.glob("sharedindex.*"))}


def read_index(git: Git, files: IndexFiles, common_dir: Path, object_format: str) -> dict[str, Tracked]:
    """The files in an index of the repository or of a copy of it. A missing or damaged index has none."""
    with git.scratch(object_format=object_format) as scratch:
        (scratch.folder / "objects/info").mkdir()  # A sparse index names trees, which git has to read.
        (scratch.folder / "objects/info/alternates").write_bytes(lines([quoted(common_dir / "objects")]))
        for name, content in files.items():
            (scratch.folder / name).write_bytes(content)
        entries = split(scratch.run("ls-files", "-z", "-t", "--stage", ok=(0, 128)))
    found = {}
    for fields, _, name in (entry.partition("\t") for entry in entries):
        tag, mode, blob, _ = fields.split()
        if mode != "160000":
            found[name] = Tracked(mode, blob, tag == "S")
    return found
