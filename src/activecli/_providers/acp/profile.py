"""Where ACP agents differ. The defaults are the protocol as it is written, which is all that `Acp` assumes."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType

from activecli.adapter import Json, Line, Setup, as_object, as_text
from activecli.events import RetryEvent
from activecli.permissions import Permissions

_BESIDE_A_COMMAND = {"description", "explanation", "initial_wait", "is_background", "timeout", "timeout_ms"}
"""Arguments that change neither what a command runs nor where."""


class AcpProfile:
    """How one ACP agent differs from the protocol as it is written.

    Subclass it, set the attributes and override the methods that apply, and give an instance to an `AcpProvider` as
    `profile`. The defaults are those of a bare `Acp`, and assume nothing about the agent. A profile keeps no state, as
    all of a provider's processes share it; what needs state belongs in a subclass of `AcpAdapter`.

    In the attributes' descriptions, "it" is the agent.
    """

    label = "The agent"
    """Its name in errors and notices."""
    login_advice = "Log in with the agent's own command."
    """The sentence that ends an `AuthError`."""
    model_advice = ""
    """What follows the error for a model that it refuses. Begin it with a space."""
    instructions_in_prompt = True
    """Whether there is no way to add to its system prompt."""
    attaches_mentions = True
    """Whether it may take `@path` in a message for a file to attach. Unless `expand=True`, the library then puts an
    invisible character after the `@` of a path that exists.
    """
    input_includes_cache: bool | None = None
    """Whether `inputTokens` includes the cache, with reasoning apart from the output. `None` goes by `totalTokens`."""
    running_totals: bool | None = None
    """Whether a reply's usage includes the earlier turns. `None` goes by how the figures grow."""
    reports_cost = False
    """Whether a turn that used no tokens is known to be free."""
    settling_time = 0.15
    """Seconds of silence after a reply, in which updates still belong to it. Some agents let a reply overtake them."""
    frames_patience = 1.0
    """Seconds for which a tool call's events wait for frames that are missing, such as the one with its input.
    With 0, its frames are known to come in order.
    """
    forgets_unfinished = False
    """Whether a message leaves its history when the model's first reply to it is cancelled or fails."""
    resumes_unfinished = True
    """Whether it may go on with an unfinished turn when it loads a session. A stop then cancels the turn first."""
    asks_twice = False
    """Whether one tool call can bring several requests, each for a part of what it does."""
    titles_are_names = False
    """Whether the title of a call's first frame is always the tool's name. Elsewhere the model may have written it."""
    hides_input = False
    """Whether its frames leave out the arguments of a call."""
    whole_thoughts = False
    """Whether each chunk of reasoning is a block."""
    diff_patience: float | None = 1.0
    """Seconds for which the event of an edit waits for its diff. With `None`, a script in the agent tells of it."""
    commands_patience: float | None = 2.0
    """Seconds for which its list of commands is waited for. With `None`, it always sends one."""
    shows_output = True
    """Whether the content of a command that runs is its output so far."""
    mode_notice = ""
    """What a chunk of text begins with when it only announces a new mode."""
    trusted_mode = ""
    """A mode that it refuses exactly where it would drop the session's MCP servers."""
    tool_transports: tuple[str, ...] = ("http", "stdio")
    """How it may reach the Python tools, best first. `http` is passed over if its handshake does not offer that."""
    tools_patience = 3.0
    """Seconds for which the first prompt waits for it to connect to the Python tools, and to start stdio servers."""
    hides_servers = True
    """Whether it may leave out a stdio MCP server without a word. The library then has it start each through a script
    that tells of the start.
    """
    keeps_refused_login = True
    """Whether a process may go on refusing prompts after an `AuthError`. The next turn then gets a new one."""
    connects_late = True
    """Whether it may connect only once it has a prompt. If it has not by the end of the turn, the turn fails.
    With `False`, the start fails when `tools_patience` is over.
    """
    stops_at_refusal = False
    """Whether it ends the turn when a call is refused. The library then tells the model, and the turn goes on."""
    marks: tuple[str, ...] = ()
    """What a chunk of text begins with if the agent, and not the model, may have written it: see `on_marked_text`."""
    speaks_in_text = True
    """Whether it may write notices and failures into the model's message. Unless there are `marks`, the library then
    takes a whole chunk such as `Error: 401 ...` for the agent's, and a turn with no output at all for a failure.
    """
    client_capabilities: Mapping[str, object] = MappingProxyType({"session": {"notices": {}, "compaction": {}}})
    """What the handshake offers it."""

    def mode(self, permissions: Permissions) -> str | None:
        """The id of the agent's own mode in which the library holds a permission mode, or `None` to set none.

        Args:
            permissions: One of the modes in the provider's capabilities. The agent must ask, in the mode that this
                returns, about everything that `permissions` does not let run unasked.
        """
        return None

    def model_refusal(self, agent: str) -> str | None:
        """Why the model must not be changed over ACP, as the message of an `UnsupportedError`, or `None` if it may be.

        Args:
            agent: The name that the agent gave in the handshake.
        """
        if agent == "@mistralai/mistral-vibe":
            return (
                "Mistral Vibe would save the model as your default, and drop the comments of your config.toml. "
                'Leave out model=, and pass Acp(..., env={"VIBE_ACTIVE_MODEL": "its alias"}).'
            )
        return None

    def launch_key(self, setup: Setup) -> object:
        """A value that changes when the process has to be started anew.

        Args:
            setup: What the next turn wants. Return the parts of it that the provider's `launch()` depends on.
        """
        return setup.permissions is None

    def tool_name(self, call: Json) -> str:
        """What events call a tool. It may be a title, so it decides nothing.

        Args:
            call: A frame about the call: a `tool_call`, a `tool_call_update` or a request's `toolCall`.
        """
        return self.true_name(call) or as_text(call.get("title")) or as_text(call.get("kind")) or "tool"

    def true_name(self, call: Json) -> str:
        """The tool's name, if a frame has it in a field that only the agent's own code writes, or else `""`.

        A call whose true name is that of a Python tool runs unasked, so never return what the model can write.

        Args:
            call: A frame about the call.
        """
        meta = as_object(call.get("_meta"))
        return as_text(call.get("name") or meta.get("toolName") or meta.get("tool_name"))

    def command(self, call: Json) -> str | None:
        """The script of a call of the kind `execute`, if that is all of its input that matters.

        A title is never taken for it: one agent lets the model write the title, and another cuts it short.
        `allow=` approves a request by what this returns, and never one for which it returns `None`.

        Args:
            call: The call's fields from all of its frames so far, under ACP's names.
        """
        arguments = as_object(call.get("rawInput"))
        match sorted(item for item in arguments.items() if item[1] and item[0] not in _BESIDE_A_COMMAND):
            case [("command", str(script))] | [("commands", [str(script)])]:
                return script
            case [("command", str(script)), ("commands", list(parts))] if all(str(p) in script for p in parts):
                return script  # With the commands that the agent has found in it.
        return None

    def went_wrong(self, update: Json, output: str) -> bool:
        """Whether a call that is reported as `completed` failed.

        Args:
            update: The frame that ends the call.
            output: The text of its result.
        """
        return False

    def plan_file(self, name: str, call: Json) -> str | None:
        """The path of the plan, if this call asks to leave the plan mode. The request is then a `PlanEvent`.

        Args:
            name: What `tool_name()` gave.
            call: The request's `toolCall`.
        """
        return None

    def thought(self, text: str, update: Json, line: Line) -> str | RetryEvent:
        """What a chunk of reasoning says, or the retry that it stands for.

        Args:
            text: The chunk's text.
            update: The `agent_thought_chunk`.
            line: The line that it came in.
        """
        return text

    def status(self, code: int, message: str) -> int | None:
        """The HTTP status behind a failed prompt. With `None`, the library looks for one in the error.

        Args:
            code: The code of the JSON-RPC error.
            message: Its message and details.
        """
        return None

    def api_code(self, message: str) -> str | None:
        """The model API's own name for the error behind a failed prompt, such as `insufficient_quota`.

        Args:
            message: The message and details of the JSON-RPC error.
        """
        return None
