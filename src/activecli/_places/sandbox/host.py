"""The machine on which a sandbox is built."""

from __future__ import annotations

import os
import site
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from activecli._files import DISK, Files
from activecli._host.discovery import augmented_path, own_python
from activecli._places.far import disk
from activecli.errors import UnsupportedError
from activecli.provider import Provider


class Host(NamedTuple):
    files: Files
    environ: Mapping[str, str]
    """The user's variables there."""
    python: str
    """The path of a Python there, or nothing."""
    put: Callable[[str, bytes], object]
    """Writes a private file, with its folders, whole or not at all."""
    base_python: str = ""
    """What `python` is a virtual environment of."""
    installed: tuple[str, ...] = ()
    """The folders from which this program runs its interpreter and the library, if it runs there."""


def local_host(provider: Provider) -> Host:
    if sys.platform != "linux":
        raise UnsupportedError(f"The sandbox needs Linux, and this is {sys.platform}. Use Ssh(host, place=Sandbox()).")
    environ = {**os.environ, "PATH": augmented_path(os.environ, provider._install_folders)}
    python = own_python() or ""
    base = python and getattr(sys, "_base_executable", "")
    library = str(Path(__file__).parents[2])
    installed = sys.prefix, sys.base_prefix, os.path.dirname(python), *site.getsitepackages(), library
    return Host(DISK, environ, python, lambda path, data: disk.put(path, True, data), base, installed)
