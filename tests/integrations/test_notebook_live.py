"""Live state in a notebook: what a turn's view makes of each event, and requests in a real kernel."""

import re
import tracemalloc
from datetime import UTC, datetime

import pytest

from activecli import (
    CompactionEvent,
    ContextEvent,
    LaggedEvent,
    PermissionRequestEvent,
    QuotaEvent,
    QuotaWindow,
    Result,
    ResultEvent,
    SubagentEvent,
    Todo,
    TodoEvent,
    ToolCallEvent,
    ToolOutputEvent,
    ToolResultEvent,
    TurnFailedEvent,
    Usage,
    UsageEvent,
)
from activecli._command.latest import Latest
from activecli._providers import resolve
from activecli.integrations.notebook._transcript import Transcript
from activecli.testing import edit, form, quota, say, todos
from tests.cli.test_cli import installed
from tests.integrations.test_notebook import HOSTILE, Markup, started_kernel

GREEN, RED = "#22c55e30", "#ef444430"


def view_of(*events):
    view = Transcript(Latest())
    for event in events:
        view.take(event)
    return view


def words(view):
    return Markup(view.html()).text


def coloured(html, colour):
    return re.findall(rf'background:{colour}">([^<]*)<', html)


def test_a_diff_is_coloured_by_its_hunks_and_stays_with_its_call():
    diff = "--- a/q.sql\n+++ b/q.sql\n@@ -1,2 +1,2 @@\n same\n--- old\n+++ new\n"
    diff += "--- /dev/null\n+++ b/b.txt\n@@ -0,0 +1 @@\n+b\n\\ No newline at end of file\n"
    call = {"id": "1", "name": "patch", "kind": "edit"}
    events = ToolCallEvent(**call, diff=diff), PermissionRequestEvent(**call, request_id="r"), ToolResultEvent(id="1")
    html = view_of(*events).html()
    assert (coloured(html, GREEN), coloured(html, RED)) == (["+++ new", "+b"], ["--- old"])
    assert re.search(r"<details open.*>\+2<.*>-1<", html)


def test_a_gigabyte_of_output_leaves_only_its_last_lines():
    view, piece = view_of(ToolCallEvent(id="1", name="shell")), "line\n" * 200_000
    tracemalloc.start()
    for _ in range(1000):
        view.take(ToolOutputEvent(id="1", text=piece))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    for text in "10%\r", "\x1b[3", "2m90%\x1b[0m\r\nlast":
        view.take(ToolOutputEvent(id="1", text=text))
    assert peak < 100_000
    assert "…\n" + "line\n" * 10 + "90%\nlast" in words(view)
    view.take(LaggedEvent(missed=1))
    view.take(ToolOutputEvent(id="1", text="after a gap"))
    assert words(view) == "shell running…\nafter a gapworking…"

    view.take(ToolResultEvent(id="1", text="what the model is told"))
    view.take(ToolOutputEvent(id="1", text="late"))
    assert words(view) == "shellwhat the model is toldworking…"


def test_the_status_is_the_main_agents_latest_and_holds_only_what_was_told():
    assert words(view_of(ContextEvent(used=None, window=10), UsageEvent(usage=Usage()))) == "working…"
    windows = QuotaWindow(name="five_hour", used=0.25), QuotaWindow(name="seven_day", used=None)
    view = view_of(
        TodoEvent(items=(Todo(text="Stale"),)),
        TodoEvent(items=(Todo(text="Read", status="done"), Todo(text="Fix", status="in-progress"), Todo(text="Test"))),
        TodoEvent(items=(Todo(text="The child's"),), agent_id="child"),
        ContextEvent(used=5000, window=20_000),
        QuotaEvent(windows=windows),
        UsageEvent(usage=Usage(), cost_usd=0.5),
    )
    status = "context 25% of 20k · 5h quota 25% used · $0.5000 this turn"
    assert words(view) == f"To do 1 of 3 done☑Read→Fix☐Testworking… · {status}"
    view.take(TurnFailedEvent(error=ValueError("broken")))
    assert words(view).endswith(f"broken{status}")


