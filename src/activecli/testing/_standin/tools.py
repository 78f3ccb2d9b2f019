"""What each tool does once it is allowed to. Each returns the text for the model, or raises `ToolError`."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Collection

from .host import Host, Json, new_uuid

_TAIL = 8192  # Bytes of a running command's output that are told.


class ToolError(Exception):
    """The call failed; the message goes to the model."""


def _bash(host: Host, arguments: Json) -> str:
    import shutil
    import subprocess
    import tempfile

    def kill() -> None:
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False)
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)

    # As under Claude Code, a command leads its own session and writes to a file, which its children may keep open.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, open(f"{folder}/output", "w+b") as output:
        process = subprocess.Popen(
            arguments["command"],
            shell=True,
            executable=None if sys.platform == "win32" else shutil.which("bash"),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        task = f"b{new_uuid()[:8]}"
        host.outputs[task] = output.name
        host.emit("system", subtype="task_started", task_type="local_bash", task_id=task, tool_use_id=host.call)
        try:
            with host.abortable(kill):
                status = process.wait()
        finally:
            del host.outputs[task]
        output.seek(0)
        text = output.read().decode(errors="replace").rstrip()
    if status:
        raise ToolError(f"Exit code {status}\n{text}".rstrip())
    return text or "(Bash completed with no output)"


def output_of(host: Host, task: str) -> Json:
    """The end of what a command has printed. Nothing, once it has ended."""
    try:
        with open(host.outputs[task], "rb") as file:
            start = file.seek(max(file.seek(0, os.SEEK_END) - _TAIL, 0))
            data = file.read(_TAIL)
    except (KeyError, OSError):
        return {}
    return {"output": data.decode(errors="replace"), "total_bytes": start + len(data), "truncated": start > 0}


def read_file(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace", newline="") as file:
        return file.read()


def _read(host: Host, arguments: Json) -> str:
    lines = read_file(arguments["file_path"]).splitlines()
    return "\n".join(f"{number}\t{line}" for number, line in enumerate(lines, 1))


def _write(host: Host, arguments: Json) -> str:
    path, data = arguments["file_path"], arguments["content"].encode()
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    with open(path, "wb") as file:
        file.write(data)
    return f"File created successfully at: {path}"


def _edit(host: Host, arguments: Json) -> str:
    path, old = arguments["file_path"], arguments["old_string"]
    text = read_file(path)
    if crlf := 0 < text.count("\r\n") == text.count("\n"):
        text, old = text.replace("\r\n", "\n"), old.replace("\r\n", "\n")
    count = text.count(old)
    if count == 0 or (count > 1 and not arguments.get("replace_all")):
        raise ToolError(f"Found {count} matches of the string to replace in {path}.")
    if not arguments["new_string"] and not old.endswith("\n") and f"{old}\n" in text:
        old += "\n"
    text = text.replace(old, arguments["new_string"])
    _write(host, {"file_path": path, "content": text.replace("\n", "\r\n") if crlf else text})
    return f"The file {path} has been updated successfully."


def _question(host: Host, arguments: Json) -> str:
    answers = ", ".join(f'"{question}"="{answer}"' for question, answer in arguments.get("answers", {}).items())
    return f"Your questions have been answered: {answers}." if answers else "The user did not answer the questions."


def _todos(host: Host, arguments: Json) -> str:
    return "Todos have been modified successfully."


def _agent(host: Host, arguments: Json) -> str:
    raise ToolError("A subagent cannot start another.")  # The main agent's turn runs this tool itself.


def _exit_plan(host: Host, arguments: Json) -> str:
    return f"User has approved your plan. You can now start coding.\n\n## Approved Plan:\n{arguments['plan']}"


# Each tool's function, and the arguments that it cannot do without.
TOOLS: dict[str, tuple[Callable[[Host, Json], str], dict[str, type]]] = {
    "Agent": (_agent, {"prompt": str, "description": str}),
    "AskUserQuestion": (_question, {"questions": list}),
    "Bash": (_bash, {"command": str}),
    "Edit": (_edit, {"file_path": str, "old_string": str, "new_string": str}),
    "ExitPlanMode": (_exit_plan, {"plan": str}),
    "Read": (_read, {"file_path": str}),
    "TodoWrite": (_todos, {"todos": list}),
    "Write": (_write, {"file_path": str, "content": str}),
}


def validate(name: str, arguments: Json, available: Collection[str] = TOOLS) -> None:
    if name not in available:
        raise ToolError(f"No such tool available: {name}. The stand-in has {', '.join(available) or 'none'}.")
    for key, kind in TOOLS[name][1].items():
        if not isinstance(arguments.get(key), kind):
            raise ToolError(f"InputValidationError: {name} needs `{key}`, a {kind.__name__}.")


def use(host: Host, name: str, arguments: Json) -> str:
    validate(name, arguments)
    try:
        return TOOLS[name][0](host, arguments)
    except (OSError, ValueError) as error:
        raise ToolError(str(error)) from error
