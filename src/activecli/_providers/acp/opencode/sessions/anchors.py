"""What names a session, and a point in one."""

from __future__ import annotations

import re

from activecli.adapter import Json, as_int, as_object


def is_id(session_id: str) -> bool:
    """Whether it could name a session. If so, it is safe in a URL, among arguments and between quotes in SQL."""
    return re.fullmatch(r"ses_[A-Za-z0-9_-]{1,100}", session_id) is not None


def anchor_of(info: Json) -> str:
    """One of the model's messages goes by the time at which it began. Unlike its id, that is the same in a copy."""
    created = as_int(as_object(info.get("time")).get("created"))
    return str(created) if created and info.get("role") == "assistant" else ""


def is_broken_summary(info: Json) -> bool:
    return info.get("summary") is True and bool(info.get("error") or info.get("finish") != "stop")
