"""The layer of the adapter that shows what running commands print.

The CLI pushes no output, but gives the end of it for a task id. It names that id only if background work is on, and
then after three seconds. So the id is taken from the file that appears once the command has been let go ahead.

Only a command that began in the running turn is polled. `idle_timeout` rests while such a call is open, so an answer
to a poll cannot pass for a sign of life.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from activecli._providers.claude.callbacks import hook_entry
from activecli._providers.claude.edits import EditLayer
from activecli._providers.claude.task_output import Tail, TaskFolder
from activecli.adapter import Alarm, Answer, Invoke, Json, Setup, as_int, as_object, as_text
from activecli.events import PermissionRequestEvent, ToolCallEvent, ToolOutputEvent, ToolResultEvent

_HOOK = "activecli-output"
_SHELLS = "Bash", "PowerShell"
_INTERVAL = 0.2
_INTERVAL_AT_START, _LOOKS_AT_START = 0.02, 50


class _Run:
    """A call of a shell tool that has had no result."""

    def __init__(self) -> None:
        self.call: ToolCallEvent | None = None
        """A subagent's call can be told after its hook."""
        self.earlier: set[str] | None = None
        """The tasks that were there before it could start. `None` until then."""
        self.is_starting = False
        """Whether its file is about to appear."""
        self.request = ""
        """The id of its request for permission."""
        self.task = ""
        self.is_asked = False
        self.tail = Tail()


class CommandLayer(EditLayer):
    def __init__(self, setup: Setup, environ: Mapping[str, str], options: Mapping[str, Any], *, fresh: bool) -> None:
        super().__init__(setup, environ, options, fresh=fresh)
        self._folder = TaskFolder(setup.machine, environ)
        self._runs: dict[str, _Run] = {}
        self._ticking = False

    def own_hooks(self) -> dict[str, list[Json]]:
        hooks = super().own_hooks()
        hooks["PreToolUse"].append(hook_entry(_HOOK, "|".join(_SHELLS)))
        return hooks

    def on_own_hook(self, request_id: str, hook: object, call: Json) -> bool:
        if hook != _HOOK:
            return super().on_own_hook(request_id, hook, call)
        run = self._runs.setdefault(as_text(call.get("tool_use_id")), _Run())
        self._start(run, partial(self.respond, request_id, {}))
        return True

    def put_request(self, request: PermissionRequestEvent) -> None:
        if (run := self._runs.get(request.id)) and run.earlier is not None:
            run.request, run.earlier, run.is_starting = request.request_id, None, False
        super().put_request(request)

    def answer(self, request_id: str, answer: Answer) -> None:
        run = next((run for run in self._runs.values() if run.request == request_id), None)
        if run and answer.outcome == "approved":
            self._start(run, partial(super().answer, request_id, answer))
        else:
            super().answer(request_id, answer)

    def put_call(self, call: ToolCallEvent) -> None:
        if call.name in _SHELLS:
            self._runs.setdefault(call.id, _Run()).call = call
        super().put_call(call)

    def put_result(self, result: ToolResultEvent, frame: Json) -> None:
        self._runs.pop(result.id, None)
        super().put_result(result, frame)

    def note_task(self, frame: Json) -> None:
        """The CLI has named the task of a call."""
        if run := self._runs.get(as_text(frame.get("tool_use_id"))):
            run.task = as_text(frame.get("task_id"))
            self._keep_ticking()

    def stop_polling(self) -> None:
        """A turn begins or ends. A background subagent's command may go on, and its file stays its own."""
        for run in self._runs.values():
            run.call = None
        if not self.tasks:
            self._runs.clear()

    def _start(self, run: _Run, then: Callable[[], None], looks: int = _LOOKS_AT_START) -> None:
        """Let a command go ahead once the one before it has its file, or the two could not be told apart."""

        def decide(sizes: dict[str, int]) -> None:
            before = [other for other in self._runs.values() if other.is_starting and not other.task]
            if before and looks and self.is_watched():
                self.output.append(Alarm(_INTERVAL_AT_START, partial(self._start, run, then, looks - 1)))
                return
            for other in before:
                other.is_starting = False
            run.earlier, run.is_starting = set(sizes), True
            then()
            self._keep_ticking()

        self._survey(decide)

    def _survey(self, then: Callable[[dict[str, int]], None]) -> None:
        surveyed = set(self._runs)

        def on_sizes(found: object, error: BaseException | None) -> None:
            sizes = found if isinstance(found, dict) else {}
            if surveyed == self._runs.keys():  # Otherwise a file may be that of a command which has ended.
                self._match(sizes)
            then(sizes)

        self.output.append(Invoke(self.new_id(), partial(self._folder.sizes, self.session_id or ""), on_sizes, True))

    def _keep_ticking(self) -> None:
        if self._runs and not self._ticking:
            self._ticking = True
            self.output.append(Alarm(_INTERVAL, self._tick))

    def _tick(self) -> None:
        if self._runs and self.is_watched():
            self._survey(self._poll)
        else:
            self._ticking = False
            self._keep_ticking()

    def _poll(self, sizes: dict[str, int]) -> None:
        self._ticking = False
        for run in self._runs.values():
            if run.call and run.task and not run.is_asked and sizes.get(run.task) != run.tail.size:
                run.is_asked = True
                self.request("get_task_output", partial(self._on_output, run), task_id=run.task)
        self._keep_ticking()

    def _match(self, sizes: dict[str, int]) -> None:
        """Give each call the one new file that can be no other's."""
        free = sizes.keys() - {run.task for run in self._runs.values()}
        choices = {run: free - run.earlier for run in self._runs.values() if not run.task and run.earlier is not None}
        for run, tasks in choices.items():
            own = tasks.difference(*(theirs for other, theirs in choices.items() if other is not run))
            if len(own) == 1:
                run.task = own.pop()

    def _on_output(self, run: _Run, response: Json) -> None:
        told, call = as_object(response.get("response")), run.call
        size, run.is_asked = as_int(told.get("total_bytes")), False
        if size and call and call.id in self._runs:
            text = run.tail.increment(as_text(told.get("output")), size, told.get("truncated") is True)
            if text:
                self.output.append(ToolOutputEvent(id=call.id, text=text, agent_id=call.agent_id))
