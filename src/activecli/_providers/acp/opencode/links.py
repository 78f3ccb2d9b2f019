"""What the rules say about the file that a path leads to. OpenCode holds them only against the path itself."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import PurePath

from activecli._providers.acp.opencode.rules import Verdict, strictest
from activecli.adapter import Setup

Check = Callable[[str, list[str]], Verdict]
"""Gives the verdict on a permission, for some targets."""


def of_files(setup: Setup, check: Check, permission: str, paths: Iterable[str], base: str, project: str) -> Verdict:
    """`paths` and the rules' patterns are relative to `base`. What is not in `project` is outside."""
    verdicts: list[Verdict] = ["allow"]
    for path in paths:
        written = os.path.normpath(os.path.join(base, path))
        if (real := setup.machine.realpath(written)) == written:
            continue
        verdicts.append(check(permission, names(real, base, project)))
        if not PurePath(real).is_relative_to(project):
            folder = real if setup.machine.isdir(real) else os.path.dirname(real)
            verdicts.append(check("external_directory", [os.path.join(folder, "*")]))
    return strictest(*verdicts)


def of_search(setup: Setup, check: Check, path: str, base: str, project: str) -> Verdict:
    """A search of one file shows its lines, so it is a read of that file."""
    written = os.path.normpath(os.path.join(base, path))
    if setup.machine.isfile(written):
        own = names(written, base, project)
        return strictest(check("read", own), of_files(setup, check, "read", [path], base, project))

    def only_leaving(permission: str, targets: list[str]) -> Verdict:
        return check(permission, targets) if permission == "external_directory" else "allow"

    return of_files(setup, only_leaving, "read", [path], base, project)


def names(path: str, base: str, project: str) -> list[str]:
    """In rules, OpenCode 2 has a file outside the project by its whole path, and OpenCode 1 by a relative one."""
    return [os.path.relpath(path, base), *([] if PurePath(path).is_relative_to(project) else [path])]
