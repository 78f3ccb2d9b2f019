"""The second layer of OpenCode's adapter: a turn's messages, one for each model call, and what they come to.

The stream tells what a message is, what it used and how it finished. Its text still comes over ACP, except after a
retry: the new text then has the same message id as the broken text, and only the stream shows where it begins.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from activecli import _wire
from activecli._providers import failures
from activecli._providers.acp.content import TEXT, THINKING
from activecli._providers.acp.opencode import endings
from activecli._providers.acp.opencode.sessions.anchors import anchor_of
from activecli._providers.acp.opencode.stream import StreamLayer
from activecli._providers.acp.profile import AcpProfile
from activecli._providers.jsonrpc import Reply
from activecli.adapter import Abort, Json, Line, Prompt, Setup, Spent, TurnEnded, as_float, as_int, as_object, as_text
from activecli.errors import _SHORT_WAIT, ActiveCliError, RateLimitError
from activecli.events import BlockDiscardedEvent, ContextEvent, RetryEvent
from activecli.results import Usage

_MOST_REPEATS = 5  # Of a reply without a finish reason, for which OpenCode would ask again without end.
_MOST_SUMMARIES = 2  # With no model call between them. OpenCode would go on compacting, and paying, without end.


class Message:
    """One of the model's, in any session."""

    def __init__(self, info: Json) -> None:
        self.id = as_text(info.get("id"))
        self.anchor = anchor_of(info)
        self.session = as_text(info.get("sessionID"))
        self.agent = as_text(info.get("agent"))
        self.model = f"{as_text(info.get('providerID'))}/{as_text(info.get('modelID'))}"
        self.folder = as_text(as_object(info.get("path")).get("cwd"))
        self.root = as_text(as_object(info.get("path")).get("root"))
        """The folder that paths in rules are relative to."""
        self.is_summary = info.get("summary") is True
        self.finish = ""
        self.error: Json = {}
        # Of its present attempt, as the stream has shown it:
        self.has_content = self.has_tools = False
        self.texts: dict[str, str] = {}
        """The parts that have ended and can be an answer, by id."""
        # What has been put out of it:
        self.reached = False
        """Whether ACP has come to it."""
        self.blocks: dict[str, str] = {}
        """The kind of each block, by id."""
        self.replacement: list[tuple[str, Json, Line]] | None = None
        """Once its text has been withdrawn, the stream's chunks that wait until it is `reached`."""


