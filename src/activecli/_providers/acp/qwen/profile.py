"""Where Qwen Code's frames differ from the protocol."""

from __future__ import annotations

from types import MappingProxyType

from activecli.adapter import AcpProfile, Json, Setup, as_object, as_text
from activecli.permissions import Permissions

PLAN = "plan"
"""The name under which the adapter keeps the plan that is asked about. The CLI has no file for it."""


class QwenProfile(AcpProfile):
    label = "Qwen Code"
    login_advice = "Run `qwen` and enter /auth, or set OPENAI_API_KEY, OPENAI_BASE_URL and OPENAI_MODEL."
    instructions_in_prompt = False
    attaches_mentions = resumes_unfinished = False
    settling_time = frames_patience = 0
    speaks_in_text = hides_servers = keeps_refused_login = False
    client_capabilities = MappingProxyType({})
    shows_output = False
    commands_patience = None
    tool_transports = ("stdio",)
    connects_late = False

    def mode(self, permissions: Permissions) -> str:
        # Its `auto-edit` also writes outside the project, and `yolo` skips the user's ask rules. So the looser modes
        # are `default`, with the library answering.
        return "plan" if permissions is Permissions.PLAN else "default"

    def launch_key(self, setup: Setup) -> object:
        return setup.permissions is None, setup.model  # Choosing a model over ACP rewrites the user's settings.

    def command(self, call: Json) -> str | None:
        # The adapter holds the argument `directory` against the project.
        script = as_object(call.get("rawInput")).get("command")
        return as_text(script) if self.true_name(call) == "run_shell_command" else None

    def plan_file(self, name: str, call: Json) -> str | None:
        return PLAN if name == "exit_plan_mode" else None