def test_subagents_and_compactions_say_how_far_they_got():
    view = view_of(
        SubagentEvent(subagent_id="a", stage="started", description="First"),
        CompactionEvent(stage="started"),
        SubagentEvent(subagent_id="b", stage="started", description="Second"),
        SubagentEvent(subagent_id="a", stage="ended"),
        CompactionEvent(stage="ended"),
        CompactionEvent(stage="started"),
    )
    expected = "Subagent First endedCompaction endedSubagent Second runningCompaction running"
    assert words(view).startswith(expected)
    view.take(ResultEvent(result=Result(text="", status="interrupted")))
    assert words(view).startswith(expected.replace("running", "unfinished"))


def test_no_live_state_can_inject_markup():
    window = QuotaWindow(name=HOSTILE, used=0.5, resets_at=datetime(2100, 1, 1, tzinfo=UTC))
    for events in (
        [ToolCallEvent(id="1", name="edit", kind="edit", diff=HOSTILE)],
        [ToolCallEvent(id="1", name="shell"), ToolOutputEvent(id="1", text=HOSTILE)],
        [TodoEvent(items=(Todo(text=HOSTILE),))],
        [SubagentEvent(subagent_id=HOSTILE, stage="started", description=HOSTILE)],
        [QuotaEvent(windows=(window,))],
    ):
        markup = Markup(view_of(*events).html())
        assert markup.tags <= {"div", "b", "i", "span", "pre", "details", "summary"}
        assert {name for name, _ in markup.attributes} <= {"style", "class", "open"}
        assert "<script>alert(1)</script>" in markup.text
        assert "\x1b" not in markup.text


@pytest.mark.parametrize("name", ["claude", pytest.param("codex", marks=pytest.mark.thorough)])
def test_an_edit_is_approved_and_a_form_filled_in_in_a_kernel(name, real_cli, agent_script, project, tmp_path):
    provider = agent_script.provider(resolve(name).replace(binary=real_cli(name)), subscription=True)
    env = installed(tmp_path / "bin", provider) | {"ACTIVECLI_STATE_DIR": str(tmp_path / "state")}
    (project / "a.txt").write_text("old\n")
    schema = {"type": "object", "properties": {"nights": {"type": "integer"}}, "required": ["nights"]}
    agent_script.add(quota(0.25), todos({"Book": "in-progress"}), edit(project / "a.txt", "old\n", "new\n"), say("Ok"))
    agent_script.add(form("How <long>?", schema), say("Booked"))
    with started_kernel(tmp_path, env, project) as kernel:
        kernel.run(
            "from activecli import *\nfrom activecli.integrations.notebook import show\n"
            f"options = dict(permissions='ask-before-edit', mcp_servers={agent_script.mcp_servers!r})\n"
            f"command = Command.open({name.title()}(todos=True), **options)\ncommand.mcp_status(wait=60)"
        )
        asking = next(html for html in kernel.run("show(command.send('Go'))", replies=["y"]) if "asks to use" in html)
        question = asking.partition("asks to use")[2]
        assert (coloured(question, RED), coloured(question, GREEN)) == (["-old"], ["+new"])

        # Claude Code first asks to use the tool.
        shown = kernel.run("show(command.send('Go on'))", replies=["y"] * (1 + (name == "claude")) + ["many", "3", "y"])
        kernel.run("command.close()")
    assert any("How &lt;long&gt;?" in html for html in shown)
    assert re.search(r"nights\W+3", "".join(agent_script.requests[-1].tool_results))
    # No event of the second turn has told the quota or the list.
    assert re.search(r"→Book.*context \S+ of .*5h quota 25% used, resets", Markup(shown[-1]).text)
