# Generated from src/activecli/_async/claude/dangerous.py by build_sync.py. Do not edit.
"""The one way to run Claude Code's queries and sessions with no permission checks."""

from __future__ import annotations

from typing import Any, TypeAlias

from activecli import _checks
from activecli._claude.query import QueryCommand
from activecli._sync.client.client import Client
from activecli._sync.client.query import execute, stream
from activecli._sync.command.turn import Turn
from activecli.cancel import CancelToken
from activecli.permissions import _check_gate
from activecli.results import Result


class DangerousClient:
    """Runs a client's queries with no permission checks, whatever mode they name. A session can take it as its client.

    Args:
        client: The client whose settings to use.

    Raises:
        DangerousNotAllowedError: `ACTIVECLI_ALLOW_DANGEROUS` is not `1`. This is checked again for each process.
    """

    def __init__(self, client: Client) -> None:
        self.client = _checks.instance("client", client, Client)
        _check_gate(type(self).__name__)

    def execute(self, query: QueryCommand, *, cancel: CancelToken | None = None) -> Result[Any]:
        """Run a query in the `bypass` mode, as the client's `execute()` would."""
        return execute(self.client, query, cancel, bypass=True)

    def stream(self, query: QueryCommand, *, cancel: CancelToken | None = None) -> Turn[Any]:
        """Start a query in the `bypass` mode, as the client's `stream()` would."""
        return stream(self.client, query, cancel, bypass=True)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.client!r})"


AnyClient: TypeAlias = Client | DangerousClient


def unwrapped(client: AnyClient) -> tuple[Client, bool]:
    """The plain client, and whether its queries bypass permissions."""
    if isinstance(client, DangerousClient):
        return client.client, True
    return _checks.instance("client", client, Client), False
