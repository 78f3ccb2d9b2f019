"""The upper layer of Qwen Code's adapter: which session it opens, and the answers to its requests."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import partial

from activecli._providers import edits
from activecli._providers.acp import frames
from activecli._providers.acp.calls import Call
from activecli._providers.acp.qwen.profile import PLAN
from activecli._providers.acp.qwen.tools import ToolLayer
from activecli._providers.acp.toolkits import MCP_STATUSES
from activecli._providers.jsonrpc import Reply, RpcId
from activecli.adapter import AcpProfile, Answer, Json, Line, Setup, as_object, as_objects, as_text
from activecli.errors import ActiveCliError, UnsupportedError, VersionMismatchError
from activecli.events import Question, QuestionEvent
from activecli.status import McpServer

_ONCE = "proceed_once", "cancel"
"""Two other options also call themselves `allow_once`, and change the mode."""


class QwenAdapter(ToolLayer):
    def __init__(self, setup: Setup, profile: AcpProfile, environ: Mapping[str, str]) -> None:
        super().__init__(setup, profile)
        self._environ = environ
        self._questions: dict[str, tuple[RpcId, list[str]]] = {}

    # Starting

    def on_initialized(self, reply: Reply) -> None:
        if self.setup.resume or self.setup.fork:
            self.prepare_session(self._bring_session, partial(super().on_initialized, reply))
        else:
            super().on_initialized(reply)

    def _bring_session(self) -> str:
        from activecli._providers.acp.qwen.chats.folders import Folders

        setup = self.setup
        folders = Folders(setup.machine, setup.working_dir, self._environ)
        if setup.fork:
            return folders.fork(setup.fork.session_id, setup.fork.anchor)
        folders.bring(setup.session_id or "")
        if setup.rewind_to:
            folders.rewind(setup.session_id or "", setup.rewind_to)
        return setup.session_id or ""

    def explain_exit(self, exit_code: int, stderr: str) -> ActiveCliError | None:
        """`qwen-preload.cjs` says why it has stopped the CLI."""
        if self.version is not None:
            return None
        said = re.search(r"(?m)^activecli (node|unsupported|unfit): (.+)", stderr)
        if said and said[1] != "unfit":
            return (VersionMismatchError if said[1] == "node" else UnsupportedError)(said[2])
        if not (said or re.search("Unknown arguments?: .*activecli-preloaded|Show help", stderr)):
            return None
        self.may_be_old = True
        why = said[2] if said else "it did not load the library's script, or does not know one of the args"
        return UnsupportedError(
            f"This Qwen Code cannot be held to a mode: {why}. Use its npm release, and have any launcher pass on "
            "NODE_OPTIONS: `npm install -g @qwen-code/qwen-code@0.24.4`."
        )

    def list_mcp_servers(self, then: Callable[[list[McpServer] | ActiveCliError], object]) -> None:
        def on_reply(reply: Reply) -> None:
            if reply.error:
                then(ActiveCliError(f"Qwen Code could not list its MCP servers: {frames.complaint(reply.error)}"))
            else:
                listed = as_object(reply.result.get("servers")).items()
                then([McpServer(name=name, status=MCP_STATUSES.get(state, "unknown")) for name, state in listed])

        self.request("activecli/servers", {}, on_reply)

    # Requests

    def on_request(self, rpc_id: RpcId, method: str, params: Json, line: Line) -> bool:
        if method == "craft/drainMidTurnQueue":  # After each round of tools it asks for messages that have come since.
            self.reply(rpc_id, {"messages": []})
            return True
        about = as_object(params.get("toolCall"))
        name = self.profile.true_name(about)
        if name == "exit_plan_mode":
            self.plans[PLAN] = frames.content_text(about)
        if name == "ask_user_question" and self.in_turn:
            self._ask_questions(rpc_id, about, line)
            return True
        options = [option for option in as_objects(params.get("options")) if option.get("optionId") in _ONCE]
        return super().on_request(rpc_id, method, {**params, "options": options}, line)

    def _ask_questions(self, rpc_id: RpcId, about: Json, line: Line) -> None:
        call = self.call(about, begins=True)
        call.take(about)
        self.announce(call, line)
        questions = tuple(
            Question(
                text=as_text(each.get("question")),
                header=as_text(each.get("header")),
                options=tuple(as_text(option.get("label")) for option in as_objects(each.get("options"))),
                multiple=each.get("multiSelect") is True,
            )
            for each in as_objects(frames.raw_input(about).get("questions"))
        )
        request_id = self.new_id()
        self._questions[request_id] = rpc_id, [question.text for question in questions]
        self.output.append(
            QuestionEvent(request_id=request_id, questions=questions, agent_id=call.agent_id, _line=line)
        )

    def answer(self, request_id: str, answer: Answer) -> None:
        # ACP's reply has no place for a reason, and the CLI hands on only `answers`. `qwen-calls.cjs` looks there.
        refusal = {**frames.CANCELLED, "answers": {"reason": answer.message or None}}
        if request_id in self._questions:
            rpc_id, texts = self._questions.pop(request_id)
            chosen = {str(texts.index(text)): ", ".join(labels) for text, labels in (answer.answers or {}).items()}
            answered = {"outcome": {"outcome": "selected", "optionId": "proceed_once"}, "answers": chosen}
            self.reply(rpc_id, answered if answer.outcome == "answered" else refusal)
        elif answer.outcome == "denied" and request_id in self.asked:
            self.reply(self.asked.pop(request_id).rpc_id, refusal)
        else:
            super().answer(request_id, answer)

    def cancel_requests(self) -> None:
        super().cancel_requests()
        while self._questions:
            self.reply(self._questions.popitem()[1][0], frames.CANCELLED)

    def is_granted(self, call: Call, about: Json, paths: tuple[str, ...]) -> bool:
        return not _is_by_rule(about) and super().is_granted(call, about, paths)

    def is_allowable(self, call: Call, about: Json, script: str) -> bool:
        folder = as_text(frames.raw_input(about).get("directory"))
        return not _is_by_rule(about) and (not folder or edits.stay_in_project([folder], self.setup))


def _is_by_rule(about: Json) -> bool:
    """Whether one of the user's own rules wants a person asked. `qwen-calls.cjs` says so."""
    return as_object(about.get("_meta")).get("askedByRule") is not False
