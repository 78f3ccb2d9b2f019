"""The Markdown files: agents, skills, custom commands, plans and memory."""

from __future__ import annotations

import os
import re
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from activecli import _drafts
from activecli._providers.claude.home import files

SKILL_FILE = "SKILL.md"


class _Document(msgspec.Struct, frozen=True, kw_only=True):
    stem: str
    """What it is looked up by: the name of its file or folder, after those of any subfolders, as in `git:push`."""
    description: str | None
    body: str
    extra: dict[str, Any]
    """The keys of the front matter that have no field here."""
    problem: str | None
    """Why the CLI will ignore the file or its front matter, if it will."""
    path: Path
    size: int
    modified: datetime

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.stem} {(self.problem or self.description or '')[:60]!r}>"


class AgentDefinition(_Document, frozen=True, kw_only=True):
    """A custom subagent."""

    name: str
    tools: tuple[str, ...] | None
    """`None` if the file does not limit them."""
    model: str | None
    skills: tuple[str, ...]


class SkillDefinition(_Document, frozen=True, kw_only=True):
    """A skill or a scheduled task. `path` is its SKILL.md."""

    name: str
    has_assets: bool


class CommandDefinition(_Document, frozen=True, kw_only=True):
    """A custom slash command, which is typed as `/` and its stem."""

    argument_hint: str | None
    allowed_tools: tuple[str, ...]
    model: str | None
    disable_model_invocation: bool


class Note(_Document, frozen=True, kw_only=True):
    """A plan, or a file of a project's memory."""

    title: str | None
    """Its first heading."""


def _text(value: object) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).strip() or None if isinstance(value, str | int | float) else None


def _names(value: object) -> tuple[str, ...]:
    """A YAML list, or text. Commas and spaces divide it, except in brackets as in `Bash(git add:*)`."""
    names = []
    for item in value if isinstance(value, list) else [value]:
        name, depth = "", 0
        for char in _text(item) or "":
            depth = max(0, depth + (char == "(") - (char == ")"))
            if depth or not (char == "," or char.isspace()):
                name += char
            else:
                names.append(name)
                name = ""
        names.append(name)
    return tuple(filter(None, names))


def _read(path: Path, stem: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields of `_Document`, and the front matter. What a caller leaves in the second is `extra`."""
    from activecli._providers.claude.home.front_matter import split

    extra, body, problem = split(files.read_text(path))
    status = path.stat()
    with path.open("rb") as file:
        if file.read(2) == b"\xff\xfe":
            problem = "the file is UTF-16; save it as UTF-8"
    common = {"stem": stem, "description": _text(extra.pop("description", None)), "body": body, "problem": problem}
    return common | {"extra": extra, "path": path, "size": status.st_size, "modified": files.modified(status)}, extra


def read_agent(path: Path, stem: str) -> AgentDefinition:
    common, fields = _read(path, stem)
    name, tools = _text(fields.pop("name", None)), fields.pop("tools", None)
    if not (name and common["description"]):
        common["problem"] = common["problem"] or "an agent needs a name and a description in its front matter"
    else:
        # The CLI does this for agents alone.
        common["description"] = common["description"].replace("\\n", "\n")
    return AgentDefinition(
        name=name or path.stem,
        tools=None if tools is None else _names(tools),
        model=_text(fields.pop("model", None)),
        skills=_names(fields.pop("skills", None)),
        **common,
    )


def read_skill(path: Path, stem: str) -> SkillDefinition:
    common, fields = _read(path, stem)
    has_assets = any(entry.name != SKILL_FILE for entry in files.scan(path.parent))
    return SkillDefinition(name=_text(fields.pop("name", None)) or stem, has_assets=has_assets, **common)


def read_command(path: Path, stem: str) -> CommandDefinition:
    common, fields = _read(path, stem)
    hint = fields.pop("argument-hint", None)
    return CommandDefinition(
        # To YAML, the usual `[file]` is a list.
        argument_hint=f"[{', '.join(_text(item) or '' for item in hint)}]" if isinstance(hint, list) else _text(hint),
        allowed_tools=_names(fields.pop("allowed-tools", None)),
        model=_text(fields.pop("model", None)),
        disable_model_invocation=_text(fields.pop("disable-model-invocation", None)) == "true",
        **common,
    )


def read_note(path: Path, stem: str) -> Note:
    common, _ = _read(path, stem)
    heading = re.search(r"^#{1,6}[ \t]+(\S.*)", common["body"], re.MULTILINE)
    return Note(title=heading[1].strip() if heading else None, **common)


def markdown_files(folder: Path) -> dict[Path, str]:
    """Each file's stem."""
    return {path: ":".join(path.relative_to(folder).parts)[:-3] for path in files.files_below(folder, ".md")}


def skill_files(folder: Path) -> dict[Path, str]:
    return {path: child.name for child in files.folders_in(folder) if os.path.isfile(path := child / SKILL_FILE)}


def write_atomically(path: Path, text: str, *, overwrite: bool) -> None:
    """A reader sees the old file or the new one, whole. A link, as dotfile managers make, stays a link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    target = Path(os.path.realpath(path)) if overwrite else path
    _drafts.sweep(target.parent)
    with _drafts.draft(target.parent, mode=0o666) as draft:
        with open(draft, "wb") as file:
            if overwrite and target.exists():
                os.chmod(draft, target.stat().st_mode)
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        try:
            (os.replace if overwrite else os.link)(draft, target)  # Unlike a rename, a link fails if the name is taken.
        except FileExistsError:
            raise FileExistsError(f"{path} exists already. Pass overwrite=True to replace it.") from None
