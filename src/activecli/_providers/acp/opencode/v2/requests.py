"""The third layer of the adapter for OpenCode 2: the plugin's questions about tools, which the library decides.

It asks before each tool runs, and at each of the tool's own checks of a permission that no rule denies.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from activecli import _shell
from activecli._providers import edits
from activecli._providers.acp import changes
from activecli._providers.acp.opencode import links, rules, searches
from activecli._providers.acp.opencode.edits import asked as asked_edits
from activecli._providers.acp.opencode.edits import patched
from activecli._providers.acp.opencode.rules import Policy, Verdict
from activecli._providers.acp.opencode.v2 import frames
from activecli._providers.acp.opencode.v2.content import Call, ContentLayer
from activecli._wire import as_texts
from activecli.adapter import TOOL_SERVER, Answer, Json, Line, Setup, Withdrawn, as_object, as_objects, as_text
from activecli.events import PermissionRequestEvent
from activecli.permissions import Permissions

_CHECK_THEMSELVES = {*frames.KINDS, "websearch", "skill", "subagent", "todowrite", "execute"}
"""`execute` runs a script that can do nothing but call other tools."""
_NEVER = {
    "question": "Nobody can answer questions here. Go on as best you can.",
    "opencode_session_move": "The session has to stay in its folder.",
    "schedule": "Nothing can be scheduled here.",
}
_FORBIDDEN = "A permission rule forbids this."
# OpenCode checks no command that begins with one of these.
_UNCHECKED = (
    r"cd|chdir|popd|pushd|.*-location|builtin|command|export|declare|typeset|local|readonly|unset\w*|integer|float|\d+"
    r"|time|if|for|while|until|case|select|function|coproc|repeat|foreach|noglob|nocorrect"
)
_PERMISSIONS = {"shell": "bash", "subagent": "task", "write": "edit", "patch": "edit"}


class _Question(NamedTuple):
    id: object
    call: Call
    agent: str
    policy: Policy
    tool: str
    """It is not the call's own for a tool that a script calls."""
    input: Json
    line: Line
    is_before_tool: bool = False
    pattern: str | None = None
    """Of the search that it is about."""


