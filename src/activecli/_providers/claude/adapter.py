"""The top layer of the adapter: where turns begin and end, whose they are, and what goes on between them.

A turn runs from `system/init` to `result`. The CLI also starts turns by itself, when background work ends, and one of
those can cross a prompt on the wire. So each prompt has a uuid, which `command_lifecycle` and `result` frames repeat.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal
from uuid import uuid4

from activecli._providers.claude import endings, frames, reports
from activecli._providers.claude.anchors import AnchorLayer
from activecli._providers.claude.options import ORIGINS
from activecli.adapter import (
    Abort,
    AgentTurnStarted,
    Alarm,
    Json,
    Line,
    Prompt,
    SessionTaken,
    Setup,
    TurnEnded,
    as_float,
    as_int,
    as_object,
    as_objects,
    as_text,
)
from activecli.errors import ActiveCliError, BudgetExceededError, CliExitedError, MaxTurnsError, UnsupportedError
from activecli.events import QuotaEvent

_LONGEST_ERRAND = 5.0  # Seconds for which a result is held back.
_FOLLOW_UP_WAIT = 1.0  # Seconds from the end of a background command in which its follow-up turn may still begin.
_HOOK_FRAMES = "hook_started", "hook_progress", "hook_response"
_SILENT_FRAMES = {"keep_alive", "tool_progress"}
_SILENT_SYSTEM_FRAMES = {
    *("thinking_tokens", "permission_denied", "session_title_changed", "ui_invalidate"),
    *("task_progress", "elicitation_complete"),
}


class ClaudeAdapter(AnchorLayer):
    counts_turns = True

    def __init__(self, setup: Setup, environ: Mapping[str, str], options: Mapping[str, Any], run: Json) -> None:
        fresh = not setup.resume and setup.fork is None and ORIGINS.isdisjoint(run)
        super().__init__(setup, environ, options, fresh=fresh)
        self._run = run  # See `options.RunOptions`.
        self._introduced = False
        self._resuming = setup.resume  # Until the CLI has shown that it opened the session that was asked for.
        self._total = 0.0 if fresh else None  # The session's cost at the last result, if that is known.
        self._spent = 0.0  # By this process, which is what `max_budget_usd` limits.
        self._running: Literal["user", "agent"] | None = None
        self._prompt: str | None = None  # The uuid of the prompt that has had no end yet.
        self._prompt_state = ""  # Its last lifecycle state.
        self._has_lifecycle = False
        self._environ = environ
        self._quota: Json = {}  # A subscription's limits. The CLI tells them only when they change.
        self._interrupt_wanted = False  # Holds until the prompt has had its end.
        self._interrupt_sent = False  # To the turn that is running.
        self._steered: dict[str, str] = {}  # By uuid, the states of added messages that have not been taken up yet.
        self._working = False  # Whether the CLI's last word on its state was other than idle.
        self._follow_up: object = None  # Set while a turn may yet follow tasks that ended. An alarm knows its own.
        self._is_held = False  # Whether the next result has been held back once.

    def prompt(self, prompt: Prompt) -> None:
        if prompt.expand and (error := self._unknown_command(prompt.text)):
            self.output.append(TurnEnded(error=error, answer="", cost_usd=0.0, withheld=True))
            return
        # The CLI drops a message whose uuid it has seen, without a word, so a retry too needs a new one.
        self._prompt, self._prompt_state, self._interrupt_wanted = str(uuid4()), "", False
        if self._running is None:
            self.note_anchor(None)  # A frame between two turns, as after a change of model, is the end of neither.
        literal = {} if prompt.expand else {"client_composed": True}
        self.send({**frames.user_frame(prompt), "uuid": self._prompt, **literal})

    def compact(self, instructions: str | None) -> None:
        if self.is_replaced("compact"):  # It would run as an ordinary turn, with tools.
            words = "Claude Code cannot be asked to compact: a custom command or skill has taken the name /compact."
            error = UnsupportedError(f"{words} Rename that one.")
            self.output.append(TurnEnded(error=error, answer="", cost_usd=0.0, withheld=True))
            return
        # The CLI acts on no `@path` in the arguments of this command.
        self.prompt(Prompt(text=f"/compact {instructions or ''}".strip(), expand=True))

    def hang_up(self) -> None:
        while self.backlog is not None:
            self._stop_waiting(self.backlog)
        super().hang_up()

    def steer(self, text: str, then: Callable[[bool], object]) -> None:
        self._steered[uuid := str(uuid4())] = ""
        self.send({**frames.user_frame(Prompt(text=text)), "uuid": uuid, "client_composed": True})
        then(True)

    def interrupt(self) -> None:
        self._interrupt_wanted = self._prompt is not None
        if self._running:
            self._interrupt_turn()
        elif self._prompt is None:
            # An interrupt stops background subagents, and leaves background commands running.
            self.request("interrupt")
            for task in self.tasks:
                self.request("stop_task", task_id=task)
        # Otherwise it is held: Claude acknowledges an interrupt sent before `init`, and then ignores it.

    def explain_exit(self, exit_code: int, stderr: str) -> ActiveCliError | None:
        if self._introduced:
            return None
        flags = (item.partition("=")[0] if isinstance(item, str) else item.prefix[:-1] for item in self.launch.args)
        self.may_be_old |= any(f"unknown option '{flag}" in stderr for flag in flags if flag.startswith("--"))
        if not self._resuming:
            taken = "Session ID" in stderr and "is already in use" in stderr
            words = f"Claude Code already has a session {self.session_id}."
            if taken and "session_id" in self._run:
                return CliExitedError(f"{words} Pass it as resume, or choose another session_id.")
            if taken or self.setup.fork is None:
                return SessionTaken(words) if taken else None
        if frames.lacks_session(stderr):
            return frames.resume_error(self._source(), "it has no such session, or no such point in it")
        return None

    def handle(self, frame: Json, line: Line) -> bool:
        if self.broken:
            return True
        kind = as_text(frame.get("type"))
        handler = _HANDLERS.get(kind)
        return handler(self, frame, line) if handler else kind in _SILENT_FRAMES

    def on_system(self, frame: Json, line: Line) -> bool:
        match subtype := as_text(frame.get("subtype")):
            case "init":
                self._on_init(frame, line)
            case "status":
                self.note_mode(frame)
                self.signs.compaction_failed |= frame.get("compact_result") == "failed"
                if "permissionMode" not in frame and frame.get("status") != "requesting":
                    self.compacting = frame.get("status") == "compacting"
                if self.compacting and self._prompt and self._prompt_state == "started" and self._running is None:
                    self._running = "user"  # `/compact` has its `init` only when it is done.
                    if self._interrupt_wanted:
                        self._interrupt_turn()
            case "compact_boundary":
                self.compacting = False
                self.note_compaction(frame)
                self.note_emptied()
            case "api_retry" if frame.get("error") == "authentication_failed":
                # Left alone, the CLI would try for three minutes. It announces no retry that renews a key.
                self.output.append(Abort(endings.retry_cause(frame, self.account)))
            case "api_retry":
                self.signs.retries_left = (as_int(frame.get("attempt")) or 0) < (as_int(frame.get("max_retries")) or 0)
                self.output.append(frames.retry_event(frame, line, self.account))
            case "commands_changed":
                self.note_commands(frame)
            case "task_started":
                self.note_task(frame)
                if frame.get("task_type") == "local_agent":
                    self.start_subagent(as_text(frame.get("task_id")), as_text(frame.get("description")), line)
            case _ if subtype in _HOOK_FRAMES and self._hides_hook(frame):
                self._note_stop(frame)
            case "background_tasks_changed":
                listed = as_objects(frame.get("tasks"))
                self._on_tasks({as_text(task.get("task_id")): as_text(task.get("description")) for task in listed})
            case "task_updated" | "task_notification":
                if frames.ends_task(frame):  # A new list of tasks does not always follow.
                    self.release_calls(as_text(frame.get("task_id")))
                    self.end_subagent(as_text(frame.get("task_id")), line)
                    self._on_tasks({task: about for task, about in self.tasks.items() if task != frame.get("task_id")})
            case "session_state_changed":
                self._working = frame.get("state") != "idle"
                if not self._working:
                    self._expect_no_follow_up()
            case _:
                self._note_stop(frame)
                if "retracted_message_uuids" in frame:
                    self.withdraw(frame["retracted_message_uuids"])
                if told := frames.notice(frame):
                    self.notice(told[0], line, level=told[1])
                if subtype in _HOOK_FRAMES:  # Only a caller who asked for hook events gets the frame.
                    return self.findings.overhears_hooks or "--include-hook-events" not in self.launch.args
                return bool(told) or subtype in _SILENT_SYSTEM_FRAMES
        return True

    def on_command_lifecycle(self, frame: Json, line: Line) -> bool:
        self._has_lifecycle = True
        uuid, state = as_text(frame.get("command_uuid")), as_text(frame.get("state"))
        if state == "started":
            self._steered.pop(uuid, None)
        elif uuid in self._steered:
            self._steered[uuid] = state
        if uuid != self._prompt or self._prompt_state == "started":
            return True
        self._prompt_state = state
        if self._prompt_state == "started" and self._running == "agent":
            self._fold_into_prompt()
        self._end_if_dropped()
        return True

    def on_rate_limit_event(self, frame: Json, line: Line) -> bool:
        self._quota = as_object(frame.get("rate_limit_info"))
        if windows := reports.quota_windows(self._quota):
            self.output.append(QuotaEvent(windows=windows, _line=line))
        return True

    def on_conversation_reset(self, frame: Json, line: Line) -> bool:
        self._total, self._resuming = 0.0, False  # `/clear` starts a session with a new id.
        self.note_anchor(self._prompt)  # It begins with a record of that command, which no frame repeats.
        self.forget_spending()
        self.forget_todos()
        self.note_emptied()
        return True

    def on_result(self, frame: Json, line: Line) -> bool:
        if not self._introduced and (frame.get("startup_failure_reason") or not self.ready):
            self.give_up(frames.startup_failure(frame, self._source()))
            return True
        if self._holds_back(frame, line):
            return True
        self.release_calls(None)
        self.stop_polling()
        mine = self._answers_prompt(frame)
        if mine and self._running == "agent":
            self._fold_into_prompt()
        elif not mine and self._running != "agent":
            self.output.append(AgentTurnStarted())
        self.session_id = as_text(frame.get("session_id")) or self.session_id
        ended = self._ending(frame, line, "user" if mine else "agent")
        if mine:
            answered = frame.get("user_message_uuids") or ()
            self._steered = {uuid: state for uuid, state in self._steered.items() if uuid not in answered}
            self._end_prompt(ended)
        else:
            self.report_ending(ended)
            self.output.append(ended)
        self._running, self._interrupt_sent = None, False
        self._end_if_dropped()
        if not self._working:
            self._expect_no_follow_up()
        return True

    def _source(self) -> str | None:
        """The stored session that the CLI was told to open."""
        fork = self.setup.fork
        return fork.session_id if fork else as_text(self._run.get("resume")) or self.session_id

    def _holds_back(self, result: Json, line: Line) -> bool:
        """Wait for the context's size and the to-do list, so that both are right when the turn is over."""
        if not self._is_held:
            self.settle_context(result)
        self._is_held = bool(self.errands) and not self._is_held
        if self._is_held:
            self.backlog = [line]
            self.output.append(Alarm(_LONGEST_ERRAND, partial(self._stop_waiting, self.backlog)))
        return self._is_held

    def _stop_waiting(self, backlog: list[Line]) -> None:
        if backlog is self.backlog:
            self.errands.clear()
            self.go_on()

    def _unknown_command(self, text: str) -> UnsupportedError | None:
        """The CLI would send a slash command that it lacks to the model. It lists a server's prompts late."""
        named = re.match(r"/(?!mcp__)([\w:-]+)(?:\s|$)", text)
        if not named or named[1] in self.commands or not (self.commands or self.options.get("disable_slash_commands")):
            return None
        known = ", ".join(sorted(name for name in self.commands if not name.startswith("_"))) or "none"
        return UnsupportedError(
            f"Claude Code has no command /{named[1]:.100} here. It has {known:.2000}.\n"
            "  Leave out expand=True to send this as text."
        )

    def _hides_hook(self, frame: Json) -> bool:
        """Whether a hook's frame comes only because the library asked for all of them."""
        return self.findings.overhears_hooks and frame.get("hook_event") not in ("SessionStart", "Setup")

    def _note_stop(self, frame: Json) -> None:
        """Keep the reason of a hook that ends the turn. The result has none."""
        if frame.get("subtype") == "hook_response" and frame.get("hook_event") not in ("SessionStart", "Setup"):
            self.signs.stop_reason = frames.stop_reason(frame.get("stdout")) or self.signs.stop_reason
        elif frame.get("prevent_continuation") is True:
            told = frames.notice(frame)
            reason = as_text(as_object(frame.get("prompt_submit_outcome")).get("reason")) or (told[0] if told else "")
            if self.has_replied:
                self.signs.stop_reason = reason
            else:
                self.signs.blocked_prompt = reason

    def _on_init(self, frame: Json, line: Line) -> None:
        session = as_text(frame.get("session_id")) or self.session_id
        changed = (session or "").lower() != (self.session_id or "").lower()
        if changed and self._resuming:
            self.give_up(frames.resume_error(self.session_id, f"it opened {session} instead"))
            return
        self.session_id, self._resuming = session, False
        self.model = as_text(frame.get("model")) or self.model
        self.note_mode(frame)
        if self._running is None:
            self.stop_polling()
            prompted = self._prompt is not None and (self._prompt_state == "started" or not self._has_lifecycle)
            self._running = "user" if prompted else "agent"
            if not prompted:
                self.output.append(AgentTurnStarted())
        if not self._introduced:
            self._introduced = True
            self.version = as_text(frame.get("claude_code_version")) or self.version
            self.output.append(frames.session_event(frame, line, self.account))
            for what in frames.load_failures(frame):
                self.notice(f"Claude Code could not load {what}, and goes on without it.", line)
        self.recall_todos(frame)
        if self._prompt and self._interrupt_wanted:
            self._interrupt_turn()

    def _interrupt_turn(self) -> None:
        if not self._interrupt_sent:
            self._interrupt_sent = True
            self.request("interrupt", cancel_queued=True)

    def _answers_prompt(self, result: Json) -> bool:
        if self._prompt is None:
            return False
        uuids = result.get("user_message_uuids")
        if self._prompt_state == "started" or (isinstance(uuids, list) and self._prompt in uuids):
            return True
        return self._running != "agent" and as_object(result.get("origin")).get("kind") in (None, "human")

    def _fold_into_prompt(self) -> None:
        """The CLI took the prompt into a turn of its own. One result ends both, and the prompt bears the cost."""
        self.output.append(TurnEnded(origin="agent", cost_usd=0.0))
        self._running = "user"

    def _end_if_dropped(self) -> None:
        """A prompt that is dropped before it has started gets no result."""
        while self._prompt and self._prompt_state in endings.DROPPED and self._running is None:
            error = endings.dropped(self._prompt_state)
            answer = self.earlier.answer if self.earlier else None
            self._end_prompt(TurnEnded(interrupted=error is None, error=error, cost_usd=0.0, answer=answer))

    def _end_prompt(self, ended: TurnEnded) -> None:
        """A steering message that came too late for the CLI's turn gets one of its own, which is a part of ours."""
        if earlier := self.earlier:
            ended.usage += earlier.usage
            ended.denied += earlier.denied
            ended.withheld |= earlier.withheld
            ended.error = ended.error or earlier.error
            ended.cost_usd = frames.added(ended.cost_usd, earlier.cost_usd)
        if self._steered and not ended.interrupted:
            self.earlier, self._prompt = ended, next(iter(self._steered))
            self._prompt_state = self._steered.pop(self._prompt)
        else:
            self.earlier, self._prompt, self._steered = None, None, {}
            self.report_ending(ended)
            self.output.append(ended)

    def _ending(self, result: Json, line: Line, origin: Literal["user", "agent"]) -> TurnEnded:
        result, signs, self.signs = self.turn_usage(result), self.signs, endings.Signs()
        signs.unfinished, self.compacting = self.resuming, False
        if signs.retries_left is None:
            signs.retries_left = endings.retries(self._environ, self.findings.files)
        interrupted = endings.is_interrupt(result, signs, self._interrupt_sent)
        error = None if interrupted else endings.error_of(result, signs, self.account, self._quota)
        output = None if error or interrupted else result.get("structured_output")
        says_answer = not (error or interrupted) and (output is not None or not self.has_replied)
        if result.get("subtype") == "error_max_structured_output_retries" and self.last_answer is not None:
            error, output = None, self.last_answer  # The engine's own check says better what is wrong with it.
        model, answer, self.last_answer = self.other_model(), self.end_answer(), None
        if says_answer:  # The JSON of a typed answer, or the output of a slash command.
            answer = as_text(result.get("result")) or answer
        cost, self._total = frames.cost(result, self._total), as_float(result.get("total_cost_usd"))
        self._spent += cost or 0.0
        if isinstance(error, MaxTurnsError):
            error.max_turns = self.setup.max_turns
        elif isinstance(error, BudgetExceededError):
            error.max_usd, error.total_usd = self.options.get("max_budget_usd"), self._spent or None
        denied = [as_text(denial.get("tool_use_id")) for denial in as_objects(result.get("permission_denials"))]
        refused, self.refused = self.refused, []
        anchor, withheld = self.take_anchor(), endings.is_blocked(result, signs)
        return TurnEnded(
            interrupted=interrupted,
            error=error,
            usage=frames.usage(result),
            cost_usd=cost,
            answer=answer,
            model=model,
            withheld=withheld,
            output=output,
            denied=tuple(filter(None, dict.fromkeys(denied + refused))),
            origin=origin,
            anchor=None if withheld else anchor,
            line=line,
        )

    def _on_tasks(self, tasks: Mapping[str, str]) -> None:
        ended = not self.tasks.keys() <= tasks.keys()
        self.tasks = tasks
        if ended:
            self._follow_up = object()  # The wait starts again, and an earlier alarm no longer counts.
        self.busy = self._follow_up is not None or bool(tasks)
        if ended and not self._working:
            # The CLI calls itself idle while a background command runs, so nothing says whether a turn will follow.
            self.output.append(Alarm(_FOLLOW_UP_WAIT, partial(self._stop_expecting, self._follow_up)))

    def _stop_expecting(self, follow_up: object) -> None:
        if follow_up is self._follow_up and not self._working and self._running is None:
            self._expect_no_follow_up()

    def _expect_no_follow_up(self) -> None:
        self._follow_up, self.busy = None, bool(self.tasks)


_HANDLERS: dict[str, Callable[[ClaudeAdapter, Json, Line], bool]] = {
    "assistant": ClaudeAdapter.on_assistant,
    "command_lifecycle": ClaudeAdapter.on_command_lifecycle,
    "control_cancel_request": ClaudeAdapter.on_control_cancel_request,
    "control_request": ClaudeAdapter.on_control_request,
    "control_response": ClaudeAdapter.on_control_response,
    "conversation_reset": ClaudeAdapter.on_conversation_reset,
    "rate_limit_event": ClaudeAdapter.on_rate_limit_event,
    "result": ClaudeAdapter.on_result,
    "stream_event": ClaudeAdapter.on_stream_event,
    "system": ClaudeAdapter.on_system,
    "tombstone": ClaudeAdapter.on_tombstone,
    "user": ClaudeAdapter.on_user,
}
