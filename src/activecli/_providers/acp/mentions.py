"""Keeps an agent from taking `@path` in a message for a file to attach, which the protocol leaves to the client.

An invisible character after the `@` does that. A model may copy it, so a word that names no file is left as it is.
"""

from __future__ import annotations

import os
import re

from activecli._providers.acp.frames import WORD_JOINER
from activecli.adapter import Setup

_MENTION = re.compile(r"""(?<!\w)@(?=(?:"([^"\n]{1,1024})"|'([^'\n]{1,1024})'|(\S{1,1024})))""")
_PATH = re.compile(r"[\w./\\()\[\]{}~-]*")
_MOST_LOOKUPS = 500  # In a place, each is a round trip. Later words are taken to be files.


def inert(setup: Setup, text: str) -> str:
    known: dict[str, bool] = {}

    def exists(name: str) -> bool:
        if name not in known:
            path = os.path.join(setup.working_dir, name)
            try:
                known[name] = name[0] == "~" or len(known) > _MOST_LOOKUPS or setup.machine.exists(path)
            except (OSError, ValueError):
                known[name] = False
        return known[name]

    def guarded(found: re.Match[str]) -> str:
        word = found[1] or found[2] or found[3]
        readings = word, word.rstrip(".,;:!?)]}"), *_PATH.findall(word)[:1]  # Agents end the name in different places.
        return "@" + WORD_JOINER * any(map(exists, filter(None, readings)))

    return _MENTION.sub(guarded, text)
