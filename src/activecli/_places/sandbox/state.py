"""A CLI's state in a sandbox: a folder for each project, one login for all, and the user's rules on top, read-only.

Under the state folder's `sandbox`:

- `projects/KEY/N` stands in for the CLI's Nth folder. An agent writes it, so nothing outside reads it but the warden.
- `projects/KEY/given` has the copies of settings, named for their content.
- `logins/KEY` has the login. It is never mounted: the warden copies it in and out.
- `written` marks each path that a sandbox was let write, and `runs` has a record of each sandbox that runs.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from posixpath import basename, dirname, join, normpath

from activecli._checks import merge
from activecli._footprint import Folder, Record
from activecli._host.written import digest
from activecli._places.sandbox import hooks, inherited, settings
from activecli._places.sandbox.host import Host
from activecli._places.sandbox.plain import Plain
from activecli._places.sandbox.secrets import Secrets
from activecli._places.sandbox.tools import CREDENTIALS
from activecli._places.sandbox.view import Mount, View, upward, within
from activecli.adapter import Json, as_object
from activecli.errors import PlaceError, UnsupportedError
from activecli.provider import Provider

_LARGEST = 1 << 28
_FORMATS = ".json", ".jsonc", ".toml"
_NOTES = ".md", ".markdown", ".mdc", ".txt"
_IMPORT = r"(?s)```.*?```|`[^`\n]*`|(?<!\S)@((?:\\ |[^\s#])+)"
_DEEPEST_IMPORT = 5
_CURE = "name the file in read=, and the agent can read all of it"


class CliState:
    """It adds its mounts to a view, and leaves the rest to the warden."""

    def __init__(
        self, host: Host, view: View, provider: Provider, environ: Mapping[str, str], root: str, project: str
    ) -> None:
        self._host, self._files, self._view, self._environ = host, host.files, view, environ
        self._provider, self._footprint, name = provider, provider.footprint, provider.name
        self._folders = self._footprint.folders(environ)
        whose = self._folders[0].path if self._folders else environ["HOME"]
        self.folder = join(root, "projects", digest(name, whose, project))
        self.login = join(root, "logins", digest(name, whose))
        self.clear: list[str] = []
        """What an agent may have left under a name that is the user's."""
        self.copies: list[tuple[str, str]] = []
        """Each file that starts afresh, and its source."""
        self.logins: list[tuple[str, str, tuple[str, ...]]] = []
        """Each file with a login, its shared twin, and the keys that are shared, if not all are."""
        self.remarks: list[str] = []
        self.needs: list[hooks.Need] = []

    def mount(self, roots: Sequence[str], whole: Sequence[str], *, logging_in: bool = False) -> None:
        """`roots` are the working directory, its checkout and the main one. Files in `whole` keep their secrets."""
        self._whole, self._logging_in = whole, logging_in
        view, home, footprint = self._view, self._environ["HOME"], self._footprint
        if not self._folders:
            view.add(Mount("state", self._files.realpath(home), join(self.folder, "0")))
            self.remarks.append(f"Your settings for {self._provider.name} were not passed in. Name them in read=.")
        for number, folder in enumerate(self._folders):
            if not folder.optional or self._files.isdir(folder.path):
                self._mount_folder(folder, join(self.folder, str(number)))
        for variable in *footprint.file_variables, *inherited.CERTIFICATES:
            self._pass_if_unseen(self._environ.get(variable, ""), is_settings=False)
        for path in filter(None, map(self._environ.get, footprint.settings_variables)):
            self._pass_named(path)
        paths = [join(up, name) for up in upward(dirname(roots[0])) for name in footprint.above_project]
        paths += (join(roots[2], name) for name in footprint.in_main_checkout)
        for path in *paths, *(join(home, name) for name in footprint.in_home):
            self._pass_if_unseen(path, is_settings=path.endswith(_FORMATS))
        if record := footprint.record(self._files, self._environ):
            self._record(record, roots)
        self._check_root_owned()
        if self._folders:
            of_project = (join(root, name) for root in dict.fromkeys(roots[:2]) for name in footprint.protected)
            for path in *footprint.managed, *of_project:
                self._note_hooks(path)

    def _note_hooks(self, folder: str) -> None:
        """For a folder of settings that the sandbox sees as it is."""
        names = *self._folders[0].settings, "managed*.json", "managed*.toml", "requirements.toml"
        for name in _matching(names, self._files.entries(folder) if self._files.isdir(folder) else {}):
            with suppress(OSError, ValueError):
                found = settings.parse(name, self._files.read(path := join(folder, name)))
                self.needs += hooks.needs(self._files, self._environ, path, found)

    def _check_root_owned(self) -> None:
        if not (found := next(filter(self._files.exists, self._footprint.root_owned), None)):
            return
        name = self._provider.name
        if self._view.shows("/etc"):
            raise UnsupportedError(
                f"{name} obeys {found} only if root owns it, and in the sandbox nothing is root's. "
                "Use Container(image) with that file in the image.",
                provider=name,
            )
        self.remarks.append(f"{name} does not get {found} from this machine. Put it in the image.")

    def _mount_folder(self, folder: Folder, own: str) -> None:
        view, route = self._view, self._view.route(folder.path)
        view.add_links(route)
        view.add(Mount("state", route.real, own))
        self.logins += ((join(own, name), join(self.login, name), ()) for name in folder.logins)
        self.clear += (join(own, name) for name in (*folder.cleared, ".env"))
        present = self._files.entries(route.real)
        of_settings = dict.fromkeys(
            [*(one for one in folder.settings if "*" not in one), *_matching(folder.settings, present)]
        )
        for name in *of_settings, *folder.passed, *folder.borrowed:
            path = join(route.real, name)
            if name in present and self._files.exists(path):
                self._pass(path, path, is_settings=name in of_settings)
            elif name in folder.settings[:1]:
                self._give(path, settings.dump(name, self._for_login(path, {})))
            elif name not in folder.borrowed:
                self.clear.append(join(own, name))

    def _pass_named(self, path: str) -> None:
        """A file of settings, or a folder, of which the sandbox gets each entry in an empty one."""
        view = self._view
        if not (self._files.isdir(path) and (route := view.safe(path))) or view.shows(route.real):
            return self._pass_if_unseen(path, is_settings=True)
        view.add_links(route)
        view.add(Mount("empty", route.real))
        present = self._files.entries(route.real)
        of_settings = _matching([name for folder in self._folders for name in folder.settings], present)
        for name in present:
            if name not in CREDENTIALS and self._files.exists(entry := join(route.real, name)):
                self._pass(entry, entry, is_settings=name in of_settings)
        return None

    def _pass_if_unseen(self, path: str, *, is_settings: bool) -> None:
        if (route := self._view.safe(path)) and not self._view.shows(route.real):
            self._view.add_links(route)
            self._pass(path, route.real, is_settings=is_settings)

    def _pass(self, path: str, at: str, *, is_settings: bool) -> None:
        view = self._view
        if not (route := view.safe(path)):
            raise PlaceError(
                f"{path} leads to your home folder, or through a link that a confined agent could have made. "
                "Point it straight at what it stands for."
            )
        if within(route.real, *view.writable):
            view.add(Mount("read", route.real, route.real))
        if is_settings and self._files.isfile(route.real) and (data := self._settings(at, route.real)) is not None:
            return self._give(at, data)
        view.add(Mount("read", at, route.real))
        self._pass_imports(at, _DEEPEST_IMPORT)
        return self._look_into(route.real, at, 0 if basename(at) == "node_modules" else 2)

    def _pass_imports(self, notes: str, depth: int) -> None:
        """The user's notes bring in other files with `@path`. Notes that an agent could have written bring in none."""
        view, files = self._view, self._files
        if not (depth and notes.endswith(_NOTES) and files.isfile(notes)):
            return
        if view.is_tainted(real := files.realpath(notes)):
            return
        text = files.read(real, cut=True).decode(errors="replace").replace("\0", "")
        names = [self._expanded(one.replace("\\ ", " ")) for one in re.findall(_IMPORT, text) if one]
        for path in dict.fromkeys(normpath(join(dirname(one), name)) for one in (notes, real) for name in names):
            if not (route := view.safe(path)) or not files.isfile(path) or route.real in self._whole:
                continue
            if not route.real.endswith(_NOTES):
                if not view.shows(route.real):
                    self.remarks.append(f"{notes} imports {path}, which is no note. To pass it, {_CURE}.")
                continue
            is_new = not view.shows(route.real)
            view.show(path)
            if is_new:
                self._pass_imports(path, depth - 1)

    def _expanded(self, path: str) -> str:
        return self._environ["HOME"] + path[1:] if path.startswith("~/") else path

    def _look_into(self, real: str, at: str, depth: int) -> None:
        """Rules are often links into a repository of dotfiles."""
        for name, kind in self._files.entries(real).items() if depth else ():
            if kind == "link":
                if target := self._view.show(join(real, name)):
                    there = normpath(join(at, self._files.readlink(join(real, name))))
                    if not self._files.lexists(there) and not self._view.shows(there):  # Its folder is a link too.
                        self._view.add(Mount("read", there, target))
            elif kind == "folder":
                self._look_into(join(real, name), join(at, name), depth - 1)
            elif name in CREDENTIALS:
                self._view.add(Mount("hidden", join(at, name)))

    def _settings(self, at: str, source: str) -> bytes | None:
        """What the sandbox gets of a settings file, or `None` for the file itself."""
        try:
            found = settings.parse(at, self._files.read(source, _LARGEST))
        except ValueError as error:
            if source in self._whole:
                return None
            raise PlaceError(
                f"{source} {error}, so its rules cannot be told from its secrets. Repair it, or {_CURE}."
            ) from None
        for path in self._footprint.named_paths(found):
            if real := self._view.show(self._expanded(path)):
                self._look_into(real, real, 1)
        self.needs += hooks.needs(self._files, self._environ, source, found)
        added = self._for_login(at, found)
        if source in self._whole and not added:
            return None
        self._remove_secrets(found, source)
        return settings.dump(at, merge(found, added))

    def _for_login(self, at: str, found: Json) -> Json:
        if not self._folders or basename(at) not in self._folders[0].settings[:1]:
            return {}
        if self._logging_in or any(self._files.exists(join(self.login, one)) for one in self._folders[0].logins[:1]):
            return self._footprint.login_settings(found, self._environ, logging_in=self._logging_in)
        return {}

    def _remove_secrets(self, found: Json, source: str) -> None:
        @cache
        def own() -> list[str]:
            added = {name: str(value) for name, value in as_object(found.get("env")).items()}
            return inherited.own_variables(self._provider, self._files, {**self._environ, **added})

        if source in self._whole:
            return
        plain = Plain(self._files.exists)
        of_model = self._footprint.model_settings
        secrets = Secrets(plain, of_model, lambda name, value: inherited.is_among(name, value, own(), plain))
        secrets.remove(found)
        if secrets.needed and not self._logging_in:
            raise PlaceError(
                f"In {source}, a hook that can block needs what may be a secret: {', '.join(secrets.needed)}. "
                f"Without it, the hook might let everything pass. Take it out of the file, or {_CURE}."
            )
        if secrets.removed:
            self.remarks.append(
                f"What may be a secret was left out of {source}: {', '.join(secrets.removed)}. To pass it, {_CURE}."
            )

    def _copy(self, name: str, data: bytes) -> str:
        if not self._files.exists(path := join(self.folder, "given", f"{digest(data)}-{basename(name)}")):
            self._host.put(path, data)
        return path

    def _give(self, at: str, data: bytes) -> None:
        self._view.add(Mount("read", at, self._copy(at, data)))

    def _record(self, record: Record, roots: Sequence[str]) -> None:
        """The CLI has to write this file, so the user's trust is put back at each start."""
        source, found = self._files.realpath(record.source), {}
        try:
            found = settings.parse(record.name, self._files.read(source, _LARGEST))
        except ValueError as error:
            self.remarks.append(f"{source} {error}, so the agent has none of its trust and servers. Repair it.")
        self._remove_secrets(found := record.trim(found, roots), source)
        own = join(self.folder, "0", record.name)
        self.copies.append((own, self._copy(own, settings.dump(own, found))))
        if record.login_keys:
            self.logins.append((own, join(self.login, "account.json"), record.login_keys))


def _matching(patterns: Sequence[str], names: Mapping[str, object]) -> list[str]:
    return [name for name in names if any(fnmatchcase(name, one) if "*" in one else name == one for one in patterns)]
