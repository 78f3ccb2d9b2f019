"""The OpenAI-compatible chat API, which most agents can be pointed at."""

from __future__ import annotations

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

from activecli._wire import Json
from activecli.testing._dialects.base import INPUT_TOKENS, OUTPUT_TOKENS, Block, Compaction, chunks, listed_call, new_id
from activecli.testing._server import EventStream, HttpRequest, JsonResponse, Pause, Response
from activecli.testing._steps import (
    Action,
    Call,
    Edit,
    Ending,
    Fail,
    Malformed,
    Quota,
    Request,
    Run,
    Say,
    Step,
    Subagent,
    Think,
    Todos,
    Write,
)

_FINISH_REASONS = {"length": "length", "refusal": "content_filter"}
_SERVER_ERROR = "The server had an error while processing your request. Sorry about that!"


class ChatDialect(ABC):
    """Lets a `Script` play the model of a CLI that can use an OpenAI-compatible chat API.

    A subclass says how to point the CLI at the API, and what the CLI's tools are called. It keeps no state.
    """

    MARKS_COMMENTARY = False
    REPEATED: Collection[int] = (404, 408, 409, 429, *range(500, 600))
    """The statuses after which the CLI asks again even with retries off. Such repeats get the same failure."""
    SUBSCRIPTION: Mapping[str, str | None] = MappingProxyType({})
    shell_tool: str = "bash"
    window: int = 1_000_000
    """The tokens of context that `configure` gives the model."""

    @abstractmethod
    def configure(self, url: str, home: Path) -> dict[str, str]:
        """Point the CLI at the scripted model, and return the variables that it needs for that.

        Also turn off its telemetry, updates and retries. This is called once for each script.

        Args:
            url: The server. The API is at `url + "/v1"`, and takes any key.
            home: The scratch home folder, in which to write the CLI's settings.
        """

    def run(self, command: str) -> Step:
        """The `call()` of the CLI's tool that runs a shell command."""
        return Call(self.shell_tool, {"command": command})

    def write(self, path: str, content: str) -> Step:
        """The `call()` of its tool that creates a file."""
        raise self._lacks("write")

    def edit(self, path: str, old: str, new: str) -> Step:
        """The `call()` of its tool that replaces text in a file."""
        raise self._lacks("edit")

    def todos(self, items: Mapping[str, str]) -> Step:
        """The `call()` that sets its to-do list. `items` maps each text to `pending`, `in-progress` or `done`."""
        raise self._lacks("todos")

    def subagent(self, prompt: str, description: str) -> Step:
        """The `call()` that starts a subagent."""
        raise self._lacks("subagent")

    def idle_call(self, request: Request) -> Step:
        """A `call()` that changes nothing and runs unasked in every mode, such as one that lists a folder."""
        raise self._lacks("idle_call")

    def mcp_call(self, server: str, name: str, arguments: Mapping[str, object], request: Request) -> Step:
        """The `call()` of a tool of an MCP server, or a list of calls if that takes the model several replies.

        Args:
            server: The server's name, which is `activecli` for Python tools.
            name: The tool's name on that server.
            arguments: Its arguments.
            request: The request that is being answered. The default looks for the tool in its `tool_names`.
        """
        return listed_call(server, name, arguments, request)

    def tool_call(self, step: Action, request: Request) -> Step:
        """Passes a step on to the method of its name. Override it if the call depends on the request."""
        match step:
            case Run(command):
                return self.run(command)
            case Write(path, content):
                return self.write(path, content)
            case Edit(path, old, new):
                return self.edit(path, old, new)
            case Todos(items):
                return self.todos(dict(items))
            case Subagent(prompt, description):
                return self.subagent(prompt, description)

    def _lacks(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"a step of the script needs {type(self).__name__}.{method}(), which is not defined")

    def side_reply(self, body: Json) -> str | None:
        """The answer to a request that is no part of the conversation, such as one for a title."""
        return None if body.get("tools") else "A title"

    def asks_for_summary(self, body: Json, transcript: str) -> bool:
        """Whether a request is the CLI's own for a summary of the conversation."""
        return False

    def read(self, http: HttpRequest) -> Request | Compaction | Response:
        body = http.body
        if http.path != "/v1/chat/completions" or not isinstance(body, dict):
            return self.error(Fail(404, f"{http.path} is not part of the scripted API"))
        seen = [message for message in body["messages"] if message["role"] != "system"]
        if self.asks_for_summary(body, _text(seen)):
            return Compaction(lambda summary: self.respond([summary or Say("A summary.")], body, Ending()))
        if (text := self.side_reply(body)) is not None:
            return self.respond([Say(text)], body, Ending())
        replied = max((index + 1 for index, message in enumerate(seen) if message["role"] == "assistant"), default=0)
        return Request(
            model=body["model"],
            text=_text([message for message in seen[replied:] if message["role"] == "user"]),
            tool_results=[_text([message]) for message in seen[replied:] if message["role"] == "tool"],
            transcript=_text(seen),
            system=_text([message for message in body["messages"] if message["role"] == "system"]),
            tool_names=[(tool.get("function") or tool["custom"])["name"] for tool in body.get("tools", [])],
            body=body,
        )

    def quota_headers(self, quota: Quota) -> dict[str, str]:
        return {}

    def reply(self, blocks: Sequence[Block], request: Request, ending: Ending) -> Response:
        if ending.kind == "blocked":
            words = "Invalid prompt: your prompt was flagged as potentially violating our usage policy."
            return JsonResponse(400, _error(words, "invalid_request_error", "invalid_prompt"))
        return self.respond(blocks, request.body, ending)

    def respond(self, blocks: Sequence[Block], body: Json, ending: Ending) -> Response:
        """`blocks` as the answer to the request with this body."""
        return EventStream(self._events(blocks, ending), dropped=ending.kind == "dropped")

    def error(self, failure: Fail) -> Response:
        if failure.resets_in is not None:
            seconds = math.ceil(failure.resets_in)
            body = _error(failure.message, "usage_limit_reached", resets_in_seconds=seconds)
            return JsonResponse(failure.status, body, {"retry-after": str(seconds)})
        if failure.retry_after is not None:
            wait = {
                "retry-after": str(math.ceil(failure.retry_after)),
                "retry-after-ms": f"{failure.retry_after * 1000:.0f}",
            }
            return JsonResponse(failure.status, _error(failure.message, "requests", "rate_limit_exceeded"), wait)
        # Few CLIs let their retries be switched off, but the API may say how long each waits.
        return JsonResponse(failure.status, {"error": {"message": failure.message}}, {"retry-after-ms": "1"})

    def repeat_key(self, http: HttpRequest) -> Hashable:
        return http.headers.get("x-session-affinity"), json.dumps(http.body["messages"])

    def _events(self, blocks: Sequence[Block], ending: Ending) -> Iterator[Json | str | Pause]:
        reply_id, calls = new_id("chat"), 0

        def chunk(delta: Json, finish: str | None = None) -> Json:
            return {"id": reply_id, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

        for block in blocks:
            if isinstance(block, Call | Malformed):
                function = {"name": self.shell_tool, "arguments": '{"command": "ls'}
                if isinstance(block, Call):
                    function = {"name": block.name, "arguments": json.dumps(block.arguments)}
                call = {"index": calls, "id": new_id("call"), "type": "function", "function": function}
                yield chunk({"tool_calls": [call]})
                calls += 1
            else:
                field = "reasoning_content" if isinstance(block, Think) else "content"
                for piece in chunks(block):
                    yield piece if isinstance(piece, Pause) else chunk({field: piece})
        if ending.kind == "error":
            yield _error(_SERVER_ERROR, "server_error")
        elif ending.kind != "dropped":
            read = self.window - 5_000 if ending.kind == "full" else INPUT_TOKENS
            usage = {"prompt_tokens": read, "completion_tokens": OUTPUT_TOKENS, "total_tokens": read + OUTPUT_TOKENS}
            yield {**chunk({}, _FINISH_REASONS.get(ending.kind, "tool_calls" if calls else "stop")), "usage": usage}
            yield "[DONE]"


def _error(message: str, kind: str, code: str | None = None, **more: object) -> Json:
    return {"error": {"message": message, "type": kind, "param": None, "code": code, **more}}


def _text(messages: list[Json]) -> str:
    texts = []
    for message in messages:
        content = message.get("content") or []
        texts += [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]
    return "\n".join(texts)
