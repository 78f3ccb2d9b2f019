"""One turn's tokens, from the `usage` of ACP replies, which agents fill in different ways.

Some count the cache as a part of the input, and reasoning as a part of the output: `totalTokens` shows which. Some give
the turn's figures, and others running totals. No field says so, but a model call's input is the whole conversation, so
the size of a turn is roughly known, and running totals exceed it by all that came before. Where both readings fit, or
neither, the turn's usage is unknown.
"""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from activecli._providers.acp.profile import AcpProfile
from activecli.adapter import Json, as_int, as_object
from activecli.results import Usage

_CHARACTERS_PER_TOKEN = 3  # Few, as it is for an upper bound.
_LEEWAY = 1.15


class TurnSize(NamedTuple):
    """What was seen of a turn."""

    calls: int | None
    """The model calls, by rounds of tool calls, which may count too many. `None` if the turn did not complete."""
    characters: int
    """Of the prompt and of the tools' results."""
    context: int | None
    """The tokens in the context at its end, if the agent said. It may be an estimate."""
    least_context: int | None = None
    """The smallest context that this process has told of."""
    may_hide_calls: bool = False
    """Whether a tool may have made further model calls, of any size."""


def reported(result: Json, profile: AcpProfile) -> Usage:
    """The figures of a reply, in counts that do not overlap."""
    counts = {name: as_int(value) for name, value in as_object(result.get("usage")).items()}
    if not counts:  # Gemini CLI's own field, which is older than the protocol's.
        quota = as_object(as_object(as_object(result.get("_meta")).get("quota")).get("token_count"))
        return Usage(input_tokens=as_int(quota.get("input_tokens")), output_tokens=as_int(quota.get("output_tokens")))
    given, output, thought = counts.get("inputTokens"), counts.get("outputTokens"), counts.get("thoughtTokens")
    read, written, total = counts.get("cachedReadTokens"), counts.get("cachedWriteTokens"), None
    cache = (read or 0) + (written or 0)
    if profile.input_includes_cache is not None:
        overlap, apart = cache * profile.input_includes_cache, thought or 0
    else:
        total = counts.get("totalTokens") or None
        readings = [
            (overlap, apart)
            for overlap in (cache, read or 0, 0)
            for apart in (0, thought or 0)
            if overlap <= (given or 0) and (thought or 0) <= (output or 0) + apart
        ]
        plain = (given or 0) + cache + (output or 0)
        overlap, apart = next((one for one in readings if plain - one[0] + one[1] == total), readings[0])
    return Usage(
        input_tokens=None if given is None else max(given - overlap, 0),
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=None if output is None else output + apart,
        reasoning_tokens=thought,
        total_tokens=total,
    )


class _CallSize(NamedTuple):
    """Bounds on the input of the next model call, before the next prompt is added."""

    least: float
    most: float
    context_holds: bool
    """Whether the agent's figure for its context has agreed with them."""
    mean: float = 0
    """The mean input of the calls of the last turn that completed."""


