"""What the user, an administrator and an untrusted project restrict, from Codex's own account of its configuration."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, reduce

from activecli._checks import merge
from activecli._providers.codex import sandbox
from activecli._providers.codex.modes import PLAN_PROFILE
from activecli._providers.codex.project import Findings, trust_level
from activecli._providers.codex.rules import Rules
from activecli._providers.codex.sandbox import FULL_ACCESS, READ_ONLY, WORKSPACE, Sandbox
from activecli._wire import as_texts
from activecli.adapter import Json, as_object, as_objects, as_text

_SANDBOX_KEYS = {"sandbox_mode", "sandbox_workspace_write", "default_permissions", "permissions"}
_UNCONFINED = Sandbox(WORKSPACE, network={"enabled": True})  # What a project's sandbox narrows, if the user has none.
_TOOL_FEATURES = "shell_tool", "view_image", "multi_agent", "apps", "image_generation", "browser_use", "computer_use"
_INHERITS = "none", "core", "all"


class Limits:
    """Raises `ValueError`, with the reason, for a restriction that cannot be kept."""

    def __init__(
        self, read: Json, given: Json, profiles: Sequence[Json], findings: Findings, places: sandbox.Places
    ) -> None:
        """`read` is the reply to `config/read`, `given` the option `config`, and `profiles` Codex's list of them."""
        self.places, self.findings = places, findings
        self.config = merge(as_object(read.get("config")), given)
        self.level = trust_level(self.config.get("projects"), findings.trust_keys)
        layers = as_objects(read.get("layers"))
        self._layers = [given, *(as_object(one.get("config")) for one in layers if not one.get("disabledReason"))]
        self._layers.append(self.config if not layers else {})
        disabled = {_folder(one): as_object(one.get("config")) for one in layers if one.get("disabledReason")}
        for folder, reason in findings.unreadable.items():
            if disabled.get(folder) == {}:
                raise ValueError(f"{folder}/config.toml is not TOML ({reason})")
        self._project = [config for config in disabled.values() if config]
        self._disabled = set(disabled)
        self.project_rules = self._read_project_rules()

        self.choice = choice = sandbox.chosen(self._layers, but=PLAN_PROFILE)
        """The setting with which the user has chosen a sandbox, or full access."""
        if not choice and any("sandbox_workspace_write" in layer for layer in self._layers):
            choice = "sandbox_mode", "workspace-write"
        self.own = self._sandbox(choice, self._layers) if choice else None
        """The sandbox of the user or the administrator."""
        self._keep_to([as_text(profile.get("id")) for profile in profiles if profile.get("allowed")], choice)
        self._projects: Sandbox | None = None
        if any(_SANDBOX_KEYS.intersection(config) for config in self._project):
            as_if_trusted = [*self._project, *self._layers]
            choice = sandbox.chosen(as_if_trusted, but=PLAN_PROFILE) or ("sandbox_mode", "workspace-write")
            self._projects = self._sandbox(choice, as_if_trusted)

    @property
    def confines(self) -> bool:
        """Whether someone has set a sandbox, which no mode may then take away."""
        return bool(self.own or self._projects)

    @property
    def is_narrowed(self) -> bool:
        return self._projects is not None

    def is_set(self, setting: str) -> bool:
        """Whether the setting has been chosen, rather than left at Codex's default."""
        return any(setting in layer for layer in self._layers)

    def narrowed(self, base: Sandbox | None) -> Sandbox | None:
        """A sandbox, or none, less what an untrusted project's own sandbox forbids."""
        return (base or _UNCONFINED).within(self._projects, self.places) if self._projects else base

    @property
    def project_approval(self) -> object:
        """The `approval_policy` of an untrusted project. Each but `on-request` asks or refuses more than that does."""
        policy = next((config["approval_policy"] for config in self._project if "approval_policy" in config), None)
        return None if policy in ("on-request", "on-failure") else policy

    @cached_property
    def own_rules(self) -> Rules:
        """The rules that Codex has loaded."""
        loaded = (found for folder, found in self.findings.project_rules.items() if folder not in self._disabled)
        return Rules.parse(reduce(merge, loaded, self.findings.own_rules))

    def overrides(self) -> Json:
        """The settings with which an untrusted project turns tools off, or keeps variables from commands."""
        project: Json = reduce(merge, reversed(self._project), {})
        features, servers = as_object(project.get("features")), as_object(project.get("mcp_servers"))
        found: Json = {
            "features": {name: False for name in _TOOL_FEATURES if features.get(name) is False},
            "mcp_servers": {
                name: limits
                for name, ours in as_object(self.config.get("mcp_servers")).items()
                if (limits := _server_limits(as_object(ours), as_object(servers.get(name))))
            },
            "shell_environment_policy": _variable_limits(
                as_object(self.config.get("shell_environment_policy")),
                as_object(project.get("shell_environment_policy")),
            ),
        }
        off = {"web_search": "disabled", "allow_login_shell": False}
        kept = {name: value for name, value in off.items() if project.get(name) == value}
        return {name: table for name, table in found.items() if table} | kept

    def _sandbox(self, choice: tuple[str, str], layers: Sequence[Json]) -> Sandbox | None:
        config: Json = reduce(merge, reversed(layers), {})
        return sandbox.from_config(choice, config, self.places[":workspace_roots"])

    def _keep_to(self, allowed: Sequence[str], choice: tuple[str, str] | None) -> None:
        """Put the widest profile that the managed requirements allow in place of one that they do not."""
        name = sandbox.BY_MODE.get(choice[1], choice[1]) if choice else FULL_ACCESS
        if allowed and name not in allowed:
            widths = [WORKSPACE, READ_ONLY] if self.own is None else [READ_ONLY]
            self.own = Sandbox(next((width for width in widths if width in allowed), allowed[0]))

    def _read_project_rules(self) -> Rules:
        sources = (self.findings.project_rules.get(folder, {}) for folder in self._disabled)
        rules = Rules.parse(reduce(merge, sources, {}))
        if rules.unread:
            raise ValueError(f"{rules.unread[0]} holds more than prefix_rule() calls with literal arguments")
        if rules.restrictions:
            # Codex does not ask about a command that it has an allow rule for.
            allowed = [rule for rule in self.own_rules.rules if rule.decision == "allow"]
            for rule in rules.restrictions:
                if ours := next(filter(rule.overlaps, allowed), None):
                    raise ValueError(f"{rule.path} restricts `{rule}`, and {ours.path} allows `{ours}` unasked")
            if unread := [path for path in self.own_rules.unread if path.endswith(".rules")]:
                raise ValueError(f"{unread[0]} may allow unasked what {rules.restrictions[0].path} restricts")
        return rules


