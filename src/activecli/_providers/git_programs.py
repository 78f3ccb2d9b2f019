"""Whether a repository's own git settings can make a command that only reads, such as `git status`, run a program.

A clone has no such settings. A repository that came as an archive can, and so can a bare one inside a clone.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from activecli.adapter import Files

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


def program_setting(machine: Files, folder: Path, home: Path | None = None, *, fetches: bool = False) -> Path | None:
    """The file that names a program, for git in the real path `folder`. In doubt, the folder that is unclear.

    `home` is the CLI's home folder, and `fetches` whether the command talks to a remote.
    """
    pending, seen, home = [], set(), home or Path(machine.folder("home"))
    try:
        for parent in folder, *folder.parents:
            pending.append(parent)
            if _is_sound(machine, parent / ".git"):
                break
        while pending:
            for store, checkout in _stores(machine, pending.pop()):
                if (store, checkout) not in seen:
                    seen.add((store, checkout))
                    if len(seen) > _MOST_REPOSITORIES:
                        return folder
                    if found := _in_store(machine, store, checkout, home, fetches):
                        return found
                    pending += _submodules(machine, store, checkout)
    except (OSError, ValueError):
        return folder
    return None


def _is_sound(machine: Files, store: Path) -> bool:
    """Whether git is sure to take this for a repository, and so to look no further up."""
    parts = all(machine.isdir(store / name) and machine.can_execute(store / name) for name in ("objects", "refs"))
    if not parts or machine.islink(store / "HEAD") or machine.lexists(store / "commondir"):
        return False
    return re.match(rb"ref: refs/|[0-9a-f]{40}", _read(machine, store / "HEAD")) is not None


def _stores(machine: Files, folder: Path) -> Iterator[tuple[Path, Path]]:
    """The folders that git may take for a repository here, each with its checkout."""
    if machine.isdir(folder / ".git"):
        yield machine.resolve(folder / ".git"), machine.resolve(folder)
    elif machine.isfile(folder / ".git"):
        yield (
            machine.resolve(folder / _path(_read(machine, folder / ".git").removeprefix(b"gitdir: "))),
            machine.resolve(folder),
        )
    if machine.lexists(folder / "HEAD") and any(machine.lexists(folder / name) for name in ("objects", "commondir")):
        yield machine.resolve(folder), machine.resolve(folder)  # A bare one.


def _in_store(machine: Files, store: Path, checkout: Path, home: Path, fetches: bool) -> Path | None:
    common, seen = store / _path(_read(machine, store / "commondir")), set[str]()
    configs = common / "config", store / "config.worktree"
    found = [(name, config) for config in configs for name in _suspects(machine, config, store, checkout, home, seen)]
    fetches = fetches or any(name in _PARTIAL_CLONE for name, _ in found)
    for name, config in found:
        if name in _IN_READING or (fetches and name in _IN_FETCHING):
            return config
    return hook if machine.lexists(hook := common / "hooks" / _HOOK) else None


def _suspects(machine: Files, config: Path, store: Path, checkout: Path, home: Path, seen: set[str]) -> Iterator[str]:
    """The names of the settings in a file, and in those that it includes, whose values are not known to be harmless."""
    if (real := machine.realpath(config)) in seen:
        return
    seen.add(real)
    if len(seen) > _MOST_INCLUDES:
        raise ValueError("the settings include too many files")
    text = _read(machine, config).removeprefix(b"\xef\xbb\xbf")
    for spelled, padded in re.findall(_SETTING, text):
        name, value = spelled.lower().decode(), re.sub(rb'^"([^"\\]*)"$', rb"\1", padded.strip())
        path = _named_path(value, home)
        if name == "path" and path and b"customtransfer" not in text.lower():  # It is an include.
            yield from _suspects(machine, config.parent / path, store, checkout, home, seen)
            continue
        if name == "worktree" and path:
            harmless = not value.startswith(b"~") and machine.realpath(store / path) == machine.realpath(checkout)
        elif name == "hookspath" and path:
            harmless = not machine.lexists(checkout / path / _HOOK)
        else:
            harmless = name in _HARMLESS and re.fullmatch(_HARMLESS[name], value) is not None
        if not harmless:
            yield name


def _named_path(value: bytes, home: Path) -> Path | None:
    """The path in a setting's value, unless it has an escape, a comment or anything else that git would rewrite."""
    if not re.fullmatch(rb"(?:~/)?[\w./@+\x80-\xff-]+(?: [\w./@+\x80-\xff-]+)*", value):
        return None
    return home / _path(value[2:].lstrip(b"/")) if value.startswith(b"~/") else _path(value)


def _submodules(machine: Files, store: Path, checkout: Path) -> Iterator[Path]:
    """`git status` runs in each of these too, with that one's settings. Only the index lists them all."""
    for index in "index", *(name for name in machine.entries(store) if name.startswith("sharedindex.")):
        data = _read(machine, store / index)
        for count, entry in enumerate(re.finditer(b"(?=%s)" % _SUBMODULE, data) if _SUBMODULE in data else ()):
            if count > _MOST_REPOSITORIES or data[4:8] == b"\0\0\0\4":
                raise ValueError("the index lists too many submodules, or has a format that shortens their paths")
            for offset in 38, 40, 50, 52:  # The path follows either kind of hash, with or without more flags.
                name = _path(data[entry.start() + offset : entry.start() + 4096])
                if name.parts and machine.lexists(checkout / name / ".git"):
                    yield checkout / name


def _path(data: bytes) -> Path:
    return Path(os.fsdecode(data.partition(b"\0")[0].rstrip(b"\r\n")))


def _read(machine: Files, path: Path) -> bytes:
    """Raises `OSError` for a file that is too large to be checked."""
    return machine.read(path, _LARGEST) if machine.isfile(path) else b""
