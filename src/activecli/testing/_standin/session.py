"""A conversation, and the settings that it runs under. It is saved in the scratch home, for `--resume`."""

from __future__ import annotations

import os

from .host import Json
from .transcript import Transcript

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
        self.transcript = Transcript(self.config_dir, session_id, persists="--no-session-persistence" not in flags)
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

    def recall(self) -> None:
        """Take the messages, the model and the totals from the transcript."""
        self.messages, self.spent = [], self.transcript.spent
        for record in self.transcript.records:
            self.model = record.get("requestedModel", self.model)
            if record.get("subtype") == "compact_boundary":
                self.messages = []
            elif "message" in record and not record.get("isApiErrorMessage"):
                self.messages.append({key: record["message"][key] for key in ("role", "content")})

    def add(self, role: str, content: list[Json], uuid: str | None = None, **marks: object) -> None:
        self.messages.append({"role": role, "content": content})
        self.store(role, uuid, message=self.messages[-1], **marks)

    def store(self, kind: str, uuid: str | None, **fields: object) -> None:
        if not self.is_subagent:
            self.transcript.add(kind, uuid, **fields)

    def save_totals(self) -> None:
        cost = sum(amounts["costUSD"] for amounts in self.spent.values())
        self.transcript.note("cost-state", totalCostUSD=cost, modelUsage=self.spent)
