"""Small pieces that the tests of real CLIs have in common."""

import base64
import contextlib
import re
import sys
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
    """`mcp_servers` with the server of `mcp_server.py`."""
    return {"vault": {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_server.py"))], "env": env}}


# A step that calls the vault's tool, in whatever way the CLI calls the tools of MCP servers.
reveal = McpCall("vault", "reveal", {})


def approve(event):
    event.approve()


def of_type(kind, events):
    return [event for event in events if isinstance(event, kind)]


def streamed(events):
    return "".join(event.text for event in of_type(TextDeltaEvent, events))


def content_blocks(request, kind):
    """The blocks of one type in the messages of a request to the Anthropic API."""
    contents = [message["content"] for message in request.body["messages"]]
    return [block for content in contents if isinstance(content, list) for block in content if block["type"] == kind]
