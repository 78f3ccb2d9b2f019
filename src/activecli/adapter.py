"""The contract between the engine and one CLI's protocol. Provisional: it may change in a minor release.

An adapter is a state machine with no I/O and no clock. Lines and intents go in through its methods; events and notices
come out in `output`, and bytes for the CLI's stdin in `outgoing`. The engine empties both after each call, and never
calls from two threads at once.

An adapter keeps these promises:

- Each `prompt()` is followed by exactly one `TurnEnded`, unless the process ends first.
- Each request from the CLI is answered, by `answer()` or by the adapter itself.
- Text goes through `delta()`, `finish_block()` and `discard_block()`, which keep the rules of blocks.
"""

from __future__ import annotations

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

import msgspec

from activecli import _wire
from activecli._allow import AllowRules
from activecli._fetch import Fetch
from activecli._files import Files, LocalFiles, RefusedFile
from activecli._wire import Json, Line, as_float, as_int, as_object, as_objects, as_text
from activecli.attachments import Attachment
from activecli.errors import ActiveCliError
from activecli.events import (
    Answer,
    BlockDiscardedEvent,
    Event,
    NoticeEvent,
    NoticeLevel,
    TextDeltaEvent,
    TextEvent,
    ThinkingDeltaEvent,
    ThinkingEvent,
    UnknownEvent,
)
from activecli.permissions import Permissions
from activecli.provider import Capabilities
from activecli.results import Model, Usage

if TYPE_CHECKING:
    from activecli._typed.tools import Tool

__all__ = [
    "TOOL_SERVER",
    "Abort",
    "Adapter",
    "AgentTurnStarted",
    "Alarm",
    "Answer",
    "Broken",
    "Capabilities",
    "Exchange",
    "Fetch",
    "Files",
    "Invoke",
    "Json",
    "Launch",
    "LeftOut",
    "Line",
    "PrivateFile",
    "Prompt",
    "RefusedFile",
    "SessionTaken",
    "Setup",
    "Spent",
    "StartAgain",
    "TurnEnded",
    "Withdrawn",
    "as_float",
    "as_int",
    "as_object",
    "as_objects",
    "as_text",
]

_log = logging.getLogger("activecli")

TOOL_SERVER = "activecli"
"""The name of the MCP server that holds a command's Python tools."""


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    """What a command wants of its CLI for the next turn."""

    working_dir: str
    machine: Files = LocalFiles()
    """Where the CLI runs. A provider and its adapter reach the disk in no other way."""
    session_id: str | None = None
    resume: bool = False
    """Whether `session_id` is to be continued, and not created."""
    model: str | None = None
    permissions: Permissions | None = None
    instructions: str | None = None
    mcp_servers: Mapping[str, Mapping[str, Any]] = {}
    """By name. A `type` of `stdio` has `command`, `args` and `env`; `http` and `sse` have `url` and `headers`."""
    max_turns: int | None = None
    trust_project: bool | None = None
    """With `None`, the project's own code runs only if the user has trusted the folder in this CLI."""
    allow: AllowRules = AllowRules()
    """The engine approves each request that these cover and that the adapter has marked `_allowable`."""
    background: bool = False
    output_schema: Json | None = None
    """What `Provider.native_schema` made of the type of this turn's answer."""
    tools: Mapping[str, Tool] = {}
    """Python functions, by name. They run unasked in every mode, and go by these names in events."""
    session_has_tools: bool = True
    """False if the session may have begun with other tools than these."""
    learned: Any = None
    """What the process before this one found out: see `StartAgain`."""


class Exchange(msgspec.Struct, frozen=True):
    """A turn that the CLI missed, because another provider took it."""

    message: str
    answer: str
    """The answer, after a digest of the tool calls."""


