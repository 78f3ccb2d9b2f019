"""What Gemini CLI needs beyond the shared adapter: the user's rules in its answers, and usage after each model call."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from typing import cast

from activecli._providers import edits
from activecli._providers.acp import frames
from activecli._providers.acp.adapter import AcpAdapter
from activecli._providers.acp.content import Call
from activecli._providers.acp.gemini.launch import Findings, acts_unasked
from activecli._providers.acp.gemini.rules import EDITORS, Decision, parts, strictest
from activecli._providers.acp.profile import Profile
from activecli._providers.acp.usage import reported
from activecli._providers.jsonrpc import Reply
from activecli.adapter import Alarm, Invoke, Json, Line, Prompt, Setup, Spent, as_int, as_object, as_text
from activecli.errors import ActiveCliError
from activecli.permissions import Permissions
from activecli.results import Usage

_SUBAGENT_POLL = 0.1  # Seconds.
_NO_USAGE = Usage()


class GeminiAdapter(AcpAdapter):
    def __init__(self, setup: Setup, profile: Profile) -> None:
        super().__init__(setup, profile)
        self._findings = Findings()
        self._edits_freely = False  # Whether the library stands in for the user's own `auto_edit` mode.
        self._own = _NO_USAGE  # Of the main agent in this turn. Until the reply, the CLI gives only the total.
        self._below = _NO_USAGE  # Of its subagents.
        self._unreported: Line | None = None  # The update about the last call, until it is known what follows.
        self._subagent_calls = 0  # How many the ledger has given.
        self._reading = self._read_again = False
        self._after_reading: Callable[[], object] | None = None

    def start(self) -> None:
        self._findings = self.launch.findings or self._findings
        if notes := self._findings.notes:
            self._instructions = f"{notes}\n\n{self._instructions}" if self._instructions else notes
        super().start()

    def _on_initialized(self, reply: Reply) -> None:
        super()._on_initialized(reply)
        self.may_be_old = self.version is None and "authMethods" in reply.result

    def explain_exit(self, exit_code: int, stderr: str) -> ActiveCliError | None:
        # It prints its whole help after an unknown flag, which can push the complaint out of what is kept.
        self.may_be_old |= self.version is None and bool(re.search("Unknown argument|Show help", stderr))
        return None

    def needs_restart(self, setup: Setup) -> bool:
        # The launch then refuses the mode, with the reason.
        loose_plan = setup.permissions is Permissions.PLAN and not self._findings.holds_plan
        return loose_plan or (self._findings.skips_hooks and acts_unasked(setup)) or super().needs_restart(setup)

    def configure(self, setup: Setup) -> bool:
        if setup.permissions is not self.setup.permissions:
            self.mode = None  # Word of a new mode comes as text, which the model can write too.
        return super().configure(setup)

    def wanted_mode(self) -> str | None:
        if self.setup.permissions is None and self.mode == "autoEdit":
            # In that mode, over ACP, the CLI edits without a look at its rules.
            rules = (rule for source in self._findings.rules for rule in source.ranked)
            if any(rule.decision != "allow" and any(map(rule.names, EDITORS)) for rule in rules):
                self._edits_freely = True
                return "default"
        return super().wanted_mode()

    # Requests

    def is_refused(self, call: Call, about: Json) -> bool:
        return self._decision(about) == "deny"

    def is_granted(self, call: Call, about: Json, paths: tuple[str, ...]) -> bool:
        free = (
            self._edits_freely and frames.kind(about) == "edit" and edits.stay_in_project(paths, self.setup.working_dir)
        )
        if self._findings.skips_hooks and not call.python:  # An approved plan can lead to `auto-edit` all the same.
            return False
        return (free or super().is_granted(call, about, paths)) and self._decision(about) is None

    def is_allowable(self, call: Call, about: Json, script: str) -> bool:
        folders = _folders(about)
        in_project = folders is None or edits.stay_in_project(folders, self.setup.working_dir)
        return in_project and self._decision(about) is None

    def implied_input(self, about: Json, options: list[Json]) -> Json:
        implied: Json = {}
        if self.profile.command(about):
            if folders := _folders(about):
                implied["dir_path"] = folders[-1]
            # A request for more than the sandbox gives is the one that cannot be allowed for good.
            if self._findings.sandboxed and not any(option.get("kind") == "allow_always" for option in options):
                implied["additional_permissions"] = True
        return implied

    def _decision(self, about: Json) -> Decision | None:
        """Whether someone's rule denies this call, or wants it asked about."""
        calls: list[dict[str, str] | None] = [None]
        if script := self.profile.command(about):
            calls = [{"command": part} for part in parts(script)]
        for diff in frames.diffs(about)[:1]:  # The request does not show how the model wrote the path.
            path, content = as_text(diff.get("path")), as_text(diff.get("newText"))
            relative = path.removeprefix(os.path.join(os.path.realpath(self.setup.working_dir), ""))
            calls = [{"file_path": each, "content": content} for each in (path, relative)]
        tool, modes = self.profile.true_name(about), ["default", *["autoEdit"] * self._edits_freely]
        if self.setup.permissions in (None, Permissions.PLAN) and self.mode == "plan" and not script:
            modes = ["plan"]
        elif self.setup.permissions is None and self.mode == "autoEdit":
            modes = ["autoEdit"]
        sources = self._findings.rules
        return strictest(source.decide(tool, mode, each) for source in sources for mode in modes for each in calls)

    # Usage

    def prompt(self, prompt: Prompt) -> None:
        self._own, self._below, self._unreported = _NO_USAGE, _NO_USAGE, None
        super().prompt(prompt)

    def on_notification(self, method: str, params: Json, line: Line) -> bool:
        if method != "session/update" or not self._turn or params.get("sessionId") != self.session_id:
            return super().on_notification(method, params, line)
        update = as_object(params.get("update"))
        if self._unreported is not None:  # After the last call of a turn, only the reply follows.
            self._report(goes_on=True)
        if update.get("sessionUpdate") == "usage_update" and (used := as_int(update.get("used"))):
            self._own, self._unreported = self._own + Usage(total_tokens=used), line
        known = super().on_notification(method, params, line)
        if as_text(update.get("toolCallId")).startswith("invoke_agent__"):
            self._read_subagents(self._turn)
        return known

    def _on_reply(self, prompt: Prompt, instructions: str | None, spent_before: float | None, reply: Reply) -> None:
        exact = reported(reply.result, self.profile)
        if (exact.total_tokens or 0) >= (self._own.total_tokens or 0):  # A cancelled or failed prompt has none.
            self._own = exact
        super()._on_reply(prompt, instructions, spent_before, reply)

    def settle(self, then: Callable[[], object], waits: int = 0) -> None:
        if self._reading and self.in_turn:
            self._after_reading = then
        else:
            then()

    def turn_usage(self, reply: Reply) -> Usage:
        if self._unreported is not None:
            self._report(goes_on=False)
        return self._usage()

    def _usage(self) -> Usage:
        usage = self._own + self._below
        split = self._own.input_tokens is not None or self._own.total_tokens is None
        return usage if split else Usage(total_tokens=usage.total_tokens)

    def _report(self, *, goes_on: bool) -> None:
        self.output.append(Spent(usage=self._usage(), goes_on=goes_on, line=self._unreported))
        self._unreported = None

    def _read_subagents(self, turn: int) -> None:
        ledger = self._findings.subagents
        if self._reading:
            self._read_again = True
        elif ledger is not None and turn == self._turn and not self._cancelling:
            self._read(partial(ledger.read, self.session_id or ""))

    def _read(self, read: Callable[[], object]) -> None:
        self._reading, self._read_again = True, False
        self.output.append(Invoke(self.new_id(), read, partial(self._on_read, read), own=True))

    def _on_read(self, read: Callable[[], object], found: object, error: BaseException | None) -> None:
        self._reading = False
        if error is None and self.in_turn:
            new = cast(list[Usage], found)[self._subagent_calls :]
            self._subagent_calls += len(new)
            for usage in new:
                self._below += usage
                self.output.append(Spent(usage=self._usage(), goes_on=bool(self._turn) and self._unreported is None))
            if self._read_again:
                return self._read(read)
        then, self._after_reading = self._after_reading, None
        if then is not None:
            then()
        elif any(call.name == "invoke_agent" and not call.ended for call in self.calls.values()):
            self.output.append(Alarm(_SUBAGENT_POLL, partial(self._read_subagents, self._turn)))


def _folders(about: Json) -> list[str] | None:
    """Each way to read the folder that a command names, or `None` if it runs in the working directory.

    The CLI writes `[in FOLDER]` or `[current working directory ...]`, and then the model's own words.
    """
    words = frames.content_text(about)
    if words.startswith("[current working directory "):
        return None
    return [words[4 : end.start()] for end in re.finditer(r"\](?= |\Z)", words)] if words.startswith("[in ") else []
