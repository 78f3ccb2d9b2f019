"""The top layer of the adapter: turns, and the agent's requests within them.

A turn runs from `session/prompt` until its reply has settled. An approval is always for one call: `allow_always` would
switch Gemini CLI's mode, and in OpenCode cover a whole program in every session of the process.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec

from activecli._providers import edits
from activecli._providers.acp import changes, endings, frames, mentions, refusals
from activecli._providers.acp.content import Call
from activecli._providers.acp.profile import AcpProfile
from activecli._providers.acp.servers import ServerLayer
from activecli._providers.acp.usage import TurnCounter, TurnSize, reported
from activecli._providers.jsonrpc import Reply, RpcId
from activecli.adapter import (
    Abort,
    Alarm,
    Answer,
    Exchange,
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
from activecli.errors import ActiveCliError, AuthError
from activecli.events import PermissionRequestEvent, PlanEvent, SessionEvent
from activecli.permissions import Permissions
from activecli.results import Usage

_CANCEL_AGAIN = 0.5  # Seconds. A cancel that overtakes the start of its turn is lost.
_REQUEST_CANCELLED = -32800
_AFTER_A_MODEL_CALL = "end_turn", "max_tokens", "max_turn_requests", "refusal"


class _Asked(NamedTuple):
    rpc_id: RpcId
    options: list[Json]
    call: Call


class _Early(NamedTuple):
    rpc_id: RpcId
    params: Json
    line: Line


class AcpAdapter(ServerLayer):
    """The library's side of ACP, for one process. Subclass it where an agent needs more than an `AcpProfile`.

    A subclass may use and override each member whose name has no leading underscore. The usual ones are:

    - `on_initialized()`, `prepare_session()`, `on_opened()` and `steps`, for further work before the first prompt.
    - `on_update()`, `on_notification()`, `on_request()` and `on_marked_text()`, for the agent's own extensions.
    - `is_refused()`, `is_granted()` and `is_allowable()`, for requests that are answered without the user.
    - `turn_usage()`, `turn_error()` and `final_answer()`, for what a turn's `Result` says.

    Args:
        setup: What the process was started for.
        profile: How the agent differs from the protocol.
    """

    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup, profile)
        self.untold = setup.instructions if profile.instructions_in_prompt else None
        """The instructions that go with the next prompt."""
        self.forgotten: tuple[Exchange, ...] = ()
        """What has left the agent's history, and is told again with the next prompt."""
        self.prompt_id = 0
        """The id of the `session/prompt` request that waits for its reply, or 0."""
        self._ending: Callable[[], None] | None = None  # From the reply until it has settled.
        self._gave_up = False
        self.cancelling = False
        """Whether this turn has been interrupted."""
        self.asked: dict[str, _Asked] = {}
        """The open requests, by their events' ids. Each has `rpc_id`, `options` and `call`."""
        self._early_requests: dict[Call, _Early] = {}  # The requests that wait to be told what they are about.
        self._refused: list[str] = []  # For the model: the calls that were refused since it was last prompted.
        self._legs: list[Usage] = []  # What this turn had used at each reply after which it went on.
        self._counter = TurnCounter(profile.running_totals, resumed=setup.resume)

    def prompt(self, prompt: Prompt) -> None:
        if prompt.attachments and not as_object(self.offers.get("promptCapabilities")).get("image"):
            self.output.append(TurnEnded(error=self.lacks("images")))
            return
        missed = (*self.forgotten, *(turn for turn in prompt.missed if turn not in self.forgotten))
        if frames.is_command(prompt):  # The model may never see it, so what the model has to be told waits.
            self.forgotten, missed, instructions = missed, (), None
        else:
            self.forgotten, instructions, self.untold = (), self.untold, None
        prompt = msgspec.structs.replace(prompt, missed=missed)
        inert = partial(mentions.inert, self.setup) if self.profile.attaches_mentions else str
        params = {"sessionId": self.session_id, "prompt": frames.content_blocks(prompt, instructions, inert)}
        self.prompt_id = self.request("session/prompt", params, self.begin_turn(prompt, instructions))

    def begin_turn(self, prompt: Prompt, instructions: str | None) -> Callable[[Reply], None]:
        """Returns what takes the reply that ends the turn."""
        if not self.prompted:
            self.prompted = True
            line, servers = self.opened.line if self.opened else None, tuple(self.setup.mcp_servers)
            self.output.append(
                SessionEvent(session_id=self.session_id, model=self.model, mcp_servers=servers, _line=line)
            )
        self.in_turn, self.priced, self.may_hide_calls = True, False, False
        self.begin_listening()
        self.said, self.rounds, self.characters, self.context = [], 0, len(prompt.text), None
        return partial(self._on_reply, prompt, instructions, self.spent)

    def hang_up(self) -> None:
        if self.prompt_id and self.profile.resumes_unfinished:
            self.has_last_words = True
            self.send_cancel()
            self.cancel_requests()
        self._refused.clear()
        self._end(self._ending)
        self.put_out_aside()
        self.catch_up()
        self.release_edits()
        super().hang_up()

    def answer_so_far(self) -> str:
        return self.final_answer()

    def interrupt(self) -> None:
        if self._ending:
            self.cancelling = self._stopped_at_refusal()
            self._end(self._ending)
        elif self.in_turn and not self.cancelling:
            self.cancelling = True
            self._cancel(self.prompt_id)
            self.cancel_requests()  # Gemini CLI does not end the turn while one is open.

    def answer(self, request_id: str, answer: Answer) -> None:
        if asked := self.asked.pop(request_id, None):
            asked.call.approved = answer.outcome == "approved"
            if asked.call.approved and "optionId" not in frames.option(asked.options, "allow_once"):
                self.notice(f"{self.profile.label} offered no way to allow {asked.call.name} once, so it did not run.")
            self._choose(asked, "allow_once" if asked.call.approved else "reject_once")
            if answer.outcome == "denied":
                self.note_refusal(asked.call, answer.message)

    def note_refusal(self, call: Call, message: str) -> None:
        """A call was refused. What was said before it is no answer, even if the turn ends here."""
        self.finish_blocks()
        self.said.clear()
        self._refused.append(refusals.line(call.name, call.subject, message))

    def on_request(self, rpc_id: RpcId, method: str, params: Json, line: Line) -> bool:
        if method == "fs/write_text_file":
            # OpenCode sends this after an edit that it has made itself, though no `fs` capability was offered.
            self.refuse(rpc_id, f"Method not found: {method}")
            return True
        if method != "session/request_permission":
            return False
        if self.cancelling or not self.prompt_id:
            self.reply(rpc_id, frames.CANCELLED)
            return True
        about = as_object(params.get("toolCall"))
        call = self.call(about, begins=True)
        self._ask_early(call)
        fields = _with_request(call.fields, about, in_part=self.profile.asks_twice)
        whole = call.is_described_by(fields) and (call.opened or fields.get("title"))
        if call.announced or whole or not self.profile.frames_patience:
            return self._take_request(rpc_id, params, line, call)
        # Frames about the call may be on their way. What has a title is more likely all that there is.
        self._early_requests[call] = _Early(rpc_id, params, line)
        patience = self.profile.settling_time if fields.get("title") else self.profile.frames_patience
        self.output.append(Alarm(patience, partial(self._ask_early, call)))
        return True

    def on_notification(self, method: str, params: Json, line: Line) -> bool:
        if method != "$/cancel_request":
            return super().on_notification(method, params, line)
        for call in list(self._early_requests):
            self._ask_early(call)
        for request_id, asked in list(self.asked.items()):
            if asked.rpc_id == params.get("requestId"):
                del self.asked[request_id]
                self.refuse(asked.rpc_id, "Request cancelled", _REQUEST_CANCELLED)
                self.output.append(Withdrawn(request_id))
        return True

    def on_call(self, update: Json, line: Line) -> bool:
        known = super().on_call(update, line)
        for call in [call for call in self._early_requests if call.described]:
            self._ask_early(call)
        return known

    def announce(self, call: Call, line: Line | None, *, ended: bool = False) -> None:
        acts = not call.announced and frames.kind(call.fields) in ("edit", "execute")
        super().announce(call, line, ended=ended)
        if acts and self.profile.tools_patience and (error := self.servers_error()):
            self.output.append(Abort(error))  # Before it does the work in another way.

    def _ask_early(self, call: Call) -> None:
        if early := self._early_requests.pop(call, None):
            self._take_request(*early, call)

    def _take_request(self, rpc_id: RpcId, params: Json, line: Line, call: Call) -> bool:
        about = as_object(params.get("toolCall"))
        asked = _Asked(rpc_id, as_objects(params.get("options")), call)
        call.fields = _with_request(call.fields, about, in_part=self.profile.asks_twice)
        fields = frames.call_fields(call.name, call.fields, self.profile)
        session = as_text(params.get("sessionId"))
        agent_id = session if session and session != self.session_id else None
        fields["diff"] = call.diff = self.asked_diff(call, about) or call.diff
        if agent_id is None or call.started:
            self.catch_up(before=call)
            self.announce(call, line)
        if self.is_refused(call, about):
            self._choose(asked, "reject_once")
            self.note_refusal(call, "A rule forbids it.")
            return True
        if self.is_granted(call, about, fields["paths"]):
            self._choose(asked, "allow_once")
            return True
        request_id = self.new_id()
        common: Json = {"request_id": request_id, "agent_id": agent_id, "_line": line}
        plan = self.profile.plan_file(call.name, about)
        if plan is not None and self.setup.permissions in (None, Permissions.PLAN):
            text = self.plans.get(os.path.basename(plan), f"The plan is in {plan}.")
            self.output.append(PlanEvent(text=text, **common))
        else:
            script = fields["command"]
            fields["input"] |= self.implied_input(about, asked.options)
            allowable = bool(script) and os.name == "posix" and self.is_allowable(call, about, script)
            self.output.append(PermissionRequestEvent(id=call.id, _allowable=allowable, **fields, **common))
        self.asked[request_id] = asked
        return True

    def asked_diff(self, call: Call, about: Json) -> str | None:
        """The diff of a call that waits for an answer, and so has changed no file yet."""
        return changes.diff((changes.in_file(change, self.setup) for change in changes.stated(call.fields)), self.setup)

    def implied_input(self, about: Json, options: list[Json]) -> Json:
        """Arguments that a request shows only indirectly. `remember` has to tell calls apart by them."""
        return {}

    def is_refused(self, call: Call, about: Json) -> bool:
        """Whether a request is rejected with no event, because a deny rule covers it and the agent asks anyway."""
        return False

    def is_granted(self, call: Call, about: Json, paths: tuple[str, ...]) -> bool:
        """Whether a request is approved with no event. `about` is the request's own `toolCall`."""
        if self.profile.asks_twice:  # Then the request's own kind says which part of the call it is about.
            return call.python or call.approved or self._is_free_edit(about, paths)
        return call.python or self._is_free_edit(about if about.get("kind") else call.fields, paths)

    def is_allowable(self, call: Call, about: Json, script: str) -> bool:
        """Whether `allow=` may approve a request to run `script`, which is what the profile's `command()` gave."""
        return True

    def _is_free_edit(self, about: Json, paths: tuple[str, ...]) -> bool:
        """Whether `auto-edit` covers a request. The locations of a move may leave out where the file goes."""
        edit = self.setup.permissions is Permissions.AUTO_EDIT and frames.kind(about) == "edit"
        return edit and about["kind"] != "move" and edits.stay_in_project(paths, self.setup)

    def _choose(self, asked: _Asked, kind: str) -> None:
        self.reply(asked.rpc_id, {"outcome": frames.option(asked.options, kind)})

    def send_cancel(self) -> None:
        self.notify("session/cancel", {"sessionId": self.session_id})

    def _cancel(self, turn: int) -> None:
        if turn == self.prompt_id:
            self.send_cancel()
            self.output.append(Alarm(_CANCEL_AGAIN, partial(self._cancel, turn)))

    def cancel_requests(self) -> None:
        """Answer each open request with the outcome `cancelled`."""
        for rpc_id, _, _ in (*self.asked.values(), *self._early_requests.values()):
            self.reply(rpc_id, frames.CANCELLED)
        self.asked.clear()
        self._early_requests.clear()

    def _on_reply(self, prompt: Prompt, instructions: str | None, spent_before: float | None, reply: Reply) -> None:
        self.prompt_id, self._ending = 0, partial(self._on_settled, prompt, instructions, spent_before, reply)
        self.settle(partial(self._end, self._ending))

    def _stopped_at_refusal(self) -> bool:
        return self.profile.stops_at_refusal and bool(self._refused) and not self.final_answer()

    def _on_settled(self, prompt: Prompt, instructions: str | None, spent_before: float | None, reply: Reply) -> None:
        self.catch_up()
        cut_short = self.cancelling or self._refused or reply.result.get("stopReason") != "end_turn"
        self.put_out_aside(models=not (cut_short or self.final_answer()))
        stopped = self._stopped_at_refusal() and reply.result.get("stopReason") in ("end_turn", "cancelled")
        if self.cancelling or not stopped:
            self.on_ended(prompt, instructions, spent_before, reply)
        elif len(self._legs) >= refusals.MOST:
            self._gave_up = True
            self.on_ended(prompt, instructions, spent_before, reply)
        else:
            self._legs.append(self.turn_usage(reply))
            self.cancel_requests()
            self.end_open_calls(reply.line)
            text, self._refused = refusals.message(self._refused), []
            self.rounds, self.characters, self.context = 0, len(text), None
            self.on_going_on(sum(self._legs, Usage()))
            params = {"sessionId": self.session_id, "prompt": [{"type": "text", "text": text}]}
            then = partial(self._on_reply, prompt, instructions, spent_before)
            self.prompt_id = self.request("session/prompt", params, then)

    def on_going_on(self, usage: Usage) -> None:
        """The agent has stopped at a refusal, and is about to be prompted again. `usage` is the turn's so far."""

    def _end(self, ending: Callable[[], None] | None) -> None:
        if ending is not None and ending is self._ending:  # An alarm can outlast its turn.
            self._ending = None
            ending()

    def turn_usage(self, reply: Reply) -> Usage:
        """What the prompt that this reply answers has used. It is called once for each reply, and a turn that goes on
        after a refusal has the sum.
        """
        answered = bool(self.final_answer())
        sure = reply.result.get("stopReason") in _AFTER_A_MODEL_CALL and not self.cancelling and self.suspect() is None
        figures = reported(reply.result, self.profile)
        if figures == self._counter.last and self.tells_of_trouble():  # Running totals, which the turn has not moved.
            sure = False
        calls = self.rounds + answered if sure else None
        size = TurnSize(calls or None, self.characters, self.context, self.least_context, self.may_hide_calls)
        if not figures.total_tokens and self.model_was_heard():
            self._counter.lose_track()
        return self._counter.count(figures, size)

    def turn_error(self, reply: Reply) -> ActiveCliError | None:
        """Why the turn that this reply ends has failed, if it has. It is not asked about an interrupted turn."""
        if reply.error:
            return endings.failure(reply.error, self.profile)
        return endings.stop_failure(reply.result.get("stopReason"), self.profile)

    def is_forgotten(self, *, interrupted: bool, failed: bool) -> bool:
        """Whether the turn that has ended in this way has left the agent's history."""
        return self.profile.forgets_unfinished and (interrupted or failed) and not self.calls

    def put_out_the_rest(self) -> None:
        """The turn is over, and so is all that began in it."""
        self.put_out_aside()
        self.catch_up()
        self.release_edits()
        self.finish_blocks()
        self.compacting = False
        for subagent_id in list(self._subagents):
            self.end_subagent(subagent_id)

    def on_ended(self, prompt: Prompt, instructions: str | None, spent_before: float | None, reply: Reply) -> None:
        """End the turn, whose reply has settled. `instructions` went with its prompt."""
        reason = as_text(reply.result.get("stopReason"))
        # After a cancel OpenCode may fail the prompt, or say `end_turn`.
        interrupted = self.cancelling or (reason == "cancelled" and not self._gave_up)
        error = None if interrupted else refusals.too_many(self.profile) if self._gave_up else self.turn_error(reply)
        if self.is_forgotten(interrupted=reason == "cancelled", failed=bool(error or reply.error)):
            self.untold = self.untold or instructions
            self.forgotten += prompt.missed
            if interrupted:
                done = "".join(f"[tool {call.name}: {call.subject}]\n" for call in self.calls.values())
                said = f"{done}{self.final_answer()}\n[interrupted by the user]".lstrip()
                self.forgotten += (Exchange(prompt.text, said),)
        elif reason == "refusal":  # By the protocol, the prompt leaves the history.
            self.untold, self.forgotten = self.untold or instructions, self.forgotten + prompt.missed
        self.put_out_the_rest()
        if not interrupted:
            self.announce_pending()
        self.cancel_requests()
        usage, self._legs = sum(self._legs, self.turn_usage(reply)), []
        if not (error or interrupted or frames.is_command(prompt) or not (prompt.text or prompt.attachments)):
            wrote = bool(usage.output_tokens) if usage.output_tokens is not None else self._counter.moved
            if (words := self.suspect()) is not None:
                error = self.hidden_failure(words, model_wrote=wrote)
            elif wrote is False and self._counter.moved is False:
                error = self.unpaid_answer(counts_work=self._counter.counts_output)
            error = error or self.servers_error()
        if isinstance(error, AuthError):
            self._note_refused_login()
        if self._refused and not (error or interrupted or self.final_answer()) and self.profile.speaks_in_text:
            self.notice(f"{self.profile.label} gave no answer after a tool call was denied. It may stop at a denial.")
        self.forget_calls()
        self._refused.clear()
        self.in_turn = self.cancelling = self._gave_up = False
        cost = None
        if self.priced and self.spent is not None and spent_before is not None and self.spent >= spent_before:
            cost = self.spent - spent_before
        elif not self.priced and self.profile.reports_cost and not usage.total_tokens:
            cost = 0.0
        answer = self.final_answer()
        self.output.append(
            TurnEnded(interrupted=interrupted, error=error, usage=usage, cost_usd=cost, answer=answer, line=reply.line)
        )


def _with_request(known: Json, about: Json, *, in_part: bool) -> Json:
    """A call's fields, with what a request adds. If the request is about a part of the call, the call's input wins."""
    fields = {**known, **{key: value for key, value in about.items() if value}}
    if frames.kind(known) != "other":
        fields["kind"] = known["kind"]
    if "rawInput" in known:
        asked, earlier = frames.raw_input(about), frames.raw_input(known)
        fields["rawInput"] = asked | earlier if in_part else earlier | asked
    fields["locations"] = [*as_objects(known.get("locations")), *as_objects(about.get("locations"))]
    return fields
