"""The fifth layer of OpenCode's adapter: a turn that only compacts.

It is asked of the server, because the prompt `/compact` runs a user's or a project's command of that name. The server's
answer is in no order with ACP's frames, so the summary is taken from the stream, and ACP's chunks of it are dropped.

A compaction that was asked for and did not finish stays in the session. OpenCode would take it up at the next prompt,
and leave that prompt unanswered. So it is deleted: before its turn ends, or if the process was lost, by the next one.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from activecli import _wire
from activecli._fetch import Fetched
from activecli._providers.acp.opencode.messages import Message
from activecli._providers.acp.opencode.requests import RequestLayer
from activecli._providers.acp.opencode.stream import complaint
from activecli._providers.acp.profile import AcpProfile
from activecli._providers.jsonrpc import Reply
from activecli.adapter import Json, Line, Prompt, Setup, TurnEnded, as_object, as_objects, as_text

_INTERNAL_ERROR = -32603


class CompactionLayer(RequestLayer):
    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup, profile)
        self._tidying = False
        self.asked_to_compact = False
        """Whether the turn is a `compact()`, or the prompt `/compact`."""
        self._summaries_told: set[str] = set()  # The ids of those summaries, and of their reasoning.

    def compact(self, instructions: str | None) -> None:
        provider, _, model = self.listed_model().partition("/")
        self.prompt_id = self.expect_reply(self.begin_turn(Prompt(text=""), None))
        self.only_compacts = self.asked_to_compact = self.compacting = True
        path, body = f"/session/{self.session_id}/summarize", {"providerID": provider, "modelID": model}
        self.fetch(path, partial(self._on_compacted, self.prompt_id, path), method="POST", body=body)

    def _on_compacted(self, turn: int, path: str, got: Fetched) -> None:
        """The turn ends as one over ACP does, once the stream has shown all of it."""
        if not got.status:
            return self.lose_server(path, got)
        error = {"code": _INTERNAL_ERROR, "message": f"it could not compact: {got.problem}.{complaint(got.body)}"}
        reply = {"error": error} if got.problem else {"result": {"stopReason": "end_turn"}}
        self.receive([_wire.dumps({"id": turn, **reply})])

    def on_message(self, message: Message) -> None:
        super().on_message(message)
        if self.only_compacts and message.is_summary:
            message.reached, message.replacement = True, []
            self._summaries_told.add(message.id)
            self.follow_deltas(True)

    def on_part(self, message: Message, part: Json) -> None:
        if part.get("type") == "reasoning" and message.id in self._summaries_told:
            self._summaries_told.add(as_text(part.get("id")))
        super().on_part(message, part)

    def is_early(self, frame: Json) -> bool:
        update = as_object(as_object(frame.get("params")).get("update"))
        return as_text(update.get("messageId")) not in self._summaries_told and super().is_early(frame)

    def on_chunk(self, kind: str, update: Json, line: Line) -> bool:
        is_told = as_text(update.get("messageId")) in self._summaries_told
        return is_told or super().on_chunk(kind, update, line)

    def amend(self, ended: TurnEnded) -> None:
        super().amend(ended)
        self.only_compacts = self.asked_to_compact = False

    # What is left of one that failed

    def on_opened(self, reply: Reply) -> None:
        if self.server is not None and self.setup.resume:
            self.steps.append(partial(self._tidy, self.next_step))
        super().on_opened(reply)

    def settle(self, then: Callable[[], object], waits: int = 0) -> None:
        super().settle(partial(self._tidy, then) if self.server is not None and self.asked_to_compact else then)

    def interrupt(self) -> None:
        if not self._tidying:  # The turn is about to end.
            super().interrupt()

    def _tidy(self, then: Callable[[], object]) -> None:
        self._tidying, path = True, f"/session/{self.session_id}/message"
        self.get(path, lambda last: self._delete(path, _unfinished(as_objects(last)), then), query={"limit": "2"})

    def _delete(self, path: str, ids: list[str], then: Callable[[], object]) -> None:
        if ids:
            self.get(f"{path}/{ids[-1]}", lambda _: self._delete(path, ids[:-1], then), method="DELETE")
        else:
            self._tidying = False
            then()


def _unfinished(last: list[Json]) -> list[str]:
    """Of a session's last two messages, the ids of a request to compact and of its summary, unless that is whole."""
    for index, message in enumerate(last):
        if any(part.get("type") == "compaction" and not part.get("auto") for part in as_objects(message.get("parts"))):
            request, *after = (as_object(each.get("info")) for each in last[index:])
            if all(
                info.get("summary") is True and (info.get("error") or info.get("finish") != "stop") for info in after
            ):
                return [as_text(info.get("id")) for info in (request, *after)]
    return []
