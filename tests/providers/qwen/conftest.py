import json
import sys

import pytest

from activecli import Command
from tests.support.gemini import put

collect_ignore_glob = ["*"] * (sys.platform == "win32")  # The commands are POSIX ones.


@pytest.fixture
def settings(qwen, agent_script):
    """Replaces sections of the user's settings."""
    path = agent_script.home / ".qwen" / "settings.json"
    return lambda **sections: put(path, json.loads(path.read_text()) | sections)


@pytest.fixture
def events():
    return []


@pytest.fixture
def start(qwen, project, events):
    """Opens a command whose events go to `events`. Its requests are denied, unless it is given a handler."""
    return lambda provider=qwen, **options: Command.open(
        provider, **{"working_dir": project, "on_event": events.append, **options}
    )
