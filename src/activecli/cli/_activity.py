"""What the agent does besides talking, as rows: its tool calls, their output, its to-do list and its subagents."""

import re
from collections.abc import Iterable

from activecli.cli._text import BOLD, DIM, Page, Row, literal
from activecli.events import (
    CompactionEvent,
    Event,
    LaggedEvent,
    PermissionRequestEvent,
    RetryEvent,
    SubagentEvent,
    Todo,
    TodoEvent,
    ToolCallEvent,
    ToolOutputEvent,
    ToolResultEvent,
)
from activecli.results import ToolCall

_NOTE_WIDTH = 200
_TAIL_LINES = 6
_TAIL_CHARS = 8192
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_MARKS = {"done": ("[x]", DIM), "in-progress": ("[>]", BOLD), "pending": ("[ ]", None)}
# The list that these change is shown in their place.
_TODO_TOOLS = {"TaskCreate", "TaskUpdate", "TodoWrite", "todowrite"}


def describe(call: ToolCall | ToolCallEvent | PermissionRequestEvent) -> str:
    return _one_line(f"{call.name} {call.command or ' '.join(map(str, call.paths))}")


def todo_rows(items: Iterable[Todo], page: Page, owner: str = "") -> list[Row]:
    todos = list(items)
    done = sum(todo.status == "done" for todo in todos)
    rows = [*page.wrap(f"[{owner}to-do list: {f'{done} of {len(todos)} done' if todos else 'empty'}]", DIM)]
    for todo in todos:
        mark, style = _MARKS[todo.status]
        rows += page.wrap(_one_line(todo.text), style, f"  {mark} ", " " * 6)
    return rows


def _one_line(text: str) -> str:
    return literal(" ".join(text[:_NOTE_WIDTH].split())) + ("..." if len(text) > _NOTE_WIDTH else "")


class _Tail:
    """The end of a command's output. Its size, and the cost of adding to it, do not depend on how much was printed."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.text = ""
        self.cut = False

    def add(self, text: str) -> None:
        self.cut |= len(self.text) + len(text) > _TAIL_CHARS
        self.text = (self.text + text[-_TAIL_CHARS:])[-_TAIL_CHARS:]

    def rows(self, page: Page) -> list[Row]:
        # A progress bar redraws itself with carriage returns. Each of its states becomes a line.
        lines = re.split(r"\r*\n|\r", _COLOURS.sub("", self.text).strip("\r\n"))
        if lines == [""]:
            return []
        above = [page.clip("  (earlier output is not shown)", DIM)] if self.cut or len(lines) > _TAIL_LINES else []
        return above + [page.clip(f"  > {line}", DIM) for line in lines[-_TAIL_LINES:]]


class Activity:
    """One turn's work. `take` gives the rows that stay, and `passing` those that may yet change."""

    def __init__(self) -> None:
        self._commands: dict[str, _Tail] = {}
        self._latest: str | None = None  # The call that the last row is about, whose output needs no title.
        self._subagents: dict[str, str] = {}
        self._todos: dict[str | None, tuple[Todo, ...]] = {}  # By agent: the lists that are not yet printed.

    @property
    def unsettled(self) -> bool:
        return bool(self._todos)

    def note(self, event: Event) -> bool:
        """Take an event that changes only the passing rows. False for any other."""
        match event:
            case ToolOutputEvent():
                if event.id not in self._commands:
                    self._commands[event.id] = _Tail("a command")
                self._commands[event.id].add(event.text)
            case TodoEvent():  # Claude Code builds a list an item at a time, so it is printed once something follows.
                self._todos[event.agent_id] = event.items
            case LaggedEvent():
                for tail in self._commands.values():
                    tail.text, tail.cut = "", tail.cut or bool(tail.text)
            case _:
                return False
        return True

    def take(self, event: Event, page: Page) -> list[Row]:
        owner = self._owner(event.agent_id)
        match event:
            case ToolCallEvent() if event.name not in _TODO_TOOLS:
                if event.kind == "execute":
                    self._commands[event.id] = _Tail(owner + describe(event))
                return self._remark(owner + describe(event), page, about=event.id)
            case ToolResultEvent():
                return self._result(event, page)
            case RetryEvent():
                return self._remark(f"retry {event.attempt}: {_one_line(str(event.reason))}", page)
            case CompactionEvent(stage="started"):
                return self._remark(f"{owner}compacting the conversation", page)
            case CompactionEvent():
                return self._remark(f"{owner}compaction ended", page)
            case SubagentEvent():
                name = self._subagents.setdefault(event.subagent_id, _one_line(event.description))
                return self._remark(f"{owner}subagent {event.stage}{name and ': '}{name}", page)
        return []

    def passing(self, page: Page) -> list[Row]:
        rows = self._lists(page)
        for call, tail in self._commands.items():
            rows += self._output(tail, page, titled=bool(rows) or call != self._latest)
        return rows

    def settle(self, page: Page) -> list[Row]:
        """The rows that belong above whatever is printed next."""
        rows = self._lists(page)
        self._todos.clear()
        return rows

    def interpose(self) -> None:
        """Something else has been printed."""
        self._latest = None

    def finish(self, page: Page) -> list[Row]:
        """What is left when the turn ends, such as the output of a command that was interrupted."""
        rows = self.passing(page)
        self._commands.clear()
        self._todos.clear()
        return rows

    def _result(self, event: ToolResultEvent, page: Page) -> list[Row]:
        tail = self._commands.pop(event.id, None)
        if tail is None or (event.is_error and not tail.text and "\n" not in event.text.strip()):
            failure = f"{self._owner(event.agent_id)}failed: {_one_line(event.text)}"
            return self._remark(failure, page) if event.is_error else []
        if event.text:  # It has the lines that a CLI did not stream.
            tail = _Tail(tail.title)
            tail.add(event.text)
        rows = self._output(tail, page, titled=bool(self._todos) or event.id != self._latest)
        if event.is_error:
            rows += page.wrap(f"[failed: {tail.title}]", DIM)
        if rows:
            self._latest = None
            return self.settle(page) + rows
        return []

    def _remark(self, text: str, page: Page, about: str | None = None) -> list[Row]:
        self._latest = about
        return [*self.settle(page), *page.wrap(f"[{text}]", DIM)]

    def _output(self, tail: _Tail, page: Page, *, titled: bool) -> list[Row]:
        rows = tail.rows(page)
        return [page.clip(f"[output of {tail.title}]", DIM), *rows] if rows and titled else rows

    def _lists(self, page: Page) -> list[Row]:
        return [row for agent, items in self._todos.items() for row in todo_rows(items, page, self._owner(agent))]

    def _owner(self, agent_id: str | None) -> str:
        if agent_id is None:
            return ""
        return f"subagent ({name}): " if (name := self._subagents.get(agent_id)) else "subagent: "
