"""How Claude Code is launched, and what a message to it looks like."""

from __future__ import annotations

import os
from binascii import b2a_base64
from collections.abc import Mapping
from typing import Any, Unpack

from activecli import _checks
from activecli._providers.claude import hooks
from activecli._providers.claude import options as table
from activecli.adapter import TOOL_SERVER, Adapter, Json, Launch, Prompt, Setup
from activecli.attachments import Attachment
from activecli.errors import UnsupportedError
from activecli.permissions import Permissions, _check_gate
from activecli.provider import Binary, Capabilities, LaunchOptions, Provider

RUN = "_run"
"""The option under which a query or a session gives its own copy of the provider its checked `RunOptions`,
and the client's `global_args`."""

_PROTOCOL = "-p", "--output-format", "stream-json", "--input-format", "stream-json", "--verbose"
_BARE_PLAN = (
    "With {0}, Claude Code skips the hook that keeps the plan mode read-only. Leave out {0}, or use another mode."
)
_SYSTEM_PROMPTS = {"system_prompt", "system_prompt_file", "append_system_prompt", "append_system_prompt_file"}


class ClaudeOptions(LaunchOptions, table.Options, total=False):
    """The keyword arguments of `Claude`."""

    hooks: hooks.Hooks


class Claude(Provider):
    """Claude Code. Beside the launch settings it takes the CLI's own options, such as `effort` and `allowed_tools`."""

    name = "claude"
    executable = "claude"
    install_hint = "npm install -g @anthropic-ai/claude-code"
    capabilities = Capabilities(
        modes=frozenset(table.MODE_FLAGS),
        model=True,
        instructions=True,
        images=True,
        pdfs=True,
        mcp_servers=True,
        trust_project=True,
        background=True,
        expand=True,
        resume=True,
        questions=True,
        plans=True,
        edit_input=True,
        tools=True,
        steer=True,
        models=True,
        usage=True,
        cost=True,
    )
    _install_folders = (".claude/local",)
    # With these, the CLI takes itself for a part of the agent session that started this program.
    _not_inherited = "CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT"

    def __init__(self, binary: Binary | None = None, **options: Unpack[ClaudeOptions]) -> None:
        super().__init__(binary, **options)
        table.check_together(self.options)

    def check_option(self, name: str, value: Any) -> Any:
        if name == RUN:
            return value
        if name == "hooks":
            return None if value is None else hooks.checked(name, value)
        if name not in table.FLAGS:
            return super().check_option(name, value)
        return None if value is None else table.FLAGS[name].check(name, value)

    def check_setup(self, setup: Setup) -> None:
        if setup.resume:
            _checks.word("resume", setup.session_id)
        if setup.instructions and "append_system_prompt_file" in self.options:
            raise UnsupportedError(
                "Claude Code appends only one file to its system prompt, so instructions cannot go with "
                "append_system_prompt_file. Pass the file's text as append_system_prompt."
            )
        if setup.permissions is Permissions.PLAN and (self.options.get("bare") or "--bare" in self.args):
            raise UnsupportedError(_BARE_PLAN.format("`bare`"))
        sources = table.expand(self.options).get("setting_sources")
        if sources is None or setup.trust_project is None:
            return
        if setup.trust_project != bool({"project", "local"}.intersection(sources)):
            raise UnsupportedError(
                f"trust_project={setup.trust_project} contradicts the provider's setting sources, {list(sources)}. "
                "Leave out one of the two."
            )

    def native_schema(self, schema: Json) -> Json:
        from activecli._typed.schemas import portable

        return portable(schema)

    def new_session_id(self) -> str | None:
        # Which session `--continue` or a title leads to, only the CLI knows.
        chosen: str | None = self.options[RUN].get("session_id") if RUN in self.options else new_uuid()
        return chosen

    def launch(self, setup: Setup, environ: Mapping[str, str]) -> Launch:
        simple = environ.get("CLAUDE_CODE_SIMPLE", "").strip().lower() in ("1", "true", "yes", "on")
        if simple and setup.permissions is Permissions.PLAN:
            raise UnsupportedError(_BARE_PLAN.format("CLAUDE_CODE_SIMPLE"))
        if self.options.get("hooks") and (simple or self.options.get("bare") or "--bare" in self.args):
            raise UnsupportedError("With `bare` or CLAUDE_CODE_SIMPLE, Claude Code calls no hooks. Leave out one.")
        run = self._run_for(setup)
        if run.get("allow_dangerously_skip_permissions"):
            _check_gate("allow_dangerously_skip_permissions")
        args: list[table.Argument] = [*run.get("global_args", ()), *_PROTOCOL]
        if RUN not in self.options:
            args.append("--include-partial-messages")
        if "permission_prompt_tool" not in run:
            args += "--permission-prompt-tool", "stdio"
        if setup.session_id and "session_id" not in run:
            args += "--resume" if setup.resume else "--session-id", setup.session_id
        if setup.permissions:
            args += "--permission-mode", table.MODE_FLAGS[setup.permissions]
        if setup.model not in (None, "default"):
            args += "--model", str(setup.model)
        if setup.max_turns:
            args += "--max-turns", str(setup.max_turns)
        env = {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": None if setup.background else "1"}
        if setup.background:
            env["CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS"] = "1"
        args += table.render(self._options_for(setup) | run)
        return Launch(args, {name: value for name, value in env.items() if name not in self.env})

    def payload(self, setup: Setup, prompt: Prompt) -> dict[str, Any]:
        return user_frame(prompt)

    def adapter(self, setup: Setup, environ: Mapping[str, str]) -> Adapter:
        from activecli._providers.claude.adapter import ClaudeAdapter

        adapter = ClaudeAdapter(setup, environ, self._run_for(setup))
        adapter.hooks, adapter.agent = self.options.get("hooks", {}), self.options.get("agent")
        return adapter

    def _run_for(self, setup: Setup) -> dict[str, Any]:
        run = dict(self.options.get(RUN, ()))
        if setup.resume:
            run = {name: value for name, value in run.items() if name not in table.OPENING}
            if run.get("worktree") is True:  # The CLI goes back to the session's worktree, unless told to make another.
                del run["worktree"]
                run.pop("tmux", None)
        return run

    def _options_for(self, setup: Setup) -> dict[str, Any]:
        """The provider's options, with what the command adds to them."""
        options = table.expand(self.options)
        if setup.instructions:
            parts = options.get("append_system_prompt"), setup.instructions
            options["append_system_prompt"] = "\n\n".join(filter(None, parts))
        resumed = setup.resume or not table.ORIGINS.isdisjoint(options.get(RUN, ()))
        if resumed and not _SYSTEM_PROMPTS.isdisjoint(options):
            # Otherwise a resumed session keeps the system prompt of its first launch, and ignores this one.
            options.setdefault("system_prompt_snapshot", False)
        if setup.mcp_servers:
            options["mcp_config"] = (*options.get("mcp_config", ()), {"mcpServers": setup.mcp_servers})
        if setup.tools:
            options["allowed_tools"] = (*options.get("allowed_tools", ()), f"mcp__{TOOL_SERVER}")
        if setup.trust_project is False:
            options.setdefault("setting_sources", ("user",))
        return options


def new_uuid() -> str:
    """A version 4 UUID, without the import time of the `uuid` module."""
    digits = os.urandom(16).hex()
    variant = "89ab"[int(digits[16], 16) & 3]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"


def user_frame(prompt: Prompt) -> Json:
    text = prompt.text_with_missed()
    content: str | list[Json] = text
    if prompt.attachments:
        content = [{"type": "text", "text": text}] if text.strip() else []
        content += map(_content_block, prompt.attachments)
    return {"type": "user", "message": {"role": "user", "content": content}}


def _content_block(attachment: Attachment) -> Json:
    if attachment.media_type.startswith("text/"):
        text = attachment.data.decode("utf-8", "replace")
        return {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": text}}
    data = b2a_base64(attachment.data, newline=False).decode("ascii")
    kind = "image" if attachment.media_type.startswith("image/") else "document"
    return {"type": kind, "source": {"type": "base64", "media_type": attachment.media_type, "data": data}}
