"""The options of a command: what they are, and their checks."""

# Annotations are evaluated here, since a TypedDict would compile each one that is a string, at every import.
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

import msgspec

from activecli import _allow, _checks, permissions
from activecli._allow import AllowRules
from activecli._command import fallback, placed
from activecli._command.fallback import Choice, Exhausted, FallbackLike
from activecli._command.notices import NoticeLog
from activecli._command.workspace import Workspace
from activecli.adapter import TOOL_SERVER, Setup
from activecli.attachments import AttachmentLike
from activecli.budget import BudgetTracker
from activecli.errors import UnsupportedError
from activecli.events import Event, FormEvent, PermissionRequestEvent, PlanEvent, QuestionEvent
from activecli.permissions import Permissions
from activecli.provider import Provider
from activecli.retry import RetryPolicy

if TYPE_CHECKING:
    from activecli._typed.tools import Tool
    from activecli.places import Place


class CommandOptions(TypedDict, total=False):
    """The options of a command, wherever one is made. `None` is the same as leaving one out."""

    working_dir: str | os.PathLike[str] | None
    """The folder in which the agent works. The default is the current one."""
    model: str | None
    """A model's name, as the CLI takes it. By default the CLI chooses."""
    permissions: Permissions | str | None
    """The most that the agent may do without asking. By default, your settings in the CLI decide."""
    allow: Iterable[str] | None
    """Shell commands that run without asking, such as `"pytest *"`. A final `*` stands for any arguments."""
    instructions: str | None
    """Text to add to the CLI's system prompt."""
    resume: str | None
    """The id of a stored session to continue."""
    on_event: Callable[[Event], object] | None
    """A function that is called with every event."""
    on_permission: Callable[[PermissionRequestEvent], object] | None
    """A function that approves or denies each tool call that needs permission."""
    on_question: Callable[[QuestionEvent], object] | None
    """A function that answers the agent's questions."""
    on_plan: Callable[[PlanEvent], object] | None
    """A function that approves or denies the agent's plan."""
    on_form: Callable[[FormEvent], object] | None
    """A function that fills in the forms of MCP servers."""
    tools: Iterable[Callable[..., object]] | None
    """Python functions that the agent can call. They run in your process."""
    mcp_servers: Mapping[str, Mapping[str, Any]] | None
    """More MCP servers, by name. Each has a `command` with `args` and `env`, or a `url` with `headers`."""
    budget: BudgetTracker | None
    """A limit on spending, which several commands can share."""
    max_turns: int | None
    """The most model calls in one turn."""
    timeout: float | None
    """The most seconds that one turn may take."""
    idle_timeout: float | None
    """The most seconds that the CLI may be silent during a turn."""
    retry: RetryPolicy | None
    """How to repeat a turn that fails before the agent has used a tool."""
    trust_project: bool | None
    """Whether the project's hooks, servers and plugins run. By default they do if the CLI trusts the folder."""
    background: bool
    """Whether the agent's work may continue after its turn."""
    carry_context: bool
    """Whether a new provider is sent the conversation so far. The default is `True`."""
    fallback: Iterable[FallbackLike] | None
    """The providers that take over after a usage limit or an outage. An entry may be `(provider, model)`."""
    checkpoints: bool | None
    """Whether to record what each turn does to the files, for `Result.changes`, `diff()` and `rewind()`."""
    place: "Place | None"
    """A sandbox, a container or another machine in which to run the CLI."""


class OpenOptions(CommandOptions, total=False):
    """The keyword arguments of `open()`, `load()` and `fork()`."""

    worktree: bool | None
    """Whether the agent works in a copy of the git repository, for `diff()`, `apply()` and `discard()`."""


class SendOptions(TypedDict, total=False):
    """The keyword arguments of `send()` and `ask()`, other than `output`."""

    attachments: Iterable[AttachmentLike] | None
    """Files, folders or `Attachment`s to send with this message."""
    timeout: float | None
    """The most seconds that this turn may take, in place of the command's `timeout`."""
    expand: bool
    """Whether the CLI acts on `@path` and a leading `/` in the message. By default they stay text."""


def model_name(value: object) -> str | None:
    name = None if value is None else _checks.word("model", value)
    return None if name == "default" else name


def _mcp_servers(name: str, value: object) -> Mapping[str, Mapping[str, Any]]:
    if not isinstance(value, Mapping):
        raise _checks.wrong_type(name, "a mapping of names to servers", value)
    servers = {}
    for key, given in value.items():
        label = f"{name}[{_checks.word(f'each name in {name}', key)!r}]"
        if key == TOOL_SERVER:
            raise ValueError(f"the name {TOOL_SERVER!r} is kept for Python tools: give {label} another")
        if not isinstance(given, Mapping):
            raise _checks.wrong_type(label, "a mapping", given)
        server = {"type": "http" if "url" in given else "stdio", **given}
        if server["type"] not in ("stdio", "http", "sse"):
            raise ValueError(f"the type of {label} must be 'stdio', 'http' or 'sse'")
        needed = "command" if server["type"] == "stdio" else "url"
        if not server.get(needed):
            raise ValueError(f"{label} needs a 'command' to run, or a 'url' to connect to")
        server[needed] = _checks.argument(f"the {needed} of {label}", server[needed])
        if "args" in server:
            server["args"] = _checks.arguments(f"the args of {label}", server["args"])
        for field in {"env", "headers"} & server.keys():
            values = server[field] = _checks.environment(f"the {field} of {label}", server[field])
            for variable, text in values.items():  # as from os.environ.get()
                _checks.instance(f"{variable} in the {field} of {label}", text, str)
        servers[key] = server
    frozen: Mapping[str, Mapping[str, Any]] = _checks.freeze(servers)
    return frozen


