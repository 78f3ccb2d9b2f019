"""What a CLI reads as it starts. A process that was started ahead of need will do only while this is unchanged."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import PurePath

from activecli import _wire
from activecli._command import placed
from activecli._command.state import CommandState
from activecli._files import Files
from activecli._footprint import Record
from activecli._host import discovery
from activecli._host.machine import LOCAL
from activecli.provider import Provider

_NOTES = "AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md"
_GENERATED = {"node_modules", "__pycache__"}
_NOT_SETTINGS = {
    *_GENERATED,
    ".git",
    "worktrees",
    "cache",
    "data",
    "store",
}  # Plugins keep state in the last three.
_MOST_IN_A_FOLDER = 1000
_LARGEST_RECORD = 1 << 26


def digest(state: CommandState, provider: Provider) -> bytes:
    """Of the CLI's program, variables, settings and login, and the project's settings, notes and branch. It blocks."""
    facts: list[object] = []
    machines = [] if placed.is_remote(state.options.place) else [LOCAL]  # A confined CLI gets a copy of what is here.
    for machine in dict.fromkeys([state.machine(provider), *machines]):
        with machine.at_a_glance(folder := machine.expanded(state.options.working_dir)):
            environ = machine.environment(provider)
            if machine is LOCAL:
                program = discovery.find_executable(provider, environ.get("PATH"))
                facts += sorted(environ.items()), program and _version_of(machine.stat(program))
            facts += _facts(machine, provider, {**environ, "HOME": machine.home(environ)}, machine.realpath(folder))
    return hashlib.sha256(ascii(facts).encode()).digest()


def _facts(files: Files, provider: Provider, environ: Mapping[str, str], folder: str) -> Iterator[object]:
    for path in dict.fromkeys(_paths(files, provider, environ, folder)):
        if files.isdir(path):
            yield from islice(_inside(files, path), _MOST_IN_A_FOLDER)
        else:
            with suppress(OSError, ValueError):  # By content, as a CLI may write the same again at each start.
                if content := files.read(path, cut=True):
                    yield path, hashlib.sha256(content).digest()
    if record := provider.footprint.record(files, environ):
        yield _decisions(files, record, folder)
    if provider.footprint.lists_project:
        yield from islice(_listing(files, folder), _MOST_IN_A_FOLDER)


def _paths(files: Files, provider: Provider, environ: Mapping[str, str], folder: str) -> Iterator[str]:
    footprint, join = provider.footprint, os.path.join
    own_folders = footprint.folders(environ)
    for own in own_folders:
        for name in (*own.settings, *own.passed, *own.logins):
            found = sorted(files.glob(own.path, name, _MOST_IN_A_FOLDER)) if "*" in name else [name]
            yield from (join(own.path, one) for one in found)
    yield from (*footprint.managed, *footprint.root_owned)
    yield from (join(environ["HOME"], name) for name in footprint.in_home)
    named = [environ.get(name) for name in (*footprint.file_variables, *footprint.settings_variables)]
    for value in (*named, *map(provider.options.get, footprint.path_options)):
        for given in value if isinstance(value, tuple) else [value]:
            if isinstance(given, str) and given and not files.isdir(path := join(folder, given)):
                yield path
    # The CLI's own folders change all the time, and one may have the name of a project's, as `~/.claude` does.
    busy = {files.realpath(own.path) for own in own_folders} | {join(environ["HOME"], n) for n in footprint.protected}
    names = *_NOTES, f"{provider.name.upper()}.md", ".git/HEAD", *footprint.protected, *footprint.above_project
    for above in (PurePath(folder), *PurePath(folder).parents):
        yield from (path for name in names if (path := join(above, name)) not in busy)


def _inside(files: Files, folder: str, depth: int = 5) -> Iterator[object]:
    """The files of a tree, those near its top first."""
    inner = []
    for name in sorted(files.entries(folder).keys() - _NOT_SETTINGS):
        status = files.stat(path := os.path.join(folder, name))
        if status is not None and stat.S_ISDIR(status.st_mode):
            inner.append(path)
        else:
            yield path, _version_of(status)
    for path in inner if depth else ():
        yield from _inside(files, path, depth - 1)


def _listing(files: Files, top: str) -> Iterator[str]:
    """The names in a project that are not hidden, level by level."""
    folders = [top]
    for folder in folders:
        for name, kind in sorted(files.entries(folder).items()):
            if not name.startswith(".") and name not in _GENERATED:
                yield (path := os.path.join(folder, name))
                folders += [path] if kind == "folder" else []


def _version_of(status: os.stat_result | None) -> object:
    return status and (status.st_size, status.st_mtime, status.st_ino)


def _decisions(files: Files, record: Record, folder: str) -> object:
    """The CLI also keeps counters in its record, and adds empty entries, which change nothing for another process."""
    try:
        whole = _wire.as_object(_wire.loads(files.read(record.source, _LARGEST_RECORD) or b"{}"))
    except OSError:
        return None
    return _said({**record.trim(whole, [folder]), **{key: whole.get(key) for key in record.login_keys}})


def _said(value: object) -> object:
    if not isinstance(value, dict):
        return value
    return [(key, said) for key in sorted(value) if (said := _said(value[key]))]
