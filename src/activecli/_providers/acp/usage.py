"""One turn's tokens, from the `usage` of ACP replies, which agents fill in different ways.

Some count the cache as a part of the input, and reasoning as a part of the output: `totalTokens` shows which. Some give
the turn's figures, and others running totals. No field says so, but a model call's input is the whole conversation, so
the size of a turn is roughly known, and running totals exceed it by all that came before.
"""

from __future__ import annotations

from typing import NamedTuple

from activecli._providers.acp.profile import AcpProfile
from activecli.adapter import Json, as_int, as_object
from activecli.results import Usage

_CHARACTERS_PER_TOKEN = 4


class TurnSize(NamedTuple):
    """What was seen of a turn."""

    calls: int
    """The model calls, counted by rounds of tool calls."""
    characters: int
    """Of the prompt and of the tools' results."""
    context: int | None
    """The tokens in the context at its end, if the agent said."""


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


class TurnCounter:
    """Takes the figures of each reply of one process, and gives the part that belongs to that turn."""

    def __init__(self, running: bool | None, *, resumed: bool) -> None:
        self._running = running  # `None` until a turn has shown it.
        self._resumed = resumed
        self._last: Usage | None = None
        self._call_input = 0  # Of an average model call in the last turn, plus its output, which is input now.

    def count(self, figures: Usage, size: TurnSize) -> Usage:
        if self._running is False or not figures.total_tokens:
            return figures
        last, self._last = self._last, figures
        if last is None:
            usage = self._first(figures, size)
        else:
            usage = _less(figures, last) if self._continues(last, figures, size) else figures
        self._call_input = _input(usage) // size.calls + (usage.output_tokens or 0) or self._call_input
        return usage

    def _first(self, figures: Usage, size: TurnSize) -> Usage:
        """Running totals can include a resumed session's earlier turns. No call is larger than the last context."""
        if self._resumed and size.context and _input(figures) > size.context * (size.calls + 0.5):
            self._running = True
            return Usage(total_tokens=size.context if size.calls == 1 else None)
        return figures

    def _continues(self, last: Usage, figures: Usage, size: TurnSize) -> bool:
        """Whether `figures` include `last`."""
        if _input(figures) < _input(last) or (figures.output_tokens or 0) < (last.output_tokens or 0):
            self._running = False
        if self._running is not None:
            return self._running
        if size.calls == 1 and size.context:
            expected = size.context
        else:
            expected = size.calls * self._call_input + size.characters // _CHARACTERS_PER_TOKEN
        said_more = figures.output_tokens is None or figures.output_tokens != last.output_tokens
        running = said_more and _input(figures) >= expected + _input(last) / 2
        if size.calls == 1 and figures != last:  # The size of a turn with tool calls is too rough to settle it.
            self._running = running
        return running


def _input(usage: Usage) -> int:
    return (usage.total_tokens or 0) - (usage.output_tokens or 0)


def _less(usage: Usage, earlier: Usage) -> Usage:
    counts = ((name, getattr(usage, name), getattr(earlier, name) or 0) for name in Usage.__struct_fields__)
    return Usage(**{name: max(now - before, 0) for name, now, before in counts if now is not None})
