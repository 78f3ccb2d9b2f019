"""The sixth layer of OpenCode's adapter: anchors, and bringing a session or a copy of it to the working directory.

A session's tools run in the folder that it is filed under, whatever `cwd` it is opened with, and approvals from any
other folder never reach it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from activecli._fetch import Fetched
from activecli._providers.acp.opencode.compaction import CompactionLayer
from activecli._providers.acp.opencode.sessions.anchors import anchor_of, is_id
from activecli._providers.acp.opencode.stream import complaint
from activecli._providers.acp.profile import AcpProfile
from activecli.adapter import Branch, Json, Setup, TurnEnded, as_object, as_objects, as_text
from activecli.errors import ResumeError

_MOVE = "/experimental/control-plane/move-session"

Then = Callable[[], object]


class BranchLayer(CompactionLayer):
    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup, profile)
        self._copied: set[str] = set()  # The anchors of a copy's messages, which the stream may show late.
        self._is_fork = setup.fork is not None

    def amend(self, ended: TurnEnded) -> None:
        last = self.latest.get(self.session_id or "")
        # Turns that the model has yet to be told are in no copy.
        if last and not self.forgotten and not (last.is_summary and (last.error or last.finish != "stop")):
            ended.anchor = last.anchor or None
        super().amend(ended)

    def _on_message(self, info: Json) -> None:
        if info.get("sessionID") != self.session_id or anchor_of(info) not in self._copied:
            super()._on_message(info)

    def wanted_mode(self) -> str | None:
        if self._is_fork and self.setup.permissions is None and self.policy and self.opened:
            # A copy opens with the agent of its last message.
            modes = [each for each in as_objects(self.opened.result.get("configOptions")) if each.get("id") == "mode"]
            offered = [one.get("value") for each in modes for one in as_objects(each.get("options"))]
            return self.policy.users.agent if self.policy.users.agent in offered else None
        return super().wanted_mode()

    def bring_session(self, then: Then) -> None:
        """Call `then` once the session that is to be opened, if any, is filed under the working directory."""
        if point := self.setup.fork:
            self._fork(point, then)
        elif self.session_id:
            self._move(self.session_id, then, partial(self._copy_whole, self.session_id, then))
        else:
            then()

    def _move(self, session: str, then: Then, if_foreign: Then) -> None:
        def on_moved(got: Fetched) -> None:
            words = as_text(as_object(as_object(got.body).get("data")).get("message"))
            if got.status == 400 and "another project" in words:
                if_foreign()
            elif got.status == 400:
                self.give_up(self.resume_error(words or "it knows no such session"))
            elif got.problem:
                self.lose_server(_MOVE, got)
            else:
                then()

        folder = self.setup.machine.realpath(self.setup.working_dir)
        self.fetch(_MOVE, on_moved, method="POST", body={"sessionID": session, "destination": {"directory": folder}})

    def _copy_whole(self, source: str, then: Then) -> None:
        def on_copied() -> None:
            self.notice(
                f"Session {source} belongs to another repository, so this conversation goes on in a copy of it, "
                f"{self.session_id}."
            )
            then()

        self._fork(Branch(source, ""), on_copied)

    def _fork(self, point: Branch, then: Then, *, again: bool = True) -> None:
        """With no anchor, all is copied. OpenCode does that for an unknown message too, so the copy is checked."""
        source = point.session_id

        def on_session(about: object) -> None:
            undone = as_object(as_object(about).get("revert")).get("messageID")  # It is listed until the next prompt.
            self._ask(source, "/message", partial(on_messages, undone))

        def on_messages(undone: object, messages: object) -> None:
            infos = [as_object(message.get("info")) for message in as_objects(messages)]
            standing = next((at for at, info in enumerate(infos) if info.get("id") == undone), len(infos))
            ends = [at + 1 for at, info in enumerate(infos[:standing]) if anchor_of(info) == point.anchor]
            if point.anchor and not ends:
                return self._cannot_copy(source, "that turn is no longer in it")
            count = ends[-1] if point.anchor else standing
            self._copied = set(map(anchor_of, infos[:count])) - {""}
            body = {"messageID": infos[count].get("id")} if count < len(infos) else {}
            self._ask(source, "/fork", on_forked, method="POST", body=body)

        def on_forked(about: object) -> None:
            copy = as_text(as_object(about).get("id"))
            self._ask(copy, "/message", partial(on_last, copy), query={"limit": "1"})

        def on_last(copy: str, last: object) -> None:
            found = [anchor_of(as_object(message.get("info"))) for message in as_objects(last)]
            if not point.anchor or found == [point.anchor]:
                self._move(copy, partial(on_ready, copy), partial(give_up, copy, "it belongs to another repository"))
            elif again:  # Its own process has begun a turn meanwhile.
                self._ask(copy, "", lambda _: self._fork(point, then, again=False), method="DELETE")
            else:
                give_up(copy, "the copy did not end at that turn")

        def on_ready(copy: str) -> None:
            self.session_id = copy
            then()

        def give_up(copy: str, why: str) -> None:
            self._ask(copy, "", lambda _: self._cannot_copy(source, why), method="DELETE")

        self._ask(source, "", on_session)

    def _ask(self, session: str, rest: str, then: Callable[[object], object], **more: Any) -> None:
        """Make a request about a session, to be served in the working directory.

        OpenCode serves one in the session's own folder if it finds the id in the undecoded path. It would load that
        folder's plugins, under the trust that was given to this one, and file a copy there.
        """

        def on_answer(got: Fetched) -> None:
            if not got.status:
                self.lose_server(path, got)
            elif got.problem:
                self._cannot_copy(session, f"{got.problem}.{complaint(got.body)}")
            else:
                then(got.body)

        if not is_id(session):
            return self._cannot_copy(session, "that is no id of a session")
        path = f"/session/{session}{rest}"
        self.fetch(path.replace("_", "%5F", 1), on_answer, **more)

    def _cannot_copy(self, session: str, why: str) -> None:
        self.give_up(ResumeError(f"OpenCode could not copy session {session[:120]}: {why}", session_id=session))
