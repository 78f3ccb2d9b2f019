"""What a FastAPI or Starlette service needs to hold conversations across requests. The routes are the service's own."""

from __future__ import annotations

import secrets
from collections.abc import AsyncIterator, Iterator, MutableMapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, ClassVar, Literal, Unpack

from activecli import _checks, _wire, errors
from activecli._async.command.command import AsyncCommand
from activecli._command.options import OpenOptions
from activecli._command.reuse import listed
from activecli.events import FormEvent, PermissionRequestEvent, PlanEvent, QuestionEvent, RequestEvent
from activecli.integrations._extras import needs
from activecli.provider import ProviderLike
from activecli.results import _plain

with needs("anyio", "starlette"):
    import anyio
    from starlette.exceptions import HTTPException
    from starlette.requests import Request
    from starlette.responses import JSONResponse, StreamingResponse

from activecli.integrations._conversations.keeper import Keeper
from activecli.integrations._conversations.roster import Roster, StoredRoster
from activecli.integrations._conversations.service import Service

__all__ = ["Conversations", "Reply", "error_response", "event_stream", "snapshot"]

# The first match wins. Any other error is the CLI's or its model's, which is 502: a bad login is not the client's.
_STATUS: dict[type[Exception], int] = {
    errors.TurnInFlightError: 409,
    errors.SessionBusyError: 409,
    errors.ConflictError: 409,
    errors.ClosedError: 410,
    errors.AttachmentError: 422,
    errors.UnsupportedError: 422,
    errors.BudgetExceededError: 402,
    errors.RateLimitError: 429,
    errors.DeadlineError: 504,
}
_WANTED: dict[type[RequestEvent], str] = {QuestionEvent: "'answer', with answers,", FormEvent: "'submit', with values,"}


