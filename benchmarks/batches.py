"""The processes that the batch benchmarks measure. Each prints its figures as JSON. Linux only.

Run as `python -m benchmarks.batches SCENARIO CONTENDER`. Real CLIs are the copies that `nox -s tests` installs in
`.clis`, with a scripted model and a scratch home.
"""

import asyncio
import json
import os
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from activecli import Acp, AsyncBatch, AsyncCommand, Batch, Claude, Command, Job, Outcome, Provider, TextDeltaEvent
from activecli._providers import resolve
from activecli.testing import Script, say
from benchmarks.harness import Figures
from benchmarks.replay.workload import Workload
from tests.support.network import keep_to_loopback

_ROOT = Path(__file__).resolve().parents[1]
_CROWD, _EACH = 200, Workload(deltas=1000)

# An ACP agent that starts in a millisecond, so that the time is the host's.
_INSTANT_AGENT = r"""
chunk='{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"ok"}}'
while read -r line; do
    case $line in
    *'"initialize"'*) result='{"protocolVersion":1,"agentCapabilities":{}}' ;;
    *'"session/new"'*) result='{"sessionId":"s"}' ;;
    *'"session/prompt"'*)
        printf '{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":%s}}\n' "$chunk"
        result='{"stopReason":"end_turn"}' ;;
    *) continue ;;
    esac
    id=${line#*'"id":'}
    printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "${id%%[,\}]*}" "$result"
done
"""


def _real(name: str, script: Script) -> Provider:
    binary = _ROOT / ".clis" / name / "node_modules" / ".bin" / name
    if not binary.exists():
        sys.exit(f"{binary} does not exist. Run `nox -s tests`, which installs it.")
    return script.provider(resolve(name).replace(binary=binary))


def thousand(contender: str) -> Figures:
    """The host is a process apart from the script's, which keeps every request."""
    with Script() as script:
        provider = script.provider()
        argv = [sys.executable, "-m", "benchmarks.batches", "thousand_host", contender]
        launch = json.dumps([provider.binary, dict(provider.env)])
        env = {**os.environ, "PYTHONPATH": str(_ROOT)}
        return json.loads(subprocess.run(argv, input=launch, env=env, stdout=-1, text=True, check=True).stdout)


def thousand_host(contender: str) -> Figures:
    binary, env = json.load(sys.stdin)
    provider, host, sizes = Claude(binary, env=env, clear_env=True), psutil.Process(), []
    prompts = (f"job {number}" for number in range(1000))

    def note(outcome: Outcome) -> None:
        outcome.unwrap()
        sizes.append(host.memory_info().rss / 1e6)

    async def on_a_loop() -> None:
        async with AsyncBatch(provider, journal="run.jsonl") as batch:
            async for outcome in batch.map(prompts):
                note(outcome)

    def held() -> int:
        return host.num_fds() + len(host.children()) + threading.active_count()

    before, began, cpu = held(), time.perf_counter(), time.process_time()
    if contender == "threads":
        with Batch(provider, journal="run.jsonl") as batch:
            for outcome in batch.map(prompts):
                note(outcome)
    else:
        _run(contender, on_a_loop)
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    time.sleep(0.2)
    return {
        "Time, s": seconds,
        "Host CPU, ms a job": cpu,
        "Memory at job 200, MB": sizes[199],
        "At job 1,000": sizes[999],
        "Descriptors, processes and threads left": held() - before,
    }


def scale(contender: str) -> Figures:
    """The first run and the replay each have a process of their own, so that its peak memory is theirs."""
    jobs, env, figures = int(contender.split()[0].replace(",", "")), {**os.environ, "PYTHONPATH": str(_ROOT)}, {}
    for phase in "First run", "Replay":
        argv = [sys.executable, "-m", "benchmarks.batches", "scale_host", json.dumps([phase, jobs, os.getcwd()])]
        figures |= json.loads(subprocess.run(argv, env=env, stdout=-1, text=True, check=True).stdout)
    return figures


def scale_host(argument: str) -> Figures:
    phase, jobs, folder = json.loads(argument)
    (shared := Path(folder, "notes.md")).write_text("notes\n" * 1000)
    agent = Acp(["/bin/sh", "-c", _INSTANT_AGENT], name="instant")
    with Batch(agent, working_dir=folder, journal=Path(folder, "warm-up.jsonl")) as batch:  # imports
        next(batch.map(["go"])).unwrap()
    before, began, cpu = _peak_megabytes(), time.perf_counter(), time.process_time()
    with Batch(agent, working_dir=folder, journal=Path(folder, "run.jsonl"), concurrency=16) as batch:
        for outcome in batch.map((Job(f"job {number}", attachments=[shared]) for number in range(jobs)), ordered=True):
            if outcome.unwrap().text != "ok" or outcome.replayed != (phase == "Replay"):
                raise RuntimeError(f"{phase} gave {outcome}")
    return {
        f"{phase}, ms a job": (time.perf_counter() - began) / jobs * 1e3,
        f"{phase}, ms of host CPU a job": (time.process_time() - cpu) / jobs * 1e3,
        f"{phase}, growth in MB": _peak_megabytes() - before,
    }


