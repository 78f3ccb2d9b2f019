"""The layer of the adapter that keeps the to-do list.

`TodoWrite` gives whole lists. The `Task` tools give only changes, to a list that outlives the process and that
subagents share, so that list is read from the CLI's files.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from activecli import _wire
from activecli._providers.claude.commands import CommandLayer
from activecli._providers.claude.config import config_folder
from activecli.adapter import Files, Invoke, Json, Setup, as_object, as_objects, as_text
from activecli.events import Todo, TodoEvent, TodoStatus, ToolCallEvent, ToolResultEvent

_TOOLS = "TodoWrite", "TaskCreate", "TaskUpdate", "TaskList"
_STATUSES: dict[str, TodoStatus] = {"in_progress": "in-progress", "completed": "done"}
_READING = "todos"


class TodoLayer(CommandLayer):
    def __init__(self, setup: Setup, environ: Mapping[str, str], options: Mapping[str, Any], *, fresh: bool) -> None:
        super().__init__(setup, environ, options, fresh=fresh)
        self._lists = os.path.join(config_folder(setup, environ), "tasks")
        self._list_id = environ.get("CLAUDE_CODE_TASK_LIST_ID")
        self._todo_calls: dict[str, ToolCallEvent] = {}
        self._unread = not fresh  # Whether the files may hold what has not been told.
        self._has_todos = False

    def put_call(self, call: ToolCallEvent) -> None:
        if call.name in _TOOLS and call.name not in self.setup.tools:
            self._todo_calls[call.id] = call
        super().put_call(call)

    def put_result(self, result: ToolResultEvent, frame: Json) -> None:
        super().put_result(result, frame)
        if (call := self._todo_calls.pop(result.id, None)) is None:
            return
        if call.name != "TodoWrite":
            self._unread |= not result.is_error
            self._has_todos |= not result.is_error
            self._read_todos()
        elif not result.is_error:
            listed = as_object(frame.get("tool_use_result")).get("newTodos", call.input.get("todos"))
            items = tuple(_todo(item, "content") for item in as_objects(listed))
            self._has_todos |= call.agent_id is None
            self.output.append(TodoEvent(items=items, agent_id=call.agent_id, _line=result._line))

    def recall_todos(self, init: Json) -> None:
        """A turn begins, perhaps in a session that has a list already."""
        if "TaskCreate" in _wire.as_texts(init.get("tools")):
            self._read_todos()

    def forget_todos(self) -> None:
        if self._has_todos and not self._list_id:
            self.output.append(TodoEvent(items=()))

    def _read_todos(self) -> None:
        if self._unread and _READING not in self.errands:
            self._unread = False
            self.errands.add(_READING)
            folder = os.path.join(self._lists, re.sub(r"[^A-Za-z0-9_-]", "-", self._list_id or self.session_id or ""))
            self.output.append(Invoke(self.new_id(), partial(_read, self.setup.machine, folder), self._on_read, True))

    def _on_read(self, tasks: object, error: BaseException | None) -> None:
        if isinstance(tasks, list):
            is_torn = not all(tasks) and (self._unread or self._todo_calls)  # The CLI was writing one of them.
            items = tuple(_todo(task, "subject") for task in tasks if task)
            if not is_torn and (items or self._has_todos):
                self._has_todos = True
                self.output.append(TodoEvent(items=items))
            self._unread |= bool(is_torn) and not self._todo_calls
        self.errands.discard(_READING)
        if error is None:
            self._read_todos()
        else:
            self._unread = True
        self.go_on()


def _todo(item: Json, field: str) -> Todo:
    return Todo(text=as_text(item.get(field)), status=_STATUSES.get(as_text(item.get("status")), "pending"))


def _read(machine: Files, folder: str) -> list[Json]:
    """The tasks in the order of their numbers. One that cannot be parsed is empty."""
    names = [name for name in machine.entries(folder) if re.fullmatch(r"[0-9]+\.json", name)]
    names.sort(key=lambda name: (len(name), name))
    return [as_object(_wire.loads(machine.read(os.path.join(folder, name)))) for name in names]
