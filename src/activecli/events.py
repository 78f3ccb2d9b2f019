"""What happens during a conversation, in the same terms for every CLI.

The set is open: later releases may add kinds, so a `match` should let the others pass.
"""

from __future__ import annotations

import re
import reprlib
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, Self, TypeAlias

import msgspec

from activecli import _checks, _wire
from activecli.errors import UnsupportedError
from activecli.permissions import Permissions, _checked
from activecli.results import Result, ToolKind, Usage, _public_fields

Outcome: TypeAlias = Literal["approved", "denied", "answered", "withdrawn"]
NoticeLevel: TypeAlias = Literal["info", "warning"]
Stage: TypeAlias = Literal["started", "ended"]
TodoStatus: TypeAlias = Literal["pending", "in-progress", "done"]

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 200


def _tag(class_name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", class_name.rpartition(".")[2].removesuffix("Event")).lower()


class Event(msgspec.Struct, kw_only=True, tag=_tag):
    """The base of all events."""

    seq: int = 0
    """The event's number. It counts up from 1 through the life of a command."""
    agent_id: str | None = None
    """The subagent that this comes from, or `None` for the main agent."""
    _line: Any = None

    @property
    def type(self) -> str:
        """The kind of event, such as `"text_delta"`."""
        return str(self.__struct_config__.tag)

    @property
    def raw(self) -> Any:
        """The CLI's own frame, decoded on demand; `None` if the library made the event."""
        return None if self._line is None else _wire.loads(self._line)

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON-able values, with `type` and without `raw`."""
        return {"type": self.type, **_public_fields(self)}

    def to_json(self) -> str:
        """Return `to_dict()` as JSON text."""
        return _wire.dumps(self.to_dict()).decode()

    def to_sse(self) -> str:
        """A server-sent event whose id is `seq` and whose data is `to_json()`."""
        return f"id: {self.seq}\ndata: {self.to_json()}\n\n"

    def __repr__(self) -> str:
        values = ((name, getattr(self, name)) for name in self.__struct_fields__ if not name.startswith("_"))
        shown = ", ".join(f"{name}={_short.repr(value)}" for name, value in values if value is not None)
        return f"{type(self).__name__}({shown})"


class SessionEvent(Event, kw_only=True):
    """A new process has started, and says what it has loaded."""

    session_id: str | None = None
    model: str | None = None
    mcp_servers: tuple[str, ...] = ()
    """The names of its MCP servers."""
    credential: str | None = None
    """Where the CLI's credential comes from, in the CLI's words; never the credential itself."""


# Deltas hold only text, and come in numbers that would set the collector off again and again.
class TextDeltaEvent(Event, kw_only=True, gc=False):
    """A piece of text, as the model writes it."""

    block_id: str
    """The same for all pieces of one block of text, and for the `TextEvent` that follows them."""
    text: str


class ThinkingDeltaEvent(Event, kw_only=True, gc=False):
    """A piece of a block of reasoning."""

    block_id: str
    text: str


class TextEvent(Event, kw_only=True):
    """A whole block of text: the sum of its deltas."""

    block_id: str
    text: str


class ThinkingEvent(Event, kw_only=True):
    """A whole block of reasoning: the sum of its deltas."""

    block_id: str
    text: str


class BlockDiscardedEvent(Event, kw_only=True):
    """Remove this block from your display: the model's stream broke, or the CLI withdrew the text."""

    block_id: str


class ToolCallEvent(Event, kw_only=True):
    """The agent wants to use a tool. The call may still be refused."""

    id: str
    """The same in all the events about this call."""
    name: str
    """The CLI's name for the tool."""
    kind: ToolKind = "other"
    """What sort of tool it is, in the same words on every CLI."""
    input: dict[str, Any] = {}
    """The arguments, in the CLI's form."""
    command: str | None = None
    """The shell command, if the call runs one."""
    paths: tuple[str, ...] = ()
    """The files that the call names."""
    diff: str | None = None
    """An edit, as a unified diff. `None` for other calls."""


class ToolOutputEvent(Event, kw_only=True, gc=False):
    """What the running command with this `id` has printed since its last such event."""

    id: str
    text: str


class ToolResultEvent(Event, kw_only=True):
    """How the tool call with this `id` ended."""

    id: str
    text: str = ""
    is_error: bool = False


class Question(msgspec.Struct, frozen=True, kw_only=True):
    """One question from the agent. An answer need not be one of the options."""

    text: str
    header: str = ""
    """A short title for the question."""
    options: tuple[str, ...] = ()
    """The answers that the agent suggests."""
    multiple: bool = False
    """Whether several answers may be chosen."""


class Answer(msgspec.Struct, frozen=True):
    """How a request was settled, as an adapter is told it."""

    outcome: Outcome
    message: str = ""
    updated_input: dict[str, Any] | None = None
    remember: bool = False
    answers: dict[str, list[str]] | None = None
    """The chosen labels, by the text of the question."""
    permissions: Permissions | None = None
    values: dict[str, Any] | None = None
    """What a form was filled in with."""


class RequestEvent(Event, kw_only=True):
    """The base of the events that wait for an answer.

    Answering never blocks and is safe from any thread. The first answer wins; a later one returns `False`.
    """

    request_id: str
    _request: Any = None

    def deny(self, message: str = "") -> bool:
        """Refuse the request.

        Args:
            message: The reason, for the model. Not every CLI passes it on.

        Returns:
            False if the request was already answered or withdrawn.
        """
        return self._settle(Answer("denied", _checks.instance("message", message, str)))

    def defer(self) -> bool:
        """Keep the request open after the handler returns or the iterator moves on, to answer it later."""
        return self._request is not None and bool(self._request.defer())

    def _awaits_reader(self) -> bool:
        """Whether it is still open, and is for whoever iterates the turn to answer."""
        request = self._request
        return request is not None and request.handler is None and request.answer is None

    def _settle(self, answer: Answer) -> bool:
        return self._request is not None and bool(self._request.settle(answer))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled request can be read but not answered."""
        return msgspec.Struct.__reduce__(msgspec.structs.replace(self, _request=None))  # type: ignore[return-value]

    def __deepcopy__(self, memo: object) -> Self:
        return self


class PermissionRequestEvent(RequestEvent, kw_only=True):
    """The agent asks whether it may use a tool. The fields that describe the call are those of `ToolCallEvent`."""

    id: str
    name: str
    kind: ToolKind = "other"
    input: dict[str, Any] = {}
    command: str | None = None
    paths: tuple[str, ...] = ()
    diff: str | None = None
    """An edit, as a unified diff. `None` for other calls."""
    can_edit: bool = False
    """Whether `approve()` takes `updated_input`."""
    _allowable: bool = False
    """Whether `allow=` may approve it: `command` is the whole script, for a POSIX shell in the project, and the CLI
    asks only because none of the user's rules covers it.
    """

    def approve(self, updated_input: Mapping[str, Any] | None = None, *, remember: bool = False) -> bool:
        """Let the call run.

        Args:
            updated_input: Other arguments with which to run the tool.
            remember: Whether also to approve later calls of this tool with the same command or paths.

        Returns:
            False if the request was already answered or withdrawn.

        Raises:
            UnsupportedError: `updated_input` was given, and `can_edit` is false.
            ValueError: Both arguments were given.
        """
        if updated_input is None:
            return self._settle(Answer("approved", remember=remember))
        if not self.can_edit:
            raise UnsupportedError("This CLI cannot run a tool with changed input. Approve it as it is, or deny it.")
        if not isinstance(updated_input, Mapping):
            raise _checks.wrong_type("updated_input", "a mapping", updated_input)
        if remember:
            raise ValueError("remember cannot go with updated_input: it would approve the unchanged input next time")
        return self._settle(Answer("approved", updated_input=_wire.loads(_wire.dumps(updated_input))))


class QuestionEvent(RequestEvent, kw_only=True):
    """The agent asks the user something."""

    questions: tuple[Question, ...]

    def answer(self, answers: Mapping[str, str | Sequence[str]] | Sequence[str | Sequence[str]]) -> bool:
        """Answer the questions.

        Args:
            answers: One answer for each question in order, or a mapping from a question's text to its answer. An answer
                is a string, or a list of strings to choose several.

        Raises:
            ValueError: The answers do not match the questions.
        """
        texts = [question.text for question in self.questions]
        if not isinstance(answers, Mapping):
            listed = [answers] if isinstance(answers, str) else list(answers)
            if len(listed) != len(texts):
                raise ValueError(f"got {len(listed)} answers to {len(texts)} questions")
            answers = dict(zip(texts, listed, strict=True))
        if unknown := [text for text in answers if text not in texts]:
            raise ValueError(f"{unknown[0]!r} was not asked; the questions are {texts}")
        chosen = {
            text: [labels] if isinstance(labels, str) else list(_checks.arguments("an answer", labels))
            for text, labels in answers.items()
        }
        return self._settle(Answer("answered", answers=chosen))


class PlanEvent(RequestEvent, kw_only=True):
    """The agent has a plan and asks to leave the plan mode."""

    text: str

    def approve(self, permissions: Permissions | str = "ask-before-edit") -> bool:
        """Let the agent carry out the plan.

        Args:
            permissions: The mode in which it continues. This becomes `command.permissions`.

        Raises:
            ValueError: The mode is `plan`.
        """
        mode = _checked(Permissions(permissions))
        if mode is Permissions.PLAN:
            raise ValueError("approving a plan leaves the plan mode; to stay in it, call deny()")
        return self._settle(Answer("approved", permissions=mode))


class FormEvent(RequestEvent, kw_only=True):
    """An MCP server asks the user to fill in a form. `schema` is a JSON Schema with a property for each field."""

    server: str
    message: str
    schema: dict[str, Any] = {}

    def submit(self, values: Mapping[str, Any]) -> bool:
        """Send the completed form to the server.

        Args:
            values: A value for each field, by its name in `schema`.

        Raises:
            ValueError: The values do not fit the schema. The form stays open.
        """
        from activecli import _forms

        if not isinstance(values, Mapping):
            raise _checks.wrong_type("values", "a mapping", values)
        return self._settle(Answer("answered", values=_forms.checked(values, self.schema)))


class RequestResolvedEvent(Event, kw_only=True):
    """A request was answered, or the CLI withdrew it."""

    request_id: str
    outcome: Outcome


class RetryEvent(Event, kw_only=True):
    """The CLI or the library will try again after `delay` seconds."""

    attempt: int
    reason: str
    delay: float | None = None
    _cause: Any = None
    """The `TurnFailedError` that the attempt amounts to, if the adapter can tell."""


class ProviderChangedEvent(Event, kw_only=True):
    """The turn goes on with a fallback, whose name is `provider`. `reason` says why the one before it could not."""

    provider: str
    reason: str
    _cause: Any = None
    """The error of the provider before it."""
    _model: str | None = None
    """The model that the fallback is asked for."""


class NoticeEvent(Event, kw_only=True):
    """A warning from the CLI, or a note that the library left something out. It is also logged."""

    level: NoticeLevel = "warning"
    text: str


class UsageEvent(Event, kw_only=True):
    """What the turn has used so far. It comes after each model call."""

    usage: Usage
    cost_usd: float | None = None


class ContextEvent(Event, kw_only=True):
    """How full the main agent's context is, in tokens. What the CLI does not tell is `None`."""

    used: int | None
    window: int | None = None


class QuotaWindow(msgspec.Struct, frozen=True, kw_only=True):
    """One of a subscription's limits."""

    name: str
    """The span that it covers, such as `five_hour` or `seven_day`."""
    used: float | None
    """From 0 to 1."""
    resets_at: datetime | None = None
    """An aware time."""


class QuotaEvent(Event, kw_only=True):
    """How much of the subscription is used. It holds every window that is known."""

    windows: tuple[QuotaWindow, ...]


class Todo(msgspec.Struct, frozen=True, kw_only=True):
    """One item of the agent's to-do list."""

    text: str
    status: TodoStatus = "pending"


class TodoEvent(Event, kw_only=True):
    """The agent's whole to-do list, after a change."""

    items: tuple[Todo, ...]


class CompactionEvent(Event, kw_only=True):
    """The CLI summarises its history. Each `started` is followed by an `ended`, whether or not it succeeded."""

    stage: Stage


class SubagentEvent(Event, kw_only=True):
    """A subagent starts or ends. Its own events have `subagent_id` as their `agent_id`."""

    subagent_id: str
    stage: Stage
    description: str = ""


class ResultEvent(Event, kw_only=True):
    """The last event of a turn that completed or was interrupted."""

    result: Result[Any]


class TurnFailedEvent(Event, kw_only=True):
    """The last event of a turn that failed."""

    error: BaseException


class LaggedEvent(Event, kw_only=True):
    """Takes the place of `missed` events, which were dropped because you did not read them in time."""

    missed: int


class UnknownEvent(Event, kw_only=True):
    """A line that the adapter does not recognise. `raw` is its JSON value, or its text if it has none."""
