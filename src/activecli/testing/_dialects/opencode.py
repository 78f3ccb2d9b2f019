"""OpenCode: an OpenAI-compatible chat API, with the models `scripted/one` (the default) and `scripted/two`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from activecli._wire import Json
from activecli.errors import _SHORT_WAIT
from activecli.testing._dialects.base import DUMMY_KEY, Block, listed_call
from activecli.testing._dialects.chat import ChatDialect
from activecli.testing._server import Response
from activecli.testing._steps import Action, Call, Edit, Ending, Fail, Request, Run, Say, Subagent, Todos, Write

_MODEL = {
    "tool_call": True,
    "attachment": True,
    "modalities": {"input": ["text", "image"], "output": ["text"]},
    "limit": {"context": ChatDialect.window, "output": 8_000},
    "cost": {"input": 1, "output": 10},  # Dollars for a million tokens.
}
_SWITCHED_OFF = "AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE", "SHARE"
_TODO_STATUSES = {"pending": "pending", "in-progress": "in_progress", "done": "completed"}
_ASKS_FOR_SUMMARY = "Here is the conversation so far:"
_SUMMARY_TEMPLATE = "<template>\n## Objective\n"  # OpenCode 2 refuses a summary that has none of its headings.


class OpenCodeDialect(ChatDialect):
    def configure(self, url: str, home: Path) -> dict[str, str]:
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1", "apiKey": DUMMY_KEY},
            "models": dict.fromkeys(("one", "two", "title"), _MODEL),
        }
        config = {
            "$schema": "https://opencode.ai/config.json",
            "model": "scripted/one",
            "small_model": "scripted/title",
            "enabled_providers": ["scripted"],
            "provider": {"scripted": provider},
            "autoupdate": False,
            "share": "disabled",
        }
        folder = home / ".config" / "opencode"
        (folder / "node_modules").mkdir(parents=True, exist_ok=True)
        (folder / "opencode.json").write_text(json.dumps(config, indent=2))
        # It installs its plugin package at each start unless that seems done, and does without when the registry fails.
        lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        (folder / "package-lock.json").write_text(json.dumps(lock))
        return {"npm_config_registry": f"{url}/npm/", **{f"OPENCODE_DISABLE_{name}": "1" for name in _SWITCHED_OFF}}

    def tool_call(self, step: Action, request: Request) -> Call:
        second = _is_second(request)
        match step:
            case Run(command) if second:
                return Call("shell", {"command": command})
            case Write(path, content) if second:
                return Call("write", {"path": path, "content": content})
            case Edit(path, old, new) if second:
                return Call("edit", {"path": path, "oldString": old, "newString": new})
            case Subagent(prompt, description) if second:
                return Call("subagent", {"description": description, "prompt": prompt, "agent": "general"})
            case Run(command):
                return Call("bash", {"command": command, "description": "Run a command"})
            case Write(path, content):
                return Call("write", {"filePath": path, "content": content})
            case Edit(path, old, new):
                return Call("edit", {"filePath": path, "oldString": old, "newString": new})
            case Todos(items):
                todos = [
                    {"content": text, "status": _TODO_STATUSES[status], "priority": "medium"} for text, status in items
                ]
                return Call("todowrite", {"todos": todos})
            case Subagent(prompt, description):
                return Call("task", {"description": description, "prompt": prompt, "subagent_type": "general"})

    def idle_call(self, request: Request) -> Call:
        return Call("read", {"path" if _is_second(request) else "filePath": "."})

    def mcp_call(self, server: str, name: str, arguments: Mapping[str, object], request: Request) -> Call:
        listed = listed_call(server, name, arguments, request)
        if listed.name in request.tool_names or "execute" not in request.tool_names:
            return listed
        tool = f"tools[{json.dumps(server)}][{json.dumps(name)}]"
        return Call("execute", {"code": f"return await {tool}({json.dumps(dict(arguments))})"})

    def side_reply(self, body: Json) -> str | None:
        return "A title" if body["model"] == "title" else None

    def asks_for_summary(self, body: Json, transcript: str) -> bool:
        return _has_template(body) or (not body.get("tools") and transcript.startswith(_ASKS_FOR_SUMMARY))

    def error(self, failure: Fail) -> Response:
        """OpenCode 2 would ask ten more times, in a minute and a half, whatever wait the API names."""
        response = super().error(failure)
        if (failure.resets_in or failure.retry_after or 0) > _SHORT_WAIT:  # The library does not let it wait so long.
            return response
        return replace(response, headers={**response.headers, "x-should-retry": "false"})

    def respond(self, blocks: Sequence[Block], body: Json, ending: Ending) -> Response:
        if _has_template(body):
            blocks = [Say("## Objective\n"), *blocks]
        return super().respond(blocks, body, ending)


def _has_template(body: Json) -> bool:
    last = str(body["messages"][-1].get("content"))
    return _SUMMARY_TEMPLATE in last and _ASKS_FOR_SUMMARY not in last


def _is_second(request: Request) -> bool:
    """Whether OpenCode 2 has sent it, whose tools have other names."""
    return not {"shell", "subagent"}.isdisjoint(request.tool_names)


DIALECT = OpenCodeDialect()
