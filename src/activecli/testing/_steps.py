"""What a scripted model is asked and what it can answer, in no CLI's terms."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from activecli._wire import dumps


@dataclass(frozen=True, kw_only=True)
class Request:
    """One request of the agent to the model.

    Attributes:
        model: The model's name.
        text: The text since the model's last reply. A CLI adds text of its own to the prompt, so match by substring.
        tool_results: The results of tool calls since the model's last reply.
        transcript: Every message and tool result so far, without the arguments of tool calls.
        system: The system prompt.
        tool_names: The tools on offer.
        body: The request's JSON, in the format of the CLI's API.
    """

    model: str
    text: str
    tool_results: list[str]
    transcript: str = field(repr=False)
    system: str = field(repr=False)
    tool_names: list[str] = field(repr=False)
    body: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class Say:
    text: str
    delay: float = 0
    gap: float = 0
    hangs: bool = False
    commentary: bool = False


@dataclass(frozen=True)
class Think:
    text: str


@dataclass(frozen=True)
class Run:
    command: str


@dataclass(frozen=True)
class Write:
    path: str
    content: str


@dataclass(frozen=True)
class Edit:
    path: str
    old: str
    new: str


@dataclass(frozen=True)
class Todos:
    items: tuple[tuple[str, str], ...]
    """The text and the status of each: `pending`, `in-progress` or `done`."""


@dataclass(frozen=True)
class Subagent:
    prompt: str
    description: str


@dataclass(frozen=True)
class Quota:
    five_hour: float
    seven_day: float
    resets_in: float


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class McpCall:
    server: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Fail:
    status: int
    message: str
    retry_after: float | None = None
    """For a rate limit: the seconds that the API says to wait."""
    resets_in: float | None = None
    """For a usage limit: the seconds until it ends."""


@dataclass(frozen=True)
class Malformed:
    """A call of the CLI's shell tool whose arguments are not valid."""


@dataclass(frozen=True)
class Ending:
    """How a reply ends. It is the last part of one."""

    kind: Literal["normal", "length", "refusal", "blocked", "dropped", "error", "full"] = "normal"
    summary: Say | None = None
    """With `full`: the answer to the request for a summary."""


Action: TypeAlias = Run | Write | Edit | Todos | Subagent
"""What each CLI does with a tool of its own."""
Part: TypeAlias = Say | Think | Action | Quota | Call | McpCall | Malformed | Ending
Step: TypeAlias = Part | Fail | Sequence["Step"] | Callable[[Request], "Step"]


def say(text: str, *, delay: float = 0, gap: float = 0) -> Step:
    """Stream text, a word at a time.

    Args:
        text: What the model says.
        delay: The seconds before the first word.
        gap: The seconds between words.

    Raises:
        ValueError: A time is negative or not finite.
    """
    return Say(_text("text", text), _seconds("delay", delay), _seconds("gap", gap))


def hang(text: str = "") -> Step:
    """Stream `text`, then stay silent until the CLI gives up on the request."""
    return Say(_text("text", text), hangs=True)


def think(text: str) -> Step:
    """Stream reasoning. It opens the reply of the step that follows it."""
    return Think(_text("text", text))


def run(command: str) -> Step:
    """Call the CLI's shell tool. If it is allowed to, the CLI really runs `command`."""
    return Run(_text("command", command))


def write(path: str | os.PathLike[str], content: str) -> Step:
    """Call the CLI's tool that creates a file.

    Args:
        path: The file. A relative path starts from the agent's working directory.
        content: Its text. Codex adds a final newline if there is none.
    """
    return Write(_text("path", os.fspath(path)), _text("content", content))


def edit(path: str | os.PathLike[str], old: str, new: str) -> Step:
    """Call the CLI's tool that replaces text in a file.

    Args:
        path: The file. A relative path starts from the agent's working directory.
        old: The text to replace. Codex takes only whole lines.
        new: What replaces it.
    """
    return Edit(_text("path", os.fspath(path)), _text("old", old), _text("new", new))


def todos(items: Mapping[str, str]) -> Step:
    """Set the whole to-do list.

    Args:
        items: The status of each item by its text: `pending`, `in-progress` or `done`.

    Raises:
        ValueError: A status is unknown.
    """
    if not isinstance(items, Mapping):
        raise TypeError(f"items must map the text of each item to its status, and not be a {type(items).__name__}")
    if wrong := [status for status in items.values() if status not in ("pending", "in-progress", "done")]:
        raise ValueError(f"a status is 'pending', 'in-progress' or 'done', not {wrong[0]!r}")
    return Todos(tuple((_text("an item", text), status) for text, status in items.items()))


def subagent(prompt: str, description: str = "A scripted task") -> Step:
    """Start a subagent.

    Args:
        prompt: Its task. `script.route(prompt, ...)` gives it steps of its own.
        description: The short title that the CLI shows.
    """
    return Subagent(_text("prompt", prompt), _text("description", description))


def quota(five_hour: float, seven_day: float = 0.0, *, resets_in: float = 3600) -> Step:
    """Report how much of a subscription is used, in the next step's reply.

    Args:
        five_hour: The used part of the shorter limit, from 0 to 1.
        seven_day: The same for the longer limit.
        resets_in: The seconds until the shorter limit resets. The longer one resets a day later.

    Raises:
        ValueError: A part is not between 0 and 1.
    """
    if not (0 <= five_hour <= 1 and 0 <= seven_day <= 1):
        raise ValueError(f"a quota is a fraction from 0 to 1, not {five_hour!r} and {seven_day!r}")
    return Quota(five_hour, seven_day, _seconds("resets_in", resets_in))


