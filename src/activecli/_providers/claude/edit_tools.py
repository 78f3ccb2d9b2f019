"""What Claude Code's editing tools will make of a file, worked out before they run.

The CLI tells a file's old text only afterwards, and without its line endings, so its rules are repeated here.
"""

from __future__ import annotations

import codecs
import json
import os
import re
from typing import Any

from activecli._providers import diffs
from activecli.adapter import Files, Json, as_object, as_objects, as_text

_LARGEST = 16 << 20
_BOM = "\ufeff"
_CURLY = {'"': "\u201c\u201d", "'": "\u2018\u2019"}
_STRAIGHTEN = {ord(curly): straight for straight, pair in _CURLY.items() for curly in pair}
_BEFORE_OPENING = " \t\r\n([{\u2013\u2014"


def diff_from_disk(machine: Files, working_dir: str, cwd: str, tool: str, arguments: Json) -> str | None:
    """The diff of a call that has yet to run. Raises `OSError` or `ValueError` for a file that is huge or no text."""
    path = os.path.join(working_dir, cwd, _path(arguments))
    old = None
    if machine.exists(path):
        data = machine.read(path, _LARGEST)
        old = data.decode("utf-16-le" if data.startswith(codecs.BOM_UTF16_LE) else "utf-8")
    new = _edited(old or "", tool, arguments)
    real, root = machine.realpath(path), machine.realpath(working_dir)  # `git apply` follows no link.
    return None if new is None else diffs.unified(root, real, old, new)


def diff_from_result(working_dir: str, tool: str, arguments: Json, result: Json) -> str | None:
    """The diff of a call that has run unseen."""
    old = result.get("originalFile", result.get("original_file"))
    if not isinstance(old, str) and result.get("type") != "create":
        return None
    new = as_text(result.get("updated_file")) or _edited(old or "", tool, arguments)
    old = old if old or result.get("type") == "update" else None
    return None if new is None else diffs.unified(working_dir, _path(arguments), old, new)


def _path(arguments: Json) -> str:
    return as_text(arguments.get("file_path") or arguments.get("notebook_path"))


def _edited(old: str, tool: str, arguments: Json) -> str | None:
    """The file's new text, or `None` if the call cannot succeed."""
    bom, old = _BOM * old.startswith(_BOM), old.removeprefix(_BOM)
    if tool == "Write":
        content = arguments.get("content")
        return (bom and bom + content.removeprefix(_BOM)) or content if isinstance(content, str) else None
    text: str | None = old.replace("\r\n", "\n")
    for edit in as_objects(arguments.get("edits")) if tool == "MultiEdit" else [arguments]:
        if text is not None:
            text = _with_cell(text, edit) if tool == "NotebookEdit" else _replaced(text, edit)
    return None if text is None else bom + _with_endings(old, text)


def _replaced(text: str, edit: Json) -> str | None:
    old, new = as_text(edit.get("old_string")), as_text(edit.get("new_string"))
    if not old:
        return None if text.strip() else new
    if old not in text:  # A straight quote matches a curly one, and the new text then gets curly ones too.
        if (at := text.translate(_STRAIGHTEN).find(old.translate(_STRAIGHTEN))) < 0:
            return None
        old = text[at : at + len(old)]
        new = _curled(new, "".join(straight for straight, pair in _CURLY.items() if set(pair) & set(old)))
    if not new and not old.endswith("\n") and f"{old}\n" in text:  # A deletion takes the line's end with it.
        old += "\n"
    return text.replace(old, new, -1 if edit.get("replace_all") else 1)


def _curled(text: str, quotes: str) -> str:
    def curl(found: re.Match[str]) -> str:
        opens = found.start() == 0 or text[found.start() - 1] in _BEFORE_OPENING
        return _CURLY[found[0]][not opens]

    return re.sub(f"[{quotes}]", curl, text) if quotes else text


def _with_endings(old: str, new: str) -> str:
    """Lines that stay keep their endings. A new line ends in CRLF if most do, and the one whose place it takes does."""
    crlf, total = old.count("\r\n"), old.count("\n")
    if crlf in (0, total):
        return new.replace("\r\n", "\n").replace("\n", "\r\n") if crlf else new
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    plain = [line.replace("\r\n", "\n") for line in before]
    start = _alike(plain, after)
    end = _alike(plain[start:][::-1], after[start:][::-1])
    changed = range(start, len(before) - end)
    kept = {plain[at]: before[at] for at in changed}
    added = after[start : len(after) - end]
    replaces = bool(changed) and plain[start] not in added
    lines, neighbour = before[:start], before[start if replaces else max(start - 1, 0)]
    for line in added:
        wants_crlf = 2 * crlf > total and neighbour.endswith("\r\n")
        neighbour = kept.get(line) or (line.replace("\n", "\r\n") if wants_crlf else line)
        lines.append(neighbour)
    return "".join(lines + before[len(before) - end :])


def _alike(one: list[str], other: list[str]) -> int:
    """How many lines the two begin with in common."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (left, right) in pairs if left != right), min(len(one), len(other)))


def _with_cell(text: str, edit: Json) -> str | None:
    """The CLI writes the whole notebook anew. It gives an inserted cell a random id, which is left out here."""
    notebook = as_object(json.loads(text, parse_float=_js_number))
    cells, wanted, mode = notebook.get("cells"), as_text(edit.get("cell_id")), edit.get("edit_mode") or "replace"
    if not isinstance(cells, list):
        return None
    numbered = re.fullmatch(r"cell-(\d+)", wanted)
    at = next((at for at, cell in enumerate(cells) if cell.get("id") == wanted), int(numbered[1]) if numbered else -1)
    source, kind = as_text(edit.get("new_source")), edit.get("cell_type")
    unrun: Json = {"execution_count": None, "outputs": []}
    if mode == "insert":
        cell: Json = {"cell_type": kind or "code", "source": source, "metadata": {}}
        cells.insert(at + 1, cell if kind == "markdown" else cell | unrun)
    elif not 0 <= at < len(cells):
        return None
    elif mode == "delete":
        del cells[at]
    else:
        cell = cells[at]
        cell |= {"source": source, "cell_type": kind or cell.get("cell_type")}
        if cell["cell_type"] == "code":
            cell |= unrun
        else:
            cells[at] = {name: value for name, value in cell.items() if name not in unrun}
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n" * text.endswith("\n")


def _js_number(text: str) -> Any:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
