"""The model's replies in one turn: asking for one, passing it on as frames, trying again, and what they all cost."""

from __future__ import annotations

import json
import os
from typing import Any

from . import model, tools
from .host import Host, Interrupted, Json
from .session import Session

DROPPED = "dropped"
"""As the stop reason of a reply whose connection broke after a whole block."""

_USD_PER_INPUT_TOKEN = 3e-6
_USD_PER_OUTPUT_TOKEN = 15e-6
_RETRY_DELAY = 0.05
_DELTA_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_SUMMARY_PROMPT = "Summarise the conversation so far."


class Replies:
    def __init__(self, host: Host, session: Session) -> None:
        self._host = host
        self._session = session
        self.spent: dict[str, Json] = {}
        """By model."""
        self.context = 0
        """The input tokens of the latest reply."""
        self._message: Json = {}  # the reply that is streaming
        self._block: Json | None = None  # its open block
        self._pieces: list[str] = []
        self._uuid = ""  # of the frame of its latest block

    def ask(self, tool_names: list[str]) -> Json:
        """The model's next message. Raises `ApiError` when no try is left."""
        retries = int(os.environ.get("CLAUDE_CODE_MAX_RETRIES", "0"))
        attempt = 0
        while True:
            self._host.emit("system", subtype="status", status="requesting")
            try:
                return self._ask_once(self._body(self._session.messages, tool_names), is_last=attempt == retries)
            except model.ApiError as error:
                attempt += 1
                if attempt > retries or not error.retryable:
                    raise
                delay = error.wait or _RETRY_DELAY
                self._host.emit(
                    "system",
                    subtype="api_retry",
                    attempt=attempt,
                    max_retries=retries,
                    retry_delay_ms=round(delay * 1000),
                    error_status=error.status,
                    error=error.kind,
                )
            self._host.interrupted.wait(delay)

    def summarise(self, trigger: str, instructions: str) -> str:
        """The model's summary of the conversation. None of it is passed on."""
        asking = [*self._session.messages, {"role": "user", "content": f"{_SUMMARY_PROMPT} {instructions}".strip()}]
        events: list[Json] = []
        model.stream(self._host, self._body(asking, []), events.append, f"x-claude-code-compaction: {trigger}\r\n")
        first = events[0]["message"]
        self._charge({**first, "usage": first["usage"] | events[-2]["usage"]})
        text = "".join(event["delta"].get("text", "") for event in events if event["type"] == "content_block_delta")
        return text.removeprefix("<summary>").removesuffix("</summary>")

    def _body(self, messages: list[Json], tool_names: list[str]) -> Json:
        session = self._session
        return {
            "model": session.model,
            "system": [{"type": "text", "text": text} for text in session.system if text],
            "messages": messages,
            "tools": [{"name": name} for name in tool_names],
            "metadata": {"user_id": session.id},
        }

    def _ask_once(self, body: Json, *, is_last: bool) -> Json:
        self._message, self._block = {}, None
        try:
            model.stream(self._host, body, self._on_event)
        except Interrupted:
            if self._block and self._block["type"] == "text" and self._pieces:
                self._close_block(self._block, aborted=True)
            raise
        except model.StreamBroke as error:
            self._recover(error, body, is_last=is_last)
        finally:
            if self._message:
                self._charge(self._message)
                if self._message["content"]:
                    self._keep(body["model"])
        return self._message

    def _keep(self, asked: str) -> None:
        message = {"role": "assistant", "content": self._message["content"]}
        self._session.messages.append(message)
        self._session.store("assistant", self._uuid, message=self._message | message, requestedModel=asked)

    def _recover(self, error: model.StreamBroke, body: Json, *, is_last: bool) -> None:
        """A reply with a whole block is kept. Any other is asked for again, the last time with no stream."""
        self._pass_on({"type": "message_stop"})
        dropped = error.fields.get("api_error") == "connection_failed"
        if any(block["type"] != "thinking" for block in self._message["content"]):
            if not dropped:
                error.retryable = False
                raise error
            self._message["stop_reason"] = DROPPED
            return
        if dropped:
            self._charge(self._message)
        self._message = {}
        if dropped and not is_last:
            raise error
        self._message = model.fetch(self._host, body)
        for block in self._message["content"]:
            self._emit_block(block)

    def _on_event(self, event: Json) -> None:
        match event["type"]:
            case "message_start":
                self._message = {**event["message"], "content": []}
            case "content_block_start":
                self._block, self._pieces = event["content_block"], []
            case "content_block_delta" if field := _DELTA_FIELDS.get(event["delta"]["type"]):
                self._pieces.append(event["delta"][field])
            case "content_block_stop" if self._block:
                self._close_block(self._block)
            case "message_delta":
                self._message |= {"usage": self._message["usage"] | event["usage"], **event["delta"]}
                self._charge(self._message)
        self._pass_on(event)

    def _pass_on(self, event: Json) -> None:
        if "--include-partial-messages" in self._session.flags and not self._host.agent:
            self._host.emit("stream_event", event=event, parent_tool_use_id=None, api_message_id=self._message["id"])

    def _close_block(self, block: Json, **extra: Any) -> None:
        whole = "".join(self._pieces)
        block = block | ({"input": _arguments(whole)} if block["type"] == "tool_use" else {block["type"]: whole})
        if block.get("name") == "ExitPlanMode" and os.path.exists(path := self._session.plan_path):
            block["input"] = {"plan": tools.read_file(path), "planFilePath": path}
        self._block = None
        self._message["content"].append(block)
        self._emit_block(block, **extra)

    def _emit_block(self, block: Json, **extra: Any) -> None:
        message = {**self._message, "content": [block]}
        self._uuid = self._host.emit("assistant", message=message, parent_tool_use_id=None, **extra)

    def _charge(self, message: Json) -> None:
        """Count a reply, once."""
        name, usage = message["model"], message.pop("usage", None)
        if usage is None:
            return
        self.context = usage["input_tokens"]
        amounts = {
            "inputTokens": usage["input_tokens"],
            "outputTokens": usage["output_tokens"],
            "cacheReadInputTokens": 0,
            "cacheCreationInputTokens": 0,
            "costUSD": usage["input_tokens"] * _USD_PER_INPUT_TOKEN + usage["output_tokens"] * _USD_PER_OUTPUT_TOKEN,
        }
        for ledger in (self.spent, self._session.spent):
            ledger[name] = {key: ledger.get(name, {}).get(key, 0) + amount for key, amount in amounts.items()}


def _arguments(text: str) -> Json:
    try:
        return dict(json.loads(text))
    except ValueError:
        return {"__unparsedToolInput": {"raw": text, "len": len(text)}}
