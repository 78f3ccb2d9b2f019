"""A conversation across providers. Only the methods of `Transcript` write it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from activecli._command.entries import Entry, exchanges
from activecli._command.placed import PlaceMark
from activecli.adapter import Branch, Exchange
from activecli.provider import Provider
from activecli.results import Result
from activecli.sessions import StoredTurn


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
    reached: int = 0
    """How many turns it has had a prompt for, also one that a fallback then took over."""
    retold: int = 0
    """Of so many turns it is told this provider's own, even without `carry_context`."""
    fork: Branch | None = None
    """The point of which it is a copy. It is kept until the CLI is known to have stored the copy."""
    rewind_to: str | None = None
    """The anchor to which the stored session has yet to go back."""
    head: str | None = None
    """Its latest anchor."""
    prompts_since: int | None = None
    """How many prompts it has had since `head`, or without one, in all. `None` if that is not known."""
    shared: bool = False
    """Whether a saved conversation names it, so that another command may have added turns."""
    travelled: bool = False
    """Whether it comes from a portable save or from another worktree, and may not have arrived."""
    folder: str | None = None
    """The working directory of the last turn that it completed."""


class Worktree(msgspec.Struct, frozen=True):
    """The private copy in which a conversation works."""

    name: str
    origin: str
    """The working directory of which it is a copy."""


