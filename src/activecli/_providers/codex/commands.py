"""The commands of Codex's terminal. Its app-server knows none, and would pass them to the model as text."""

import re

from activecli.adapter import Prompt
from activecli.errors import UnsupportedError

# As in the terminal, a first word with a second slash is a path.
_COMMAND = re.compile(r"/[^\s/]+(?!\S)|!")


def is_compact(prompt: Prompt) -> bool:
    return prompt.expand and prompt.text.strip() == "/compact"


def check(prompt: Prompt) -> None:
    """Refuse a command that cannot be carried out."""
    found = _COMMAND.match(prompt.text.lstrip()) if prompt.expand else None
    if found is None:
        return
    if found[0] != "/compact":
        raise UnsupportedError(
            f"Codex cannot run {found[0]} outside its terminal: the only command that it takes here is /compact.\n"
            "  Name a skill as $name, or leave out expand=True to send this as text."
        )
    if not is_compact(prompt) or prompt.attachments or prompt.typed:
        raise UnsupportedError("Codex's /compact takes no instructions, attachments or output=. Send it alone.")
