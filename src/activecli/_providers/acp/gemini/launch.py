"""Decides a project's trust, and from it and the user's settings, the flags and variables of a Gemini CLI process."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from activecli import _wire
from activecli._providers.acp.gemini import policy, settings
from activecli._providers.acp.gemini.rules import Rules
from activecli._providers.acp.gemini.settings import RECORD_VARIABLE, TRUST_VARIABLE, Settings
from activecli._providers.acp.gemini.untrusted import Untrusted, wants_sandbox
from activecli.adapter import TOOL_SERVER, Launch, LeftOut, PrivateFile, Setup
from activecli.errors import AuthError, UnsupportedError
from activecli.permissions import Permissions

_Variables = dict[str, str | PrivateFile | None]

_LOGIN_VARIABLES = {"GOOGLE_GENAI_USE_GCA": "oauth-personal", "GOOGLE_GENAI_USE_VERTEXAI": "vertex-ai"}


class Findings(NamedTuple):
    """What the adapter has to know of the files."""

    rules: Sequence[Rules] = ()
    """The user's, and an untrusted project's."""
    notes: str = ""
    """The project's notes, if the CLI does not load them."""
    holds_plan: bool = True
    sandboxed: bool = False


def for_session(setup: Setup, environ: Mapping[str, str], args: Sequence[str]) -> Launch:
    own = Settings(setup.machine, setup.working_dir, environ, args)
    said, env = _decide_trust(own, setup.trust_project)
    project = None if said else Untrusted(own)
    if project is None:
        own.add_project()
    _check_sandbox(own, setup)
    _check_account(own)
    _check_tools(own, setup)
    theirs = policy.read_policy(own)
    holds_plan = not theirs.loosens_plan()
    if setup.permissions is Permissions.PLAN and not holds_plan:
        folder = settings.system_folder(setup.machine) / "policies"
        raise UnsupportedError(
            f"A system-wide policy in {folder} allows Gemini CLI to act in its plan mode, "
            "and nothing outranks that. Have the rule limited to the other modes, or use another provider."
        )
    notices = []
    left_out: tuple[LeftOut, ...] = ()
    rules, notes, lent = Rules(), "", False
    if project is not None:
        left_out, rules = tuple(project.left_out()), project.rules()
        if lent := bool(setup.tools or setup.mcp_servers):
            _check_lending(own, project)
            env = {TRUST_VARIABLE: None, RECORD_VARIABLE: _record_of(own)}
        else:
            notes = project.notes()
            env |= _shut_out(project) if left_out else {}
        notices += project.notices
    flags = policy.arguments(theirs, rules, setup, git=lent)
    if left_out:
        # Old versions trust any folder when they have no terminal, and would run its code before they name their
        # version. Those do not know this flag, and stop at it.
        flags.insert(0, "--no-skip-trust")
    sandboxed = bool(own.get("security.toolSandboxing"))
    findings = Findings((theirs.rules, rules), notes, holds_plan, sandboxed)
    env["NODE_OPTIONS"] = _with_observer(environ.get("NODE_OPTIONS", ""), setup)
    return Launch(["--acp", *flags], env, left_out, tuple(notices), findings)


def for_subcommand(launch: Launch, setup: Setup, environ: Mapping[str, str], args: Sequence[str]) -> Launch:
    words = [*args, *(arg for arg in launch.args if isinstance(arg, str))]
    own = Settings(setup.machine, setup.working_dir, environ, words)
    said, env = _decide_trust(own, setup.trust_project)
    if said:
        return Launch(launch.args, {**launch.env, **env})
    project = Untrusted(own)
    left_out = tuple(project.left_out())
    return Launch(launch.args, {**launch.env, **env, **(_shut_out(project) if left_out else {})}, left_out)


def _with_observer(options: str, setup: Setup) -> str:
    """The user's own options for Node, and the one that loads `observer.cjs`. That script takes it out again."""
    script = setup.machine.shipped(os.path.join(os.path.dirname(__file__), "observer.cjs"))
    path = script.replace("\\", "\\\\").replace('"', '\\"')
    return f'{options} --require "{path}"'.lstrip()


