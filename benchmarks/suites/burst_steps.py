"""The steps that a delta takes, each alone on one pipeful of lines in memory. The best of 200 runs."""

import asyncio
import io
import timeit
from collections.abc import Callable

import msgspec

from activecli import AsyncTurn, Claude, TextDeltaEvent
from activecli._async.command.engine import AsyncEngine
from activecli._command.conversation import Conversation
from activecli._command.core import Core
from activecli._command.options import Options
from activecli._command.turn import TurnSpec, TurnState
from activecli._wire import LineFramer
from activecli.adapter import Setup
from benchmarks.contenders.floor import Frame
from benchmarks.harness import Figures
from benchmarks.replay.claude import Frames

ROUNDS = 5
_COUNT = 230
_CHUNK = Frames("0" * 36, 0).block(0, 1)[1] * _COUNT
_LINES = _CHUNK.splitlines(keepends=True)
_ORDER = TurnSpec(provider=Claude(), setup=Setup(working_dir="."))


def _best(step: Callable[[], object], setup: Callable[[], object] = bool) -> float:
    return min(timeit.repeat(step, setup, number=1, repeat=200))


def _core() -> Core:
    return Core(Options({}), Conversation(working_dir=".", provider="claude"))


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
    adapter = _ORDER.provider.adapter(_ORDER.setup, {})
    return _best(lambda: adapter.receive(_LINES), adapter.take_output)


def _queue() -> float:
    core, state, events = _core(), TurnState(_ORDER), _events()
    return _best(lambda: core.publish(events, state), state.queue.pending.clear)


def _iterate() -> float:
    state, events = TurnState(_ORDER), _events()
    turn, state.done = AsyncTurn(AsyncEngine(_core()), state), True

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
