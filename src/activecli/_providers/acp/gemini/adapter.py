"""The upper layer of Gemini CLI's adapter: its modes, and the user's rules in its answers."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import partial

from activecli._providers import edits
from activecli._providers.acp import frames
from activecli._providers.acp.content import Call
from activecli._providers.acp.gemini.launch import Findings
from activecli._providers.acp.gemini.rules import EDITORS, Decision, parts, strictest
from activecli._providers.acp.gemini.tools import ToolLayer
from activecli._providers.acp.profile import AcpProfile
from activecli._providers.jsonrpc import Reply
from activecli.adapter import Json, Setup, as_text
from activecli.errors import ActiveCliError
from activecli.permissions import Permissions


class GeminiAdapter(ToolLayer):
    def __init__(self, setup: Setup, profile: AcpProfile, environ: Mapping[str, str]) -> None:
        super().__init__(setup, profile)
        self._environ = environ
        self._findings = Findings()
        self._edits_freely = False  # Whether the library stands in for the user's own `auto_edit` mode.

    def start(self) -> None:
        self._findings = self.launch.findings or self._findings
        if notes := self._findings.notes:
            self.untold = f"{notes}\n\n{self.untold}" if self.untold else notes
        super().start()

    def on_initialized(self, reply: Reply) -> None:
        if not (self.setup.resume and self.observing):
            self._open(reply)
        elif re.fullmatch(r"\d+|latest", self.session_id or ""):  # The CLI would open the session at that place.
            self.give_up(self.resume_error("that is not the id of a session"))
        else:
            self.prepare_session(self._bring_session, partial(self._open, reply))

    def _bring_session(self) -> str:
        from activecli._providers.acp.gemini.chats.folders import Folders

        Folders(self.setup.machine, self.setup.working_dir, self._environ).bring(self.session_id or "")
        return self.session_id or ""

    def _open(self, reply: Reply) -> None:
        super().on_initialized(reply)
        self.may_be_old = self.version is None and (bool(reply.error) or "authMethods" in reply.result)

    def explain_exit(self, exit_code: int, stderr: str) -> ActiveCliError | None:
        # It prints its whole help after an unknown flag, which can push the complaint out of what is kept.
        self.may_be_old |= self.version is None and bool(re.search("Unknown argument|Show help", stderr))
        return None

    def needs_restart(self, setup: Setup) -> bool:
        # The launch then refuses the mode, with the reason.
        loose_plan = setup.permissions is Permissions.PLAN and not self._findings.holds_plan
        return loose_plan or super().needs_restart(setup)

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
        free = self._edits_freely and frames.kind(about) == "edit" and edits.stay_in_project(paths, self.setup)
        return (free or super().is_granted(call, about, paths)) and self._decision(about) is None

    def is_allowable(self, call: Call, about: Json, script: str) -> bool:
        folders = _folders(about)
        in_project = folders is None or edits.stay_in_project(folders, self.setup)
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
        """Whether someone's rule or hook denies this call, or wants it asked about."""
        calls: list[dict[str, str] | None] = [None]
        if script := self.profile.command(about):
            calls = [{"command": part} for part in parts(script)]
        for diff in frames.diffs(about)[:1]:  # The request does not show how the model wrote the path.
            path, content = as_text(diff.get("path")), as_text(diff.get("newText"))
            relative = path.removeprefix(os.path.join(self.setup.machine.realpath(self.setup.working_dir), ""))
            calls = [{"file_path": each, "content": content} for each in (path, relative)]
        tool, modes = self.profile.true_name(about), ["default", *["autoEdit"] * self._edits_freely]
        if self.setup.permissions in (None, Permissions.PLAN) and self.mode == "plan" and not script:
            modes = ["plan"]
        elif self.setup.permissions is None and self.mode == "autoEdit":
            modes = ["autoEdit"]
        sources = self._findings.rules
        decision = strictest(source.decide(tool, mode, each) for source in sources for mode in modes for each in calls)
        return decision or ("ask_user" if about.get("toolCallId") in self.seen.held else None)


def _folders(about: Json) -> list[str] | None:
    """Each way to read the folder that a command names, or `None` if it runs in the working directory.

    The CLI writes `[in FOLDER]` or `[current working directory ...]`, and then the model's own words.
    """
    words = frames.content_text(about)
    if words.startswith("[current working directory "):
        return None
    return [words[4 : end.start()] for end in re.finditer(r"\](?= |\Z)", words)] if words.startswith("[in ") else []
