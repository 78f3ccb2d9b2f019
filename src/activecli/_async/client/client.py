"""One-shot runs of a CLI."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import closing
from math import inf
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar, cast

from activecli import _checks
from activecli._async.blocking import run_blocking
from activecli._async.client.login import AsyncLoginSession
from activecli._async.run import AsyncRun
from activecli._client.base import ClientBase, standing
from activecli._host.registry import CliRegistry
from activecli._runtime import AsyncRuntime
from activecli._runtime.base import Signal
from activecli.adapter import SessionStore, Setup
from activecli.cancel import CancelToken
from activecli.errors import ActiveCliError, DeadlineError, RunCancelledError
from activecli.retry import RetryPolicy, _Retries
from activecli.sessions import SessionInfo, StoredTurn
from activecli.status import AuthStatus, McpServer, Version, VersionStatus
from activecli.subcommand import Query, Subcommand

if TYPE_CHECKING:
    from activecli._async.command.turn import AsyncTurn

_log = logging.getLogger("activecli")

_T = TypeVar("_T")


class AsyncClient(ClientBase):
    """Runs a CLI's subcommands, each in a process of its own. It can be shared, and needs no closing."""

    async def execute(
        self, command: Subcommand[_T], *, cancel: CancelToken | None = None, retry: RetryPolicy | None = None
    ) -> _T:
        """Run a subcommand or a query to its end. When this returns or raises, the process and its children are gone.

        Args:
            command: What to run, such as a `RawCommand`. Its class determines the type of the result.
            cancel: A token with which another thread or task can end the run.
            retry: A policy in place of the client's. A command that changes something is retried only under this one.

        Raises:
            CommandFailedError: The CLI exited with an error, or its output cannot be read.
            DeadlineError: The client's `timeout` passed.
            RunCancelledError: `cancel` was cancelled.
            OutputLimitError: The CLI wrote more than `output_limit`.
            UnsupportedError: The CLI has no such subcommand.
        """
        self._check(command)
        if cancel is not None:
            _checks.instance("cancel", cancel, CancelToken)
        if retry is not None:
            _checks.instance("retry", retry, RetryPolicy)
        if isinstance(command, Query):
            from activecli._async.client import query

            client = self if retry is None else self.replace(retry=retry)
            return cast(_T, await query.execute(client, cast(Any, command), cancel))
        self._check_keyboard(command)
        await self._require_known(command, cancel)
        return await self._repeat(command, cancel, retry or (self.retry if command.repeatable else None))

    async def stream(self, command: Query[Any], *, cancel: CancelToken | None = None) -> AsyncTurn[Any]:
        """Start a query, and return its turn.

        Args:
            command: A query, such as a `QueryCommand`.
            cancel: A token with which another thread or task can end the run.
        """
        if not isinstance(command, Query):
            raise _checks.wrong_type("command", "a query, such as QueryCommand", command)
        self._check(command)
        from activecli._async.client import query

        return await query.stream(self, cast(Any, command), cancel)

    async def version(self) -> Version:
        """Return the CLI's version."""
        return await self.execute(self._offered("its version", self._toolkit.version()))

    async def check_version(self, minimum: str | Version | None = None) -> Version:
        """Return the CLI's version if it is acceptable.

        Args:
            minimum: The oldest acceptable version. By default, the version must be in the tested range.

        Raises:
            VersionMismatchError: The version is not acceptable.
        """
        if minimum is None:
            oldest, newest = self._tested()
        else:
            oldest, newest = minimum if isinstance(minimum, Version) else Version.parse(minimum), None
        found = await self.version()
        if minimum is None:
            oldest, newest = self._tested(found)
        if found < oldest or (newest is not None and found > newest):
            raise self._mismatch(found, oldest, newest)
        return found

    async def version_status(self) -> VersionStatus:
        """Say whether the CLI's version is in the tested range, newer or older. Outside that range, log a warning."""
        self._tested()  # With no range, nothing is run.
        found = await self.version()
        tested = self._tested(found)
        status = standing(found, *tested)
        if status != "tested":
            _log.warning("%s", self._mismatch(found, *tested))
        return status

    async def auth_status(self) -> AuthStatus:
        """Say whether the CLI is logged in, and how. That does not prove that the credentials work.

        Raises:
            CommandFailedError: The CLI failed, or its answer cannot be read.
            UnsupportedError: The CLI cannot report it.
        """
        return await self.execute(self._offered("the state of its login", self._toolkit.auth_status()))

    async def mcp_servers(self) -> list[McpServer]:
        """Return the MCP servers that are configured for the working directory. Most CLIs start each to check it.

        Raises:
            UnsupportedError: The CLI cannot list them.
        """
        return await self.execute(self._offered("listing MCP servers", self._toolkit.mcp_servers()))

    async def sessions(self, limit: int | None = None) -> list[SessionInfo]:
        """Return the stored sessions of the working directory, newest first.

        Args:
            limit: The most sessions to return.

        Raises:
            UnsupportedError: The CLI's sessions cannot be read.
        """
        most = None if limit is None else _checks.count("limit", limit)
        return await self._with_store(lambda store: store.sessions(most))

    async def read_session(self, id: str) -> list[StoredTurn]:
        """Return the turns of a stored session, without those that were rewound.

        Args:
            id: The session's id.

        Raises:
            ResumeError: There is no such session.
        """
        session_id = _checks.word("id", id)
        return await self._with_store(lambda store: store.read(session_id))

    async def rename_session(self, id: str, title: str) -> None:
        """Set the title of a stored session.

        Args:
            id: The session's id.
            title: The new title.

        Raises:
            ResumeError: There is no such session.
            UnsupportedError: The CLI has no safe way to do it.
        """
        session_id, name = _checks.word("id", id), " ".join(_checks.instance("title", title, str).split())
        if not name:
            raise ValueError("the title must not be blank")
        await self._with_store(lambda store: store.rename(session_id, name))

    async def delete_session(self, id: str) -> None:
        """Remove a stored session for good.

        Args:
            id: The session's id.

        Raises:
            ResumeError: There is no such session.
            SessionBusyError: A command has the session open.
            UnsupportedError: Other sessions depend on this one, or the CLI has no safe way to do it.
        """
        session_id = _checks.word("id", id)

        def delete(store: SessionStore) -> None:
            CliRegistry()._claim(self.provider.name, session_id)
            store.delete(session_id)

        await self._with_store(delete)

    async def _with_store(self, call: Callable[[SessionStore], _T]) -> _T:
        from activecli._stored.access import open_store

        setup = Setup(working_dir=self.working_dir, trust_project=self.trust_project)
        deadline = monotonic() + (self.timeout or inf)

        def work(give_up: Callable[[], bool]) -> _T:
            def is_over() -> bool:
                return give_up() or monotonic() > deadline

            with closing(self._machine(is_over)) as machine:
                return call(open_store(self.provider, machine, setup, is_over))

        try:
            return await run_blocking(work)
        except RunCancelledError:
            message = f"{self.provider.name} did not answer within {self.timeout:g} s. Raise the client's timeout."
            raise DeadlineError(message, seconds=self.timeout, option="timeout", provider=self.provider.name) from None

    def login(self, **options: Any) -> AsyncLoginSession:
        """Return a context manager that runs the CLI's login.

        Args:
            **options: `claudeai`, `console`, `email` and `sso` for Claude Code, or `device_auth` for Codex.

        Raises:
            UnsupportedError: The CLI has no login that a program can drive.
        """
        toolkit = self._toolkit
        command = self._offered("logging in without a terminal", toolkit.login(options), toolkit.login_advice)
        self._check_place(command)
        return AsyncLoginSession(self, command)

    async def _require_known(self, command: Subcommand[Any], cancel: CancelToken | None) -> None:
        word = next(iter(command.to_argv()), "-")
        if word.startswith("-") or word in self._known:
            return
        if (probe := self._toolkit.probe(word, self.global_args)) is not None:
            # The limit is for the output that the caller asked for.
            if not await self.replace(output_limit=None)._repeat(probe, cancel, self.retry):
                raise self._unknown(word)
            self._known.add(word)

    async def _repeat(self, command: Subcommand[_T], cancel: CancelToken | None, policy: RetryPolicy | None) -> _T:
        token, retries = cancel or CancelToken(), _Retries(policy, self._label(command), (ActiveCliError,))
        while True:
            try:
                return await self._attempt(command, token)
            except ActiveCliError as error:
                if (delay := retries.wait_after(error)) is None:
                    raise
            wake = Signal(reentrant=True)
            with token._calling(wake.notify):
                await AsyncRuntime.current().wait(wake, lambda: token.cancelled, monotonic() + delay)

    async def _attempt(self, command: Subcommand[_T], token: CancelToken) -> _T:
        run = AsyncRun(self, command)
        with token._calling(run.stop):
            try:
                run.start()
                await run.wait()
            except GeneratorExit:  # nothing can be waited for any more
                run.abandon()
                raise
            except BaseException:
                await run.end()
                raise
        return run.result()
