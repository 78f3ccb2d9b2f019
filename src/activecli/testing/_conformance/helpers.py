"""Small pieces that the tests have in common."""

import base64
import contextlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from activecli import TextDeltaEvent
from activecli.testing._steps import McpCall

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)

# Runs until it is stopped, after writing its process id for `sleeper_pid`.
SLEEPER = "sh -c 'echo $$ > sleeper.pid; exec sleep 300'"


def sleeper_pid(project):
    """The id of the `SLEEPER` that runs in this folder, or None until there is one."""
    path = project / "sleeper.pid"
    text = path.read_text() if path.exists() else ""
    return _as_seen_here(text.strip(), project) if text.endswith("\n") else None


def _as_seen_here(pid, project):
    """A sandbox or a container numbers its processes afresh."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink() == project and re.search(
                rf"(?m)^NSpid:.*\t{pid}$", (process / "status").read_text()
            ):
                return int(process.name)
    return int(pid)


def vault(**env):
    """`mcp_servers` with the server of `vault_server.py`."""
    return {
        "vault": {"command": sys.executable, "args": [str(Path(__file__).with_name("vault_server.py"))], "env": env}
    }


# A step that calls the vault's tool, in whatever way the CLI calls the tools of MCP servers.
reveal = McpCall("vault", "reveal", {})


def approve(event):
    event.approve()


def if_declared(provider, mode):
    """The mode, or `None` for a provider without it."""
    return mode if mode in provider.capabilities.modes else None


def trusting(provider):
    """The options with which the provider trusts the project."""
    return {"trust_project": True} if provider.capabilities.trust_project else {}


def of_type(kind, events):
    return [event for event in events if isinstance(event, kind)]


def streamed(events):
    return "".join(event.text for event in of_type(TextDeltaEvent, events))


def applied(diff, files):
    """The texts by name after `git apply` in a folder that held `files`. A text of `None` is a missing file."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for path, text in files.items():
            if text is not None:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(text.encode())
        env = {"PATH": os.environ["PATH"], "HOME": name, "GIT_CEILING_DIRECTORIES": str(folder.parent)}
        done = subprocess.run(["git", "apply", "-"], input=diff.encode(), cwd=folder, env=env, capture_output=True)
        assert done.returncode == 0, (done.stderr, diff)
        found = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes().decode() for path in found}
