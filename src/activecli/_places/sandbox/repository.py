"""The repository around a working directory. A `.git` file counts only if the store that it names names it too."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from posixpath import basename, dirname, join
from typing import NamedTuple

from activecli._files import Files
from activecli._places.sandbox.view import View, within
from activecli._providers.project import in_main_checkout, repository_root


class Repository(NamedTuple):
    root: str
    """The top of the checkout, or the working directory if it is in none."""
    main: str
    """For a worktree, the repository's own checkout."""
    key: str
    """The same for all checkouts of one repository."""
    store: str | None = None
    """The folder that holds its history."""


def repository(view: View, folder: str) -> Repository:
    files = view.files
    found = repository_root(files, folder)
    if found is None or view.holds_home(root := str(found)):  # A repository of dotfiles is no project.
        return Repository(folder, folder, folder)
    if any(within(private, root) for private in view.private) and root != folder:
        return Repository(folder, folder, folder)
    store = _store(files, root)
    return Repository(
        root,
        str(in_main_checkout(files, root)),
        dirname(store) if store and basename(store) == ".git" else store or root,
        store,
    )


def _store(files: Files, root: str) -> str | None:
    def text(*path: str) -> str:
        return os.fsdecode(files.read(join(*path), 1 << 20, cut=True))

    def leads(folder: str, line: str) -> str:
        return files.realpath(join(folder, line.strip().strip('"')))

    dot = join(root, ".git")
    if files.islink(dot):
        return None
    if files.isdir(dot):
        return dot
    with suppress(OSError, ValueError):
        record = leads(root, text(dot).removeprefix("gitdir:"))
        if basename(dirname(record)) == "worktrees" and leads(record, text(record, "gitdir")) == dot:
            store = dirname(dirname(record))
        elif (back := re.search(r"(?m)^\s*worktree\s*=(.*)", text(record, "config"))) and leads(
            record, back[1]
        ) == root:
            store = record  # A submodule's.
        else:
            return None
        return store if files.isdir(join(store, "objects")) else None
    return None
