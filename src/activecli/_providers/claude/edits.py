"""The layer of the adapter that gives each edit its diff.

The file is read while the CLI waits for a hook: earlier calls have run by then, and this one has not. The CLI calls no
hook for a file that a deny rule covers, so such a file is never read. An edit's event waits for its diff, and the
agent's later calls wait behind it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from activecli._providers.claude import frames
from activecli._providers.claude.callbacks import hook_entry
from activecli._providers.claude.spending import SpendingLayer
from activecli.adapter import Invoke, Json, Setup, as_object, as_text
from activecli.events import PermissionRequestEvent, ToolCallEvent, ToolResultEvent

_HOOK = "activecli-diff"
_TOOLS = "|".join(name for name, kind in frames.TOOL_KINDS.items() if kind == "edit")


class EditLayer(SpendingLayer):
    def __init__(self, setup: Setup, environ: Mapping[str, str], options: Mapping[str, Any], *, fresh: bool) -> None:
        super().__init__(setup, environ, options, fresh=fresh)
        self._waiting: dict[str | None, dict[str, ToolCallEvent]] = {}  # By agent and id, in the model's order.
        self._diffs: dict[str, tuple[Json, str | None]] = {}  # By call, with the input that each was made from.

    def own_hooks(self) -> dict[str, list[Json]]:
        hooks = super().own_hooks()
        hooks["PreToolUse"].append(hook_entry(_HOOK, _TOOLS))
        return hooks

    def on_own_hook(self, request_id: str, hook: object, call: Json) -> bool:
        if hook != _HOOK:
            return super().on_own_hook(request_id, hook, call)
        names = as_text(call.get("tool_use_id")), as_text(call.get("tool_name")), as_text(call.get("cwd"))
        self._read(*names, as_object(call.get("tool_input")), partial(self.respond, request_id, {}))
        return True

    def put_call(self, call: ToolCallEvent) -> None:
        self._waiting.setdefault(call.agent_id, {})[call.id] = call
        self._put_out(call.agent_id)

    def put_request(self, request: PermissionRequestEvent) -> None:
        known = self._diffs.get(request.id)
        if request.kind == "edit" and (known is None or known[0] != request.input):  # A hook may have changed it.
            self._read(request.id, request.name, "", request.input, partial(self.put_request, request))
            return
        request.diff = known[1] if known else None
        self._put_out(request.agent_id, request.id)
        super().put_request(request)

    def put_result(self, result: ToolResultEvent, frame: Json) -> None:
        call = self._waiting.get(result.agent_id, {}).get(result.id)
        if call and call.kind == "edit" and not result.is_error:  # No hook was called, as with `bare`.
            from activecli._providers.claude.edit_tools import diff_from_result

            told = as_object(frame.get("tool_use_result"))
            call.diff = diff_from_result(self.setup.working_dir, call.name, call.input, told)
        self._put_out(result.agent_id, result.id)
        self._diffs.pop(result.id, None)
        super().put_result(result, frame)

    def release_calls(self, agent: str | None) -> None:
        """The agent's calls that still wait will not run."""
        if waiting := self._waiting.get(agent):
            self._put_out(agent, next(reversed(waiting)))

    def note_boundary(self, event: Json, agent: str | None) -> None:
        if event["type"] == "message_start":
            self.release_calls(agent)
        super().note_boundary(event, agent)

    def hang_up(self) -> None:
        for agent in list(self._waiting):
            self.release_calls(agent)
        super().hang_up()

    def _read(self, call: str, tool: str, cwd: str, arguments: Json, then: Callable[[], None]) -> None:
        machine, working_dir = self.setup.machine, self.setup.working_dir

        def read() -> str | None:
            from activecli._providers.claude.edit_tools import diff_from_disk

            return diff_from_disk(machine, working_dir, cwd, tool, arguments)

        def on_read(diff: object, error: BaseException | None) -> None:
            self._diffs[call] = arguments, diff if isinstance(diff, str) else None
            for agent in list(self._waiting):
                self._put_out(agent, call)
            then()

        self.output.append(Invoke(self.new_id(), read, on_read, own=True))

    def _put_out(self, agent: str | None, through: str = "") -> None:
        """Put out the agent's calls up to the one named, and those after it that need not wait."""
        waiting = self._waiting.pop(agent, {})
        for call in list(waiting.values()):
            if call.id in self._diffs:
                call.diff = self._diffs[call.id][1]
            elif call.kind == "edit" and through not in waiting:
                self._waiting[agent] = waiting
                return
            super().put_call(waiting.pop(call.id))
