# Generated from src/activecli/_async/client/query.py by build_sync.py. Do not edit.
"""A query is a conversation of one turn, on the engine, whose process ends with that turn."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeAlias

from activecli import _checks
from activecli._claude.query import QueryCommand, divided, located, typed_answer
from activecli._command.conversation import Conversation
from activecli._command.core import Core
from activecli._command.options import Options
from activecli._runtime import Runtime
from activecli._sync.client.client import Client
from activecli._sync.command.command import Command
from activecli._sync.command.turn import Turn
from activecli.budget import BudgetTracker
from activecli.cancel import CancelToken
from activecli.errors import RunCancelledError
from activecli.permissions import Permissions, _check_gate
from activecli.results import Result


class DangerousClient:
    """Runs a client's queries with no permission checks, whatever mode they name. Sessions take it as their client.

    It needs `ACTIVECLI_ALLOW_DANGEROUS=1`, when it is made and again for each process.
    """

    def __init__(self, client: Client) -> None:
        self.client = _checks.instance("client", client, Client)
        _check_gate(type(self).__name__)

    def execute(self, query: QueryCommand, *, cancel: CancelToken | None = None) -> Result[Any]:
        return execute(self, query, cancel)

    def stream(self, query: QueryCommand, *, cancel: CancelToken | None = None) -> Turn[Any]:
        return stream(self, query, cancel)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.client!r})"


AnyClient: TypeAlias = Client | DangerousClient


def plain(client: AnyClient) -> Client:
    if isinstance(client, DangerousClient):
        return client.client
    return _checks.instance("client", client, Client)


def open_command(
    client: AnyClient, options: Mapping[str, Any], conversation: Conversation | None = None, **more: Any
) -> Command:
    """A command with the client's settings and a query's checked options. `more` are the engine's own."""
    provider, turn = divided(plain(client), options)
    if isinstance(client, DangerousClient):
        turn["permissions"] = Permissions.BYPASS
    checked = Options(turn | more)
    checked.output = typed_answer(options)
    conversation = conversation or Conversation(working_dir=checked.working_dir, provider=provider.name)
    return Command(provider, checked, conversation).set_model(checked.model)


def locate(client: AnyClient, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """`located()`, away from the event loop."""
    if "from_pr" not in options:
        return options
    return Runtime.current().offload(partial(located, plain(client), options))


class QueryRun:
    """One query's process and turn, with `options` in place of its own. A session gives the `conversation`."""

    def __init__(
        self,
        client: AnyClient,
        query: QueryCommand,
        options: Mapping[str, Any],
        cancel: CancelToken | None,
        *,
        streamed: bool,
        conversation: Conversation | None = None,
        budget: BudgetTracker | None = None,
    ) -> None:
        self._query = query
        self._token = CancelToken() if cancel is None else _checks.instance("cancel", cancel, CancelToken)
        wanted = {"include_partial_messages": streamed, **options}
        self._command = open_command(client, wanted, conversation, budget=budget)
        self._listening = ExitStack()
        self.core = self._command._core
        self.core.options.one_shot = True
        self.core.options.max_turn_bytes = None if streamed else plain(client).output_limit

    def send(self) -> Turn[Any]:
        query = self._query
        self._listening.enter_context(self._token._calling(partial(_cancel, weakref.ref(self.core))))
        # A stream outlives this call, so the token lets go of it when its caller does.
        weakref.finalize(self._command._engine, self._listening.close).atexit = False
        try:
            return self._command.send(query.prompt, attachments=query.attachments, expand=query.expand)
        except BaseException:
            self._listening.close()
            raise

    def result(self, turn: Turn[Any]) -> Result[Any]:
        with self._listening:
            with turn:
                return turn.result()


def _cancel(reference: weakref.ref[Core]) -> None:
    if (core := reference()) is not None:
        core.cancel(RunCancelledError("The query was cancelled."))


def _run(client: AnyClient, query: QueryCommand, cancel: CancelToken | None, *, streamed: bool) -> QueryRun:
    options = locate(client, _checks.instance("query", query, QueryCommand).options)
    return QueryRun(client, query, options, cancel, streamed=streamed)


def execute(client: AnyClient, query: QueryCommand, cancel: CancelToken | None) -> Result[Any]:
    run = _run(client, query, cancel, streamed=False)
    return run.result(run.send())


def stream(client: AnyClient, query: QueryCommand, cancel: CancelToken | None) -> Turn[Any]:
    run = _run(client, query, cancel, streamed=True)
    return run.send()
