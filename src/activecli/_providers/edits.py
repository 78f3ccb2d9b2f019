"""Which edits `auto-edit` covers, where the library and not the CLI decides."""

from __future__ import annotations

import os
from collections.abc import Sequence

from activecli._providers import footprints
from activecli.adapter import Setup


def stay_in_project(paths: Sequence[str], setup: Setup) -> bool:
    """Whether there are paths, and all are among the project's ordinary files, wherever their links lead."""
    protected = footprints.protected()  # The next turn may go to any provider.
    root = setup.machine.resolve(setup.working_dir)
    for path in paths:
        real = setup.machine.resolve(os.path.join(setup.working_dir, path))
        if not real.is_relative_to(root) or protected.intersection(map(str.lower, real.relative_to(root).parts)):
            return False
    return bool(paths)
