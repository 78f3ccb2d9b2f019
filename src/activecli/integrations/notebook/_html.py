"""Values as HTML. All text from an agent, a tool or a CLI enters through `text`, `block` or `markdown`.

Styles are inline and translucent, so that they survive a front end's sanitiser and suit light and dark themes.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from html import escape
from typing import Any

from activecli._command.base import CommandBase
from activecli.cli._person import fields
from activecli.cli._screen import literal, prose, summary
from activecli.errors import ActiveCliError
from activecli.jobs import Outcome
from activecli.results import FileChange, Result, ToolCall, _plain

GREY, BLUE, AMBER, RED = "#8888", "#3b82f6", "#d97706", "#dc2626"

_MOST_LINES = 400
_MOST_CHARACTERS = 20_000
_MOST_TURNS = 20
_MOST_CALLS = 8  # more are folded into one line
_MOST_FILES = 100
_MOST_OF_CHANGES = 100_000  # characters of the diffs of all files together
MOST_UNFOLDED = 30  # lines of a diff
_PRE = "margin:4px 0;padding:6px 8px;background:#8881;white-space:pre-wrap;overflow-wrap:anywhere;font-size:0.9em"
_DIFF_STYLES = {"+": "background:#22c55e30", "-": "background:#ef444430", "@": "opacity:0.6"}
_HUNK = re.compile(r"@@ -\d+(?:,(\d{1,12}))? \+\d+(?:,(\d{1,12}))? @@")
_WEB_LINK = re.compile(r"(?i)https?://|mailto:")


def text(line: str, longest: int | None = None) -> str:
    """One line, with all that is invisible spelled out."""
    if longest is not None:
        line = " ".join(line[:longest].split()) + "…" * (len(line) > longest)
    return escape(literal(line))


def block(content: str, *, whole: bool = False) -> str:
    lines = content.replace("\r\n", "\n").removesuffix("\n").split("\n")
    return _pre(map(text, lines if whole else _clipped(lines)), "\n")


def diff_block(diff: str, *, whole: bool = False) -> str:
    lines = _lines(diff)
    shown = lines if whole else _clipped(lines)
    spans = (
        f'<span style="display:block;{_DIFF_STYLES.get(mark, "")}">{text(line) or " "}</span>'
        for line, mark in zip(shown, _marks(shown), strict=True)
    )
    return _pre(spans, "")


def markdown(source: str) -> str:
    return f'<div style="overflow-wrap:anywhere">{_renderer()(prose(source))}</div>' if source.strip() else ""


@cache
def _renderer() -> Callable[[str], str]:
    try:
        from markdown_it import MarkdownIt
    except ImportError:
        return lambda source: f'<div style="white-space:pre-wrap">{escape(source)}</div>'

    class Parser(MarkdownIt):
        def validateLink(self, url: str) -> bool:
            return _WEB_LINK.match(url) is not None

    # A browser fetches an image unasked, and its address could carry off what the agent has read.
    return Parser("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("image").render


def card(*parts: str, colour: str = GREY) -> str:
    # The classes keep out MathJax, which would take "$5 or $6" for a formula and can make links of its own.
    return (
        f'<div class="activecli tex2jax_ignore mathjax_ignore" '
        f'style="border-left:3px solid {colour};padding:2px 12px;margin:4px 0">{"".join(parts)}</div>'
    )


def small(line: str) -> str:
    return f'<div style="opacity:0.65;font-size:0.85em;margin:4px 0">{text(line)}</div>'


def heading(line: str) -> str:
    return f'<div style="font-weight:bold;margin:4px 0">{text(line)}</div>'


def folded(title_html: str, body_html: str, *, opened: bool = False) -> str:
    return (
        f'<details{" open" * opened} style="margin:4px 0">'
        f'<summary style="cursor:pointer;display:list-item">{title_html}</summary>{body_html}</details>'
    )


def error_html(error: BaseException) -> str:
    return f'<div style="color:{RED};font-weight:bold">{text(type(error).__name__)}</div>{block(str(error))}'


def failure_html(error: BaseException) -> str:
    """A turn's error, after the changes that the turn had made by then."""
    partial = error.result if isinstance(error, ActiveCliError) else None
    return changes_html(None if partial is None else partial.changes) + error_html(error)


def call_html(call: ToolCall, state: str = "", *, opened: bool = False) -> str:
    """`state` is a word such as "denied"; by default, whether the call failed."""
    state = state or "failed" * call.is_error
    subject = call.command or ", ".join(os.path.basename(path) or path for path in call.paths)
    title = f"<b>{text(call.name, 80)}</b>" + (f" <code>{text(subject, 100)}</code>" if subject else "")
    if call.diff:
        title += _counts(call.diff)
        body = diff_block(call.diff)
    else:
        body = block("\n".join(fields(call.input))) if call.input else ""
    if state:
        title += f' <i style="color:{RED if state in ("failed", "denied") else "inherit"}">{state}</i>'
    if call.agent_id:
        title += " <i>(subagent)</i>"
    return folded(title, body + (block(call.output) if call.output else ""), opened=opened)


