"""Closing an idle command among 500 other processes. What is added is its time less that of EOF and `wait()` alone."""

from benchmarks.harness import Figures, python

ROUNDS = 3
CONTENDERS = ["asyncio", "trio", "threads"]

# Processes that are younger than the CLI are the worst case, as the environment of each has to be read.
_PROGRAM = """
import asyncio, contextlib, statistics, subprocess, sys, time, trio
from activecli import AsyncCommand, Claude, Command

CLI = [sys.executable, "-S", "-m", "benchmarks.replay", "claude"]

@contextlib.contextmanager
def crowd():
    with subprocess.Popen(["/bin/sh", "-c", CROWD], stdin=-1, stdout=-1, env={"PATH": "/bin:/usr/bin"}) as shell:
        shell.stdout.readline()
        time.sleep(0.5)
        yield

CROWD = "exec 3<&0; i=0; while [ $i -lt 500 ]; do cat <&3 & i=$((i+1)); done; echo; wait"

def plain():
    process = subprocess.Popen(CLI, stdin=-1, stdout=-3)
    time.sleep(0.3)
    began = time.perf_counter()
    process.communicate()
    return time.perf_counter() - began

def blocking(around):
    commands, times = [Command.open(Claude(CLI)) for _ in range(5)], []
    for command in commands:
        command.start()
    with around():
        for command in commands:
            began = time.perf_counter()
            command.close()
            times.append(time.perf_counter() - began)
    return times

async def on_a_loop(around):
    commands, times = [AsyncCommand.open(Claude(CLI)) for _ in range(5)], []
    for command in commands:
        await command.start()
    with around():
        for command in commands:
            began = time.perf_counter()
            await command.aclose()
            times.append(time.perf_counter() - began)
    return times

close = {
    "threads": blocking,
    "asyncio": lambda around: asyncio.run(on_a_loop(around)),
    "trio": lambda around: trio.run(on_a_loop, around),
}[sys.argv[1]]
with crowd():
    floor, older = [plain() for _ in range(5)], close(contextlib.nullcontext)
print(*(statistics.median(times) * 1e3 for times in (floor, older, close(crowd))))
"""


def measure(contender: str) -> Figures:
    floor, older, younger = map(float, python("-c", _PROGRAM, contender).split())
    return {"Added, ms": older - floor, "If all 500 are younger than the CLI": younger - floor, "EOF and wait()": floor}