class Prompt(msgspec.Struct, frozen=True, kw_only=True):
    """One message."""

    text: str
    """With the paths of attached files and folders above it."""
    attachments: tuple[Attachment, ...] = ()
    """Images and PDFs."""
    expand: bool = False
    typed: bool = False
    """Whether a typed answer is wanted, by the CLI's own means or by the text."""
    missed: tuple[Exchange, ...] = ()

    def text_with_missed(self) -> str:
        """The text, with the missed turns, for a CLI that takes history in no other way."""
        if not self.missed:
            return self.text
        turns = "\n".join(f"<user>\n{t.message}\n</user>\n<assistant>\n{t.answer}\n</assistant>" for t in self.missed)
        history = f"These turns of this conversation took place without you:\n<history>\n{turns}\n</history>"
        # A slash command counts only at the very start.
        return f"{self.text}\n\n{history}" if self.expand else f"{history}\n\n{self.text}"


class PrivateFile(msgspec.Struct, frozen=True):
    """In arguments or variables: `prefix`, then the path of an owner-only file that lasts as long as the process."""

    name: str
    content: bytes
    prefix: str = ""


class LeftOut(msgspec.Struct, frozen=True):
    """A part of a project that a process goes without, because the project is not trusted."""

    what: str
    """For a person, as in `the hooks in .claude/settings.json`."""
    guards: bool = False
    """Whether it could have blocked a tool. The modes that act unasked are then refused, unless trust was decided."""


class Launch(msgspec.Struct, frozen=True):
    """How to start a process. The binary goes before `args`, and the provider's own `args` after."""

    args: list[str | PrivateFile]
    env: Mapping[str, str | PrivateFile | None] = {}
    left_out: tuple[LeftOut, ...] = ()
    """The engine makes one notice of these."""
    notices: tuple[str, ...] = ()
    """Any other warnings for the user."""
    findings: Any = None
    """What the provider read from the disk, for its adapter."""
    own_mode: Permissions | None = None
    """The mode that the user's own settings amount to. With no mode given, it is checked against `left_out`."""


class Spent(msgspec.Struct, kw_only=True):
    """A model call has ended. The engine charges the budget, and puts out a `UsageEvent`."""

    usage: Usage
    """Of all model calls since the last `TurnEnded`, counted as the next one will count them."""
    cost_usd: float | None = None
    goes_on: bool = False
    """Whether another model call is sure to follow, as after a reply that asked for tools."""
    calls: int | None = None
    """How many model calls the main agent has made since the prompt. See `Adapter.counts_calls`."""
    model: str | None = None
    """The model that answered, if it is not `Adapter.model`."""
    line: Line | None = None


class TurnEnded(msgspec.Struct, kw_only=True):
    """The turn is over. After an interrupt, the engine ends any command that the CLI has left running."""

    interrupted: bool = False
    error: ActiveCliError | None = None
    usage: Usage = Usage()
    cost_usd: float | None = None
    answer: str | None = None
    """The final answer, by the CLI's own marks. With `None`, it is the main agent's blocks after its last tool call."""
    text: str = ""
    """Stands in for those blocks if there were none."""
    model: str | None = None
    """The model that answered, if it is not `Adapter.model`."""
    withheld: bool = False
    """Whether a guard of the user's kept the prompt from the model. No other provider is then told it."""
    output: Any = None
    """The structured answer, as the CLI gave it."""
    denied: tuple[str, ...] = ()
    """The ids of tool calls that the CLI refused by itself."""
    origin: Literal["user", "agent"] = "user"
    line: Line | None = None


class AgentTurnStarted(msgspec.Struct):
    """A turn that no prompt asked for. It owns all output until a `TurnEnded` with the origin `agent`."""


class Withdrawn(msgspec.Struct):
    """The CLI no longer waits for this request or `Invoke`."""

    request_id: str


class Abort(msgspec.Struct):
    """The turn cannot succeed: interrupt it, and fail it with this error."""

    error: ActiveCliError


class Broken(msgspec.Struct):
    """The process is of no further use: stop it, and fail what waits for it with this error."""

    error: ActiveCliError


class Alarm(msgspec.Struct):
    """Call `action` after `delay` seconds."""

    delay: float
    action: Callable[[], object]


