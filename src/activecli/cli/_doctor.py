"""Show where each CLI is, whether its version is a tested one, and whether it is logged in."""

import argparse
import os
from contextlib import closing
from typing import TYPE_CHECKING

import msgspec

from activecli._host import discovery
from activecli._host.machine import LOCAL
from activecli._providers import BUILT_IN, resolve
from activecli.cli import _places
from activecli.cli._exit import Exit, UsageError
from activecli.cli._places import add_place_options, read_place
from activecli.cli._screen import Screen
from activecli.cli._text import BOLD, YELLOW, literal
from activecli.errors import ActiveCliError, AuthError, CliNotFoundError
from activecli.provider import Provider
from activecli.status import Version, VersionStatus
from activecli.toolkit import toolkit_of

if TYPE_CHECKING:
    from activecli._async.client.client import AsyncClient

_STANDING = {"tested": "tested", "newer-untested": "newer than tested", "older-than-minimum": "older than tested"}
# Turns use these, though the CLI's own account of its login leaves them out.
_KEY_VARIABLES = {"codex": "CODEX_API_KEY"}
_LOGIN = {"claude": "claude auth login", "codex": "codex login", "opencode": "opencode auth login"}
_ANY_PATCH = 999  # a tested range that ends on this, or above, takes in every patch release


class _Report(msgspec.Struct, kw_only=True):
    provider: str
    path: str | None = None
    version: str | None = None
    version_status: VersionStatus | None = None
    tested: str | None = None
    logged_in: bool | None = None
    auth_method: str | None = None
    error: str | None = None

    def verdict(self) -> Exit:
        if self.path is None:
            return Exit.NOT_FOUND
        if self.error:
            return Exit.FAILED
        return Exit.OK if self.logged_in else Exit.NOT_LOGGED_IN


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("provider", nargs="*", help=f"the CLIs to check (default: {', '.join(BUILT_IN)})")
    parser.add_argument("--json", action="store_true", help="print a JSON array")
    parser.add_argument("--timeout", type=float, default=60, metavar="SECONDS", help="for each check (default: 60)")
    parser.add_argument("--dir", metavar="PATH", help="the working directory (default: the current one)")
    add_place_options(parser)


def run(args: argparse.Namespace, screen: Screen) -> Exit:
    import asyncio

    from activecli._async.client.client import AsyncClient

    async def examine_all() -> list[_Report]:
        return await asyncio.gather(*map(_examine, clients))

    try:
        providers = list(dict.fromkeys(map(resolve, args.provider or BUILT_IN)))
        place = read_place(args)
        clients = [AsyncClient(one, working_dir=args.dir, timeout=args.timeout, place=place) for one in providers]
        screen.note(f"[checking {', '.join(provider.name for provider in providers)}]")
        reports = asyncio.run(examine_all())
    except ValueError as error:
        raise UsageError(error) from None
    if args.json:
        screen.json(msgspec.to_builtins(reports))
    else:
        for provider, report in zip(providers, reports, strict=True):
            _print(provider, report, screen)
        if place is None and not args.provider:
            screen.say("places", BOLD)
            for name, text, fine in _places.standing(args.timeout):
                screen.say(f"  {name:10}{literal(text)}", None if fine else YELLOW)
    verdicts = [report.verdict() for report in reports]
    # Nobody needs every CLI, but each one that was named is needed.
    return max(verdicts) if args.provider else min(verdicts)


async def _examine(client: "AsyncClient") -> _Report:
    from activecli._client.base import standing

    provider, place = client.provider, client.place
    tested = toolkit_of(provider).tested
    report = _Report(provider=provider.name, tested=tested and _span(*tested))
    try:
        report.path = f"in {place!r}" if place else discovery.locate(provider, LOCAL.environment(provider))[0]
    except CliNotFoundError:
        return report
    try:
        version = await client.version()
        tested = toolkit_of(provider).tested_for(version)
        report.tested = tested and _span(*tested)
        report.version, report.version_status = str(version), tested and standing(version, *tested)
        if provider.name == "gemini":
            logged_in, method = await _gemini_login(client)
        elif toolkit_of(provider).auth_status() is None:
            logged_in, method = None, None
        else:
            status = await client.auth_status()
            logged_in, method = status.logged_in, status.auth_method
        report.logged_in, report.auth_method = logged_in, method if logged_in else None
    except ActiveCliError as error:
        report.error = str(error)
        if isinstance(error, CliNotFoundError) and place is not None:
            report.path = None
    if not report.logged_in and place is None and os.environ.get(variable := _KEY_VARIABLES.get(provider.name, "")):
        report.logged_in, report.auth_method = True, variable
    return report


async def _gemini_login(client: "AsyncClient") -> tuple[bool | None, str | None]:
    """Gemini CLI has no command for its login, but opens no session without a key. No model is called."""
    from activecli._async.command.command import AsyncCommand
    from activecli._providers.acp.gemini.account import GOOGLE_LOGIN, selected_login

    provider = client.provider.replace(startup_timeout=client.timeout or client.provider.startup_timeout)
    with closing(client._machine()) as machine:
        method, stored = selected_login(machine, machine.environment(provider))
    if method == GOOGLE_LOGIN:
        return stored, method
    try:
        async with AsyncCommand.open(provider, working_dir=client.working_dir, place=client.place) as command:
            await command.start()
    except AuthError:
        return False, method
    return True, method


def _span(oldest: Version, newest: Version) -> str:
    last = f"{newest.major}.{newest.minor}.x" if newest.patch >= _ANY_PATCH else str(newest)
    return last if last == f"{oldest.major}.{oldest.minor}.x" and not oldest.patch else f"{oldest} to {last}"


def _print(provider: Provider, report: _Report, screen: Screen) -> None:
    def row(name: str, text: str, *, fine: bool = True) -> None:
        screen.say(f"  {name:9}{literal(text)}", None if fine else YELLOW)

    screen.say(provider.name, BOLD)
    if report.path is None:
        row("path", f"not found. Install it with `{provider.install_hint}`.", fine=False)
        return
    row("path", report.path)
    if report.version:
        standing = f" ({_STANDING[report.version_status]}: {report.tested})" if report.version_status else ""
        row("version", report.version + standing, fine=report.version_status in ("tested", None))
    if report.error:
        row("error", " ".join(report.error.split()), fine=False)
    elif report.logged_in is None:
        row("login", "unknown: this CLI has no command that says", fine=False)
    elif report.logged_in:
        row("login", "logged in" + (f" ({report.auth_method})" if report.auth_method else ""))
    else:
        row("login", f"logged out. Run `{_LOGIN.get(provider.name, provider.executable)}`.", fine=False)