class MessageLayer(StreamLayer):
    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup, profile)
        self.priced_models: Mapping[str, bool] = {}
        """Whether a cost of 0 is true, for each model that OpenCode lists."""
        self.windows: Mapping[str, int | None] = {}
        """The size of each such model's context."""
        self.latest: dict[str, Message] = {}
        """By session."""
        self.status = ""
        """The session's, as the stream has told it since the prompt. It is empty until work begins."""
        self.only_compacts = False
        """Whether the turn is a `compact()`."""
        self._messages: dict[str, Message] = {}  # Also by the ids of their reasoning, which ACP goes by.
        self._earlier: set[str] = set()  # The last turn's, which can be updated after its end.
        self._answering: Message | None = None  # The main agent's last one that is no summary.
        self._answered: Message | None = None  # One that was the answer before a compaction, until a tool is called.
        self._summaries: dict[str, int] = {}  # By session, those since its last finished model call.
        self._summary: Message | None = None  # Until a later message is reached.
        self._compacts_to_go_on = False
        self._calls = self._repeats = 0
        self._used: Usage | None = None
        self._cost: float | None = 0.0

    def listed_model(self) -> str:
        """The session's model, without the variant that its name may end with."""
        model = self.model or ""
        return plain if model not in self.windows and (plain := model.rpartition("/")[0]) in self.windows else model

    def begin_turn(self, prompt: Prompt, instructions: str | None) -> Callable[[Reply], None]:
        self._earlier, self._messages = set(self._messages) or self._earlier, {}
        self.latest.clear()
        self._answering, self.status, self._calls, self._repeats = None, "", 0, 0
        self._answered, self._summaries = None, {}
        return super().begin_turn(prompt, instructions)

    # The stream

    def on_event(self, kind: str, about: Json) -> None:
        session = as_text(about.get("sessionID"))
        if kind == "message.updated":
            self._on_message(as_object(about.get("info")))
        elif kind == "message.part.updated":
            part = as_object(about.get("part"))
            if message := self._messages.get(as_text(part.get("messageID"))):
                self.on_part(message, part)
            elif part.get("type") == "compaction" and session == self.session_id:
                self._compacts_to_go_on = bool(part.get("auto"))
        elif kind == "message.part.delta":
            self._on_delta(about)
        elif kind == "session.status":
            self._on_status(session, about)
        elif kind == "session.error" and (message := self.latest.get(session)):
            message.error = as_object(about.get("error"))
        else:
            super().on_event(kind, about)

    def _on_message(self, info: Json) -> None:
        message = self._messages.get(as_text(info.get("id")))
        if message is None:
            if info.get("role") != "assistant" or not self.in_turn or info.get("id") in self._earlier:
                return
            message = Message(info)
            if message.is_summary:
                self._on_summary(message.session, self.latest.get(message.session))
            self._messages[message.id] = self.latest[message.session] = message
            if message.session == self.session_id:
                self.on_message(message)
        message.finish = as_text(info.get("finish")) or message.finish
        message.error = as_object(info.get("error")) or message.error

    def on_message(self, message: Message) -> None:
        """The main agent has begun a message."""
        self.follow_deltas(False)
        if message.is_summary:
            self._summary, self.compacting = message, True  # The event may already show its end.
        else:
            self._answering = message

    def _on_summary(self, session: str, before: Message | None) -> None:
        """After any compaction OpenCode tells the model to go on, even if it had finished or can never fit."""
        finished = before is not None and before.finish == "stop" and not (before.has_tools or before.error)
        if finished and before is self._answering:
            self._answered = self._answered or before
        self._summaries[session] = self._summaries.get(session, 0) + 1
        if self._summaries[session] > _MOST_SUMMARIES:
            words = "the request does not fit the model's context, even after compacting. Use a larger model."
            self.output.append(Abort(failures.failure(self.profile.label, words, cause="other")))

    def on_part(self, message: Message, part: Json) -> None:
        kind, part_id, details = part.get("type"), as_text(part.get("id")), as_object(part.get("metadata"))
        message.has_content |= kind in ("text", "reasoning")
        if kind == "reasoning":
            self._messages[part_id] = message
        elif kind == "text" and as_object(part.get("time")).get("end"):
            if not any(as_object(each).get("phase") == "commentary" for each in details.values()):
                message.texts[part_id] = as_text(part.get("text"))
        elif kind == "tool" and not details.get("providerExecuted"):
            message.has_tools = True
            self._answered = None if message is self._answering else self._answered
        elif kind == "tool":  # The API runs it within the reply, as it may a search.
            message.texts.clear()
        elif kind == "step-finish":
            self._on_model_call(message, part)

    def _on_model_call(self, message: Message, part: Json) -> None:
        message.finish, usage = as_text(part.get("reason")), usage_of(as_object(part.get("tokens")))
        self._used = usage if self._used is None else self._used + usage
        cost = as_float(part.get("cost"))
        if cost or self.priced_models.get(message.model):
            self._cost = None if self._cost is None else self._cost + (cost or 0.0)
        else:
            self._cost = None
        if not message.is_summary:
            self._summaries.pop(message.session, None)
        spent = Spent(usage=self._used, cost_usd=self._cost, goes_on=True, model=self._answered_by())
        if message is self._answering:
            self._calls += 1
            spent.calls, spent.goes_on = self._calls, message.has_tools or message.finish in ("tool-calls", "unknown")
        elif message.session == self.session_id:
            spent.goes_on = self._compacts_to_go_on
        self.output.append(spent)
        if message is self._answering and usage.total_tokens:
            self.output.append(ContextEvent(used=usage.total_tokens, window=self.windows.get(message.model)))
        elif message.is_summary and message.session == self.session_id and message.finish == "stop":
            # The size of what is left is not known before the next model call.
            self.output.append(ContextEvent(used=None, window=self.windows.get(self.listed_model())))
        if message.finish != "unknown" or message.has_tools:
            self._repeats = 0
        elif not message.is_summary and (error := endings.finish_failure("unknown", self.profile)):
            self._repeats += 1
            retry = _retry(self._repeats, 0.0, error, part)
            self.on_repeat(message, retry, hopeless=self._repeats > _MOST_REPEATS)

    def _on_status(self, session: str, about: Json) -> None:
        status = as_object(about.get("status"))
        kind = as_text(status.get("type"))
        if session == self.session_id and (self.status or kind != "idle"):  # One before any work is the last turn's.
            self.status = kind
        if kind == "retry" and (message := self.latest.get(session)):
            response = as_object(about.get("activecli"))
            error = endings.retry_cause(as_text(status.get("message")), response, self.profile)
            delay = as_float(response.get("delay"))
            # OpenCode's own waits are short, but it obeys any that the API names.
            hopeless = (delay or 0) > _SHORT_WAIT or (isinstance(error, RateLimitError) and not error.retryable)
            self.on_repeat(message, _retry(as_int(status.get("attempt")) or 1, delay, error, status), hopeless=hopeless)

    def on_repeat(self, message: Message, retry: RetryEvent, *, hopeless: bool) -> None:
        """OpenCode is about to ask the model again. If that is `hopeless`, the turn fails now."""
        self._withdraw(message)
        retry.agent_id = None if message.session == self.session_id else message.session
        self.output.append(Abort(retry._cause) if hopeless else retry)

    def _withdraw(self, message: Message) -> None:
        if message.has_content and message.session == self.session_id:
            message.replacement = []
            self.follow_deltas(True)
        if message.blocks:
            for key in [key for key, block in self.blocks.items() if block.id in message.blocks]:
                del self.blocks[key]
            self.output += (BlockDiscardedEvent(block_id=block_id) for block_id in message.blocks)
            self.said.clear()
        message.blocks, message.texts, message.has_content, message.has_tools = {}, {}, False, False

    def _on_delta(self, about: Json) -> None:
        message = self._messages.get(as_text(about.get("messageID")))
        if message is not None and message.replacement is not None:
            part_id = as_text(about.get("partID"))
            kind, source = (THINKING, part_id) if part_id in self._messages else (TEXT, message.id)
            update = {"messageId": source, "content": {"text": as_text(about.get("delta"))}}
            message.replacement.append((kind, update, _wire.dumps(about)))
            self._replace(message)

    # ACP

    def on_usage(self, update: Json, line: Line) -> None:
        if self.server is None:  # It comes once a turn, lacks the output, and after a compaction is the old size.
            super().on_usage(update, line)

    def is_early(self, frame: Json) -> bool:
        if self.is_last(frame):
            return self.status != "idle"
        update = as_object(as_object(frame.get("params")).get("update"))
        return update.get("sessionUpdate") in (TEXT, THINKING) and update.get("messageId") not in self._messages

    def on_chunk(self, kind: str, update: Json, line: Line) -> bool:
        message = self._messages.get(as_text(update.get("messageId")))
        if message is None or not self.in_turn:
            return super().on_chunk(kind, update, line)
        message.reached = True
        if message.replacement is None:
            return self._put_out(message, kind, update, line)
        self._replace(message)
        return True

    def _replace(self, message: Message) -> None:
        if message.reached and message.replacement:
            chunks, message.replacement = message.replacement, []
            for chunk in chunks:
                self._put_out(message, *chunk)

    def _put_out(self, message: Message, kind: str, update: Json, line: Line) -> bool:
        kind = THINKING if message.is_summary else kind
        known = super().on_chunk(kind, update, line)
        if block := self.blocks.get(kind):
            message.blocks[block.id] = kind
        return known

    def move_on(self) -> None:
        # The engine hears only ACP, so the silence of a compaction lasts until ACP too has come to its end.
        summary, message = self._summary, self.latest.get(self.session_id or "")
        if summary and message and summary.finish and (summary.reached or message.reached):
            self._summary = None
        self.compacting = self.only_compacts or self._summary is not None

    # The end

    def final_answer(self) -> str:
        if self.server is None:
            return super().final_answer()
        message = self._answered or self._answering
        if message is None or message.has_tools:
            return ""
        if message.finish:
            return "".join(message.texts.values())
        return super().final_answer() if TEXT in message.blocks.values() else ""

    def turn_error(self, reply: Reply) -> ActiveCliError | None:
        message = self.latest.get(self.session_id or "")
        if message is None:
            return super().turn_error(reply)
        if endings.breaks_off(message.finish, message.error):
            self._withdraw(message)
        if message.error:
            return endings.failure(message.error, self.profile)
        if error := super().turn_error(reply):
            return error
        if message.is_summary and self._compacts_to_go_on and self._answering:  # A plugin has kept it from going on.
            message = self._answering
        finish = "tool-calls" if message.has_tools and message.finish == "stop" else message.finish
        return endings.finish_failure(finish, self.profile)

    def amend(self, ended: TurnEnded) -> None:
        """Complete the end of a turn with what ACP does not know."""
        ended.usage, ended.model = self._used or Usage(), self._answered_by()
        ended.cost_usd = self._cost if self._used or self.has_prices else None
        self._used, self._cost, self._summary = None, 0.0, None
        self.latest.clear()
        self.follow_deltas(False)

    def on_ended(self, prompt: Prompt, instructions: str | None, spent_before: float | None, reply: Reply) -> None:
        super().on_ended(prompt, instructions, spent_before, reply)
        if self.server is not None and isinstance(ended := self.output[-1], TurnEnded):
            self.amend(ended)

    def _answered_by(self) -> str | None:
        """The model, if it is not the session's: a command can name its own, and so can a plugin."""
        model = self._answering.model if self._answering else None
        return None if f"{self.model}/".startswith(f"{model}/") else model  # The session's may end with a variant.


def _retry(attempt: int, delay: float | None, error: ActiveCliError, source: Json) -> RetryEvent:
    return RetryEvent(attempt=attempt, reason=error.args[0], delay=delay, _cause=error, _line=_wire.dumps(source))


def usage_of(tokens: Json) -> Usage:
    cache, output, reasoning = as_object(tokens.get("cache")), tokens.get("output"), tokens.get("reasoning")
    return Usage(
        input_tokens=as_int(tokens.get("input")),
        cache_read_tokens=as_int(cache.get("read")),
        cache_write_tokens=as_int(cache.get("write")),
        output_tokens=(as_int(output) or 0) + (as_int(reasoning) or 0),  # OpenCode counts the two apart.
        reasoning_tokens=as_int(reasoning),
    )