def _peak_megabytes() -> float:
    """From /proc, as `getrusage` counts the peak of the parent too."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1e3


def _run(contender: str, main: Callable) -> None:
    if contender == "trio":
        import trio

        trio.run(main)
    else:
        asyncio.run(main())


def crowd(contender: str) -> Figures:
    """A step is one callback of the loop. Its CPU time leaves out the wait for a core, among 200 children."""
    cli = Path("replay").absolute()
    child = shlex.join([sys.executable, "-S", "-m", "benchmarks.replay", "claude"])
    cli.write_text(f'#!/bin/sh\nPYTHONPATH={shlex.quote(str(_ROOT))} exec {child} "$@"\n')
    cli.chmod(0o700)
    prompt, received, longest = _EACH.to_prompt(), [0], [0.0, 0.0]

    def count(event: object) -> None:
        if isinstance(event, TextDeltaEvent):
            received[0] += len(event.text)

    async def command() -> None:
        async with AsyncCommand.open(Claude(cli)) as command:
            async for event in await command.send(prompt):
                count(event)

    async def peer() -> None:
        options = sdk.ClaudeAgentOptions(cli_path=cli, include_partial_messages=True)
        async with sdk.ClaudeSDKClient(options) as client:
            await client.query(prompt)
            async for message in client.receive_response():
                if isinstance(message, sdk.StreamEvent) and message.event["type"] == "content_block_delta":
                    received[0] += len(message.event["delta"]["text"])

    async def converse(number: int) -> None:
        if contender == "batch":
            async with AsyncBatch(Claude(cli), concurrency=number, on_event=count) as batch:
                async for outcome in batch.map([prompt] * number):
                    outcome.unwrap()
        else:
            await asyncio.gather(*((command if contender == "commands" else peer)() for _ in range(number)))

    def timed(handle: asyncio.Handle) -> None:
        cpu, wall = time.thread_time(), time.perf_counter()
        step(handle)
        longest[:] = max(longest[0], time.thread_time() - cpu), max(longest[1], time.perf_counter() - wall)

    if contender == "claude-agent-sdk":
        import claude_agent_sdk as sdk
    asyncio.run(converse(1))  # imports
    received[0], cpu = 0, time.process_time()
    asyncio.run(converse(_CROWD))
    cpu = time.process_time() - cpu
    if received[0] != _CROWD * _EACH.chars:
        raise RuntimeError(f"the contender received {received[0]:,} characters of {_CROWD * _EACH.chars:,}")
    step, asyncio.Handle._run = asyncio.Handle._run, timed  # a second run, as the timing costs CPU
    asyncio.run(converse(_CROWD))
    return {"Host CPU, s": cpu, "Longest step, ms of CPU": longest[0] * 1e3, "By the clock": longest[1] * 1e3}


def warm(contender: str) -> Figures:
    with Script(default=say("ok", delay=1)) as script:
        began = time.perf_counter()
        with Batch(_real("claude", script), concurrency=2, warm=0 if contender == "cold" else None) as batch:
            for outcome in batch.map(["go"] * 40):
                outcome.unwrap()
        return {"Time, s": time.perf_counter() - began}


def footprint(name: str) -> Figures:
    """Of three at once, so that the pages that they share are not counted for each."""

    def megabytes(command: Command, kind: str) -> float:
        root = psutil.Process(command.pid)
        return sum(getattr(one.memory_full_info(), kind) for one in [root, *root.children(recursive=True)]) / 1e6

    with Script() as script:
        commands = [Command.open(_real(name, script)) for _ in range(3)]
        try:
            for command in commands:
                command.start()
            waiting = megabytes(commands[-1], "uss")
            for command in commands:
                command.ask("go")
            last = commands[-1]
            return {"Own, MB": megabytes(last, "uss"), "Before its turn": waiting, "Resident": megabytes(last, "rss")}
        finally:
            for command in commands:
                command.close()


def main(scenario: str, contender: str) -> None:
    if scenario in ("warm", "footprint"):
        if os.geteuid() == 0:
            keep_to_loopback()
        os.environ["PATH"] = os.defpath
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print(json.dumps(globals()[scenario](contender)))


if __name__ == "__main__":
    main(*sys.argv[1:])
