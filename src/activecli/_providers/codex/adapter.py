"""The top layer of the adapter: where a turn begins and ends.

One turn of the library can span several of Codex's: those of subagents, the one that carries out an approved plan, and
the one that takes a late answer to a question.
Every change of state ends in `_advance()`, which alone decides what is still to do before `TurnEnded`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec

from activecli._contract import EndSandboxes
from activecli._providers.codex import commands, frames, notices, subagents
from activecli._providers.codex.answer import FinalAnswer
from activecli._providers.codex.progress import ProgressLayer
from activecli._providers.codex.sandbox import READ_ONLY, Sandbox
from activecli._providers.codex.turn import Turn
from activecli._providers.jsonrpc import Reply
from activecli.adapter import (
    AgentTurnStarted,
    Alarm,
    Answer,
    Json,
    Line,
    Prompt,
    Setup,
    TurnEnded,
    Withdrawn,
    as_object,
    as_objects,
    as_text,
)
from activecli.errors import TurnFailedError
from activecli.events import PlanEvent, QuestionEvent
from activecli.permissions import Permissions

_SUBAGENT_WAIT = 2.0  # Seconds in which a subagent that was given work must begin it, to count as part of the turn.
_SILENT = (
    *("account/", "app/", "hook/", "mcpServer/", "model/", "modelProvider/", "project/", "rawResponse/"),
    *("item/autoApprovalReview/", "item/commandExecution/", "item/fileChange/", "item/mcpToolCall/", "item/plan/"),
    *("item/reasoning/summaryPartAdded", "remoteControl/", "skills/", "thread/"),
    *("turn/diff/", "turn/moderationMetadata"),
)
_NOTES = "These are the project's notes, from its AGENTS.md:"


class CodexAdapter(ProgressLayer):
    def __init__(self, setup: Setup, options: Mapping[str, Any], environ: Mapping[str, str]) -> None:
        super().__init__(setup, options, environ)
        self._expected: set[str] = set()  # Subagents that were given work and have not begun it.
        self._used: set[str] = set()  # The threads that have had a turn since commands were last ended.
        self._stopping = False
        self._interrupted: set[str] = set()  # The turns that have been told to stop.
        self._cleaning = 0  # Requests to end commands that have had no reply.
        self._abandoned: set[tuple[str, str]] = set()  # Calls that got their result here, ahead of Codex's word.
        self._descriptions: dict[str, str] = {}  # Of each subagent that has been announced.
        self._thread_model: str | None = None  # That of the latest turn.
        self._noted = False
        self._planning = self.has_past  # Whether the thread may be in Codex's plan mode.

    def _begin(self, turn: Turn) -> Turn:
        self.turn = turn
        if self.introduction:
            self.output.append(self.introduction)
            self._thread_model = self.introduction.model
            self.introduction = None
        return turn

    def compact(self, instructions: str | None) -> None:
        self._disarm(self._begin(Turn(starting=True, only_compacts=True)), Prompt(text=""))

    def prompt(self, prompt: Prompt) -> None:
        turn = self._begin(Turn(starting=True, typed=prompt.typed, only_compacts=commands.is_compact(prompt)))
        items = frames.history(prompt.missed)
        if prompt.missed:
            items.append(frames.told_note(prompt))
        items[:0] = (frames.message("developer", text) for text in self.instructions)
        if self.findings.notes and not self._noted:
            items.insert(0, frames.message("user", f"{_NOTES}\n\n{self.findings.notes}"))
        if items:
            params = {"threadId": self.session_id, "items": items}
            self.request("thread/inject_items", params, partial(self._on_injected, turn, prompt))
        else:
            self._disarm(turn, prompt)

    def steer(self, text: str, then: Callable[[bool], object]) -> None:
        if self.turn is None:
            then(False)
        else:
            self.turn.steering.append((text, then))
            self._steer(self.turn)

    def _steer(self, turn: Turn) -> None:
        running = self.running.get(self.session_id or "")
        while turn.steering and not turn.starting:
            text, then = turn.steering.pop(0)
            if running is None:
                then(False)
                continue
            items = [{"type": "text", "text": frames.without_mentions(text, self.skills)}]
            params = {"threadId": self.session_id, "expectedTurnId": running, "input": items}
            turn.steered = True
            self.request("turn/steer", params, partial(_tell_if_taken, then))

    def interrupt(self) -> None:
        self._stopping = True
        if turn := self.turn:
            # A main turn that is still to end says for itself whether the interrupt came in time.
            turn.end.interrupted |= not turn.starting and self.session_id not in self.running
        self._advance()

    def answer(self, request_id: str, answer: Answer) -> None:
        turn = self.turn
        if turn and request_id in turn.questions:
            self._pass_on(turn, request_id, answer)
            return
        if turn is None or request_id != turn.plan_request:
            super().answer(request_id, answer)
            return
        turn.plan_request = None
        if answer.outcome == "approved":
            mode = answer.permissions or Permissions.ASK_BEFORE_EDIT
            self.move_to(msgspec.structs.replace(self.setup, permissions=mode))
            turn.answer = FinalAnswer()
            self._start_turn(turn, Prompt(text=frames.CARRY_OUT))
        self._advance()

    def _pass_on(self, turn: Turn, request_id: str, answer: Answer) -> None:
        """Give the model the answer to a question that it did not wait for. With none, it goes on as it would have."""
        text = frames.reply_to_questions(answer.answers or {})

        def settle(taken: bool) -> None:
            if request_id in turn.questions:
                turn.questions.remove(request_id)
                if not taken:
                    turn.replies.append(text)
                self._advance()

        if text:
            self.steer(text, settle)
        else:
            settle(True)

    def _drop_follow_ups(self, turn: Turn) -> None:
        """No further turn of Codex's is to be started."""
        self.output += map(Withdrawn, turn.questions)
        turn.plan = turn.plan_request = None
        turn.questions, turn.replies, turn.unheard = set(), [], False

    def on_notification(self, method: str, params: Json, line: Line) -> bool:
        thread = as_text(params.get("threadId"))
        if method in ("item/started", "item/completed"):
            return self._on_item(thread, as_object(params.get("item")), line, done=method == "item/completed")
        if not isinstance(params.get("delta", ""), str):
            return False
        if handler := _HANDLERS.get(method):
            handler(self, thread, params, line)
        return handler is not None or method.startswith(_SILENT)

    def _on_injected(self, turn: Turn, prompt: Prompt, reply: Reply) -> None:
        if reply.error:
            self._refused(turn, "the conversation so far", reply.error.message)
        else:
            self.instructions, self._noted = [], True
            self._disarm(turn, prompt)

    def _disarm(self, turn: Turn, prompt: Prompt) -> None:
        """Start the turn, once a prompt that is to stay text names no skill."""

        def on_skills(reply: Reply) -> None:
            text = frames.without_mentions(prompt.text, self.skills)
            self._start_turn(turn, msgspec.structs.replace(prompt, text=text))

        if turn.only_compacts:
            turn.end.model = self._thread_model
            started = partial(self._on_start_reply, turn, self._planning)
            self.request("thread/compact/start", {"threadId": self.session_id}, started)
        elif prompt.expand or not frames.may_mention(prompt.text):
            self._start_turn(turn, prompt)
        else:
            self.list_skills(on_skills)

    def _start_turn(self, turn: Turn, prompt: Prompt) -> None:
        turn.starting, turn.end.model = True, None
        params = frames.turn_params(self.setup, prompt, self.options, self.policy.params)
        params = {"threadId": self.session_id, **params}
        if not prompt.text and turn.delivered:
            params["input"] = []
        if self.model:
            params["model"] = self._thread_model = self.model
        planning = self.setup.permissions is Permissions.PLAN
        if planning or self._planning:
            # This brings plans and questions, and enforces nothing. Its settings replace the turn's.
            settings = {"model": self.model, "reasoning_effort": self.effort, "developer_instructions": None}
            params["collaborationMode"] = {"mode": "plan" if planning else "default", "settings": settings}
        self.request("turn/start", params, partial(self._on_start_reply, turn, planning))

    def _on_start_reply(self, turn: Turn, planning: bool, reply: Reply) -> None:
        if reply.error:
            self._refused(turn, "the message", reply.error.message)
        else:
            self._planning = planning

    def _refused(self, turn: Turn, what: str, words: str) -> None:
        turn.starting, turn.end.error = False, TurnFailedError(f"Codex refused {what}: {words}")
        self._drop_follow_ups(turn)
        self._advance()

    def on_turn_started(self, thread: str, params: Json, line: Line) -> None:
        self.running[thread] = as_text(as_object(params.get("turn")).get("id"))
        self._expected.discard(thread)
        self._used.add(thread)
        if self.agent(thread):
            self.delegated = True
            if thread in self._descriptions:  # It may have been given more work.
                self._announce(thread, "", line)
        elif self.turn:
            self.turn.starting = False
        else:
            self.turn = Turn(TurnEnded(origin="agent"))
            self.output.append(AgentTurnStarted())
        self._advance()

    def on_turn_completed(self, thread: str, params: Json, line: Line) -> None:
        ended = as_object(params.get("turn"))
        status = ended.get("status")
        running = self.running.pop(thread, "")
        if self.turn and running in self._interrupted and status != "completed":
            self.turn.cut_short = True
        self._interrupted.discard(running)
        self.note_end(thread, ended)
        if self.agent(thread) and not (self._stopping and any(caller == thread for caller, _ in self.calls)):
            self.end_subagent(thread, line)  # Otherwise that follows the results of its calls.
        if turn := self.main_turn(thread):
            turn.starting, turn.end.line = False, line
            if turn.end.error or turn.end.interrupted:
                self._drop_follow_ups(turn)
                self._stopping |= status == "interrupted" or not self.setup.background
            elif self._stopping and self.running:
                turn.end.interrupted = True
        self._advance()

    def on_thread_closed(self, thread: str, params: Json, line: Line) -> None:
        """A subagent that is closed or has crashed may never complete its turn."""
        gone = as_object(params.get("status")).get("type", "notLoaded") in ("notLoaded", "systemError")
        if gone and self.agent(thread):
            self._expected.discard(thread)
            self.on_turn_completed(thread, {}, line)

    def _on_item(self, thread: str, item: Json, line: Line, *, done: bool) -> bool:
        key, kind = (thread, as_text(item.get("id"))), item.get("type")
        if key in self._abandoned:
            if done:
                self._abandoned.remove(key)
            return True
        if thread in self.running and self.agent(thread) and kind != "userMessage":
            self._announce(thread, "", line)  # It can get ahead of the word that it was spawned.
        known = self.note_item(thread, item, line, done=done)
        if not done:
            return known
        if turn := self.turn:
            turn.cut_short |= self._stopping and kind == "commandExecution"
            if kind == "plan" and not self.agent(thread):
                turn.plan = as_text(item.get("text"))
            elif item.get("status") == "declined" and not self._stopping:
                turn.end.denied += (key[1],)
            elif kind == "agentMessage" and (asked := as_objects(item.get("questions"))):
                request_id, questions = self.new_id(), tuple(map(frames.async_question, asked))
                turn.questions.add(request_id)
                about: Json = {"request_id": request_id, "agent_id": self.agent(thread), "_line": line}
                self.output.append(QuestionEvent(questions=questions, **about))
        for child, description in subagents.spawned(item).items():
            self._expect(child)
            if child not in self._descriptions:
                self._announce(child, description, line)
                if child not in self.running and child not in self._expected:
                    self.end_subagent(child, line)
            self._descriptions[child] = description
        self._advance()
        return known

    def _announce(self, thread: str, description: str, line: Line) -> None:
        self.start_subagent(thread, self._descriptions.setdefault(thread, description), line)

    def _expect(self, thread: str) -> None:
        def give_up() -> None:
            if thread in self._expected:
                self._expected.remove(thread)
                self.end_subagent(thread)
            self._advance()

        if thread not in self._used:
            self._expected.add(thread)
            self.output.append(Alarm(_SUBAGENT_WAIT, give_up))

    def _advance(self) -> None:
        turn, waits = self.turn, self._stopping or not self.setup.background
        if turn and self._stopping and turn.has_follow_ups():
            turn.cut_short = True
            self._drop_follow_ups(turn)
        if turn and turn.steering:
            self._steer(turn)
        if self._stopping:
            # Codex refuses an interrupt until `turn/started`, and runs on. So only turns that have started get one.
            for thread, running in self.running.items():
                if running not in self._interrupted:
                    self._interrupted.add(running)
                    interrupt = partial(self.request, "turn/interrupt", {"threadId": thread, "turnId": running})
                    if any(caller == thread for caller, _ in self.calls):
                        interrupt()
                    else:  # The interrupt would kill a command that has only just begun, and has no item yet.
                        self._end_sandboxes(interrupt)
        working = bool(self.running or self._expected)
        self.busy = self.setup.background and (working or bool(self.calls))
        if self.session_id in self.running or (turn and (turn.starting or turn.plan_request or turn.questions)):
            return
        if self._cleaning or (waits and working):
            return
        if turn and (turn.replies or turn.unheard):
            # Codex can accept a steer in its last moment, and then only stores it. A turn with no input answers it.
            text, turn.replies = "\n\n".join(turn.replies), []
            turn.starting, turn.steered, turn.unheard = True, False, False
            self._disarm(turn, Prompt(text=text))
        elif turn and turn.plan is not None:
            turn.plan_request = self.new_id()
            self.output.append(PlanEvent(request_id=turn.plan_request, text=turn.plan))
            turn.plan = None
        elif waits and self._used and (self._stopping or self.calls):
            self._end_commands()
        else:
            self._finish(waits)

    def _end_commands(self) -> None:
        """A command outlives its turn, even an interrupted one, until it is ended this way."""

        def on_cleaned(reply: Reply) -> None:
            self._cleaning -= 1
            self._advance()

        def clean() -> None:
            for thread in threads:
                self.request("thread/backgroundTerminals/clean", {"threadId": thread}, on_cleaned)

        threads, self._used = self._used, set()
        self._cleaning = len(threads)
        self._end_sandboxes(clean)

    def _end_sandboxes(self, then: Callable[[], object]) -> None:
        """Codex kills a command outright, which leaves the mount points of a sandbox that can write."""
        sandbox = self.policy.sandbox
        if sandbox != Sandbox(READ_ONLY) if sandbox else not self.policy.params:
            self.output.append(EndSandboxes(then))
        else:
            then()

    def _finish(self, waits: bool) -> None:
        if waits:
            for key in list(self.calls):
                self._abandoned.add(key)
                self.end_call(key, "The call was stopped with its turn.", True)
            for thread in list(self._subagents):
                self.end_subagent(thread)
            self.busy = False
        turn, self.turn, self._stopping = self.turn, None, False
        if turn:
            turn.end.interrupted |= turn.cut_short and turn.end.error is None
            turn.end.answer = turn.answer.text(typed=turn.typed)
            self.output.append(turn.end)


