"""The upper layer of OpenCode's adapter: that the rules hold which the process was started for, and each verdict.

An ACP request names neither the permission nor its patterns, so it waits here for the same request on the event stream.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from activecli import _wire
from activecli._fetch import Fetched
from activecli._providers import edits
from activecli._providers.acp.content import Call
from activecli._providers.acp.opencode import config, stored
from activecli._providers.acp.opencode.rules import Policy, Verdict
from activecli._providers.acp.opencode.stream import StreamLayer
from activecli._providers.acp.profile import Profile
from activecli._providers.jsonrpc import Reply, RpcId
from activecli.adapter import Json, Line, Prompt, Setup, StartAgain, as_object, as_objects, as_text
from activecli.errors import ActiveCliError, CliExitedError, UnsupportedError
from activecli.permissions import Permissions

_POSIX_SHELLS = {"sh", "bash", "dash", "ash", "ksh", "mksh", "zsh"}
_PASSED_OVER = {"", "fish", "nu"}  # In SHELL: OpenCode's tool then uses one of the others.
_KINDS = {"bash": "execute", "edit": "edit", "read": "read", "webfetch": "fetch", "grep": "search", "glob": "search"}
_OPTIONS = [{"kind": "allow_once", "optionId": "once"}, {"kind": "reject_once", "optionId": "reject"}]


class _Held(NamedTuple):
    rpc_id: RpcId
    params: Json
    line: Line


class OpenCodeAdapter(StreamLayer):
    def __init__(self, setup: Setup, profile: Profile, shell: str) -> None:
        super().__init__(setup, profile)
        self._shell_is_posix = shell in _POSIX_SHELLS | _PASSED_OVER
        self._guarded = False
        self._policy: Policy | None = None
        self._held: list[_Held] = []  # ACP's requests that the stream has not shown yet.
        self._shown: list[Json] = []  # The stream's requests that ACP has not sent yet.
        self._unanswered: dict[RpcId, Json] = {}  # The stream's requests that have been taken.
        # Of the request that the layers below are taking:
        self._permission = ""
        self._verdict: Verdict = "open"
        self._folder_is_known = False

    # Starting

    def start(self) -> None:
        if self.launch.findings:
            self.server = self.launch.findings[0]
        super().start()

    def explain_exit(self, exit_code: int, stderr: str) -> ActiveCliError | None:
        if broken := re.search(r"Config file at (.+) is not valid JSON", stderr):
            # OpenCode prints the whole file, with any keys in it.
            places = "\n".join(re.findall(r"(?m)^\w+ at line \d+, column \d+$", stderr)[:5])
            return CliExitedError(f"OpenCode could not start, as {broken[1]} is not valid JSON.", stderr=places)
        if self.server is None or self.version or "ServeError" not in stderr:
            return super().explain_exit(exit_code, stderr)
        words = f"OpenCode could not listen on port {self.server.port} of 127.0.0.1, which another program may hold."
        return self._start_again(words, self.setup.learned) if self.server.port_is_ours else UnsupportedError(words)

    def on_notification(self, method: str, params: Json, line: Line) -> bool:
        if method == "activecli/guarded":
            self._guarded = True
            return True
        known = super().on_notification(method, params, line)
        self._release()
        return known

    def _on_initialized(self, reply: Reply) -> None:
        if self.server is None or reply.error:
            return super()._on_initialized(reply)
        self.version = as_text(as_object(reply.result.get("agentInfo")).get("version")) or None
        if not self._guarded:
            return self._give_up(
                UnsupportedError(
                    "OpenCode did not load the script that keeps a project's plugins out and has every command "
                    "checked. Use a released build, and let a launcher pass on its environment."
                )
            )
        found: Json = {}

        def note(name: str, value: object = None) -> None:
            found[name] = value
            if len(found) == 3:
                self._on_resolved(reply, as_object(found["config"]), as_objects(found["agents"]))

        self.subscribe(partial(note, "events"))
        self.get("/config", partial(note, "config"))
        self.get("/agent", partial(note, "agents"))

    def _on_resolved(self, initialized: Reply, resolved: Json, agents: list[Json]) -> None:
        """Open the session, if the configuration was made for the rules that OpenCode turns out to have."""
        launched: config.Configuration = self.launch.findings[1]
        self._policy = Policy(resolved, agents, launched.restrictions, set(map(config.agent_name, Permissions)))
        users = self._policy.users
        if shell := as_text(resolved.get("shell")):
            self._shell_is_posix = os.path.basename(shell) in _POSIX_SHELLS
        forced = [what for key, what in config.RUN_PROJECT_CODE.items() if resolved.get(key) not in (None, False)]
        if launched.project and forced:
            self._give_up(
                UnsupportedError(
                    f"OpenCode's managed configuration turns on {forced[0]}, which run the code of a project that is "
                    "not trusted. If you trust this one, pass trust_project=True."
                )
            )
        elif not launched.fits(users):
            # Remote configuration, plugins and agents in Markdown show only in a running process.
            words = "OpenCode's permission rules differ at each start, so the library cannot make them hold."
            self._give_up(self._start_again(words, users))
        else:
            super()._on_initialized(initialized)

    def _start_again(self, words: str, learned: object) -> StartAgain:
        error = StartAgain(words)
        error.learned = learned
        return error

    # Requests

    def prompt(self, prompt: Prompt) -> None:
        self._shown.clear()
        super().prompt(prompt)

    def on_request(self, rpc_id: RpcId, method: str, params: Json, line: Line) -> bool:
        if self._policy is None or method != "session/request_permission" or self._cancelling or not self._turn:
            return super().on_request(rpc_id, method, params, line)
        self._held.append(_Held(rpc_id, params, line))
        self._release()
        return True

    def on_asked(self, request: Json) -> None:
        if request.get("sessionID") == self.session_id:
            self._shown.append(request)
            return self._release()
        # OpenCode sends no subagent's request over ACP.
        request_id, details = as_text(request.get("id")), as_object(request.get("metadata"))
        places = [details, *as_objects(details.get("files"))]
        paths = [place.get(key) for place in places for key in ("filePath", "movePath")]
        about = {
            "toolCallId": _call_id(request),
            "title": request.get("permission"),
            "kind": "execute" if "command" in details else _KINDS.get(as_text(request.get("permission")), "other"),
            "rawInput": details or {"patterns": request.get("patterns")},
            "locations": [{"path": path} for path in paths if path] or [{"path": details.get("filepath")}],
        }
        params = {"sessionId": request.get("sessionID"), "toolCall": about, "options": _OPTIONS}
        self._take(_Held(request_id, params, _wire.dumps(request)), request)

    def reply(self, rpc_id: RpcId, result: Mapping[str, Any]) -> None:
        """Answer over HTTP too. OpenCode can lose an answer that comes over ACP, and ignores a second one."""
        request = self._unanswered.pop(rpc_id, None)
        if request is None or request.get("sessionID") == self.session_id:
            super().reply(rpc_id, result)
        elif call := self.calls.get(_call_id(request)):
            call.ended = True  # Nothing more is heard of a subagent's call.
        if request is not None:
            path, body = (
                f"/permission/{request.get('id')}/reply",
                {"reply": result["outcome"].get("optionId", "reject")},
            )
            self.fetch(path, partial(self._on_answered, path), directory=request["directory"], method="POST", body=body)

    def _on_answered(self, path: str, got: Fetched) -> None:
        if got.problem and got.status != 404:  # It was answered already, or has been cancelled.
            self._lose_server(path, got)

    def _cancel_requests(self) -> None:
        super()._cancel_requests()
        while self._held:
            self.reply(self._held.pop().rpc_id, {"outcome": {"outcome": "cancelled"}})

    def _release(self) -> None:
        """Take each request that both channels have shown. A command's also waits for the folder that it runs in."""
        while self._held:
            call_id = as_object(self._held[0].params.get("toolCall")).get("toolCallId")
            request = next((each for each in self._shown if _call_id(each) == call_id), None)
            call = self.calls.get(as_text(call_id))
            if request is None or (request.get("permission") == "bash" and not (call and call.announced)):
                return
            self._shown.remove(request)
            self._take(self._held.pop(0), request)

    def _take(self, held: _Held, request: Json) -> None:
        self._permission, self._verdict = as_text(request.get("permission")), "open"
        call = self.calls.get(_call_id(request))
        # A subagent's request does not say where its command runs, and a resumed session stays in its first folder.
        is_here = edits.stay_in_project([request["directory"]], self.setup.working_dir)
        self._folder_is_known = is_here and call is not None and call.announced and not call.ended
        self._unanswered[held.rpc_id] = request
        if self._policy is not None:
            agent, targets = self.agents.get(as_text(request.get("sessionID")), ""), request.get("patterns")
            self._verdict = self._policy.verdict(
                self.setup.permissions, agent, self._permission, stored.as_list(targets)
            )
        super().on_request(held.rpc_id, "session/request_permission", held.params, held.line)

    def is_refused(self, call: Call, about: Json) -> bool:
        return self._verdict == "deny" and not call.python

    def is_granted(self, call: Call, about: Json, paths: tuple[str, ...]) -> bool:
        if self._verdict == "ask":
            return call.python or call.approved
        return self._verdict == "allow" or super().is_granted(call, about, paths)

    def is_allowable(self, call: Call, about: Json, script: str) -> bool:
        if (self._permission, self._verdict) != ("bash", "open") or not (
            self._folder_is_known and self._shell_is_posix
        ):
            return False
        folder = as_text(as_object(call.fields.get("rawInput")).get("workdir")) or "."
        return edits.stay_in_project([folder], self.setup.working_dir)


def _call_id(request: Json) -> str:
    return as_text(as_object(request.get("tool")).get("callID") or request.get("id"))
