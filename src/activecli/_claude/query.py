"""A query as a value, and the checked options that it has in common with a session."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypedDict, Unpack

from activecli import _checks, _wire
from activecli._client.base import ClientBase
from activecli._command.base import CommandBase
from activecli._command.options import Options
from activecli._host import discovery
from activecli._host.environment import environment
from activecli._providers.claude import options as table
from activecli._providers.claude.provider import RUN, Claude, ClaudeOptions
from activecli._secrets import masked_arguments
from activecli.attachments import Attachment, AttachmentLike, _checked_list
from activecli.errors import DangerousNotAllowedError, UnsupportedError
from activecli.events import Event, FormEvent, PermissionRequestEvent, PlanEvent, QuestionEvent
from activecli.permissions import Permissions, _check_gate
from activecli.provider import Provider
from activecli.results import Result
from activecli.retry import RetryPolicy
from activecli.subcommand import Query


class TurnOptions(TypedDict, total=False):
    """The options that the engine takes, with the meaning that they have in `Command.open()`."""

    model: str | None
    permissions: Permissions | str | None
    trust_project: bool | None
    allow: Sequence[str] | None
    max_turns: int | None
    timeout: float | None
    idle_timeout: float | None
    retry: RetryPolicy | None
    on_event: Callable[[Event], object] | None
    on_permission: Callable[[PermissionRequestEvent], object] | None
    on_question: Callable[[QuestionEvent], object] | None
    on_plan: Callable[[PlanEvent], object] | None
    on_form: Callable[[FormEvent], object] | None


class QueryOptions(table.Options, table.RunOptions, TurnOptions, total=False):
    """The keyword arguments of a query or a session. `None` is the same as leaving one out."""

    permission_mode: str | None
    """`permissions`, in the CLI's words."""
    output: Any
    """The type of `Result.output`, as for `Command.ask()`."""
    args: Sequence[str]
    """Passed last, and not checked."""


_TURN = frozenset(TurnOptions.__annotations__)
_MODES = {flag: mode for mode, flag in table.MODE_FLAGS.items()} | {"manual": Permissions.ASK_BEFORE_EDIT}
_HANDLERS = frozenset({"on_permission", "on_question", "on_plan", "on_form"})
_ACCUMULATING = "allowed_tools", "disallowed_tools", "args"
_RIVALS = *table.EXCLUSIVE, ("output", "json_schema"), tuple(table.ORIGINS)
_ELSEWHERE = {
    **dict.fromkeys(ClaudeOptions.__annotations__, "give it to the client's Claude()"),
    **dict.fromkeys(["output_format", "input_format"], "the format is always stream-json"),
    **dict.fromkeys(["working_dir", "place"], "give it to the Client"),
    "budget": "give it to a Session or a Conversation",
    "instructions": "use append_system_prompt",
    "mcp_servers": "use mcp_config",
}


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options as hashable values, less those that ask for nothing."""
    options = {name: value for name, value in given.items() if value is not None}
    if unknown := options.keys() - QueryOptions.__annotations__.keys():
        raise _unknown(min(unknown))
    if "permission_mode" in options:
        if "permissions" in options:
            raise ValueError("give permissions or permission_mode, not both")
        options["permissions"] = options.pop("permission_mode")
    if (mode := options.get("permissions")) is not None:
        options["permissions"] = _MODES.get(_checks.instance("permissions", mode, str)) or Permissions(mode)
        if options["permissions"] is Permissions.BYPASS:
            raise DangerousNotAllowedError("A query or session bypasses permissions only through DangerousClient.")
    turn = Options.checked({"working_dir": os.curdir, **{name: options[name] for name in _TURN & options.keys()}})
    flags = table.FLAGS | table.RUN_FLAGS
    for name, value in options.items():
        if name in flags:
            options[name] = flags[name].check(name, value)
        elif name == "output":
            options[name] = _checks.freeze(value)
        elif name == "args":
            options[name] = _checks.arguments(name, value)
        elif name != "timeout" or turn.timeout is not None:  # Infinity stays, to lift the client's limit.
            options[name] = getattr(turn, name)
    if options.get("allow_dangerously_skip_permissions"):
        _check_gate("allow_dangerously_skip_permissions")
    options = {name: value for name, value in options.items() if not (name in table.OPENING and value is False)}
    _check_together(options)
    if (wanted := typed_answer(options)) is not None:
        from activecli._typed.output import Output

        Output(wanted)
    return options


def typed_answer(options: Mapping[str, Any]) -> object:
    """What the engine is to ask for and check in each turn."""
    if "json_schema" not in options:
        return options.get("output")
    if "output" in options:
        raise ValueError("give output or json_schema, not both")
    schema = options["json_schema"]
    return _wire.loads(schema.encode()) if isinstance(schema, str) else schema


def _unknown(name: str) -> TypeError:
    from difflib import get_close_matches

    near = get_close_matches(name, QueryOptions.__annotations__, 1, 0.5)
    hint = _ELSEWHERE.get(name) or (near and f"did you mean {near[0]}?")
    return TypeError(f"unexpected keyword argument {name!r}" + (f": {hint}" if hint else ""))


def _check_together(options: Mapping[str, Any]) -> None:
    table.check_together(options)
    origins = sorted(table.ORIGINS & options.keys())
    if len(origins) > 1:
        raise ValueError(f"give {origins[0]} or {origins[1]}, not both")
    if "fork_session" in options and not origins:
        raise ValueError("fork_session needs a session to copy: give resume, continue_session or from_pr")
    if "session_id" in options and origins and "fork_session" not in options:
        raise ValueError(f"session_id names a new session, so with {origins[0]} it needs fork_session")
    if options.get("tmux") and not options.get("worktree"):
        raise ValueError("tmux needs a worktree")
    elsewhere = "permission_prompt_tool" in options or options.get("permission_prompts") == "none"
    if elsewhere and (handlers := _HANDLERS & options.keys()):
        raise ValueError(f"{min(handlers)} would never be called, as the CLI is told to ask elsewhere or not at all")


def overlaid(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Checked options on top of others. Tool rules and raw arguments add up, and all else is replaced."""
    rivals = {name for group in _RIVALS if not changes.keys().isdisjoint(group) for name in group}
    options = {name: value for name, value in base.items() if name not in rivals} | dict(changes)
    for name in _ACCUMULATING:
        if name in base and name in changes:
            options[name] = (*base[name], *changes[name])
    return options


