"""Claude Code's stream-json. A delta has the fields, and so the size, of one from the real CLI."""

import json
import re
import uuid
from collections.abc import Iterable
from typing import Any, BinaryIO

from benchmarks.replay.workload import DELTA, Workload

_MODEL = "replay"
_USAGE = {"input_tokens": 100, "output_tokens": 1}


def serve(argv: list[str], requests: Iterable[Any], out: BinaryIO) -> None:
    given = re.search(r"--session-id[ =](\S+)", " ".join(argv))
    session = given[1] if given else str(uuid.uuid4())
    for turn, request in enumerate(requests):
        if request["type"] == "control_request":
            response = {"subtype": "success", "request_id": request["request_id"], "response": {}}
            out.write(_line(type="control_response", response=response))
        elif request["type"] == "user":
            frames = Frames(session, turn)
            out.write(frames.init())
            Workload.from_prompt(request["message"]["content"]).play(frames, out)
            out.write(frames.result(request.get("uuid")))
        out.flush()


def _line(**frame: Any) -> bytes:
    return json.dumps(frame, separators=(",", ":")).encode() + b"\n"


class Frames:
    def __init__(self, session: str, turn: int) -> None:
        self._session = session
        self._turn = turn

    def init(self) -> bytes:
        return self._frame("system", subtype="init", model=_MODEL, permissionMode="default", tools=[], mcp_servers=[])

    def block(self, number: int, deltas: int) -> tuple[bytes, bytes, bytes]:
        message = f"msg_{self._turn}_{number}"

        def stream(kind: str, **fields: Any) -> bytes:
            return self._frame("stream_event", event={"type": kind, **fields}, api_message_id=message)

        return (
            stream("message_start", message=_message(message))
            + stream("content_block_start", index=0, content_block={"type": "text", "text": ""}),
            stream("content_block_delta", index=0, delta={"type": "text_delta", "text": DELTA}),
            self._frame("assistant", message=_message(message, {"type": "text", "text": DELTA * deltas}))
            + stream("content_block_stop", index=0)
            + stream("message_stop"),
        )

    def tool_call(self, number: int, output: str) -> bytes:
        call = f"toolu_{self._turn}_{number}"
        use = {"type": "tool_use", "id": call, "name": "Bash", "input": {"command": "make"}}
        result = {"type": "tool_result", "tool_use_id": call, "content": output}
        asked = self._frame("assistant", message=_message(f"msg_{call}", use))
        return asked + self._frame("user", message={"role": "user", "content": [result]})

    def result(self, message_uuid: str | None) -> bytes:
        return self._frame(
            "result",
            subtype="success",
            is_error=False,
            terminal_reason="completed",
            result="",
            num_turns=1,
            duration_ms=1,
            duration_api_ms=1,
            total_cost_usd=0,
            usage=_USAGE,
            user_message_uuids=[message_uuid] if message_uuid else [],
        )

    def _frame(self, kind: str, **fields: Any) -> bytes:
        return _line(type=kind, **fields, session_id=self._session, parent_tool_use_id=None, uuid=str(uuid.uuid4()))


def _message(message_id: str, *content: Any) -> dict[str, Any]:
    return {"id": message_id, "role": "assistant", "model": _MODEL, "content": content, "usage": _USAGE}
