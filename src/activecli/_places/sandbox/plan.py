"""What one sandbox is made of. It is worked out afresh for each start, and only through the host's `Files`."""

from __future__ import annotations

from collections.abc import Mapping
from posixpath import dirname, join
from typing import Any

from activecli._host.discovery import launcher
from activecli._places.sandbox.host import Host
from activecli._places.sandbox.repository import repository
from activecli._places.sandbox.state import CliState
from activecli._places.sandbox.tools import Tools
from activecli._places.sandbox.view import Mount, View, upward, within
from activecli._providers import footprints
from activecli.errors import PlaceError, WorkingDirError
from activecli.places import Sandbox
from activecli.provider import Provider

_STAND_IN = 1000
"""Root's uid and gid inside. Without capabilities, uid 0 could not make the user namespace of Codex's own sandbox."""


def state_folder(host: Host, environ: Mapping[str, str]) -> str:
    """A CLI with a home folder of its own, such as a script's, has its sandbox's state there."""
    base = environ.get("XDG_STATE_HOME") or join(environ["HOME"], ".local/state")
    return host.files.realpath(join(host.environ.get("ACTIVECLI_STATE_DIR") or join(base, "activecli"), "sandbox"))


def _git_configs(environ: Mapping[str, str], home: str) -> list[str]:
    """The files that the user's git reads in every repository."""
    base = environ.get("XDG_CONFIG_HOME") or join(home, ".config")
    named = environ.get("GIT_CONFIG_SYSTEM", ""), environ.get("GIT_CONFIG_GLOBAL", "")
    usual = "/etc/gitconfig", join(base, "git/config"), join(home, ".gitconfig")
    return [path for path in (*usual, *named) if path.startswith("/")]


