"""What a command's copy holds that its origin does not."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping
from pathlib import Path

from activecli._snapshot.git import read_plain
from activecli._snapshot.restore import Steps, mode_at
from activecli._snapshot.store import Entry, Snapshot
from activecli._workspace.checkout import Checkout, holds_a_file

_CACHES = "__pycache__", "node_modules", ".DS_Store"


def steps(old: Mapping[str, Entry | None], new: Mapping[str, Entry]) -> Steps:
    return {name: (old.get(name), new.get(name)) for name in {*old, *new} if old.get(name) != new.get(name)}


def lead_home(checkout: Checkout, after: Snapshot) -> None:
    """Have the agent's links that lead into the copy by an absolute path lead into the origin, which outlasts it."""
    for name, entry in after.files.items():
        if stat.S_ISLNK(entry.mode) and entry != checkout.start.base.files.get(name):
            if not (checkout.path / name).is_symlink():  # It is outside a sparse checkout.
                continue
            target = os.readlink(checkout.path / name)
            if Path(target).is_relative_to(checkout.path) and target not in checkout.start.retargeted.values():
                home = checkout.root / Path(target).relative_to(checkout.path)
                after.files[name] = Entry(entry.mode, checkout.store.add(os.fsencode(home)))


def fitted(pending: Steps, root: Path) -> Steps:
    """The steps for the origin, whose files keep their modes unless the agent has changed them."""
    found = dict(pending)
    for name, (old, new) in pending.items():
        present = mode_at(root, name)
        if old and stat.S_ISREG(present) and Entry(present, old.blob).git_mode == old.git_mode:
            found[name] = Entry(present, old.blob), Entry(present, new.blob) if new and new.mode == old.mode else new
    return found


def folders(pending: Steps, copy: Path) -> dict[str, int | None]:
    """The mode in the copy of each folder that leads to a changed file, or `None` if it is no longer there."""
    names = {name[:end] for name in pending for end, letter in enumerate(name) if letter == "/"}
    return {f"{name}/": mode if stat.S_ISDIR(mode := mode_at(copy, name)) else None for name in names}


def beyond_apply(checkout: Checkout, after: Snapshot, all_on_disk: bool, common_dir: Path) -> str | None:
    """What would be lost with the copy although all its changes are applied, if anything."""
    if reason := checkout.beyond_files(all_on_disk):
        return reason
    if _has_own_commits(checkout, common_dir):
        return "it has commits that no branch or tag has"

    def is_spared(path: Path) -> bool:
        return _is_cache(path) or checkout.is_untouched(path.relative_to(checkout.path).as_posix())

    if names := [name for name in after.left_out if holds_a_file(checkout.path / name, is_spared)]:
        return f"it has ignored files or new repositories, which apply() does not bring over: {sorted(names)[:10]}"
    return None


def _has_own_commits(checkout: Checkout, common_dir: Path) -> bool:
    name, first = checkout.path.name, checkout.start.head
    others = f"--exclude={name}", "--branches", "--tags", "--remotes", *([first] if first else ())
    question = f"--git-dir={checkout.record}", "rev-list", "-1", "--ignore-missing", "HEAD", "--not", *others, "--"
    return checkout.record.is_dir() and bool(checkout.store.git.ask(common_dir, *question))


def _is_cache(path: Path) -> bool:
    """Whether a tool makes this again: it has a known name or a cache's tag, or is ignored by that tool's own file."""
    if path.name in _CACHES or path.suffix == ".pyc":
        return True
    if any(os.path.lexists(path / mark) for mark in ("CACHEDIR.TAG", "pyvenv.cfg")):
        return True
    beside = read_plain(path.parent / ".gitignore").split()
    return path.parent.name == ".opencode" and b".gitignore" in beside and os.fsencode(path.name) in beside
