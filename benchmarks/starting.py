"""Times the first result from a real CLI, through activecli and by hand, and prints both as JSON.

Run as `python -m benchmarks.starting PROVIDER cold|warm`. It uses the copies that `nox` installs in `.clis`, an
instant scripted model and a scratch home. By hand is the least that the protocol needs, from a blocking loop.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

from activecli import Command, Provider
from activecli._providers import resolve
from activecli.adapter import Launch, Setup
from activecli.testing import Script
from tests.support.network import keep_to_loopback

_CLIS = Path(__file__).resolve().parents[1] / ".clis"
SETTLE = 1.0  # seconds between being ready and the prompt, when warm
# One run of a CLI can take twice as long as the next, so it takes many pairs to see a few percent.
_PAIRS = {"claude": 45, "codex": 121, "gemini": 25, "opencode": 13}
# By hand, these go without the scripts that the library loads into them.
_PLAIN = {"gemini": Launch(["--acp"], {"GEMINI_CLI_NO_RELAUNCH": "true"}), "opencode": Launch(["acp"])}


class Times(NamedTuple):
    wall: float
    cpu: float  # of this process, which also holds the scripted model

    @classmethod
    def now(cls) -> "Times":
        return cls(time.perf_counter() * 1e3, time.process_time() * 1e3)

    def elapsed(self) -> "Times":
        return Times(*(now - then for now, then in zip(self.now(), self, strict=True)))


def through_library(provider: Provider, folder: str, warm: bool) -> Times:
    began = Times.now()
    with Command.open(provider, working_dir=folder) as command:
        if warm:
            command.start()
            time.sleep(SETTLE)
            began = Times.now()
        if command.ask("hi").text != "ok":
            sys.exit("The answer is not the script's.")
        return began.elapsed()


def by_hand(provider: Provider, folder: str, warm: bool) -> Times:
    launch = _PLAIN.get(provider.name) or provider.launch(Setup(working_dir=folder), provider.env)
    env = {name: value for name, value in {**provider.env, **launch.env}.items() if value is not None}
    began = Times.now()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([provider.binary, *launch.args], cwd=folder, env=env, start_new_session=True, **pipes) as cli:

        def exchange(frame: dict, last: dict) -> dict:
            cli.stdin.write(json.dumps(frame).encode() + b"\n")
            cli.stdin.flush()
            return next(reply for reply in map(json.loads, cli.stdout) if last.items() <= reply.items())

        def call(method: str, last: dict | None = None, **params: object) -> dict:
            frame = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            reply = exchange(frame, last or {"id": method})
            return reply if last else reply["result"]

        text = [{"type": "text", "text": "hi"}]
        if provider.name == "claude":
            hello = {"type": "control_request", "request_id": "1", "request": {"subtype": "initialize"}}
            if warm:
                exchange(hello, {"type": "control_response"})
            ask = lambda: exchange({"type": "user", "message": {"role": "user", "content": "hi"}}, {"type": "result"})  # noqa: E731
        elif provider.name == "codex":
            call("initialize", clientInfo={"name": "hand", "version": "1"})
            thread = call("thread/start")["thread"]["id"]
            ask = lambda: call("turn/start", {"method": "turn/completed"}, threadId=thread, input=text)  # noqa: E731
        else:
            call("initialize", protocolVersion=1, clientCapabilities={})
            session = call("session/new", cwd=folder, mcpServers=[])["sessionId"]
            ask = lambda: call("session/prompt", sessionId=session, prompt=text)  # noqa: E731
        if warm:
            time.sleep(SETTLE)
            began = Times.now()
        ask()
        elapsed = began.elapsed()
        cli.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            cli.wait(2)
        with suppress(ProcessLookupError):
            os.killpg(cli.pid, signal.SIGKILL)
    return elapsed


def summary(ours: list[Times], theirs: list[Times]) -> dict[str, float]:
    """Medians, with a bootstrapped 95% interval for that of the pairs' ratios."""
    pairs = list(zip(ours, theirs, strict=True))
    ratios, draw = [one.wall / other.wall * 100 for one, other in pairs], random.Random(0)
    low, *_, high = quantiles((median(draw.choices(ratios, k=len(ratios))) for _ in range(2000)), n=40)
    return {
        "activecli, ms": median(one.wall for one in ours),
        "By hand, ms": median(one.wall for one in theirs),
        "Of by hand, %": median(ratios),
        "From": low,
        "To": high,
        "Host CPU added, ms": median(one.cpu - other.cpu for one, other in pairs),
    }


def real_provider(name: str, script: Script) -> Provider:
    """The project's copy of a CLI, wired to the script."""
    binary = _CLIS / name / "node_modules" / ".bin" / name.rstrip("2")
    if not binary.exists():
        sys.exit(f"{binary} does not exist. Run `nox -s tests`, which installs it.")
    if (node := _CLIS / "node" / "bin").exists():
        os.environ["PATH"] = f"{node}{os.pathsep}{os.environ['PATH']}"
    return script.provider(resolve(binary.name).replace(binary=binary))


def isolate() -> None:
    """Call it before the script's server is started."""
    if sys.platform == "linux" and os.geteuid() == 0:
        keep_to_loopback()


def main(name: str, state: str) -> None:
    isolate()
    with Script() as script, tempfile.TemporaryDirectory() as folder:
        provider = real_provider(name, script)
        through_library(provider, folder, warm=False)  # A CLI's first run fills its home.
        times = {through_library: [], by_hand: []}
        for pair in range(_PAIRS[name]):
            for way in list(times)[:: -1 if pair % 2 else 1]:
                times[way].append(way(provider, folder, state == "warm"))
        if len(script.requests) != 2 * _PAIRS[name] + 1:
            sys.exit("A turn did not reach the model.")
    print(json.dumps(summary(*times.values())))


if __name__ == "__main__":
    main(*sys.argv[1:])
