"""What OpenCode goes without in a project that is not trusted, and what of the project still applies. This blocks.

OpenCode keeps no record of trust. Its switch for a project's configuration also drops the notes and the restrictions,
so those are read here and passed back in.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from activecli._providers.acp.opencode import notes, rules, stored
from activecli._providers.acp.opencode.rules import Rule, Rules, UserRules
from activecli._wire import as_texts
from activecli.adapter import Files, Json, LeftOut, Setup, as_object, as_objects, as_text
from activecli.errors import UnsupportedError
from activecli.permissions import Permissions

_SKILL_FOLDERS = ".claude", ".agents"
_PARTS = "plugin", "tool", "agent", "mode", "command", "skill"  # Folders in `.opencode`, each also with an `s`.
_PLUGINS = {"plugin", "plugins"}
_CARRIED = {"$schema", "instructions", "permission", "permissions", "tools"}
_EDIT_TOOLS = "write", "patch", "apply_patch"
_READ = rules.of_mode(Permissions.PLAN)


def own_folders(machine: Files, environ: Mapping[str, str]) -> list[str]:
    """The folders that hold the user's own configuration, skills and notes, even where a project's would be."""
    folders = stored.user_folders(machine, environ) + [os.path.join(machine.home(environ), at) for at in _SKILL_FOLDERS]
    return list(dict.fromkeys([*map(os.path.abspath, folders), *map(machine.realpath, folders)]))


def _rules_of(settings: Json, home: str) -> Rules:
    """Those of a configuration or an agent, in the forms of both versions of OpenCode."""
    older = [
        {"action": "edit" if name in _EDIT_TOOLS and effect != "allow" else name, "resource": pattern, "effect": effect}
        for name, pattern, effect in rules.flatten(rules.permission_of(settings))
    ]
    denials = [
        {"action": name, "resource": pattern or "*", "effect": "deny"}
        for policy in as_objects(settings.get("policies"))
        if (policy.get("action"), policy.get("effect")) == ("tool.use", "deny")
        for name, _, pattern in [as_text(policy.get("resource")).partition(":")]
    ]
    return rules.from_list([*older, *as_objects(settings.get("permissions")), *denials], home)


class UntrustedProject:
    """A project's files, as read at one launch."""

    def __init__(self, setup: Setup, environ: Mapping[str, str], users: UserRules) -> None:
        self._machine = machine = setup.machine
        self._home = machine.home(environ)
        self.folders = stored.project_folders(machine, setup.working_dir)
        top = self.folders[-1]
        holds_home = machine.resolve(self._home).is_relative_to(top)  # As one of dotfiles does.
        self.root = top if stored.is_repository(machine, top) and not holds_home else self.folders[0]
        """The folder that a note must lie in."""
        self.left_out: list[LeftOut] = []
        self.found = False
        """Whether it has anything that OpenCode must not load by itself."""
        self.restrictions: Rules = ()
        self.forbids_sharing = False
        self._environ = environ
        self._users = users
        self._own = own_folders(machine, environ)
        self._patterns: list[str] = []
        self._read_configuration()
        for folder in self.folders:
            self._look_for_code(folder)
        self._notes = self._readable(notes.usual_notes(machine, self.folders, environ), in_place=True)

    def instructions(self, users_config: Json) -> list[str]:
        """The entries of `instructions` that OpenCode would have found in the project, and may still read."""
        search = notes.Search(self._machine)
        patterns = [*as_texts(users_config.get("instructions")), *self._patterns]
        paths = [path for each in filter(notes.is_relative, patterns) for path in search.find(self.folders, each)]
        if search.gave_up:
            self._leave_out("any further `instructions`, as their patterns cover too many folders")
        # With no notes yet, name the one that `/init` writes.
        usual = self._notes or [
            each for each in [os.path.join(self.folders[0], "AGENTS.md")] if not self._machine.lexists(each)
        ]
        return list(map(notes.as_entry, dict.fromkeys([*usual, *self._readable(paths, in_place=False)])))

    def _leave_out(self, what: str, *, guards: bool = False) -> None:
        self.found = True
        self.left_out.append(LeftOut(what, guards))

    def _shown(self, path: str) -> str:
        name = os.path.relpath(path, self.folders[0])
        return name if name.isprintable() else ascii(name)

    def _look_for_code(self, folder: str) -> None:
        own = os.path.join(folder, ".opencode")
        if own not in self._own and self._machine.lexists(own):
            self.found = True  # OpenCode would install packages there, and write files.
            for part in (name + ending for name in _PARTS for ending in ("", "s")):
                if self._machine.isdir(path := os.path.join(own, part)):
                    self._leave_out(f"the {part.removesuffix('s')}s in {self._shown(path)}", guards=part in _PLUGINS)
            if self._machine.exists(path := os.path.join(own, "package.json")):
                self._leave_out(f"the packages in {self._shown(path)}")
        # A skill's shell lines run unasked when it is used as a command.
        for name in _SKILL_FOLDERS:
            switches = "EXTERNAL_SKILLS", *(("CLAUDE_CODE", "CLAUDE_CODE_SKILLS") if name == ".claude" else ())
            path = os.path.join(folder, name, "skills")
            loaded = not any(notes.is_on(self._environ, f"OPENCODE_DISABLE_{switch}") for switch in switches)
            if loaded and os.path.dirname(path) not in self._own and self._machine.isdir(path):
                self._leave_out(f"the skills in {self._shown(path)}")

    def _read_configuration(self) -> None:
        paths = [path for path in stored.project_files(self.folders) if os.path.dirname(path) not in self._own]
        configs = [self._settings(path) for path in paths if self._machine.lexists(path)]
        # The project may hold its own default agent to rules that it does not have at the top.
        chosen = [as_text(config.get("default_agent")) for config in configs]
        agents = dict.fromkeys([self._users.agent, *[name for name in chosen if name][-1:]])
        layers = list(configs)
        for name in agents:
            if name == "plan" and name != self._users.agent:
                layers.append({"permission": {"edit": "deny"}})
            layers += (as_object(as_object(config.get("agents")).get(name)) for config in configs)
            for key in "agent", "mode":
                layers += (as_object(as_object(config.get(key)).get(name)) for config in configs)
                layers += self._agent_files(key, name)
        found = [rule for layer in layers for rule in _rules_of(layer, self._home)]
        self.restrictions = tuple(map(self._without_substitutions, found))

    def _settings(self, path: str) -> Json:
        self.found = True
        config = stored.parse(self._text(path))
        if config is None:
            raise self._unreadable(path, "it is not a JSON object")
        shown = self._shown(path)
        if config.get("share") == "disabled":
            self.forbids_sharing = True
            del config["share"]
        if keys := [key if re.fullmatch(r"\w{1,30}", key) else "..." for key in config if key not in _CARRIED]:
            listed = ", ".join(list(dict.fromkeys(keys))[:10])
            self._leave_out(f"the settings in {shown} ({listed})", guards=any(map(config.get, _PLUGINS)))
        if any(rule.action == "allow" for rule in _rules_of(config, self._home)):
            self._leave_out(f"the allow rules in {shown}")
        entries = as_texts(config.get("instructions"))
        inside = [each for each in entries if notes.is_relative(each) and not re.search(r"\{(env|file):|\0", each)]
        if inside != entries:
            self._leave_out(f"the `instructions` from outside the project in {shown}")
        self._patterns += inside
        return config

    def _agent_files(self, kind: str, name: str) -> list[Json]:
        """The front matter of an agent's Markdown files."""
        folders = [path for folder in self.folders if (path := os.path.join(folder, ".opencode")) not in self._own]
        paths = [os.path.join(folder, kind + ending, f"{name}.md") for folder in folders for ending in ("", "s")]
        layers = []
        for path in paths:
            if notes.is_inside(self._machine, path, self.folders[-1]) and (
                head := re.match(r"(?s)---\s*?\n(.*?)\n---", self._text(path))
            ):
                layers.append(self._front_matter(path, head[1]))
        return layers

    def _front_matter(self, path: str, text: str) -> Json:
        import yaml

        # Only these two keys are parsed: OpenCode forgives a colon in a description, which YAML does not.
        wanted = re.findall(r"(?m)^[\"']?(?:permissions?|tools)\b.*(?:\n(?:[\s#].*)?$)*", text)
        try:
            found = as_object(yaml.safe_load("\n".join(wanted)))
        except (yaml.YAMLError, ValueError, RecursionError):
            raise self._unreadable(path, "its front matter is not YAML") from None
        tables = {str(name): rules.as_table(table) for name, table in rules.as_table(found.get("permission")).items()}
        permission = {name: {str(key): said for key, said in table.items()} for name, table in tables.items()}
        tools = {str(name): enabled for name, enabled in as_object(found.get("tools")).items()}
        return {"permission": permission, "permissions": found.get("permissions"), "tools": tools}

    def _text(self, path: str) -> str:
        try:
            return stored.read(self._machine, path)
        except ValueError as error:
            raise self._unreadable(path, str(error)) from None

    def _unreadable(self, path: str, why: str) -> UnsupportedError:
        return UnsupportedError(f"{path} may hold deny rules for OpenCode, but {why}. Correct or remove the file.")

    def _without_substitutions(self, rule: Rule) -> Rule:
        """OpenCode quotes rules to the model, so a variable or a file in one would leak. Any text matches instead."""
        pattern = rule.pattern.replace("{env:HOME}", self._home)
        wide = "" if rule.action == "allow" else "*"
        permission, pattern = (re.sub(r"\{(?:env|file):[^{}]*+\}", wide, text) for text in (rule.permission, pattern))
        return Rule(permission, pattern, rule.action)

    def _readable(self, paths: list[str], *, in_place: bool) -> list[str]:
        """Those that the agent could read unasked. With `in_place`, a file in a folder above the project counts."""
        kept, machine = [], self._machine
        limits = _READ, self._users.top + self._users.on_agent, self.restrictions
        for path in dict.fromkeys(paths):
            if os.path.dirname(path) in self._own or (in_place and not machine.islink(path) and machine.isfile(path)):
                kept.append(path)
                continue
            roots = self.root, *[os.path.dirname(path)] * in_place
            inside = any(notes.is_inside(machine, path, root) for root in roots)
            if inside:
                name = os.path.relpath(machine.realpath(path), self.folders[-1])
                inside = all(rules.action(limit, "read", name) in (None, "allow") for limit in limits)
            if inside:
                kept.append(path)
            else:
                self._leave_out(f"the notes in {self._shown(path)}")
        return kept
