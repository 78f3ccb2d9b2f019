"""Copilot CLI, offline, with an OpenAI-compatible chat API as its own model provider."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from activecli._wire import Json
from activecli.testing._dialects.base import DUMMY_KEY, Block, Compaction
from activecli.testing._dialects.chat import ChatDialect
from activecli.testing._server import EventStream, HttpRequest, Pause, Response
from activecli.testing._steps import Action, Call, Edit, Ending, Request, Step, Write

_IDLE = Call("glob", {"pattern": "no-such-file"})
_FULL = "no-such-file-in-a-full-context"
_TIME_FOR_A_SUMMARY = 2  # Seconds.
_NOTICES = r"(?s)\A(?:<(current_datetime|\w+_notice|system_reminder)>.*?</\1>\s*)+"


class CopilotDialect(ChatDialect):
    REPEATED = (401, *ChatDialect.REPEATED)

    def configure(self, url: str, home: Path) -> dict[str, str]:
        return {
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
            "COPILOT_PROVIDER_API_KEY": DUMMY_KEY,
            "COPILOT_PROVIDER_MAX_PROMPT_TOKENS": str(self.window),
            "COPILOT_MODEL": "one",
        }

    def read(self, http: HttpRequest) -> Request | Compaction | Response:
        request = super().read(http)
        if not isinstance(request, Request):
            return request
        replies = [message for message in request.body["messages"] if message["role"] == "assistant"]
        if request.tool_results and _FULL in str(replies[-1:]):
            # It writes a summary beside this call, and uses that from the next one on.
            response = self.respond([_IDLE], request.body, Ending())
            assert isinstance(response, EventStream)
            return replace(response, events=chain([Pause(_TIME_FOR_A_SUMMARY)], response.events))
        return replace(request, text=re.sub(_NOTICES, "", request.text))  # Its own notes precede the user's words.

    def reply(self, blocks: Sequence[Block], request: Request, ending: Ending) -> Response:
        if ending.kind == "full":
            blocks = [Call("glob", {"pattern": _FULL}) if each == _IDLE else each for each in blocks]
        return super().reply(blocks, request, ending)

    def tool_call(self, step: Action, request: Request) -> Step:
        if isinstance(step, Write | Edit):  # Its tools take only absolute paths.
            folder = re.search("Current working directory: (.+)", request.system)
            step = replace(step, path=os.path.join(folder[1] if folder else "", step.path))
        return super().tool_call(step, request)

    def asks_for_summary(self, body: Json, transcript: str) -> bool:
        return str(body["messages"][-1].get("content")).startswith(
            "Please create a detailed summary of the conversation"
        )

    def run(self, command: str) -> Call:
        return Call("bash", {"command": command, "description": "Run a command"})

    def write(self, path: str, content: str) -> Call:
        return Call("create", {"path": path, "file_text": content})

    def edit(self, path: str, old: str, new: str) -> Call:
        return Call("edit", {"path": path, "old_str": old, "new_str": new})

    def subagent(self, prompt: str, description: str) -> Call:
        return Call(
            "task", {"name": "helper", "agent_type": "general-purpose", "description": description, "prompt": prompt}
        )

    def idle_call(self, request: Request) -> Call:
        return _IDLE


DIALECT = CopilotDialect()
