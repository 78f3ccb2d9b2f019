"""A conversation across providers, and its saved form. Only the methods of `Transcript` write it."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from activecli import _wire
from activecli.adapter import Exchange
from activecli.provider import Provider
from activecli.results import Result, ToolCall

FORMAT = "activecli.conversation"
VERSION = 2
"""It adds failed turns and `unconfirmed`. A conversation with neither is saved as version 1."""

MISSED_LIMIT = 100_000
"""The most characters of missed turns that an incoming provider is told. The latest turns are kept."""
LEFT_OUT = "[left out]"
"""The answer in the exchange that stands for the turns before those."""
_CALLS_IN_DIGEST = 50


class Delivery(msgspec.Struct):
    """Missed turns that went with a prompt whose turn has not completed, so that the CLI may not have kept them."""

    mark: str
    known_without: int
    """How many turns the session knows if it has not kept them."""
    known_with: int
    likely: bool = False
    """Whether the CLI showed signs of having them, which decides only if its adapter cannot tell."""


class ProviderSession(msgspec.Struct, kw_only=True):
    """One provider's share of the conversation."""

    id: str | None = None
    stage: Literal["new", "tried", "saved"] = "new"
    """`tried` has had a prompt but has finished no turn, so the CLI may or may not have stored it."""
    model: str | None = None
    turns_known: int = msgspec.field(default=0, name="told")
    """How many of the conversation's turns the session has taken or been told."""
    tools: str | None = None
    """A digest of the Python tools that the session began with."""
    unconfirmed: Delivery | None = None
    """While there is one, no prompt is sent: a new process first looks for its mark in the stored session."""


class Entry(msgspec.Struct):
    """A turn whose prompt reached the CLI. One that the agent took by itself has no message."""

    message: str
    result: Result[Any]
    error: str | None = None
    """The class of the error, if it failed. Its words are not kept, since they can quote a CLI's output."""

    def to_dict(self) -> dict[str, Any]:
        fields = {"message": _wire.scrub(self.message), "result": self.result.to_dict()}
        return fields if self.error is None else {**fields, "error": self.error}

    def is_news_to(self, provider: Provider) -> bool:
        """False for a turn that failed on this provider with nothing done, which its user sends again if need be."""
        return not self.error or self.result.provider != provider.name or bool(self.result.tool_calls)

    def exchange(self) -> Exchange:
        calls = self.result.tool_calls
        denied = {call.id for call in self.result.denials}
        lines = [_digest(call, call.id in denied) for call in calls[-_CALLS_IN_DIGEST:]]
        if len(calls) > len(lines):
            lines.insert(0, f"[{len(calls) - len(lines)} earlier tool calls]")
        if self.result.plan:
            lines.append(f"[plan]\n{self.result.plan}")
        lines.append(self.result.text)
        if self.error:
            lines.append(f"[this turn failed with {self.error}, and may be unfinished]")
        elif self.result.status == "interrupted":
            lines.append("[interrupted]")
        return Exchange(self.message or "[no message]", "\n".join(filter(None, lines)) or "[no answer]")


def _digest(call: ToolCall, denied: bool) -> str:
    subject = call.command or ", ".join(call.paths) or _wire.dumps(call.input).decode()
    outcome = "denied" if denied else "failed" if call.is_error else "unfinished" if call.output is None else "done"
    return f"[tool {call.name}: {_shorten(subject, 300)} ({outcome})]"


