"""Times the end of a command on the real Claude Code, from outside its host. It prints milliseconds.

Run as `python -m benchmarks.stopping cancel|kill CONTENDER`. It uses the copy that `nox -s tests` installs in `.clis`,
a scripted model and a scratch home.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from activecli import Claude
from activecli.testing import Script, run
from tests.support.network import keep_to_loopback

_CLI = Path(__file__).resolve().parents[1] / ".clis" / "claude" / "node_modules" / ".bin" / "claude"
_LIMIT = 20.0

# Each host turns SIGINT into its own kind of cancellation.
_OPEN = "open(Claude(sys.argv[1]), permissions='ask-before-edit', on_permission=lambda event: event.approve())"
_ASYNC = f"""
from activecli import AsyncCommand, Claude
async def main():
    async with AsyncCommand.{_OPEN} as command:
        await command.ask("go")
"""
HOSTS = {
    "asyncio": _ASYNC + "import asyncio\nasyncio.run(main())",
    "trio": _ASYNC + "import trio\ntrio.run(main)",
    "threads": f"from activecli import Claude, Command\nwith Command.{_OPEN} as command:\n    command.ask('go')",
    "claude-agent-sdk": """
import asyncio
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, PermissionResultAllow
async def allow(*_):
    return PermissionResultAllow()
async def main():
    options = ClaudeAgentOptions(cli_path=sys.argv[1], permission_mode="default", can_use_tool=allow)
    async with ClaudeSDKClient(options) as client:
        await client.query("go")
        async for _ in client.receive_response():
            pass
asyncio.run(main())
""",
}
_PRELUDE = "import signal, sys\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"


def _runs(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _await_pid(path: Path) -> psutil.Process:
    deadline = time.monotonic() + 60
    while not (path.exists() and path.read_text().endswith("\n")):
        if time.monotonic() > deadline:
            sys.exit("The agent's command did not start within 60 s.")
        time.sleep(0.01)
    return psutil.Process(int(path.read_text()))


def main(scenario: str, contender: str) -> None:
    if not _CLI.exists():
        sys.exit(f"{_CLI} does not exist. Run `nox -s tests`, which installs it.")
    if sys.platform == "linux" and os.geteuid() == 0:
        keep_to_loopback()
    os.environ["PATH"] = os.defpath
    command = "sh -c 'echo $$ > command; exec sleep 300'"
    if scenario == "kill":
        command = f"nohup sh -c 'echo $$ > daemon; exec sleep 300' > /dev/null 2>&1 & {command}"
    with Script(run(command)) as script, tempfile.TemporaryDirectory() as folder:
        env = {**script.provider(Claude(_CLI)).env, "CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK": "1"}
        argv = [sys.executable, "-c", _PRELUDE + HOSTS[contender], str(_CLI)]
        with subprocess.Popen(argv, cwd=folder, env=env, stderr=subprocess.DEVNULL) as host:
            tree = []
            try:
                watched = [_await_pid(Path(folder, "command"))]
                tree = psutil.Process(host.pid).children(recursive=True)
                if scenario == "kill":
                    watched = tree = [*tree, _await_pid(Path(folder, "daemon"))]
                time.sleep(0.3)
                began = time.perf_counter()
                host.send_signal(signal.SIGKILL if scenario == "kill" else signal.SIGINT)
                while any(map(_runs, watched)) and time.perf_counter() < began + _LIMIT:
                    time.sleep(0.002)
                print((time.perf_counter() - began) * 1e3)
                host.wait(_LIMIT)
            finally:
                host.kill()
                for process in tree:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
