"""The seventh layer of OpenCode's adapter: a process that is started ahead of its conversation.

`session/new` stores a session at once, which would stay in the user's history if no prompt came. So it waits for the
first use, and meanwhile OpenCode is asked for what it otherwise loads at that request and at the first prompt.
"""

from __future__ import annotations

from functools import partial

from activecli._providers.acp.opencode.branching import BranchLayer
from activecli.adapter import Json, as_objects, as_text

_LOADED_LATE = "/command", "/skill", "/experimental/tool", "/api/reference"


class WarmLayer(BranchLayer):
    def open_session(self, method: str, params: Json) -> None:
        if not (self.setup.ahead and self.server and method == "session/new"):
            return super().open_session(method, params)
        for server in as_objects(params.get("mcpServers")):
            body = {"name": server["name"], "config": _mcp_settings(server)}
            self.steps.append(partial(self.fetch, "/mcp", self._next, method="POST", body=body))
        query = {"provider": "", "model": "", "location[directory]": self.setup.working_dir}
        self.steps += (partial(self.fetch, path, self._next, query=query) for path in _LOADED_LATE)
        # The servers belong to the process, whichever session adds them.
        return self.open_at_first_use(params | {"mcpServers": []})

    def _next(self, _: object) -> None:
        self.next_step()


def _mcp_settings(server: Json) -> Json:
    """What OpenCode makes of a server in `session/new`."""
    pairs = {
        as_text(each.get("name")): each.get("value") for each in as_objects(server.get("headers") or server.get("env"))
    }
    if "type" in server:
        return {"type": "remote", "url": server["url"], "headers": pairs}
    return {"type": "local", "command": [server["command"], *server["args"]], "environment": pairs}
