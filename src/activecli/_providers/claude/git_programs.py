"""Whether a repository's own git settings can make a command that only reads, such as `git status`, run a program.

A clone has no such settings. A repository that came as an archive can, and so can a bare one inside a clone.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

_LARGEST = 1 << 28
_DEEPEST = 8  # Of submodules, and of included files.
_HOOK = "post-index-change"  # The one hook that a reading command runs.
# Names of settings, whatever their section. Some run only in a fetch, but a partial clone fetches what it lacks.
_NAMES = (
    *("fsmonitor", "hookspath", "worktree", "path", "clean", "smudge", "process", "textconv", "external", "driver"),
    *(r"\w{0,20}command", "program", "uploadpack", "helper", "askpass", "gitproxy", "vcs", "allow"),
    "standalonetransferagent",
)
_SETTING = rf"(?im)(?:^|\])[^\S\n]*+({'|'.join(_NAMES)})(?![\w-])[^\S\n]*+=?(.*)".encode()
_HARMLESS = {
    b"fsmonitor": rb"true|false",
    b"helper": rb"|cache|libsecret|manager|osxkeychain|store|wincred",
    b"clean": rb"git-lfs clean -- %f",
    b"smudge": rb"git-lfs smudge(?: --skip)? -- %f",
    b"process": rb"git-lfs filter-process(?: --skip)?",
}
# An index entry with the mode of a submodule: the owner and the size, a hash of either length, flags, then the path.
_SUBMODULE = rb"(?s)\x00\x00\xe0\x00(?=.{34}(?:\x00\x00|[\x20\x40\x60]\x00)?([^\x00]*))(?=.{46}([^\x00]*)|)"


def program_setting(folder: Path) -> Path | None:
    """The file that names a program, for the repository that git would find from `folder`."""
    for parent in (folder, *folder.parents):
        if os.path.lexists(parent / "HEAD") and (found := _in_store(parent, parent, _DEEPEST)):
            return found
        if os.path.lexists(parent / ".git") and (found := _in_checkout(parent, _DEEPEST)):
            return found
        if os.path.isfile(parent / ".git") or _is_store(parent / ".git"):  # Git passes over any other `.git`.
            return None
    return None


def _is_store(folder: Path) -> bool:
    head = _read(folder / "HEAD")
    is_head = re.fullmatch(rb"(?:ref: refs/\S+|[0-9a-f]{40,64})\s*", head) is not None
    return is_head and os.path.isdir(folder / "objects") and os.path.isdir(folder / "refs")


def _in_checkout(checkout: Path, depth: int) -> Path | None:
    store = checkout / ".git"
    if os.path.isfile(store):
        store = checkout / _path(_read(store).removeprefix(b"gitdir: "))
    return _in_store(store, checkout, depth) if depth else store


def _in_store(store: Path, checkout: Path, depth: int) -> Path | None:
    common = store / _path(_read(store / "commondir"))
    for config in common / "config", store / "config.worktree":
        if _names_program(config, store, checkout, set()):
            return config
    if os.path.lexists(hook := common / "hooks" / _HOOK):
        return hook
    return next(filter(None, (_in_checkout(inner, depth - 1) for inner in _submodules(store, checkout))), None)


def _names_program(config: Path, store: Path, checkout: Path, seen: set[str]) -> bool:
    if (real := os.path.realpath(config)) in seen or len(seen) > _DEEPEST:
        return len(seen) > _DEEPEST
    seen.add(real)
    text = _read(config).removeprefix(b"\xef\xbb\xbf")
    for spelled, padded in re.findall(_SETTING, text):
        name, value = spelled.lower(), padded.strip()
        path = _path(value) if re.fullmatch(rb"[\w./-]+", value) else None
        if name == b"path" and path and b"customtransfer" not in text.lower():  # It is an include.
            harmless = not _names_program(config.parent / path, store, checkout, seen)
        elif name == b"worktree" and path:
            harmless = os.path.realpath(store / path) == os.path.realpath(checkout)
        elif name == b"hookspath" and path:
            harmless = not os.path.lexists(checkout / path / _HOOK)
        else:
            harmless = name in _HARMLESS and re.fullmatch(_HARMLESS[name], value) is not None
        if not harmless:
            return True
    return False


def _submodules(store: Path, checkout: Path) -> Iterator[Path]:
    """The repositories that `git status` looks into."""
    for index in store / "index", *store.glob("sharedindex.*"):
        data = _read(index)
        names = {_path(name) for pair in re.findall(_SUBMODULE, data) for name in pair}
        if names and (data[4:8] == b"\0\0\0\4" or index.name != "index"):  # These do not spell out each path.
            names = {path.parent.relative_to(checkout) for path in checkout.glob("*/**/.git")}
        yield from (checkout / name for name in names if name.parts and os.path.lexists(checkout / name / ".git"))


def _path(data: bytes) -> Path:
    return Path(os.fsdecode(data.partition(b"\0")[0].rstrip(b"\r\n")))


def _read(path: Path) -> bytes:
    """Raises `OSError` for a file that is too large to be checked."""
    if not os.path.isfile(path):
        return b""
    if os.path.getsize(path) > _LARGEST:
        raise OSError(f"{path} is too large")
    return path.read_bytes()