class Conversations:
    """The conversations of a web service, each an `AsyncCommand` with an id that cannot be guessed.

    A request of the agent's waits for a `Reply`, unless it has a handler. `stop_after` and `warm` take effect while
    `lifespan` runs.
    """

    def __init__(
        self,
        provider: ProviderLike,
        *,
        limit: int = 100,
        stop_after: float | None = 300.0,
        store: MutableMapping[Any, Any] | None = None,
        warm: int = 0,
        **options: Unpack[OpenOptions],
    ) -> None:
        """Record the settings. Nothing runs yet.

        Args:
            provider: The CLI, as for `open()` of a command.
            limit: The most conversations in memory. With a store, the idle one that was used longest ago makes room:
                its event streams end, and it is loaded again when it is next used.
            stop_after: The seconds after which an idle process is stopped. The next message resumes its session. `None`
                leaves processes running.
            store: A mapping in which conversations outlast the program.
            warm: How many processes to keep started for new conversations, as a `Pool` does.
            **options: The options of every conversation, except `resume`.
        """
        self._stop_after = _checks.seconds("stop_after", stop_after)
        limit, service = _checks.count("limit", limit), Service(provider, options, warm)
        self._service = service
        self._roster = Roster(service, limit) if store is None else StoredRoster(service, limit, store)

    def open(self, **options: Unpack[OpenOptions]) -> str:
        """Begin a conversation, and return its id.

        Args:
            **options: These replace the service's for this conversation, such as a user's own `working_dir`.

        Raises:
            HTTPException: 503 if `limit` leaves no room, or the store fails.
        """
        key = secrets.token_urlsafe(16)
        self._roster.open(key, listed(options))
        return key

    def reopen(self, key: str, provider: ProviderLike | None = None, **options: Unpack[OpenOptions]) -> AsyncCommand:
        """Load a stored conversation with options that could not be stored, such as a handler.

        Args:
            key: The conversation's id.
            provider: Replaces the stored provider.
            **options: These replace the stored ones, even if they are looser.

        Raises:
            ValueError: There is no store.
            HTTPException: 404 for an unknown id, and 409 if the conversation still cannot be restored.
        """
        if not isinstance(self._roster, StoredRoster):
            raise ValueError("reopen() takes a conversation from the store: pass store= to Conversations()")
        return self._roster.reopen(key, provider, listed(options))

    def __getitem__(self, key: str) -> AsyncCommand:
        """The command with this id.

        Raises:
            HTTPException: 404 for an unknown id, and 409 if a stored conversation cannot have the options that it had.
        """
        return self._roster.get(key)

    def __contains__(self, key: object) -> bool:
        return self._roster.has(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._roster.ids())

    def __len__(self) -> int:
        return len(self._roster.ids())

    async def close(self, key: str) -> None:
        """End a conversation, its process and its event streams, and delete it from the store.

        Args:
            key: The conversation's id.

        Raises:
            HTTPException: 404 for an unknown id.
        """
        if (command := self._roster.remove(key)) is not None:
            await command.aclose()

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Run the service's background work. Pass it to `FastAPI(lifespan=...)`, or enter it in your own lifespan.

        Leaving it closes every command, and leaves their entries in the store.

        Args:
            app: The application, which FastAPI passes. It is not used.

        Raises:
            RuntimeError: At shutdown, the latest state of a conversation could not be stored.
        """
        failure = None
        async with self._service.warming(), anyio.create_task_group() as group:
            if self._stop_after is not None:
                group.start_soon(self._stop_idle, self._stop_after)
            try:
                yield
            except Exception as error:  # the group would wrap it
                failure = error
            finally:
                with anyio.CancelScope(shield=True):
                    commands = self._roster.clear()
                    async with anyio.create_task_group() as closing:
                        for command in commands:
                            closing.start_soon(command.aclose)
                group.cancel_scope.cancel()
        unsaved = [command for command in commands if not command._save_again()]
        if failure is not None:
            raise failure
        if unsaved:
            raise RuntimeError(f"The store lacks the latest state of {len(unsaved)} conversations. The log says why.")

    async def _stop_idle(self, seconds: float) -> None:
        quiet: dict[str, tuple[int, float]] = {}  # the latest event, and when it was first seen to be that
        while True:
            await anyio.sleep(seconds / 4)
            before, quiet = quiet, {}
            self._roster.tidy()
            for key, command in list(self._roster.commands.items()):
                latest, running, _ = command._snapshot()
                if command.pid is None or running:
                    continue
                seq, since = before.get(key, (-1, 0.0))
                if seq != latest:
                    quiet[key] = latest, monotonic()
                elif monotonic() - since < seconds:
                    quiet[key] = seq, since
                else:
                    await command.stop()


@dataclass(frozen=True)
class Reply:
    """A person's answer to a request, as an HTTP body. It cannot change a tool's input or pick a mode."""

    # FastAPI would drop an unknown key, so a client that sent a changed input would approve the original call.
    __pydantic_config__: ClassVar[dict[str, str]] = {"extra": "forbid"}

    action: Literal["approve", "deny", "answer", "submit"]
    """`approve` for a permission request or a plan, `answer` for a question, `submit` for a form, or `deny`."""
    message: str = ""
    """Why the request is denied."""
    remember: bool = False
    """Whether to approve the same call from now on, in this conversation."""
    answers: dict[str, str | list[str]] | None = None
    """The chosen label or labels, by the text of each question."""
    values: dict[str, Any] | None = field(default=None, repr=False)
    """What a form is filled in with, which may be secret."""

    def apply(self, command: AsyncCommand, request_id: str) -> None:
        """Answer a waiting request with this reply.

        Args:
            command: The conversation.
            request_id: The `request_id` of the request's event.

        Raises:
            HTTPException: 409 if the request no longer waits. 422 if the reply does not fit it; it then keeps waiting.
        """
        request = command.pending_requests.get(request_id)
        try:
            settled = request is not None and self._settle(request)
        except (TypeError, ValueError) as error:
            raise HTTPException(422, str(error)) from error
        if not settled:
            raise HTTPException(409, "No such request is waiting. It may have been answered or withdrawn.")

    def _settle(self, request: RequestEvent) -> bool:
        match self.action, request:
            case "deny", _:
                return request.deny(self.message)
            case "approve", PermissionRequestEvent() as permission:
                return permission.approve(remember=_checks.boolean("remember", self.remember))
            case "approve", PlanEvent() as plan:
                return plan.approve()
            case "answer", QuestionEvent() as question if self.answers:
                return question.answer(self.answers)
            case "submit", FormEvent() as form if self.values is not None:
                return form.submit(self.values)
        wanted = _WANTED.get(type(request), "'approve'")
        raise ValueError(f"a {request.type} takes {wanted} or 'deny'")


def event_stream(command: AsyncCommand, request: Request, *, keepalive: float | None = 15.0) -> StreamingResponse:
    """Stream a command's events as server-sent events. If the client goes away, the turn goes on.

    Args:
        command: The conversation.
        request: The HTTP request. The stream starts after its `Last-Event-ID` header, or else after `?after=`, or else
            at the beginning.
        keepalive: The seconds of silence after which a comment is sent. `None` sends none.

    Raises:
        HTTPException: 422 if the header or `after` is not a sequence number.
    """
    after = request.headers.get("last-event-id") or request.query_params.get("after") or "0"
    if not (after.isascii() and after.isdigit() and len(after) < 20):
        raise HTTPException(422, "Last-Event-ID and after must be the seq of an event.")
    return StreamingResponse(
        command.events(after=int(after)).sse(keepalive),
        media_type="text/event-stream",
        headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"},
    )


def snapshot(command: AsyncCommand) -> dict[str, Any]:
    """The state of a conversation as JSON-able values, for a client that has missed events.

    Args:
        command: The conversation.

    Returns:
        `seq`, the last event that the state includes; `running`; `pending_requests`; `history`; `total_cost_usd`;
            `context`, `quota` and `todos`, each `None` until the CLI reports it; and, with a store, `saved`. Times
            are in ISO 8601, with their offset.
    """
    seq, running, turns = command._snapshot()
    context = command.context  # These three may be newer than `seq`. That is harmless, as an event replaces one whole.
    return {
        "seq": seq,
        "running": running,
        "pending_requests": [request.to_dict() for request in command.pending_requests.values()],
        "history": [{"message": turn.message, **turn.result.to_dict()} for turn in turns],
        "total_cost_usd": command.total_cost_usd,
        "context": None if context is None else {"used": context.used, "window": context.window},
        "quota": _plain(command.quota),
        "todos": _plain(command.todos),
        **({"saved": keeper.saved} if isinstance(keeper := command._state.keeper, Keeper) else {}),
    }


async def error_response(request: Request, error: Exception) -> JSONResponse:
    """Turn an `ActiveCliError` into a response. Register it as the application's handler of that exception.

    The status is 409 for a busy conversation or a conflict, 410 for a closed one, 422 for an unsupported option or a
    bad attachment, 402 for a spent budget, 429 for a rate limit, 504 for a deadline, and otherwise 502. The body has
    `error` and `detail`, and for a conflict `paths`. It never has the CLI's stderr.

    Args:
        request: The HTTP request. It is not used.
        error: What was raised.
    """
    status = next((status for kind, status in _STATUS.items() if isinstance(error, kind)), 502)
    body: dict[str, Any] = {"error": type(error).__name__, "detail": str(error.args[0]) if error.args else ""}
    if isinstance(error, errors.ConflictError):
        body["paths"] = error.paths or ()
    return JSONResponse(_wire.scrub(body), status)
