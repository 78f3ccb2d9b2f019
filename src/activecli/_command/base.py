"""The part of a command that never waits: its settings, its previews and what it has to show."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self, Unpack

from activecli import _checks, _display, _providers, attachments, permissions
from activecli._command import preview
from activecli._command.conversation import Conversation, Entry, Session
from activecli._command.core import Core
from activecli._command.options import CommandOptions, Options, check_supported, model_name, unsupported
from activecli._command.turn import TurnSpec
from activecli._host.machine import LOCAL
from activecli.adapter import Setup
from activecli.attachments import Attachment, AttachmentLike
from activecli.events import RequestEvent
from activecli.permissions import Permissions
from activecli.provider import Provider, ProviderLike
from activecli.results import Result


class _Draft(NamedTuple):
    """A message with its attachments."""

    message: str | None = None
    attachments: tuple[str | Attachment, ...] = ()


class CommandBase:
    def __init__(self, provider: Provider, options: Options, conversation: Conversation) -> None:
        self._core = Core(options, conversation)
        self._provider = provider
        self._draft = _Draft()  # What has been assigned.
        self._unsent: _Draft | None = None  # The arguments of a send() whose prompt has not been written.
        # A model that was assigned since the last send(). It goes to whichever provider takes the next turn.
        self._new_model: tuple[str | None] | None = None
        _display.fit_into_ipython()
        if options.resume is not None:
            if not provider.capabilities.resume:
                raise unsupported(provider, "resume")
            conversation.sessions[provider.name] = Session(
                id=options.resume, stage="saved", model=self.model, told=len(conversation.turns)
            )

    @classmethod
    def open(cls, provider: ProviderLike, **options: Unpack[CommandOptions]) -> Self:
        """Record what is wanted. Nothing runs before `send()` or `start()`."""
        chosen, checked = _providers.resolve(provider), Options(options)
        command = cls(chosen, checked, Conversation(working_dir=checked.working_dir, provider=chosen.name))
        return command if checked.model is None else command.set_model(checked.model)

    @classmethod
    def load(cls, state: str | bytes, provider: ProviderLike | None = None, **options: Unpack[CommandOptions]) -> Self:
        """Carry on from `save()`. Explicit arguments win over what was saved."""
        if not isinstance(state, str | bytes):
            raise _checks.wrong_type("state", "the str that save() returned", state)
        conversation = Conversation.load(state)
        if provider is None and conversation.provider not in _providers.BUILT_IN:
            raise ValueError(f"the state was saved with the provider {conversation.provider!r}: pass it as provider")
        chosen = _providers.resolve(provider or conversation.provider)
        checked = Options({**options, "working_dir": options.get("working_dir") or conversation.working_dir})
        conversation.working_dir = checked.working_dir
        command = cls(chosen, checked, conversation)
        return command if options.get("model") is None else command.set_model(checked.model)

    def save(self) -> str:
        """The conversation as versioned JSON, for `load()`. It holds no credentials and no permission mode."""
        conversation = self._core.conversation
        with self._core.lock:
            conversation.provider = self._provider.name
            session = conversation.session(self._provider)
            in_use, session.model = session.model, self.model
            try:
                return conversation.save()
            finally:
                session.model = in_use

    @property
    def message(self) -> str | None:
        """What the next `send()` says."""
        return (self._unsent or self._draft).message

    @message.setter
    def message(self, message: str | None) -> None:
        checked = None if message is None else _checks.instance("message", message, str)
        self._draft, self._unsent = _Draft(checked, self._draft.attachments), None

    @property
    def model(self) -> str | None:
        """`None` leaves the choice to the CLI. Each provider keeps its own."""
        return self._new_model[0] if self._new_model else self._core.conversation.session(self._provider).model

    @model.setter
    def model(self, model: str | None) -> None:
        self._new_model = (model_name(model),)

    @property
    def permissions(self) -> Permissions | None:
        """The ceiling on what runs unasked. With `None`, the user's own rules decide, and the rest is asked."""
        return self._core.permissions

    @permissions.setter
    def permissions(self, mode: Permissions | str | None) -> None:
        checked = permissions._checked(mode)
        self._core.options.check_mode(checked)
        self._core.permissions = checked

    @property
    def provider(self) -> Provider:
        """The CLI that takes the next turn."""
        return self._provider

    @provider.setter
    def provider(self, provider: ProviderLike) -> None:
        self._provider = _providers.resolve(provider)

    @property
    def attachments(self) -> list[str | Attachment]:
        """A copy of what goes with the next message. Paths are absolute."""
        return list(self._draft.attachments)

    @attachments.setter
    def attachments(self, items: Iterable[AttachmentLike] | None) -> None:
        checked = () if items is None else attachments._checked_list(items)
        self._draft, self._unsent = _Draft(self.message, checked), None

    def set_message(self, message: str | None) -> Self:
        self.message = message
        return self

    def set_model(self, model: str | None) -> Self:
        self.model = model
        return self

    def set_permissions(self, permissions: Permissions | str | None) -> Self:
        self.permissions = permissions
        return self

    def set_provider(self, provider: ProviderLike) -> Self:
        self.provider = provider
        return self

    def set_attachments(self, attachments: Iterable[AttachmentLike] | None) -> Self:
        self.attachments = attachments
        return self

    def set_attachment(self, attachment: AttachmentLike) -> Self:
        """Replace the attachments with this one."""
        return self.set_attachments([attachment])

    @property
    def working_dir(self) -> str:
        return self._core.options.working_dir

    @property
    def session_id(self) -> str | None:
        """The current provider's session. `None` until the first turn, where the CLI chooses it."""
        return self._core.conversation.session(self._provider).id

    @property
    def pid(self) -> int | None:
        """The CLI's process, while there is one."""
        return self._core.pid

    @property
    def history(self) -> list[Result[Any]]:
        """The turns that completed or were interrupted."""
        return [entry.result for entry in self._core.conversation.history()]

    @property
    def total_cost_usd(self) -> float | None:
        """What all turns cost, failed ones too. `None` once a turn was unpriced."""
        return self._core.conversation.total_cost_usd

    @property
    def pending_requests(self) -> Mapping[str, RequestEvent]:
        """The requests that wait for an answer, by `request_id`."""
        return {key: request.event for key, request in self._core.requests.pending.copy().items()}

    def to_argv(self, *, output: object = None) -> list[str]:
        """The arguments of a process for the next `send()`, less the binary. `<name>` stands for a private file."""
        return preview.argv(self._core, self._order(output=output))

    def to_payload(self, *, output: object = None) -> str:
        """The line that the next `send()` would write, less its ids."""
        return preview.payload(self._core, self._order(output=output))

    def inspect(self, *, output: object = None) -> str:
        """What the next `send()` would do, for a person, with secrets masked."""
        order = self._order(output=output)
        return preview.describe(self._core, order, self._restart_due(order))

    def __repr__(self) -> str:
        core = self._core
        state = "closed" if core.closing else "running" if core.turn else "idle" if core.pid else "no process"
        return f"<{type(self).__name__} {self._provider.name} {state}, {len(self.history)} turns>"

    def _repr_html_(self) -> str:
        return _display.html(self)

    def _snapshot(self) -> tuple[int, bool, list[Entry]]:
        """At one moment: the latest event's `seq`, whether any work or start is under way, and the turns so far."""
        core = self._core
        with core.lock:
            return core.replay.seq, not core.idle or bool(core.starts), core.conversation.history()

    def _restart_due(self, order: TurnSpec) -> bool:
        raise NotImplementedError

    def _order(self, *, timeout: float | None = None, expand: bool = False, output: object = None) -> TurnSpec:
        core, provider = self._core, self._provider
        options = core.options
        typed, output = None, options.output if output is None else output
        if output is not None:
            from activecli._typed.output import Output

            typed = Output(output)
        setup = Setup(
            output_schema=None if typed is None else provider.native_schema(typed.schema),
            tools=options.tools,
            machine=LOCAL,
            working_dir=options.working_dir,
            model=self.model,
            permissions=core.permissions,
            instructions=options.instructions,
            mcp_servers=options.mcp_servers,
            max_turns=options.max_turns,
            trust_project=options.trust_project,
            allow=options.allow,
            background=options.background,
        )
        check_supported(provider, core.in_session(setup, core.conversation.session(provider)))
        if _checks.boolean("expand", expand) and not provider.capabilities.expand:
            raise unsupported(provider, "expand")
        draft = self._unsent or self._draft
        return TurnSpec(
            provider=provider,
            setup=setup,
            message=draft.message or "",
            attachments=draft.attachments,
            expand=expand,
            output=typed,
            timeout=options.timeout if timeout is None else _checks.seconds("timeout", timeout),
            idle_timeout=options.idle_timeout,
            on_sent=self._on_sent(),
        )

    def _order_to_send(
        self,
        message: str | None,
        items: Iterable[AttachmentLike] | None,
        timeout: float | None,
        expand: bool,
        output: object = None,
    ) -> TurnSpec:
        """The order for one call. What it was given replaces all that an earlier call was given."""
        if message is not None or items is not None:
            self._unsent = _Draft(
                self._draft.message if message is None else _checks.instance("message", message, str),
                self._draft.attachments if items is None else attachments._checked_list(items),
            )
        order = self._order(timeout=timeout, expand=expand, output=output)
        if not order.message.strip() and not order.attachments:
            raise ValueError("there is nothing to send: pass a message, or set one first")
        if budget := self._core.options.budget:
            budget._admit(order.provider)
        return order

    def _on_sent(self) -> Callable[[TurnSpec], None]:
        """What the driver calls once the prompt is written, to clear the message and attachments that are set now.

        It refers to the command weakly, since a command that is dropped has to end its process.
        """
        draft, command = self._draft, weakref.ref(self)

        def sent(order: TurnSpec) -> None:
            if (alive := command()) is not None:
                alive._clear_used(order, draft)

        return sent

    def _clear_used(self, order: TurnSpec, draft: _Draft) -> None:
        """Clear what an order has used up, unless it has been assigned again."""
        self._core.conversation.session(order.provider).model = order.setup.model
        if self._new_model == (order.setup.model,):
            self._new_model = None
        message, items = self._draft
        message = None if message in (draft.message, order.message) else message
        self._draft, self._unsent = _Draft(message, () if items is draft.attachments else items), None
