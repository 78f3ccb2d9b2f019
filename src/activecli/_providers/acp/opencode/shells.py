"""Which shell runs OpenCode's commands."""

from __future__ import annotations

_POSIX = {"sh", "bash", "dash", "ash", "ksh", "mksh", "zsh"}
_PASSED_OVER = {"", "fish", "nu"}  # In SHELL: OpenCode's tool then uses one of the others.


def is_posix(name: str, *, chosen: bool = False) -> bool:
    """For the program that SHELL names, or with `chosen`, the one in OpenCode's configuration."""
    return name in _POSIX or (name in _PASSED_OVER and not chosen)
