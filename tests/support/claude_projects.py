"""Projects and user settings for the tests of what Claude Code loads."""

import json
import os
import subprocess

from activecli import Command, NoticeEvent


def put(folder, files):
    """Write files by their relative paths. What is not text or bytes is written as JSON."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())


def git(folder, *arguments):
    environ = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
    subprocess.run(["git", *identity, *arguments], cwd=folder, env=environ, check=True, capture_output=True)


def commit(folder):
    """Make a repository of a folder, with all that it holds."""
    git(folder, "init")
    git(folder, "add", "--force", ".")
    git(folder, "commit", "--allow-empty", "-m", "all")


def hook(command, event="SessionStart"):
    return {event: [{"hooks": [{"type": "command", "command": command}]}]}


def record(script, **fields):
    """Write the user's `.claude.json`."""
    put(script.home, {".claude/.claude.json": fields})


def trust(script, *folders):
    """Write what the CLI does when the user trusts a folder in its terminal."""
    record(script, projects={str(folder): {"hasTrustDialogAccepted": True} for folder in folders})


def user_settings(script, settings):
    put(script.home, {".claude/settings.json": settings})


def sent(script):
    """All that the model has received."""
    return json.dumps([request.body for request in script.requests])


def ask(provider, folder, **options):
    """Take one turn, and return the texts of its warnings."""
    with Command.open(provider, working_dir=folder, **options) as command:
        events = list(command.send("go"))
    warnings = [event.text for event in events if isinstance(event, NoticeEvent) and event.level == "warning"]
    # In the plan mode, some versions remark that the scripted model has no classifier.
    return [warning for warning in warnings if "classifier" not in warning]


def names(folder):
    return {path.name for path in folder.iterdir()}
