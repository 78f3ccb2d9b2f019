"""How Claude Code is launched, and what a message to it looks like."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Unpack

from activecli import _checks
from activecli._files import StrPath
from activecli._providers.claude import credentials, hooks
from activecli._providers.claude import options as table
from activecli._providers.claude.footprint import FOOTPRINT
from activecli.adapter import TOOL_SERVER, Adapter, Json, Launch, Prompt, SessionStore, Setup, StoreAccess
from activecli.errors import ResumeError, UnsupportedError
from activecli.permissions import Permissions, _check_gate
from activecli.provider import Binary, Capabilities, LaunchOptions, Provider

RUN = "_run"
"""The option under which a query or a session gives its own copy of the provider its checked `RunOptions`,
and the client's `global_args`."""

_PROTOCOL = "-p", "--output-format", "stream-json", "--input-format", "stream-json", "--verbose"
_SYSTEM_PROMPTS = {"system_prompt", "system_prompt_file", "append_system_prompt", "append_system_prompt_file"}
_CHECKS: dict[str, _checks.Check] = {
    **{name: flag.check for name, flag in table.FLAGS.items()},
    "hooks": hooks.checked,
    "subscription_only": _checks.boolean,
    "todos": _checks.boolean,
    RUN: lambda _, checked: checked,
}
_BACKGROUND = {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": None, "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1"}
# The first alone leaves workflows and scheduled prompts, which go on after the turn too.
_FOREGROUND = {f"CLAUDE_CODE_DISABLE_{what}": "1" for what in ("BACKGROUND_TASKS", "WORKFLOWS", "CRON")}

_TODOS = {"CLAUDE_CODE_ENABLE_TODO_TOOLS": "1", "CLAUDE_CODE_ENABLE_TASKS": "false"}


class ClaudeOptions(LaunchOptions, table.Options, total=False):
    """The keyword arguments of `Claude`."""

    hooks: hooks.Hooks
    """Python callbacks for the CLI's hook events, by the event's name."""
    subscription_only: bool
    """Keep inherited API keys from the CLI, and raise `AuthError` before the prompt if it is on no subscription."""
    todos: bool
    """Give the model a tool for a to-do list, which most models lack."""


class Claude(Provider):
    """Anthropic's Claude Code. Its own options are named after the flags that `claude --help` describes."""

    name = "claude"
    executable = "claude"
    footprint = FOOTPRINT
    install_hint = "npm install -g @anthropic-ai/claude-code"
    oldest = table.OLDEST
    attachment_limit = 22 << 20  # A request can have 32 MB, and base64 adds a third.
    capabilities = Capabilities(
        modes=frozenset(table.MODE_FLAGS),
        model=True,
        instructions=True,
        images=True,
        pdfs=True,
        mcp_servers=True,
        trust_project=True,
        allow=True,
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
        tool_output=True,
        context=True,
        quota=True,
        todos=True,
        subagents=True,
        forms=True,
        compact=True,
        compact_instructions=True,
        slash_commands=True,
        mcp_status=True,
        native_fork=True,
        native_rewind=True,
        sessions=True,
    )
    _option_checks = _CHECKS
    _install_folders = (".claude/local",)
    # With these, the CLI takes itself for a part of the agent session that started this program.
    _not_inherited = "CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT"

    def __init__(self, binary: Binary | None = None, **options: Unpack[ClaudeOptions]) -> None:
        """Record the settings. Nothing runs yet.

        Args:
            binary: The program to run, as a path or a list of arguments. By default it is searched for.
            **options: The launch settings, and the CLI's own options.
        """
        super().__init__(binary, **options)
        table.check_together(self.options)
        if self.options.get("subscription_only"):
            if self.options.get("bare"):
                raise ValueError("give bare or subscription_only, not both: with bare, Claude Code reads no login")
            vars(self)["_not_inherited"] = (*self._not_inherited, *credentials.OUTRANK_SUBSCRIPTION)

    @property
    def toolkit(self) -> object:
        from activecli._providers.claude.subcommands.toolkit import ClaudeToolkit

        return ClaudeToolkit()

    def check_setup(self, setup: Setup) -> None:
        if setup.resume:
            _checks.word("resume", setup.session_id)
        if setup.instructions and "append_system_prompt_file" in self.options:
            raise UnsupportedError(
                "Claude Code appends only one file to its system prompt, so instructions cannot go with "
                "append_system_prompt_file. Pass the file's text as append_system_prompt."
            )
        if self.options.get("bare") or "--bare" in self.args:
            self._check_without_hooks(setup, "`bare`")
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
        from uuid import uuid4

        # Which session `--continue` or a title leads to, only the CLI knows.
        chosen: str | None = self.options[RUN].get("session_id") if RUN in self.options else str(uuid4())
        return chosen

    def launch(self, setup: Setup, environ: Mapping[str, str]) -> Launch:
        from activecli._providers.claude.trust import Loading, Project, is_set

        if is_set(environ, "CLAUDE_CODE_SIMPLE"):
            self._check_without_hooks(setup, "CLAUDE_CODE_SIMPLE")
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
        if fork := setup.fork:
            args += f"--resume={fork.session_id}", "--fork-session", f"--resume-session-at={fork.anchor}"
        if setup.permissions:
            args += "--permission-mode", table.MODE_FLAGS[setup.permissions]
        if setup.model not in (None, "default"):
            args += "--model", str(setup.model)
        if setup.max_turns:
            args += "--max-turns", str(setup.max_turns)
        env: dict[str, str | None] = dict(_BACKGROUND if setup.background else _FOREGROUND)
        if self.options.get("todos"):
            env |= _TODOS
        if self.options.get("hermetic") == "full":  # The notes that it keeps for itself are no setting source.
            env["CLAUDE_CODE_DISABLE_AUTO_MEMORY"] = "1"
        options, raw = self._options_for(setup) | run, (*run.get("global_args", ()), *self.args)
        resumes = setup.resume or fork is not None or not table.ORIGINS.isdisjoint(run)
        project = Project(setup, environ)
        loading = Loading(project, options, environ, raw, resumes)
        bare = options.get("bare") or "--bare" in raw or is_set(environ, "CLAUDE_CODE_SIMPLE")
        loading.findings.calls_hooks = not bare
        loading.overhear_hooks()
        if not bare and "ANTHROPIC_API_KEY" not in self.env and project.config.passes_over_key():
            loading.pass_over_key()
        own_prompt = setup.instructions is not None or not _SYSTEM_PROMPTS.isdisjoint(options)
        if fork or (resumes and own_prompt) or (setup.resume and _is_fork(setup, project.config.folder)):
            # Otherwise a resumed session keeps the system prompt of its first launch, or a fork that of its parent.
            options.setdefault("system_prompt_snapshot", False)
        has_stored = None
        if setup.rewind_to or setup.sought:
            from activecli._providers.claude.home import rewinding

            has_stored = rewinding.holds_mark(setup, project.config.folder)
            try:
                target = rewinding.first_to_drop(setup, project.config.folder) if setup.rewind_to else None
            except ResumeError as error:
                target, loading.findings.error = None, loading.findings.error or error
            if target:  # The CLI goes back only for a caller who has seen the last message, so this is made the last.
                loading.findings.first_to_drop = target
                args.append(f"--resume-session-at={target}")
        return Launch(
            [*args, *table.render(options)],
            {name: value for name, value in (env | loading.env).items() if name not in self.env},
            left_out=tuple(loading.left_out),
            notices=tuple(loading.notices),
            findings=loading.findings,
            own_mode=loading.own_mode,
            has_stored=has_stored,
        )

    def payload(self, setup: Setup, prompt: Prompt) -> dict[str, Any]:
        from activecli._providers.claude.frames import user_frame

        return user_frame(prompt)

    def adapter(self, setup: Setup, environ: Mapping[str, str]) -> Adapter:
        from activecli._providers.claude.adapter import ClaudeAdapter

        return ClaudeAdapter(setup, environ, self.options, self._run_for(setup))

    def session_store(self, access: StoreAccess) -> SessionStore:
        from activecli._providers.claude.home.store import ClaudeStore

        return ClaudeStore(access)

    def _check_without_hooks(self, setup: Setup, cause: str) -> None:
        if setup.permissions is Permissions.PLAN:
            raise UnsupportedError(
                f"With {cause}, Claude Code skips the hook that keeps the plan mode read-only. "
                f"Leave out {cause}, or use another mode."
            )
        if setup.allow:
            raise UnsupportedError(f"With {cause}, Claude Code skips the hook that applies allow. Use allowed_tools.")
        if self.options.get("hooks"):
            raise UnsupportedError(f"With {cause}, Claude Code calls no hooks. Leave out one of the two.")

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
        if setup.mcp_servers:
            options["mcp_config"] = (*options.get("mcp_config", ()), {"mcpServers": setup.mcp_servers})
        if setup.tools:
            options["allowed_tools"] = (*options.get("allowed_tools", ()), f"mcp__{TOOL_SERVER}")
        return options


def _is_fork(setup: Setup, root: StrPath) -> bool:
    from activecli._providers.claude.home.forks import is_fork

    return is_fork(setup, root)
