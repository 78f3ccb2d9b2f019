"""The provider for Gemini CLI, and the quirks of its frames."""

from __future__ import annotations

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Unpack

from msgspec.structs import replace

from activecli._providers.acp.gemini.footprint import FOOTPRINT
from activecli._providers.acp.profile import AcpProfile
from activecli._providers.acp.provider import AcpProvider
from activecli.adapter import (
    Adapter,
    Json,
    Launch,
    Line,
    Prompt,
    SessionStore,
    Setup,
    StoreAccess,
    as_object,
    as_text,
)
from activecli.errors import UnsupportedError
from activecli.events import RetryEvent
from activecli.permissions import Permissions
from activecli.provider import Binary, Capabilities, LaunchOptions

_COMMANDS = "about", "extensions", "help", "init", "memory", "restore"
_RETRY = r"(?s)\[Retry (\d+)/\d+\] (.*)\. Retrying in (\d+)s\.\.\."


class GeminiProfile(AcpProfile):
    label = "Gemini CLI"
    login_advice = "Run `gemini` once to log in, or check GEMINI_API_KEY."
    input_includes_cache = True
    running_totals = False
    attaches_mentions = resumes_unfinished = False
    settling_time = frames_patience = 0
    speaks_in_text = hides_servers = keeps_refused_login = False
    client_capabilities = MappingProxyType({})
    forgets_unfinished = True
    hides_input = True
    diff_patience = commands_patience = None
    shows_output = False
    whole_thoughts = True
    mode_notice = "[MODE_UPDATE] "
    trusted_mode = "autoEdit"
    tool_transports = ("stdio",)
    tools_patience = 0

    def mode(self, permissions: Permissions) -> str:
        # `autoEdit` and `yolo` need a trusted folder, and trust would also run the project's hooks. So the looser
        # modes are `default`, with the library answering.
        return "plan" if permissions is Permissions.PLAN else "default"

    def true_name(self, call: Json) -> str:
        # The id is the name, `__`, and an id that often begins with the name again. A name can hold `__` too.
        call_id = as_text(call.get("toolCallId"))
        named = re.match(r"(.+)__\1_", call_id) or re.match(r"(.+)__", call_id)
        return named[1] if named else ""

    def command(self, call: Json) -> str | None:
        # The CLI itself writes the whole script as the title of its shell tool.
        return as_text(call.get("title")) if self.true_name(call) == "run_shell_command" else None

    def plan_file(self, name: str, call: Json) -> str | None:
        return as_text(call.get("title")).partition(": ")[2] if name == "exit_plan_mode" else None

    def thought(self, text: str, update: Json, line: Line) -> str | RetryEvent:
        if as_object(update.get("_meta")).get("retry"):
            return RetryEvent(attempt=1, reason="the model's stream was cut short", _line=line)
        if retry := re.fullmatch(_RETRY, text):
            return RetryEvent(attempt=int(retry[1]), reason=retry[2], delay=float(retry[3]), _line=line)
        return text.removeprefix("****\n")  # An empty heading.

    def status(self, code: int, message: str) -> int | None:
        return code if 400 <= code <= 599 else None

    def api_code(self, message: str) -> str | None:
        return "API_KEY_INVALID" if re.search("API_KEY_INVALID|API key not valid", message) else None  # It is a 400.


class Gemini(AcpProvider):
    """Google's Gemini CLI, run as `gemini --acp`."""

    name = "gemini"
    executable = "gemini"
    footprint = FOOTPRINT
    install_hint = "npm install -g @google/gemini-cli"
    oldest = "0.72.0"  # `observer.cjs` relies on its classes.
    profile = GeminiProfile()
    capabilities = Capabilities(
        modes=frozenset(Permissions) - {Permissions.AUTO},
        model=True,
        instructions=True,
        images=True,
        mcp_servers=True,
        trust_project=True,
        allow=True,
        expand=True,
        resume=True,
        plans=True,
        tools=True,
        models=True,
        usage=True,
        context=True,
        todos=True,
        subagents=True,
        slash_commands=True,
        sessions=True,
    )

    def __init__(self, binary: Binary | None = None, **options: Unpack[LaunchOptions]) -> None:
        """Record the settings. Nothing runs yet.

        Args:
            binary: The program, or a launcher with its arguments. By default it is searched for.
            **options: The launch settings that every provider takes, such as `env`.

        Raises:
            TypeError: An option is unknown or has the wrong type.
        """
        super().__init__(binary, **options)

    @property
    def toolkit(self) -> object:
        from activecli._providers.acp.gemini.toolkit import GeminiToolkit

        return GeminiToolkit()

    def check_prompt(self, setup: Setup, prompt: Prompt) -> None:
        named = re.match(r"\s*/([\w:.-]+)(?!\S)", prompt.text) if prompt.expand else None
        if named and named[1] not in _COMMANDS:
            raise UnsupportedError(
                f"Over ACP Gemini CLI has no command /{named[1]}, and would send it to the model as text. "
                f"It has {', '.join(f'/{name}' for name in _COMMANDS)}."
            )

    def launch(self, setup: Setup, environ: Mapping[str, str]) -> Launch:
        from activecli._providers.acp.gemini.launch import for_session

        launch = for_session(setup, environ, self.args)
        if "GEMINI_CLI_NO_RELAUNCH" in self.env:
            return launch
        # The relaunched copy costs a second and 150 MB, and outlives a launcher that is killed.
        return replace(launch, env={"GEMINI_CLI_NO_RELAUNCH": "true", **launch.env})

    def adapter(self, setup: Setup, environ: Mapping[str, str]) -> Adapter:
        from activecli._providers.acp.gemini.adapter import GeminiAdapter

        return GeminiAdapter(setup, self.profile, environ)

    def session_store(self, access: StoreAccess) -> SessionStore:
        from activecli._providers.acp.gemini.chats.store import GeminiStore

        return GeminiStore(access)
