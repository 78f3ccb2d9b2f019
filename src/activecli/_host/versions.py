"""Finds the installed version of a CLI that is launched differently in different versions. All of this blocks."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from activecli import _wire
from activecli._host import discovery
from activecli.adapter import Files, RefusedFile, Setup, as_object, as_text
from activecli.provider import Provider

_LARGEST_SHIM = 20 << 20  # Bytes. A smaller program may only choose a version, and choose another next time.
_asked: dict[object, str] = {}


def with_version(
    provider: Provider, setup: Setup, environ: Mapping[str, str], ask: Callable[[], str | None] | None = None
) -> Setup:
    """The setup with its `cli_version`. If no file tells it, `ask` runs the CLI. A preview has no `ask`."""
    machine = setup.machine
    program = _program(provider, machine, environ)
    status = machine.stat(program) if program else None
    key = (program, status.st_size, status.st_mtime) if status and status.st_size > _LARGEST_SHIM else None
    version = (program and _of_package(provider, machine, program)) or _asked.get(key)
    if not version and ask is not None and (version := ask()) and key is not None:
        _asked[key] = version
    return replace(setup, cli_version=version or None)


def _program(provider: Provider, machine: Files, environ: Mapping[str, str]) -> str | None:
    """The real path of the CLI, unless a launcher starts it."""
    name, *arguments = discovery.launcher(provider)
    if arguments:
        return None
    if machine.is_local:
        found = discovery.find_executable(provider, environ.get("PATH"))
    else:
        folders = [""] if "/" in name else [one for one in environ.get("PATH", "").split(":") if one.startswith("/")]
        found = next(filter(machine.is_program, (os.path.join(folder, name) for folder in folders)), None)
    return found and machine.realpath(found)


def _of_package(provider: Provider, machine: Files, program: str) -> str | None:
    """For a program that lies in the `bin` of one of the provider's npm packages."""
    path = os.path.join(os.path.dirname(os.path.dirname(program)), "package.json")
    with suppress(OSError, RefusedFile):
        package = as_object(_wire.loads(machine.read(path)))
        if package.get("name") in provider.versioned_packages:
            return as_text(package.get("version"))
    return None