class Invoke(msgspec.Struct):
    """Run one of the user's functions, apart from the reader. `then` gets its value and its error, exactly once unless
    the process ends. The error is an `InterruptedError` if the call was given up.
    """

    id: str
    function: Callable[[], object]
    then: Callable[[object, BaseException | None], object]
    own: bool = False
    """Whether the function is the adapter's own. It then is no sign of life, and no side effect of the turn."""


class SessionTaken(ActiveCliError):
    """The id that was chosen for a new session is in use, so the engine should resume it."""


class StartAgain(ActiveCliError):
    """The process is of no use, but one that is launched with `learned` in its setup may be. A start is tried three
    times, and then fails with an `UnsupportedError` that has this message.
    """

    learned: Any = None


Output: TypeAlias = Event | Spent | TurnEnded | AgentTurnStarted | Withdrawn | Abort | Broken | Alarm | Invoke | Fetch


class _Block:
    """A block of text or reasoning whose deltas are still coming."""

    __slots__ = ("agent_id", "delta_type", "id", "joined", "parts")

    def __init__(self, block_id: str, thinking: bool, agent_id: str | None) -> None:
        self.id = block_id
        self.agent_id = agent_id
        self.delta_type = ThinkingDeltaEvent if thinking else TextDeltaEvent
        self.joined: list[str] = []
        self.parts: list[str] = []

    def text(self) -> str:
        return "".join(self.joined + self.parts)


