"""Claude Code's own options. One line gives an option its type, its check and its flag, so they cannot drift apart.

Annotations here are read at run time, so the module has no `from __future__ import annotations`.
"""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias, TypedDict

from activecli import _checks, _wire
from activecli._providers.claude.mcp_config import McpConfigBuilder
from activecli.adapter import PrivateFile
from activecli.permissions import Permissions

Argument: TypeAlias = str | PrivateFile
OLDEST = "2.1.326"
Path: TypeAlias = str | os.PathLike[str]
Config: TypeAlias = Path | Mapping[str, Any]
Effort: TypeAlias = Literal["low", "medium", "high", "xhigh", "max"]
Source: TypeAlias = Literal["user", "project", "local"]
Hermetic: TypeAlias = Literal["full", "project"]
Prompts: TypeAlias = Literal["host", "none"]

MODE_FLAGS = {
    Permissions.PLAN: "plan",
    Permissions.ASK_BEFORE_EDIT: "default",
    Permissions.AUTO_EDIT: "acceptEdits",
    Permissions.AUTO: "auto",
    Permissions.DONT_ASK: "dontAsk",
    Permissions.BYPASS: "bypassPermissions",
}


def _str(name: str, value: object) -> str:
    return _checks.instance(name, value, str)


def _filled(name: str, value: object) -> str:
    text = _checks.argument(name, value)
    if not text.strip():
        raise ValueError(f"{name} must not be blank")
    return text


def _models(name: str, value: object) -> tuple[str, ...]:
    return _words(name, value.split(",") if isinstance(value, str) else value)


def _window(name: str, value: object) -> object:
    return value if value == "auto" else _checks.count(name, value)


def _config(name: str, value: object) -> object:
    """A path, or a JSON object. JSON text becomes a mapping, which keeps its secrets out of argv and of reprs."""
    if isinstance(value, Mapping):
        try:
            value = _wire.dumps(value).decode()
        except TypeError as error:
            raise TypeError(f"{name} must hold only JSON values: {error}") from None
    if not (isinstance(value, str) and value.lstrip().startswith("{")):
        return _filled(name, value)
    parsed = _wire.loads(_wire.scrub(value).encode())
    if not isinstance(parsed, dict):
        raise ValueError(f"{name} starts like JSON, but is not valid JSON")
    return _checks.freeze(parsed)


def _servers(name: str, value: object) -> object:
    return _config(name, value.to_dict() if isinstance(value, McpConfigBuilder) else value)


def _schema(name: str, value: object) -> object:
    schema = _config(name, value) if isinstance(value, Mapping | str) else None
    if not isinstance(schema, Mapping):
        raise _checks.wrong_type(name, "a mapping, or the text of a JSON object", value)
    return schema


