"""What is read from the disk before Codex starts: whom the user trusts, and what an untrusted project holds.

Codex itself leaves out the `.codex` folders that the user has not trusted. This module finds what to tell the user of
that, what must apply all the same, and what Codex would run unasked.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from activecli import _wire
from activecli._checks import merge
from activecli._providers.codex import git
from activecli._providers.git_programs import program_setting
from activecli._providers.project import in_main_checkout, repository_root
from activecli.adapter import Json, Launch, LeftOut, PrivateFile, Setup, as_int, as_object, as_text
from activecli.errors import UnsupportedError

KEY_VARIABLE = "CODEX_API_KEY"
NO_LOGIN = "no login"
"""What a first process has learned, if Codex turned out to have no stored login."""
_SYSTEM = Path("/etc/codex")
_NOTES = "AGENTS.override.md", "AGENTS.md"
# Codex's launcher looks up `node` and its libraries in these, and Codex `git`, before any mode applies.
_SEARCH_PATHS = "PATH", "LD_LIBRARY_PATH"
_NOTES_LIMIT = 32_768
_GUARDS = rb"PreToolUse|PermissionRequest|\\u"  # An escape could spell either.
# The adapter applies these where they restrict. A value that loosens is in `_LOOSENS`.
_RESTRICTIONS = {"sandbox_mode", "approval_policy"}
_LOOSENS = "danger-full-access", "workspace-write", "on-request"


class Findings(msgspec.Struct, kw_only=True):
    """What the adapter needs to know of the disk."""

    home: str = ""
    """`CODEX_HOME`."""
    uses_key: bool = False
    """Whether to log in with `CODEX_API_KEY`."""
    trust_keys: tuple[str, ...] = ()
    """The entries of `projects` that can speak for the working directory. The first that exists decides."""
    own_rules: dict[str, bytes] = {}
    """The user's and the system's files of rules, by path."""
    project_rules: dict[str, dict[str, bytes]] = {}
    """Those of each `.codex` folder of the project."""
    unreadable: dict[str, str] = {}
    """Why the `config.toml` of a `.codex` folder may not be TOML."""
    notes: str | None = None
    """The project's `AGENTS.md`, if the adapter must pass it on in Codex's place."""
    has_hooks: bool = False
    """Whether there is a `hooks.json`."""
    git_is_safe: bool = True
    path: tuple[str, ...] = ()
    """The folders of `PATH` that lie in the project."""


def trust_level(projects: object, keys: Sequence[str]) -> str | None:
    levels = (as_text(as_object(as_object(projects).get(key)).get("trust_level")) for key in keys)
    return next(filter(None, levels), None)


def trust_setting(setup: Setup) -> str:
    """Trust for this process alone. Codex reads each folder up to the repository's root, and judges each apart."""
    given, real = Path(setup.working_dir), setup.machine.resolve(setup.working_dir)
    paths = dict.fromkeys((given, *given.parents, real, *real.parents))
    level = "trusted" if setup.trust_project else "untrusted"
    keys = (_wire.dumps(str(path)).decode() for path in paths)
    return "projects={" + ",".join(f'{key}={{trust_level="{level}"}}' for key in keys) + "}"


