"""Watch a conversation with a scripted agent. Needs no CLI and no account."""

import argparse
from pathlib import Path

from activecli._sync.command.command import Command
from activecli.cli._screen import Screen
from activecli.cli._text import BOLD, DIM
from activecli.events import PermissionRequestEvent, TextDeltaEvent

_GAP = 0.03
_GREETING = 'print("Hello, world")\n'


def configure(parser: argparse.ArgumentParser) -> None:
    """The demo has no options."""


def run(args: argparse.Namespace, screen: Screen) -> None:
    import tempfile

    from activecli.testing import Script, hang, say, write

    screen.say("The agent in this demo is scripted: no model is called. Its process, pipes and file are real.", DIM)
    with tempfile.TemporaryDirectory(prefix="activecli-demo-") as folder:
        file = Path(folder, "hello.py")
        steps = (
            [say("I will put it in a new file, hello.py.", gap=_GAP), write(str(file), _GREETING)],
            say("Done. Run it with `python hello.py`.", gap=_GAP),
            hang("It all begins in 1843, with a note on the Analytical Engine"),
            say("It prints a greeting.", gap=_GAP),
        )
        with (
            Script(*steps) as script,
            Command.open(script.provider(), working_dir=folder, permissions="ask-before-edit", timeout=30) as command,
        ):
            _turn(command, screen, "Write a program that greets the world.")
            screen.say(f"  {file.name} now holds: {file.read_text().strip()}", DIM)
            _turn(command, screen, "Explain it, from the very beginning.", interrupt=True)
            _turn(command, screen, "In one sentence, please.")
    screen.say("\nThe process has ended and its folder is removed. With Claude Code installed, try:", DIM)
    screen.say('  activecli ask "What does this project do?"')


def _turn(command: Command, screen: Screen, message: str, *, interrupt: bool = False) -> None:
    screen.say(f"\n> {message}", BOLD)
    with screen.turn(), command.send(message) as turn:
        for event in turn:
            screen.show(event)
            if isinstance(event, PermissionRequestEvent):
                screen.say(f"  The agent asks to use {event.name}, and waits. The demo calls event.approve().", DIM)
                event.approve()
            elif interrupt and isinstance(event, TextDeltaEvent):
                turn.interrupt()
        if interrupt:
            screen.say("  The demo called turn.interrupt().", DIM)
        screen.say(f"  Turn {turn.result().status}, in process {command.pid}.", DIM)
