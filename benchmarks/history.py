"""Generated Claude Code history, and the process that is measured reading it. Linux only."""

import json
import os
import re
import sys
import time
from pathlib import Path
from uuid import UUID

SESSIONS = 2000
_CODE = "".join(f'{n:6}\t    total = add(total, rows[{n}]["price"])  # keep a running sum\n' for n in range(400))
_USAGE = {"input_tokens": 9, "cache_creation_input_tokens": 300, "cache_read_input_tokens": 20000, "output_tokens": 90}


def session_id(number: int) -> str:
    return str(UUID(int=number + 1, version=4))


def _lines(session: str, cwd: str):
    """A prompt, then steps for ever: a reply, a tool call and its result, in the CLI's order of keys."""
    common = {"userType": "external", "cwd": cwd, "sessionId": session, "version": "2.1.358", "gitBranch": "main"}
    number = 0

    def entry(role, content, **more):
        nonlocal number
        number += 1
        start = {"parentUuid": session_id(number - 1) if number > 1 else None, "isSidechain": False, "type": role}
        message = {"role": role, "content": content, **more}
        return (
            start | {"message": message, "uuid": session_id(number), "timestamp": "2026-01-02T03:04:05.678Z"} | common
        )

    yield {"type": "queue-operation", "operation": "dequeue", "timestamp": "2026-01-02T03:04:05.600Z"}
    yield entry("user", "Find out why the totals are wrong, and fix it. " * 3)
    yield {"type": "ai-title", "aiTitle": "Fix the totals", "sessionId": session}
    while True:
        reply, call = {"id": f"msg_{number}", "model": "claude-opus-5-6", "usage": _USAGE}, f"toolu_{number}"
        yield entry("assistant", [{"type": "text", "text": "I will read the next file. " * 8}], **reply)
        yield entry("assistant", [{"type": "tool_use", "id": call, "name": "Read", "input": {"path": cwd}}], **reply)
        output = _CODE[: (500, 2000, 4000, 16000)[number % 4]]
        result = entry("user", [{"tool_use_id": call, "type": "tool_result", "content": output}])
        yield result | {"toolUseResult": {"type": "text", "file": {"filePath": cwd, "content": output}}}


def write_session(root: Path, number: int, size: int, project: str = "") -> None:
    project = project or f"/home/me/project{number % 40}"
    folder = root / "projects" / re.sub("[^A-Za-z0-9]", "-", project)
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / f"{session_id(number)}.jsonl", "w") as file:
        for record in _lines(session_id(number), project):
            size -= file.write(json.dumps(record, separators=(",", ":")) + "\n")
            if size <= 0:
                break


def _activecli():
    from activecli.claude import ClaudeHome

    def listing(limit):
        return [(each.id, each.title, each.preview) for each in ClaudeHome().sessions(limit=limit)]

    return listing, lambda session: (entry.message for entry in ClaudeHome().read_session(session))


def _peer():
    from claude_agent_sdk import get_session_messages, list_sessions

    def listing(limit):
        return [(each.session_id, each.custom_title, each.first_prompt) for each in list_sessions(limit=limit)]

    return listing, lambda session: (entry.message for entry in get_session_messages(session))


def main(contender: str, root: str, job: str) -> None:
    os.environ["CLAUDE_CONFIG_DIR"] = root
    listing, messages = _activecli() if contender == "activecli" else _peer()
    began, cpu = time.perf_counter(), time.process_time()
    if job == "read":
        found = sum(len(message["content"]) > 0 for message in messages(session_id(0)) if message)
    else:
        found = sum(map(all, listing(None if job == "all" else int(job))))
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    print(json.dumps({"CPU, ms": cpu * 1e3, "Time, ms": seconds * 1e3, "Peak, MB": peak, "Found": found}))


if __name__ == "__main__":
    main(*sys.argv[1:])