class Adapter(ABC):
    """One process's side of a CLI's protocol."""

    counts_turns: ClassVar[bool] = False
    """Whether the CLI enforces `max_turns` itself. If not, the engine does."""
    counts_calls: ClassVar[bool] = False
    """Whether each `Spent` has `calls`. If not, the engine takes each round of tool calls for a model call."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.output: list[Output] = []
        self.outgoing: list[bytes] = []
        self.ready = False
        """True when `start()` or `configure()` is complete, and a prompt can be sent."""
        self.has_prices = True
        """Set it to false if the CLI, though it reports cost, has no prices for the model. Set it before `ready`."""
        self.busy = False
        """True while work that outlived its turn goes on."""
        self.compacting = False
        """True while the CLI summarises its history, which can keep it silent for minutes."""
        self.tasks: Mapping[str, str] = {}
        """That work, as descriptions by id. Other threads read it, so replace it and never change it."""
        self.session_id = setup.session_id
        self.model = setup.model
        """The model in use, in the CLI's own words once it has said."""
        self.version: str | None = None
        """The CLI's version, once it has said. The engine refuses one below the provider's `oldest`."""
        self.may_be_old = False
        """Set it if the CLI acts as old versions do and names none. The engine then runs it with `--version`."""
        self.launch = Launch([])
        """From `start()` on, how the process was started."""
        self.wants_bridge = False
        """Set it in `__init__` to get `bridge`."""
        self.bridge: Json | None = None
        """From `start()` on, a stdio MCP server for `setup.tools`: `command`, `args` and a secret `env`."""
        self.blocks: dict[object, _Block] = {}
        """The open blocks, by any key that the adapter likes."""
        self._nonce = os.urandom(4).hex()
        self._serial = 0

    @abstractmethod
    def start(self) -> None:
        """Begin the handshake. Set `ready` once it is done."""

    @abstractmethod
    def handle(self, frame: Json, line: Line) -> bool:
        """Take one JSON object from the CLI. Return `False` if it is not recognised."""

    @abstractmethod
    def prompt(self, prompt: Prompt) -> None:
        """Start a turn."""

    @abstractmethod
    def interrupt(self) -> None:
        """End the turn, or with none, the background work. If the CLI cannot take that yet, do it when it can."""

    @abstractmethod
    def answer(self, request_id: str, answer: Answer) -> None:
        """Reply to a request that was put out as an event. The outcome `withdrawn` follows an `interrupt()`."""

    def steer(self, text: str, then: Callable[[bool], object]) -> None:
        """Add a message to the running turn, and say whether it came in time. For the capability `steer`."""
        raise NotImplementedError

    def list_models(self, then: Callable[[list[Model] | ActiveCliError], object]) -> None:
        """For the capability `models`."""
        raise NotImplementedError

    def note_tool_call(self, name: str, arguments: Json) -> None:  # noqa: B027
        """A Python tool is about to run. For a CLI whose own frames leave out the arguments."""

    def configure(self, setup: Setup) -> bool:
        """Move the live process to `setup`, or return `False` to have it restarted. Clear `ready` while that takes."""
        if self.needs_restart(setup):
            return False
        self.setup = setup
        return True

    def needs_restart(self, setup: Setup) -> bool:
        """Whether `setup` is beyond the live process. Changes nothing."""
        return (setup.model, setup.permissions) != (self.setup.model, self.setup.permissions)

    def explain_exit(self, exit_code: int, stderr: str) -> ActiveCliError | None:
        """A better error than `CliExitedError` for an unexpected exit, if there is one."""
        return None

    def answer_so_far(self) -> str | None:
        """`TurnEnded.answer` for a turn whose process was lost. It is asked after `hang_up()`."""
        return None

    def hang_up(self) -> None:
        """No more lines will come: put out what is held back."""
        self.finish_blocks()

    def receive(self, lines: list[Line]) -> None:
        """Take whole lines, with their newlines. Override it only to put a faster path in front of `receive_line`."""
        for line in lines:
            self.receive_line(line)

    def receive_line(self, line: Line) -> None:
        if not line or line.isspace():
            return
        frame = _wire.loads(line)
        try:
            if isinstance(frame, dict) and self.handle(frame, line):
                return
        except Exception:
            _log.debug("a frame had a shape that the adapter did not expect", exc_info=True)
        self.output.append(UnknownEvent(_line=line))

    def send(self, frame: Mapping[str, Any]) -> None:
        self.outgoing += _wire.one_line(frame), b"\n"

    def notice(self, text: str, line: Line | None = None, *, level: NoticeLevel = "warning") -> None:
        """Tell the user something that is no part of an answer. The engine masks secrets in it, and logs it."""
        self.output.append(NoticeEvent(level=level, text=text, _line=line))

    def new_id(self) -> str:
        """An id for a block or a request that no other process will use."""
        self._serial += 1
        return f"{self._nonce}-{self._serial}"

    def delta(
        self, key: object, text: str, line: Line | None, *, thinking: bool = False, agent_id: str | None = None
    ) -> None:
        """Add to the block under `key`, and open it if need be."""
        if text:
            block = self.blocks.get(key)
            if block is None:
                block = self.blocks[key] = _Block(self.new_id(), thinking, agent_id)
            block.parts.append(text)
            self.output.append(block.delta_type(block_id=block.id, text=text, agent_id=agent_id, _line=line))

    def finish_block(
        self,
        key: object,
        text: str | None = None,
        line: Line | None = None,
        *,
        thinking: bool = False,
        agent_id: str | None = None,
    ) -> None:
        """End a block. If the CLI gives its whole `text`, that is the truth, and the deltas are made to agree."""
        streamed = self.blocks[key].text() if key in self.blocks else ""
        if text is None:
            text = streamed
        elif not text.startswith(streamed):
            self.discard_block(key)
            streamed = ""
        self.delta(key, text[len(streamed) :], None, thinking=thinking, agent_id=agent_id)
        if block := self.blocks.pop(key, None):
            whole = TextEvent if block.delta_type is TextDeltaEvent else ThinkingEvent
            self.output.append(whole(block_id=block.id, text=text, agent_id=block.agent_id, _line=line))

    def discard_block(self, key: object) -> None:
        if block := self.blocks.pop(key, None):
            self.output.append(BlockDiscardedEvent(block_id=block.id, agent_id=block.agent_id))

    def finish_blocks(self) -> None:
        """End each open block with the text that it has."""
        for key in list(self.blocks):
            self.finish_block(key)

    def discard_blocks(self) -> None:
        for key in list(self.blocks):
            self.discard_block(key)

    def take_output(self) -> list[Output]:
        """For the engine: hand over `output`."""
        for block in self.blocks.values():
            if len(block.parts) > 256:  # a million small strings weigh many times their text
                block.joined.append("".join(block.parts))
                block.parts.clear()
        output, self.output = self.output, []
        return output
