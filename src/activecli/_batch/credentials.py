"""Tells the credentials in a job's settings from the rest, so that rotating one repeats no job.

That is a guess by name. So whatever is left out is collected, and a rerun warns if it differs.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import Enum

import msgspec

# Narrower than what is masked in a log, as a setting that is taken for a credential does not run its job again.
_ENDING = (
    r"(?:key|token|secret|passw(?:or)?d|passphrase|credentials?|authorization|cookie|headers?|signature"
    r"|(?<![a-z])(?:auth|bearer|pass|pat|pwd|sig))(?:[_-]?(?:id|value))?"
)
_SWITCH = r"(?i)(^|[_.-])(no|skip|disable|enable|use|with|without|require|allow)[_-]"
_ANY_KEY = r"(?i)key([_-]?(id|value))?$"
_SECRET_KEY = r"(?i)(api|access|account|secret|private|auth|app|license|master|signing|encryption)[_-]?key"
_IN_A_LINE = (
    rf"""(?ix) (?:^|(?<=["'])) (?P<header>[\w-]*?{_ENDING}) : (?P<content>[^"']+)"""
    rf"""| (?<![\w.-]) (?P<name> --[\w-]*?{_ENDING}(?=\ [^-]) | [\w.-]*?{_ENDING}(?==) ) ."""
    r"""   (?P<value> "[^"]*" | '[^']*' | (?:(?![;&,][\w.-]+=)\S)+ )"""
)
_SEVERAL_PAIRS = r"\w[\w.-]*=.*[ ;&,][\w.-]+=[^=]"
_URL = r"(?P<scheme>[\w+.-]+://)(?P<user>[^/\s]*@)?(?P<host>[^/?\s]*)(?P<path>[^?\s]*)(?:\?(?P<query>\S*))?"
_LOCAL_PORT = r"(localhost|127\.0\.0\.1|\[::1\]):\d+"


def check_value(left_out: Iterable[str], salt: str) -> str:
    """A digest that shows a change and gives no secret away: it is slow, and so short that countless guesses fit it."""
    data = json.dumps(sorted(left_out)).encode()
    return hashlib.pbkdf2_hmac("sha256", data, json.dumps(salt).encode(), 100_000, 3).hex()


class Sieve:
    """Turns settings into JSON-like data with no credentials, which it adds to `left_out`."""

    def __init__(self, left_out: list[str]) -> None:
        self._left_out = left_out

    def takes(self, name: str, value: object) -> bool:
        """Whether a named value is a credential, which the caller must then leave out."""
        if not re.search(rf"(?i){_ENDING}$", name) or re.search(_SWITCH, name):
            return False
        if isinstance(value, str):
            # Unless its name says more, a short key is the name of something, as in JIRA_PROJECT_KEY=WEB.
            is_label = re.search(_ANY_KEY, name) and not re.search(_SECRET_KEY, name) and len(value) < 16
            if is_label or value.lower() in ("true", "false", "none"):
                return False
            self._left_out.append(f"{name}={value}")
        elif name.lower().endswith("headers"):
            items = value.items() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
            self._left_out += map(str, items)
        else:
            return False
        return True

    def settings(self, value: object) -> object:
        """Sift any setting. An object that is no data counts by its presence."""
        if isinstance(value, Enum):
            return self.settings(value.value)
        if isinstance(value, str | os.PathLike):
            return self._text(os.fsdecode(value))
        if isinstance(value, msgspec.Struct):
            value = msgspec.structs.asdict(value)
        if isinstance(value, Mapping):
            kept = {str(name): self.settings(item) for name, item in value.items() if not self.takes(str(name), item)}
            return {name: item for name, item in kept.items() if item != {}}
        if isinstance(value, list | tuple):
            return self.arguments(value)
        if isinstance(value, set | frozenset):
            return sorted(map(self.settings, value), key=lambda item: json.dumps(item, sort_keys=True))
        return value if value is None or isinstance(value, int | float) else True

    def arguments(self, arguments: Iterable[object]) -> list[object]:
        """Sift a list that may be a command line, with `--api-key VALUE`, `--api-key=VALUE` or `API_KEY=VALUE`."""
        kept: list[object] = []
        flag = ""
        for argument in arguments:
            before, flag = flag, ""
            if not isinstance(argument, str):
                kept.append(self.settings(argument))
            elif re.fullmatch(r"-[\w.-]+", argument):
                kept.append(flag := argument)
            elif not argument.startswith("-") and self.takes(before, argument):
                kept.pop()
            elif re.match(_SEVERAL_PAIRS, argument) or not (pair := re.fullmatch(r"(?s)([\w.-]+)=(.*)", argument)):
                kept.append(self._text(argument))
            elif not self.takes(pair[1], pair[2]):
                kept += pair[1], *self.arguments([pair[2]])
        return kept

    def _text(self, text: str) -> object:
        """Sift a JSON object, a URL, or one line such as a header, a connection string or a command."""
        if text.lstrip().startswith("{"):
            with suppress(ValueError, RecursionError):
                return self.settings(json.loads(text))
        if url := re.fullmatch(_URL, text):
            host = url["host"]
            if url["user"]:
                self._left_out.append(url["user"])
            if re.fullmatch(_LOCAL_PORT, host):  # A local server often takes any free port.
                self._left_out.append(host)
                host = "localhost"
            query = [one for one in (url["query"] or "").split("&") if not self.takes(*one.partition("=")[::2])]
            text = f"{url['scheme']}{host}{url['path']}?{'&'.join(query)}".rstrip("?")
        return text if "\n" in text else re.sub(_IN_A_LINE, self._without_value, text)

    def _without_value(self, found: re.Match[str]) -> str:
        name = found["header"] or found["name"]
        return name if self.takes(name, found["content"] or found["value"]) else found[0]