def is_uuid(text: str) -> bool:
    return bool(re.fullmatch(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", text))


def _uuid(name: str, value: object) -> str:
    text = _str(name, value).strip()
    if not is_uuid(text):
        raise ValueError(f"{name} must be a UUID, not {text[:80]!r}")
    return text


def _name(name: str, value: object) -> str:
    return _filled(name, _str(name, value)).strip()


def _pull_request(name: str, value: object) -> object:
    return _name(name, value) if isinstance(value, str) else _checks.count(name, value)


_words = _checks.each(_checks.word)


class Flag:
    """`--flag=value`. The `=` keeps a variadic flag from swallowing what follows, and lets a value be empty."""

    def __init__(self, flag: str, check: _checks.Check = _filled) -> None:
        self.flag = flag
        self.check = check

    def render(self, value: Any, stem: str) -> list[Argument]:
        """The arguments for a checked value. `stem` names its file, if it needs one."""
        if isinstance(value, Mapping):
            return [PrivateFile(f"{stem}.json", _wire.dumps(value), f"{self.flag}=")]
        return [f"{self.flag}={','.join(value) if isinstance(value, tuple) else value}"]


class Repeated(Flag):
    """The flag once for each value."""

    def __init__(self, flag: str, check: _checks.Check = _filled) -> None:
        super().__init__(flag, _checks.each(check))

    def render(self, value: Any, stem: str) -> list[Argument]:
        return [part for index, item in enumerate(value) for part in Flag.render(self, item, f"{stem}-{index}")]


class Switch(Flag):
    """One argument for `True`, and another or none for `False`."""

    def __init__(self, flag: str, off: str | None = None) -> None:
        super().__init__(flag, _checks.boolean)
        self.off = off

    def render(self, value: Any, stem: str) -> list[Argument]:
        flag = self.flag if value else self.off
        return [flag] if flag else []


class Text(Flag):
    """Text that may be long or private, so it goes in a file."""

    def __init__(self, flag: str) -> None:
        super().__init__(flag, _str)

    def render(self, value: Any, stem: str) -> list[Argument]:
        return [PrivateFile(f"{stem}.txt", _wire.scrub(value).encode(), f"{self.flag}=")]


class MaybeNamed(Flag):
    """The bare flag for `True`, which leaves the name to the CLI."""

    def __init__(self, flag: str) -> None:
        super().__init__(flag, lambda name, value: value if isinstance(value, bool) else _checks.word(name, value))

    def render(self, value: Any, stem: str) -> list[Argument]:
        if isinstance(value, bool):
            return [self.flag] if value else []
        return super().render(value, stem)


class Inline(Flag):
    """JSON for a flag that takes no file."""

    def render(self, value: Any, stem: str) -> list[Argument]:
        return [f"{self.flag}={_wire.dumps(value).decode()}"]


class Options(TypedDict, total=False):
    """The options that hold for a whole process. A relative path starts from the working directory."""

    effort: Annotated[Effort, Flag("--effort", _checks.one_of(Effort))]
    fallback_model: Annotated[str | Sequence[str], Flag("--fallback-model", _models)]
    betas: Annotated[Sequence[str], Repeated("--betas", _checks.word)]
    max_budget_usd: Annotated[float, Flag("--max-budget-usd", _checks.number)]
    autocompact: Annotated[int | Literal["auto"], Flag("--autocompact", _window)]

    system_prompt: Annotated[str, Text("--system-prompt-file")]
    system_prompt_file: Annotated[Path, Flag("--system-prompt-file")]
    append_system_prompt: Annotated[str, Text("--append-system-prompt-file")]
    append_system_prompt_file: Annotated[Path, Flag("--append-system-prompt-file")]
    system_prompt_snapshot: Annotated[bool, Switch("--system-prompt-snapshot=on", "--system-prompt-snapshot=off")]
    exclude_dynamic_system_prompt_sections: Annotated[bool, Switch("--exclude-dynamic-system-prompt-sections")]

    tools: Annotated[Sequence[str], Flag("--tools", _words)]
    allowed_tools: Annotated[Sequence[str], Flag("--allowed-tools", _words)]
    disallowed_tools: Annotated[Sequence[str], Flag("--disallowed-tools", _words)]
    add_dirs: Annotated[Sequence[Path], Repeated("--add-dir")]
    mcp_config: Annotated[Sequence[Config | McpConfigBuilder], Repeated("--mcp-config", _servers)]
    strict_mcp_config: Annotated[bool, Switch("--strict-mcp-config")]
    plugin_dirs: Annotated[Sequence[Path], Repeated("--plugin-dir")]
    plugin_urls: Annotated[Sequence[str], Repeated("--plugin-url")]
    files: Annotated[Sequence[str], Repeated("--file")]
    chrome: Annotated[bool, Switch("--chrome", "--no-chrome")]
    brief: Annotated[bool, Switch("--brief")]

    agent: Annotated[str, Flag("--agent", _checks.word)]
    agents: Annotated[Config, Flag("--agents", _config)]
    forward_subagent_text: Annotated[bool, Switch("--forward-subagent-text")]

    settings: Annotated[Config, Flag("--settings", _config)]
    setting_sources: Annotated[Sequence[Source], Flag("--setting-sources", _checks.each(_checks.one_of(Source)))]
    hermetic: Annotated[Hermetic, Flag("", _checks.one_of(Hermetic))]  # It has no flag of its own: see `expand`.
    bare: Annotated[bool, Switch("--bare")]
    safe_mode: Annotated[bool, Switch("--safe-mode")]
    restricted: Annotated[bool, Switch("--restricted")]
    disable_slash_commands: Annotated[bool, Switch("--disable-slash-commands")]

    session_name: Annotated[str, Flag("--name")]
    no_session_persistence: Annotated[bool, Switch("--no-session-persistence")]
    allow_account_switch: Annotated[bool, Switch("--allow-account-switch")]

    include_hook_events: Annotated[bool, Switch("--include-hook-events")]
    debug_filter: Annotated[str, Flag("--debug")]
    debug_file: Annotated[Path, Flag("--debug-file")]


class RunOptions(TypedDict, total=False):
    """The options that belong to one query or session, and so not to a provider, which many commands can share."""

    resume: Annotated[str, Flag("--resume", _name)]
    continue_session: Annotated[bool, Switch("--continue")]
    from_pr: Annotated[int | str, Flag("--from-pr", _pull_request)]
    fork_session: Annotated[bool, Switch("--fork-session")]
    session_id: Annotated[str, Flag("--session-id", _uuid)]
    worktree: Annotated[bool | str, MaybeNamed("--worktree")]
    tmux: Annotated[bool, Switch("--tmux")]

    json_schema: Annotated[Mapping[str, Any] | str, Inline("--json-schema", _schema)]
    include_partial_messages: Annotated[bool, Switch("--include-partial-messages")]
    replay_user_messages: Annotated[bool, Switch("--replay-user-messages")]
    prompt_suggestions: Annotated[bool, Switch("--prompt-suggestions=true", "--prompt-suggestions=false")]

    permission_prompts: Annotated[Prompts, Flag("--permission-prompts", _checks.one_of(Prompts))]
    permission_prompt_tool: Annotated[str, Flag("--permission-prompt-tool", _checks.word)]
    allow_dangerously_skip_permissions: Annotated[bool, Switch("--allow-dangerously-skip-permissions")]


FLAGS: dict[str, Flag] = {name: hint.__metadata__[0] for name, hint in Options.__annotations__.items()}
RUN_FLAGS: dict[str, Flag] = {name: hint.__metadata__[0] for name, hint in RunOptions.__annotations__.items()}

ORIGINS = frozenset({"resume", "continue_session", "from_pr"})
"""The options that name an earlier session."""
OPENING = ORIGINS | {"fork_session", "session_id"}
"""The options that choose a session. Once its id is known, it is resumed by that alone."""

EXCLUSIVE = [
    ("system_prompt", "system_prompt_file"),
    ("append_system_prompt", "append_system_prompt_file"),
    ("hermetic", "setting_sources"),
]


def check_together(options: Mapping[str, Any]) -> None:
    for one, other in EXCLUSIVE:
        if one in options and other in options:
            raise ValueError(f"give {one} or {other}, not both")


def expand(options: Mapping[str, Any]) -> dict[str, Any]:
    """A copy in which `hermetic` is replaced by the options that it stands for."""
    expanded = dict(options)
    if scope := expanded.pop("hermetic", None):
        expanded["setting_sources"] = ("user",) if scope == "project" else ()
        expanded.setdefault("strict_mcp_config", True)
        expanded.setdefault("exclude_dynamic_system_prompt_sections", True)
    return expanded


def render(options: Mapping[str, Any]) -> list[Argument]:
    """The arguments for checked and expanded options, in the order of the table."""
    given = ((name, flag) for name, flag in (FLAGS | RUN_FLAGS).items() if name in options)
    return [part for name, flag in given for part in flag.render(options[name], name.replace("_", "-"))]
