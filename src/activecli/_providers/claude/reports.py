"""Reads what the CLI tells about its account, commands and servers. Pure functions, like those of `frames`."""

from __future__ import annotations

from typing import cast, get_args

from activecli import _wire
from activecli.adapter import Json, as_float, as_object, as_objects, as_text
from activecli.events import QuotaWindow
from activecli.results import SlashCommand
from activecli.status import McpServer, McpStatus


def quota_windows(limits: Json) -> tuple[QuotaWindow, ...]:
    """The windows in a `rate_limit_info`. The limit that it is about may be none of those that it lists."""
    windows = {name: as_object(window) for name, window in as_object(limits.get("unifiedWindows")).items()}
    used = 1.0 if limits.get("status") == "rejected" else as_float(limits.get("utilization"))
    if (name := as_text(limits.get("rateLimitType"))) and used is not None:
        windows.setdefault(name, {**limits, "utilization": used})
    return tuple(_window(name, window) for name, window in windows.items() if window)


def _window(name: str, window: Json) -> QuotaWindow:
    from datetime import UTC, datetime

    seconds = as_float(window.get("resetsAt"))
    resets_at = datetime.fromtimestamp(seconds, UTC) if seconds and 0 < seconds < 1e11 else None
    return QuotaWindow(name=name, used=as_float(window.get("utilization")), resets_at=resets_at)


def slash_commands(listing: Json) -> list[SlashCommand]:
    """Those that begin with an underscore are the CLI's own business."""
    return [
        SlashCommand(
            name=name, description=as_text(one.get("description")), argument_hint=as_text(one.get("argumentHint"))
        )
        for one in as_objects(listing.get("commands"))
        if (name := as_text(one.get("name"))) and not name.startswith("_")
    ]


def mcp_server(told: Json) -> McpServer:
    """One entry of `mcp_status`. Its headers and variables are left out, as the CLI does not mask them."""
    config, status = as_object(told.get("config")), as_text(told.get("status"))
    command, url, args = as_text(config.get("command")), as_text(config.get("url")), _wire.as_texts(config.get("args"))
    is_known = status in get_args(McpStatus)
    return McpServer(
        name=as_text(told.get("name")),
        status=cast("McpStatus", status) if is_known else "unknown",
        detail=as_text(told.get("error")) or (None if is_known else status or None),
        transport=as_text(told.get("transport") or config.get("type")) or None,
        target=url or " ".join([command, *args]),
        scope=as_text(told.get("scope")) or None,
        command=command or None,
        args=tuple(args),
        url=url or None,
    )
