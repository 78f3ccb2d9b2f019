"""A stored session's messages, as turns."""

from __future__ import annotations

from activecli._providers import told
from activecli._providers.acp import frames
from activecli._providers.acp.opencode import endings
from activecli._providers.acp.opencode.sessions.anchors import anchor_of, is_broken_summary
from activecli._providers.acp.opencode.sessions.database import Message
from activecli._providers.acp.opencode.tools import KINDS
from activecli._providers.acp.profile import AcpProfile
from activecli._wire import as_texts
from activecli.adapter import TOOL_SERVER, Json, as_object, as_text
from activecli.results import ToolCall
from activecli.sessions import StoredTurn


def unfolded(stored: str) -> tuple[list[StoredTurn], str]:
    return told.unfolded(stored.removeprefix(frames.WORD_JOINER))


def turns(messages: list[Message], profile: AcpProfile) -> list[StoredTurn]:
    groups: list[list[Message]] = []
    for message in messages:
        if message.info.get("role") == "user" and not _is_opencodes_own(message, groups[-1] if groups else []):
            groups.append([])
        if groups:
            groups[-1].append(message)
    found: list[StoredTurn] = []
    for prompt, *rest in groups:
        missed, asked = unfolded(_prompt(prompt))
        calls = [_call(part, profile) for message in rest for part in _of_type(message, "tool")]
        anchors = filter(None, (anchor_of(each.info) for each in rest if not is_broken_summary(each.info)))
        found += *missed, StoredTurn(message=asked, text=_answer(rest), tool_calls=calls, _anchors=tuple(anchors))
    return found


def _of_type(message: Message, kind: str) -> list[Json]:
    return [part for part in message.parts if part.get("type") == kind]


def _prompt(message: Message) -> str:
    texts = [as_text(part.get("text")) for part in _of_type(message, "text") if not part.get("synthetic")]
    commands = [f"/{as_text(part.get('command'))}" for part in _of_type(message, "subtask")]
    return "\n".join(texts or commands)


def _is_opencodes_own(message: Message, turn: list[Message]) -> bool:
    """Whether a user's message only asks for a summary, or has the model go on after one or after a subagent."""
    if _of_type(message, "compaction"):
        return True
    after_summary = len(turn) > 2 and turn[-1].info.get("summary") is True
    if message.parts and all(part.get("synthetic") for part in message.parts):
        return after_summary or bool(turn and _of_type(turn[0], "subtask"))
    # After a request that did not fit, OpenCode repeats the prompt.
    overflow = after_summary and any(part.get("overflow") for part in _of_type(turn[-2], "compaction"))
    return overflow and not is_broken_summary(turn[-1].info) and _prompt(message) == _prompt(turn[0])


def _answer(messages: list[Message]) -> str:
    """That of the last model call. One from before a compaction stands, unless the model went on to use a tool."""
    answer, finished, standing = "", False, None
    for message in messages:
        info = message.info
        if info.get("summary") is True:
            standing = answer if standing is None and finished else standing
        elif info.get("role") == "assistant":
            texts: list[str] | None = []
            for part in message.parts:
                details = as_object(part.get("metadata"))
                if part.get("type") == "step-start" or details.get("providerExecuted"):  # A retry, or a search.
                    texts = [] if texts is not None or part.get("type") == "step-start" else None
                elif part.get("type") == "tool":
                    texts = standing = None
                elif part.get("type") == "text" and texts is not None and not _is_commentary(details):
                    texts.append(as_text(part.get("text")))
            finish, error = as_text(info.get("finish")), as_object(info.get("error"))
            answer = "" if endings.breaks_off(finish, error) else "".join(texts or ())
            finished = finish == "stop" and not error and texts is not None
    return answer if standing is None else standing


def _is_commentary(details: Json) -> bool:
    return any(as_object(each).get("phase") == "commentary" for each in details.values())


def _call(part: Json, profile: AcpProfile) -> ToolCall:
    name, state = as_text(part.get("tool")), as_object(part.get("state"))
    given, output = as_object(state.get("input")), as_text(state.get("output") or state.get("error"))
    if name == "read":  # A live call has the content without the wrapping that the model gets.
        shown = as_object(state.get("metadata"))
        output = as_text(shown.get("text")) or "\n".join(as_texts(shown.get("entries"))) or output
    place = {"path": given.get("filePath") or given.get("path")}
    call = {"kind": KINDS.get(name), "rawInput": given, "locations": [place]}
    return ToolCall(
        id=as_text(part.get("callID")),
        output=output[:4000] if state.get("status") in ("completed", "error") else None,
        is_error=state.get("status") == "error" or profile.went_wrong({"rawOutput": state}, output),
        **frames.call_fields(name.removeprefix(f"{TOOL_SERVER}_"), call, profile),
    )
