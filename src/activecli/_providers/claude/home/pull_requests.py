"""Finds the session that is linked to a pull request. With `-p`, the CLI takes `--from-pr` and then ignores it."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Mapping

from activecli import _wire
from activecli._providers.claude.config import config_folder
from activecli._providers.claude.home.home import ClaudeHome
from activecli.adapter import Setup
from activecli.errors import ResumeError

_LINK = rb'\{"type":"pr-link"[^\n]*'  # Inside a message, its quotes would be escaped.


def linked_session(pull_request: int | str, working_dir: str, environ: Mapping[str, str]) -> str:
    """The id of the folder's newest session with this number or URL. This blocks."""
    wanted = str(pull_request).removeprefix("#").rstrip("/")
    home = ClaudeHome(os.path.normpath(config_folder(Setup(working_dir=working_dir), environ)))
    for session in home.sessions(working_dir):
        for link in _links(session.path):
            if wanted in (str(link.get("prNumber")), link.get("prUrl")):
                return session.id
    raise ResumeError(f"No session in {working_dir} is linked to pull request {wanted}. Pass a session's id as resume.")


def _links(path: str | os.PathLike[str]) -> list[_wire.Json]:
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            lines = re.findall(_LINK, data)
    except (OSError, ValueError):  # gone, or empty
        return []
    return [_wire.as_object(_wire.loads(line)) for line in lines]
