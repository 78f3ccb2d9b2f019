"""Paths as Windows programs, such as an IDE, give them for a folder inside WSL."""

from __future__ import annotations

import os
import re
import sys
from typing import Self

import msgspec

from activecli import _checks
from activecli.errors import WorkingDirError


class WslUncPath(msgspec.Struct, frozen=True):
    r"""`\\wsl.localhost\<distro>\...` or `\\wsl$\<distro>\...`, taken apart."""

    distro: str
    linux_path: str

    @classmethod
    def parse(cls, path: str | os.PathLike[str]) -> Self | None:
        """`None` for any other path. Either kind of slash will do."""
        found = re.fullmatch(r"(?is)//wsl(?:\.localhost|\$)/([^/]+)(/.*)?", os.fspath(path).replace("\\", "/"))
        return None if found is None else cls(found[1], found[2] or "/")

    @classmethod
    def to_linux(cls, path: str | os.PathLike[str]) -> str:
        r"""Any Windows path as WSL sees it: `C:\a` is `/mnt/c/a`. A Linux path stays as it is."""
        text = os.fspath(path)
        if unc := cls.parse(text):
            return unc.linux_path
        if text.startswith("/"):
            return text
        text = text.replace("\\", "/")
        if drive := re.fullmatch(r"(?s)([A-Za-z]):/?(.*)", text):
            return f"/mnt/{drive[1].lower()}/{drive[2]}".removesuffix("/")
        return text


def working_dir(name: str, value: object) -> str:
    """The absolute path of a working directory. Whether it exists is a matter for the spawn."""
    path = _checks.argument(name, value)
    if path.startswith(("\\\\", "//")) and (unc := WslUncPath.parse(path)):
        if sys.platform == "win32":
            raise WorkingDirError(
                f"{path} is inside WSL, where a Windows CLI cannot work. Run this program in {unc.distro} instead."
            )
        path = unc.linux_path
    return os.path.abspath(os.path.expanduser(path))
