"""The contract between the engine and one CLI's protocol. Provisional: it may change in a minor release.

An adapter is a state machine with no I/O and no clock. Lines and intents go in through its methods; events and notices
come out in `output`, and bytes for the CLI's stdin in `outgoing`. The engine empties both after each call, and never
calls from two threads at once.

An adapter keeps these promises:

- Each `prompt()` and each `compact()` is followed by exactly one `TurnEnded`, unless the process ends first.
- Each request from the CLI is answered, by `answer()` or by the adapter itself.
- Text goes through `delta()`, `finish_block()` and `discard_block()`, which keep the rules of blocks.
- `compacting` is false again before the `TurnEnded` of its turn.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from activecli import _lazy, _wire
from activecli._contract import (
    TOOL_SERVER,
    Abort,
    AgentTurnStarted,
    Alarm,
    Branch,
    Broken,
    Capabilities,
    Exchange,
    Invoke,
    Launch,
    LeftOut,
    Output,
    PrivateFile,
    Prompt,
    SessionTaken,
    Setup,
    Spent,
    StartAgain,
    TurnEnded,
    Withdrawn,
)
from activecli._fetch import Fetch
from activecli._files import Files, RefusedFile
from activecli._footprint import Folder, Footprint, Record
from activecli._store import SessionStore, StoreAccess
from activecli._wire import Json, Line, as_float, as_int, as_object, as_objects, as_text
from activecli.errors import ActiveCliError
from activecli.events import (
    Answer,
    BlockDiscardedEvent,
    CompactionEvent,
    NoticeEvent,
    NoticeLevel,
    SubagentEvent,
    TextDeltaEvent,
    TextEvent,
    ThinkingDeltaEvent,
    ThinkingEvent,
    UnknownEvent,
)
from activecli.results import Model, SlashCommand
from activecli.status import McpServer

if TYPE_CHECKING:
    from activecli._providers.acp.adapter import AcpAdapter
    from activecli._providers.acp.calls import AcpCall
    from activecli._providers.acp.profile import AcpProfile
    from activecli._providers.acp.provider import AcpProvider
    from activecli._providers.jsonrpc import Reply, RpcError, RpcId
else:
    _, __getattr__, __dir__ = _lazy.exports(
        globals(),
        {
            "_providers.acp.adapter": "AcpAdapter",
            "_providers.acp.calls": "AcpCall",
            "_providers.acp.profile": "AcpProfile",
            "_providers.acp.provider": "AcpProvider",
            "_providers.jsonrpc": "Reply RpcError RpcId",
        },
    )

__all__ = [
    "TOOL_SERVER",
    "Abort",
    "AcpAdapter",
    "AcpCall",
    "AcpProfile",
    "AcpProvider",
    "Adapter",
    "AgentTurnStarted",
    "Alarm",
    "Answer",
    "Branch",
    "Broken",
    "Capabilities",
    "Exchange",
    "Fetch",
    "Files",
    "Folder",
    "Footprint",
    "Invoke",
    "Json",
    "Launch",
    "LeftOut",
    "Line",
    "PrivateFile",
    "Prompt",
    "Record",
    "RefusedFile",
    "Reply",
    "RpcError",
    "RpcId",
    "SessionStore",
    "SessionTaken",
    "Setup",
    "Spent",
    "StartAgain",
    "StoreAccess",
    "TurnEnded",
    "Withdrawn",
    "as_float",
    "as_int",
    "as_object",
    "as_objects",
    "as_text",
]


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
    delta_mark: ClassVar[bytes | None] = None
    """What is once in each line that only adds text. Other lines may have the adapter read a place's files, which is
    slow, so there they are taken off the event loop.
    """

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
        self.has_last_words = False
        """Set it in `hang_up()` to give the CLI a moment to read what was sent there, before it is signalled."""
        self.is_watched: Callable[[], bool] = lambda: False
        """Whether anyone is reading events now. What the CLI tells only when polled is polled only then."""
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
        self.http_bridge: Json | None = None
        """The same server over HTTP on the CLI's loopback: `type`, `url` and secret `headers`."""
        self.blocks: dict[object, _Block] = {}
        """The open blocks, by any key that the adapter likes."""
        self._compacting = False
        self._subagents: dict[str, str] = {}  # Those that run, as descriptions by id.
        self._nonce = os.urandom(4).hex()
        self._serial = 0

    @property
    def compacting(self) -> bool:
        """Whether the CLI is summarising its history, which can keep it silent for minutes. A change is an event."""
        return self._compacting

    @compacting.setter
    def compacting(self, running: bool) -> None:
        if running != self._compacting:
            self._compacting = running
            self.output.append(CompactionEvent(stage="started" if running else "ended"))

    @abstractmethod
    def start(self) -> None:
        """Begin the handshake. Set `ready` once it is done."""

    @abstractmethod
    def handle(self, frame: Json, line: Line) -> bool:
        """Take one JSON object from the CLI. Return `False` if it is not recognised. Raising fails the turn."""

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

    def compact(self, instructions: str | None) -> None:
        """Start a turn that only summarises the history. If that fails, its `TurnEnded` has an error."""
        raise NotImplementedError

    def list_slash_commands(self, then: Callable[[list[SlashCommand] | ActiveCliError], object]) -> None:
        """For the capability `slash_commands`."""
        raise NotImplementedError

    def list_mcp_servers(self, then: Callable[[list[McpServer] | ActiveCliError], object]) -> None:
        """For the capability `mcp_status`. The engine leaves out `TOOL_SERVER`, and asks again while one is pending."""
        raise NotImplementedError

    def note_tool_call(self, name: str, arguments: Json) -> None:  # noqa: B027
        """A Python tool is about to run. For a CLI whose own frames leave out the arguments."""

    def note_tools_listed(self) -> None:  # noqa: B027
        """The CLI has asked the server of the Python tools what they are."""

    def note_server(self, name: str, failure: str | None) -> None:  # noqa: B027
        """The CLI has run `bridge` with a server's name and command line after its `args`, which starts that server.

        If the server then fails, this is called again with the reason.
        """

    def configure(self, setup: Setup) -> bool:
        """Move the live process to `setup`, or return `False` to have it restarted. Clear `ready` while that takes."""
        if self.needs_restart(setup):
            return False
        self.setup = setup
        return True

    def needs_restart(self, setup: Setup) -> bool:
        """Whether `setup` is beyond the live process. Changes nothing."""
        return (setup.model, setup.permissions) != (self.setup.model, self.setup.permissions)

    def has_stored(self) -> bool | None:
        """Whether the stored session holds `setup.sought`, or `None` if that cannot be told. It is asked once `ready`.

        No frame proves that: a CLI that is killed can lose a prompt which its model has begun to answer.
        """
        return self.launch.has_stored

    def receive_stderr(self, chunk: bytes) -> None:  # noqa: B027
        """Take a piece of stderr, for a CLI that tells something only in its log."""

    def explain_exit(self, exit_code: int, stderr: str) -> ActiveCliError | None:
        """A better error than `CliExitedError` for an unexpected exit, if there is one."""
        return None

    def answer_so_far(self) -> str | None:
        """`TurnEnded.answer` for a turn whose process was lost. It is asked after `hang_up()`."""
        return None

    def hang_up(self) -> None:
        """No more lines will come: put out what is held back."""
        self.finish_blocks()
        self.compacting = False
        for subagent_id in list(self._subagents):
            self.end_subagent(subagent_id)

    def receive(self, lines: list[Line]) -> None:
        """Take whole lines, with their newlines. Override it only to put a faster path in front of `receive_line`."""
        for line in lines:
            self.receive_line(line)

    def receive_line(self, line: Line) -> None:
        if not line or line.isspace():
            return
        frame = _wire.loads(line)
        if not (isinstance(frame, dict) and self.handle(frame, line)):
            self.output.append(UnknownEvent(_line=line))

    def send(self, frame: Mapping[str, Any]) -> None:
        self.outgoing += _wire.one_line(frame), b"\n"

    def notice(self, text: str, line: Line | None = None, *, level: NoticeLevel = "warning") -> None:
        """Tell the user something that is no part of an answer. The engine masks secrets in it, and logs it."""
        self.output.append(NoticeEvent(level=level, text=text, _line=line))

    def start_subagent(self, subagent_id: str, description: str, line: Line | None = None) -> None:
        """Announce a subagent, unless it is running. `subagent_id` is the `agent_id` of its events."""
        if subagent_id not in self._subagents:
            self._subagents[subagent_id] = description
            self.output.append(
                SubagentEvent(subagent_id=subagent_id, stage="started", description=description, _line=line)
            )

    def end_subagent(self, subagent_id: str, line: Line | None = None) -> None:
        """Announce the end of a subagent, if it is running."""
        if (description := self._subagents.pop(subagent_id, None)) is not None:
            self.output.append(
                SubagentEvent(subagent_id=subagent_id, stage="ended", description=description, _line=line)
            )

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
