"""Reads and writes the formats of the CLIs' settings. Comments do not survive, as they may hold an old secret."""

from __future__ import annotations

import json
import re
from typing import Any

from activecli._providers import jsonc
from activecli.adapter import Json

_UNQUOTED = r"\{(?:env|file):[^{}\"]*+\}"
"""OpenCode substitutes these before it parses. Meanwhile, each is a string that starts with NUL."""


def parse(name: str, data: bytes) -> Json:
    """Raises `ValueError`, whose text quotes nothing of the file. JSON may have comments and trailing commas."""
    is_toml = name.endswith(".toml")
    try:
        text = data.decode("utf-16" if data.startswith(b"\xff\xfe") else "utf-8-sig", "replace")
        found = _from_toml(text) if is_toml else _from_json(text)
    except (ValueError, RecursionError) as error:
        line = re.search(r"line \d+", str(error))
        raise ValueError(f"is not valid {'TOML' if is_toml else 'JSON'}{f' at {line[0]}' if line else ''}") from None
    if not isinstance(found, dict):
        raise ValueError("does not hold a JSON object")
    return found


def _from_toml(text: str) -> object:
    import tomllib

    return tomllib.loads(text)


def _from_json(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        text = jsonc.plain(text, trailing_commas=True, substitute=_marked)
        return json.loads((text.strip() and text) or "{}")


def _marked(substitution: str) -> str:
    """One that `dump` could not put back stays, and so is not valid."""
    return json.dumps(f"\0{substitution}") if re.fullmatch(_UNQUOTED, substitution) else substitution


def dump(name: str, settings: Json) -> bytes:
    if name.endswith(".toml"):
        return "".join(f"{_toml(key)} = {_toml(value)}\n" for key, value in settings.items()).encode()
    text = json.dumps(settings, indent=2, ensure_ascii=False)
    if "\\u0000" in text:
        text = re.sub(rf'"\\u0000({_UNQUOTED})"', r"\1", text)
    return text.encode(errors="backslashreplace")


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value)
