"""Whether a repository's own git settings can make a command that only reads, such as `git status`, run a program.

A clone has no such settings. A repository that came as an archive can, and so can a bare one inside a clone.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

_LARGEST = 1 << 28
_MOST_INCLUDES = 32
_MOST_REPOSITORIES = 1000
_HOOK = "post-index-change"  # The one hook that a reading command runs.
# Names of settings, whatever their section. A pager is not among them: Claude Code's commands have no terminal, and
# Codex sets GIT_PAGER.
_IN_READING = (
    *("fsmonitor", "hookspath", "worktree", "path", "clean", "smudge", "process", "textconv", "external", "driver"),
    *("command", "program", "standalonetransferagent"),
)
_IN_FETCHING = "sshcommand", "alternaterefscommand", "uploadpack", "helper", "askpass", "gitproxy", "vcs", "allow"
_PARTIAL_CLONE = "promisor", "partialclone", "partialclonefilter"  # There a reading command fetches what it lacks.
_NAMES = "|".join(_IN_READING + _IN_FETCHING + _PARTIAL_CLONE)
_SETTING = rf"(?im)(?:^|\])[^\S\n]*+({_NAMES})(?![\w-])[^\S\n]*+=?(.*)".encode()
_INSTALLED = rb"(?:(?:/usr|/bin|/opt|/snap|/nix/store|/Applications|(?:C:|/mnt/c)/Program Files)(?:/\w[\w .()@+-]*)*/)?"
_HARMLESS = {
    "fsmonitor": rb"true|false",
    "helper": rb"|cache|libsecret|manager|osxkeychain|store|wincred",
    "program": _INSTALLED + rb"(?:gpg|gpg2|gpgsm|gitsign|op-ssh-sign|smimesign|ssh-keygen)(?:\.exe)?",
    "clean": rb"git-lfs clean -- %f",
    "smudge": rb"git-lfs smudge(?: --skip)? -- %f",
    "process": rb"git-lfs filter-process(?: --skip)?",
}
_SUBMODULE = b"\0\0\xe0\0"  # Its mode in the index.


def program_setting(folder: Path, home: Path | None = None, *, fetches: bool = False) -> Path | None:
    """The file that names a program, for git in the real path `folder`. In doubt, the folder that is unclear.

    `home` is the CLI's home folder, and `fetches` whether the command talks to a remote.
    """
    pending, seen, home = [], set(), home or Path(os.path.expanduser("~"))
    try:
        for parent in folder, *folder.parents:
            pending.append(parent)
            if _is_sound(parent / ".git"):
                break
        while pending:
            for store, checkout in _stores(pending.pop()):
                if (store, checkout) not in seen:
                    seen.add((store, checkout))
                    if len(seen) > _MOST_REPOSITORIES:
                        return folder
                    if found := _in_store(store, checkout, home, fetches):
                        return found
                    pending += _submodules(store, checkout)
    except (OSError, ValueError):
        return folder
    return None


def _is_sound(store: Path) -> bool:
    """Whether git is sure to take this for a repository, and so to look no further up."""
    parts = all(os.path.isdir(store / name) and os.access(store / name, os.X_OK) for name in ("objects", "refs"))
    if not parts or os.path.islink(store / "HEAD") or os.path.lexists(store / "commondir"):
        return False
    return re.match(rb"ref: refs/|[0-9a-f]{40}", _read(store / "HEAD")) is not None


def _stores(folder: Path) -> Iterator[tuple[Path, Path]]:
    """The folders that git may take for a repository here, each with its checkout."""
    if os.path.isdir(folder / ".git"):
        yield _real(folder / ".git"), _real(folder)
    elif os.path.isfile(folder / ".git"):
        yield _real(folder / _path(_read(folder / ".git").removeprefix(b"gitdir: "))), _real(folder)
    if os.path.lexists(folder / "HEAD") and any(os.path.lexists(folder / name) for name in ("objects", "commondir")):
        yield _real(folder), _real(folder)  # A bare one.


def _in_store(store: Path, checkout: Path, home: Path, fetches: bool) -> Path | None:
    common, seen = store / _path(_read(store / "commondir")), set[str]()
    configs = common / "config", store / "config.worktree"
    found = [(name, config) for config in configs for name in _suspects(config, store, checkout, home, seen)]
    fetches = fetches or any(name in _PARTIAL_CLONE for name, _ in found)
    for name, config in found:
        if name in _IN_READING or (fetches and name in _IN_FETCHING):
            return config
    return hook if os.path.lexists(hook := common / "hooks" / _HOOK) else None


def _suspects(config: Path, store: Path, checkout: Path, home: Path, seen: set[str]) -> Iterator[str]:
    """The names of the settings in a file, and in those that it includes, whose values are not known to be harmless."""
    if (real := os.path.realpath(config)) in seen:
        return
    seen.add(real)
    if len(seen) > _MOST_INCLUDES:
        raise ValueError("the settings include too many files")
    text = _read(config).removeprefix(b"\xef\xbb\xbf")
    for spelled, padded in re.findall(_SETTING, text):
        name, value = spelled.lower().decode(), re.sub(rb'^"([^"\\]*)"$', rb"\1", padded.strip())
        path = _named_path(value, home)
        if name == "path" and path and b"customtransfer" not in text.lower():  # It is an include.
            yield from _suspects(config.parent / path, store, checkout, home, seen)
            continue
        if name == "worktree" and path:
            harmless = not value.startswith(b"~") and os.path.realpath(store / path) == os.path.realpath(checkout)
        elif name == "hookspath" and path:
            harmless = not os.path.lexists(checkout / path / _HOOK)
        else:
            harmless = name in _HARMLESS and re.fullmatch(_HARMLESS[name], value) is not None
        if not harmless:
            yield name


def _named_path(value: bytes, home: Path) -> Path | None:
    """The path in a setting's value, unless it has an escape, a comment or anything else that git would rewrite."""
    if not re.fullmatch(rb"(?:~/)?[\w./@+\x80-\xff-]+(?: [\w./@+\x80-\xff-]+)*", value):
        return None
    return home / _path(value[2:].lstrip(b"/")) if value.startswith(b"~/") else _path(value)


def _submodules(store: Path, checkout: Path) -> Iterator[Path]:
    """`git status` runs in each of these too, with that one's settings. Only the index lists them all."""
    for index in store / "index", *store.glob("sharedindex.*"):
        data = _read(index)
        for count, entry in enumerate(re.finditer(b"(?=%s)" % _SUBMODULE, data) if _SUBMODULE in data else ()):
            if count > _MOST_REPOSITORIES or data[4:8] == b"\0\0\0\4":
                raise ValueError("the index lists too many submodules, or has a format that shortens their paths")
            for offset in 38, 40, 50, 52:  # The path follows either kind of hash, with or without more flags.
                name = _path(data[entry.start() + offset : entry.start() + 4096])
                if name.parts and os.path.lexists(checkout / name / ".git"):
                    yield checkout / name


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _path(data: bytes) -> Path:
    return Path(os.fsdecode(data.partition(b"\0")[0].rstrip(b"\r\n")))


def _read(path: Path) -> bytes:
    """Raises `OSError` for a file that is too large to be checked."""
    if not os.path.isfile(path):
        return b""
    if os.path.getsize(path) > _LARGEST:
        raise OSError(f"{path} is too large")
    return path.read_bytes()
