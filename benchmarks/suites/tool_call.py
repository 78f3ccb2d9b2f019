"""What the library adds to a call of a Python tool: the CLI's wait from its request to the reply, on asyncio."""

import asyncio
import json
import sys
from statistics import median

from benchmarks.harness import Figures, python

ROUNDS = 3
CONTENDERS = ["claude", "codex"]
_CALLS = 500


def measure(protocol: str) -> Figures:
    waits = json.loads(python("-m", __name__, "host", protocol))
    return {"Median, µs": median(waits) * 1e6, "99th percentile, µs": sorted(waits)[_CALLS * 99 // 100] * 1e6}


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def _host(protocol: str) -> None:
    import activecli

    provider = getattr(activecli, protocol.capitalize())([sys.executable, "-m", __spec__.name, "cli", protocol])
    async with activecli.AsyncCommand.open(provider, tools=[add]) as command:
        turn = await command.send("[1, 0, 0, 0]")
        [waits] = [event.raw async for event in turn if isinstance(event, activecli.UnknownEvent)]
    print(json.dumps(waits))


def _cli(protocol: str) -> None:
    """The replay child, which calls the tool before it plays a turn."""
    import importlib
    import time

    def call(number: int) -> dict:
        arguments = {"a": number, "b": 1}
        if protocol == "codex":
            return {"id": number, "method": "item/tool/call", "params": {"tool": "add", "arguments": arguments}}
        message = {"id": number, "method": "tools/call", "params": {"name": "add", "arguments": arguments}}
        request = {"subtype": "mcp_message", "server_name": "activecli", "message": message}
        return {"type": "control_request", "request_id": str(number), "request": request}

    def requests():
        for frame in map(json.loads, sys.stdin.buffer):
            if frame.get("type") == "user" or frame.get("method") == "turn/start":
                waits = []
                for number in range(_CALLS):
                    line, began = json.dumps(call(number)), time.perf_counter()
                    print(line, flush=True)
                    reply = sys.stdin.buffer.readline()
                    waits.append(time.perf_counter() - began)
                    if f'"text":"{number + 1}"'.encode() not in reply:
                        sys.exit(f"a wrong reply: {reply}")
                print(json.dumps(waits), flush=True)
            yield frame

    importlib.import_module(f"benchmarks.replay.{protocol}").serve(sys.argv[3:], requests(), sys.stdout.buffer)


if __name__ == "__main__":
    asyncio.run(_host(sys.argv[2])) if sys.argv[1] == "host" else _cli(sys.argv[2])
