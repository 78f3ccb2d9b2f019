"""Qwen Code: an OpenAI-compatible chat API, with the models `one` (the default) and `two`."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from activecli._wire import Json
from activecli.testing._dialects.base import DUMMY_KEY, INPUT_TOKENS, OUTPUT_TOKENS, Compaction
from activecli.testing._dialects.chat import ChatDialect
from activecli.testing._server import EventStream, HttpRequest, Response
from activecli.testing._steps import Action, Call, Edit, Request, Step, Write

_REMINDERS = r"(?s)\A(?:<system-reminder>.*?</system-reminder>\n*)+"
_IDLE = "no-such-file"
_ITS_OWN_TOKENS = 1000  # It takes this many of a summary's input for its instructions, and the rest for what is saved.
_TODO_STATUSES = {"pending": "pending", "in-progress": "in_progress", "done": "completed"}


class QwenDialect(ChatDialect):
    shell_tool = "run_shell_command"

    def configure(self, url: str, home: Path) -> dict[str, str]:
        limits = {"contextWindowSize": self.window, "modalities": {"image": True}, "enableCacheControl": False}
        model = {"baseUrl": f"{url}/v1", "envKey": "OPENAI_API_KEY", "generationConfig": limits}
        settings = {
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False},
            "security": {"auth": {"selectedType": "openai"}},
            "modelProviders": {"openai": [{"id": name, **model} for name in ("one", "two")]},
            "model": {"name": "one"},
        }
        (home / ".qwen").mkdir(exist_ok=True)
        (home / ".qwen" / "settings.json").write_text(json.dumps(settings, indent=2))
        return {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": DUMMY_KEY}

    def read(self, http: HttpRequest) -> Request | Compaction | Response:
        request = super().read(http)
        if isinstance(request, Request):  # It puts pages of its own before the user's words.
            return replace(request, text=re.sub(_REMINDERS, "", request.text))
        if isinstance(request, Compaction):
            read = self.window if _IDLE in json.dumps(http.body) else _ITS_OWN_TOKENS + INPUT_TOKENS
            return Compaction(lambda summary: _having_read(request.reply(summary), read))
        return request

    def tool_call(self, step: Action, request: Request) -> Step:
        if not isinstance(step, Write | Edit):
            return super().tool_call(step, request)
        # Its tools take only absolute paths, and change no file that they have not read.
        folder = re.search("working in the directory: (.+)", request.transcript)
        path = os.path.join(folder[1] if folder else "", step.path)
        change = super().tool_call(replace(step, path=path), request)
        return [Call("read_file", {"file_path": path}), change] if os.path.isfile(path) else change

    def write(self, path: str, content: str) -> Call:
        return Call("write_file", {"file_path": path, "content": content})

    def edit(self, path: str, old: str, new: str) -> Call:
        return Call("edit", {"file_path": path, "old_string": old, "new_string": new})

    def todos(self, items: Mapping[str, str]) -> Call:
        todos = [{"id": text, "content": text, "status": _TODO_STATUSES[status]} for text, status in items.items()]
        return Call("todo_write", {"todos": todos})

    def subagent(self, prompt: str, description: str) -> Call:
        return Call("agent", {"description": description, "prompt": prompt, "subagent_type": "general-purpose"})

    def idle_call(self, request: Request) -> Call:
        return Call("glob", {"pattern": _IDLE})

    def asks_for_summary(self, body: Json, transcript: str) -> bool:
        return transcript.endswith("produce the <state_snapshot> XML.")


def _having_read(response: Response, tokens: int) -> Response:
    """The CLI throws away a summary that by these figures saves nothing."""
    assert isinstance(response, EventStream)
    usage = {"prompt_tokens": tokens, "completion_tokens": OUTPUT_TOKENS, "total_tokens": tokens + OUTPUT_TOKENS}
    events = ({**one, "usage": usage} if isinstance(one, dict) and "usage" in one else one for one in response.events)
    return replace(response, events=events)


DIALECT = QwenDialect()
