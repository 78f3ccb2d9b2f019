"""The saved form of a conversation: a `Transcript` as JSON, with a format and a version.

Version 2 added failed turns and `unconfirmed`. Version 3 added anchors, checkpoints, the worktree, the place and
carried sessions. Each field that a version added has a default, so an older value loads as it is.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from activecli import _checks
from activecli._command.conversation import Transcript
from activecli.provider import Provider

FORMAT = "activecli.conversation"
VERSION = 3

_NOWHERE = "in a turn"
_CREDENTIAL_NAME = r"(?i)(key|token|secret|passw(or)?d|passphrase|credentials?|authorization|cookie)$"
_PASSWORD_IN_URL = r"://[^/\s:@]*:([^/\s@]+)@"
_CREDENTIAL = r"(?![A-Za-z]+$|\d+$|[/~.])[\w.+/=~:@!#$%^&*-]{8,}"


def fields(transcript: Transcript, provider: Provider, model: str | None, *, in_turn: bool) -> dict[str, Any]:
    """A copy as plain data, with the provider and the model that are to take the next turn. Call it under the lock."""
    current = msgspec.structs.replace(transcript.session(provider), model=model)
    sessions = {**transcript.sessions, provider.name: current}
    for name, session in sessions.items():
        if in_turn and session.reached > len(transcript.turns):  # It has a turn that is not saved, so it has moved on.
            sessions[name] = msgspec.structs.replace(session, head=_NOWHERE, prompts_since=0)
    bare = msgspec.structs.replace(transcript, turns=[], sessions=sessions)
    turns = [entry.to_dict() for entry in transcript.turns[:]]
    return {
        "format": FORMAT,
        "version": VERSION,
        **msgspec.to_builtins(bare),
        "provider": provider.name,
        "turns": turns,
    }


def dumps(saved: dict[str, Any], settings: Iterable[Mapping[str, Any]]) -> str:
    """The text, in whose turns and sessions each credential of the settings is masked, at the same length."""
    if hidden := sorted({secret for one in settings for secret in _credentials(one)}, key=len, reverse=True):
        pattern = re.compile("|".join(map(re.escape, hidden)))
        saved = {**saved, **{part: _masked(saved[part], pattern) for part in ("turns", "carried")}}
    return json.dumps(saved, separators=(",", ":"))  # json, as it can write a folder's name that is not valid Unicode


def _credentials(settings: Mapping[str, Any]) -> Iterable[str]:
    """This is narrower than what a log masks, as a word or a number that is taken for a secret is lost for good."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _credentials(value)
        elif isinstance(value, list | tuple):
            for item in value:
                yield from _credentials({name: item})
        elif isinstance(value, str):
            found = re.findall(_PASSWORD_IN_URL, value) if "://" in value else []
            if re.search(_CREDENTIAL_NAME, name):
                found.append(value.rpartition(" ")[2])  # the token of "Bearer token"
            yield from (token for token in found if re.fullmatch(_CREDENTIAL, token))


def _masked(value: Any, pattern: re.Pattern[str]) -> Any:
    if isinstance(value, str):
        return pattern.sub(lambda found: "*" * len(found[0]), value)
    if isinstance(value, dict):
        return {name: _masked(item, pattern) for name, item in value.items()}
    return [_masked(item, pattern) for item in value] if isinstance(value, list) else value


def load(state: str | bytes) -> Transcript:
    try:
        saved = json.loads(state.removeprefix("\ufeff") if isinstance(state, str) else state)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the state is not JSON, so it is not what save() returned: {error}") from None
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise ValueError("the state is not a conversation that save() returned")
    if saved.get("version") not in range(1, VERSION + 1):
        raise ValueError(
            f"the state has version {saved.get('version')!r}, and the newest known is {VERSION}: upgrade activecli"
        )
    try:
        transcript = msgspec.convert(saved, Transcript)
        msgspec.json.encode([entry.result.tool_calls for entry in transcript.turns])
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        raise ValueError(f"the state is damaged: {error}") from None
    _check_words(transcript)
    transcript.note_loaded(portable=bool(saved.get("portable")))
    return transcript


def _check_words(transcript: Transcript) -> None:
    """Models, anchors and the ids beside them reach a CLI's arguments."""
    words = [word for entry in transcript.turns if entry.anchor for word in (entry.anchor, entry.result.session_id)]
    for session in transcript.sessions.values():
        words += msgspec.structs.astuple(session.fork) if session.fork else ()
        words += [session.rewind_to] if session.rewind_to is not None else ()
    if not all(word and word.isprintable() and not word.startswith("-") for word in words):
        raise ValueError("the state is damaged: it has a point in a session that no CLI would give")
    for session in transcript.sessions.values():
        if session.model is not None:
            _checks.word("the state is damaged: a model's name", session.model)
    if any(entry.result._line is not None for entry in transcript.turns):
        raise ValueError("the state is damaged: a result has the field _line, which is never saved")
    if transcript.unread is not None and transcript.unread not in transcript.sessions:
        raise ValueError("the state is damaged: it resumes a session that it does not name")
