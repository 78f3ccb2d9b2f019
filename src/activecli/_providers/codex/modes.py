"""What each mode asks of Codex when nobody has set a sandbox or a rule that it must keep.

Codex reports nothing of a call that its sandbox or its `never` policy blocks. So the modes that limit the agent use
`untrusted`, under which it asks about every command and patch, and the answer is decided by the adapter or the engine.
"""

from __future__ import annotations

from activecli.adapter import Json, Setup
from activecli.permissions import Permissions

PLAN_PROFILE = "activecli-plan"
PLAN_ARGS = (
    *("-c", f'permissions.{PLAN_PROFILE}.filesystem={{":root"="read","/.activecli-plan"="deny"}}'),
    *("-c", f'default_permissions="{PLAN_PROFILE}"'),
)
"""A user's allow rule runs its command unasked and outside the sandbox, unless the sandbox hides some path."""


def _policy(approval: str, sandbox: str, reviewer: str = "user") -> Json:
    return {"approvalPolicy": approval, "approvalsReviewer": reviewer, "sandboxPolicy": {"type": sandbox}}


# With a sandbox, an approved command runs inside it first, and again outside only if Codex sees it fail there.
ASKING = _policy("untrusted", "dangerFullAccess")

POLICIES: dict[Permissions, Json] = {
    Permissions.PLAN: {"approvalPolicy": "untrusted", "approvalsReviewer": "user", "permissions": PLAN_PROFILE},
    Permissions.DONT_ASK: _policy("untrusted", "readOnly"),
    Permissions.ASK_BEFORE_EDIT: ASKING,
    Permissions.AUTO_EDIT: ASKING,
    Permissions.AUTO: _policy("on-request", "workspaceWrite", "auto_review"),
    Permissions.BYPASS: _policy("on-request", "dangerFullAccess"),  # `never` would refuse `rm -rf`.
}


def stock(setup: Setup) -> Json:
    """The settings of a turn. What `allow=` covers has to be asked about, and must be able to write."""
    if setup.allow and setup.permissions in (None, Permissions.DONT_ASK):
        return ASKING
    return POLICIES[setup.permissions] if setup.permissions else {}