class TurnCounter:
    """Takes the figures of each reply of one process, and gives the part that belongs to that turn."""

    def __init__(self, running: bool | None, *, resumed: bool) -> None:
        self.moved: bool | None = None
        """Whether the last figures show that a model was called, or `None` if there were none."""
        self.counts_output = False
        """Whether any figures have had tokens of output."""
        self._told = running is not None
        self._running = running  # `None` until a turn has shown it.
        self._resumed = resumed
        self._lost = False  # Whether running totals would include a turn that had no figures.
        self.last: Usage | None = None
        self._call = _CallSize(0, inf, False)

    def lose_track(self) -> None:
        """A turn has used tokens and has ended with no figures, as after an error."""
        self._lost, self.last = True, None

    def count(self, figures: Usage, size: TurnSize) -> Usage:
        """The turn's usage, in which what cannot be known is `None`."""
        self.moved = None if figures.total_tokens is None else bool(figures.total_tokens) and figures != self.last
        self.counts_output |= bool(figures.output_tokens)
        if not figures.total_tokens or (self._told and not self._running):
            return figures
        last, self.last = self.last, figures
        usage = self._first(figures, size) if last is None else self.next_step(last, figures, size)
        if usage is None:  # Under either reading, the turn had no more than the figures.
            self._call = self._call._replace(most=_call_size(figures, size).most, context_holds=False)
            return Usage()
        if size.calls and usage.input_tokens:
            self._call = _call_size(usage, size)
        elif usage.total_tokens:
            self._call = self._call._replace(most=_call_size(usage, size).most, context_holds=False)
        # Several calls have more input than the context that they leave. These figures are of the last one alone.
        one_call = _input(usage) <= (size.context or 0) <= (usage.total_tokens or 0)
        return Usage() if one_call and (size.calls or 0) > 1 and not self._told else usage

    def _first(self, figures: Usage, size: TurnSize) -> Usage | None:
        """Running totals can include a resumed session's earlier turns. No call is larger than the last context."""
        if not (self._resumed or self._lost) or self._running is False:
            return figures
        calls = (size.calls or 1) + 0.5
        if size.context and _input(figures) > size.context * calls:
            self._running = self._running or size.calls == 1 or None  # A tool call may have been a subagent.
            return None
        if self._lost:
            return None
        return figures if self._told or _input(figures) <= (size.least_context or 0) * calls else None

    def next_step(self, last: Usage, figures: Usage, size: TurnSize) -> Usage | None:
        if _input(figures) < _input(last) or (figures.output_tokens or 0) < (last.output_tokens or 0):
            if self._running:  # The count has begun anew, at a moment that is unknown.
                self._running = self._told or None
                return figures if self._told else None
            self._running = False
            return figures
        running = self._running
        if running is None and size.calls:
            running = self._includes(last, figures, size.calls, size)
            if size.calls == 1:  # The size of a turn with tool calls is too rough to settle it.
                self._running = running
        return None if running is None else _less(figures, last) if running else figures

    def _includes(self, last: Usage, figures: Usage, calls: int, size: TurnSize) -> bool | None:
        """Whether `figures`, of a turn that completed, include `last`."""
        whole, added, call = _input(figures), _input(figures) - _input(last), self._call
        if not added or (figures.output_tokens and figures.output_tokens == last.output_tokens):
            return False
        if call.mean and calls * call.mean in (whole, added):  # Each call reports the same, as a scripted one does.
            return added == calls * call.mean
        least, most = min(calls, 2) * call.least, call.most + size.characters / _CHARACTERS_PER_TOKEN
        most += (figures.output_tokens or 0) * (calls > 1)  # A later call reads what an earlier one wrote.
        if call.context_holds and size.context:
            most = size.context + (figures.output_tokens or 0) * (calls > 1)  # Reasoning may have left it again.
            if calls == 1:
                least = most - (figures.output_tokens or 0)
        if size.may_hide_calls:
            most = inf
        alone, with_last = (least / _LEEWAY <= each <= calls * most * _LEEWAY for each in (whole, added))
        return None if alone == with_last else with_last


def _call_size(usage: Usage, size: TurnSize) -> _CallSize:
    """The last call of a turn is its largest, and the next also has the turn's output."""
    given, calls = _input(usage), size.calls or 1
    most = min(given, given / min(calls, 2) + size.characters / _CHARACTERS_PER_TOKEN) + (usage.output_tokens or 0)
    holds = given / calls / _LEEWAY <= (size.context or 0) <= most * _LEEWAY
    return _CallSize(0 if size.may_hide_calls else given / calls, most, holds, given / calls)


def _input(usage: Usage) -> int:
    return (usage.total_tokens or 0) - (usage.output_tokens or 0)


def _less(usage: Usage, earlier: Usage) -> Usage:
    counts = ((name, getattr(usage, name), getattr(earlier, name) or 0) for name in Usage.__struct_fields__)
    return Usage(**{name: max(now - before, 0) for name, now, before in counts if now is not None})
