"""What the screen makes of events, and a form of replies, for more cases than a CLI can be made to produce."""

import io
import threading
import tracemalloc
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from activecli import events as e
from activecli.cli import _listings
from activecli.cli._person import settle
from activecli.cli._screen import Screen
from activecli.cli._status import facts
from activecli.cli._terminal import Terminal
from activecli.cli._text import Page, literal
from activecli.results import SlashCommand
from activecli.status import McpServer
from tests.cli.emulator import rows_shown

PIECES = ["\x1b", "[2J", "[31m", "\x9b", "\r", "\n", "\t", "\x08", "\u202e", "\u2067", "漢", " ", "x" * 37, "Allow?"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


class Tty(io.StringIO):
    encoding = "utf-8"

    def __init__(self):
        super().__init__()
        self._changed = threading.Condition()

    def isatty(self):
        return True

    def flush(self):
        with self._changed:
            self._changed.notify_all()

    def expect(self, text):
        with self._changed:
            assert self._changed.wait_for(lambda: text in self.getvalue(), 30)

    @property
    def rows(self):
        return rows_shown(self.getvalue())[:-1]


class Recorded:
    """Stands for the live side of a request."""

    answer = None

    def settle(self, answer):
        self.answer = answer
        return True


@pytest.fixture(autouse=True)
def _colours(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)


class Typist:
    def __init__(self, *replies):
        self.replies, self.shown = list(replies), []
        self.heading = self.quote = self.shown.append

    def read(self, prompt):
        if not self.replies:
            raise EOFError
        return self.replies.pop(0)


def command(id, line):
    return e.ToolCallEvent(id=id, name="Bash", kind="execute", command=line)


def shown(*events):
    screen = Screen(tty := Tty(), tty)
    with screen.turn():
        for event in events:
            screen.show(event)
    return tty.rows


@given(TEXTS, TEXTS)
def test_no_text_of_an_agent_controls_the_screen_or_starts_a_row(one, two):
    rows = shown(
        e.SubagentEvent(subagent_id="s", stage="started", description=one),
        e.TodoEvent(items=(e.Todo(text=one),), agent_id="s"),
        command("1", two),
        e.ToolOutputEvent(id="1", text=one),
        e.ToolOutputEvent(id="1", text=two),
        e.ToolResultEvent(id="2", text=two, is_error=True),
    )
    page = Page(Tty())
    listed = [*_listings.commands([SlashCommand(name=one, description=two)], page)][:-1]
    listed += _listings.servers([McpServer(name=one, status="failed", detail=two)], page)
    rows += rows_shown(page.render(listed))[:-1]
    assert all(row.startswith(("[", "  ", "failed ")) for row in rows if row)


@given(TEXTS)
def test_a_diff_is_shown_whole_behind_its_margin(text):
    Terminal(io.StringIO(), tty := Tty()).diff(text + "\n")
    assert all(row.startswith(("  | ", "  : ")) for row in tty.rows)
    joined = "".join(("\n" if row[2] == "|" else "") + row[4:] for row in tty.rows)
    assert joined == "".join("\n" + literal(line).expandtabs(4) for line in text.split("\n"))


def test_a_changed_line_that_looks_like_a_header_keeps_its_colour():
    Terminal(io.StringIO(), tty := Tty()).diff("--- a/x\n+++ b/x\n@@ -1 +1 @@\n--- old\n+++ new\n--- a/y\n")
    assert [line[2:].partition("m")[0] for line in tty.getvalue().splitlines()] == ["1", "1", "36", "31", "32", "1"]


def test_a_request_shows_all_that_its_diff_does_not():
    given = {"file_path": "x", "new_string": "b", "replace_all": True}
    for diff, lines in ("+b", ["replace_all: true", "+b"]), (None, ["new_string: b", "replace_all: true"]):
        settle(
            e.PermissionRequestEvent(request_id="r", id="1", name="Edit", input=given, diff=diff), person := Typist()
        )
        assert person.shown[1:] == ["file_path: x", *lines]


def test_passing_rows_give_way_to_text_and_warnings():
    screen = Screen(tty := Tty(), tty)
    screen.status = lambda: ["context 5%"]
    with screen.turn():
        screen.show(command("1", "make"))
        for piece in "\x1b[3", "1mred\x1b", "[2J 1%\r2%\r\n":
            screen.show(e.ToolOutputEvent(id="1", text=piece))
        tty.expect("2%")
        screen.warn("careful")
        screen.show(e.TextDeltaEvent(block_id="b", text="Hm\u202e"))
    output = ["[output of Bash make]", "  > red\\x1b[2J 1%", "  > 2%"]
    assert tty.rows == ["[Bash make]", "activecli: careful", "Hm\\u202e", *output]


def test_the_output_of_commands_that_run_together_is_told_apart():
    results = e.ToolResultEvent(id="2", text="b\n"), e.ToolResultEvent(id="1", text="a\nc", is_error=True)
    rows = shown(command("1", "one"), command("2", "two"), *results)
    assert rows[2:] == ["  > b", "[output of Bash one]", "  > a", "  > c", "[failed: Bash one]"]


def test_a_gigabyte_of_output_is_not_kept():
    pieces = [e.ToolOutputEvent(id="1", text="many short lines\n" * 60_000)] * 1000
    tracemalloc.start()
    try:
        rows = shown(command("1", "yes"), *pieces)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
    assert rows == ["[Bash yes]", "  (earlier output is not shown)", *["  > many short lines"] * 6]


def test_a_compaction_is_not_called_a_success():
    stages = (e.CompactionEvent(stage=stage) for stage in ("started", "ended"))
    assert shown(*stages) == ["[compacting the conversation]", "[compaction ended]"]


def test_the_status_leaves_out_what_is_unknown_or_over():
    over = e.QuotaWindow(name="five_hour", used=1.0, resets_at=datetime.now(UTC) - timedelta(seconds=1))
    windows = over, e.QuotaWindow(name="a\x1b", used=0.999), e.QuotaWindow(name="seven_day", used=None)
    assert facts(e.ContextEvent(used=None, window=5), None, None) == []
    assert facts(e.ContextEvent(used=1234), windows, None) == ["context 1,234 tokens", "a\\x1b quota 99% used"]
    assert facts(e.ContextEvent(used=9, window=1_000_000), (), 0.5) == ["context <1% of 1M", "cost $0.5000"]


def filled(schema, *replies):
    request, person = Recorded(), Typist(*replies)
    settle(e.FormEvent(request_id="r", server="s", message="m", schema=schema, _request=request), person)
    assert not person.replies
    return request.answer.values if request.answer.outcome == "answered" else request.answer.outcome


@pytest.mark.parametrize(
    ("field", "replies", "value"),
    [
        ({"type": "string", "minLength": 2}, ["", "/skip", "a", "12"], "12"),
        ({"type": "string", "format": "date"}, ["tomorrow", "2030-01-31"], "2030-01-31"),
        ({"type": "integer", "maximum": 5}, ["x", "1.5", "6", "0"], 0),
        ({"type": "number"}, ["nan", "1e999", "-2.5"], -2.5),
        ({"type": "boolean", "default": True}, ["maybe", "N"], False),
        ({"type": "boolean", "default": False}, [""], False),
        ({"type": "integer", "default": "wrong"}, ["", "3"], 3),
        ({"type": "string", "enum": ["a", "b"], "enumNames": ["Ay", "Bee"]}, ["3", "c", "Bee"], "b"),
        ({"type": "string", "oneOf": [{"const": "a", "title": "Ay"}]}, ["1"], "a"),
        ({"type": "array", "minItems": 2, "items": {"enum": ["a", "b", "c"]}}, ["1 1", "1 4", "3, 1"], ["c", "a"]),
        ({"type": "array", "items": {"anyOf": [{"const": "a", "title": "Ay"}]}}, ["Ay"], ["a"]),
        ({"type": "object"}, ["{", "[]", '{"a": 1}'], {"a": 1}),
    ],
)
def test_a_field_is_asked_until_its_value_fits(field, replies, value):
    assert filled({"properties": {"x": field}, "required": ["x"]}, "y", *replies, "y") == {"x": value}


@pytest.mark.parametrize(
    ("replies", "outcome"),
    [
        ([""], "denied"),
        (["y", "/decline"], "denied"),
        (["y", "a"], "denied"),
        (["y", "a", "", ""], "denied"),
        (["y", "", "/skip", "y"], {}),
        (["y", "a", "", "e", "", "c", "y"], {"x": "a", "y": "c"}),
    ],
)
def test_a_form_is_sent_only_after_a_last_yes(replies, outcome):
    assert filled({"properties": {"x": {"type": "string"}, "y": {"default": "b"}}}, *replies) == outcome


def test_odd_forms():
    assert filled({}, "y") == {}
    assert filled({"properties": {"x": {"type": 3}}}) == "denied"
    assert filled({"properties": {"x": {}}, "minProperties": 1}, "y", "", "y", "a", "y") == {"x": "a"}
