"""What counts as part of a protected path: its links' targets, git's hooks and includes, and empty submodules."""

from __future__ import annotations

import os

from activecli._places.sandbox.warden import paths, placeholders
from activecli._places.sandbox.warden.paths import Spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_SWITCHES = "true", "false", "yes", "no", "on", "off", "1", "0"
_MOST_INCLUDES = 10


def reached_from(spec: Spec, path: str) -> Iterator[str]:
    """Real paths in the project, with each link on the way to one. They need not exist."""
    is_git = os.path.basename(path) == ".git"
    for named in (path, *(_of_git(spec, path) if is_git else _links_in(path, f"{path}/hooks"))):
        for one in _route(named):
            if one.startswith(spec["project"] + "/") and one not in spec["spared"]:
                yield one


def store_of(path: str) -> str:
    """Where a `.git` keeps its index."""
    if (pointer := paths.read(path, 1 << 16)) is None:
        return path
    return os.path.join(os.path.dirname(path), _text(pointer).removeprefix("gitdir:").strip())


def _of_git(spec: Spec, path: str) -> Iterator[str]:
    checkout, store = os.path.dirname(path), store_of(path)
    common = os.path.join(store, _text(paths.read(f"{store}/commondir", 1 << 16)).strip())
    yield from (store, common, *_links_in(f"{common}/hooks"))
    for config in *spec["git_configs"], f"{common}/config", f"{store}/config.worktree":
        yield from _of_config(config, checkout, spec["git_home"], _MOST_INCLUDES)
    for _, name, value in _settings(f"{checkout}/.gitmodules"):
        if name == "path" and placeholders.is_empty(os.path.join(checkout, value)):
            yield os.path.join(checkout, value)


def _of_config(config: str, checkout: str, home: str, depth: int) -> Iterator[str]:
    yield config
    for section, name, value in _settings(config):
        value = home + value[1:] if value.startswith("~/") else value
        if section.startswith("include") and name == "path" and depth:
            yield from _of_config(os.path.join(os.path.dirname(config), value), checkout, home, depth - 1)
        elif section == "core" and name == "fsmonitor" and value.lower() not in _SWITCHES:
            yield from (os.path.join(checkout, one) for one in (value, *value.split()[:1]))
        elif section == "core" and name == "hookspath":
            yield (hooks := os.path.join(checkout, value).rstrip("/"))
            yield from _links_in(hooks)
            if hooks.endswith("/.husky/_"):  # Its hooks run the scripts in the folder above.
                yield os.path.dirname(hooks)


def _settings(path: str) -> Iterator[tuple[str, str, str]]:
    """The section, name and value of each, whatever the condition of its section."""
    section = ""
    for line in map(str.strip, _text(paths.read(os.path.realpath(path))).splitlines()):
        if line.startswith("["):
            section, _, line = line[1:].partition("]")
        name, _, rest = line.partition("=")
        value = ""
        for number, part in enumerate(rest.split('"')):
            bare = part if number % 2 else part.partition("#")[0].partition(";")[0]
            value += bare
            if bare != part:
                break
        if value := value.strip():
            yield section.strip().lower(), name.strip().lower(), value


def _text(data: bytes | None) -> str:
    return os.fsdecode(data or b"").replace("\0", "")


def _links_in(*folders: str) -> Iterator[str]:
    inner = (f"{folder}/{name}" for folder in folders for name in paths.entries(folder))
    return filter(os.path.islink, inner)


def _route(path: str) -> Iterator[str]:
    real, pending, links = "/", path.split("/")[::-1], 0
    while pending and links <= 40:
        above, real = real, os.path.normpath(os.path.join(real, pending.pop()))
        if (target := paths.target(real)) is not None:
            yield real
            real, links = "/" if target.startswith("/") else above, links + 1
            pending += target.split("/")[::-1]
    yield real
