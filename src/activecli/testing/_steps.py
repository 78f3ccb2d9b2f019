"""What a scripted model is asked and what it can answer, in no CLI's terms."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias


@dataclass(frozen=True, kw_only=True)
class Request:
    """One request of the agent's main loop to the model.

    `text` and `tool_results` are what is new since the model's last reply. A CLI wraps the prompt in text of its own,
    so match by substring. `transcript` is every message and tool result so far, without the arguments of tool calls.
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
class Call:
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Fail:
    status: int
    message: str


Part: TypeAlias = Say | Think | Run | Write | Call
Step: TypeAlias = Part | Fail | Sequence["Step"] | Callable[[Request], "Step"]


def say(text: str, *, delay: float = 0, gap: float = 0) -> Step:
    """Stream `text` a word at a time, after `delay` seconds and with `gap` seconds between words."""
    for name, seconds in (("delay", delay), ("gap", gap)):
        if not 0 <= seconds < math.inf:
            raise ValueError(f"{name} must be a finite number of seconds, 0 or more, not {seconds!r}")
    return Say(_text("text", text), delay, gap)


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
    """Call the CLI's tool that creates a file. A relative `path` is taken from the agent's working directory.

    Codex writes whole lines only, so it adds a final newline if `content` has none.
    """
    return Write(_text("path", os.fspath(path)), _text("content", content))


def call(name: str, arguments: Mapping[str, Any] | None = None, /, **kwargs: Any) -> Step:
    """Call a tool by the name that the CLI gives it."""
    # The round trip makes a copy, and refuses here what could not be sent later.
    return Call(_text("name", name), json.loads(json.dumps({**(arguments or {}), **kwargs})))


def tool(name: str, /, **arguments: Any) -> Step:
    """Call one of the command's Python tools, whatever the CLI has named it."""
    ending = f"activecli_{_text('name', name)}", f"activecli__{name}"
    given = json.loads(json.dumps(arguments))

    def step(request: Request) -> Step:
        offered = request.tool_names
        found = [one for one in offered if one.endswith(ending)] or [one for one in offered if one == name]
        return Call(found[0] if found else f"mcp__activecli__{name}", given)  # Not every CLI lists MCP tools.

    return step


def answer(value: Any) -> Step:
    """Give a typed answer, in the way that the CLI asks for one: plain data, a dataclass, a Struct or a model."""
    from activecli._wire import dumps  # Not for every run of pytest, which imports this module.

    plain = json.loads(dumps(value))
    text, given = json.dumps(plain), plain if isinstance(plain, dict) else {"value": plain}

    def step(request: Request) -> Step:
        return Call("StructuredOutput", given) if "StructuredOutput" in request.tool_names else Say(text)

    return step


def fail(status: int, message: str = "scripted failure") -> Step:
    """Answer with an HTTP error, such as 401, 429 or 500."""
    if not isinstance(status, int) or not 400 <= status <= 599:
        raise ValueError(f"status must be an HTTP error status from 400 to 599, not {status!r}")
    return Fail(status, _text("message", message))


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
        parts += reply
    return parts