def _tell_if_taken(then: Callable[[bool], object], reply: Reply) -> None:
    then(reply.error is None)


_HANDLERS: dict[str, Callable[[CodexAdapter, str, Json, Line], None]] = {
    **dict.fromkeys(notices.METHODS, CodexAdapter.on_warning),
    "account/rateLimits/updated": CodexAdapter.on_quota,
    "error": CodexAdapter.on_error,
    "hook/completed": CodexAdapter.on_hook,
    "item/agentMessage/delta": CodexAdapter.on_text_delta,
    "item/commandExecution/outputDelta": CodexAdapter.on_output,
    "item/reasoning/summaryTextDelta": CodexAdapter.on_reasoning_delta,
    "item/reasoning/textDelta": CodexAdapter.on_reasoning_delta,
    "mcpServer/startupStatus/updated": CodexAdapter.on_server_status,
    "model/rerouted": CodexAdapter.on_rerouted,
    "rawResponseItem/completed": CodexAdapter.on_raw_item,
    "serverRequest/resolved": CodexAdapter.on_resolved,
    "thread/closed": CodexAdapter.on_thread_closed,
    "thread/status/changed": CodexAdapter.on_thread_closed,
    "thread/tokenUsage/updated": CodexAdapter.on_usage,
    "turn/completed": CodexAdapter.on_turn_completed,
    "turn/plan/updated": CodexAdapter.on_todos,
    "turn/started": CodexAdapter.on_turn_started,
}
