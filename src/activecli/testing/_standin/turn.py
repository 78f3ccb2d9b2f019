"""One turn, from `init` to `result`: ask the model, run the tools that it calls, and ask again."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from copy import copy
from typing import Any

from . import forms, model, tools
from .host import Host, Interrupted, Json, new_uuid
from .permissions import Denied, authorize
from .replies import DROPPED, Replies
from .session import VERSION, WINDOW, Session

_EMPTY = "empty"
_RESUME = "Resume directly from where it stops."
# After a reply that ended so: how often in a row the model is asked again, and what it is told.
_NUDGES = {
    "max_tokens": (3, f"Output token limit hit. {_RESUME}"),
    DROPPED: (3, f"Your response above was cut off mid-stream. {_RESUME}"),
    "refusal": (1, "Your response above was stopped by a safety classifier. Do not produce that content again."),
    _EMPTY: (1, "[Your previous response had no visible output. Please continue and produce a user-visible response.]"),
}
# When those tries are used up: the CLI's name for the error, and its words.
_GIVING_UP = {
    "max_tokens": ("max_output_tokens", "API Error: Claude's response exceeded the output token maximum."),
    DROPPED: ("server_error", "API Error: Connection to the API was lost."),
    "refusal": ("invalid_request", "API Error: The model's safeguards flagged this message."),
}


class Turn:
    def __init__(self, host: Host, session: Session, prompt: Json) -> None:
        self._host = host
        self._session = session
        self._prompt = prompt
        chosen = session.flag("--tools", "default").split(",")
        self._built_in = [name for name in tools.TOOLS if name in chosen or "default" in chosen]
        if not os.environ.get("CLAUDE_CODE_ENABLE_TODO_TOOLS"):
            self._built_in = [name for name in self._built_in if name != "TodoWrite"]
        self._forms = forms.tools(session)
        self._calls = 0
        self._replies = Replies(host, session)
        self._hosted: dict[str, tuple[str, str]] = {}  # the server and the own name of each of the host's tools
        self._denials: list[Json] = []

    def run(self, index: int) -> bool:
        """Play the turn, and return whether it succeeded."""
        started = time.monotonic()
        uuid = self._prompt.get("uuid")
        self._host.interrupted.clear()
        lifecycle(self._host, uuid, "started")
        self._begin()
        command, _, instructions = str(self._prompt["message"]["content"]).partition(" ")
        if command == "/compact" and not self._prompt.get("client_composed"):
            outcome = self._compact_as_asked(instructions)
        else:
            self._take_prompt()
            outcome = self._converse()
        self._session.save_totals()
        self._host.emit(
            "result",
            **outcome,
            num_turns=self._calls,
            duration_ms=round((time.monotonic() - started) * 1000),
            total_cost_usd=_total(self._session.spent, "costUSD"),
            usage={
                "input_tokens": _total(self._replies.spent, "inputTokens"),
                "cache_creation_input_tokens": 0,
                "cache_read_input_tokens": 0,
                "output_tokens": _total(self._replies.spent, "outputTokens"),
            },
            modelUsage=self._session.spent,
            model_usage_since_last_result=self._replies.spent,
            permission_denials=self._denials,
            user_message_uuids=[uuid] if uuid else [],
            result_index=index,
        )
        lifecycle(self._host, uuid, "cancelled" if outcome["is_error"] else "completed")
        return not outcome["is_error"]

    def _take_prompt(self) -> None:
        session = self._session
        content = self._prompt["message"]["content"]
        blocks = [_text(content)] if isinstance(content, str) else list(content)
        marks = {"queueSkipSlashCommands": True} if self._prompt.get("client_composed") else {}
        session.store("user", self._prompt.get("uuid"), message={"role": "user", "content": content}, **marks)
        if session.mode == "plan":
            blocks.insert(0, _text(f"Plan mode is active. You should create your plan at {session.plan_path} first."))
        session.messages.append({"role": "user", "content": blocks})

    def _begin(self) -> None:
        session = self._session
        self._host.emit(
            "system",
            subtype="init",
            cwd=os.getcwd(),
            tools=self._built_in,
            mcp_servers=[{"name": one["name"], "status": one["status"]} for one in forms.servers(session)],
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
        uuid = self._host.emit("assistant", message=message, parent_tool_use_id=None, error=error.kind)
        self._session.store("assistant", uuid, message=message, isApiErrorMessage=True)
        return _ending("success", "api_error", result=str(error), api_error_status=error.status, **error.fields)

    def _tell_model(self, block: Json, **marks: bool) -> None:
        """`marks` are for the record of what the CLI says by itself."""
        frame = {"message": {"role": "user", "content": [block]}, **({"isSynthetic": True} if marks else {})}
        self._session.add("user", [block], self._host.emit("user", **frame, parent_tool_use_id=None), **marks)

    def _ask_model(self) -> list[Json]:
        """The blocks of the model's next reply that needs no further nudge."""
        tries = dict.fromkeys(_NUDGES, 0)
        while True:
            if self._replies.context > WINDOW:
                self._compact("auto")
            self._calls += 1
            message = self._replies.ask(self._tool_names())
            content, reason = list(message["content"]), message["stop_reason"]
            if reason == "end_turn" and not any(block.get("text", "").strip() for block in content):
                reason = _EMPTY
            if reason not in _NUDGES or (reason != "refusal" and any(one["type"] == "tool_use" for one in content)):
                return content
            tries[reason] += 1
            most, words = _NUDGES[reason]
            if tries[reason] <= most:
                self._tell_model(_text(words), isMeta=True)
            elif reason in _GIVING_UP:
                raise model.ApiError(_GIVING_UP[reason][1], kind=_GIVING_UP[reason][0])
            else:
                return [_text("")]

    def _compact_as_asked(self, instructions: str) -> Json:
        """Claude Code calls even a compaction that has failed a success."""
        words = ""
        try:
            if self._session.messages:
                self._compact("manual", instructions)
            else:
                words = "Error: No messages to compact"
        except Interrupted:
            return _ending("error_during_execution", "aborted_streaming", errors=["Compaction canceled."])
        except model.ApiError as error:
            self._host.emit("system", subtype="status", status=None, compact_result="failed")
            words = f"Error during compaction: {error}"
        return _ending("success", "completed", is_error=False, result=words, local_command="compact")

    def _delegate(self, call: str, arguments: Json) -> str:
        """Run a subagent to its end, and return its answer."""
        host, session, task = self._host, copy(self._session), f"a{new_uuid()[:8]}"
        session.messages, session.schema, session.is_subagent = [], None, True
        turn = Turn(host, session, {"message": {"content": arguments["prompt"]}})
        turn._replies.spent, turn._denials = self._replies.spent, self._denials
        about = {"task_id": task, "tool_use_id": call, "description": arguments["description"]}
        host.emit("system", subtype="task_started", task_type="local_agent", **about)
        host.agent = {"parent_tool_use_id": call, "agent_id": task}
        turn._take_prompt()
        outcome = turn._converse()
        host.agent = {}
        host.emit(
            "system", subtype="task_notification", status="failed" if outcome["is_error"] else "completed", **about
        )
        if outcome["is_error"]:
            raise tools.ToolError(outcome.get("result") or "The subagent was stopped.")
        return str(outcome["result"])

    def _compact(self, trigger: str, instructions: str = "") -> None:
        self._host.emit("system", subtype="status", status="compacting")
        summary = self._replies.summarise(trigger, instructions)
        self._host.emit("system", subtype="status", status=None, compact_result="success")
        self._session.messages = []
        uuid = self._host.emit("system", subtype="compact_boundary", compact_metadata={"trigger": trigger})
        self._session.store("system", uuid, subtype="compact_boundary")
        opening = "This session is being continued from a previous conversation that ran out of context."
        self._tell_model(_text(f"{opening}\n\nSummary:\n{summary}"), isCompactSummary=True)

    def _tool_names(self) -> list[str]:
        for server in () if self._hosted else self._session.servers:
            for listed in self._mcp(server, "tools/list").get("tools", ()):
                self._hosted[f"mcp__{server}__{listed['name']}"] = server, listed["name"]
        return [*self._built_in, *self._hosted, *self._forms, *(["StructuredOutput"] if self._session.schema else [])]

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
            elif call["name"] in self._forms:
                arguments = authorize(self._host, self._session, call)
                text, failed = forms.ask(self._host, self._forms[call["name"]], arguments), False
            elif call["name"] == "StructuredOutput" and self._session.schema:
                text, failed = "Structured output provided successfully", False
            else:
                tools.validate(call["name"], call["input"], self._built_in)
                arguments = authorize(self._host, self._session, call)
                self._host.call = call["id"]
                if call["name"] == "Agent" and not self._host.agent:
                    text, failed = self._delegate(call["id"], arguments), False
                else:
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
