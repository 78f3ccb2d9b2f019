"""What a Claude Code process may load from its project, decided from the disk before it starts.

With `-p` the CLI asks no question about trust, and runs a project's hooks and servers. Its one switch for that,
`--setting-sources`, also drops the project's restrictions and notes, so those are handed back in other ways.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from activecli import _wire
from activecli._providers.claude import settings
from activecli._providers.claude.config import UserConfig, read_object, read_text
from activecli._providers.claude.notes import Notes
from activecli._providers.claude.options import MODE_FLAGS
from activecli._providers.claude.settings import SettingsFile
from activecli._providers.claude.watch import Watch
from activecli._providers.git_programs import program_setting
from activecli.adapter import Files, Json, LeftOut, Setup, as_object
from activecli.errors import ActiveCliError, UnsupportedError, WorkingDirError
from activecli.permissions import Permissions

# What the CLI loads from a `.claude` folder. Each can hold hooks, shell lines or permissions.
_DEFINITIONS = "agents", "commands", "output-styles", "routines", "scheduled_tasks.json", "skills", "workflows"
PLUGIN_KEYS = "enabledPlugins", "extraKnownMarketplaces"
_SOURCES = {"userSettings": "user", "projectSettings": "project", "localSettings": "local"}
_MANAGED = {"darwin": "/Library/Application Support/ClaudeCode", "win32": r"C:\Program Files\ClaudeCode"}
_MODES = {flag: mode for mode, flag in MODE_FLAGS.items()}
_WORKTREES = ".claude/worktrees"
_KEYS_SHOWN = 8
_KEY_PASSED_OVER = (
    "Claude Code uses your login, and does not get the inherited ANTHROPIC_API_KEY, which you have not approved in it. "
    "To pay with that key, pass it in the provider's env."
)


class Findings(msgspec.Struct):
    """What the adapter needs to know of the disk."""

    files: tuple[SettingsFile, ...] = ()
    """The settings that the CLI should have loaded."""
    checks_settings: bool = False
    folders: tuple[str, ...] = ()
    """The real paths under which the agent is in its project."""
    calls_hooks: bool = True
    overhears_hooks: bool = False
    """Whether the CLI reports every hook only for the library's sake: it tells in no other way why one ended a turn."""
    raw_mode: bool = False
    """Whether an unchecked argument names a mode."""
    watch: Watch | None = None
    """For an untrusted project."""
    notes: str = ""
    """The project's notes that are in the system prompt, which a subagent does not get."""
    remarks: tuple[str, ...] = ()
    """Harmless things to tell the user."""
    first_to_drop: str | None = None
    """For a rewind, the uuid of the user's message from which on all is to go."""
    error: ActiveCliError | None = None
    """Why no prompt may be sent. A preview does not raise it."""


def is_set(environ: Mapping[str, str], name: str) -> bool:
    return environ.get(name, "").strip().lower() in ("1", "true", "yes", "on")


def _managed_folder(machine: Files) -> Path:
    return Path(_MANAGED.get(machine.platform, "/etc/claude-code"))


