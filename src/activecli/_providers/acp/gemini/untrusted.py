"""What becomes of a project that is not trusted: what is left out, and the notes and restrictions that are kept.

Gemini CLI drops all of such a project, save the keys in its `.env`. The library does the opposite with both.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from stat import S_ISREG

from msgspec.structs import replace

from activecli._providers.acp.gemini import policy
from activecli._providers.acp.gemini.rules import EDITORS, NOT_PLAN, SHELL, Rule, Rules
from activecli._providers.acp.gemini.settings import Settings, read_text, texts
from activecli._providers.jsonc import lookup
from activecli._providers.project import repository_root
from activecli.adapter import LeftOut, as_object

_SETTINGS = ".gemini/settings.json"
_FOLDERS = {".gemini/agents": "subagents", ".gemini/skills": "skills", ".agents/skills": "skills"}
_GUARDS = "BeforeTool", "BeforeToolSelection"
_KEPT = {
    "$schema",
    "ui",
    "context.fileName",
    "mcp.excluded",
    "tools.exclude",
    "tools.confirmationRequired",
    "tools.core",
}
# The CLI takes these from the `.env` of any folder. They choose the account that pays, and that sees the prompts.
_ACCOUNT = "GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"
_READERS = "glob", "grep_search", "list_directory", "read_file", "read_many_files"
_BUILT_IN = SHELL, *EDITORS, *_READERS, "activate_skill", "google_web_search", "invoke_agent", "web_fetch"
_MOST_RULES = 1000
_MOST_FOLDERS = 50_000
_MOST_NOTES = 1 << 20  # Characters.
_IMPORT_DEPTH = 5
_CODE_OR_IMPORT = r"(?s)(`{1,9}+)(?:.*?\1|.*)|(?<!\S)@([A-Za-z./]\S{0,4096})"


class Untrusted:
    """One look at the working directory."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._machine, self._folder = settings, settings.machine, settings.folder
        self._own = settings.read_project()
        self._dotenv = self._find_dotenv()
        self._in_home = self._folder == settings.home
        self.notices: list[str] = []

    def blanked(self) -> list[str]:
        """The variables to set to nothing, so that the CLI does not take them from the project's `.env`."""
        text = read_text(self._machine, self._dotenv) if self._dotenv else ""
        named = (name for name in _ACCOUNT if name in text and re.search(rf"\b{name}\s*[=:]", text))
        return [name for name in named if name not in self._settings.environ]

    def left_out(self) -> Iterator[LeftOut]:
        hooks = as_object(self._own.get("hooks"))
        if any(hooks.values()):
            yield LeftOut(f"the hooks in {_SETTINGS}", guards=any(map(hooks.get, _GUARDS)))
        if self._own.get("mcpServers"):
            yield LeftOut(f"the MCP servers in {_SETTINGS}")
        names = {
            f"{key}.{inner}" if inner else key
            for key, value in self._own.items()
            if key not in ("hooks", "mcpServers", *_KEPT)
            for inner in (value if isinstance(value, dict) else [""])
        }
        if names - _KEPT:
            yield LeftOut(f"the other settings in {_SETTINGS}")
        yield from (LeftOut(f"the {_FOLDERS.get(name, 'variables')} in {name}") for name in self._extras())
        if self._dotenv and (blanked := self.blanked()):
            yield LeftOut(f"{', '.join(blanked)} in {os.path.relpath(self._dotenv, self._folder)}")

    def rules(self) -> Rules:
        """The project's own rules. Whoever applies them must let none allow anything."""

        def lost(file: Path, why: str) -> None:
            self.notices.append(f"Not all rules in {file} apply: {why}.")

        setting = partial(lookup, self._own)
        rules = policy.settings_rules(lambda name: None if name == "tools.core" else setting(name))
        if isinstance(core := setting("tools.core"), list):
            rules += _core_rules(texts(core))
        named = [*texts(setting("adminPolicyPaths")), *texts(setting("policyPaths"))]
        paths = [] if self._in_home else [self._folder / text for text in (".gemini/policies", *named[:100])]
        for path in dict.fromkeys(paths):
            if self._is_inside(path):
                rules += islice(policy.read_rules(self._machine, path, lost), _MOST_RULES)
        if wants_sandbox(setting("tools.sandbox")) or setting("security.toolSandboxing") is True:
            self.notices.append(
                f"{_SETTINGS} wants commands to run in a sandbox, which Gemini CLI cannot be told in a folder that "
                "is not trusted. So the agent runs no command."
            )
            rules.insert(0, Rule(tool_name=SHELL, decision="deny", priority=999))
        rules = [replace(rule, tool_annotations=None) if _is_odd(rule) else rule for rule in rules]
        return Rules(policy.by_priority(rules)[:_MOST_RULES], foreign=True)

    def notes(self) -> str:
        """The `GEMINI.md` files from the repository's root down to the working directory, with their imports."""
        names, root, room = self._note_names(), self._root(), _MOST_NOTES
        seen: set[Path] = set()

        def read(path: Path, depth: int) -> str | None:
            nonlocal room
            real = self._machine.resolve(path) if "\0" not in str(path) else None
            if real is None or real in seen or not (status := self._machine.stat(real)) or not S_ISREG(status.st_mode):
                return None
            seen.add(real)
            if not real.is_relative_to(root):
                self.notices.append(f"Left out of the project's notes: {path}, which leads outside the project.")
                return None
            if status.st_size > room:
                self.notices.append(f"Left out of the project's notes: {path}, which would take them past 1 MiB.")
                return None
            text = read_text(self._machine, real).removeprefix("\ufeff")
            room -= len(text)

            def imported(match: re.Match[str]) -> str:
                inner = read(path.parent / match[2], depth + 1) if match[2] and depth < _IMPORT_DEPTH else None
                return match[0] if inner is None else inner

            return re.sub(_CODE_OR_IMPORT, imported, text)

        folders = [folder for folder in (self._folder, *self._folder.parents) if folder.is_relative_to(root)]
        paths = [folder / name for folder in reversed(folders) for name in names]
        return "\n\n".join(
            f"--- Context from: {path} ---\n{text}\n--- End of Context from: {path} ---"
            for path in paths
            if (text := (read(path, 0) or "").strip())
        )

    def would_load(self) -> str | None:
        """Something of the project's, other than its notes, that the CLI would load if it trusted the folder."""
        if found := _SETTINGS if self._own else next(self._extras(), None):
            return found
        for folder in self._folder.parents:
            if folder != self._settings.home and self._machine.lexists(folder / ".gemini" / ".env"):
                return str(folder / ".gemini" / ".env")
        if self._dotenv and not self._machine.isdir(self._dotenv):
            return str(self._dotenv)
        root, names = self._root(), self._note_names()
        # The CLI lets a note import from anywhere under the nearest `.git`.
        nearest = self._nearest_with(".git") or root
        reaches_home = nearest != self._folder and self._settings.home.is_relative_to(nearest)
        above = [(str(path), names) for path in self._folder.parents if path.is_relative_to(root)]
        for count, (folder_name, files) in enumerate(chain(above, self._machine.walk(self._folder, skip=".git"))):
            if count > _MOST_FOLDERS:
                return "notes from more folders than can be checked"
            for path in (Path(folder_name, name) for name in names if name in files):
                if reaches_home:
                    return f"whatever {path} imports from your home folder"
                if self._machine.exists(path) and not (self._machine.isfile(path) and self._is_inside(path)):
                    return f"{path}, which is no file of the project"
        return None

    def _extras(self) -> Iterator[str]:
        if not self._in_home:
            yield from (name for name in (*_FOLDERS, ".gemini/.env") if self._holds_something(self._folder / name))

    def _holds_something(self, path: Path) -> bool:
        try:
            return bool(self._machine.entries(path, strict=True))
        except OSError:
            return self._machine.exists(path)

    def _nearest_with(self, name: str) -> Path | None:
        return next((up for up in (self._folder, *self._folder.parents) if self._machine.exists(up / name)), None)

    def _find_dotenv(self) -> Path | None:
        """The `.env` that the CLI reads, unless it is the user's own."""
        if self._settings.get("advanced.ignoreLocalEnv"):
            return None
        folder = self._nearest_with(".env")
        return None if folder is None or folder == self._settings.home else folder / ".env"

    def _root(self) -> Path:
        """Where the project begins. A repository that holds the home folder is the user's, and not the project's."""
        root = repository_root(self._machine, self._folder)
        return self._folder if root is None or self._settings.home.is_relative_to(root) else root

    def _is_inside(self, path: Path) -> bool:
        return "\0" not in str(path) and self._machine.resolve(path).is_relative_to(self._root())

    def _note_names(self) -> list[str]:
        names = texts(lookup(self._own, "context.fileName")) or texts(self._settings.get("context.fileName"))
        return list(dict.fromkeys([*names[:20], "GEMINI.md"]))


def wants_sandbox(value: object) -> bool:
    """Whether a value of `tools.sandbox` or of `GEMINI_SANDBOX` turns the sandbox on."""
    if isinstance(value, dict):
        return bool(value.get("enabled"))
    return bool(value) and str(value).strip().lower() not in ("", "0", "false")


def _core_rules(entries: list[str]) -> Iterator[Rule]:
    """`tools.core` lists the only tools there may be. The CLI also allows those, which an untrusted project may not."""
    for name in _BUILT_IN:
        if name not in entries and not (name == SHELL and "ShellTool" in entries):
            yield Rule(tool_name=name, decision="deny", priority=240, modes=() if name in _READERS else NOT_PLAN)
    for entry in entries:
        if found := re.fullmatch(rf"(?:{SHELL}|ShellTool)\((.+)\)", entry):
            yield Rule(tool_name=SHELL, decision="allow", priority=250, command_prefix=found[1], modes=NOT_PLAN)


def _is_odd(rule: Rule) -> bool:
    """Whether its annotations hold what might not be written back as TOML, which would void the whole file."""
    return not all(isinstance(value, bool | str) for value in (rule.tool_annotations or {}).values())
