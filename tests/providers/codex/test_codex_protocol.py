"""The Codex adapter on frames recorded from Codex 0.177.3, and on orders of events that are hard to provoke."""

import json
import pickle
import shlex

import pytest

from activecli import (
    AuthError,
    BlockDiscardedEvent,
    Codex,
    Command,
    NoticeEvent,
    PermissionRequestEvent,
    Permissions,
    ResumeError,
    RetryEvent,
    TextEvent,
    ThinkingDeltaEvent,
    ThinkingEvent,
    ToolResultEvent,
    UnknownEvent,
    UnsupportedError,
    Usage,
)
from activecli._providers.codex.rules import Rules
from activecli._providers.codex.shell import only_reads
from activecli.adapter import Abort, Alarm, Broken, Spent, TurnEnded, Withdrawn
from tests.support import FIXTURES
from tests.support.agents import of_type, streamed
from tests.support.codex import Peer

RECORDED = FIXTURES / "codex"


def replay(name):
    records = map(json.loads, (RECORDED / f"app-server-{name}.jsonl").read_text("utf-8").splitlines())
    frames = [record["msg"] for record in records if record["dir"] == "recv" and "method" in record["msg"]]
    peer = Peer(next(frame["params"]["threadId"] for frame in frames if frame["method"] == "turn/started"))
    peer.feed(*frames)
    assert of_type(UnknownEvent, peer.output) == []
    return peer


def test_a_recorded_turn_with_approvals():
    peer = replay("approvals")
    command, patch = of_type(PermissionRequestEvent, peer.output)
    assert command.command == "touch a; echo one; sleep .4; echo two; exit 3"
    assert (patch.kind, patch.paths) == ("edit", ("/proj/b.txt",))
    assert [each.request_id for each in of_type(Withdrawn, peer.output)] == [command.request_id, patch.request_id]
    assert [(e.text, e.is_error) for e in of_type(ToolResultEvent, peer.output)] == [("one\ntwo\n", True), ("", False)]
    assert streamed(peer.output) == "Both done"
    spent = Usage(input_tokens=240, cache_read_tokens=60, cache_write_tokens=0, output_tokens=30, reasoning_tokens=12)
    assert [(end.usage, end.cost_usd) for end in peer.ends] == [(spent, None)]


def test_a_recorded_bad_login_is_not_waited_out():
    error = of_type(Abort, replay("401").output)[0].error
    assert (type(error), error.kind) == (AuthError, "invalid")


def test_a_recorded_interrupt_ends_the_turn_only_after_its_commands():
    peer = replay("interrupt")
    assert peer.ends == []
    peer.reply("thread/backgroundTerminals/clean")
    assert [end.interrupted for end in peer.ends] == [True]


def test_an_interrupt_is_held_until_the_turn_has_started():
    peer = Peer()
    peer.reply("turn/start", turn={"id": "t"})
    peer.adapter.interrupt()
    assert (peer.calls("turn/interrupt"), peer.ends) == ([], [])
    peer.turn()
    peer.adapter.interrupt()
    assert [call["params"] for call in peer.calls("turn/interrupt")] == [{"threadId": "main", "turnId": "t"}]


def interrupted_after(peer, steps):
    """Play the steps, let Codex end its commands, and say for each end of a turn whether it was interrupted."""
    for step in steps:
        step()
    peer.feed(*({"id": call["id"], "result": {}} for call in peer.calls("thread/backgroundTerminals/clean")))
    return [end.interrupted for end in peer.ends]


@pytest.mark.parametrize("order", ["biem", "bime", "bmie", "mbie", "ibem", "ibme", "imbe", "mibe"])
def test_a_turn_whose_subagent_was_stopped_is_interrupted_though_the_main_agent_finished(order):
    """The orders of: the main agent's end (m), the interrupt (i), and the subagent's beginning (b) and end (e)."""
    peer = Peer()
    peer.turn()
    peer.tell("item/completed", item={"type": "subAgentActivity", "id": "s", "kind": "started", "agentThreadId": "sub"})
    steps = {
        "m": lambda: peer.turn("completed"),
        "i": peer.adapter.interrupt,
        "b": lambda: peer.turn(thread="sub"),
        "e": lambda: peer.turn("interrupted", "sub"),
    }
    assert interrupted_after(peer, map(steps.get, order)) == [True]


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(
    "item",
    [
        {"type": "plan", "id": "p", "text": "Do it."},
        {"type": "agentMessage", "id": "q", "delivery": "async", "questions": [{"title": "Which?"}]},
    ],
    ids=["plan", "question"],
)
def test_a_turn_whose_plan_or_question_was_dropped_is_interrupted_though_the_main_agent_finished(item, late):
    peer = Peer()
    peer.turn()
    steps = [lambda: peer.tell("item/completed", item=item), peer.adapter.interrupt][:: -1 if late else 1]
    assert interrupted_after(peer, [*steps, lambda: peer.turn("completed")]) == [True]