class Project:
    """One look at a working directory. The user's configuration is parsed only if something depends on it."""

    def __init__(self, setup: Setup, environ: Mapping[str, str], config: Json) -> None:
        self._machine = machine = setup.machine
        self._folder = machine.resolve(setup.working_dir)
        self._trust, self._environ, self._given = setup.trust_project, environ, config
        self.home = machine.resolve(self._folder / (environ.get("CODEX_HOME") or Path(machine.home(environ), ".codex")))
        self._sources = [self._read_own(path) for path in (_SYSTEM / "config.toml", self.home / "config.toml")]
        self._sources.append(self._read_own(_SYSTEM / "managed_config.toml"))
        self._config: Json | None = None
        self._repository = repository_root(machine, setup.working_dir)
        self._folders = self._from_root()

    def setting(self, name: str) -> Any:
        """A top-level value of the user's configuration."""
        if name not in self._given and not any(name.encode() in source for source in self._sources):
            return None
        if self._config is None:
            system, user, managed = map(_parse_own, self._sources)
            self._config = merge(merge(merge(system, user), _wire.loads(_wire.dumps(self._given))), managed)
        return self._config.get(name)

    def has_settings(self) -> bool:
        return any(self._dot_folders())

    def launch(self, args: Sequence[str | PrivateFile] = ()) -> Launch:
        """`args`, and after them whatever keeps the code of an untrusted project from running."""
        more: list[str] = []
        env: dict[str, str] = {}
        left_out: list[LeftOut] = []
        findings = Findings(
            home=str(self.home),
            trust_keys=self._keys(self._folder),
            has_hooks=self._machine.exists(self.home / "hooks.json"),
        )
        with suppress(OSError):  # Codex reports what it cannot read.
            findings.own_rules = self._rules(_SYSTEM) | self._rules(self.home)
        if b"prefix_rules" in (managed := self._read_own(_SYSTEM / "requirements.toml")):
            findings.own_rules[str(_SYSTEM / "requirements.toml")] = managed
        for dot in self._dot_folders():
            left_out += self._look_into(dot, findings)
        path = self._environ.get("PATH", "").split(os.pathsep)
        findings.path = tuple(entry for entry in path if Path(entry).is_relative_to(self._folders[0]))
        for name in _SEARCH_PATHS:
            entries = self._environ[name].split(os.pathsep) if self._environ.get(name) else []
            relative = [entry for entry in entries if not os.path.isabs(entry)]
            if relative and not self._trusts(self._folder):
                env[name] = os.pathsep.join(filter(os.path.isabs, entries)) or (os.defpath if name == "PATH" else "")
                held = (self._folder / at / one for at in relative for one in self._machine.entries(self._folder / at))
                if any(map(self._machine.is_program, held)):
                    left_out.append(LeftOut(f"the programs that relative folders in {name} lead to"))
        if program_setting(self._machine, self._folder) and not self._trusts(self._folder):
            variables, setting = git.disabled(self._environ)
            env |= variables
            more += "-c", setting
            findings.git_is_safe = False
            left_out.append(LeftOut("the programs that its git configuration names"))
        left_out += self._look_at_notes(findings)
        return Launch([*args, *more], env, tuple(left_out), findings=findings)

    def _from_root(self) -> list[Path]:
        """The folders whose settings and notes Codex reads: from the project's root to the working directory."""
        upward, markers = [self._folder, *self._folder.parents], self.setting("project_root_markers")
        names = list(map(str, markers)) if isinstance(markers, list) else [".git"]
        root = next((up for up in upward if any(self._machine.exists(up / name) for name in names)), None)
        return upward[upward.index(root or self._folder) :: -1]

    def _dot_folders(self) -> Iterator[Path]:
        dots = (folder / ".codex" for folder in self._folders)
        return (dot for dot in dots if self._machine.isdir(dot) and self._machine.realpath(dot) != str(self.home))

    def _keys(self, folder: Path) -> tuple[str, ...]:
        main = [in_main_checkout(self._machine, self._repository)] if self._repository else []
        return tuple(map(str, (folder, self._folders[0], *main)))

    def _level(self, folder: Path) -> str | None:
        if self._trust is not None:
            return "trusted" if self._trust else "untrusted"
        return trust_level(self.setting("projects"), self._keys(folder))

    def _trusts(self, folder: Path) -> bool:
        return self._level(folder) == "trusted"

    def _look_into(self, dot: Path, findings: Findings) -> list[LeftOut]:
        trusted, name = self._trusts(dot.parent), os.path.relpath(dot, self._folder)
        findings.has_hooks |= self._machine.exists(dot / "hooks.json")
        try:
            # Codex reads this file even of an untrusted project, and would wait for ever on a pipe.
            source = self._machine.read(dot / "config.toml")
            rules = findings.project_rules[str(dot)] = self._rules(dot)
        except OSError as error:
            if trusted:
                return []
            raise UnsupportedError(f"The restrictions in {dot} cannot be read, and so not applied: {error}") from None
        if trusted:
            return []
        config: Json = {}
        try:
            config = _parse(source)
        except (ValueError, RecursionError) as error:
            findings.unreadable[str(dot)] = str(error)
        try:
            hooks = self._machine.read(dot / "hooks.json")
        except OSError:
            hooks = b"PreToolUse"  # Nobody can tell what it holds.
        parts = []
        if hooks:
            parts.append(LeftOut(f"the hooks in {name}/hooks.json", guards=bool(re.search(_GUARDS, hooks))))
        # Codex reads a newer TOML than Python does.
        unread = str(dot) in findings.unreadable
        if config.pop("hooks", None) or (unread and b"hooks" in source):
            parts.append(LeftOut(f"the hooks in {name}/config.toml", guards=bool(re.search(_GUARDS, source))))
        if config.pop("mcp_servers", None):
            parts.append(LeftOut(f"the MCP servers in {name}/config.toml"))
        if config.pop("plugins", None):  # A plugin can bring hooks.
            parts.append(LeftOut(f"the plugins in {name}/config.toml", guards=True))
        if unread or any(key not in _RESTRICTIONS or value in _LOOSENS for key, value in config.items()):
            parts.append(LeftOut(f"the settings in {name}/config.toml that do not restrict"))
        if any(_allows(text) for text in rules.values()):
            parts.append(LeftOut(f"the allow rules in {name}/rules"))
        if self._machine.isdir(dot / "agents"):
            parts.append(LeftOut(f"the agents in {name}/agents"))
        return parts

    def _look_at_notes(self, findings: Findings) -> list[LeftOut]:
        """Codex drops the notes of a project that is marked as untrusted, and follows a link out of any other."""
        fallbacks = self.setting("project_doc_fallback_filenames")
        names = *_NOTES, *(map(str, fallbacks) if isinstance(fallbacks, list) else ())
        found = (next((at / name for name in names if self._machine.isfile(at / name)), None) for at in self._folders)
        notes = [note for note in found if note]
        # Codex's sandbox makes an empty `.git` in /tmp while a command runs, and Codex takes that for a root.
        root = self._folders[0]
        is_real = self._machine.isfile(root / ".git") or self._machine.exists(root / ".git" / "HEAD")
        within = {note: root if is_real else note.parent for note in notes}
        outside = [note for note in notes if not self._machine.resolve(note).is_relative_to(within[note])]
        marked = self._trust is False or "projects" in self._given or b"untrusted" in b"".join(self._sources)
        if not notes or not (outside or marked):
            return []
        level = self._level(self._folder)
        if level == "trusted" or not (outside or level):
            return []
        limit = as_int(self.setting("project_doc_max_bytes"))
        room, texts = _NOTES_LIMIT if limit is None else limit, []
        for note in notes:
            if note not in outside and room > 0:
                with suppress(OSError):
                    texts.append(self._machine.read(note, room, cut=True))
                    room -= len(texts[-1])
        findings.notes = "\n\n".join(text.decode("utf-8-sig", "replace") for text in texts)
        return [LeftOut(f"{os.path.relpath(note, self._folder)}, a link out of the project") for note in outside]

    def _read_own(self, path: Path) -> bytes:
        try:
            return self._machine.read(path, 1 << 26)
        except OSError:
            return b""  # Codex reports it.

    def _rules(self, folder: Path) -> dict[str, bytes]:
        """The files of rules that Codex would load from a folder of configuration. It passes over links."""
        found, room, rules = {}, 1 << 23, folder / "rules"
        for name, kind in self._machine.entries(rules, strict=self._machine.isdir(rules)).items():
            if name.endswith(".rules") and kind == "file":
                found[str(rules / name)] = source = self._machine.read(rules / name, room)
                room -= len(source)
        return found


def _parse(source: bytes) -> Json:
    import tomllib

    return tomllib.loads(source.decode("utf-8-sig"))


def _parse_own(source: bytes) -> Json:
    """The user's configuration. Codex reads a newer TOML than Python does, so in need each table is read apart."""
    with suppress(ValueError):
        return _parse(source) if source else {}
    config: Json = {}
    for table in re.split(rb"(?m)^(?=\[)", source):
        with suppress(ValueError):
            config = merge(config, _parse(table))
    return config


def _allows(source: bytes) -> bool:
    from activecli._providers.codex.rules import Rules

    rules = Rules.parse({"": source})
    return bool(rules.unread) or any(rule.decision == "allow" for rule in rules.rules)
