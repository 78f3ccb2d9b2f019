"""One turn, from `init` to `result`: ask the model, run the tools that it calls, and ask again."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from typing import Any

from . import model, tools
from .host import Host, Interrupted, Json, new_uuid
from .permissions import Denied, authorize
from .session import VERSION, Session

_USD_PER_INPUT_TOKEN = 3e-6
_USD_PER_OUTPUT_TOKEN = 15e-6
_RETRY_DELAY_MS = 50
_DELTA_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class Turn:
    def __init__(self, host: Host, session: Session, prompt: Json) -> None:
        self._host = host
        self._session = session
        self._prompt = prompt
        chosen = session.flag("--tools", "default").split(",")
        self._built_in = [name for name in tools.TOOLS if name in chosen or "default" in chosen]
        self._calls = 0
        self._spent: dict[str, Json] = {}
        self._hosted: dict[str, tuple[str, str]] = {}  # the server and the own name of each of the host's tools
        self._denials: list[Json] = []
        self._message: Json = {}  # the reply that is streaming
        self._block: Json | None = None  # its open block
        self._pieces: list[str] = []

    def run(self, index: int) -> bool:
        """Play the turn, and return whether it succeeded."""
        started = time.monotonic()
        uuid = self._prompt.get("uuid")
        self._host.interrupted.clear()
        lifecycle(self._host, uuid, "started")
        self._begin()
        outcome = self._converse()
        self._session.save()
        self._host.emit(
            "result",
            **outcome,
            num_turns=self._calls,
            duration_ms=round((time.monotonic() - started) * 1000),
            total_cost_usd=_total(self._session.spent, "costUSD"),
            usage={
                "input_tokens": _total(self._spent, "inputTokens"),
                "cache_creation_input_tokens": 0,
                "cache_read_input_tokens": 0,
                "output_tokens": _total(self._spent, "outputTokens"),
            },
            modelUsage=self._session.spent,
            model_usage_since_last_result=self._spent,
            permission_denials=self._denials,
            user_message_uuids=[uuid] if uuid else [],
            result_index=index,
        )
        lifecycle(self._host, uuid, "cancelled" if outcome["is_error"] else "completed")
        return not outcome["is_error"]

    def _begin(self) -> None:
        session = self._session
        content = self._prompt["message"]["content"]
        blocks = [_text(content)] if isinstance(content, str) else list(content)
        if session.mode == "plan":
            blocks.insert(0, _text(f"Plan mode is active. You should create your plan at {session.plan_path} first."))
        session.add("user", blocks)
        self._host.emit(
            "system",
            subtype="init",
            cwd=os.getcwd(),
            tools=self._built_in,
            mcp_servers=[{"name": name, "status": "failed"} for name in _mcp_servers(session)],
            model=session.model,
            permissionMode=session.mode,
            apiKeySource=model.key_source(),
            claude_code_version=VERSION,
        )

    def _converse(self) -> Json:
        """Return the fields of the result that say how the turn ended."""
        limit = int(self._session.flag("--max-turns", "0"))
        while True:
            try:
                content = self._ask_model()
            except Interrupted:
                return self._aborted("aborted_streaming", "[Request interrupted by user]")
            except model.ApiError as error:
                return self._failed(error)
            calls = [block for block in content if block["type"] == "tool_use"]
            if not calls:
                text = content[-1].get("text", "")
                return _ending("success", "completed", is_error=False, result=text, stop_reason="end_turn")
            for call in calls:
                self._use_tool(call)
            self._end_batch(calls)
            if self._session.schema and calls[-1]["name"] == "StructuredOutput":
                value = calls[-1]["input"]
                return _ending(
                    "success", "completed", is_error=False, result=json.dumps(value), structured_output=value
                )
            if self._host.interrupted.is_set():
                return self._aborted("aborted_tools", "[Request interrupted by user for tool use]")
            if self._calls == limit:
                return _ending("error_max_turns", "max_turns", errors=[f"Reached maximum number of turns ({limit})"])

    def _end_batch(self, calls: list[Json]) -> None:
        about = {"hook_event_name": "PostToolBatch", "tool_calls": [{"tool_name": call["name"]} for call in calls]}
        with suppress(Interrupted):
            for hook in self._session.hooks.get("PostToolBatch", ()):
                for callback in hook["hookCallbackIds"]:
                    self._host.check()
                    self._host.ask("hook_callback", callback_id=callback, input=about)

    def _aborted(self, reason: str, marker: str) -> Json:
        self._tell_model(_text(marker))
        return _ending("error_during_execution", reason, errors=[marker])

    def _failed(self, error: model.ApiError) -> Json:
        message = {"id": new_uuid(), "role": "assistant", "model": "<synthetic>", "content": [_text(str(error))]}
        self._host.emit("assistant", message=message, parent_tool_use_id=None, error=error.kind)
        code = {"api_error": error.code} if error.code else {}
        return _ending("success", "api_error", result=str(error), api_error_status=error.status, **code)

    def _tell_model(self, block: Json) -> None:
        self._session.add("user", [block])
        self._host.emit("user", message={"role": "user", "content": [block]}, parent_tool_use_id=None)

    def _ask_model(self) -> list[Json]:
        self._calls += 1
        retries = int(os.environ.get("CLAUDE_CODE_MAX_RETRIES", "0"))
        attempt = 0
        while True:
            self._host.emit("system", subtype="status", status="requesting")
            try:
                return self._stream_reply()
            except model.ApiError as error:
                attempt += 1
                if attempt > retries or not error.retryable:
                    raise
                self._host.emit(
                    "system",
                    subtype="api_retry",
                    attempt=attempt,
                    max_retries=retries,
                    retry_delay_ms=_RETRY_DELAY_MS,
                    error_status=error.status,
                    error=error.kind,
                )
            self._host.interrupted.wait(_RETRY_DELAY_MS / 1000)

    def _stream_reply(self) -> list[Json]:
        session = self._session
        body = {
            "model": session.model,
            "system": [_text(text) for text in session.system if text],
            "messages": session.messages,
            "tools": [{"name": name} for name in self._tool_names()],
            "metadata": {"user_id": session.id},
            "stream": True,
        }
        self._message, self._block = {}, None
        try:
            model.stream(self._host, body, self._on_event)
        except Interrupted:
            if self._block and self._block["type"] == "text" and self._pieces:
                self._close_block(self._block, aborted=True)
            raise
        finally:
            if self._message:
                self._charge()
                if self._message["content"]:
                    session.add("assistant", self._message["content"])
        return list(self._message["content"])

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
                self._message["usage"] = self._message["usage"] | event["usage"]
                self._charge()
        if "--include-partial-messages" in self._session.flags:
            self._host.emit("stream_event", event=event, parent_tool_use_id=None, api_message_id=self._message["id"])

    def _close_block(self, block: Json, **extra: Any) -> None:
        whole = "".join(self._pieces)
        block = block | ({"input": json.loads(whole)} if block["type"] == "tool_use" else {block["type"]: whole})
        if block.get("name") == "ExitPlanMode" and os.path.exists(path := self._session.plan_path):
            block["input"] = {"plan": tools.read_file(path), "planFilePath": path}
        self._block = None
        self._message["content"].append(block)
        self._host.emit("assistant", message={**self._message, "content": [block]}, parent_tool_use_id=None, **extra)

    def _charge(self) -> None:
        """Count the reply that is streaming, once."""
        name, usage = self._message["model"], self._message.pop("usage", None)
        if usage is None:
            return
        amounts = {
            "inputTokens": usage["input_tokens"],
            "outputTokens": usage["output_tokens"],
            "cacheReadInputTokens": 0,
            "cacheCreationInputTokens": 0,
            "costUSD": usage["input_tokens"] * _USD_PER_INPUT_TOKEN + usage["output_tokens"] * _USD_PER_OUTPUT_TOKEN,
        }
        for ledger in (self._spent, self._session.spent):
            ledger[name] = {key: ledger.get(name, {}).get(key, 0) + amount for key, amount in amounts.items()}

    def _tool_names(self) -> list[str]:
        for server in () if self._hosted else self._session.servers:
            for listed in self._mcp(server, "tools/list").get("tools", ()):
                self._hosted[f"mcp__{server}__{listed['name']}"] = server, listed["name"]
        return [*self._built_in, *self._hosted, *(["StructuredOutput"] if self._session.schema else [])]

    def _mcp(self, server: str, method: str, **params: Any) -> Json:
        message = {"jsonrpc": "2.0", "id": new_uuid(), "method": method, "params": params}
        answer = self._host.ask("mcp_message", server_name=server, message=message)
        return dict(answer.get("mcp_response", {}).get("result", {}))

    def _use_hosted(self, call: Json) -> tuple[str, bool]:
        server, name = self._hosted[call["name"]]
        result = self._mcp(server, "tools/call", name=name, arguments=call["input"])
        return "\n".join(part.get("text", "[image]") for part in result.get("content", ())), result.get("isError", True)

    def _use_tool(self, call: Json) -> None:
        arguments, failed = None, True
        try:
            self._host.check()
            if call["name"] in self._hosted:
                text, failed = self._use_hosted(call)
            elif call["name"] == "StructuredOutput" and self._session.schema:
                text, failed = "Structured output provided successfully", False
            else:
                tools.validate(call["name"], call["input"], self._built_in)
                arguments = authorize(self._host, self._session, call)
                text, failed = tools.use(self._host, call["name"], arguments), False
        except (tools.ToolError, Interrupted) as error:
            text = str(error) or "The user doesn't want to proceed with this tool use."
            if arguments is None and isinstance(error, Denied | Interrupted):
                self._denials.append(
                    {"tool_name": call["name"], "tool_use_id": call["id"], "tool_input": call["input"]}
                )
        self._tell_model({"type": "tool_result", "tool_use_id": call["id"], "content": text, "is_error": failed})


def lifecycle(host: Host, uuid: str | None, state: str) -> None:
    if uuid:
        host.emit("command_lifecycle", command_uuid=uuid, state=state)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _ending(subtype: str, reason: str, **fields: Any) -> Json:
    return {"subtype": subtype, "terminal_reason": reason, "is_error": True, **fields}


def _total(ledger: dict[str, Json], key: str) -> Any:
    return sum(amounts[key] for amounts in ledger.values())


def _mcp_servers(session: Session) -> list[str]:
    """The names of the configured servers. The stand-in starts none, so it reports each as failed."""
    configs = (
        text if text.startswith("{") else tools.read_file(text) for text in session.flags.get("--mcp-config", ())
    )
    return [name for config in configs for name in json.loads(config)["mcpServers"]]
