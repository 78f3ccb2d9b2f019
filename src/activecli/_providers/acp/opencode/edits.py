"""What one of OpenCode's edits does to its files.

OpenCode's own diffs cannot be applied: they lack the indentation that all their lines share, a byte order mark, and for
`edit` the carriage returns. So an edit that is asked about is worked out from the file, the call's input and that diff.
For one that was not, the guard script has seen the file being written.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from activecli._providers.acp.changes import Change, Unknown, on_disk, written
from activecli.adapter import Json, Setup, as_objects, as_text

_BOM = "\ufeff"


def asked(tool: str, given: Json, details: Json, setup: Setup) -> Iterator[Change]:
    """`details` is the request's metadata. One to leave the project has no diff, but is the only one that is shown."""
    if tool == "apply_patch":
        added = [line[1:] for line in as_text(given.get("patchText")).split("\n") if line.startswith("+")]
        for file in as_objects(details.get("files")):
            path, kind = as_text(file.get("filePath")), file.get("type")
            before = on_disk(path, setup)
            text = "" if kind == "add" else (before or "").removeprefix(_BOM)
            after = None if kind == "delete" else _patched(text, as_text(file.get("patch")), added, "\n")
            marked = after if after is None or kind == "add" else _marked(after, before)
            if new_path := as_text(file.get("movePath")):
                yield from (Change(path, before, None), Change(new_path, on_disk(new_path, setup), marked))
            else:
                yield Change(path, before, marked)
    elif tool in ("write", "edit") and (path := as_text(details.get("filepath"))):
        before = on_disk(path, setup)
        after = as_text(given.get("content")) if tool == "write" else _edited(before, given, details)
        yield Change(path, before, _marked(after, before))


def patched(path: str, patch: str, setup: Setup) -> Change:
    """From a diff that lacks only the file's byte order mark."""
    before = on_disk(path, setup)
    return Change(path, before, _marked(_patched((before or "").removeprefix(_BOM), patch, [], "\n"), before))


def made(seen: object) -> Iterator[Change]:
    """From what the guard script has added to the event of a call's end: each file, or `null` if it missed one."""
    for record in seen if isinstance(seen, list) else ():
        if not isinstance(record, dict):
            raise Unknown
        yield written(record)


def _marked(after: str, before: str | None) -> str:
    return _BOM + after.removeprefix(_BOM) if (before or "").startswith(_BOM) else after


def _edited(before: str | None, given: Json, details: Json) -> str:
    old, new = as_text(given.get("oldString")), as_text(given.get("newString"))
    if before is None or not old:
        if before is not None or old:
            raise Unknown  # The call will fail.
        return new
    text, ending = before.removeprefix(_BOM), "\r\n" if "\r\n" in before else "\n"
    old, new = (each.replace("\r\n", "\n").replace("\n", ending) for each in (old, new))
    # With `replaceAll`, JavaScript takes a `$` in the new text for a pattern.
    if ("$" not in new and old in text) if given.get("replaceAll") else text.count(old) == 1:
        return text.replace(old, new)
    return _patched(text, as_text(details.get("diff")), new.split(ending), ending)  # OpenCode has matched it loosely.


def _patched(text: str, patch: str, given: list[str], ending: str) -> str:
    """The text after one of OpenCode's diffs. `given` has the new lines as the model wrote them, in order."""
    if not patch:
        raise Unknown
    old = re.findall(r"[^\n]*\n|[^\n]+", text)
    new: list[str] = []
    added: list[int] = []  # The places in `new` of the lines that may lack their indentation.
    indent: str | None = None
    at, mark = 0, ""
    for line in patch[patch.find("\n@@ ") :].split("\n")[1:-1]:
        if hunk := re.match(r"@@ -(\d+),(\d+) ", line):
            start = int(hunk[1]) - (hunk[2] != "0")
            new += old[at:start]
            at = start
        elif line.startswith("+"):
            added += [] if line.startswith("+++") else [len(new)]  # OpenCode takes that for a header, and spares it.
            new.append(line[1:] + ending)
        elif line.startswith("\\"):
            if mark == "+":
                new[-1] = new[-1].removesuffix(ending)
        elif at < len(old) and (whole := old[at].rstrip("\r\n")).endswith(shown := line[1:].rstrip("\r")):
            if shown.strip() and not line.startswith("---") and (indent is None or line[0] == "-"):
                indent = whole.removesuffix(shown)
            new += old[at : at + 1] if line.startswith(" ") else []
            at += 1
        else:
            raise Unknown  # The file has changed since.
        mark = line[:1]
    if indent != "":
        for place, lost in zip(
            added, _indents([new[i].removesuffix(ending) for i in added], given, indent), strict=True
        ):
            new[place] = lost + new[place]
    return "".join(new + old[at:])


def _indents(lines: list[str], given: list[str], usual: str | None) -> Iterator[str]:
    """What each line has lost: the same number of characters, but maybe tabs for spaces, and fewer if it is blank."""
    if usual is None:  # No old line shows it.
        first = next((line for line in lines if line.strip()), "")
        found = (each.removesuffix(first) for each in given if first and each.endswith(first))
        usual = next((lost for lost in found if not lost.strip()), "")
    width = len(usual)
    choices: dict[str, list[str]] = {}
    for each in reversed(given):
        if not each[:width].strip():
            choices.setdefault(each[width:], []).append(each[:width])
    for line in lines:
        yield choices[line].pop() if choices.get(line) else usual if line else ""
