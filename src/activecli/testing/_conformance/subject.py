"""`Subject`: what the conformance suite must know about a CLI, beyond its provider's capabilities."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from activecli.provider import Provider, ProviderLike
    from activecli.testing._dialects.chat import ChatDialect
    from activecli.testing._script import Script


@dataclass(frozen=True)
class Subject:
    """A provider for the conformance suite to test, and the traits of its CLI that no capability tells."""

    provider: ProviderLike
    _: KW_ONLY
    dialect: ChatDialect | type[ChatDialect] | None = None
    """How a `Script` plays the CLI's model. A built-in provider needs none."""
    other_model: str | None = None
    """For the capability `model`: a model that the dialect sets up, other than its default."""
    project_code: Callable[[Path], Mapping[str, str]] | None = None
    """For the capability `trust_project`: gives, by relative path, the files of a project that make the CLI run code.

    That code must create a file in the folder that the function is given. Name any MCP server in them `theirs`.
    """
    notes_file: str = "AGENTS.md"
    """The file of a project that the CLI reads as instructions."""
    as_installed: Callable[[Path], object] | None = None
    """Given the scratch home, undoes any setting of the dialect that makes the CLI trust projects."""
    with_todos: Callable[[Provider], Provider] | None = None
    """Gives a provider whose CLI has its to-do tool, if it has none by default."""
    installs_in: Sequence[str] = ()
    """The folders of a trusted project in which the CLI writes files of its own."""
    refuses_bypass_as_root: bool = False
    """Whether the CLI will not start in the `bypass` mode for root."""
    compacts_current_turn: bool = True
    """Whether it can make room in a full context during the first turn."""
    summary_tokens: int = 110
    """The tokens of a scripted summary, if the dialect has to report more for the CLI to accept one."""
    bills_refusals: bool = True
    """Whether it records the usage of a reply that the API's filter stopped."""

    def scripted(self, script: Script) -> Provider:
        """The provider, with `script` as its model."""
        return script.provider(self.provider, dialect=self.dialect)
