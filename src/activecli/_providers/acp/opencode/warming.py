"""The seventh layer of OpenCode's adapter: a process that is started ahead of its conversation.

`session/new` stores a session at once, which would stay in the user's history if no prompt came. So it waits for the
first use, and meanwhile OpenCode is asked for what it otherwise loads at that request and at the first prompt.
"""

from __future__ import annotations

from functools import partial

from activecli._providers.acp.opencode.branching import BranchLayer
from activecli._providers.acp.profile import AcpProfile
from activecli.adapter import Json, Setup, as_objects, as_text

_LOADED_LATE = "/command", "/skill", "/experimental/tool", "/api/reference"


class WarmLayer(BranchLayer):
    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup, profile)
        self._unopened: Json | None = None  # The parameters of the `session/new` that waits.

    def open_session(self, method: str, params: Json) -> None:
        if not (self.setup.ahead and self.server and method == "session/new"):
            return super().open_session(method, params)
        self._unopened = params | {"mcpServers": []}  # They belong to the process, whichever session adds them.
        for server in as_objects(params.get("mcpServers")):
            body = {"name": server["name"], "config": _mcp_settings(server)}
            self.steps.append(partial(self.fetch, "/mcp", self._next, method="POST", body=body))
        query = {"provider": "", "model": "", "location[directory]": self.setup.working_dir}
        self.steps += (partial(self.fetch, path, self._next, query=query) for path in _LOADED_LATE)
        return self.next_step()

    def _next(self, _: object) -> None:
        self.next_step()

    def configure(self, setup: Setup) -> bool:
        if self._unopened is None or self.needs_restart(setup):
            return super().configure(setup)
        params, self._unopened, self.setup, self.ready = self._unopened, None, setup, False
        super().open_session("session/new", params)
        return True


def _mcp_settings(server: Json) -> Json:
    """What OpenCode makes of a server in `session/new`."""
    pairs = {
        as_text(each.get("name")): each.get("value") for each in as_objects(server.get("headers") or server.get("env"))
    }
    if "type" in server:
        return {"type": "remote", "url": server["url"], "headers": pairs}
    return {"type": "local", "command": [server["command"], *server["args"]], "environment": pairs}
