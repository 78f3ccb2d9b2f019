"""What a finished turn gives back."""

from __future__ import annotations

from typing import Any, Generic, Literal, TypeAlias

import msgspec
from typing_extensions import TypeVar

from activecli import _display, _wire

T = TypeVar("T", default=Any)

ToolKind: TypeAlias = Literal["read", "edit", "execute", "search", "fetch", "other"]


class Usage(msgspec.Struct, frozen=True, kw_only=True):
    """Tokens used by one turn. What the CLI did not report is `None`, not zero.

    The input, cache and output counts do not overlap. Reasoning is a part of the output.
    """

    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    total_tokens: int | None = None

    def __post_init__(self) -> None:
        if self.total_tokens is None:
            parts = self.input_tokens, self.cache_read_tokens, self.cache_write_tokens, self.output_tokens
            msgspec.structs.force_setattr(self, "total_tokens", _sum(*parts))

    def __add__(self, other: Usage) -> Usage:
        return Usage(**{name: _sum(getattr(self, name), getattr(other, name)) for name in self.__struct_fields__})


def _sum(*counts: int | None) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


class ToolCall(msgspec.Struct, frozen=True, kw_only=True):
    """One use of a tool, and how it ended. The fields that describe the call are those of `ToolCallEvent`."""

    id: str
    name: str
    kind: ToolKind = "other"
    input: dict[str, Any] = {}
    command: str | None = None
    paths: tuple[str, ...] = ()
    agent_id: str | None = None
    output: str | None = None
    """The first 4,000 characters of the tool's result, or `None` if it gave none."""
    is_error: bool = False
    diff: str | None = None
    """An edit, as a unified diff. `None` for other calls."""


class FileChange(msgspec.Struct, frozen=True):
    """What happened to one file. `path` is relative to the working directory, and `diff` is a patch for `git apply`."""

    path: str
    kind: Literal["added", "modified", "deleted"]
    diff: str

    def __repr__(self) -> str:
        return f"<FileChange {self.kind} {self.path!r}>"


class Model(msgspec.Struct, frozen=True, kw_only=True):
    """A model that the CLI offers. `id` is what `command.model` takes."""

    id: str
    name: str
    description: str = ""


class SlashCommand(msgspec.Struct, frozen=True, kw_only=True):
    """A command or skill that the CLI acts on in a message sent with `expand=True`."""

    name: str
    description: str = ""
    argument_hint: str = ""
    prefix: str = "/"
    """What goes before `name` in the message. For Codex's skills it is `$`."""


class Result(msgspec.Struct, Generic[T], frozen=True, kw_only=True):
    """A turn that completed or was interrupted. It prints as its text."""

    text: str
    """The main agent's final answer, without its commentary or any text that it withdrew."""
    output: T = None  # type: ignore[assignment]
    """The checked answer, if the turn was given `output=`."""
    status: Literal["completed", "interrupted"] = "completed"
    usage: Usage = Usage()
    """The tokens that this turn used."""
    cost_usd: float | None = None
    """The cost of this turn, from the CLI or else from the budget's `price`; `None` if neither says."""
    duration: float = 0.0
    """How long the turn took, in seconds."""
    tool_calls: list[ToolCall] = []
    """Every tool call of the turn, in order."""
    denials: list[ToolCall] = []
    """The tool calls that were refused."""
    plan: str | None = None
    """The plan that the agent proposed, if it did."""
    origin: Literal["user", "agent"] = "user"
    """Who began the turn. With `background=True` the agent can begin one."""
    provider: str = ""
    """The name of the provider that answered."""
    model: str | None = None
    """The model that answered, if the CLI says."""
    session_id: str | None = None
    changes: tuple[FileChange, ...] | None = None
    """With `checkpoints`, the files that changed during the turn, by whatever means."""
    _line: Any = None

    @property
    def raw(self) -> Any:
        """The frame with which the CLI ended the turn, decoded on demand; `None` if there was none."""
        return None if self._line is None else _wire.loads(self._line)

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON-able values, without `raw`."""
        return _public_fields(self)

    def to_json(self) -> str:
        """Return `to_dict()` as JSON text."""
        return _wire.dumps(self.to_dict()).decode()

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        text = self.text if len(self.text) <= 60 else self.text[:59] + "…"
        cost = "" if self.cost_usd is None else f" ${self.cost_usd:.4f}"
        return f"<Result {self.provider} {self.status} {text!r}{cost}>"

    def _repr_html_(self) -> str:
        return _display.html(self)


def _public_fields(struct: msgspec.Struct) -> dict[str, Any]:
    return {name: _plain(getattr(struct, name)) for name in struct.__struct_fields__ if not name.startswith("_")}


def _plain(value: object) -> Any:
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, BaseException):
        return {"type": type(value).__name__, "message": str(value)}
    return _wire.loads(_wire.dumps(value)) if value is not None and not isinstance(value, str | int | float) else value
