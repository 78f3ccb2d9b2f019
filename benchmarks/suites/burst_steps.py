"""The steps that a delta takes, each alone on one pipeful of lines in memory. The best of 200 runs."""

import asyncio
import io
import timeit
from collections.abc import Callable

import msgspec

from activecli import AsyncCommand, AsyncTurn, Claude, TextDeltaEvent
from activecli._async.command.engine import AsyncEngine
from activecli._command.spec import TurnSpec
from activecli._command.state import CommandState
from activecli._command.turn import Phase, TurnState
from activecli._wire import LineFramer
from activecli.adapter import Setup
from benchmarks.contenders.floor import Frame
from benchmarks.harness import Figures
from benchmarks.replay.claude import Frames

ROUNDS = 5
_COUNT = 230
_CHUNK = Frames("0" * 36, 0).block(0, 1)[1] * _COUNT
_LINES = _CHUNK.splitlines(keepends=True)
_SPEC = TurnSpec(provider=Claude(), setup=Setup(working_dir="."))


def _best(step: Callable[[], object], setup: Callable[[], object] = bool) -> float:
    return min(timeit.repeat(step, setup, number=1, repeat=200))


def _command() -> CommandState:
    return AsyncCommand.open(Claude)._state


def _events() -> list[TextDeltaEvent]:
    return [TextDeltaEvent(block_id="a", text="b") for _ in _LINES]


def _floor() -> float:
    decode = msgspec.json.Decoder(Frame).decode

    def step() -> None:
        chars = 0
        for line in io.BytesIO(_CHUNK):
            frame = decode(line)
            if frame.event and frame.event.delta:
                chars += len(frame.event.delta.text)

    return _best(step)


def _cut() -> float:
    framer = LineFramer(len(_CHUNK))
    return _best(lambda: framer.feed(_CHUNK))


def _decode() -> float:
    adapter = _SPEC.provider.adapter(_SPEC.setup, {})
    return _best(lambda: adapter.receive(_LINES), adapter.take_output)


def _queue() -> float:
    feed, state, events = _command().feed, TurnState(_SPEC), _events()
    return _best(lambda: feed.publish(events, state), state.queue.pending.clear)


def _iterate() -> float:
    state, events = TurnState(_SPEC), _events()
    turn, state.phase = AsyncTurn(AsyncEngine(_command()), state), Phase.DONE

    async def read() -> None:
        chars = 0
        async for event in turn:
            if isinstance(event, TextDeltaEvent):
                chars += len(event.text)

    async def main() -> float:
        return _best(lambda: next(read().__await__(), None), lambda: state.queue.put(events))

    return asyncio.run(main())


_STEPS = {"floor": _floor, "cut lines": _cut, "decode to events": _decode, "queue": _queue, "async for": _iterate}
CONTENDERS = list(_STEPS)


def measure(step: str) -> Figures:
    return {"ns a delta": _STEPS[step]() / _COUNT * 1e9}
