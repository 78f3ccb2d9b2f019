# Generated from src/activecli/_async/client/query.py by build_sync.py. Do not edit.
"""A query is a conversation of one turn, on the engine, whose process ends with that turn."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

from activecli import _checks
from activecli._claude.query import QueryCommand, divided, located, typed_answer
from activecli._client.base import ClientBase
from activecli._command.conversation import Transcript
from activecli._command.inbox import Inbox
from activecli._command.options import Options, Policy
from activecli._runtime import Runtime
from activecli._sync.command.command import Command
from activecli._sync.command.turn import Turn
from activecli.cancel import CancelToken
from activecli.errors import RunCancelledError
from activecli.permissions import Permissions
from activecli.results import Result


def open_command(
    client: ClientBase,
    options: Mapping[str, Any],
    policy: Mapping[str, Any],
    transcript: Transcript | None = None,
    *,
    bypass: bool,
    **more: Any,
) -> Command:
    """A command with the client's settings and a query's checked options. `more` are options of `open()`."""
    provider, turn = divided(client, options)
    checked = Options.checked(turn | more | ({"permissions": Permissions.BYPASS} if bypass else {}))
    rules = Policy(output=typed_answer(options), reads_history=False, **policy)
    command = Command(provider, checked, transcript, rules)
    return command.set_model(checked.model)


def locate(client: ClientBase, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """`located()`, away from the event loop."""
    if "from_pr" not in options:
        return options
    return Runtime.current().offload(partial(located, client, options))


class QueryRun:
    """One query's process and turn, with `options` in place of its own. `more` goes to `open_command`."""

    def __init__(
        self,
        client: ClientBase,
        query: QueryCommand,
        options: Mapping[str, Any],
        cancel: CancelToken | None,
        *,
        streamed: bool,
        **more: Any,
    ) -> None:
        self._query = query
        self._token = CancelToken() if cancel is None else _checks.instance("cancel", cancel, CancelToken)
        policy = {"one_shot": True, "max_turn_bytes": None if streamed else client.output_limit}
        self._command = open_command(client, {"include_partial_messages": streamed, **options}, policy, **more)
        self._listening = ExitStack()
        self.inbox = self._command._state.inbox

    def send(self) -> Turn[Any]:
        query = self._query
        self._listening.enter_context(self._token._calling(partial(_cancel, weakref.ref(self.inbox))))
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


def _cancel(reference: weakref.ref[Inbox]) -> None:
    if (inbox := reference()) is not None:
        inbox.cancel(RunCancelledError("The query was cancelled."))


def _run(client: ClientBase, query: QueryCommand, cancel: CancelToken | None, **how: bool) -> QueryRun:
    options = locate(client, _checks.instance("query", query, QueryCommand).options)
    return QueryRun(client, query, options, cancel, **how)


def execute(
    client: ClientBase, query: QueryCommand, cancel: CancelToken | None, *, bypass: bool = False
) -> Result[Any]:
    run = _run(client, query, cancel, streamed=False, bypass=bypass)
    return run.result(run.send())


def stream(
    client: ClientBase, query: QueryCommand, cancel: CancelToken | None, *, bypass: bool = False
) -> Turn[Any]:
    run = _run(client, query, cancel, streamed=True, bypass=bypass)
    return run.send()