class Project:
    """A working directory, with the settings files that bear on it."""

    def __init__(self, setup: Setup, environ: Mapping[str, str]) -> None:
        self.config = config = UserConfig(setup, environ)
        self.machine = machine = setup.machine
        self.trusted = config.trusts_folder() if setup.trust_project is None else setup.trust_project
        self.user = SettingsFile.read(machine, "userSettings", config.folder / "settings.json")
        places = [("projectSettings", config.working_dir, "settings.json")]
        for folder in dict.fromkeys([config.working_dir, config.root, config.main_root]):
            places.append(("localSettings", folder, "settings.local.json"))
        # In the home folder, `.claude` is the user's own.
        paths = ((source, folder / ".claude" / name) for source, folder, name in places if not self._is_users(folder))
        self.files = [file for source, path in paths if (file := SettingsFile.read(machine, source, path))]

    def left_out_settings(self, *, but: Sequence[str] = ()) -> Iterator[LeftOut]:
        user_mode = settings.default_mode(self.user.data) if self.user else None
        for file in self.files:
            keys = [key for key in settings.other_keys(file.data, user_mode) if key.partition(".")[0] not in but]
            if file.problem:
                yield LeftOut(f"{self._name(file.path)} ({file.problem})")
            elif keys:
                shown = [re.sub(r"[^\w.$-]", "?", key[:50]) for key in keys[:_KEYS_SHOWN]]
                listed = ", ".join(shown + ["more"] * (len(keys) > _KEYS_SHOWN))
                guards = file.has_guard_hooks or any(as_object(file.data.get("enabledPlugins")).values())
                yield LeftOut(f"{listed} in {self._name(file.path)}", guards)

    def has_managed_settings(self) -> bool:
        return self.machine.isdir(_managed_folder(self.machine))

    def server_files(self) -> dict[Path, Json]:
        """The CLI looks for `.mcp.json` in every parent, even above the repository."""
        folders = self.config.working_dir, *self.config.working_dir.parents
        paths = (folder / ".mcp.json" for folder in folders)
        present = (path for path in paths if self.machine.lexists(path) and not self.machine.isdir(path))
        read = {path: read_object(self.machine, path, settings.LARGEST) for path in present}
        return {path: content for path, content in read.items() if content != {"mcpServers": {}}}

    def left_out_servers(self) -> Iterator[LeftOut]:
        return (LeftOut(f"the MCP servers in {self._name(path)}") for path in self.server_files())

    def left_out_definitions(self) -> Iterator[LeftOut]:
        for folder in dict.fromkeys([*self.config.chain, *self.config.main_chain]):
            if self.machine.isdir(folder / ".claude") and not self._is_users(folder):
                present = (folder / ".claude" / name for name in _DEFINITIONS)
                yield from (LeftOut(self._name(path)) for path in present if self.machine.exists(path))

    def restrictions(self, files: Sequence[SettingsFile], *, worktree: bool = False) -> Json:
        """The restrictions in `files`, in the form in which they mean the same from `--settings`."""
        config, own = self.config, self.user.data if self.user else {}
        kept: Json = {}
        for file in files:
            mode = settings.default_mode(kept) or (None if file is self.user else settings.default_mode(own))
            some = settings.restrictions(file.data, mode)
            bases = [config.folder] if file is self.user else [config.working_dir, Path(file.path).parents[1]]
            for base in dict.fromkeys(bases):
                kept = settings.merged(kept, settings.anchored(some, base))
            if worktree and file is not self.user:  # Its name is not known yet.
                rules = {"permissions": some.get("permissions", {})}
                kept = settings.merged(kept, settings.anchored(rules, config.main_root, f"/{_WORKTREES}/**"))
        if as_object(kept.get("sandbox")).get("enabled") and not as_object(own.get("sandbox")).get("enabled"):
            kept["sandbox"]["autoAllowBashIfSandboxed"] = False  # Or turning the sandbox on would approve commands.
        return kept

    def _is_users(self, folder: Path) -> bool:
        return folder / ".claude" == self.config.folder or (
            folder == self.config.home and self.machine.resolve(folder / ".claude") == self.config.folder
        )

    def _name(self, path: str | Path) -> str:
        return str(path).removeprefix(os.path.join(self.config.working_dir, ""))


