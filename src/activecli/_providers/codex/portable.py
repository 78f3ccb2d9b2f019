"""A thread as a value that can travel, and its way back into a `CODEX_HOME`.

The value has the history alone, in one piece: Codex's files point into each other by byte offsets, which masking a
secret would shift. Both ways it passes the same filter, so that no setting, account or permission travels with it.
"""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime

from activecli import _wire
from activecli._providers.codex.rollouts import Rollouts, payload, turn_ids
from activecli.adapter import Json, StoreAccess, as_int, as_object

_OF_HEAD = {"base_instructions": dict, "dynamic_tools": list, "multi_agent_version": str, "cli_version": str}
_OF_TURN = "turn_id", "root_turn_id", "model", "comp_hash", "multi_agent_version", "summary", "effort"
_STRICT = {"approval_policy": "untrusted", "sandbox_policy": {"type": "read-only"}}
_RECORDS = "response_item", "compacted", "world_state", "turn_context", "event_msg", "retained_context"
_AGENTS = "inter_agent_communication", "inter_agent_communication_metadata"
_EVENTS = (
    *("task_started", "task_complete", "turn_aborted", "item_completed", "token_count"),
    *("user_message", "agent_message", "context_compacted", "thread_rolled_back"),  # Of older threads.
)


def exported(records: Iterator[Json]) -> Json:
    head = payload(next(records), "session_meta")
    return {"head": _head(head), "records": list(filter(None, map(_portable, records)))}


def checked(value: object) -> Json:
    """Raises `ValueError` for what `exported` cannot have given."""
    head, records = as_object(value).get("head"), as_object(value).get("records")
    if not isinstance(head, dict) or not isinstance(records, list):
        raise ValueError("it is not a session of Codex's")
    if not all(isinstance(one, dict) and isinstance(one.get("payload"), dict) for one in records):
        raise ValueError("one of its records is not Codex's")
    if not turn_ids(records):
        raise ValueError("it has no turn")
    return {"head": _head(head), "records": list(filter(None, map(_portable, records)))}


def _head(head: Json) -> Json:
    kept = {name: head[name] for name, kind in _OF_HEAD.items() if isinstance(head.get(name), kind)}
    return {**kept, "history_mode": "paginated" if head.get("history_mode") == "paginated" else "legacy"}


def _portable(record: Json) -> Json | None:
    kind, held = record.get("type"), as_object(record.get("payload"))
    if kind not in (*_RECORDS, *_AGENTS) or (kind == "event_msg" and held.get("type") not in _EVENTS):
        return None
    if kind == "turn_context":
        held = {name: held[name] for name in _OF_TURN if name in held}
    elif kind == "event_msg":
        held = {name: value for name, value in held.items() if name != "rate_limits"}
    return {"type": kind, "payload": held, **({"metadata": record["metadata"]} if "metadata" in record else {})}


class Restorer:
    def __init__(self, access: StoreAccess, rollouts: Rollouts, model_provider: str) -> None:
        self._access, self._rollouts, self._model_provider = access, rollouts, model_provider
        self._folder = access.files.realpath(access.working_dir)

    def restore(self, thread: str, value: Json) -> str:
        """The id of a thread that has these turns. It is a new one if that of `thread` has gone another way."""
        while not self._settle(thread, value):
            # The same value comes to the same id again, so that loading it twice makes one copy.
            ending = uuid.uuid5(uuid.UUID(thread), turn_ids(value["records"])[-1])
            thread = thread[:19] + str(ending)[19:]
        return thread

    def _settle(self, thread: str, value: Json) -> bool:
        if self._rollouts.latest(thread) is None and self._create(thread, value):
            return True
        if (path := self._rollouts.latest(thread)) is None:
            return False
        # A process that has the thread open holds this lock.
        with self._access.lock(os.path.join(self._rollouts.home, "thread-writer-locks", f"{thread}.lock")) as locked:
            try:
                own = exported(self._rollouts.records(path))["records"]
            except OSError:
                return False
            ours, theirs = turn_ids(own), turn_ids(value["records"])
            if ours[: len(theirs)] == theirs:
                return True
            # What follows the last turn here, such as turns that it was told, must be in the value too.
            known = [_identity(record) for record in value["records"][: len(own)]]
            if not locked or list(map(_identity, own)) != known or self._rollouts.latest(thread) != path:
                return False
            if self._rollouts.ever_had(thread, theirs[len(ours)]):  # This copy was rewound, and so is the newer one.
                return False
            # Forks and Codex's index point into the bytes that are there, so those stay as they are.
            content = self._access.files.read(path, 1 << 30)
            last = as_object(_wire.loads(content[content.rfind(b"\n", 0, -1) + 1 :]))
            if not last or not content.endswith(b"\n"):
                return False
            ordinal = as_int(last.get("ordinal"))
            added = self._lines(thread, value["records"][len(own) :], None if ordinal is None else ordinal + 1)
            return self._access.put(path, [content, *added], replace=True)

    def _create(self, thread: str, value: Json) -> bool:
        """False if another load has just done so. The name follows from the id, so that only one can take it."""
        begun = datetime.fromtimestamp(min(int(thread[:8] + thread[9:13], 16) // 1000, 1 << 32), UTC)
        folder = os.path.join(self._rollouts.home, "sessions", f"{begun:%Y}", f"{begun:%m}", f"{begun:%d}")
        head = {"cli_version": "", **value["head"], "id": thread, "session_id": thread, "timestamp": _now()}
        head |= {"cwd": self._folder, "originator": "activecli", "source": "vscode"}
        first = {"type": "session_meta", "payload": {**head, "model_provider": self._model_provider}}
        lines = self._lines(thread, [first, *value["records"]], 0 if head["history_mode"] == "paginated" else None)
        path = os.path.join(folder, f"rollout-{begun:%Y-%m-%dT%H-%M-%S}-{thread}.jsonl")
        return self._access.put(path, lines, replace=False)

    def _lines(self, thread: str, records: list[Json], first: int | None) -> Iterator[bytes]:
        now = _now()
        for place, record in enumerate(records):
            held = record["payload"]
            if record["type"] == "turn_context":
                held = {**held, **_STRICT, "cwd": self._folder}
            elif payload(record, "event_msg", "item_completed"):
                held = {**held, "thread_id": thread}
            ordinal = {} if first is None else {"ordinal": first + place}
            yield _wire.one_line({"timestamp": now, **ordinal, **record, "payload": held}) + b"\n"


def _identity(record: Json) -> object:
    """Enough to tell a record by, whether or not a secret in it has been masked."""
    held = record["payload"]
    return record["type"], held.get("type"), held.get("id"), held.get("turn_id")


def _now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"
