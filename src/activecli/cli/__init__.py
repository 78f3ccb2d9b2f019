"""The `activecli` program. A subcommand is a module with a docstring, `configure(parser)` and `run(args, screen)`."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from activecli.cli import _ask, _batch, _chat, _demo, _doctor, _login, _sessions
from activecli.cli._exit import Exit, UsageError, exit_for
from activecli.cli._options import in_flags
from activecli.cli._screen import Screen
from activecli.errors import ActiveCliError

__all__ = ["main"]

_SUBCOMMANDS = {
    "ask": _ask,
    "chat": _chat,
    "batch": _batch,
    "sessions": _sessions,
    "login": _login,
    "doctor": _doctor,
    "demo": _demo,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the program and return its exit code."""
    screen = Screen(sys.stdout, sys.stderr)
    log, handler = logging.getLogger("activecli"), _ShowWarnings(screen)
    log.addHandler(handler)
    try:
        args = _parser().parse_args(argv)
        if args.subcommand != "batch":  # A turn's events tell of a fallback in their place, and with its reason.
            handler.addFilter(lambda record: record.module != "handovers")
        return _run(args, screen)
    except BrokenPipeError:
        # Python flushes both streams at exit, and would report the closed pipe there.
        with open(os.devnull, "wb") as nowhere:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(nowhere.fileno(), stream.fileno())
        return Exit.CLOSED_PIPE
    finally:
        log.removeHandler(handler)


def _run(args: argparse.Namespace, screen: Screen) -> Exit:
    try:
        code: Exit | None = _SUBCOMMANDS[args.subcommand].run(args, screen)
    except KeyboardInterrupt:
        screen.warn("interrupted")
        return Exit.INTERRUPTED
    except BrokenPipeError:
        raise
    except (ActiveCliError, UsageError, OSError) as error:
        screen.warn(in_flags(str(error)))
        return exit_for(error)
    return code or Exit.OK


class _ShowWarnings(logging.Handler):
    """Puts the library's warnings on stderr. Notices come this way, as a start that fails has no events to read."""

    def __init__(self, screen: Screen) -> None:
        super().__init__(logging.WARNING)
        self._screen = screen

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # The main thread will meet the closed pipe too.
            self._screen.warn(in_flags(self.format(record)))


class _ShowVersion(argparse.Action):
    """Looks the version up only when it is asked for, as that is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        sys.stdout.write(f"activecli {version('activecli')}\n")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    # No abbreviations: a later option would change what one means, and `--mode plan` would name a model.
    parser = argparse.ArgumentParser(
        "activecli", description="Drive an installed coding-agent CLI.", allow_abbrev=False
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(dest="subcommand", required=True)
    for name, module in _SUBCOMMANDS.items():
        about = module.__doc__
        module.configure(subparsers.add_parser(name, help=about, description=about, allow_abbrev=False))
    return parser
