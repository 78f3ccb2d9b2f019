"""Whether a repository's own settings make git run a program. A clone has none, but an unpacked archive can.

Codex runs `git status` by itself in each turn, outside any sandbox, and that runs a clean filter.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from activecli._providers.codex import files

_KEY = rb"(?im)(?:^|\])[ \t\r]*"
_PROGRAM = _KEY + (
    rb"(?:(?:clean|smudge|process|textconv|external|command|program|pager)\s*="
    rb"|fsmonitor\s*=(?![ \t]*(?:true|false)[ \t\r]*$)|\[\s*(?:include|pager))"
)
# A partial clone fetches while it is read.
_PARTIAL = _KEY + rb"(?:promisor|partialclone)\b"
_TRANSPORT = _KEY + rb"(?:sshcommand|uploadpack|gitproxy|helper|askpass|vcs|allow|alternaterefscommand)\s*="
_HOOKS = _KEY + rb"(?:hookspath)\s*=(.*)"
_WORKTREE = _KEY + rb"worktree\s*=(.*)"
_SUBMODULE = b"\0\0\xe0\0"  # Its mode in the index.
_MOST_REPOSITORIES = 1000


def names_programs(folder: Path) -> bool:
    """Whether git could run a program of the repository's when it only reads in `folder`. In doubt, it could."""
    pending, seen = [], set()
    try:
        for up in folder, *folder.parents:
            pending.append(up)
            if _is_sound(up / ".git"):
                break
        while pending:
            for store, tree in _stores(pending.pop()):
                if store not in seen:
                    seen.add(store)
                    if len(seen) > _MOST_REPOSITORIES or _has_programs(store, tree):
                        return True
                    pending += _submodules(store, tree)
    except (OSError, ValueError):
        return True
    return False


def disabled(environ: Mapping[str, str]) -> tuple[dict[str, str], str]:
    """Variables under which `git status` and `git diff` fail at once, and the setting that lifts that for the agent.

    The agent's commands keep the real settings: without its filter, `git add` could store a secret unencrypted.
    """
    given = environ.get("GIT_CONFIG_COUNT", "")
    count = int(given) if given.isdecimal() else 0
    variables = {
        "GIT_CONFIG_COUNT": str(count + 1),
        f"GIT_CONFIG_KEY_{count}": "diff.renames",
        f"GIT_CONFIG_VALUE_{count}": "this-project-is-not-trusted",
    }
    return variables, f'shell_environment_policy.set.GIT_CONFIG_COUNT="{count}"'


def _is_sound(store: Path) -> bool:
    """Whether git is sure to take this for a repository, and so to look no further up."""
    parts = all(os.path.isdir(store / name) and os.access(store / name, os.X_OK) for name in ("objects", "refs"))
    if not parts or os.path.islink(store / "HEAD") or os.path.lexists(store / "commondir"):
        return False
    return re.match(rb"ref: refs/|[0-9a-f]{40}", files.read(store / "HEAD")) is not None


def _stores(folder: Path) -> Iterator[tuple[Path, Path]]:
    """The folders that git may take for a repository here, each with its working tree."""
    dot_git = os.path.join(folder, ".git")
    if os.path.isdir(dot_git):
        yield Path(os.path.realpath(dot_git)), folder
    elif os.path.isfile(dot_git):
        yield _target(folder, files.read(dot_git).removeprefix(b"gitdir: ")), folder
    # A bare repository, which a clone can hold as ordinary files.
    if os.path.lexists(folder / "HEAD") and any(os.path.lexists(folder / name) for name in ("objects", "commondir")):
        yield folder, folder


def _target(base: Path, pointer: bytes) -> Path:
    return Path(os.path.realpath(base / os.fsdecode(pointer.rstrip(b"\r\n"))))


def _has_programs(store: Path, tree: Path) -> bool:
    common = _target(store, files.read(store / "commondir"))
    config = files.read(common / "config") + b"\n" + files.read(store / "config.worktree")
    if re.search(_PROGRAM, config) or (re.search(_PARTIAL, config) and re.search(_TRANSPORT, config)):
        return True
    if any(_target(store, value.strip()) != Path(os.path.realpath(tree)) for value in re.findall(_WORKTREE, config)):
        return True  # Its hooks and submodules are then elsewhere.
    hooks = [os.fsdecode(value.strip()) for value in re.findall(_HOOKS, config)]
    if any(re.search(r'["\\#;%\t]', value) for value in hooks):
        return True
    folders = common / "hooks", *(tree / os.path.expanduser(value) for value in hooks)
    return any(os.path.lexists(folder / "post-index-change") for folder in folders)


def _submodules(store: Path, tree: Path) -> Iterator[Path]:
    """`git status` runs in each of these too, with that one's settings. Only the index lists them all."""
    for name in os.listdir(store) if store.is_dir() else ():
        if name != "index" and not name.startswith("sharedindex."):
            continue
        index = files.read(store / name, 1 << 28)
        at, left = index.find(_SUBMODULE), _MOST_REPOSITORIES
        while at >= 0:
            left -= 1
            if left < 0 or index[4:8] == b"\0\0\0\4":
                raise ValueError("the index lists too many submodules, or has a format that shortens their paths")
            for start in at + 38, at + 40, at + 50, at + 52:  # After either kind of hash, with or without more flags.
                path = index[start : start + 4096].partition(b"\0")[0]
                if path and os.path.lexists(os.path.join(os.fsencode(tree), path, b".git")):
                    yield tree / os.fsdecode(path)
            at = index.find(_SUBMODULE, at + 1)
