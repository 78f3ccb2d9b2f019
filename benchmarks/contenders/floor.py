"""The least that the job can cost: a blocking loop that decodes each line with msgspec and does nothing else."""

import os
import subprocess

import msgspec

from benchmarks.meter import Meter


class _Delta(msgspec.Struct):
    text: str


class _Stream(msgspec.Struct):
    delta: _Delta | None = None


class _Block(msgspec.Struct):
    content: str = ""


class _Message(msgspec.Struct):
    content: list[_Block]


class Frame(msgspec.Struct):
    type: str
    event: _Stream | None = None
    message: _Message | None = None


def converse(protocol: str, cli: str, meter: Meter) -> None:
    decode = msgspec.json.Decoder(Frame).decode
    with subprocess.Popen([cli], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=1 << 16) as child:
        for prompt in meter:
            deltas = chars = 0
            child.stdin.write(msgspec.json.encode({"type": "user", "message": {"content": prompt}}) + b"\n")
            child.stdin.flush()
            for line in child.stdout:
                frame = decode(line)
                if frame.event and frame.event.delta:
                    deltas += 1
                    chars += len(frame.event.delta.text)
                elif frame.type == "user":
                    chars += len(frame.message.content[0].content)
                elif frame.type == "result":
                    break
            meter.received(deltas, chars)


async def _converse(cli: str, meter: Meter, readable) -> None:
    """The same in a task that waits on the pipe: what an event loop costs before any library does anything."""
    with subprocess.Popen([cli], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        decode, rest = msgspec.json.Decoder(Frame).decode, b""
        for prompt in meter:
            deltas = chars = 0
            child.stdin.write(msgspec.json.encode({"type": "user", "message": {"content": prompt}}) + b"\n")
            frame = Frame("")
            while frame.type != "result":
                await readable(child.stdout.fileno())
                try:
                    *lines, rest = (rest + os.read(child.stdout.fileno(), 1 << 16)).split(b"\n")
                except BlockingIOError:  # asyncio can report one readiness twice
                    continue
                for frame in map(decode, lines):
                    if frame.event and frame.event.delta:
                        deltas += 1
                        chars += len(frame.event.delta.text)
            meter.received(deltas, chars)


def on_asyncio(protocol: str, cli: str, meter: Meter) -> None:
    import asyncio

    ready, watched = asyncio.Event(), set()

    async def readable(fd: int) -> None:
        if fd not in watched:
            watched.add(fd)
            os.set_blocking(fd, False)
            asyncio.get_running_loop().add_reader(fd, ready.set)
        await ready.wait()
        ready.clear()

    asyncio.run(_converse(cli, meter, readable))


def on_trio(protocol: str, cli: str, meter: Meter) -> None:
    import trio

    trio.run(_converse, cli, meter, trio.lowlevel.wait_readable)
