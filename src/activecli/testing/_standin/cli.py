"""The stand-in's command line, start-up and stdin. Turns run one after another on a second thread."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NoReturn

from . import forms
from .host import Host, Json, new_uuid
from .model import has_subscription, key_source
from .permissions import set_mode
from .session import DEFAULT_MODEL, MODES, VERSION, WINDOW, Session
from .tools import output_of, read_file
from .turn import Turn, lifecycle

# Flags whose promise the stand-in cannot keep. Others that it does not know change nothing that it does.
_UNSUPPORTED = ("--continue", "--max-budget-usd")
_COMPACT = {"name": "compact", "description": "Summarise the conversation", "argumentHint": "<instructions>"}
_BYTES_PER_TOKEN = 4
_PROMPT_FLAGS = ("--system-prompt", "--append-system-prompt")
_PROMPT_FIELDS = ("systemPrompt", "appendSystemPrompt")


def main(argv: list[str]) -> None:
    flags = _parse(argv)
    if "--version" in flags or "-v" in flags:
        print(f"{VERSION} (Claude Code stand-in)")
        return
    if flags.get("--input-format") != ["stream-json"]:
        _exit(1, "Error: the stand-in has only --version and --input-format stream-json.")
    for flag in _UNSUPPORTED:
        if flag in flags:
            _exit(1, f"Error: the stand-in does not have {flag}. Test this on the real CLI: script.provider(Claude).")
    resumed = [] if "--fork-session" in flags else flags.get("--resume", [])
    session = Session((resumed or flags.get("--session-id") or [new_uuid()])[-1], flags)
    host = Host(session.id)
    _prepare(host, session)

    def stop(number: int, frame: object) -> None:
        host.interrupt()  # This kills the running command, which is in a group of its own.
        _exit(0 if number == signal.SIGINT else 128 + number)

    for name in ("SIGTERM", "SIGINT", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), stop)
    prompts: SimpleQueue[Json | None] = SimpleQueue()
    worker = threading.Thread(target=_play, args=(host, session, prompts), daemon=True)
    worker.start()
    _listen(host, session, prompts)
    host.hang_up()
    prompts.put(None)
    worker.join()


def _parse(argv: list[str]) -> dict[str, list[str]]:
    flags: dict[str, list[str]] = {}
    values: list[str] = []
    for argument in argv:
        if argument.startswith("-"):
            name, equals, value = argument.partition("=")
            values = flags.setdefault(name, [])
            if equals:
                values.append(value)
        else:
            values.append(argument)
    return flags


def _prepare(host: Host, session: Session) -> None:
    if session.mode not in MODES:
        _exit(1, f"error: option '--permission-mode <mode>' argument '{session.mode}' is invalid.")
    if "--dangerously-skip-permissions" in session.flags:
        session.mode = "bypassPermissions"
    earlier = session.flag("--resume")
    if earlier != session.id and os.path.exists(session.transcript.path):
        _exit(1, f"Error: Session ID {session.id} is already in use.")
    if earlier:
        _resume(host, session, earlier)
    session.model = session.flag("--model", session.model)
    for index, flag in enumerate(_PROMPT_FLAGS):
        path = session.flag(f"{flag}-file")
        session.system[index] = read_file(path) if path else session.flag(flag, session.system[index])


def _resume(host: Host, session: Session, earlier: str) -> None:
    def fail(message: str, **reason: str) -> NoReturn:
        host.emit("result", subtype="error_during_execution", is_error=True, num_turns=0, errors=[message], **reason)
        _exit(1, message)

    try:
        session.transcript.load(earlier)
    except OSError:
        fail(f"No conversation found with session ID: {earlier}", startup_failure_reason="resume_target_not_found")
    if last := session.flag("--resume-session-at"):
        if (place := session.transcript.place(last)) is None:
            fail(f"No message found with message.uuid of: {last}")
        del session.transcript.records[place + 1 :]
    session.recall()


def _rewind(session: Session, target: str) -> Json:
    if (place := session.transcript.place(target)) is None:
        return {"rewound": False, "reason": "target_not_found"}
    model = session.model
    session.transcript.rewind(place)
    session.recall()
    session.model = model
    return {"rewound": True}


def _listen(host: Host, session: Session, prompts: SimpleQueue[Json | None]) -> None:
    for line in sys.stdin.buffer:
        if not line.strip():
            continue
        try:
            frame = json.loads(line)
            match frame["type"]:
                case "user":
                    lifecycle(host, frame.get("uuid"), "queued")
                    prompts.put(frame)
                case "control_response":
                    host.answer(frame["response"])
                case "control_request":
                    response = {"request_id": frame["request_id"], **_control(host, session, frame["request"])}
                    host.write({"type": "control_response", "response": response})
                    if frame["request"]["subtype"] == "interrupt":
                        if frame["request"].get("cancel_queued"):
                            _cancel_queued(host, prompts)
                        host.interrupt()  # Last, so that the answer comes ahead of the turn's result.
        except (ValueError, KeyError, TypeError) as error:
            host.interrupt()
            _exit(1, f"Error parsing streaming input line: {error!r}")


def _cancel_queued(host: Host, prompts: SimpleQueue[Json | None]) -> None:
    with suppress(Empty):
        while prompt := prompts.get_nowait():
            lifecycle(host, prompt.get("uuid"), "cancelled")


def _control(host: Host, session: Session, request: Json) -> Json:
    response: Json
    match request["subtype"]:
        case "initialize":
            session.hooks = request.get("hooks") or {}
            session.schema, session.servers = request.get("jsonSchema"), request.get("sdkMcpServers", [])
            for index, field in enumerate(_PROMPT_FIELDS):
                if (text := request.get(field)) is not None:
                    session.system[index] = text if isinstance(text, str) else "\n".join(text)
            login = {"tokenSource": "CLAUDE_CODE_OAUTH_TOKEN"} if has_subscription() else {}
            response = {
                "commands": [] if "--disable-slash-commands" in session.flags else [_COMPACT],
                "agents": [],
                "models": [{"value": DEFAULT_MODEL}],
                "account": {"apiKeySource": key_source(), "apiProvider": "firstParty", **login},
                "pid": os.getpid(),
                "claude_code_version": VERSION,
            }
        case "get_usage":
            response = {"session": {"model_usage": dict(session.spent)}}
        case "get_context_usage":
            response = {"totalTokens": len(json.dumps(session.messages)) // _BYTES_PER_TOKEN, "maxTokens": WINDOW}
        case "get_task_output":
            response = output_of(host, request["task_id"])
        case "mcp_status":
            response = {"mcpServers": forms.servers(session)}
        case "rewind_conversation":
            response = _rewind(session, request["target_message_uuid"])
        case "interrupt":
            response = {"still_queued": []}
        case "set_model":
            session.model = request.get("model") or DEFAULT_MODEL
            response = {"model": session.model}
        case "set_permission_mode":
            if request["mode"] not in MODES:
                return {"subtype": "error", "error": f"Invalid mode: {request['mode']}", "error_code": "invalid_mode"}
            set_mode(host, session, request["mode"])
            response = {"mode": session.mode}
        case other:
            error = f"Unsupported control request subtype: {other}"
            return {"subtype": "error", "error": error, "error_code": "unsupported_request"}
    return {"subtype": "success", "response": response}


def _play(host: Host, session: Session, prompts: SimpleQueue[Json | None]) -> None:
    succeeded = True
    try:
        for index, prompt in enumerate(iter(prompts.get, None)):
            succeeded = Turn(host, session, prompt).run(index)
    except Exception:  # Left to end only this thread, it would leave the host waiting for ever.
        import traceback

        _exit(1, traceback.format_exc())
    _exit(0 if succeeded else 1)


def _exit(status: int, message: str = "") -> NoReturn:
    try:
        if message:
            print(message, file=sys.stderr, flush=True)
    finally:
        os._exit(status)
