"""Writes Gemini CLI's files for a test: the user's, in a script's home, and a project's."""

import json
import shlex
import sys
from textwrap import dedent


def put(path, content):
    """Write text, or anything else as JSON, and make the folders."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def change_settings(script, **sections):
    path = script.home / ".gemini" / "settings.json"
    return put(path, json.loads(path.read_text()) | sections)


def record_trust(script, levels):
    return put(script.home / ".gemini" / "trustedFolders.json", {str(path): level for path, level in levels.items()})


def rule(tool, decision, priority=100, **fields):
    """One rule of a policy file."""
    fields = {"toolName": tool, "decision": decision, "priority": priority, **fields}
    return "[[rule]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())


def user_policy(script, *rules):
    return put(script.home / ".gemini" / "policies" / "mine.toml", "".join(rules))


def made(folder):
    """The names of the visible files in a folder."""
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))


def seen(script):
    """All that the model has been sent."""
    return "\n".join(f"{request.system}\n{request.transcript}" for request in script.requests)


def hooks(folder, **scripts):
    """The `hooks` setting for Python scripts by event. Each has the hook's input as `given`, and `answer(**fields)`."""
    opening = "import json, sys\ngiven = json.load(sys.stdin)\nanswer = lambda **fields: print(json.dumps(fields))\n"
    paths = {event: put(folder / f"{event}.py", opening + dedent(script)) for event, script in scripts.items()}
    return {
        event: [{"hooks": [{"type": "command", "command": shlex.join([sys.executable, "-IS", str(path)])}]}]
        for event, path in paths.items()
    }
