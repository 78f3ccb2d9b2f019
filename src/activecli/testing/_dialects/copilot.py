"""Copilot CLI, offline, with an OpenAI-compatible chat API as its own model provider."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from activecli._wire import Json
from activecli.testing._dialects.base import DUMMY_KEY, Compaction
from activecli.testing._dialects.chat import ChatDialect
from activecli.testing._server import HttpRequest, Response
from activecli.testing._steps import Action, Call, Edit, Request, Step, Write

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
        if isinstance(request, Request):  # It puts notes of its own before the user's words.
            return replace(request, text=re.sub(_NOTICES, "", request.text))
        return request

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
        return Call("glob", {"pattern": "no-such-file"})


DIALECT = CopilotDialect()