def located(client: ClientBase, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """Checked options in which `from_pr` has given way to the id of its session. If it is there, this reads files."""
    if "from_pr" not in options or not isinstance(client.provider, Claude):
        return options
    if client.place is not None:
        raise UnsupportedError("from_pr cannot be looked up in a place. Pass the session's id as resume.")
    from activecli._providers.claude.home.pull_requests import linked_session

    found = linked_session(options["from_pr"], client.working_dir, environment(client.provider))
    return overlaid(options, {"resume": found})


def divided(client: ClientBase, options: Mapping[str, Any]) -> tuple[Provider, dict[str, Any]]:
    """The provider to launch for checked options, and the options that are left for the engine."""
    provider = client.provider
    if not isinstance(provider, Claude):
        raise UnsupportedError(
            f"Queries and sessions of activecli.claude need Claude Code, not {provider.name}. Use Command instead.",
            provider=provider.name,
        )
    _check_together(options)
    turn: dict[str, Any] = {"working_dir": client.working_dir, "timeout": client.timeout, "retry": client.retry}
    turn |= {"trust_project": client.trust_project, "place": client.place}
    turn |= {name: options[name] for name in _TURN & options.keys()}
    run = {name: options[name] for name in table.RUN_FLAGS.keys() & options.keys()}
    run.pop("json_schema", None)  # It travels by stdin, as `output` does.
    run["global_args"] = client.global_args
    if table.is_uuid(run.get("resume", "")) and "fork_session" not in run:
        turn["resume"] = run.pop("resume")  # The engine then makes sure that the session has no other writer.
        if run.get("worktree") is True:
            run["worktree"] = os.urandom(4).hex()  # With a name, a restart finds the same one.
    own = {name: options[name] for name in (table.FLAGS.keys() | {"args"}) & options.keys()}
    changes = overlaid({**provider.options, "args": provider.args}, own)
    if turn["timeout"] is not None:  # The turn's own clock starts with the prompt.
        changes["startup_timeout"] = min(provider.startup_timeout, turn["timeout"])
    return provider.replace(**{**dict.fromkeys(provider.options), **changes, RUN: run}), turn


class QueryCommand(Query[Result[Any]], _checks.Frozen):
    """One prompt for `claude -p`. Run it with a client's `execute()` or `stream()`. A query is frozen and hashable."""

    cli = "claude"

    prompt: str
    attachments: tuple[str | Attachment, ...]
    expand: bool
    options: Mapping[str, Any]

    def __init__(
        self,
        prompt: str,
        *,
        attachments: Iterable[AttachmentLike] = (),
        expand: bool = False,
        **options: Unpack[QueryOptions],
    ) -> None:
        """Record the settings. Nothing runs yet.

        Args:
            prompt: What to tell the agent. It goes by stdin.
            attachments: Files, folders or `Attachment`s to send with the prompt.
            expand: Whether the CLI acts on `@path` and a leading `/` in the prompt. By default they stay text.
            **options: Claude Code's options, named after its flags, and those of a command that concern one turn.

        Raises:
            DangerousNotAllowedError: The mode is `bypass`. Use a `DangerousClient` for that.
        """
        vars(self).update(
            prompt=_checks.instance("prompt", prompt, str),
            attachments=_checked_list(attachments),
            expand=_checks.boolean("expand", expand),
            options=_checks.FrozenMap(checked(options)),
        )
        if not prompt.strip() and not self.attachments:
            raise ValueError("prompt must not be blank")

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed. `None` removes an option."""
        own = {"prompt": self.prompt, "attachments": self.attachments, "expand": self.expand, **self.options}
        if "permission_mode" in changes:
            own.pop("permissions", None)
        return type(self)(**own | changes)

    def to_argv(self) -> list[str]:
        """The arguments, less the binary and what a client adds. `<name>` stands for a private file."""
        return self._preview(None).to_argv()

    def to_command_string(self, client: ClientBase | None = None) -> str:
        """The command line, quoted for a POSIX shell, with what `client` adds. The prompt is no part of it."""
        import shlex

        preview = self._preview(client)
        provider, words = preview.provider, preview.to_argv()
        start, end = len(client.global_args) if client else 0, len(words) - len(provider.args)
        first = masked_arguments([*discovery.launcher(provider), *words[:start]])
        return shlex.join([*first, *words[start:end], *masked_arguments(words[end:])])

    def _preview(self, client: ClientBase | None) -> CommandBase:
        provider, turn = divided(ClientBase(Claude) if client is None else client, self.options)
        return CommandBase(provider, Options.checked(turn))

    def __repr__(self) -> str:
        prompt = self.prompt if len(self.prompt) <= 60 else self.prompt[:59] + "…"
        return f"<{type(self).__name__} {' '.join([repr(prompt), *self.options])}>"
