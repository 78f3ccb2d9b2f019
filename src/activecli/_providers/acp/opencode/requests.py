"""The fourth layer of OpenCode's adapter: permission requests, which are taken from the stream and answered over HTTP.

ACP's own requests name neither the permission nor its patterns, and leave out subagents. An answer to one has no place
for a message, and OpenCode can lose it. They are therefore answered only at the turn's end, when that changes nothing.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import PurePath
from typing import Any

from activecli import _wire
from activecli._fetch import Fetched
from activecli._providers import edits
from activecli._providers.acp import changes, frames
from activecli._providers.acp.content import Call
from activecli._providers.acp.opencode import links, searches
from activecli._providers.acp.opencode.edits import asked as asked_edits
from activecli._providers.acp.opencode.rules import Policy, Verdict, strictest
from activecli._providers.acp.opencode.tools import KINDS, ToolLayer
from activecli._providers.acp.profile import AcpProfile
from activecli._providers.jsonrpc import RpcId
from activecli.adapter import Alarm, Answer, Json, Line, Setup, Withdrawn, as_object, as_objects, as_text
from activecli.permissions import Permissions

_OPTIONS = [{"kind": "allow_once", "optionId": "once"}, {"kind": "reject_once", "optionId": "reject"}]
_MENTION = r"(?<![A-Za-z0-9_`])@(\.?[^{0}`,.]*(?:\.[^{0}`,.]+)*)".format(
    r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"  # White space, as JavaScript has it.
)
_LONGEST_WAIT = 10.0  # Seconds for which a request waits for the input of its call.
_GRACE = 1.0  # Seconds for which a refusal waits for a call that may never be made.


class _Request:
    def __init__(self, about: Json, call_id: str) -> None:
        self.about = about
        self.id = as_text(about.get("id"))
        self.session = as_text(about.get("sessionID"))
        self.permission = as_text(about.get("permission"))
        self.patterns = _wire.as_texts(about.get("patterns"))
        self.details = as_object(about.get("metadata"))
        self.call_id = call_id
        """Empty if it is about no single call."""
        self.taken = self.knows_input = self.refused = self.overdue = False
        self.verdict: Verdict = "open"
        self.reason = ""
        """What the model is told if it is refused."""


class RequestLayer(ToolLayer):
    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup, profile)
        self.policy: Policy | None = None
        self.shell_is_posix = False
        self._requests: dict[RpcId, _Request] = {}  # Those whose answers have not been sent.
        self._over_acp: list[RpcId] = []
        self._request = _Request({}, "")  # The one that the layers below are taking.
        self._searches: dict[str, searches.Search] = {}  # By the ids of their calls.

    def on_request(self, rpc_id: RpcId, method: str, params: Json, line: Line) -> bool:
        if self.policy is None or method != "session/request_permission" or not self.prompt_id:
            return super().on_request(rpc_id, method, params, line)
        self._over_acp.append(rpc_id)
        return True

    def on_notification(self, method: str, params: Json, line: Line) -> bool:
        if method != "activecli/found":
            return super().on_notification(method, params, line)
        self._searches = {key: each for key, each in self._searches.items() if key in self.running}
        running = list(self._searches.values())
        if all(each.pattern != params.get("pattern") for each in running):  # OpenCode has not asked about it.
            working = as_objects(params.get("working")) or [{}]
            running = [self._search(as_text(each.get("agent")), as_text(each.get("root"))) for each in working]
        shown = searches.shows(self.setup, running, params)
        self.notify("activecli/shown", {"question": params.get("question"), "shown": shown})
        return True

    def _search(self, agent: str, root: str, pattern: str = "", path: str = "") -> searches.Search:
        folder, root = self.setup.machine.realpath(self.setup.working_dir), root or self.setup.working_dir
        project = folder if os.path.dirname(root) == root else root
        return searches.Search(partial(self._verdict_for, agent), root, project, pattern, os.path.join(folder, path))

    def on_event(self, kind: str, about: Json) -> None:
        if kind == "permission.asked":
            own_id = as_object(about.get("tool")).get("callID")
            request = _Request(about, self.call_id(as_text(about.get("sessionID")), own_id) if own_id else "")
            self._requests[request.id] = request
            self.output.append(Alarm(_LONGEST_WAIT, partial(self._take, request)))
        elif kind != "permission.replied":
            super().on_event(kind, about)
        elif gone := self._requests.pop(as_text(about.get("requestID")), None):
            for request_id in [key for key, asked in self.asked.items() if asked.rpc_id == gone.id]:
                del self.asked[request_id]
                self.output.append(Withdrawn(request_id))

    def move_on(self) -> None:
        super().move_on()
        for request in list(self._requests.values()):
            if not request.call_id or self._started(request) or self.cancelling or not self.prompt_id:
                self._take(request)
        self._send_refusals()

    def has_requests(self) -> bool:
        return bool(self._requests)

    # Deciding

    def _started(self, request: _Request) -> Call | None:
        call = self.calls.get(request.call_id)
        return call if call and call.started and not call.ended else None

    def _take(self, request: _Request) -> None:
        if request.taken or request.id not in self._requests:
            return
        call, details = self._started(request), request.details
        self._request, request.taken, request.knows_input = request, True, call is not None
        request.verdict = self._verdict(request, request.permission, request.patterns)
        request.verdict = strictest(request.verdict, self._verdict_on_real_files(request))
        request.reason = "A permission rule forbids this."
        if request.verdict != "deny" and request.permission == "task" and (why := self._forbids_task(request, call)):
            request.verdict, request.reason = "deny", why
        elif (request.verdict, request.permission) == ("open", "external_directory") and call:
            request.verdict = self._verdict_through_link(request, call)
        files = [place.get(key) for place in as_objects(details.get("files")) for key in ("filePath", "movePath")]
        paths = files or [details.get(key) for key in ("filePath", "filepath", "parentDir", "path")]
        about = {
            "toolCallId": request.call_id or request.id,
            "title": request.permission,
            "kind": "execute" if "command" in details and not call else KINDS.get(request.permission, "other"),
            "rawInput": details if details or call else {"patterns": request.patterns},
            "locations": [{"path": path} for path in paths if path],
        }
        if not request.call_id:  # As about a loop of calls. No result would follow a ToolCallEvent for it.
            self.call(about).announced = True
        params = {"sessionId": request.session, "toolCall": about, "options": _OPTIONS}
        super().on_request(request.id, "session/request_permission", params, _wire.dumps(request.about))

    def _verdict(self, request: _Request, permission: str, targets: list[str]) -> Verdict:
        return self._verdict_for(self._agent(request), permission, targets)

    def _verdict_for(self, agent: str, permission: str, targets: list[str]) -> Verdict:
        if self.policy is None:
            return "open"
        return self.policy.verdict(self.setup.permissions, agent, permission, targets)

    def _verdict_on_real_files(self, request: _Request) -> Verdict:
        """On the files that OpenCode does not check: a link's target, a searched file, and a moved file's name."""
        check, root, details = partial(self._verdict, request), self._root(request), request.details
        folder = self.setup.machine.realpath(self.setup.working_dir)
        project = folder if os.path.dirname(root) == root else root
        if request.permission in ("read", "edit"):
            moves = filter(None, (as_text(file.get("movePath")) for file in as_objects(details.get("files"))))
            paths = [*request.patterns, *(os.path.relpath(path, root) for path in moves)]
            linked = links.of_files(self.setup, check, request.permission, paths, root, project)
            return strictest(check(request.permission, paths), linked)
        path = as_text(details.get("path") or details.get("filePath"))
        if request.permission in ("grep", "glob", "lsp") and path:
            return links.of_search(self.setup, check, os.path.join(folder, path), root, project)
        return "allow"

    def _agent(self, request: _Request) -> str:
        return message.agent if (message := self.latest.get(request.session)) else ""

    def _root(self, request: _Request) -> str:
        return (message.root if (message := self.latest.get(request.session)) else "") or self.setup.working_dir

    def _forbids_task(self, request: _Request, call: Call | None) -> str | None:
        """Why a subagent may not start, if it could get around the rules or outlive the turn."""
        if call is None or self.policy is None:
            return "The task could not be checked. Try again."
        arguments = as_object(call.fields.get("rawInput"))
        if not all(self.policy.holds(self.setup.permissions, name) for name in request.patterns):
            self.notice(
                f"OpenCode may not use {request.patterns[0]} as a subagent: its own rules would allow too much."
            )
            return "That agent is not available as a subagent. Use another, or do the work yourself."
        if arguments.get("background"):
            return "A subagent cannot run in the background here. Run it in the foreground."
        # OpenCode puts the file that `@path` names into the prompt, wherever it is and whatever the rules say.
        for name in filter(None, re.findall(_MENTION, as_text(arguments.get("prompt")))):
            path = os.path.normpath(os.path.join(self._root(request), name))
            if name.startswith("~/") or self.policy.knows(name) or self.setup.machine.lexists(path):
                return f"Write {name} without the @ before it, and let the subagent read what it needs."
        return None

    def _verdict_through_link(self, request: _Request, call: Call) -> Verdict:
        """OpenCode asks to leave the project if the working directory is a link, and a path goes through it."""
        folder, file = self.setup.working_dir, as_text(request.details.get("filepath"))
        paths = [file] if file else _wire.as_texts(request.details.get("directories"))
        through = all(PurePath(path).is_relative_to(folder) for path in paths)
        if not (through and edits.stay_in_project(paths, self.setup)):
            return "open"
        kind = frames.kind(call.fields)
        if kind not in ("read", "edit"):
            return "allow"
        # OpenCode will hold its rules against the path with the link in it, which they may not match.
        verdict = self._verdict(
            request, kind, [os.path.relpath(self.setup.machine.realpath(file), self._root(request))]
        )
        return "allow" if (verdict, kind) == ("open", "edit") else verdict  # It goes on to ask about the edit.

    def asked_diff(self, call: Call, about: Json) -> str | None:
        request = self._request
        if call.python or not request.knows_input or request.permission not in ("edit", "external_directory"):
            return None
        if request.permission == "external_directory" and not self._may_look_outside(request):
            return None
        given = as_object(call.fields.get("rawInput"))
        return changes.diff(asked_edits(call.name, given, request.details, self.setup), self.setup)

    def _may_look_outside(self, request: _Request) -> bool:
        """OpenCode has not read the file. The library does not either, if a rule or the mode keeps the agent out."""
        asks_nobody = self.setup.permissions in (Permissions.DONT_ASK, Permissions.PLAN)
        if request.verdict == "deny" or (asks_nobody and request.verdict != "allow"):
            return False
        file = os.path.join(self.setup.working_dir, as_text(request.details.get("filepath")))
        targets = [os.path.relpath(file, self._root(request))]
        return all(self._verdict(request, kind, targets) != "deny" for kind in ("read", "edit"))

    def is_refused(self, call: Call, about: Json) -> bool:
        refused = self._request.verdict == "deny" and not call.python
        if refused:
            self.denied.append(call.id)
        return refused

    def is_granted(self, call: Call, about: Json, paths: tuple[str, ...]) -> bool:
        if self._request.verdict == "ask":
            return call.python or call.approved
        return self._request.verdict == "allow" or super().is_granted(call, about, paths)

    def is_allowable(self, call: Call, about: Json, script: str) -> bool:
        request = self._request
        if (request.permission, request.verdict) != ("bash", "open") or not (
            request.knows_input and self.shell_is_posix
        ):
            return False
        if self.policy is None or self.policy.may_restrict(self.setup.permissions, self._agent(request), script):
            return False
        folder = as_text(as_object(call.fields.get("rawInput")).get("workdir")) or "."
        return edits.stay_in_project([folder], self.setup)

    # Answering

    def answer(self, request_id: str, answer: Answer) -> None:
        if (asked := self.asked.get(request_id)) and (request := self._requests.get(asked.rpc_id)):
            request.reason = answer.message
        super().answer(request_id, answer)

    def reply(self, rpc_id: RpcId, result: Mapping[str, Any]) -> None:
        request = self._requests.get(rpc_id)
        if request is None:
            super().reply(rpc_id, result)
        elif result["outcome"].get("optionId") == "once":
            if request.permission == "grep":
                asked = (as_text(request.details.get(key)) for key in ("pattern", "path"))
                self._searches[request.call_id] = self._search(self._agent(request), self._root(request), *asked)
            self._send_answer(request, {"reply": "once"})
        elif result == frames.CANCELLED:
            if (
                not self.prompt_id
            ):  # Until then a rejection could overtake the cancel, and the model would be called again.
                self._send_answer(request, {"reply": "reject"})
        else:
            request.refused = True
            self.output.append(Alarm(_GRACE, partial(self._hurry, request)))
            self._send_refusals()

    def _hurry(self, request: _Request) -> None:
        request.overdue = True
        self._send_refusals()

    def _send_refusals(self) -> None:
        """A refusal rejects each request of its session, in a release where the guard script cannot prevent that.

        So it waits, as the model does, for the other calls.
        """
        for session in {request.session for request in self._requests.values() if request.refused}:
            refused = [each for each in self._requests.values() if each.refused and each.session == session]
            calls = {each.call_id for each in refused} | (self.uncertain if refused[0].overdue else set())
            others = [call for call, owner in self.running.items() if owner == session and call not in calls]
            if not others or "" in calls:  # A request that is about no call holds up all of them.
                for each in refused:
                    self._send_answer(each, {"reply": "reject", **({"message": each.reason} if each.reason else {})})

    def _send_answer(self, request: _Request, body: Json) -> None:
        del self._requests[request.id]
        path = f"/permission/{request.id}/reply"
        self.fetch(path, partial(self._on_answered, path), method="POST", body=body)

    def _on_answered(self, path: str, got: Fetched) -> None:
        if got.problem and got.status != 404:  # It was answered already, or has been cancelled.
            self.lose_server(path, got)

    def cancel_requests(self) -> None:
        super().cancel_requests()
        if self.prompt_id:
            return
        for rpc_id in [*self._requests, *self._over_acp]:
            self.reply(rpc_id, frames.CANCELLED)
        self._over_acp.clear()
