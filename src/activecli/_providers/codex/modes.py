"""What each mode asks of Codex, and which of its requests a mode grants without troubling the user.

Codex reports nothing of a call that its sandbox or its `never` policy blocks. So the modes that limit the agent use
`untrusted`, under which it asks about every command and patch, and the answer is decided here or by the engine.
"""

from __future__ import annotations

from activecli.adapter import Json
from activecli.permissions import Permissions

_PLAN_PROFILE = "activecli-plan"
PLAN_ARGS = (
    *("-c", f'permissions.{_PLAN_PROFILE}.filesystem={{":root"="read","/.activecli-plan"="deny"}}'),
    *("-c", f'default_permissions="{_PLAN_PROFILE}"'),
)
"""A user's allow rule runs its command unasked and outside the sandbox, unless the sandbox hides some path."""


def _policy(approval: str, sandbox: str, reviewer: str = "user") -> Json:
    return {"approvalPolicy": approval, "approvalsReviewer": reviewer, "sandboxPolicy": {"type": sandbox}}


POLICIES: dict[Permissions, Json] = {
    Permissions.PLAN: {"approvalPolicy": "untrusted", "approvalsReviewer": "user", "permissions": _PLAN_PROFILE},
    Permissions.DONT_ASK: _policy("untrusted", "readOnly"),
    # With a sandbox, an approved command runs inside it first, and again outside only if Codex sees it fail there.
    Permissions.ASK_BEFORE_EDIT: _policy("untrusted", "dangerFullAccess"),
    Permissions.AUTO_EDIT: _policy("untrusted", "dangerFullAccess"),
    Permissions.AUTO: _policy("on-request", "workspaceWrite", "auto_review"),
    Permissions.BYPASS: _policy("on-request", "dangerFullAccess"),  # `never` would refuse `rm -rf`.
}
