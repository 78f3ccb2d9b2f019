"""A conversation, and the settings that it runs under. It is saved in the scratch home, for `--resume`."""

from __future__ import annotations

import json
import os

from .host import Json

VERSION = "2.1.358"
DEFAULT_MODEL = "stand-in"
WINDOW = 400_000  # Tokens of context, past which the conversation is compacted.
MODES = ("default", "acceptEdits", "plan", "dontAsk", "auto", "bypassPermissions")


class Session:
    def __init__(self, session_id: str, flags: dict[str, list[str]]) -> None:
        self.id = session_id
        self.flags = flags
        self.config_dir = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
        self.plan_path = os.path.join(self.config_dir, "plans", f"{session_id}.md")
        self.mode = self.flag("--permission-mode", "default").replace("manual", "default")
        self.system = ["You are a scripted agent.", ""]  # the prompt, and what is appended to it
        self.hooks: dict[str, list[Json]] = {}  # for PreToolUse
        self.schema: Json | None = None  # of a typed answer
        self.servers: list[str] = []  # in the host
        self.model = DEFAULT_MODEL
        self.messages: list[Json] = []
        self.spent: dict[str, Json] = {}  # by model, over the whole conversation
        self.is_subagent = False  # whose messages are not saved

    def flag(self, name: str, default: str = "") -> str:
        return (self.flags.get(name) or [default])[-1]

    def path(self, session_id: str) -> str:
        return os.path.join(self.config_dir, "stand-in", f"{session_id}.json")

    def load(self, session_id: str) -> None:
        with open(self.path(session_id), encoding="utf-8") as file:
            self.model, self.messages, self.spent = json.load(file)

    def add(self, role: str, content: list[Json]) -> None:
        self.messages.append({"role": role, "content": content})
        self.save()
        if role == "user" and "</history>" in (record := json.dumps({"type": role, "message": self.messages[-1]})):
            # The library looks in Claude Code's transcript for the turns that it has told.
            os.makedirs(folder := os.path.join(self.config_dir, "projects", "stand-in"), exist_ok=True)
            with open(os.path.join(folder, f"{self.id}.jsonl"), "a", encoding="utf-8") as file:
                file.write(f"{record}\n")

    def save(self) -> None:
        if self.is_subagent:
            return
        path = self.path(self.id)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # Replaced whole, so that a kill at any moment leaves a file that loads.
        draft = f"{path}.{os.getpid()}"
        with open(draft, "w", encoding="utf-8") as file:
            file.write(json.dumps([self.model, self.messages, self.spent]))
        os.replace(draft, path)