class Transcript(msgspec.Struct, kw_only=True):
    """The turns of a conversation, and what each provider's session knows of them."""

    working_dir: str
    provider: str
    """The name of the provider with which it was saved."""
    sessions: dict[str, ProviderSession] = {}
    turns: list[Entry] = []
    total_cost_usd: float | None = 0.0
    unread: str | None = None
    """The provider of a resumed session whose earlier turns have yet to be read."""
    partial: bool = False
    """Whether those could not be read, so that only that session knows the beginning."""
    checkpoints: bool = False
    worktree: Worktree | None = None
    place: PlaceMark | None = None
    carried: dict[str, dict[str, Any]] = {}
    """From a portable save: the exported sessions that have yet to be restored, by provider and id."""

    def session(self, provider: Provider) -> ProviderSession:
        """The provider's session, fitted to what its CLI can do."""
        if provider.name not in self.sessions:
            self.sessions.setdefault(provider.name, ProviderSession(prompts_since=0))
        if self.sessions[provider.name].rewind_to and not provider.capabilities.native_rewind:
            self.branch(provider.name)
        if self.sessions[provider.name].fork and not provider.capabilities.native_fork:
            self.retell(provider.name)
        session = self.sessions[provider.name]
        if session.id is None and session.stage == "new":
            session.id = provider.new_session_id()
        return session

    def resume(self, provider: Provider, session_id: str, *, read: bool) -> None:
        """Take up a session that the CLI has stored. With `read`, its turns are to become the conversation's."""
        model, known = self.session(provider).model, len(self.turns)
        self.sessions[provider.name] = ProviderSession(id=session_id, stage="saved", model=model, turns_known=known)
        self.unread = provider.name if read and not known else None

    def take_stored(self, stored: Sequence[StoredTurn] | None) -> None:
        """Begin with the turns of the resumed session. With `None`, they cannot be read."""
        name, self.unread, self.partial = self.unread or "", None, stored is None
        if stored is None:
            return
        session = self.sessions[name]
        for turn in stored:
            result: Result[Any] = Result(text=turn.text, tool_calls=turn.tool_calls, provider=name)
            anchor = turn._anchors[-1] if turn._anchors else None
            self.turns.append(Entry(turn.message, replace(result, session_id=session.id), anchor=anchor))
            session.head = anchor or session.head
            session.prompts_since = 0 if anchor else (session.prompts_since or 0) + (not turn._told)
        session.turns_known = len(self.turns)

    def begin_again(self, provider: Provider) -> None:
        """Give the provider a new session, which knows none of the turns."""
        old = self.session(provider)
        self.sessions[provider.name] = ProviderSession(model=old.model, retold=old.retold, prompts_since=0)

    def retell(self, name: str) -> None:
        """Give a provider a new session, which is told the conversation."""
        self.sessions[name] = ProviderSession(model=self.sessions[name].model, retold=len(self.turns), prompts_since=0)

    def branch(self, name: str, *, in_place: bool = False) -> None:
        """Give a provider a session that knows no more than the turns: a copy, or with `in_place` its own, cut short.

        It goes back to the provider's last turn that has an anchor, and is told those that follow.
        """
        old, count = self.sessions[name], len(self.turns)
        known = self._last_anchored(name, count)
        if not known:
            return self.retell(name)
        entry = self.turns[known - 1]
        point = Branch(entry.result.session_id or "", entry.anchor or "")
        common: dict[str, Any] = {"turns_known": known, "reached": known, "retold": count}
        if in_place and old.stage != "new" and old.id == point.session_id:
            self.sessions[name] = replace(old, rewind_to=point.anchor, unconfirmed=None, folder=None, **common)
        else:
            self.sessions[name] = ProviderSession(model=old.model, tools=old.tools, fork=point, **common)
        return None

    def _last_anchored(self, name: str, count: int) -> int:
        """How many of the first `count` turns there are up to the provider's last one with an anchor."""
        turns = self.turns
        return next((n for n in range(count, 0, -1) if turns[n - 1].anchor and turns[n - 1].result.provider == name), 0)

    def can_branch(self, provider: Provider, count: int) -> bool:
        """Whether a session of the provider's could be made to know all of the conversation up to there."""
        return not self.partial or bool(provider.capabilities.native_fork and self._last_anchored(provider.name, count))

    def count_up_to(self, after: Result[Any]) -> int:
        """How many turns there are up to the one with this result, which may be from before a `save()`."""
        turns = self.turns[:]
        places = [at for at, entry in enumerate(turns) if entry.result is after]
        if not places and (alike := [at for at, entry in enumerate(turns) if entry.result.duration == after.duration]):
            places = [at for at in alike if turns[at].result.text == after.text]
        if len(places) != 1:
            raise ValueError("after must be a Result in this command's history")
        return places[0] + 1

    def count_before_last(self) -> int:
        """How many turns came before the user's last."""
        for at in reversed(range(len(self.turns))):
            if self.turns[at].result.origin == "user":
                return at
        raise ValueError("there is no turn to rewind")

    def fork(self, count: int, working_dir: str) -> Transcript:
        """Another conversation, with the first `count` turns and sessions of its own."""
        other = Transcript(working_dir=working_dir, provider=self.provider, turns=self.turns[:count])
        other.sessions, other.carried, other.partial = dict(self.sessions), dict(self.carried), self.partial
        for name in list(other.sessions):
            other.branch(name)
        return other

    def rewind(self, count: int) -> None:
        """Forget all but the first `count` turns."""
        self.turns = self.turns[:count]
        for name, session in list(self.sessions.items()):
            if max(session.reached, session.turns_known) > count:
                self.branch(name, in_place=True)
            else:
                session.retold = min(session.retold, count)

    def has_moved_on(self, provider: Provider, stored: Sequence[StoredTurn]) -> bool:
        """Whether the stored session has turns that are not this conversation's, or has lost its latest."""
        session = self.session(provider)
        later = stored
        if session.head is not None:
            places = [at for at, turn in enumerate(stored) if session.head in turn._anchors]
            if places:
                later = stored[places[-1] + 1 :]
            elif not self._is_before_first_turn(session):
                return True
        return sum(not turn._told for turn in later) > (session.prompts_since or 0)

    def _is_before_first_turn(self, session: ProviderSession) -> bool:
        """Whether only commands that called no model, such as `/clear`, lead to its head. No stored turn has that."""
        for entry in self.turns:
            if entry.result.session_id == session.id:
                if entry.result.usage.total_tokens or not entry.message.lstrip().startswith("/"):
                    return False
                if entry.anchor == session.head:
                    return True
        return False

    def note_shared(self) -> None:
        for session in self.sessions.values():
            session.shared |= session.stage != "new"

    def note_loaded(self, *, portable: bool) -> None:
        self.note_shared()
        for session in self.sessions.values():
            session.travelled |= portable
            if session.stage == "new":  # Its id is only reserved, and each copy of the state would begin it.
                session.id = None

    def note_place(self, working_dir: str, worktree: Worktree | None, *, checkpoints: bool) -> None:
        if self.worktree not in (None, worktree):  # The copy is gone, and a CLI may find sessions only by their folder.
            for session in self.sessions.values():
                session.travelled = True
        self.working_dir, self.worktree, self.checkpoints = working_dir, worktree, checkpoints

    def note_confined(self, place: PlaceMark | None) -> None:
        if place != self.place:  # Each place has sessions of its own.
            for session in self.sessions.values():
                session.travelled = True
        self.place = place

    def note_restored(self, provider: Provider, ids: dict[str, str]) -> None:
        """The carried sessions are in the CLI's store. `ids` has the id that each has there."""
        self.carried.pop(provider.name, None)
        session = self.session(provider)
        session.id = ids.get(session.id or "", session.id)
        if point := session.fork:
            session.fork = replace(point, session_id=ids.get(point.session_id, point.session_id))
        for at, entry in enumerate(self.turns):
            old = entry.result.session_id or ""
            if entry.result.provider == provider.name and ids.get(old, old) != old:
                self.turns[at] = replace(entry, result=replace(entry.result, session_id=ids[old]))

    def note_ready(self, provider: Provider) -> None:
        """A process has opened the session, and done any fork or rewind."""
        session = self.session(provider)
        if anchor := session.rewind_to:
            session.head, session.prompts_since, session.rewind_to = anchor, 0, None
        session.travelled = False

    def forget_sessions(self) -> None:
        self.sessions.clear()

    def note_id(self, provider: Provider, session_id: str) -> None:
        self.session(provider).id = session_id

    def note_model(self, provider: Provider, model: str | None) -> None:
        self.session(provider).model = model

    def note_prompted(self, provider: Provider, tools: str | None, mark: str) -> None:
        if (session := self.session(provider)).stage == "new":
            session.stage, session.tools = "tried", session.tools if session.fork else tools
        if mark and provider.capabilities.resume:
            session.unconfirmed = Delivery(mark, session.turns_known, len(self.turns))
        session.reached = len(self.turns) + 1
        if session.prompts_since is not None:
            session.prompts_since += 1

    def note_written(self, provider: Provider, model: str | None) -> None:
        """A prompt has reached the CLI, and with it the turns that its session had missed."""
        session = self.session(provider)
        session.model, session.turns_known = model, len(self.turns)

    def note_anchor(self, provider: Provider, anchor: str, *, compacted: bool) -> None:
        """The session has a new end. After a compaction, that is also where its last turn ends."""
        session = self.session(provider)
        if compacted and not session.prompts_since and (count := self._last_anchored(provider.name, len(self.turns))):
            entry = self.turns[count - 1]
            if (entry.anchor, entry.result.session_id) == (session.head, session.id):
                self.turns[count - 1] = replace(entry, anchor=anchor)
        session.head, session.prompts_since = anchor, 0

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
        session = self.session(provider)
        session.stage, session.fork, session.folder = "saved", None, self.working_dir

    def add(self, provider: Provider, entry: Entry) -> None:
        """Record a turn that this provider took. It keeps its anchor only if the session knows all before it."""
        session = self.session(provider)
        up_to_date = session.turns_known == len(self.turns)
        self.turns.append(entry if up_to_date and not session.unconfirmed else replace(entry, anchor=None))
        session.turns_known += up_to_date

    def history(self) -> list[Entry]:
        """The turns that completed or were interrupted."""
        return [entry for entry in self.turns[:] if entry.error is None]

    def missed(self, provider: Provider, *, carry_context: bool) -> tuple[Exchange, ...]:
        session = self.session(provider)
        entries = self.turns[session.turns_known : None if carry_context else session.retold]
        wanted = (entry for entry in entries if carry_context or entry.result.provider == provider.name)
        return exchanges([entry for entry in wanted if entry.is_news_to(provider)])

    def mark(self, missed: tuple[Exchange, ...]) -> str:
        """The word that goes with missed turns. It differs for equal turns at another point of the conversation."""
        if not missed:
            return ""
        from binascii import crc32

        return f"history-{len(self.turns)}-{crc32(ascii(missed).encode()):08x}"

    def charge(self, cost_usd: float | None) -> None:
        total = self.total_cost_usd
        self.total_cost_usd = None if total is None or cost_usd is None else round(total + cost_usd, 12)