def _check_tools(own: Settings, setup: Setup) -> None:
    """Raise if the CLI would go without the Python tools."""
    allowed = settings.flag_values(own.args, "--allowed-mcp-server-names") or settings.texts(own.get("mcp.allowed"))
    if setup.tools and allowed and TOOL_SERVER not in allowed:
        raise UnsupportedError(
            f"Gemini CLI's mcp.allowed setting would keep it from the Python tools. Add {TOOL_SERVER!r} to that list."
        )


def _decide_trust(own: Settings, given: bool | None) -> tuple[bool | None, _Variables]:
    """Whether the project is trusted, and the variables that make the CLI agree."""
    if given and own.restricted:
        raise UnsupportedError("trust_project=True cannot go with GEMINI_RESTRICTED_MODE=true. Leave out one of them.")
    if given is False and "--skip-trust" in own.args:
        raise UnsupportedError("trust_project=False cannot go with --skip-trust. Leave out one of them.")
    if given is not None:
        return given, {TRUST_VARIABLE: str(given).lower()}
    said, concluded = own.trust()
    return said, {} if bool(said) == bool(concluded) else {TRUST_VARIABLE: str(bool(said)).lower()}


def _shut_out(project: Untrusted) -> _Variables:
    """The variable also outranks the word of an editor that the CLI connects to."""
    return {TRUST_VARIABLE: "false", **dict.fromkeys(project.blanked(), "")}


def _check_lending(own: Settings, project: Untrusted) -> None:
    """The CLI starts MCP servers only in a folder that it trusts. It may be told to, if that loads nothing else."""
    if own.trust()[0] is False:
        why = "you have told it to distrust this one"
    elif found := project.would_load():
        why = f"trust would also load {found}"
    else:
        return
    raise UnsupportedError(
        f"Gemini CLI runs mcp_servers and tools only in a folder that it trusts, and {why}. "
        f"If you trust {own.folder}, pass trust_project=True. If not, leave them out."
    )


def _record_of(own: Settings) -> PrivateFile:
    """Unlike the variable, a record of one folder gives no trust to a CLI that a command starts elsewhere."""
    return PrivateFile("trustedFolders.json", _wire.dumps({str(own.folder): "TRUST_FOLDER"}))


def _check_account(own: Settings) -> None:
    """Over ACP the CLI skips two steps by which it chooses an account in a terminal, and would use an API key."""
    selected = own.get("security.auth.selectedType")
    used = selected or ("gateway" if own.environ.get("GOOGLE_GEMINI_BASE_URL") else "gemini-api-key")
    asked_for = [(method, name) for name, method in _LOGIN_VARIABLES.items() if own.environ.get(name) == "true"]
    if enforced := own.get("security.auth.enforcedType"):
        method, source = enforced, "security.auth.enforcedType"
    elif asked_for and not selected:
        method, source = asked_for[0]
    else:
        return
    if method != used:
        raise AuthError(
            f"{source} asks for the login {method}, but over ACP Gemini CLI would use {used}.\n"
            f"  Run `gemini` once and choose that login, or set security.auth.selectedType to {method}.",
            kind="not-logged-in",
        )


def _check_sandbox(own: Settings, setup: Setup) -> None:
    flagged = "--sandbox" in own.args or "-s" in own.args
    wanted = flagged or own.environ.get("GEMINI_SANDBOX", "").strip() or own.get("tools.sandbox")
    if wants_sandbox(wanted) and not own.environ.get("SANDBOX"):  # That one says that this is the sandbox.
        raise UnsupportedError(
            "Gemini CLI is set to run in a sandbox (tools.sandbox, GEMINI_SANDBOX or --sandbox), and cannot speak ACP "
            "from there: it takes the protocol for a prompt, and waits for ever. Use its security.toolSandboxing "
            "setting, or go without by passing Gemini(env={'GEMINI_SANDBOX': 'false'})."
        )
    if setup.allow and own.get("security.toolSandboxing"):
        raise UnsupportedError(
            "allow cannot go with Gemini CLI's security.toolSandboxing: a request does not show whether the command "
            "would leave the sandbox. Allow the commands in a policy file of Gemini CLI's instead."
        )
