"""A sandbox of Codex's as a value: read from either syntax of its configuration, narrowed, and written as a profile."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import TypeAlias

import msgspec
from msgspec.structs import replace

from activecli._checks import merge
from activecli.adapter import Json, Setup, as_object

READ_ONLY, WORKSPACE, FULL_ACCESS = ":read-only", ":workspace", ":danger-full-access"
BY_MODE = {"read-only": READ_ONLY, "workspace-write": WORKSPACE, "danger-full-access": FULL_ACCESS}

_ROOTS = ":workspace_roots"
_MOST_ENTRIES = 200  # Narrowing compares each path with every other.
_DENIED = "deny", "none"
_Entries: TypeAlias = dict[tuple[str, str], str]
_READS_ALL: _Entries = {(":root", "."): "read"}
_BUILT_IN: dict[str | None, _Entries] = {
    READ_ONLY: _READS_ALL,
    WORKSPACE: {
        **_READS_ALL,
        **{(place, "."): "write" for place in (_ROOTS, ":slash_tmp", ":tmpdir")},
        **{(_ROOTS, name): "read" for name in (".git", ".codex", ".agents")},
    },
}


class Places(dict[str, str]):
    """The folder that each of `:workspace_roots`, `:tmpdir`, `~` and the like stands for."""

    def __init__(self, setup: Setup, environ: Mapping[str, str]) -> None:
        self._machine = setup.machine
        self.update({_ROOTS: setup.working_dir, ":root": "/", ":slash_tmp": "/tmp"})
        self.update({":tmpdir": environ.get("TMPDIR", ""), "~": environ.get("HOME") or setup.machine.folder("home")})

    def real(self, *parts: str) -> str:
        """The real path of what the parts name, from the working directory."""
        return self._machine.realpath(os.path.join(self[_ROOTS], *parts))


class Sandbox(msgspec.Struct, frozen=True):
    extends: str | None
    """A built-in profile, or one that only the managed requirements define."""
    entries: _Entries = {}
    """The access to each path, which is a place and a path below it."""
    network: Json = {}
    roots: tuple[str, ...] = ()
    """Folders that count as the project does."""
    scan_depth: int | None = None

    @property
    def is_known(self) -> bool:
        return self.extends is None or self.extends in _BUILT_IN

    def profile(self, *, held: bool) -> Json:
        """The table for `permissions`. A command that is `held` stays inside unless it asked to leave.

        Codex runs an approved command again outside the sandbox, unasked, if it fails inside. It also runs there what
        an allow rule covers. It does neither if the sandbox hides some path.
        """
        entries = {**self.entries, ("/.activecli-plan", "."): "deny"} if held else self.entries
        below: dict[str, Json] = {}
        for (place, path), access in entries.items():
            below.setdefault(place, {})[path] = access
        filesystem = {place: paths["."] if list(paths) == ["."] else paths for place, paths in below.items()}
        if self.scan_depth:
            filesystem["glob_scan_max_depth"] = self.scan_depth
        roots = dict.fromkeys(self.roots, True)
        table = {"extends": self.extends, "filesystem": filesystem, "network": self.network, "workspace_roots": roots}
        return {name: value for name, value in table.items() if value}

    def read_only(self) -> Sandbox:
        """What this one can read, with no writing and no network."""
        if not self.is_known:
            raise ValueError(f"the permission profile {self.extends!r} cannot be made read-only")
        entries = {key: "read" if access == "write" else access for key, access in self.entries.items()}
        return replace(self, extends=self.extends and READ_ONLY, entries=entries, network={})

    def can_write(self, path: str, places: Places) -> bool:
        return self._access(path, places) == "write"

    def can_read(self, path: str, places: Places) -> bool:
        return self._access(path, places) not in _DENIED

    def _access(self, path: str, places: Places) -> str:
        real = PurePath(places.real(path))
        covering = [(-1, False, "none")]
        for pattern, access in self._resolved(places):
            denies_many = access in _DENIED and any(mark in pattern for mark in "*?[")
            if denies_many and any(fnmatchcase(str(up), pattern.replace("**/", "*")) for up in (real, *real.parents)):
                return access
            if real.is_relative_to(pattern):  # The longest path decides, and between equals a denial, then a write.
                covering.append((len(pattern), access in _DENIED, access))
        return max(covering)[2]

    def within(self, other: Sandbox, places: Places) -> Sandbox:
        """This sandbox, less whatever `other` forbids. Nothing in `other` can widen it."""
        if not other.is_known:
            raise ValueError(f"there is no permission profile {other.extends!r}")
        if len(other.entries) > _MOST_ENTRIES:
            raise ValueError(f"the project's permission profile has more than {_MOST_ENTRIES} paths")
        roots = tuple(root for root in self.roots if root in other.roots)
        ours = replace(self if other.can_write(".", places) else self.read_only(), roots=roots)
        entries = dict(ours.entries)
        for key, access in ours._all().items():
            if access == "write" and not all(other.can_write(path, places) for path in ours._paths(key, places)):
                entries[key] = "read"
        for path, access in other._resolved(places):
            # Only where it takes writing away: below a path that is denied, it would open that again.
            if access == "read" and replace(ours, entries=entries).can_write(path, places):
                entries[path, "."] = "read"
        entries |= {key: access for key, access in other.entries.items() if access in _DENIED}
        # A list of domains is no part of what is carried over, so it closes the network.
        network = ours.network if other.network in ({"enabled": True}, ours.network) else {"enabled": False}
        narrowed = replace(ours, entries=entries, network=network)
        if other._reads_all():
            return narrowed
        if not self._reads_all() or any(access in _DENIED for access in self.entries.values()):
            raise ValueError("both your sandbox and the project's limit what may be read")
        project = places.real(".")
        inside = {
            key: access
            for key, access in narrowed._all().items()
            if any(PurePath(path).is_relative_to(project) for path in narrowed._paths(key, places))
        }
        readable = {key: "read" if access == "write" else access for key, access in other.entries.items()}
        return replace(narrowed, extends=None, entries=readable | (inside if ours.can_write(".", places) else {}))

    def _all(self) -> _Entries:
        return _BUILT_IN.get(self.extends, {}) | self.entries

    def _reads_all(self) -> bool:
        entries = self._all()
        return entries.get((":root", "."), entries.get(("/", "."))) in ("read", "write")

    def _paths(self, key: tuple[str, str], places: Places) -> Iterator[str]:
        place, below = key
        for folder in (places[_ROOTS], *self.roots) if place == _ROOTS else (places.get(place, place),):
            expanded = places["~"] + folder[1:] if folder.startswith("~") else folder
            if os.path.isabs(expanded):
                yield places.real(expanded, below)

    def _resolved(self, places: Places) -> Iterator[tuple[str, str]]:
        return ((path, access) for key, access in self._all().items() for path in self._paths(key, places))


def chosen(layers: Sequence[Json], but: str) -> tuple[str, str] | None:
    """The key and the value that choose a sandbox, from layers of configuration of which the first counts most."""
    for layer in layers:
        for key in "default_permissions", "sandbox_mode":
            if layer.get(key) not in (None, but):
                return key, str(layer[key])
    return None


def from_config(choice: tuple[str, str], config: Json, working_dir: str) -> Sandbox | None:
    """The sandbox that was `chosen`, or `None` for full access."""
    key, name = choice
    if key == "default_permissions":
        return _from_profile(name, as_object(config.get("permissions")))
    if name not in BY_MODE:
        raise ValueError(f"there is no sandbox_mode {name!r}")
    if name != "workspace-write":
        return _from_profile(BY_MODE[name], {})
    table = as_object(config.get("sandbox_workspace_write"))
    excluded = {":slash_tmp": table.get("exclude_slash_tmp"), ":tmpdir": table.get("exclude_tmpdir_env_var")}
    given = table.get("writable_roots")
    roots = map(str, given if isinstance(given, list) else ())
    return Sandbox(
        WORKSPACE,
        {(place, "."): "read" for place, is_excluded in excluded.items() if is_excluded},
        {"enabled": True} if table.get("network_access") is True else {},
        tuple(root if root.startswith("~") else os.path.join(working_dir, root) for root in roots),
    )


def _from_profile(name: str | None, profiles: Json) -> Sandbox | None:
    table: Json = {}
    left = dict(profiles)
    while name in left:
        own = as_object(left.pop(name))
        table, name = merge(own, table), None if own.get("extends") is None else str(own["extends"])
    if name == FULL_ACCESS:
        return None
    filesystem = dict(as_object(table.get("filesystem")))
    depth = filesystem.pop("glob_scan_max_depth", None)
    entries = {
        (place, path): str(access)
        for place, value in filesystem.items()
        for path, access in (value if isinstance(value, dict) else {".": value}).items()
    }
    if wrong := set(entries.values()) - {"read", "write", *_DENIED}:
        raise ValueError(f"a path cannot have the access {wrong.pop()!r}")
    roots = tuple(root for root, counts in as_object(table.get("workspace_roots")).items() if counts)
    return Sandbox(name, entries, as_object(table.get("network")), roots, depth)
