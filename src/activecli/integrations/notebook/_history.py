"""Keeps IPython's memory of past cells from keeping agents alive.

A process ends with the last reference to its command. But IPython stores each cell's value in `Out`, and the frames of
the last error, so every rerun of a cell could leave one more process that the user has no name for.
"""

from __future__ import annotations

import sys
import weakref
from contextlib import suppress
from types import TracebackType
from typing import Any

from activecli._async.command.command import AsyncCommand
from activecli._async.command.turn import AsyncTurn
from activecli._sync.command.command import Command
from activecli._sync.command.turn import Turn

_RECENT = "_", "__", "___"


def current_shell() -> Any:
    ipython = sys.modules.get("IPython")
    return None if ipython is None else ipython.get_ipython()


def watch() -> None:
    """From now on, keep the loop awake during each cell and tidy up after it. Outside IPython, do nothing."""
    shell = current_shell()
    if shell is not None and _tidy not in shell.events.callbacks["post_run_cell"]:
        shell.events.register("post_run_cell", _tidy)
        if hasattr(shell, "kernel"):
            from activecli.integrations.notebook import _pulse

            shell.events.register("pre_run_cell", _pulse.start)
            shell.events.register("post_run_cell", _pulse.stop)
            _pulse.start()


def _tidy(outcome: Any = None) -> None:
    _weaken_outputs(current_shell())
    _clear_our_frames(getattr(sys, "last_value", None), set())


def _weaken_outputs(shell: Any) -> None:
    """Leave a command to the variable that names it. One that has no name is still to be had from `_` or `Out`."""
    names, outputs, hook = shell.user_ns, shell.history_manager.output_hist, shell.displayhook
    kinds = AsyncCommand, AsyncTurn, Command, Turn
    # `type`, as a proxy passes for what it stands for.
    held = {number: value for number, value in outputs.items() if issubclass(type(value), kinds)}
    if not held:
        return
    automatic = {*_RECENT, *(f"_{number}" for number in outputs)}
    named = {id(value) for name, value in names.items() if name not in automatic}
    commands = [value for value in names.values() if issubclass(type(value), AsyncCommand | Command)]
    for command in commands:
        if id(command) in named and (turn := command.turn) in held.values():
            named.add(id(turn))
            vars(command)["_shown_turn"] = turn  # A command refers to its turn weakly, and so will `Out`.
    for number, value in held.items():
        if id(value) in named:
            proxy = outputs[number] = weakref.proxy(value)
            for place in names, shell.user_ns_hidden, vars(hook):
                place.update({name: proxy for name in (*_RECENT, f"_{number}") if place.get(name) is value})


def _clear_our_frames(error: BaseException | None, seen: set[int]) -> None:
    """The user's own frames keep their variables, for `%debug`."""
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    entry: TracebackType | None = error.__traceback__
    while entry is not None:
        frame, entry = entry.tb_frame, entry.tb_next
        if str(frame.f_globals.get("__name__")).startswith("activecli."):
            with suppress(RuntimeError):  # It is still running.
                frame.clear()
                frame.f_locals  # noqa: B018  Before Python 3.13 this is a copy, which reading it brings up to date.
    _clear_our_frames(error.__cause__, seen)
    _clear_our_frames(error.__context__, seen)
