"""YAML front matter, read as the CLI reads it. Importing this module imports PyYAML."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, ClassVar

import yaml

from activecli._wire import Json, scrub

# The CLI ends the block at the first three dashes, even in the middle of a line.
_BLOCK = re.compile(r"---[^\S\n]*\n(.*?)---\s*", re.DOTALL)
_PAIR = re.compile(r"^([A-Za-z_-]+):[^\S\n]+(\S.*)$", re.MULTILINE)
_SPECIAL = re.compile(r"[{}\[\]*&#!|>%@`]|: |:$")
_BLOCK_SCALAR = re.compile(r"[|>][-+\d]*")
_REJECTED = yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError


class _Loader(yaml.SafeLoader):
    """YAML 1.2, as in the CLI: `yes`, `12:30` and `2025-01-01` are text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def check_printable(self, data: str) -> None:
        """The CLI takes control characters, but for NUL, which PyYAML would take for the end."""
        if "\0" in data:
            raise ValueError("it holds a NUL character")

    def construct_scalar(self, node: Any) -> Any:
        """PyYAML leaves the two escapes that JSON has for an emoji as two surrogates."""
        return scrub(super().construct_scalar(node))


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(?:0|[1-9][0-9]*)",
    "float": r"[-+]?[0-9]*\.[0-9]+",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def split(text: str) -> tuple[Json, str, str | None]:
    """The fields, the body, and why the fields could not be read if that is so."""
    text = text.replace("\r\n", "\n")
    if not (match := _BLOCK.match(text)):
        misplaced = text.lstrip().startswith("---")
        return {}, text, "front matter must begin with --- on the first line and end with ---" if misplaced else None
    body = text[match.end() :]
    try:
        try:
            fields = yaml.load(match[1], _Loader)
        except _REJECTED:
            fields = yaml.load(_repaired(match[1]), _Loader)
    except _REJECTED as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 2}" if mark else ""
        return {}, body, f"the front matter is not valid YAML{where}: {getattr(error, 'problem', error)}"
    if not isinstance(fields, dict | None):
        return {}, body, "the front matter must be lines of `key: value`"
    return {str(key): value for key, value in (fields or {}).items()}, body, None


def _repaired(block: str) -> str:
    """The CLI's second try: spaces for leading tabs, and quotes around values that hold YAML's punctuation."""
    return _PAIR.sub(_quoted, re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), block))


def _quoted(pair: re.Match[str]) -> str:
    key, value = pair[1], pair[2].rstrip()
    is_quoted = value[0] in "\"'" and value[-1] == value[0]
    if (_SPECIAL.search(value) or "\t" in value) and not (
        is_quoted or _BLOCK_SCALAR.fullmatch(value) or _is_list(value)
    ):
        return f"{key}: {json.dumps(value, ensure_ascii=False)}"
    # YAML allows a tab after the colon, and PyYAML does not.
    return pair[0].replace("\t", " ")


def _is_list(value: str) -> bool:
    try:
        return value.startswith("[") and isinstance(yaml.load(value, _Loader), list)
    except _REJECTED:
        return False


def join(fields: Mapping[str, Any], body: str) -> str:
    try:
        block = "".join(_dump(key, value) for key, value in fields.items())
    except yaml.YAMLError as error:
        raise TypeError(f"front matter holds only text, numbers, lists and dicts: {error}") from None
    return f"---\n{block}---\n\n{body}"


def _dump(key: str, value: object) -> str:
    text = yaml.safe_dump({key: value}, allow_unicode=True, sort_keys=False, width=1 << 30)
    if "---" in text:
        # JSON is YAML too, and has an escape for the dashes that would end the block.
        text = f"{json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}\n".replace("---", r"\u002d" * 3)
    return text