def form(message: str, schema: Mapping[str, Any]) -> Step:
    """Have the MCP server in `script.mcp_servers` ask for a form. The model is told the reply, as JSON.

    Args:
        message: What the user is asked.
        schema: The JSON Schema of the form's fields.
    """
    return _server_call("forms", "ask", {"message": _text("message", message), "schema": schema})


def call(name: str, arguments: Mapping[str, Any] | None = None, /, **kwargs: Any) -> Step:
    """Call a tool by the name that the CLI gives it.

    Args:
        name: The tool's name, such as `Read`.
        arguments: Its arguments, for names that cannot be keywords.
        **kwargs: More arguments.

    Raises:
        TypeError: An argument cannot be written as JSON.
    """
    # The round trip makes a copy, and refuses here what could not be sent later.
    return Call(_text("name", name), json.loads(json.dumps({**(arguments or {}), **kwargs})))


def tool(name: str, /, **arguments: Any) -> Step:
    """Call one of the command's Python tools, whatever the CLI has named it.

    Args:
        name: The name of the Python function.
        **arguments: Its arguments.

    Raises:
        TypeError: An argument cannot be written as JSON.
    """
    return _server_call("activecli", _text("name", name), arguments)


def _server_call(server: str, name: str, arguments: Mapping[str, Any]) -> Step:
    return McpCall(server, name, json.loads(json.dumps(arguments)))


def answer(value: Any) -> Step:
    """Give a typed answer, in the way that the CLI asks for one: plain data, a dataclass, a Struct or a model."""
    plain = json.loads(dumps(value))
    text, given = json.dumps(plain), plain if isinstance(plain, dict) else {"value": plain}

    def step(request: Request) -> Step:
        return Call("StructuredOutput", given) if "StructuredOutput" in request.tool_names else Say(text)

    return step


def fail(status: int, message: str = "scripted failure") -> Step:
    """Answer with an HTTP error.

    Args:
        status: Its status, such as 401, 429 or 500.
        message: The API's error message.

    Raises:
        ValueError: `status` is not from 400 to 599.
    """
    if not isinstance(status, int) or not 400 <= status <= 599:
        raise ValueError(f"status must be an HTTP error status from 400 to 599, not {status!r}")
    return Fail(status, _text("message", message))


def rate_limit(retry_after: float = 1) -> Step:
    """Answer with a 429 that says to try again after so many seconds."""
    return Fail(429, "scripted rate limit", retry_after=_seconds("retry_after", retry_after))


def usage_limit(resets_in: float = 3 * 86_400) -> Step:
    """Answer as the API does when a plan's quota is used up, with the headers that say when it resets."""
    return Fail(429, "scripted usage limit", resets_in=_seconds("resets_in", resets_in))


def commentary(text: str) -> Step:
    """Say `text` on the way to the answer, which the next step gives.

    Codex's API marks such text, so there it opens the next step's reply. Elsewhere it is a reply of its own, with a
    call of a tool that only reads.
    """
    return Say(_text("text", text), commentary=True)


def cut_off(text: str) -> Step:
    """Stream `text`, and stop at the limit on output tokens."""
    return Say(_text("text", text)), Ending("length")


def refuse(text: str = "") -> Step:
    """Stream `text`, and be stopped by the API's safety filter."""
    return (Say(text), Ending("refusal")) if _text("text", text) else Ending("refusal")


def block_prompt() -> Step:
    """Have the API's safety filter reject the prompt, before the model says anything."""
    return Ending("blocked")


def empty() -> Step:
    """End the reply normally, with nothing in it."""
    return Ending()


def malformed_call() -> Step:
    """Call the CLI's shell tool with arguments that cannot be parsed."""
    return Malformed()


def break_stream(text: str = "", *, error: bool = False) -> Step:
    """Stream text, and then drop the connection.

    Args:
        text: What the model says first.
        error: Report a server error within the stream, in place of dropping it.
    """
    ending = Ending("error" if error else "dropped")
    return (Say(text), ending) if _text("text", text) else ending


def fill_context(summary: str = "A summary of the conversation.", *, delay: float = 0) -> Step:
    """Call a tool that only reads, and report a full context, so that the CLI compacts before the next step.

    Gemini CLI compacts only earlier turns, so give it one first.

    Args:
        summary: The answer to the CLI's request for a summary, which takes no step.
        delay: The seconds before that answer.
    """
    return Ending("full", Say(_text("summary", summary), _seconds("delay", delay)))


def _seconds(name: str, value: float) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be a finite number of seconds, 0 or more, not {value!r}")
    return value


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    return value


def check(step: object) -> None:
    """Refuse what is not a step, at the line that gave it."""
    if isinstance(step, list | tuple):
        if not step:
            raise ValueError("an empty list is not a reply: put at least one step in it")
        if len(step) > 1 and any(isinstance(item, Fail) for item in step):
            raise ValueError("fail() is a whole reply: it cannot share a list with other steps")
        for item in step:
            check(item)
    elif not (isinstance(step, Part | Fail) or callable(step)):
        raise TypeError(f"a step is say(...), run(...) or the like, a list of them or a function, not {step!r}")


def expand(step: Step, request: Request) -> list[Part] | Fail:
    """The reply that `step` gives to `request`: its functions are called and its lists flattened."""
    if isinstance(step, Fail):
        return step
    if isinstance(step, Part):
        return [step]
    if callable(step):
        returned = step(request)
        check(returned)
        return expand(returned, request)
    parts: list[Part] = []
    for item in step:
        reply = expand(item, request)
        if isinstance(reply, Fail):
            return reply
        if parts and isinstance(parts[-1], Ending):
            raise ValueError("a step that ends a reply, such as cut_off(), must be the last in its list")
        parts += reply
    return parts
