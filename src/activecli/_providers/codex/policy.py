"""How a mode and the limits that others have set come together: what Codex is told, and what the adapter grants."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from activecli._providers.codex import modes
from activecli._providers.codex.limits import Limits
from activecli._providers.codex.sandbox import READ_ONLY, WORKSPACE, Sandbox
from activecli.adapter import Json, Setup
from activecli.permissions import Permissions


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    params: Json = {}
    """For `turn/start`. If empty, the user's own settings decide."""
    profiles: Json = {}
    """The permission profile that `params` names, which the thread must have been opened with."""
    sandbox: Sandbox | None = None
    """The sandbox that a request must say that it leaves."""
    watches: bool = False
    """Whether requests to stay in that sandbox come too, and have to be told from those to leave it."""
    grants_reading: bool = False
    grants_edits: bool = False
    grants_confined: bool = False
    """Whether Codex asks only so that a project's rules can be applied, and would else run what stays inside."""
    never_asks: bool = False
    """Whether the user's `approval_policy` is `never`, so that nobody is asked."""

    @property
    def asks_always(self) -> bool:
        """Whether Codex is told to ask about each command and patch."""
        return self.params.get("approvalPolicy") == "untrusted"


def policy(setup: Setup, limits: Limits) -> Policy:
    """Raises `ValueError`, with the reason, if a limit cannot be kept in this mode."""
    mode, own = setup.permissions, limits.narrowed(limits.own)
    if mode is None:
        return _without_a_mode(setup, limits)
    if mode is Permissions.PLAN and own:
        return _asking("read", own.read_only())
    if modes.POLICIES[mode]["approvalPolicy"] == "untrusted":
        asking = _asking("held", own) if own else Policy(params=modes.stock(setup), grants_reading=True)
        return replace(asking, grants_edits=mode is Permissions.AUTO_EDIT)
    name, sandbox = "own", own
    if mode is Permissions.AUTO:
        name, sandbox = "auto", limits.narrowed(limits.own or Sandbox(WORKSPACE))
    if limits.project_rules.restrictions:
        return replace(_asking(f"{name}-held", sandbox), grants_edits=True, grants_confined=True)
    if sandbox and limits.confines:
        # Codex's reviewer may let a command out of a sandbox only if the user has given it that task.
        reviewer = limits.config.get("approvals_reviewer") if mode is Permissions.AUTO else None
        return _confined(name, sandbox, "on-request", reviewer)
    return Policy(params=modes.stock(setup), sandbox=sandbox)


def inherited(limits: Limits) -> Json:
    """The user's own settings. Left alone, a resumed thread has those of its last turn, even full access."""
    params = {
        "approvalPolicy": _approval(limits),
        "approvalsReviewer": limits.config.get("approvals_reviewer") or "user",
    }
    key, name = limits.choice or ("sandbox_mode", "workspace-write" if limits.level == "trusted" else "read-only")
    return {**params, "permissions" if key == "default_permissions" else "sandbox": name}


def _without_a_mode(setup: Setup, limits: Limits) -> Policy:
    approval, project, trusted = _approval(limits), limits.project_approval, limits.level == "trusted"
    never = "never" in (approval, project)
    has_own_policy = trusted and approval != "on-request"  # That is the default, whether or not it is written out.
    if setup.allow and not limits.choice and not has_own_policy:
        # Codex's stock sandbox would keep an allowed command from writing, and never ask about it.
        return replace(_asking("held", limits.narrowed(limits.own)), grants_edits=trusted, never_asks=never)
    base = limits.own
    if not limits.choice and not (limits.level and base):
        base = Sandbox(WORKSPACE if limits.level else READ_ONLY)
    sandbox = limits.narrowed(base)
    if "untrusted" in (approval, project):
        if not (limits.confines or project or limits.project_rules.restrictions):
            return Policy()
        return replace(_asking("default-held", sandbox), never_asks=never)
    if limits.project_rules.restrictions:
        return replace(_asking("default-held", sandbox), grants_edits=True, grants_confined=True, never_asks=never)
    if (project and approval == "on-request") or project == "never":
        approval = project
    elif not limits.is_narrowed:
        return Policy(sandbox=sandbox)
    if sandbox is None:
        return Policy(params={"approvalPolicy": approval})
    return _confined("default", sandbox, approval, limits.config.get("approvals_reviewer"))


def _approval(limits: Limits) -> object:
    return limits.config.get("approval_policy") or ("untrusted" if limits.level == "untrusted" else "on-request")


def _asking(name: str, sandbox: Sandbox | None) -> Policy:
    """Codex asks about each command and patch."""
    if sandbox is None:
        return Policy(params=modes.ASKING, grants_reading=True)
    return replace(_confined(name, sandbox, "untrusted", None), watches=True, grants_reading=True)


def _confined(name: str, sandbox: Sandbox, approval: object, reviewer: object) -> Policy:
    name, held = f"activecli-{name}", approval == "untrusted"
    profiles = {name: sandbox.profile(held=held)}
    if not held and sandbox.extends and sandbox == Sandbox(sandbox.extends):
        name, profiles = sandbox.extends, {}  # Managed requirements may allow no profile but those that they list.
    params = {"approvalPolicy": approval, "approvalsReviewer": reviewer or "user", "permissions": name}
    return Policy(params=params, profiles=profiles, sandbox=sandbox)
