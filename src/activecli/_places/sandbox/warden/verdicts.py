"""Decides on a call that the filter has stopped. It is imported while the sandbox is starting."""

from __future__ import annotations

import errno
import os
import stat

from activecli._places.sandbox.warden import caller, paths, seccomp
from activecli._places.sandbox.warden.aliases import Aliases
from activecli._places.sandbox.warden.paths import Spec
from activecli._places.sandbox.warden.rules import Rules

_FOLLOW = 0x400


class Verdicts:
    def __init__(self, spec: Spec) -> None:
        self._rules, self._aliases, self._has_told = Rules(spec), Aliases(spec["project"]), False

    def on(self, thread: int, abi: int, number: int, arguments: list[int]) -> tuple[int, bool]:
        """The errno that a read-only mount would give, or 0, and whether the call gives a file another name."""
        shape, error = seccomp.CALLS[abi, number], 0
        try:
            error = self._error(thread, shape, arguments)
        except caller.Unreadable:
            if not self._has_told:
                self._has_told = True
                paths.tell(
                    "This system hides which paths the agent writes, as `kernel.yama.ptrace_scope` can. A protected "
                    "name that it makes below the top of the project is not refused, but renamed afterwards."
                )
        except (OSError, ValueError, IndexError):  # As a rule the call fails too. If not, the sweep has it.
            pass
        return error, len(shape[1]) == 2

    def _error(self, thread: int, shape: seccomp.Shape, arguments: list[int]) -> int:
        (kind, places), rules = shape, self._rules
        creates, is_new = kind in ("creat", "mkdir", "make"), kind in ("mkdir", "make")
        if kind in ("open", "openat2"):
            flags = arguments[places[0][1] + 1]
            flags = flags if kind == "open" else caller.number_at(thread, flags)
            if not flags & seccomp.WRITES:
                return 0
            creates = bool(flags & os.O_CREAT)
            is_new = creates and bool(flags & os.O_EXCL)
        follow = kind in ("open", "openat2", "creat", "change") or (kind == "linkat" and arguments[4] & _FOLLOW != 0)
        named = []
        for folder, path in places:
            at = None if folder == seccomp.NO_FOLDER else arguments[folder]
            named.append(self._aliases.resolved(thread, caller.path_at(thread, at, arguments[path], follow=follow)))
            follow = False
        if len(named) == 2:
            is_refused = rules.forbids_move(*named) or (kind == "rename" and rules.forbids_move(*named[::-1]))
        else:
            is_refused = rules.forbids(named[0], kind)
        if not is_refused:
            return 0
        if (found := paths.status(named[0])) is None:
            return errno.EROFS if creates and os.path.isdir(os.path.dirname(named[0])) else errno.ENOENT
        if is_new:
            return errno.EEXIST
        return errno.EISDIR if creates and stat.S_ISDIR(found.st_mode) else errno.EROFS
