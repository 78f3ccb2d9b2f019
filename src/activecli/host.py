"""Tools for a program that hosts CLIs: finding them, keeping track of them, and ending them."""

from activecli._host.child import stop_all
from activecli._host.discovery import find_executable
from activecli._host.registry import CliRegistry, RegistryEntry, SweepResult
from activecli._host.watchdog import ParentWatchdog
from activecli._host.wsl import WslUncPath

__all__ = [
    "CliRegistry",
    "ParentWatchdog",
    "RegistryEntry",
    "SweepResult",
    "WslUncPath",
    "find_executable",
    "stop_all",
]