def _tools(name: str, value: object) -> Mapping[str, "Tool"]:
    from activecli._typed.tools import checked

    return checked(name, value)


def checked_place(name: str, value: object) -> "Place":
    from activecli.places import Place

    return _checks.instance(name, value, Place)


def _of(kind: type[Any]) -> _checks.Check:
    return lambda name, value: _checks.instance(name, value, kind)


_CHECKS: dict[str, _checks.Check] = {
    "working_dir": _checks.argument,
    "model": lambda _, value: model_name(value),
    "permissions": lambda _, value: permissions._checked(value),
    "allow": _allow.checked,
    "instructions": _of(str),
    "resume": _checks.word,
    "on_event": _checks.callback,
    "on_permission": _checks.callback,
    "on_question": _checks.callback,
    "on_plan": _checks.callback,
    "on_form": _checks.callback,
    "tools": _tools,
    "mcp_servers": _mcp_servers,
    "budget": _of(BudgetTracker),
    "max_turns": _checks.count,
    "timeout": _checks.seconds,
    "idle_timeout": _checks.seconds,
    "retry": _of(RetryPolicy),
    "trust_project": _checks.boolean,
    "background": _checks.boolean,
    "carry_context": _checks.boolean,
    "fallback": fallback.checked,
    "checkpoints": _checks.boolean,
    "worktree": _checks.boolean,
    "place": checked_place,
}


_NOT_LAUNCHED = (
    *("on_event", "on_permission", "on_question", "on_plan", "on_form"),
    *("budget", "timeout", "idle_timeout", "retry", "carry_context", "fallback", "checkpoints"),
)


class Options(msgspec.Struct, frozen=True, kw_only=True):
    """`CommandOptions`, checked. A command's present mode and budget are in its inbox."""

    working_dir: str
    model: str | None = None
    permissions: Permissions | None = None
    allow: AllowRules = AllowRules()
    instructions: str | None = None
    resume: str | None = None
    on_event: Callable[[Any], object] | None = None
    on_permission: Callable[[Any], object] | None = None
    on_question: Callable[[Any], object] | None = None
    on_plan: Callable[[Any], object] | None = None
    on_form: Callable[[Any], object] | None = None
    mcp_servers: Mapping[str, Mapping[str, Any]] = _checks.FrozenMap()
    tools: Mapping[str, "Tool"] = _checks.FrozenMap()
    budget: BudgetTracker | None = None
    max_turns: int | None = None
    timeout: float | None = None
    idle_timeout: float | None = None
    retry: RetryPolicy | None = None
    trust_project: bool | None = None
    background: bool = False
    carry_context: bool = True
    fallback: tuple[Choice, ...] = ()
    checkpoints: bool = False
    worktree: bool = False
    place: "Place | None" = None

    @classmethod
    def checked(cls, given: Mapping[str, Any], inherited: "Options | None" = None) -> "Options":
        if unknown := [name for name in given if name not in _CHECKS]:
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}: the options are {', '.join(_CHECKS)}")
        values = {name: _CHECKS[name](name, value) for name, value in given.items() if value is not None}
        place = values.get("place") or (inherited and inherited.place)
        if inherited is None or "working_dir" in values or placed.is_remote(place) != placed.is_remote(inherited.place):
            values["working_dir"] = placed.working_dir(place, values.get("working_dir"))
        options = cls(**values) if inherited is None else msgspec.structs.replace(inherited, **values)
        options.check_mode(options.permissions)
        placed.check_local(options.place, checkpoints=options.checkpoints, worktree=options.worktree)
        if options.checkpoints and options.background:
            raise UnsupportedError(
                "Work in the background changes files between checkpoints. Leave out one of the two."
            )
        return options

    def for_launch(self) -> "Options":
        """Without what no process depends on. Commands for which this is equal can use each other's process."""
        blank = Options(working_dir=self.working_dir)
        return msgspec.structs.replace(self, **{name: getattr(blank, name) for name in _NOT_LAUNCHED})

    def check_mode(self, mode: Permissions | None) -> None:
        if self.allow and mode is Permissions.PLAN:
            raise ValueError("allow cannot go with the plan mode, which only reads: use dont-ask, or leave allow out")


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    """How the queries, sessions and batches that are built on a command have it behave."""

    one_shot: bool = False
    """Whether the process ends with its turn, before the turn is done."""
    output: object = None
    """The type of each answer that `send()` gives none for."""
    max_turn_bytes: int | None = None
    max_turn_events: int | None = None
    notice_log: NoticeLog = msgspec.field(default_factory=NoticeLog)
    """The jobs of a batch share one log."""
    exhausted: Exhausted = msgspec.field(default_factory=Exhausted)
    """They share this too."""
    workspace: Workspace | None = None
    """The command's folder, if it has been prepared."""
    starts_ahead: bool = False
    """Whether a process may wait long for its first prompt. It is then replaced if its settings have changed."""
    reads_history: bool = True
    """Whether the turns of a session that `resume` names become the command's."""


def unsupported(provider: Provider, what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{provider.name} does not support {what}. Leave it out, or use another provider.", provider=provider.name
    )


def check_supported(provider: Provider, setup: Setup) -> None:
    """Raise for anything that the provider would not honour."""
    can = provider.capabilities
    if permissions._checked(setup.permissions) and setup.permissions not in can.modes:
        raise unsupported(provider, f"the mode {setup.permissions}")
    asked = {
        "model": setup.model,
        "instructions": setup.instructions,
        "mcp_servers": setup.mcp_servers,
        "tools": setup.tools,
        "trust_project": setup.trust_project is not None,
        "allow": setup.allow,
        "background": setup.background,
    }
    for name, wanted in asked.items():
        if wanted and not getattr(can, name):
            raise unsupported(provider, name)
    provider.check_setup(setup)
