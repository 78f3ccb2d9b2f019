"""The part of a command that never waits: its settings, its previews and what it has to show."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self, Unpack

from msgspec.structs import replace

from activecli import _checks, _display, _providers, attachments, permissions
from activecli._command import placed, preview
from activecli._command.conversation import Transcript, Worktree
from activecli._command.entries import Entry
from activecli._command.handovers import for_choice
from activecli._command.latest import Latest
from activecli._command.options import OpenOptions, Options, Policy, check_supported, model_name, unsupported
from activecli._command.spec import TurnSpec
from activecli._command.state import CommandState
from activecli._command.workspace import Workspace
from activecli._secrets import redact, secrets
from activecli.adapter import TOOL_SERVER, Setup
from activecli.attachments import Attachment, AttachmentLike
from activecli.errors import TurnFailedError
from activecli.events import ContextEvent, QuotaWindow, RequestEvent, Todo
from activecli.permissions import Permissions
from activecli.provider import Provider, ProviderLike
from activecli.results import Result
from activecli.status import McpServer


class _Draft(NamedTuple):
    """A message with its attachments."""

    message: str | None = None
    attachments: tuple[str | Attachment, ...] = ()


class CommandBase:
    def __init__(
        self, provider: Provider, options: Options, conversation: Transcript | None = None, policy: Policy | None = None
    ) -> None:
        transcript = conversation or Transcript(working_dir=options.working_dir, provider=provider.name)
        transcript.note_confined(placed.mark(options.place))
        policy = policy or Policy()
        workspace = policy.workspace or Workspace(options.working_dir, checkpoints=options.checkpoints)
        if placed.is_remote(options.place):
            workspace.note_remote()
        options = replace(options, working_dir=workspace.working_dir)
        transcript.note_place(workspace.working_dir, workspace.worktree, checkpoints=options.checkpoints)
        self._state = CommandState(provider, options, policy, transcript, workspace)
        self._all_servers = [options.mcp_servers]  # With those of the commands that it is a fork of.
        self._draft = _Draft()  # What has been assigned.
        self._unsent: _Draft | None = None  # The arguments of a send() whose prompt has not been written.
        # A model that was assigned since the last send(). It goes to whichever provider takes the next turn.
        self._new_model: tuple[str | None] | None = None if options.model is None else (options.model,)
        _display.fit_into_ipython()
        if options.resume is not None:
            if not provider.capabilities.resume:
                raise unsupported(provider, "resume")
            transcript.resume(provider, options.resume, read=policy.reads_history)
        if options.fallback:
            self._spec()  # It raises for a fallback that could not take over.

    @classmethod
    def open(cls, provider: ProviderLike, **options: Unpack[OpenOptions]) -> Self:
        """Begin a conversation. The CLI starts with the first `send()`, `ask()` or `start()`.

        Args:
            provider: The CLI to drive: a provider, its class or its name, such as `Claude` or `"codex"`.
            **options: The settings of the conversation.

        Raises:
            UnsupportedError: A fallback cannot honour an option. For the provider itself, `send()` raises this.
            DangerousNotAllowedError: The mode is `bypass`, and `ACTIVECLI_ALLOW_DANGEROUS` is not `1`.
            WorktreeError: `worktree=True` was given, and the copy could not be made.
        """
        return cls._placed(_providers.resolve(provider), Options.checked(options), None)

    @classmethod
    def load(cls, state: str | bytes, provider: ProviderLike | None = None, **options: Unpack[OpenOptions]) -> Self:
        """Continue a conversation that was saved.

        Args:
            state: The text that `save()` returned.
            provider: The CLI to continue with. By default it is the saved one, with default launch settings.
            **options: As for `open()`. They replace the saved values. The permission mode is never saved.

        Raises:
            ValueError: `state` is damaged, is from a later release, or names an unknown provider. Or the conversation
                was saved in a place, and `place` would confine the agent less.
        """
        from activecli._command import saved

        if not isinstance(state, str | bytes):
            raise _checks.wrong_type("state", "the str that save() returned", state)
        transcript = saved.load(state)
        if provider is None and not _providers.is_known(transcript.provider):
            raise ValueError(f"the state was saved with the provider {transcript.provider!r}: pass it as provider")
        chosen, tree = _providers.resolve(provider or transcript.provider), transcript.worktree
        folder = transcript.working_dir if tree is None else tree.origin
        placed.check_as_confined(transcript.place, place := options.get("place"))
        had = {"working_dir": folder, "checkpoints": transcript.checkpoints, "worktree": bool(tree)}
        before = Options.checked({**had, "place": place if transcript.place and transcript.place.is_remote else None})
        checked = Options.checked({**options, "working_dir": options.get("working_dir") or None}, before)
        same_place = checked.working_dir in (before.working_dir, transcript.working_dir)
        command = cls._placed(chosen, checked, transcript, tree if same_place else None)
        return command if options.get("model") is None else command.set_model(checked.model)

    @classmethod
    def _placed(
        cls,
        provider: Provider,
        options: Options,
        transcript: Transcript | None,
        tree: Worktree | None = None,
        parent: CommandState | None = None,
        give_up: Callable[[], bool] = bool,
        policy: Policy | None = None,
    ) -> Self:
        """A command in the folder that its options ask for. This blocks while a worktree is made."""
        copy = Workspace.make_copy(options.working_dir, tree, give_up) if options.worktree else None
        borrowed = () if parent is None else parent.workspace.copies
        workspace = Workspace(options.working_dir, checkpoints=options.checkpoints, copy=copy, borrowed=borrowed)
        try:
            workspace.adopt(transcript.turns if transcript else ())
            policy = replace(policy or Policy(), workspace=workspace)
            if parent is not None:
                same = (provider, options.fallback) == (parent.inbox.provider, parent.options.fallback)
                exhausted = parent.policy.exhausted.for_fork(same_providers=same)
                policy = replace(parent.policy, workspace=workspace, exhausted=exhausted)
            return cls(provider, options, transcript, policy)
        except BaseException:
            workspace.release()
            raise

    def save(self, *, portable: bool = False) -> str:
        """Return a snapshot of the conversation as JSON text, for `load()`. It holds no credential.

        Args:
            portable: Whether to include the CLIs' session files, so that the snapshot loads on another machine. That
                blocks, so in async code call it in a thread.
        """
        from activecli._command import saved

        state, options = self._state, self._state.options
        with state.lock:
            if _checks.boolean("portable", portable):
                state.inbox.check_free()
            state.transcript.note_shared()
            fields = saved.fields(state.transcript, self._provider, self.model, in_turn=state.inbox.turn is not None)
            turns = state.transcript.turns[:]
        providers = {**state.providers, self._provider.name: self._provider}
        if portable:
            fields |= {"portable": True, "carried": self._export(providers)}
        elif fields["carried"]:
            fields["carried"] = self._export({})
        state.workspace.keep(turns)
        every = [*providers.values(), *state.started.copy(), *(choice.provider for choice in options.fallback)]
        settings = [part for one in every for part in (one.env, one.options)]
        return saved.dumps(fields, [os.environ, *self._all_servers, *settings])

    def _export(self, providers: Mapping[str, Provider]) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def _provider(self) -> Provider:
        return self._state.inbox.provider

    @property
    def message(self) -> str | None:
        """The text that the next `send()` sends if it is given none."""
        return (self._unsent or self._draft).message

    @message.setter
    def message(self, message: str | None) -> None:
        checked = None if message is None else _checks.instance("message", message, str)
        self._draft, self._unsent = _Draft(checked, self._draft.attachments), None

    @property
    def model(self) -> str | None:
        """The model of the current provider. With `None`, the CLI chooses."""
        return self._new_model[0] if self._new_model else self._state.transcript.session(self._provider).model

    @model.setter
    def model(self, model: str | None) -> None:
        self._new_model = (model_name(model),)

    @property
    def permissions(self) -> Permissions | None:
        """The most that the agent may do without asking. With `None`, your settings in the CLI decide."""
        return self._state.inbox.permissions

    @permissions.setter
    def permissions(self, mode: Permissions | str | None) -> None:
        checked = permissions._checked(mode)
        self._state.options.check_mode(checked)
        self._state.inbox.permissions = checked

    @property
    def provider(self) -> Provider:
        """The CLI that takes the next turn."""
        return self._provider

    @provider.setter
    def provider(self, provider: ProviderLike) -> None:
        self._state.inbox.provider = _providers.resolve(provider)

    @property
    def attachments(self) -> list[str | Attachment]:
        """A copy of the attachments of the next message. Paths are absolute."""
        return list(self._draft.attachments)

    @attachments.setter
    def attachments(self, items: Iterable[AttachmentLike] | None) -> None:
        checked = () if items is None else attachments._checked_list(items)
        self._draft, self._unsent = _Draft(self.message, checked), None

    def set_message(self, message: str | None) -> Self:
        """Assign `message`, and return the command."""
        self.message = message
        return self

    def set_model(self, model: str | None) -> Self:
        """Assign `model`, and return the command."""
        self.model = model
        return self

    def set_permissions(self, permissions: Permissions | str | None) -> Self:
        """Assign `permissions`, and return the command."""
        self.permissions = permissions
        return self

    def set_provider(self, provider: ProviderLike) -> Self:
        """Assign `provider`, and return the command."""
        self.provider = provider
        return self

    def set_attachments(self, attachments: Iterable[AttachmentLike] | None) -> Self:
        """Assign `attachments`, and return the command."""
        self.attachments = attachments
        return self

    def set_attachment(self, attachment: AttachmentLike) -> Self:
        """Replace the attachments with this one, and return the command."""
        return self.set_attachments([attachment])

    @property
    def working_dir(self) -> str:
        """The folder in which the agent works. With a worktree, it is in the copy."""
        return self._state.options.working_dir

    @property
    def session_id(self) -> str | None:
        """The current provider's session. `None` until the first turn, where the CLI chooses it."""
        return self._state.transcript.session(self._provider).id

    @property
    def pid(self) -> int | None:
        """The id of the CLI's process, or `None` if none is running."""
        return self._state.status.pid

    @property
    def history(self) -> list[Result[Any]]:
        """The results of the turns that completed or were interrupted, oldest first."""
        return [entry.result for entry in self._state.transcript.history()]

    @property
    def total_cost_usd(self) -> float | None:
        """The cost of all turns, including failed ones. It is `None` if the cost of one is not known."""
        return self._state.transcript.total_cost_usd

    @property
    def pending_requests(self) -> Mapping[str, RequestEvent]:
        """The requests that wait for an answer, by `request_id`."""
        return {key: request.event for key, request in self._state.requests.pending.copy().items()}

    @property
    def background_tasks(self) -> Mapping[str, str]:
        """What the agent has running in the background, as descriptions by id."""
        process = self._state.status.process
        return {} if process is None else dict(process[1].tasks)

    @property
    def context(self) -> ContextEvent | None:
        """How full the model's context is, as `used` and `window`. It is `None` until the CLI reports it."""
        return self._reported().context

    @property
    def quota(self) -> tuple[QuotaWindow, ...] | None:
        """How much of the subscription is used. It is `None` until the CLI reports it."""
        return self._reported().quota

    @property
    def todos(self) -> tuple[Todo, ...] | None:
        """The agent's to-do list. It is `None` until the CLI reports one."""
        return self._reported().todos

    def _reported(self) -> Latest:
        return self._state.status.latest.get(self._provider.name) or Latest()

    def to_argv(self, *, output: object = None) -> list[str]:
        """Return the arguments with which the next `send()` would start the CLI. `<name>` stands for a private file.

        Args:
            output: The `output` that you will pass to `send()`.
        """
        with self._state.looking():
            return preview.argv(self._state, self._spec(output=output))

    def to_payload(self, *, output: object = None) -> str:
        """Return the line that the next `send()` would write to the CLI, without its ids.

        Args:
            output: The `output` that you will pass to `send()`.
        """
        with self._state.looking():
            return preview.payload(self._state, self._spec(output=output))

    def inspect(self, *, output: object = None) -> str:
        """Describe what the next `send()` would do, for a person to read. Secrets are masked.

        Args:
            output: The `output` that you will pass to `send()`.
        """
        with self._state.looking():
            return preview.describe(self._state, self._spec(output=output))

    def _try_out(self, output: object = None) -> None:
        """Raise now for what the provider cannot honour. A place is not entered, as that would hold up the caller."""
        self.to_argv(output=output) if self._state.options.place is None else self._spec(output=output)

    def __repr__(self) -> str:
        inbox = self._state.inbox
        state = "closed" if inbox.closing else "running" if inbox.turn else "idle" if self.pid else "no process"
        return f"<{type(self).__name__} {self._provider.name} {state}, {len(self.history)} turns>"

    def _repr_html_(self) -> str:
        return _display.html(self)

    def _snapshot(self) -> tuple[int, bool, list[Entry]]:
        """At one moment: the latest event's `seq`, whether any work or start is under way, and the turns so far."""
        state = self._state
        with state.lock:
            return state.feed.replay.seq, not state.idle or bool(state.inbox.starts), state.transcript.history()

    def _shown_servers(self, servers: list[McpServer]) -> list[McpServer]:
        """Without the server of the Python tools, and with secrets masked in the reasons for failures."""
        options, provider = self._state.options, self._provider
        hidden = [*secrets(self._state.machine(provider).environment(provider), options.mcp_servers, provider.options)]
        return [
            replace(server, detail=server.detail and redact(server.detail, hidden))
            for server in servers
            if server.name != TOOL_SERVER
        ]

    def _spec(self, *, timeout: float | None = None, expand: bool = False, output: object = None) -> TurnSpec:
        state, provider = self._state, self._provider
        options = state.options
        typed, output = None, state.policy.output if output is None else output
        if output is not None:
            from activecli._typed.output import Output

            typed = Output(output)
        setup = Setup(
            output_schema=None if typed is None else provider.native_schema(typed.schema),
            tools=options.tools,
            machine=state.machine(provider),
            working_dir=options.working_dir,
            model=self.model,
            permissions=state.inbox.permissions,
            instructions=options.instructions,
            mcp_servers=options.mcp_servers,
            max_turns=options.max_turns,
            trust_project=options.trust_project,
            allow=options.allow,
            background=options.background,
        )
        check_supported(provider, state.in_session(provider, setup))
        if _checks.boolean("expand", expand) and not provider.capabilities.expand:
            raise unsupported(provider, "expand")
        draft = self._unsent or self._draft
        spec = TurnSpec(
            provider=provider,
            setup=setup,
            message=draft.message or "",
            attachments=draft.attachments,
            expand=expand,
            output=typed,
            timeout=options.timeout if timeout is None else _checks.seconds("timeout", timeout),
            idle_timeout=options.idle_timeout,
        )
        for choice in options.fallback:
            for_choice(state, spec, choice)
        return spec

    def _spec_to_send(
        self,
        message: str | None,
        items: Iterable[AttachmentLike] | None,
        timeout: float | None,
        expand: bool,
        output: object = None,
    ) -> TurnSpec:
        """The spec for one call. What it was given replaces all that an earlier call was given."""
        if message is not None or items is not None:
            self._unsent = _Draft(
                self._draft.message if message is None else _checks.instance("message", message, str),
                self._draft.attachments if items is None else attachments._checked_list(items),
            )
        spec = self._spec(timeout=timeout, expand=expand, output=output)
        if not spec.message.strip() and not spec.attachments:
            raise ValueError("there is nothing to send: pass a message, or set one first")
        if budget := self._state.inbox.budget:
            budget._admit(spec.provider)
        return spec

    def _spec_to_compact(self, instructions: str | None, timeout: float | None) -> TurnSpec:
        state, provider = self._state, self._provider
        message = "" if instructions is None else _checks.instance("instructions", instructions, str).strip()
        if not provider.capabilities.compact:
            raise unsupported(provider, "compact()")
        if message and not provider.capabilities.compact_instructions:
            raise unsupported(provider, "instructions for compact()")
        if state.transcript.session(provider).stage == "new":
            text = f"There is nothing to compact: {provider.name} has taken no turn in this conversation."
            raise TurnFailedError(text, provider=provider.name)
        if budget := state.inbox.budget:
            budget._admit(provider)
        return replace(self._spec(timeout=timeout), message=message, attachments=(), output=None, compact=True)

    def _clear_used(self, draft: _Draft, spec: TurnSpec) -> None:
        """Clear what a written prompt has used up, unless it has been assigned again since `draft`."""
        if self._new_model == (spec.setup.model,):
            self._new_model = None
        message, items = self._draft
        message = None if message in (draft.message, spec.message) else message
        self._draft, self._unsent = _Draft(message, () if items is draft.attachments else items), None