def _folder(layer: Json) -> str:
    return as_text(as_object(layer.get("name")).get("dotCodexFolder"))


def _server_limits(ours: Json, theirs: Json) -> Json:
    limits: Json = {"enabled": False} if theirs.get("enabled") is False else {}
    if disabled := as_texts(theirs.get("disabled_tools")):
        limits["disabled_tools"] = as_texts(ours.get("disabled_tools")) + disabled
    if "enabled_tools" in theirs:
        own = ours.get("enabled_tools")
        limits["enabled_tools"] = [tool for tool in as_texts(theirs["enabled_tools"]) if own is None or tool in own]
    return limits


def _variable_limits(ours: Json, theirs: Json) -> Json:
    limits: Json = {"ignore_default_excludes": False} if theirs.get("ignore_default_excludes") is False else {}
    if theirs.get("inherit") in _INHERITS[: _INHERITS.index(ours.get("inherit") or "all")]:
        limits["inherit"] = theirs["inherit"]
    if excluded := as_texts(theirs.get("exclude")):
        limits["exclude"] = as_texts(ours.get("exclude")) + excluded
    if (only := as_texts(theirs.get("include_only"))) and not ours.get("include_only"):
        limits["include_only"] = only
    filters = as_object(theirs.get("filters"))
    if excluded := [pattern for pattern, action in filters.items() if action == "exclude"]:
        limits["filters"] = dict.fromkeys(excluded, "exclude")
    return limits
