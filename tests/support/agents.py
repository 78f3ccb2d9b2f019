"""Small pieces that the tests of real CLIs have in common."""

import base64

from activecli import TextDeltaEvent

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)

# Runs until it is stopped, after writing its process id for `sleeper_pid`.
SLEEPER = "sh -c 'echo $$ > sleeper.pid; exec sleep 300'"


def sleeper_pid(project):
    """The id of the `SLEEPER` that runs in this folder, or None until there is one."""
    path = project / "sleeper.pid"
    text = path.read_text() if path.exists() else ""
    return int(text) if text.endswith("\n") else None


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
