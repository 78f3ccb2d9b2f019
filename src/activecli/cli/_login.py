"""Log a CLI in for the sandbox, once for all projects."""

import argparse

from activecli._providers import BUILT_IN, resolve
from activecli.cli._exit import Exit, UsageError
from activecli.cli._options import DEFAULT_PROVIDER
from activecli.cli._screen import Screen


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--sandbox", action="store_true", required=True, help="the sandbox has a login apart from the CLI's own")
    add("--provider", default=DEFAULT_PROVIDER, metavar="NAME", help=f"{', '.join(BUILT_IN)} (default: %(default)s)")
    add("args", nargs="*", metavar="ARG", help="after --, further arguments for the CLI's own login")


def run(args: argparse.Namespace, screen: Screen) -> Exit:
    from activecli._places.sandbox.login import login

    try:
        provider = resolve(args.provider)
    except ValueError as error:
        raise UsageError(error) from None
    if hint := provider.footprint.login_hint:
        screen.warn(hint)
    return Exit.FAILED if login(provider, args.args) else Exit.OK
