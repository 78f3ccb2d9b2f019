"""Keeps Codex's own git from running a repository's programs.

Codex runs `git status` by itself in each turn, outside any sandbox, and that runs a clean filter.
"""

from __future__ import annotations

from collections.abc import Mapping


def disabled(environ: Mapping[str, str]) -> tuple[dict[str, str], str]:
    """Variables under which `git status` and `git diff` fail at once, and the setting that lifts that for the agent.

    The agent's commands keep the real settings: without its filter, `git add` could store a secret unencrypted.
    """
    given = environ.get("GIT_CONFIG_COUNT", "")
    count = int(given) if given.isdecimal() else 0
    variables = {
        "GIT_CONFIG_COUNT": str(count + 1),
        f"GIT_CONFIG_KEY_{count}": "diff.renames",
        f"GIT_CONFIG_VALUE_{count}": "this-project-is-not-trusted",
    }
    return variables, f'shell_environment_policy.set.GIT_CONFIG_COUNT="{count}"'