class RequestLayer(ContentLayer):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.shell_is_posix = False
        self.project_root = setup.working_dir
        self.is_stopping = False
        self._asked: dict[str, _Question] = {}
        self._decided: set[str] = set()  # The calls that a handler or the mode has denied.
        self._searches: list[tuple[Call, searches.Search]] = []

    def on_event(self, kind: str, about: Json, line: Line) -> bool:
        if kind in ("activecli.tool", "activecli.permission"):
            self._on_question(kind == "activecli.tool", about, line)
        elif kind == "activecli.found":
            shown = searches.shows(self.setup, [search for _, search in self._searches], about)
            self.send({"id": about.get("question"), "shown": shown})
        elif kind == "form.created":  # As from an MCP server. It would wait for ever.
            form = as_object(about.get("form"))
            path = f"/session/{as_text(form.get('sessionID'))}/form/{as_text(form.get('id'))}"
            self.fetch("DELETE", path, bool)
        elif kind == "permission.asked":  # A plugin that comes after the library's has had the last word.
            path = f"/session/{as_text(about.get('sessionID'))}/permission/{as_text(about.get('id'))}/reply"
            self.fetch("POST", path, bool, body={"decision": "reject", "message": _FORBIDDEN})
        else:
            return super().on_event(kind, about, line)
        return True

    def hidden_tools(self, tools: list[str]) -> list[str]:
        """Those that would be refused whatever their input."""
        project = self.launch.findings.restrictions
        denied = [tool for tool in tools if rules.forbid(project, _PERMISSIONS.get(tool, tool))]
        return [
            tool
            for tool in tools
            if tool in _NEVER or self._mode_forbids(tool) or (tool in denied and not self._is_python(tool))
        ]

    def _mode_forbids(self, tool: str) -> bool:
        if self.setup.permissions is not Permissions.PLAN or tool == "execute" or self._is_python(tool):
            return False
        return rules.action(rules.of_mode(Permissions.PLAN), _PERMISSIONS.get(tool, tool), "*") == "deny"

    def _is_python(self, tool: str) -> bool:
        return tool.startswith(f"{TOOL_SERVER}_") and tool.removeprefix(f"{TOOL_SERVER}_") in self.setup.tools

    def _on_question(self, is_before_tool: bool, about: Json, line: Line) -> None:
        session, own_id = as_text(about.get("sessionID")), as_object(about.get("source") or about).get("id")
        if self.is_stopping:
            return  # The interrupt ends the tool. After a refusal the model would be called again.
        if not self.is_ours(session):
            return self.send({"id": about.get("question"), "refusal": "This session is not the one that is driven."})
        if own_id:
            call = self.call_of(session, own_id, as_text(about.get("tool")))
        else:  # A plugin asks for itself.
            call = Call(self.new_id(), as_text(about.get("action")), self.agent_id(session))
            call.input, call.announced = {"resources": about.get("resources")}, True
        if call.input is None:
            return call.waiting.append(partial(self._on_question, is_before_tool, about, line))
        launched = self.launch.findings
        policy = Policy.of_agents(as_objects(about.get("agents")), launched.restrictions, launched.own_folders)
        question = _Question(about.get("question"), call, as_text(about.get("agent")), policy, "", {}, line)
        if is_before_tool:
            tool, given = as_text(about.get("tool")), as_object(about.get("input"))
            if tool == call.tool and not call.announced:
                call.input = given  # OpenCode may have repaired it.
            return self._before_tool(question._replace(tool=tool, input=given, is_before_tool=True))
        action, details = as_text(about.get("action")), as_object(about.get("metadata"))
        if call.tool == "execute":
            question = question._replace(tool=action, input=as_object(details.get("input")) or details)
        else:
            question = question._replace(tool=call.tool, input=call.input)
        return self._on_permission(question, action, as_texts(about.get("resources")), details, about.get("effect"))

    def _before_tool(self, question: _Question) -> None:
        tool, given = question.tool, question.input
        script = as_text(given.get("command"))
        if tool in _NEVER:
            self._refuse(question, _NEVER[tool])
        elif self._mode_forbids(tool):
            self._refuse(question, "The plan mode allows only reading.")
        elif tool in ("shell", "subagent") and given.get("background") not in (None, False, "false"):
            self._refuse(question, "Nothing can run in the background here. Run it in the foreground.")
        elif tool == "shell" and not _is_checked(script):  # OpenCode runs `cd . > file` unasked under any rules.
            self._decide(question, self._verdict(question, "bash", [script]), "shell")
        elif tool in _CHECK_THEMSELVES or self._is_python(tool):
            self._allow(question)
        else:
            self._decide(question, self._verdict(question, tool, ["*"]), tool)

    def _on_permission(self, question: _Question, action: str, targets: list[str], details: Json, own: object) -> None:
        call, permission = question.call, _PERMISSIONS.get(action, action)
        if action == "grep":
            question = question._replace(pattern="".join(targets))
        if call.passes[action]:
            call.passes[action] -= 1
            return self._allow(question)
        if self._is_python(action):
            return self._allow(question)
        verdict = self._verdict(question, permission, targets)
        if (action, frames.KINDS.get(call.tool)) == ("read", "edit"):  # Only whether an error may quote the file.
            return self.send({"id": question.id, **({} if verdict == "allow" else {"refusal": _FORBIDDEN})})
        if action == "external_directory" and verdict == "open" and self._is_no_way_out(question, targets):
            verdict = "allow"
        elif own == "ask" and not question.policy.explains_asking(question.agent, permission, targets):
            verdict = rules.strictest(verdict, "ask")  # A rule of the session's asks, or a plugin.
        check = partial(self._verdict, question)
        if action in ("read", "edit"):
            verdict = rules.strictest(verdict, self._through_links(question, action, targets))
        elif action in ("grep", "glob") and (path := as_text(question.input.get("path"))):
            verdict = rules.strictest(verdict, links.of_search(self.setup, check, path, *self._roots()))
        if not call.announced and verdict != "deny" and self._may_look(question, action, verdict):
            call.diff = changes.diff(self._changes(question, details), self.setup)
        return self._decide(question, verdict, action)

    def _verdict(self, question: _Question, permission: str, targets: list[str]) -> Verdict:
        return question.policy.verdict(self.setup.permissions, question.agent, permission, targets)

    def _roots(self) -> tuple[str, str]:
        return self.directory, self.project_root

    def _through_links(self, question: _Question, action: str, paths: list[str]) -> Verdict:
        return links.of_files(self.setup, partial(self._verdict, question), action, paths, *self._roots())

    def _is_no_way_out(self, question: _Question, patterns: list[str]) -> bool:
        """OpenCode asks about a link to the project, and keeps long outputs in a folder of its own."""
        reads = frames.KINDS.get(question.tool) in ("read", "search")
        if reads and question.policy.is_opencodes_own(patterns):
            return True
        return edits.stay_in_project([os.path.dirname(pattern) for pattern in patterns], self.setup)

    def _may_look(self, question: _Question, action: str, verdict: Verdict) -> bool:
        """Whether a diff may show the file. Outside the project OpenCode has not read it yet."""
        if action != "external_directory":
            return action == "edit"
        paths = list(self.fields(question.tool, question.input)["paths"])
        if verdict == "allow" or self.setup.permissions is Permissions.DONT_ASK:
            return False
        said = [self._verdict(question, kind, paths) for kind in ("read", "edit")]
        return "deny" not in (*said, self._through_links(question, "read", paths))

    def _changes(self, question: _Question, details: Json) -> Iterator[changes.Change]:
        tool, given, files = question.tool, question.input, as_objects(details.get("files"))
        path = os.path.join(self.directory, as_text(given.get("path")))
        if tool == "patch":
            yield from asked_edits("apply_patch", given, {"files": list(map(self._patched_file, files))}, self.setup)
        elif tool == "edit" and files:
            yield patched(path, as_text(files[0].get("patch")), self.setup)
        else:
            yield from asked_edits(tool, given, {"filepath": path}, self.setup)

    def _patched_file(self, file: Json) -> Json:
        """As OpenCode 1 describes it. The name is the one that the file will have, and the diff has the present one."""
        patch, target = as_text(file.get("patch")), os.path.join(self.directory, as_text(file.get("file")))
        source = named[1] if (named := re.match(r"Index: (/.+)", patch)) else target
        kind = {"added": "add", "deleted": "delete"}.get(as_text(file.get("status")))
        moved = os.path.normpath(target) != source
        return {"filePath": source, "type": kind, "patch": patch, "movePath": target if moved else None}

    def _decide(self, question: _Question, verdict: Verdict, action: str) -> None:
        call, fields = question.call, self.fields(question.tool, question.input)
        if verdict == "deny":
            return self._refuse(question, _FORBIDDEN)
        edits_freely = self.setup.permissions is Permissions.AUTO_EDIT and (verdict, action) == ("open", "edit")
        edits_freely = edits_freely and edits.stay_in_project(fields["paths"], self.setup)
        if verdict == "allow" or edits_freely or (call.approved and question.tool == call.tool):
            if action != "external_directory":
                self.announce(call, question.line)
            return self._allow(question)
        self.announce(call, question.line)
        self._asked[request_id := self.new_id()] = question
        allowable = (action, verdict) == ("shell", "open") and self._is_allowable(question)
        about: Json = {"id": call.id, "diff": call.diff, "agent_id": call.agent_id, "_line": question.line}
        return self.output.append(
            PermissionRequestEvent(request_id=request_id, _allowable=allowable, **about, **fields)
        )

    def _is_allowable(self, question: _Question) -> bool:
        script, folder = as_text(question.input.get("command")), as_text(question.input.get("workdir")) or "."
        if not self.shell_is_posix or question.policy.may_restrict(self.setup.permissions, question.agent, script):
            return False
        return edits.stay_in_project([folder], self.setup)

    def _allow(self, question: _Question) -> None:
        if question.pattern is not None:
            path = os.path.join(self.directory, as_text(question.input.get("path")))
            search = searches.Search(partial(self._verdict, question), *self._roots(), question.pattern, path)
            self._searches.append((question.call, search))
        self.send({"id": question.id})

    def _refuse(self, question: _Question, reason: str) -> None:
        self.note_rejected(question.call)
        self.send({"id": question.id, "refusal": reason})

    def note_rejected(self, call: Call) -> None:
        if call.id not in self._decided and call.id not in self.tally.denied:
            self.tally.denied.append(call.id)

    def answer(self, request_id: str, answer: Answer) -> None:
        question = self._asked.pop(request_id, None)
        if question is None or answer.outcome == "withdrawn":
            return
        if answer.outcome == "approved":
            question.call.approved = True
            question.call.passes[question.tool] += question.is_before_tool and question.tool != question.call.tool
            self._allow(question)
        else:
            self._decided.add(question.call.id)
            self.send({"id": question.id, "refusal": answer.message or "The user denied this."})

    def end_call(self, call: Call, text: str, line: Line | None, *, failed: bool) -> None:
        self.withdraw_requests(call)
        self._decided.discard(call.id)
        self._searches = [each for each in self._searches if each[0] is not call]
        super().end_call(call, text, line, failed=failed)

    def withdraw_requests(self, call: Call | None = None) -> None:
        for request_id in [key for key, each in self._asked.items() if call in (None, each.call)]:
            del self._asked[request_id]
            self.output.append(Withdrawn(request_id))


def _is_checked(script: str) -> bool:
    """Whether OpenCode is sure to find a command in a script, and so to check it."""
    words = [command.words[0] for command in _shell.commands(script) or ()]
    words += re.findall(r"\A\s*+([\w./-]++)(?=[\s;&|]|\Z)(?!\s*\()", script)
    return any(re.fullmatch(r"[\w./-]+", word) and not re.fullmatch(_UNCHECKED, word.lower()) for word in words)
