"""The second layer of the adapter: whether a command that Codex asks about would leave the sandbox.

Codex's request looks the same either way. Only the model's own call says, in `sandbox_permissions`. A new thread can
report those calls; for a resumed one they are looked up in its file. A call that is not found counts as leaving.
"""

from __future__ import annotations

from binascii import a2b_base64
from collections.abc import Callable
from functools import partial

from activecli import _wire
from activecli._providers.codex.content import ContentLayer
from activecli._providers.jsonrpc import Reply
from activecli.adapter import Alarm, Json, Line, Setup, as_object, as_text

DIRECT_TOOLS = {"features": {"code_mode": {"direct_only_tool_namespaces": ["functions"]}}}
"""Most models call their tools from scripts, and Codex reports the arguments of such a call nowhere."""

_WAITS = 0.05, 0.2, 1.0  # Seconds before each further look into a thread's file, which Codex writes in the background.


def _stays(call: Json) -> bool:
    arguments = _wire.loads(as_text(call.get("arguments")).encode())
    return isinstance(arguments, dict) and arguments.get("sandbox_permissions") in (None, "use_default")


class EscalationLayer(ContentLayer):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.reads_rollouts = False
        self._staying: set[tuple[str, str]] = set()  # The open calls that did not ask to leave.

    def on_raw_item(self, thread: str, params: Json, line: Line) -> None:
        item = as_object(params.get("item"))
        key = thread, as_text(item.get("call_id"))
        if item.get("type") == "function_call" and _stays(item):
            self._staying.add(key)
        else:
            self._staying.discard(key)

    def may_leave(self, thread: str, call_id: str, then: Callable[[bool], object]) -> None:
        def on_thread(reply: Reply) -> None:
            look(as_text(as_object(reply.result.get("thread")).get("path")), _WAITS)

        def look(path: str, waits: tuple[float, ...]) -> None:
            self.request("fs/readFile", {"path": path}, partial(on_file, path, waits))

        def on_file(path: str, waits: tuple[float, ...], reply: Reply) -> None:
            call = _find_call(a2b_base64(as_text(reply.result.get("dataBase64"))), call_id)
            if call is None and waits and not reply.error:
                self.output.append(Alarm(waits[0], partial(look, path, waits[1:])))
            else:
                then(call is None or not _stays(call))

        if self.reads_rollouts and call_id and not call_id.startswith("exec-"):  # That one came from a script.
            self.request("thread/read", {"threadId": thread}, on_thread)
        else:
            then((thread, call_id) not in self._staying)


def _find_call(rollout: bytes, call_id: str) -> Json | None:
    """The latest call with this id in a thread's file, unless it has had its result and so is an earlier one."""
    wanted, end = _wire.dumps(call_id), len(rollout)
    while (at := rollout.rfind(wanted, 0, end)) >= 0:
        end = rollout.rfind(b"\n", 0, at) + 1
        record = as_object(_wire.loads(rollout[end : rollout.find(b"\n", at)]))
        item = as_object(record.get("payload"))
        if record.get("type") == "response_item" and item.get("call_id") == call_id:
            return item if item.get("type") == "function_call" else None
    return None
