"""The top layer of the adapter for OpenCode 2: turns.

A prompt goes into the session's inbox. The turn is the execution that delivers it, and ends with that.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

from activecli._fetch import Fetched
from activecli._providers import failures
from activecli._providers.acp.opencode import endings
from activecli._providers.acp.opencode.profile import PROFILE
from activecli._providers.acp.opencode.v2 import frames
from activecli._providers.acp.opencode.v2.content import Tally
from activecli._providers.acp.opencode.v2.server import LABEL, complaint, data
from activecli._providers.acp.opencode.v2.session import OURS, SessionLayer
from activecli._wire import as_texts
from activecli.adapter import Alarm, Json, Line, Prompt, Setup, TurnEnded, as_int, as_object, as_text
from activecli.errors import ActiveCliError, TurnFailedError, UnsupportedError
from activecli.events import ContextEvent, SessionEvent
from activecli.results import Usage

_INTERRUPT_AGAIN = 0.2  # Seconds. An interrupt that overtakes the start of its turn is lost.
_ENDS = "session.execution.succeeded", "session.execution.failed", "session.execution.interrupted"


class _Turn:
    def __init__(self, *, only_compacts: bool = False) -> None:
        self.only_compacts = only_compacts
        self.is_sent = self.has_begun = False
        self.awaited = 0
        """How many of its requests the server has yet to answer. It cannot end before, or one might hit the next."""
        self.undelivered: set[str] = set()
        self.error: ActiveCliError | None = None
        self.ended: TurnEnded | None = None


class OpenCode2Adapter(SessionLayer):
    def __init__(self, setup: Setup, shell: str) -> None:
        super().__init__(setup, shell)
        self._turn: _Turn | None = None
        self._has_told_session = False

    def prompt(self, prompt: Prompt) -> None:
        command = re.match(r"(?s)/(\S+)\s*(.*)", prompt.text.replace("\ufeff", " ").lstrip()) if prompt.expand else None
        name, rest = command.groups() if command else ("", "")
        known = any(each.name == name for each in self.commands)
        if not command:
            body = {"text": prompt.text_with_missed(), "files": frames.files(prompt), "metadata": OURS}
            self._begin(_Turn(), "prompt", body)
        elif known:
            self._begin(_Turn(), "command", {"name": name, "text": rest, "files": frames.files(prompt)}, prompt)
        elif name == "compact" and not rest:
            self._begin(_Turn(only_compacts=True), "compact", {}, prompt)
        else:
            words = (
                "OpenCode's /compact takes no instructions. Send it alone."
                if name == "compact"
                else f"OpenCode has no command /{name[:100]}. Send it as text, without expand=True; or if it is the "
                "project's own, pass trust_project=True."
            )
            self._tell_missed(prompt, partial(self._refuse_prompt, UnsupportedError(words)))

    def _refuse_prompt(self, error: ActiveCliError) -> None:
        self.output.append(TurnEnded(error=error, cost_usd=0.0 if self.has_prices else None))

    def compact(self, instructions: str | None) -> None:
        self._begin(_Turn(only_compacts=True), "compact", {})

    def _tell_missed(self, command: Prompt | None, then: Callable[[], object]) -> None:
        """A command's text is no place for the turns that the session has missed, so they go before it."""

        def tell(text: str) -> None:
            body = {"text": text, "metadata": OURS, "resume": False}
            self.call("POST", f"/session/{self.session_id}/prompt", lambda _: then(), body=body)

        if command and command.missed:
            missed = Prompt(text="", missed=command.missed, mark=command.mark)
            self.with_session(partial(tell, missed.text_with_missed()))
        else:
            then()

    def _begin(self, turn: _Turn, what: str, body: Json, command: Prompt | None = None) -> None:
        def send() -> None:
            if not self._has_told_session:
                self._has_told_session, servers = True, tuple(self.setup.mcp_servers)
                self.output.append(SessionEvent(session_id=self.session_id, model=self.model, mcp_servers=servers))
            self.fetch("POST", f"/session/{self.session_id}/{what}", on_sent, body=body)

        def on_sent(got: Fetched) -> None:
            turn.is_sent = True
            if got.problem:
                error = TurnFailedError(f"OpenCode did not take the message: {complaint(got)}")
                turn.ended = TurnEnded(error=error, withheld=what == "prompt")
            elif what == "command":
                self.after_events(partial(self._after_command, turn))
            if self.is_stopping:
                self._interrupt(turn)
            self._answered(turn)

        self._turn, self.tally, self.in_turn, self.is_stopping = turn, Tally(), True, False
        turn.awaited += 1
        self.with_session(partial(self._tell_missed, command, send))

    def _after_command(self, turn: _Turn) -> None:
        """Some commands call no model, and say nothing."""
        if turn is self._turn and not (turn.has_begun or turn.undelivered or self.tally.children):
            turn.ended = TurnEnded()
            self._finish(turn)

    def _answered(self, turn: _Turn, *_: object) -> None:
        turn.awaited -= 1
        self._finish(turn)

    def interrupt(self) -> None:
        if self._turn and not self.is_stopping:
            self.is_stopping = True
            if self._turn.is_sent:
                self._interrupt(self._turn)

    def _interrupt(self, turn: _Turn) -> None:
        def on_answer(got: Fetched) -> None:
            self.output.append(Alarm(_INTERRUPT_AGAIN, partial(self._interrupt, turn)))
            if not as_object(data(got)).get("interrupted"):
                self.after_events(on_idle)
            self._answered(turn)

        def on_idle() -> None:
            if turn is self._turn and not (turn.has_begun or turn.ended):
                turn.ended = TurnEnded(interrupted=True)
                self._finish(turn)

        if turn is self._turn and not turn.ended:
            for child in self.tally.children:  # That of a command runs by itself.
                self.fetch("POST", f"/session/{child}/interrupt", bool)
            turn.awaited += 1
            self.fetch("POST", f"/session/{self.session_id}/interrupt", on_answer)

    def on_event(self, kind: str, about: Json, line: Line) -> bool:
        session, turn = about.get("sessionID"), self._turn
        if kind == "activecli.model":  # The engine first sees what the last call has cost, and may interrupt.
            self.output.append(Alarm(0, partial(self._on_model_call, about)))
        elif kind.startswith("session.compaction.") and turn and self.is_ours(session):
            self._on_compaction(turn, kind, about, line)
        elif session != self.session_id or not kind.startswith(("session.execution.", "session.inbox.")):
            return super().on_event(kind, about, line)
        elif turn is None or turn.ended:
            pass
        elif kind == "session.inbox.enqueued":
            turn.undelivered.add(as_text(about.get("inboxID")))
        elif kind in ("session.inbox.delivered", "session.inbox.cancelled"):
            turn.undelivered.discard(as_text(about.get("inboxID")))
        elif kind == "session.execution.started":
            turn.has_begun = True
        elif kind in _ENDS and turn.has_begun:
            self._on_ended(turn, kind, about, line)
        return True

    def _on_model_call(self, about: Json) -> None:
        session = as_text(about.get("sessionID"))
        if not self.is_ours(session):  # Nobody has asked for it, and nobody would be charged.
            self.fetch("POST", f"/session/{session}/interrupt", bool)
        elif not self.is_stopping:
            self.send({"id": about.get("question"), "hidden": self.hidden_tools(list(as_texts(about.get("tools"))))})

    def _on_compaction(self, turn: _Turn, kind: str, about: Json, line: Line) -> None:
        is_main, stage = about.get("sessionID") == self.session_id, kind.rpartition(".")[2]
        model = frames.model_name(about.get("model"), variant=False) or (self.model or "")
        if about.get("tokens"):
            self.spend(about, model, line).goes_on = not turn.only_compacts
        if not is_main:
            return
        turn.undelivered.discard(as_text(about.get("inboxID") or about.get("inputID")))
        if stage == "ended":
            self.finish_block("summary", as_text(about.get("text")), line, thinking=True)
            # The size of what is left is not known before the next model call.
            self.output.append(ContextEvent(used=None, window=self.window(model)))
        elif stage == "failed" and turn.only_compacts:
            turn.error = frames.failure(as_object(about.get("error")))
        self.compacting = stage in ("started", "delta")

    def _on_ended(self, turn: _Turn, kind: str, about: Json, line: Line) -> None:
        step = self.tally.steps.get(self.session_id or "")
        ended = turn.ended = TurnEnded(line=line, anchor=str(as_int(about.get("created")) or "") or None)
        if kind == "session.execution.interrupted":
            ended.interrupted = self.is_stopping
            if not self.is_stopping:
                ended.error = TurnFailedError(f"OpenCode stopped the turn ({as_text(about.get('reason'))}).")
        elif kind == "session.execution.failed":
            ended.error = frames.failure(as_object(about.get("error")))
        elif turn.only_compacts:
            ended.error = turn.error
        elif step is None:
            ended.error = failures.unknown_ending(LABEL, "it never called the model")
        else:
            finish = "tool-calls" if step.has_tools else "stop" if step.finish == "tool-calls" else step.finish
            ended.error = endings.finish_failure(finish, PROFILE)
        if turn.only_compacts and (ended.error or ended.interrupted):
            ended.anchor = None
        self._finish(turn)

    def _finish(self, turn: _Turn) -> None:
        ended, tally = turn.ended, self.tally
        if turn is not self._turn or ended is None or turn.awaited:
            return
        if turn.undelivered:  # It would be taken up with the next prompt.
            turn.awaited, ended.anchor = 1, None
            path = f"/session/{self.session_id}/inbox/{turn.undelivered.pop()}"
            return self.fetch("DELETE", path, partial(self._answered, turn))
        self._close_turn()
        ended.answer, ended.model, ended.denied = self.answer_so_far(), self.answered_by(), tuple(tally.denied)
        ended.usage, ended.cost_usd = tally.used or Usage(), tally.cost if tally.used or self.has_prices else None
        self._turn, self.in_turn, self.is_stopping, self.tally = None, False, False, Tally()
        self.session_model = self.session_model if ended.model is None else None  # A command has changed it.
        return self.output.append(ended)

    def _close_turn(self) -> None:
        self.finish_blocks()
        for call in [call for call in self.tally.calls.values() if call.input is not None]:
            self.end_call(call, "", None, failed=True)
        self.withdraw_requests()
        for child in self.tally.children:
            self.end_subagent(child)
        self.compacting = False
