"""activecli, with its default options, on each backend."""

import activecli
from activecli import TextDeltaEvent, ToolResultEvent
from benchmarks.meter import Meter


def _provider(protocol: str, cli: str) -> activecli.Provider:
    return getattr(activecli, protocol.capitalize())(cli)


def on_threads(protocol: str, cli: str, meter: Meter) -> None:
    with activecli.Command.open(_provider(protocol, cli)) as command:
        for prompt in meter:
            deltas = chars = 0
            for event in command.send(prompt):
                if isinstance(event, TextDeltaEvent):
                    deltas += 1
                    chars += len(event.text)
                elif isinstance(event, ToolResultEvent):
                    chars += len(event.text)
            meter.received(deltas, chars)


async def _converse(protocol: str, cli: str, meter: Meter) -> None:
    async with activecli.AsyncCommand.open(_provider(protocol, cli)) as command:
        for prompt in meter:
            deltas = chars = 0
            async for event in await command.send(prompt):
                if isinstance(event, TextDeltaEvent):
                    deltas += 1
                    chars += len(event.text)
                elif isinstance(event, ToolResultEvent):
                    chars += len(event.text)
            meter.received(deltas, chars)


def on_asyncio(protocol: str, cli: str, meter: Meter) -> None:
    import asyncio

    asyncio.run(_converse(protocol, cli, meter))


def on_trio(protocol: str, cli: str, meter: Meter) -> None:
    import trio

    trio.run(_converse, protocol, cli, meter)
