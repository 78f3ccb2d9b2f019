"""A CLI's state in a sandbox: a folder for each project, one login for all, and the user's rules on top, read-only.

Under the state folder's `sandbox`:

- `projects/KEY/N` stands in for the CLI's Nth folder. An agent writes it, so nothing outside reads it but the warden.
- `projects/KEY/given` has the copies of settings, named for their content.
- `logins/KEY` has the login. It is never mounted: the warden copies it in and out.
- `written` marks each path that a sandbox was let write, and `runs` has a record of each sandbox that runs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from posixpath import basename, dirname, join, normpath

from activecli._checks import merge
from activecli._host.written import digest
from activecli._places.sandbox import folders, settings
from activecli._places.sandbox.folders import Folder
from activecli._places.sandbox.host import Host
from activecli._places.sandbox.tools import CREDENTIALS
from activecli._places.sandbox.view import Mount, View, upward, within
from activecli._providers.acp.gemini.settings import lookup, texts
from activecli.adapter import Json
from activecli.errors import PlaceError, UnsupportedError

_LARGEST = 1 << 28
_EMPTY = {".json": b"{}", ".toml": b""}
_GEMINI_SYSTEM = "/etc/gemini-cli/settings.json", "/etc/gemini-cli/policies"
_GOOGLE_LOGIN = {"security": {"auth": {"selectedType": "oauth-personal"}}}


class CliState:
    """It adds its mounts to a view, and leaves the rest to the warden."""

    def __init__(self, host: Host, view: View, name: str, environ: Mapping[str, str], root: str, project: str) -> None:
        self._host, self._files, self._view, self._name, self._environ = host, host.files, view, name, environ
        self._folders = folders.folders(name, environ)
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

    def mount(self, roots: Sequence[str], whole: Sequence[str], *, logging_in: bool = False) -> None:
        """`roots` are the working directory, its checkout and the main one. Files in `whole` keep their secrets."""
        self._whole, self._logging_in = whole, logging_in
        view, home = self._view, self._environ["HOME"]
        if not self._folders:
            view.add(Mount("state", self._files.realpath(home), join(self.folder, "0")))
            self.remarks.append(f"Your settings for {self._name} were not passed in. Name them in read=.")
        for number, folder in enumerate(self._folders):
            if basename(folder.path) != ".opencode" or self._files.isdir(folder.path):
                self._mount_folder(folder, join(self.folder, str(number)))
        named = (self._environ.get(variable, "") for variable in folders.FILE_VARIABLES)
        above = [
            join(up, name) for up in upward(dirname(roots[0])) for name in folders.ABOVE_PROJECT.get(self._name, ())
        ]
        above += (join(roots[2], name) for name in folders.IN_MAIN_CHECKOUT.get(self._name, ()))
        for path in *named, *above, *(join(home, name) for name in folders.IN_HOME.get(self._name, ())):
            if (route := view.safe(path)) and not view.shows(route.real):
                view.add_links(route)
                self._pass(path, route.real, is_settings=path.endswith((".json", ".jsonc")))
        if self._name == "claude":
            self._claude_record(roots)
        if self._name == "gemini" and (found := next(filter(self._files.exists, _GEMINI_SYSTEM), None)):
            if not view.shows("/etc"):
                self.remarks.append(f"Gemini CLI does not get {found} from this machine. Put it in the image.")
                return
            raise UnsupportedError(
                f"Gemini CLI obeys {found} only if root owns it, and in the sandbox nothing is root's. "
                "Use Container(image) with that file in the image.",
                provider=self._name,
            )

    def _mount_folder(self, folder: Folder, own: str) -> None:
        view, route = self._view, self._view.route(folder.path)
        view.add_links(route)
        view.add(Mount("state", route.real, own))
        self.logins += ((join(own, name), join(self.login, name), ()) for name in folder.logins)
        self.clear += [join(own, ".config.json"), join(own, ".env")]
        present = self._files.entries(route.real)
        profiles = [name for name in present if self._name == "codex" and name.endswith(".config.toml")]
        for name in *folder.settings, *profiles, *folder.passed, *folder.borrowed:
            path = join(route.real, name)
            if name in present and self._files.exists(path):
                self._pass(path, path, is_settings=name in (*folder.settings, *profiles))
            elif name in folder.settings[:1]:
                self._give(path, self._adjusted(name, {}) or _EMPTY[name[name.rindex(".") :]])
            elif name not in folder.borrowed:
                self.clear.append(join(own, name))

    def _pass(self, path: str, at: str, *, is_settings: bool) -> None:
        view = self._view
        if not (route := view.safe(path)):
            raise PlaceError(
                f"{path} leads to your home folder, or through a link that a confined agent could have made. "
                "Point it straight at what it stands for."
            )
        if within(route.real, *view.writable):
            view.add(Mount("read", route.real, route.real))
        if is_settings and self._files.isfile(route.real):
            found = settings.parse(at, self._files.read(route.real, _LARGEST))
            if found is not None and (changed := self._adjusted(at, found, route.real)):
                return self._give(at, changed)
        view.add(Mount("read", at, route.real))
        return self._look_into(route.real, at, 0 if basename(at) == "node_modules" else 2)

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

    def _adjusted(self, name: str, found: Json, source: str = "") -> bytes | None:
        """A file's new content, if it needs any."""
        removed = [] if source in self._whole else settings.remove_secrets(found)
        self._remark(source, removed)
        if self._name == "gemini" and basename(name) == "settings.json":
            for path in (*texts(found.get("policyPaths")), *texts(found.get("adminPolicyPaths"))):
                real = self._view.show(self._environ["HOME"] + path[1:] if path.startswith("~/") else path)
                self._look_into(real or "", real or "", 1 if real else 0)
            chosen = lookup(found, "security.auth.selectedType") or self._environ.get("GEMINI_API_KEY")
            if self._logging_in or (not chosen and self._files.exists(join(self.login, "oauth_creds.json"))):
                return settings.dump(name, merge(found, _GOOGLE_LOGIN))
        return settings.dump(name, found) if removed else None

    def _remark(self, source: str, removed: list[str]) -> None:
        if removed:
            self.remarks.append(
                f"These secrets of {source} were left out: {', '.join(removed)}. To pass them, name it in read=."
            )

    def _copy(self, name: str, data: bytes) -> str:
        if not self._files.exists(path := join(self.folder, "given", f"{digest(data)}-{basename(name)}")):
            self._host.put(path, data)
        return path

    def _give(self, at: str, data: bytes) -> None:
        self._view.add(Mount("read", at, self._copy(at, data)))

    def _claude_record(self, roots: Sequence[str]) -> None:
        """The CLI has to write this file, so the user's trust is put back at each start."""

        def read(path: str) -> Json:
            return settings.parse(path, self._files.read(path, _LARGEST)) or {}

        folder, account = self._folders[0].path, join(self.login, "account.json")
        if not self._files.exists(path := join(folder, ".config.json")):
            path = join(self._environ.get("CLAUDE_CONFIG_DIR") or self._environ["HOME"], ".claude.json")
        record = settings.claude_record(read(path), roots)
        if self._files.realpath(path) not in self._whole:
            self._remark(path, settings.remove_secrets(record))
        own = join(self.folder, "0", ".claude.json")
        self.copies.append((own, self._copy(own, settings.dump(own, record))))
        self.logins.append((own, account, settings.ACCOUNT_KEYS))