def _shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2 - 3]} […] {text[-(limit // 2) + 2 :]}"


class Transcript(msgspec.Struct, kw_only=True):
    """The turns of a conversation, and what each provider's session knows of them."""

    format: str = FORMAT
    version: int = VERSION
    working_dir: str
    provider: str
    """The name of the current provider."""
    sessions: dict[str, ProviderSession] = {}
    turns: list[Entry] = []
    total_cost_usd: float | None = 0.0

    def session(self, provider: Provider) -> ProviderSession:
        if provider.name not in self.sessions:
            self.sessions.setdefault(provider.name, ProviderSession(id=provider.new_session_id()))
        session = self.sessions[provider.name]
        if session.id is None and session.stage == "new":  # See `load`.
            session.id = provider.new_session_id()
        return session

    def resume(self, provider: Provider, session_id: str) -> None:
        """Take up a session that the CLI has stored."""
        model, known = self.session(provider).model, len(self.turns)
        self.sessions[provider.name] = ProviderSession(id=session_id, stage="saved", model=model, turns_known=known)

    def begin_again(self, provider: Provider) -> None:
        """Give the provider a new session, which knows none of the turns."""
        session = self.session(provider)
        session.id, session.stage, session.turns_known = provider.new_session_id(), "new", 0
        session.unconfirmed = None

    def forget_sessions(self) -> None:
        self.sessions.clear()

    def note_id(self, provider: Provider, session_id: str) -> None:
        self.session(provider).id = session_id

    def note_prompted(self, provider: Provider, tools: str | None, mark: str) -> None:
        if (session := self.session(provider)).stage == "new":
            session.stage, session.tools = "tried", tools
        if mark and provider.capabilities.resume:
            session.unconfirmed = Delivery(mark, session.turns_known, len(self.turns))

    def note_written(self, provider: Provider, model: str | None) -> None:
        """A prompt has reached the CLI, and with it the turns that its session had missed."""
        session = self.session(provider)
        session.model, session.turns_known = model, len(self.turns)

    def note_unstored(self, provider: Provider, turns_known: int) -> None:
        """The session did not keep the last prompt, so it knows only as many turns as it did before."""
        session = self.session(provider)
        session.turns_known, session.unconfirmed = turns_known, None

    def note_likely_stored(self, provider: Provider) -> None:
        if delivery := self.session(provider).unconfirmed:
            delivery.likely = True

    def confirm(self, provider: Provider, stored: bool | None) -> None:
        """Settle whether the session has kept the turns that it was last told. With `None`, nobody can tell."""
        session = self.session(provider)
        if delivery := session.unconfirmed:
            kept = delivery.likely if stored is None else stored
            session.turns_known = max(session.turns_known, delivery.known_with) if kept else delivery.known_without
            session.unconfirmed = None

    def note_saved(self, provider: Provider) -> None:
        self.session(provider).stage = "saved"

    def add(self, provider: Provider, entry: Entry) -> None:
        """Record a turn that this provider took."""
        session = self.session(provider)
        up_to_date = session.turns_known == len(self.turns)
        self.turns.append(entry)
        session.turns_known += up_to_date

    def history(self) -> list[Entry]:
        """The turns that completed or were interrupted."""
        return [entry for entry in self.turns[:] if entry.error is None]

    def missed(self, provider: Provider) -> tuple[Exchange, ...]:
        kept: list[Exchange] = []
        room = MISSED_LIMIT
        entries = [entry for entry in self.turns[self.session(provider).turns_known :] if entry.is_news_to(provider)]
        for entry in reversed(entries):
            whole = entry.exchange()
            exchange = Exchange(_shorten(whole.message, MISSED_LIMIT // 4), _shorten(whole.answer, MISSED_LIMIT // 2))
            room -= len(exchange.message) + len(exchange.answer) + 50
            if room < 0:
                kept.append(Exchange(f"[{len(entries) - len(kept)} earlier turns are left out]", LEFT_OUT))
                break
            kept.append(exchange)
        return tuple(reversed(kept))

    def mark(self, missed: tuple[Exchange, ...]) -> str:
        """The word that goes with missed turns. It differs for equal turns at another point of the conversation."""
        if not missed:
            return ""
        from binascii import crc32

        return f"history-{len(self.turns)}-{crc32(ascii(missed).encode()):08x}"

    def charge(self, cost_usd: float | None) -> None:
        total = self.total_cost_usd
        self.total_cost_usd = None if total is None or cost_usd is None else round(total + cost_usd, 12)

    def save(self, provider: Provider, model: str | None) -> str:
        """The saved form, with the provider and the model that are to take the next turn."""
        import json

        current = msgspec.structs.replace(self.session(provider), model=model)
        saved = {**msgspec.structs.asdict(self), "provider": provider.name}
        saved["sessions"] = msgspec.to_builtins({**self.sessions, provider.name: current})
        for session in saved["sessions"].values():
            if session["unconfirmed"] is None:
                del session["unconfirmed"]
        unconfirmed = any("unconfirmed" in session for session in saved["sessions"].values())
        saved["turns"] = [entry.to_dict() for entry in self.turns[:]]
        saved["version"] = VERSION if unconfirmed or any("error" in turn for turn in saved["turns"]) else 1
        # json, as it can write and read a directory whose name is not valid Unicode
        return json.dumps(saved, separators=(",", ":"))

    @classmethod
    def load(cls, state: str | bytes) -> Transcript:
        import json

        try:
            saved = json.loads(state.removeprefix("\ufeff") if isinstance(state, str) else state)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"the state is not JSON, so it is not what save() returned: {error}") from None
        if not isinstance(saved, dict) or saved.get("format") != FORMAT:
            raise ValueError("the state is not a conversation that save() returned")
        if saved.get("version") not in (1, VERSION):
            raise ValueError(
                f"the state has version {saved.get('version')!r}, and the newest known is {VERSION}: upgrade activecli"
            )
        try:
            conversation = msgspec.convert(saved, cls)
        except msgspec.ValidationError as error:
            raise ValueError(f"the state is damaged: {error}") from None
        for session in conversation.sessions.values():
            if session.stage == "new":  # Its id is only reserved, and each copy of the state would begin it.
                session.id = None
        return conversation
