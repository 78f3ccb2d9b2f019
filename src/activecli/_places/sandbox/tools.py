"""The programs that a sandbox can run: the system's, the CLI, and the toolchains on `PATH`.

Of a toolchain it gets the parts that are named here, so a credential file beside them stays out.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from posixpath import basename, dirname, join

from activecli._places.sandbox.view import Mount, View, within

SYSTEM = "/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/sys/devices/system/cpu"

_PREFIX = "lib", "lib64", "libexec", "include", "share"
# A program in a `bin`, and what it needs beside that folder.
_PARTS = {
    "python3": (*_PREFIX, "pyvenv.cfg", "ssl"),
    "python": (*_PREFIX, "pyvenv.cfg", "ssl"),
    "node": _PREFIX,
    "ruby": _PREFIX,
    "rustc": _PREFIX,
    "gcc": _PREFIX,
    "clang": _PREFIX,
    "java": (*_PREFIX, "conf", "jmods", "release"),
    "mvn": ("boot", "lib"),
    "gradle": ("lib",),
    "go": ("pkg/tool", "pkg/include", "src", "lib", "go.env", "VERSION"),
    "brew": (*_PREFIX, "Cellar", "opt"),
    "volta": ("tools",),
}
# What a version manager, such as pyenv, rbenv, asdf or mise, needs beside its `shims`.
_OF_SHIMS = "bin", "libexec", "lib", "plugins", "versions", "installs", "version", "pyenv.d", "rbenv.d"
_OF_RUSTUP = "toolchains", "settings.toml"
CREDENTIALS = {".env", ".netrc", ".npmrc", ".pypirc", "credentials", "credentials.toml", "pip.conf"}


class Tools:
    def __init__(self, view: View, environ: Mapping[str, str]) -> None:
        self._view, self._files, self._environ = view, view.files, environ
        self._path = [one for one in dict.fromkeys(environ.get("PATH", "").split(":")) if one.startswith("/")]
        self._seen: set[str] = set()
        self._withheld: dict[str, list[str]] = {}
        """The packages of each Python that only the agent's word has brought in."""

    def find(self, name: str, *, trusted: bool = False) -> str | None:
        """A program on `PATH`. A `trusted` one is to run outside the sandbox, and no agent could have written it."""
        for folder in (*self._path, *(("/usr/bin", "/usr/local/bin") if trusted else ())):
            if self._files.is_program(path := join(folder, name)) and (not trusted or self.trusted(path)):
                return path
        return None

    def trusted(self, path: str) -> str | None:
        """The real path of a program, unless an agent could have changed it."""
        real = self._files.realpath(path)
        return real if self._files.is_program(real) and not self._view.is_tainted(real) and self._is_own(path) else None

    def _is_own(self, path: str) -> bool:
        return not self._view.planted(self._view.route(path))

    def show_system(self) -> None:
        for folder in SYSTEM:
            self._view.show(folder)

    def show_path(self) -> None:
        for folder in self._path:
            self._folder(folder)
            real = self._files.realpath(folder)
            if not within(real, *SYSTEM) and self._view.shows(real) and not self._view.is_tainted(real):
                for name, kind in self._files.entries(real).items():
                    if kind == "link":  # As pipx, uv and npm install programs.
                        self._installation(join(real, name))

    def show_launcher(self, words: Sequence[str], home: str) -> None:
        """The CLI, its interpreter, and the files that its launcher names."""
        program, *rest = words
        program = home + program[1:] if program.startswith("~/") else program
        if path := program if "/" in program else self.find(program):
            self.show_program(path)
        for word in rest:
            self._installation(word) if self._files.isfile(word) else self._view.show(word)

    def show_program(self, path: str) -> None:
        if self._files.isfile(join(dirname(dirname(path)), "pyvenv.cfg")):
            self._folder(dirname(path))
        if (real := self._installation(path)) and not self._view.is_tainted(real):
            with suppress(OSError):
                if first := re.match(rb"#!\s*(/\S+)", self._files.read(real, 256, cut=True)):
                    self._installation(first[1].decode(errors="surrogateescape"))

    def _installation(self, path: str) -> str | None:
        view = self._view
        if not self._files.isfile(path) or not (route := view.safe(path)):
            return None
        for step in *route.links, route.real:
            above, found, _ = step.partition("/node_modules/")
            if found:
                view.show(above + found)
            elif basename(dirname(step)) == "bin":
                self._folder(dirname(step))
        return view.show(path)

    def _folder(self, folder: str) -> None:
        view, files = self._view, self._files
        if folder in self._seen or not files.isdir(folder):
            return
        self._seen.add(folder)
        if not (route := view.safe(folder)):
            return
        real, prefix = route.real, dirname(route.real)
        was_shown = view.shows(real)
        view.show(folder)
        self._base_python(prefix)
        for packages in self._withheld.pop(prefix, ()):
            view.add(Mount("read", packages, packages))
        if was_shown:
            return
        names = files.entries(real)
        for name in CREDENTIALS.intersection(names):
            if names[name] == "file":
                view.add(Mount("hidden", join(real, name)))
        if basename(real) == "shims":
            parts: Sequence[str] = _OF_SHIMS
        elif basename(real) == ".bin" and basename(prefix) == "node_modules":
            parts = (".",)
        elif basename(real) != "bin" or prefix in view.homes:
            parts = ()
        elif basename(prefix) == ".local":  # Its `share` has the data of all the user's programs.
            parts = ("lib",)
        else:
            parts = [part for name in names.keys() & _PARTS.keys() for part in _PARTS[name]]
        for part in sorted(set(parts)):
            if files.exists(join(prefix, part)):
                view.show(posixpath.normpath(join(prefix, part)))
        if "rustup" in names:
            root = self._environ.get("RUSTUP_HOME") or join(dirname(prefix), ".rustup")
            for part in _OF_RUSTUP:
                view.show(join(root, part))

    def _base_python(self, prefix: str) -> None:
        """An agent can write a virtual environment, so one brings in only a true Python, without its packages."""
        files, view = self._files, self._view
        try:
            text = files.read(join(prefix, "pyvenv.cfg"), 1 << 16).decode(errors="surrogateescape")
        except OSError:
            return
        if not (named := re.search(r"(?m)^home\s*=\s*(/[^\0\n]*?)\s*$", text)) or not (route := view.safe(named[1])):
            return
        base = dirname(route.real)
        if not view.is_tainted(prefix):
            self._folder(named[1])
            return
        libraries = files.glob(base, "lib*/python3*/os.py", 4)
        if libraries and basename(route.real) == "bin" and not view.is_tainted(route.real):
            view.add_links(route)
            is_shared = base in view.homes or basename(base) == ".local"
            parts = files.glob(base, "lib/libpython*", 8) if is_shared else ["lib"]
            parts += *map(dirname, libraries), *files.glob(base, "include/python3*", 4)
            installed = (files.realpath(join(base, dirname(one), "site-packages")) for one in libraries)
            unseen = [one for one in dict.fromkeys(installed) if files.isdir(one) and not view.shows(one)]
            for part in *parts, *files.glob(base, "bin/python*", 16):
                view.show(join(base, part))
            for packages in filter(view.shows, unseen):
                view.add(Mount("hidden", packages))
                self._withheld.setdefault(base, []).append(packages)