def test_an_interrupt_that_stopped_nothing_leaves_the_turn_completed():
    peer = Peer()
    peer.turn()
    for thread in "closed", "quick":
        peer.turn(thread=thread)
    peer.turn("interrupted", "closed")  # By the main agent.
    steps = peer.adapter.interrupt, lambda: peer.turn("completed", "quick"), lambda: peer.turn("completed")
    assert interrupted_after(peer, steps) == [False]


def test_a_retry_voids_the_text_that_it_cut():
    peer = Peer()
    peer.turn()
    peer.tell("item/agentMessage/delta", itemId="a", delta="half")
    peer.tell("error", willRetry=True, error={"message": "Reconnecting... 1/5"})
    peer.tell("item/completed", item={"type": "agentMessage", "id": "b", "text": "whole"})
    peer.turn("completed")
    kinds = BlockDiscardedEvent, RetryEvent, TextEvent, TurnEnded
    assert tuple(map(type, of_type(kinds, peer.output))) == kinds


def test_the_parts_of_a_summary_are_one_block():
    peer = Peer()
    for index, text in (0, "a"), (0, "b"), (1, "c"), (1, "d"):
        peer.tell("item/reasoning/summaryTextDelta", itemId="r", summaryIndex=index, delta=text)
    peer.tell("item/completed", item={"type": "reasoning", "id": "r", "summary": ["ab", "cd"], "content": []})
    assert "".join(event.text for event in of_type(ThinkingDeltaEvent, peer.output)) == "ab\n\ncd"
    assert [event.text for event in of_type(ThinkingEvent, peer.output)] == ["ab\n\ncd"]


def test_subagents_neither_end_nor_hang_the_turn():
    peer = Peer()
    peer.turn()
    peer.turn(thread="quick")
    peer.turn("failed", "quick")
    peer.turn(thread="closed")
    peer.tell(
        "item/completed", item={"type": "subAgentActivity", "id": "s", "kind": "started", "agentThreadId": "mute"}
    )
    peer.turn("completed")
    peer.tell("thread/closed", "closed")
    assert peer.ends == []
    of_type(Alarm, peer.output)[0].action()
    peer.feed()
    assert [(end.error, end.interrupted) for end in peer.ends] == [(None, False)]


def test_a_resume_that_opens_another_thread_fails():
    peer = Peer("other", session_id="main", resume=True)
    assert [type(broken.error) for broken in of_type(Broken, peer.output)] == [ResumeError]
    assert (peer.adapter.ready, peer.adapter.version) == (False, "0.177.3")


@pytest.mark.parametrize(("path", "asked"), [("a.py", 0), (".claude/settings.json", 1), (".mcp.json", 1), ("../a", 1)])
def test_auto_edit_asks_about_the_settings_of_any_cli(path, asked):
    peer = Peer(permissions=Permissions.AUTO_EDIT)
    peer.tell("item/started", item={"type": "fileChange", "id": "p", "changes": [{"path": path}]})
    peer.feed({"id": 0, "method": "item/fileChange/requestApproval", "params": {"threadId": "main", "itemId": "p"}})
    assert len(of_type(PermissionRequestEvent, peer.output)) == asked


def test_a_mistyped_delta_is_unknown_and_a_server_that_fails_is_a_notice():
    peer = Peer()
    peer.tell("item/agentMessage/delta", itemId="a", delta=7)
    for status in "starting", "failed":
        peer.tell("mcpServer/startupStatus/updated", name="vault", status=status)
    assert [event.raw["params"]["delta"] for event in of_type(UnknownEvent, peer.output)] == [7]
    assert ["MCP server vault" in notice.text for notice in of_type(NoticeEvent, peer.output)] == [True]


def test_each_kind_of_warning_is_a_notice():
    peer = Peer()
    peer.tell("configWarning", summary="a", details="b")
    peer.tell("deprecationNotice", summary="c", details=None)
    peer.tell("warning", message="d")
    peer.tell("guardianWarning", message="e")
    assert [(each.level, each.text) for each in of_type(NoticeEvent, peer.output)] == [
        ("warning", text) for text in ("a\nb", "c", "d", "e")
    ]
    assert of_type(Broken, peer.output) == []


def test_only_a_model_call_that_just_answers_is_taken_for_the_last():
    peer = Peer()
    peer.turn()
    answer, command = {"type": "agentMessage", "id": "m", "text": "a"}, {"type": "commandExecution", "id": "c"}
    for number, items in enumerate(([answer, command], [], [{**answer, "phase": "commentary"}], [answer]), 1):
        for item in items:
            peer.tell("item/started", item=item)
            peer.tell("item/completed", item=item)
        tokens = {"total": {"outputTokens": 10 * number}, "last": {"outputTokens": 10}}
        peer.tell("thread/tokenUsage/updated", turnId="t", tokenUsage=tokens)
    spent = [(each.usage.output_tokens, each.goes_on) for each in of_type(Spent, peer.output)]
    assert spent == [(10, True), (20, True), (30, True), (40, False)]