class Loading:
    """Changes the expanded `options` of a launch so that it loads no more than it may, and loses no restriction."""

    def __init__(
        self, project: Project, options: dict[str, Any], environ: Mapping[str, str], raw: Sequence[str], resumes: bool
    ) -> None:
        """`raw` has the arguments that the user gave unchecked."""
        self._resumes, self._machine = resumes, project.machine
        self._project, self._config, self._options = project, project.config, options
        self._raw_flags = {argument.partition("=")[0] for argument in raw}
        self._worktree = bool(options.get("worktree") or self._raw_flags & {"--worktree", "-w"})
        self._sources = set(() if options.get("restricted") else options.get("setting_sources", _SOURCES.values()))
        if named := re.findall(r"(?:^|\0)--setting-sources[=\0]([^\0]*)", "\0".join(raw)):
            self._sources = {name.strip() for name in named[-1].split(",")}
        self._wants_notes = "project" in self._sources and not (
            options.get("bare")
            or options.get("safe_mode")
            or any(is_set(environ, f"CLAUDE_CODE_{name}") for name in ("SIMPLE", "SAFE_MODE", "DISABLE_CLAUDE_MDS"))
        )
        self.env: dict[str, str | None] = {}
        self.left_out: list[LeftOut] = []
        self.notices: list[str] = []
        self._has_hooks = False
        self.own_mode: Permissions | None = None
        """The mode in which the CLI starts if the command names none."""
        self.findings = Findings(folders=(str(self._config.working_dir), str(self._config.main_root / _WORKTREES)))
        self.findings.raw_mode = "--permission-mode" in self._raw_flags
        self._check_added_folders()
        if not project.trusted:
            self._keep_out()
        elif any(settings.rules(file.data, "allow") for file in project.files if file.source == "projectSettings"):
            self._warn_of_ignored_rules()
        self._carry_restrictions()
        if named := re.findall(r"(?:^|\0)--permission-mode[=\0]([^\0]*)", "\0".join(raw)):
            self.own_mode = _MODES.get(named[-1])
        if "--dangerously-skip-permissions" in self._raw_flags:
            self.own_mode = Permissions.BYPASS

    def pass_over_key(self) -> None:
        self.env["ANTHROPIC_API_KEY"] = None
        self.findings.remarks += (_KEY_PASSED_OVER,)

    def overhear_hooks(self) -> None:
        """Have the CLI report each hook, if any may run."""
        is_asked = self._options.get("include_hook_events") or "--include-hook-events" in self._raw_flags
        if (self._has_hooks or self._options.get("plugin_dirs")) and not is_asked:
            self._options["include_hook_events"] = self.findings.overhears_hooks = True

    def _check_added_folders(self) -> None:
        for name in self._options.get("add_dirs", ()):
            path = self._config.working_dir / re.sub(r"^~(?=/|$)", lambda _: str(self._config.home), name)
            if not self._machine.isdir(path):  # The CLI would go on without it.
                self.findings.error = WorkingDirError(f"add_dirs names {path}, which is not a folder.")

    def _warn_of_ignored_rules(self) -> None:
        if "project" in self._sources and not self._config.trusts_folder():
            self.notices.append(
                "Claude Code ignores the allow rules in .claude/settings.json until you trust this folder in it. "
                "Run `claude` here once, or pass allow= or allowed_tools."
            )

    def _keep_out(self) -> None:
        project, config = self._project, self._config
        files = list(filter(None, [project.user, *project.files]))
        excluded = [item for file in files for item in _wire.as_texts(file.data.get("claudeMdExcludes"))]
        denied = [rule for file in files for rule in settings.rules(file.data, "deny", "ask")]
        denied += [*settings.rules(self._given()[1], "deny", "ask"), *self._options.get("disallowed_tools", ())]
        notes = Notes(config, excluded, _wire.as_texts(denied))
        folders = [*reversed(config.working_dir.parents), config.working_dir]
        escaping = [path for folder in folders for path in notes.escaping(folder)] if self._wants_notes else []
        if self._sources & {"project", "local"}:
            self.left_out += project.left_out_settings()
            self.left_out += () if self._options.get("strict_mcp_config") else project.left_out_servers()
            self.left_out += project.left_out_definitions()
            self.left_out += (LeftOut(f"{path}, which is a link out of the project") for path in escaping)
        # A worktree has the settings of its own commit, and a session that is resumed returns to its worktree.
        unseen = self._worktree or (self._resumes and self._machine.isdir(config.main_root / _WORKTREES))
        # A sandbox that the project turns on would approve every command by itself.
        sandbox = project.restrictions(project.files).get("sandbox", {}).get("enabled")
        apart = bool(self._sources & {"project", "local"}) and bool(self.left_out or unseen or sandbox)
        if apart:
            if "--setting-sources" in self._raw_flags:
                self.findings.error = _raw_flag("--setting-sources", "setting_sources")
            if "local" in self._sources and not self._options.get("strict_mcp_config"):
                self._keep_local_servers()
            self._sources &= {"user"}
            self._options["setting_sources"] = tuple(self._sources)
            if self._wants_notes:
                self._keep_notes(notes, folders, by_cli=not (escaping or unseen))
        if config.in_repository and program_setting(self._machine, config.working_dir, config.home):
            # An old CLI would run the repository's filters in its opening `git status`, before it can be refused.
            self.env["CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS"] = "1"
        loaded = bool(self._sources & {"project", "local"})
        self.findings.watch = Watch(config, notes, cli_loads=loaded, tells_notes=self._wants_notes and apart)

    def _keep_local_servers(self) -> None:
        """The user's own servers for this project belong to the source `local`, though they are not in the project."""
        if servers := self._config.local_servers():
            self._options["mcp_config"] = ({"mcpServers": servers}, *self._options.get("mcp_config", ()))

    def _keep_notes(self, notes: Notes, folders: list[Path], *, by_cli: bool) -> None:
        """The CLI loads most of the working directory's notes as an added folder. The rest go in the system prompt.

        A parent cannot be added, as the agent could then work there. An added folder's plugins would load too.
        """
        options, folder = self._options, self._config.working_dir
        plugins = any(key in file.data for file in self._project.files for key in PLUGIN_KEYS)
        if by_cli and not plugins and not options.get("add_dirs") and "--add-dir" not in self._raw_flags:
            notes.loaded_as_added_folder(folder)
            options["add_dirs"] = (str(folder),)
            self.env["CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD"] = "1"
        if self._config.home in folders:  # The CLI loads the user's own notes by itself.
            notes.loaded_as_users(self._config.folder)
        if text := notes.tell(folders):
            own = options.get("append_system_prompt")
            if name := options.get("append_system_prompt_file"):  # The CLI appends only one file.
                if (own := read_text(self._machine, folder / name, sys.maxsize)) is None:
                    return  # The CLI says what is wrong with it.
                del options["append_system_prompt_file"]
            options["append_system_prompt"] = "\n\n".join(filter(None, [own, text]))
            self.findings.notes = text

    def _given(self) -> tuple[SettingsFile | None, Json]:
        """The `settings` option, and its content in a form that means the same in any file."""
        given, folder = self._options.get("settings"), self._config.working_dir
        if isinstance(given, Mapping):
            data = settings.anchored(_wire.loads(_wire.dumps(given)), folder)
            return SettingsFile(settings.GIVEN, "the settings option", data), data
        file = (
            SettingsFile.read(self._machine, settings.GIVEN, Path(os.path.normpath(folder / given))) if given else None
        )
        return file, settings.anchored(file.data, Path(file.path).parent) if file else {}

    def _carry_restrictions(self) -> None:
        project, findings = self._project, self.findings
        everything = list(filter(None, [project.user, *project.files]))
        loaded = [file for file in everything if _SOURCES[file.source] in self._sources]
        dropped = [file for file in everything if file not in loaded]
        for file in dropped:
            if file.hides_restriction:
                findings.error = settings.lost(file, file.problem)
        worktree = self._worktree or self._machine.isdir(self._config.main_root / _WORKTREES)
        kept = project.restrictions(dropped, worktree=worktree)
        option, (given, data) = self._options.get("settings"), self._given()
        if kept and "--settings" in self._raw_flags:
            findings.error = _raw_flag("--settings", "settings")
        layers = *(file.data for file in loaded), kept, data
        managed = read_object(self._machine, _managed_folder(self._machine) / "managed-settings.json", settings.LARGEST)
        modes = filter(None, map(settings.default_mode, (managed, *reversed(layers))))
        self.own_mode = _MODES.get(str(next(modes, None)))
        sandboxes = [as_object(one.get("sandbox")) for one in layers]
        is_on = [sandbox["enabled"] for sandbox in sandboxes if "enabled" in sandbox][-1:] == [True]
        if is_on and "--settings" not in self._raw_flags and not any("failIfUnavailable" in one for one in sandboxes):
            # Otherwise a sandbox that cannot start, now or at the first command, is turned off.
            kept = settings.merged(kept, {"sandbox": {"failIfUnavailable": True}})
        if given and given.problem:
            findings.error = UnsupportedError(f"Claude Code would ignore {given.path}: {given.problem}.")
        elif (kept or isinstance(option, Mapping)) and (given or option is None):  # The CLI refuses a missing file.
            self._options["settings"] = settings.merged(kept, data)
            given = (given or SettingsFile(settings.GIVEN, "the restrictions in your settings files", {}))._replace(
                data=data
            )
        # Rules that travel in `--settings` are checked under the name of the file that they came from.
        carried = [
            file._replace(source=settings.CARRIED, data=project.restrictions([file]))
            for file in dropped
            if settings.restrictions(file.data)
        ]
        if self._worktree:  # The files that the CLI loads there are of another commit.
            loaded = [file if file is project.user else file._replace(source="") for file in loaded]
        findings.files = *loaded, *carried, *filter(None, [given])
        self._has_hooks = any(one.get("hooks") or one.get("enabledPlugins") for one in (*layers, managed))
        findings.checks_settings = bool(
            findings.files or "--settings" in self._raw_flags or project.has_managed_settings()
        )


def _raw_flag(flag: str, option: str) -> UnsupportedError:
    return UnsupportedError(
        f"The library needs {flag} to hold this project to its restrictions, and a raw argument would replace it. "
        f"Pass it as the option {option}."
    )