class Plan:
    """`environ` is the CLI's, with `HOME`. Making one raises if the sandbox would not hold."""

    _tools = Tools

    def __init__(
        self,
        place: Sandbox,
        provider: Provider,
        working_dir: str,
        host: Host,
        environ: Mapping[str, str],
        *,
        logging_in: bool = False,
    ) -> None:
        files, self.host, self._home, self._working_dir = host.files, host, environ["HOME"], working_dir
        if not files.isdir(working_dir):
            raise WorkingDirError(f"The working directory {working_dir} does not exist.")
        self.root = state_folder(host, environ)
        homes = self._home, host.environ.get("HOME", ""), files.folder("account")
        view = self.view = View(files, homes, join(self.root, "written"))
        footprint = self._footprint = provider.footprint
        of_clis = dict.fromkeys(one.path for cli in footprints.of_all(footprint) for one in cli.folders(environ))
        view.private += self.root, *map(files.realpath, of_clis)
        written = {"The working directory": [working_dir], "write=": list(map(self._absolute, place.write))}
        view.writable += (files.realpath(path) for paths in written.values() for path in paths)
        self.project = view.writable[0]

        self.tools = tools = self._tools(view, environ)
        tools.show_system()
        for path in "/tmp", "/var/tmp", environ.get("TMPDIR", ""), self._home, *view.homes:
            route = view.route(path)
            if path.startswith("/") and route.real != "/" and files.isdir(path) and not view.planted(route):
                view.add_links(route)
                view.add(Mount("empty", route.real))
        for what, paths in written.items():
            for path in paths:
                self._grant(what, path, writes=True)
        self._settled: list[str] = []
        for folder in filter(None, host.installed):
            self._keep_unwritten(files.realpath(folder))
        read = [self._grant("read=", self._absolute(path), writes=False) for path in place.read]
        self._repository = found = repository(view, self.project)
        self.state = CliState(host, view, provider, environ, self.root, found.key)
        for folder in filter(None, (found.root, found.store)):
            view.show(folder)
        if (
            found.store is None
            and files.lexists(join(found.root, ".git"))
            and not files.isdir(join(found.root, ".git"))
        ):
            self.state.remarks.append(f"Git may not work for the agent: name the store of {found.root}/.git in read=.")
        if found.store and found.store not in view.writable and within(found.store, *view.writable[1:]):
            view.add(Mount("read", found.store, found.store))
        self.state.mount((self.project, found.root, found.main), read, logging_in=logging_in)
        tools.show_path()
        tools.show_launcher(launcher(provider), self._home)
        for path in *read, join(self._home, ".config/git/ignore"), *(["/etc/resolv.conf"] if logging_in else []):
            view.show(path)  # One that the state's folder has since covered.
        own = footprint.needs_gitignore(list(upward(self.project)), environ)
        self._need_gitignore = [one for one in own if one.startswith("/") and view.shows(one)]
        if view.shows(self.root) and files.exists(self.root):
            view.add(Mount("hidden", self.root))
        for path in view.writable:
            if not within(path, dirname(self.root)) and not files.lexists(view.mark(path)):
                host.put(view.mark(path), b"")

    def _keep_unwritten(self, folder: str) -> None:
        """Make a folder of this program's own read-only, unless `write=` names it. Its parents cannot be moved."""
        view = self.view
        above = [one for one in view.writable if within(folder, one)]
        if not above or folder in above or within(folder, *self._settled) or not view.files.isdir(folder):
            if folder in view.writable[1:]:
                self._settled.append(folder)
            return
        for parent in upward(dirname(folder)):
            if within(parent, *above):
                view.add(Mount("write", parent, parent))
        view.add(Mount("read", folder, folder))
        self._settled.append(folder)

    def _absolute(self, path: str) -> str:
        return self._home + path[1:] if path == "~" or path.startswith("~/") else join(self._working_dir, path)

    def _grant(self, what: str, path: str, *, writes: bool) -> str:
        view, route = self.view, self.view.route(path)
        if not view.files.exists(path):
            raise PlaceError(f"{what} names {path}, which does not exist. Create it, or leave it out.")
        if view.holds_home(route.real):
            raise PlaceError(
                f"{what} {path} is or holds your home folder, which the agent never sees whole. Name one inside it."
            )
        if (link := view.planted(route)) and not (view.shows(route.real) and within(route.real, self.project)):
            raise PlaceError(
                f"{what} {path} leads through the link {link}, which a confined agent could have made. "
                f"If you mean {route.real}, name that."
            )
        held = next((one for one in view.private if within(one, route.real)), None)
        if writes and (held := held or (self.root if within(route.real, self.root) else None)):
            raise PlaceError(
                f"{what} {path} would let the agent write {held}, whose content is trusted outside. "
                "Name a narrower folder, or keep that one elsewhere."
            )
        view.add_links(route)
        if writes or not view.shows(route.real):
            view.add(Mount("write" if writes else "read", route.real, route.real))
        return route.real

    def python(self) -> str:
        """The Python of the warden and the supervisor, which is shown to the sandbox."""
        tools, own = self.tools, self.host.python
        tools.show_program(own)
        bases = [self.host.base_python] if self.host.base_python else []
        for path in *bases, own, "/usr/bin/python3", "/usr/local/bin/python3":
            if path and (found := tools.trusted(path)):
                tools.show_program(found)
                return found
        raise PlaceError("This machine needs a Python 3 that the agent cannot write. Install your system's `python3`.")

    def _runner(self) -> dict[str, Any]:
        if not (bwrap := self.tools.find("bwrap", trusted=True)):
            raise PlaceError(
                "The sandbox needs bubblewrap, and `bwrap` is not on PATH. "
                "Install it with `apt install bubblewrap` or `dnf install bubblewrap`."
            )
        return {"bwrap": bwrap}

    def spec(self) -> dict[str, Any]:
        """For the warden."""
        state, is_top = self.state, self._repository.root == self.project
        names = sorted(footprints.protected(self._footprint))
        return {
            **self._runner(),
            "mounts": list(map(tuple, self.view.mounts())),
            "project": self.project,
            "protected": names,
            # Below the top of a checkout, a `.git` would cut the CLIs off from the repository's settings.
            "reserved": [name for name in names if name != ".git" or is_top],
            "spared": self.view.writable[1:],
            "git": join(self._repository.root, ".git"),
            "git_home": (home := self.host.environ.get("HOME") or self._home),
            "git_configs": _git_configs(self.host.environ, home),
            "need_gitignore": self._need_gitignore,
            "runs": join(self.root, "runs"),
            "own": state.folder,
            "clear": state.clear,
            "copies": state.copies,
            "logins": state.logins,
            "stand_in": _STAND_IN,
            "home": self._home,
        }