@pytest.mark.parametrize(
    ("script", "matches"),
    [
        *(
            (script, True)
            for script in ("git push", "A=1 env git push -f >log", "2>/dev/null git 'push'", "a\ngit push")
        ),
        *((script, True) for script in ('echo "$(git push)"', "sh -c 'git push'", "sh <<'E'\ngit push\nE")),
        *((script, True) for script in ("git push # it's", "cat >a <<'E'\nx\nE\ngit push", "if a; then git push; fi")),
        *((script, False) for script in ("git pull", "echo git push", "git", "cat >a <<'E'\ngit push\nE")),
    ],
)
def test_a_rule_is_matched_against_each_command_of_a_script(script, matches):
    rules = Rules.parse({"a.rules": b'prefix_rule(["git", ["push", "gc"]], "forbidden")'})
    assert (rules.strictest(script) is not None) is matches


def test_every_request_gets_an_answer():
    peer = Peer()
    methods = "attestation/generate", "item/of/the/future", "mcpServer/elicitation/request"
    peer.feed(*({"id": number, "method": method, "params": None} for number, method in enumerate(methods)))
    answers = [(frame["id"], frame.get("result"), "error" in frame) for frame in peer.sent if "method" not in frame]
    assert answers == [(0, None, True), (1, None, True), (2, {"action": "decline"}, False)]


def test_a_turn_without_a_network_is_not_left_to_retry_for_ever():
    features = {"unbounded_connection_retries": False, "shell_snapshot": False, "skill_mcp_dependency_install": False}
    assert Peer().calls("thread/start")[0]["params"] == {"config": {"features": features, "allow_login_shell": False}}


@pytest.mark.parametrize(
    "script",
    ["cat a b", "sed -n '1,20p' a", 'rg -n "a|b\\(" src | head -5', "ls -la && pwd 2>/dev/null", "find . -name '*.py'"],
)
def test_plain_reading_needs_no_approval(script):
    assert only_reads(shlex.join(["/bin/bash", "-lc", script]), git=False)
    assert not only_reads(shlex.join(["./bash", "-lc", script]), git=False)


@pytest.mark.parametrize(
    "script",
    [
        *("", "touch a", "cat a > b", "cat a; rm b", "cat a\nrm b", "cat $(rm b)", 'cat "`rm b`"', "cat a &", "cat *"),
        *("sed -i s/a/b/ c", "sed -n 1p -i c", "sed -n '1w b' c", "find . -delete", "find . '-ex'ec rm", "sort -ro a"),
        *("rg --pre=sh a", "A=b cat c", "./cat a", "git status", "cat 'a"),
        *("cd /", "cat ~/a", "ls 2>&1", 'echo "!!"', "sort --reverse a", "sed -n 1p *", "sed -n"),
    ],
)
def test_anything_else_does(script):
    assert not only_reads(shlex.join(["/bin/bash", "-lc", script]), git=False)


def test_options_are_checked_where_they_are_given(tmp_path):
    provider = Codex(effort="high", config={"features": {"apps": False}})
    assert {pickle.loads(pickle.dumps(provider))} == {provider}
    for options in {"summary": "long"}, {"config": {"features.apps": False}}:
        with pytest.raises(ValueError, match=next(iter(options))):
            Codex(**options)
    with pytest.raises(TypeError, match="allowed_tools"):
        Codex(allowed_tools=[])
    servers = {"old": {"type": "sse", "url": "http://127.0.0.1/"}}
    with pytest.raises(UnsupportedError, match="sse"):
        Command.open(Codex(tmp_path / "absent"), mcp_servers=servers).ask("go")


@pytest.mark.parametrize(
    ("item", "text", "failed"),
    [
        ({"result": {"content": [], "structuredContent": {"a": 1}}}, '{"a":1}', False),
        ({"result": {"content": [{"type": "text", "text": "said"}], "structuredContent": {"a": 1}}}, "said", False),
        ({"result": {"content": [{"type": "resource", "resource": {"uri": "x:y", "text": "in"}}]}}, "in", False),
        ({"result": {"content": [{"type": "resource_link", "uri": "x:y", "name": "y"}]}}, "x:y", False),
        ({"result": {"content": [], "structuredContent": None}}, "", False),
        ({"type": "imageGeneration", "savedPath": "/a.png", "result": "AAAA", "failure": None}, "/a.png", False),
        ({"type": "imageGeneration", "failure": {"type": "usageLimitExceeded"}}, "usageLimitExceeded", True),
    ],
)
def test_a_result_has_what_the_tool_gave_in_each_shape(item, text, failed):
    peer = Peer()
    peer.turn()
    peer.tell("item/completed", item={"type": "mcpToolCall", "id": "c", "status": "completed", **item})
    assert [(event.text, event.is_error) for event in of_type(ToolResultEvent, peer.output)] == [(text, failed)]
