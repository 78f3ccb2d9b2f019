"""A command's listing of a folder, which leaves out what the library and the CLIs put there for themselves."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property

from activecli._snapshot.git import read_plain
from activecli._snapshot.listing import Listing, Rules, is_own
from activecli._workspace.state import state_folder


class CommandListing(Listing):
    @cached_property
    def _state(self) -> str | None:
        """The name of the state folder, if that is inside."""
        state = state_folder()
        return f"{state.relative_to(self._folder).as_posix()}/" if state.is_relative_to(self._folder) else None

    def _entries(self, folder: str, top: str) -> Iterator[tuple[str, os.stat_result]]:
        found = dict(super()._entries(folder, top))
        found.pop(self._state or "", None)
        if self._is_first:
            return iter(found.items())
        new = [name for name in found if name not in self._known]
        for name in (name for name in new if is_own(name[len(folder) :].removesuffix("/"))):
            del found[name]
        if folder and f"{folder}.gitignore" in new:
            for name in self._installed(folder, [name for name in new if name in found]):
                del found[name]
                self.ignored.append(name)
        return iter(found.items())

    def _enters(self, name: str) -> bool:
        """A linked worktree, such as a subagent's, is another checkout of files that are listed already."""
        return b"/worktrees/" not in read_plain(self._folder / name / ".git")

    def _installed(self, folder: str, names: list[str]) -> set[str]:
        """A new `.gitignore` that names itself is a tool's, as in `.opencode`. It holds at once, for what is new."""
        text = read_plain(self._folder / folder / ".gitignore", follow=False)
        return Rules(by_folder={folder: text}).matches(self._git, names) if b".gitignore" in text.split() else set()