def changes_html(changes: Sequence[FileChange] | None) -> str:
    """What a turn with checkpoints did to the files. It is unfolded only if it is short."""
    if not changes:
        return "" if changes is None else small("no file changed")
    short = len(changes) <= _MOST_CALLS and sum(one.diff.count("\n") for one in changes) <= MOST_UNFOLDED
    short = short and sum(len(one.diff) for one in changes) <= _MOST_CHARACTERS // 5
    rows, room = [], _MOST_OF_CHANGES
    for change in changes[:_MOST_FILES]:
        title = f"<code>{text(_shortened(change.path))}</code> <i>{text(change.kind)}</i>"
        head, binary, _ = change.diff.partition("\nGIT binary patch\n")
        if binary:
            title, body = f"{title} <i>(binary)</i>", block(head)
        else:
            title += _counts(change.diff)
            body = diff_block(change.diff) if room > 0 else small("The diff is in .changes")
        room -= len(body)
        rows.append(folded(title, body, opened=short))
    if len(changes) > _MOST_FILES:
        rows.append(small(f"… {len(changes) - _MOST_FILES:,} more files are in .changes"))
    return folded(f"<b>Changes</b> {len(changes):,} file{'s' * (len(changes) > 1)}", card(*rows), opened=short)


def ending_html(result: Result[Any]) -> str:
    """The typed answer and the changes, if any, and the last line of a card."""
    output = ""
    if result.output is not None:
        try:
            output = block(json.dumps(_plain(result.output), indent=2, ensure_ascii=False))
        except (TypeError, ValueError):
            output = block(repr(result.output))
    return (
        output
        + changes_html(result.changes)
        + small("interrupted, " * (result.status == "interrupted") + summary(result))
    )


def value_html(value: Result[Any] | Outcome[Any] | CommandBase) -> str:
    """What `_repr_html_` returns. `activecli._display` finds this function by its name."""
    if isinstance(value, Result):
        return result_html(value)
    return outcome_html(value) if isinstance(value, Outcome) else command_html(value)


def result_html(result: Result[Any]) -> str:
    return card(_body(result), colour=AMBER if result.status == "interrupted" else GREY)


def outcome_html(outcome: Outcome[Any]) -> str:
    name = f"Job {outcome.index if outcome.job.id is None else outcome.job.id}"
    title = f"<div><b>{text(name, 80)}</b> {text(outcome.job.message, 200)}</div>"
    body = "" if outcome.result is None else _body(outcome.result)
    if outcome.diff:
        body += folded("<b>Changes in the worktree</b>", diff_block(outcome.diff))
    if outcome.kept:
        body += small(f"more is kept in {outcome.kept}")
    if outcome.replayed:
        body += small("read from the journal")
    if outcome.cost_usd and (outcome.result is None or outcome.result.cost_usd != outcome.cost_usd):
        body += small(f"${outcome.cost_usd:.4f} with failed attempts")
    return card(title, body) if outcome.error is None else card(title, body, error_html(outcome.error), colour=RED)


def command_html(command: CommandBase) -> str:
    (_, _, turns), cost = command._snapshot(), command.total_cost_usd
    facts = (
        f"model {command.model or 'default'}",
        f"mode {command.permissions or 'as in the settings of the CLI'}",
        f"in {command.working_dir}",
        "cost unknown" if cost is None else f"${cost:.4f} so far",
    )
    parts = [heading(repr(command).strip("<>")), small(", ".join(facts))]
    if len(turns) > _MOST_TURNS:
        parts.append(small(f"{len(turns) - _MOST_TURNS} earlier turns are in .history"))
    for turn in turns[-_MOST_TURNS:]:
        parts.append(folded(text(turn.message or "(no message)", 100), result_html(turn.result)))
    if command.message:
        parts.append(f"<div><i>Not yet sent:</i> {text(command.message, 200)}</div>")
    if waiting := len(command.pending_requests):
        parts.append(heading(f"Requests that wait for an answer: {waiting}"))
    return card(*parts)


def _body(result: Result[Any]) -> str:
    denied = {call.id for call in result.denials}
    made = {call.id for call in result.tool_calls}
    ordered = [*result.tool_calls, *(call for call in result.denials if call.id not in made)]
    shown = "".join(call_html(call, "denied" * (call.id in denied)) for call in ordered)
    if len(ordered) > _MOST_CALLS:
        shown = folded(f"{len(ordered)} tool calls" + f", {len(denied)} denied" * bool(denied), card(shown))
    plan = folded("<b>Plan</b>", markdown(result.plan), opened=True) if result.plan else ""
    # The text of a typed answer is the same JSON again.
    return shown + plan + (markdown(result.text) if result.output is None else "") + ending_html(result)


def _shortened(path: str) -> str:
    return path if len(path) <= 200 else f"…{path[-200:]}"


def _counts(diff: str) -> str:
    added, removed = map(list(_marks(_lines(diff))).count, "+-")
    return f' <span style="color:#16a34a">+{added}</span> <span style="color:{RED}">-{removed}</span>'


def _lines(diff: str) -> list[str]:
    return diff.removesuffix("\n").split("\n")


def _marks(lines: list[str]) -> Iterator[str]:
    """The first character of each line, or `@` for a header. In a hunk, `--- x` is the removal of `-- x`."""
    left = 0  # of the old and the new lines of this hunk together
    for line in lines:
        mark = line[:1]
        if hunk := _HUNK.match(line):
            left = sum(int(count or 1) for count in hunk.groups())
        elif left > 0:
            left -= {"+": 1, "-": 1, "\\": 0}.get(mark, 2)
        elif line.startswith(("--- ", "+++ ")):
            mark = "@"
        yield mark


def _pre(lines_html: Iterable[str], between: str) -> str:
    return f'<pre style="{_PRE}">{between.join(lines_html)}</pre>'


def _clipped(lines: list[str]) -> list[str]:
    """Enough to read, as every output is stored in the notebook's file."""
    kept = "\n".join(lines[:_MOST_LINES])[:_MOST_CHARACTERS]
    left = sum(map(len, lines)) + len(lines) - 1 - len(kept)
    return [*kept.split("\n"), f"… {left:,} more characters"] if left > 0 else lines
