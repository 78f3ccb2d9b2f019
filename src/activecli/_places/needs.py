"""Checks that a place has the files and programs that a launch names. A CLI goes on without many of them."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Mapping
from typing import Any

from activecli._files import DISK, Files
from activecli._providers import footprints
from activecli.errors import UnsupportedError
from activecli.provider import Provider

_CURE = "Paths are those of the place: put it there, or let a sandbox see it with read=."


def check(
    there: Files,
    provider: Provider,
    working_dir: str,
    environ: Mapping[str, str],
    servers: Iterable[tuple[str, Mapping[str, Any]]],
    *,
    is_remote: bool,
) -> None:
    """This blocks."""

    def refuse(problem: str) -> UnsupportedError:
        return UnsupportedError(problem, provider=provider.name)

    def path_of(name: str) -> str:
        return posixpath.join(working_dir, there.home(environ) + name[1:] if name.startswith("~/") else name)

    def check_words(what: str, words: Iterable[object]) -> None:
        for word in words:
            path = word.rpartition("=")[2] if isinstance(word, str) else ""
            if path.startswith("/") and DISK.isfile(path) and not there.exists(path):
                raise refuse(f"{what} names {path}, a file of this machine's that is not in the place. {_CURE}")

    options, footprint = provider.options, provider.footprint
    if obstacle := footprint.obstacle(options):
        raise refuse(obstacle)
    for option in footprint.path_options:
        value = options.get(option)
        for name in value if isinstance(value, tuple) else [value]:
            if isinstance(name, str) and not there.exists(path_of(name)):
                raise refuse(f"{option} names {name}, which is not in the place. {_CURE}")
    for option in footprint.log_options:
        if is_remote or not isinstance(log := options.get(option), str):
            continue
        nearest = path_of(log)
        while (ours := DISK.stat(nearest)) is None and nearest != "/":
            nearest = posixpath.dirname(nearest)
        if not (ours and (theirs := there.stat(nearest)) and os.path.samestat(ours, theirs)):
            raise refuse(f"{option} names {log}, which would be lost with the place. Name its folder in write=.")
    check_words("The provider's args", provider.args)
    prefixes = tuple(prefix for one in footprints.of_all(footprint) for prefix in one.prefixes)
    for variable, text in environ.items():
        if variable.startswith(prefixes):
            check_words(variable, [text])
    for name, server in servers:
        if isinstance(program := server.get("command"), str) and "$" not in program:  # A CLI may expand variables.
            search = {**environ, **(server.get("env") or {})}.get("PATH", os.defpath)
            folders = [""] if "/" in program else search.split(":")
            if not any(there.is_program(path_of(posixpath.join(folder, program))) for folder in folders):
                raise refuse(f"The MCP server {name} runs in the place, which has no program {program}. {_CURE}")
            check_words(f"The MCP server {name}", server.get("args") or ())
