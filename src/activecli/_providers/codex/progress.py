"""The fifth layer of the adapter: the model calls, answer, retries, hooks and compactions within a turn."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from operator import sub
from typing import Any

from activecli._providers.codex import endings, forms, frames, reports
from activecli._providers.codex.retry_log import Lines, RetryLog
from activecli._providers.codex.session import SessionLayer
from activecli._providers.codex.turn import Turn
from activecli.adapter import Abort, Alarm, Json, Line, Setup, Spent, as_int, as_object, as_objects, as_text
from activecli.errors import _SHORT_WAIT, AuthError, RateLimitError, TurnFailedError
from activecli.events import BlockDiscardedEvent, CompactionEvent, RetryEvent, TextDeltaEvent, TextEvent

_LONGEST_WAIT = 65.0  # Seconds. A limit on requests or tokens by the minute is over by then.


class ProgressLayer(SessionLayer):
    counts_calls = True

    def __init__(self, setup: Setup, options: Mapping[str, Any], environ: Mapping[str, str]) -> None:
        super().__init__(setup, options, environ)
        self.turn: Turn | None = None
        self.running: dict[str, str] = {}
        """Codex's turn on each thread that has one."""
        self._totals: dict[str, list[int]] = {}
        self._answered: dict[str, bool] = {}  # Whether each thread's model call has only answered, so far.
        self._compactions: set[str] = set()  # The threads that are being summarised.
        self._limited: dict[str, RateLimitError] = {}  # Those that wait out a rate limit of unknown length.
        self._log, self._retry_log = Lines(), RetryLog()
        self._quota = reports.Quota()
        self._shares_time_zone = setup.machine.is_local and environ.get("TZ") == os.environ.get("TZ")

    @property
    def compacting(self) -> bool:
        """A subagent's summary is no event, but it can keep Codex just as silent."""
        return bool(self._compactions)

    @compacting.setter
    def compacting(self, running: bool) -> None:
        self._set_compacting(self.session_id or "", running)

    def main_turn(self, thread: str) -> Turn | None:
        return None if self.agent(thread) else self.turn

    def hang_up(self) -> None:
        self._keep_open_text()
        super().hang_up()

    def answer_so_far(self) -> str | None:
        return self.turn.answer.text(typed=self.turn.typed) if self.turn else None

    def note_item(self, thread: str, item: Json, line: Line, *, done: bool) -> bool:
        """Put out an item's events, and take note of what it means for the turn."""
        key, kind, turn = (thread, as_text(item.get("id"))), item.get("type"), self.main_turn(thread)
        self._limited.pop(thread, None)
        if kind == "agentMessage":
            return self._on_message(thread, item, line, done=done)
        known = self.take_item(thread, item, line, done=done)
        if kind == "contextCompaction":
            self._set_compacting(thread, not done)
        elif key in self.calls:
            self._answered[thread] = False
            if kind == "mcpToolCall":
                self.note_server_call(item.get("server"))
            if turn:
                turn.answer.note_tool_call()
                turn.halt, turn.unheard = None, False
        elif kind == "plan" and done:
            self._answered.setdefault(thread, True)
        elif kind in ("userMessage", "hookPrompt") and done and turn:
            self.end_blocks(thread, keep=False)  # A steer drops the reply that was coming.
            turn.answer.note_input()
            turn.delivered, turn.halt, turn.unheard = True, None, turn.steered
        return known

    def _on_message(self, thread: str, item: Json, line: Line, *, done: bool) -> bool:
        item_id, phase, turn = as_text(item.get("id")), as_text(item.get("phase")), self.main_turn(thread)
        if item.get("delivery") == "async":  # It is a tool call's, though its phase is `final_answer`.
            self._answered[thread] = False
            return bool(item.get("questions")) or self.take_item(thread, item, line, done=done)
        if turn:
            turn.halt, turn.unheard = None, False
        if not done:
            if turn:
                turn.answer.begin(item_id, phase)
            return True
        if phase != "commentary":
            self._answered.setdefault(thread, True)
        if frames.is_withheld(item):
            self.discard_block((thread, item_id))
            if turn:
                turn.answer.forget(item_id)
                turn.halt = endings.stopped("OpenAI's moderation withheld the reply.")
            return True
        before = len(self.output)
        self.take_item(thread, item, line, done=True)
        if turn:
            said = next((event for event in self.output[before:] if isinstance(event, TextEvent)), None)
            turn.answer.finish(item_id, phase, said.text if said else "", said.block_id if said else None)
        return True

    def note_end(self, thread: str, ended: Json) -> None:
        """One of Codex's turns is over. If it is the main agent's, say how the library's turn stands."""
        status, turn = ended.get("status"), self.main_turn(thread)
        if turn and status == "interrupted":
            self._keep_open_text()
        self.end_blocks(thread, keep=status == "interrupted")
        self._set_compacting(thread, False)
        self._limited.pop(thread, None)
        self._answered.pop(thread, None)
        if turn:
            turn.end.error = turn.end.error or self._error_of(turn, ended)
            turn.end.interrupted = status == "interrupted" and turn.end.error is None
            turn.end.withheld &= not turn.delivered
            kept = status == "completed" if turn.only_compacts else turn.delivered or turn.end.origin == "agent"
            turn.end.anchor = (as_text(ended.get("id")) or None) if kept and status in endings.STATUSES else None
            called_no_tool = status == "completed" and turn.calls == 1
            self.may_run_unasked |= not called_no_tool and not self.policy.asks_always

    def _error_of(self, turn: Turn, ended: Json) -> TurnFailedError | None:
        status, error = ended.get("status"), as_object(ended.get("error"))
        if status not in endings.STATUSES:
            return endings.unknown(status)
        if error or status == "failed":
            words, resets_at = endings.words_of(error), endings.reset_of(turn.windows)
            if resets_at is None and self._shares_time_zone:
                return endings.failure(error, endings.reset_in(words, as_int(ended.get("completedAt"))))
            return endings.failure(error, resets_at)
        if turn.halt is None and status == "completed" and turn.answer.is_unfinished():
            # Codex drops a message that it cannot parse, and knows no content of the type `refusal`.
            return endings.stopped("the model refused, or its reply could not be read.")
        return turn.halt

    def _keep_open_text(self) -> None:
        for key, block in self.blocks.items():
            if self.turn and block.agent_id is None and block.delta_type is TextDeltaEvent and isinstance(key, tuple):
                self.turn.answer.finish(key[1], "", block.text())

    def _set_compacting(self, thread: str, compacting: bool) -> None:
        if compacting != (thread in self._compactions):
            self._compactions ^= {thread}
            if not self.agent(thread):
                self.output.append(CompactionEvent(stage="started" if compacting else "ended"))

    def on_error(self, thread: str, params: Json, line: Line) -> None:
        if params.get("willRetry") is not True:  # `turn/completed` repeats it.
            return
        reported, turn, main = as_object(params.get("error")), self.turn, self.main_turn(thread)
        error, words = endings.failure(reported), endings.words_of(reported)
        self.end_blocks(thread, keep=False)
        self._answered.pop(thread, None)
        if main and endings.why_incomplete(words) == endings.CUT_OFF:
            # Older versions ask again with the first half in the history, and may get only the second.
            main.end.error = error
            self.output.append(Abort(error))
            return
        if main:
            if endings.why_incomplete(words):
                self.output += (BlockDiscardedEvent(block_id=block_id) for block_id in main.answer.withdraw())
            main.answer.retry()
        if isinstance(error, AuthError):  # Codex would only try the same credentials again.
            self.output.append(Abort(error))
        elif turn is not None:
            turn.retries += 1
            reason, delay = as_text(reported.get("additionalDetails")) or words, endings.wait_in(words)
            about: Json = {"agent_id": self.agent(thread), "_cause": error, "_line": line}
            self.output.append(RetryEvent(attempt=turn.retries, reason=reason, delay=delay, **about))
            self._limited.pop(thread, None)
            if isinstance(error, RateLimitError) and delay is None:
                self._limited[thread] = error
                self.output.append(Alarm(_LONGEST_WAIT, partial(self._stop_waiting, thread, error)))

    def receive_stderr(self, chunk: bytes) -> None:
        lines = self._log.feed(chunk)
        for text in filter(None, map(forms.cancelled_in, lines)):
            self.notice(text)
        for retry in self._retry_log.feed(lines):
            # The log can overtake `turn/started`.
            if (turn := self.turn) is None or not (retry.thread in self.running or retry.thread == self.session_id):
                continue
            error = endings.retried(retry.status, retry.delay)
            if retry.delay > _SHORT_WAIT:
                self.output.append(Abort(error))
            elif not retry.is_reported:
                turn.retries += 1
                reason = str(error.args[0]).partition(": ")[2]
                about: Json = {"agent_id": self.agent(retry.thread), "_cause": error}
                self.output.append(RetryEvent(attempt=turn.retries, reason=reason, delay=retry.delay, **about))

    def _stop_waiting(self, thread: str, error: RateLimitError) -> None:
        """Codex sleeps for as long as `Retry-After` says, even for hours, and may not have logged how long."""
        if self._limited.get(thread) is error:
            self.output.append(Abort(endings.outlasting(error)))

    def on_usage(self, thread: str, params: Json, line: Line) -> None:
        """Codex counts for a thread's whole life, and repeats the count after a resume and after a failed call."""
        if self.rewinding:  # The count is that of turns which are about to go.
            return
        tokens = as_object(params.get("tokenUsage"))
        before, total = self._totals.get(thread), frames.counts(tokens.get("total"))
        self._totals[thread] = total
        if not self.agent(thread):
            self.output.append(reports.context(tokens, line))
        if self.turn is None or self.running.get(thread) != params.get("turnId"):
            return
        if before is not None:
            spent = list(map(sub, total, before))
        else:  # A thread that began elsewhere has tokens that are not this turn's.
            spent = frames.counts(tokens.get("last")) if self.has_past or self.agent(thread) else total
        if any(count > 0 for count in spent):
            self.turn.end.usage += frames.usage(spent)
            self._end_call(self.turn, thread, line)

    def on_quota(self, thread: str, params: Json, line: Line) -> None:
        """This follows each model call. It names no thread, and has no windows if the response had none."""
        limits = as_object(params.get("rateLimits"))
        if event := self._quota.update(limits, line):
            self.output.append(event)
        if (turn := self.turn) is None:
            return
        turn.windows = as_objects([limits.get("primary"), limits.get("secondary")]) or turn.windows
        main = self.session_id or ""
        if self.setup.max_turns and self.running.keys() == {main} and self._answered.get(main) is False:
            self._end_call(turn, main, line)  # A server that reports no usage leaves no other sign of a call's end.

    def _end_call(self, turn: Turn, thread: str, line: Line) -> None:
        """Codex reports a model call once its tools have run. Some tools make no item, so only an answer is last."""
        self._limited.pop(thread, None)
        goes_on, calls = not self._answered.pop(thread, False), None
        if self.agent(thread):
            goes_on |= any(caller == self.session_id for caller, _ in self.calls)  # The main agent waits for it.
        elif thread in self._compactions:
            goes_on = not turn.only_compacts
        else:
            turn.answer.end_call()
            turn.unheard = False
            calls = turn.calls = turn.calls + 1
        self.output.append(Spent(usage=turn.end.usage, goes_on=goes_on, calls=calls, model=turn.end.model, line=line))

    def on_todos(self, thread: str, params: Json, line: Line) -> None:
        self.output.append(reports.todos(params, self.agent(thread), line))

    def on_rerouted(self, thread: str, params: Json, line: Line) -> None:
        """Codex says so once in each turn in which another model answers, with a warning of its own."""
        if turn := self.main_turn(thread):
            turn.end.model = as_text(params.get("toModel")) or turn.end.model

    def on_hook(self, thread: str, params: Json, line: Line) -> None:
        run = as_object(params.get("run"))
        event, status, entries = as_text(run.get("eventName")), run.get("status"), as_objects(run.get("entries"))
        words = " ".join(as_text(entry.get("text")) for entry in entries if entry.get("kind") != "context")
        hook = f"{event[:1].upper()}{event[1:]} hook"
        if status == "completed":
            if words:
                self.notice(f"Codex's {hook} says: {words}", line)
            return
        self.notice(f"Codex's {hook} {status}: {words or 'it gave no reason'}", line)
        effect, turn = endings.HOOKS.get(event, "ends the turn"), self.main_turn(thread)
        if turn is None or status not in ("blocked", "stopped") or effect == "goes on":
            return
        if effect == "withholds the prompt":
            if event == "userPromptSubmit" and turn.delivered:  # Only a steer was kept back.
                return
            turn.end.withheld = True
        turn.halt = endings.stopped(f"a {hook} {status} it: {words or 'the hook did not say why.'}")
