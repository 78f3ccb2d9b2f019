"""The second layer of the adapter: what the agent itself says, as against its model.

The protocol has `notice` and `compaction_update` for that. Many agents instead write a notice, or the failure of the
whole turn, into the model's message. Such text comes as one whole chunk with a label, where a model's comes in pieces.
Unless the profile says how to tell the two apart, that is what this layer goes by.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from activecli._providers import failures
from activecli._providers.acp import endings, frames
from activecli._providers.acp.content import TEXT, ContentLayer
from activecli._providers.acp.profile import AcpProfile
from activecli.adapter import Json, Line, Setup, as_text
from activecli.errors import TurnFailedError
from activecli.events import RetryEvent

_LABELS = "Info: ", "Warning: ", "Error: "
_NOTICE = re.compile(r"Info: \S.*|Warning: \S.*[.!)]", re.DOTALL)
_RETRY = re.compile(r"(?:Info|Warning): (.+?)\W*\b[Rr]etrying\b[^\n]{0,40}")
_FAILURE = re.compile(r"\W{0,8}(?:[\w.]+ ){0,4}\w*(?:error|failed|failure|exception)\W{0,2}: ?\S", re.IGNORECASE)
_NO_ACCESS = re.compile(  # How an agent's own refusal begins, where it has no label.
    r"\W{0,8}(?:(?:invalid|incorrect|missing) api.?key|authentication (?:failed|required)|not (?:logged|signed) in"
    r"|40[13] (?:unauthori[sz]ed|forbidden)|429 too many|(?:rate|usage) limit (?:exceeded|reached)|quota exceeded"
    r"|credit balance is too low)",
    re.IGNORECASE,
)
_TROUBLE = re.compile(
    r"error|fail|exception|unable|cannot|can't|could(?: not|n't)|went wrong|try again|timed? ?out|unavailable|denied"
    r"|refused|expired|exceeded|invalid|unauthori[sz]ed|overloaded|limit|credit|(?:log|sign) ?in",
    re.IGNORECASE,
)
_OF_THE_API = re.compile(r"\b(API|model|provider|LLM)\b")
_GOES_ON = re.compile(r"[\s.,;:!?)]")


class _Chunk(NamedTuple):
    text: str
    update: Json
    line: Line


class AsideLayer(ContentLayer):
    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup, profile)
        self._guesses = profile.speaks_in_text and not profile.marks
        self._marks += _LABELS * self._guesses
        self._aside: _Chunk | None = None  # It looks like a notice, but the next chunk may go on with it.
        self._last_chunk = ""  # In this turn. Those that continue a block and have no label are passed over.
        self._reported = ""  # This turn's last notice of an error.
        self._retries = 0
        self._heard_model = False
        self._works_unpaid = False

    def begin_listening(self) -> None:
        """A turn begins."""
        self._last_chunk, self._reported, self._retries, self._heard_model = "", "", 0, False

    def on_notification(self, method: str, params: Json, line: Line) -> bool:
        if self._guesses and self.in_turn and re.fullmatch(r"_.*\b(retry|retrying)", method):  # An extension.
            self._retry(as_text(params.get("detail") or params.get("message")) or "the model call failed", line)
            return True
        return super().on_notification(method, params, line)

    def on_update(self, kind: str, update: Json, line: Line) -> bool:
        if kind == "notice":
            text = ": ".join(filter(None, (as_text(update.get("title")), as_text(update.get("description")))))
            self.notice(text, line, level="info" if update.get("severity") == "info" else "warning")
            if update.get("severity") == "error":
                self._reported = text
        elif kind == "compaction_update" and self.in_turn:
            self.compacting = update.get("status") == "in_progress"
            if why := as_text(update.get("error")):
                self.notice(f"{self.profile.label} could not summarise the conversation: {why}", line)
        elif kind != "compaction_summary_chunk":
            return super().on_update(kind, update, line)
        return True

    def _retry(self, reason: str, line: Line) -> None:
        self.put_out_aside()
        self._retries += 1
        self.on_retry(RetryEvent(attempt=self._retries, reason=reason, _line=line))

    def on_call(self, update: Json, line: Line) -> bool:
        self.put_out_aside()
        return super().on_call(update, line)

    def on_chunk(self, kind: str, update: Json, line: Line) -> bool:
        text = frames.chunk_text(update)
        self._heard_model |= text != ""
        if not (self._guesses and self.in_turn and text):
            return super().on_chunk(kind, update, line)
        if self._aside:
            self.put_out_aside(models=kind == TEXT and bool(_GOES_ON.match(text) or self._aside.text[-1].isspace()))
        if kind == TEXT:
            self._last_chunk = text
            if retry := _RETRY.fullmatch(text):
                self._retry(retry[1], line)
                return True
            if _NOTICE.fullmatch(text) and not self.final_answer()[-1:].isspace():
                self._aside, self._opening = _Chunk(text, update, line), b""
                if any(call.started and not (call.ended or call.ending) for call in self.calls.values()):
                    self.put_out_aside()  # The model waits for its tools.
                return True
        return super().on_chunk(kind, update, line)

    def put_out_aside(self, *, models: bool = False) -> None:
        """Put out the chunk that is held back: as a notice, or as the model's text after all."""
        aside, self._aside = self._aside, None
        if aside and models:
            super().on_chunk(TEXT, aside.update, aside.line)
        elif aside:
            label, _, text = aside.text.partition(": ")
            self.notice(text, aside.line, level="info" if label == "Info" else "warning")

    def model_was_heard(self) -> bool:
        """Whether a model call may have been paid for in this turn."""
        return self._heard_model or bool(self.calls)

    def suspect(self) -> str | None:
        """The words in which the agent may have told that a turn failed which it calls complete.

        They are empty if nothing at all has come, and `None` if there is no cause for doubt.
        """
        answer, last = self.final_answer(), self._last_chunk
        if self._reported and not answer:
            return self._reported
        if not self._guesses:
            return None
        if not self.model_was_heard():
            return ""
        whole = answer == last or (answer.endswith(last) and last.startswith(_LABELS))
        unlabelled = _NO_ACCESS.match(last) and not self.calls  # After a tool call, it may be what the model found.
        return last if whole and (_FAILURE.match(last) or unlabelled) else None

    def hidden_failure(self, words: str, *, model_wrote: bool | None) -> TurnFailedError | None:
        """The error that `suspect()`'s words stand for. `model_wrote` is what the turn's tokens show, if anything."""
        label = self.profile.label
        if not words:
            said = f"{label} ended the turn without a word from its model. Check its login, its model and its log."
            return None if model_wrote else TurnFailedError(said)
        status = endings.status_in(words)
        if words != self._reported:
            alone = not (self.calls or self._retries) and words == self.final_answer()
            named = (
                status or _NO_ACCESS.match(words) or failures.cause_of(words) != "other" or _OF_THE_API.search(words)
            )
            if (model_wrote and alone) or not (named or model_wrote is False):
                return None
            self.withdraw()
        return self._failure_in(words)

    def unpaid_answer(self, *, counts_work: bool) -> TurnFailedError | None:
        """The error for an answer that came whole, in a turn for which the agent counts no tokens of output.

        Some model servers report no tokens at all. So until the counts are seen to work, it takes a word of trouble,
        from an agent whose model has yet to call a tool or to give an answer.
        """
        in_doubt = not (self._works_unpaid or self.calls) and self.tells_of_trouble()
        if (words := self._whole_answer()) and (counts_work or in_doubt):
            self.withdraw()
            return self._failure_in(words)
        self._works_unpaid = True
        return None

    def tells_of_trouble(self) -> bool:
        """Whether the answer came whole, and has a word that a failure might have."""
        return bool(_TROUBLE.search(self._whole_answer()))

    def _whole_answer(self) -> str:
        return self._last_chunk if self._guesses and self._last_chunk == self.final_answer() else ""

    def _failure_in(self, words: str) -> TurnFailedError:
        status, words = endings.status_in(words), words.strip().removeprefix("Error: ")
        return failures.failure(self.profile.label, words, status=status, login_advice=self.profile.login_advice)
