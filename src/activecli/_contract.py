"""The values that pass between the engine, a provider and its adapter. `activecli.adapter` exports them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import msgspec

from activecli._allow import AllowRules
from activecli._fetch import Fetch
from activecli._files import DISK, Files
from activecli._wire import Json, Line
from activecli.attachments import Attachment
from activecli.errors import ActiveCliError
from activecli.events import (
    Event,
)
from activecli.permissions import Permissions
from activecli.results import Usage

if TYPE_CHECKING:
    from activecli._typed.tools import Tool

TOOL_SERVER = "activecli"
"""The name of the MCP server that holds a command's Python tools."""


class Capabilities(msgspec.Struct, frozen=True, kw_only=True):
    """What a provider can honour or report. Asking for anything else raises `UnsupportedError` before the turn.

    The page on providers says what each field stands for, and which built-in providers have it.
    """

    modes: frozenset[Permissions] = frozenset()
    model: bool = False
    instructions: bool = False
    images: bool = False
    pdfs: bool = False
    mcp_servers: bool = False
    trust_project: bool = False
    allow: bool = False
    background: bool = False
    expand: bool = False
    resume: bool = False
    questions: bool = False
    plans: bool = False
    edit_input: bool = False
    tools: bool = False
    steer: bool = False
    models: bool = False
    usage: bool = False
    cost: bool = False
    tool_output: bool = False
    context: bool = False
    quota: bool = False
    todos: bool = False
    subagents: bool = False
    forms: bool = False
    compact: bool = False
    compact_instructions: bool = False
    slash_commands: bool = False
    mcp_status: bool = False
    native_fork: bool = False
    native_rewind: bool = False
    sessions: bool = False


class Branch(msgspec.Struct, frozen=True):
    """A point in a stored session: the end of the turn whose `TurnEnded` had this anchor."""

    session_id: str
    anchor: str


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    """What a command wants of its CLI for the next turn."""

    working_dir: str
    machine: Files = DISK
    """Where the CLI runs. A provider and its adapter reach the disk in no other way."""
    session_id: str | None = None
    resume: bool = False
    """Whether `session_id` is to be continued, and not created."""
    fork: Branch | None = None
    """With `native_fork`: the new session begins as a copy of another, up to this point. That one stays as it is, and
    may be open in another process. If the point is gone, the start fails with `ResumeError`.
    """
    rewind_to: str | None = None
    """With `native_rewind`: the resumed session drops, for good, all that follows this anchor, before the adapter is
    ready. No file of the project changes. If that cannot be done, the start fails with `ResumeError`.
    """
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
    sought: str | None = None
    """A `Prompt.mark` that the resumed session may or may not have stored: see `Adapter.has_stored`."""
    cli_version: str | None = None
    """The installed version, for a provider with `versioned_packages`. It is `None` if the CLI names none, and in a
    preview if only running the CLI would tell.
    """
    ahead: bool = False
    """Whether the process may never be used, as one of a pool. It should store no session until `configure()`."""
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
    mark: str = ""
    """A word to store with the missed turns, by which a later process can tell that its session has them."""

    def text_with_missed(self) -> str:
        """The text, with the missed turns, for a CLI that takes history in no other way."""
        if not self.missed:
            return self.text
        turns = "\n".join(f"<user>\n{t.message}\n</user>\n<assistant>\n{t.answer}\n</assistant>" for t in self.missed)
        turns += f"\n<!-- {self.mark} -->" if self.mark else ""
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
    has_stored: bool | None = None
    """What `Adapter.has_stored` says, for a provider that reads it from the session's file."""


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
    anchor: str | None = None
    """What the stored session calls its present end, if it has kept this turn or compaction. See `Branch`."""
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


class EndSandboxes(msgspec.Struct):
    """End the commands that run in a sandbox of Codex's, so that it leaves no folder behind. Then call `then`."""

    then: Callable[[], object]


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


Output: TypeAlias = (
    Event | Spent | TurnEnded | AgentTurnStarted | Withdrawn | Abort | Broken | Alarm | EndSandboxes | Invoke | Fetch
)
