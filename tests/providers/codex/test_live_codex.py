"""What is particular to the real Codex in its output, context, quota, subagents, compactions and skills."""

import tracemalloc
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from activecli import (
    AuthError,
    BudgetTracker,
    CompactionEvent,
    ContextEvent,
    DeadlineError,
    QuotaEvent,
    RateLimitError,
    SubagentEvent,
    TextEvent,
    TodoEvent,
    ToolCallEvent,
    ToolOutputEvent,
    ToolResultEvent,
    TurnFailedError,
    UnknownEvent,
    UnsupportedError,
)
from activecli.testing import (
    _dialects,
    edit,
    fail,
    fill_context,
    form,
    hang,
    quota,
    run,
    say,
    subagent,
    think,
    todos,
    usage_limit,
)
from tests.support import codex
from tests.support.agents import of_type
from tests.support.codex import Peer, put

user = codex.user
thorough = pytest.mark.thorough
dialect = _dialects.dialect_of("codex")
both_kinds_of_model = pytest.mark.parametrize("model", [None, "gpt-5.5"])


def stages(kind, events):
    return [event.stage for event in of_type(kind, events)]


@both_kinds_of_model
def test_a_turn_with_everything_has_nothing_unknown(user, model):
    put(user.project, {"a.txt": "one\n"})
    user.provider = user.provider.replace(todos=True)
    user.script.route("the-task", todos({"Its own": "done"}), fill_context(), say("reported"))
    user.script.add(quota(0.1), think("Well."), todos({"Edit": "pending"}), edit("a.txt", "one", "two"), run("ls"))
    user.script.add(form("Sure?", {"type": "object", "properties": {}}), fill_context(), subagent("the-task", "count"))
    user.script.add(say("done"))
    with user.open(permissions="bypass", model=model, mcp_servers=user.script.mcp_servers) as command:
        command.mcp_status(wait=60)
        events = list(command.send("go"))
        assert ([todo.text for todo in command.todos], command.context.used) == (["Edit"], 110)
    assert of_type(UnknownEvent, events) == []
    started, ended = of_type(SubagentEvent, events)
    assert started.description == ended.description
    assert started.description.startswith("the-task" if model else "count")
    own = [event for event in events if event.agent_id]
    assert {event.agent_id for event in own} == {started.subagent_id}
    assert started.seq < own[0].seq <= own[-1].seq < ended.seq
    assert (len(of_type(TextEvent, own)), len(of_type(TodoEvent, own))) == (1, 1)
    assert stages(CompactionEvent, events) == ["started", "ended"]
    assert [event.used > event.window for event in of_type(ContextEvent, events)].count(True) == 1


@both_kinds_of_model
def test_an_interrupt_ends_a_subagent_after_its_command(user, model):
    user.script.route("the-task", run("while :; do echo tick; sleep 0.1; done"))
    user.script.add(subagent("the-task"), hang())
    with user.open(permissions="bypass", model=model, timeout=60) as command:
        turn, events = command.send("go"), []
        for event in turn:
            events.append(event)
            if isinstance(event, ToolOutputEvent):
                turn.interrupt()
    started, ended = of_type(SubagentEvent, events)
    own = [event for event in events if event.agent_id == started.subagent_id]
    assert (type(own[0]), type(own[-1]), own[-1].seq < ended.seq) == (ToolCallEvent, ToolResultEvent, True)


def test_a_subagent_that_gets_ahead_of_its_spawn_is_announced_once():
    peer = Peer()
    peer.turn()
    peer.turn(thread="sub")
    peer.tell("item/completed", "sub", item={"type": "agentMessage", "id": "m", "text": "quick"})
    peer.turn("completed", "sub")
    spawn = {"type": "subAgentActivity", "id": "s", "kind": "started", "agentThreadId": "sub", "agentPath": "/root/x"}
    peer.tell("item/completed", item=spawn)
    assert stages(SubagentEvent, peer.output) == ["started", "ended"]
    peer.turn(thread="sub")
    again = of_type(SubagentEvent, peer.output)[-1]
    assert (again.stage, again.description) == ("started", "x")


def test_a_subagents_compaction_excuses_silence_and_is_no_event():
    peer = Peer()
    peer.turn()
    peer.turn(thread="sub")
    peer.tell("item/started", "sub", item={"type": "contextCompaction", "id": "c"})
    assert peer.adapter.compacting
    peer.turn("interrupted", "sub")
    assert (peer.adapter.compacting, of_type(CompactionEvent, peer.output)) == (False, [])


def test_output_is_in_order_and_none_of_it_comes_twice(user):
    counting = "i=0; until [ -e seen ]; do i=$((i+1)); echo é$i; sleep 0.02; done"
    user.script.add(run(counting), say("done"))
    with user.open(permissions="bypass") as command:
        printed, results = "", []
        for event in command.send("go"):
            if isinstance(event, ToolOutputEvent) and (printed := printed + event.text).count("\n") > 5:
                (user.project / "seen").touch()
            elif isinstance(event, ToolResultEvent):
                results.append(event.text)
    assert (printed.count("\n") > 5, printed in results[0]) == (True, True)


@thorough
@pytest.mark.parametrize("read", [True, False])
def test_a_gigabyte_of_output_neither_stalls_nor_stays(user, read):
    user.script.add(run("echo START; sleep 0.5; yes 0123456789abcdef | head -c 1000000000; echo END"), say("done"))
    with user.open(permissions="bypass") as command:
        command.start()
        tracemalloc.start()
        try:
            turn = command.send("go")
            printed = sum(len(event.text) for event in turn if isinstance(event, ToolOutputEvent)) if read else None
            assert turn.result().text == "done"
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 128 << 20
    assert printed != 0


def test_quota_windows_are_named_by_their_length_and_their_limit(user, monkeypatch):
    def headers(prefix, used, minutes):
        return {f"x-{prefix}-used-percent": str(used), f"x-{prefix}-window-minutes": str(minutes)}

    replies = [
        {**headers("codex-primary", 10, 299), "x-codex-primary-reset-at": "2000000000"},
        {**headers("codex-primary", 20, 299), **headers("codex-secondary", 30, 43200)},
        headers("codex-spark-primary", 40, 300),
        {},
    ]
    reply = dialect.reply
    monkeypatch.setattr(dialect, "reply", lambda *args: replace(reply(*args), headers=replies.pop(0)))
    user.script.default = say("ok")
    with user.open() as command:
        for _ in range(4):
            command.ask("go")
    used = {window.name: window.used for window in command.quota}
    assert used == {"five_hour": 0.2, "30_day": 0.3, "five_hour_codex_spark": 0.4}
    assert command.quota[0].resets_at == datetime.fromtimestamp(2_000_000_000, UTC)


@pytest.mark.parametrize(
    ("minutes", "names"),
    [
        ((10_079, 60), ["seven_day", "one_hour"]),
        ((15, 1440), ["15_minute", "one_day"]),
        ((None, 0), ["primary", "secondary"]),
        ((300, 300), ["five_hour", "five_hour_secondary"]),
    ],
)
def test_each_window_has_a_name_of_its_own(minutes, names):
    peer = Peer()
    first, second = ({"usedPercent": 1, "windowDurationMins": one, "resetsAt": 10**18} for one in minutes)
    peer.tell("account/rateLimits/updated", rateLimits={"primary": first, "secondary": second})
    (event,) = of_type(QuotaEvent, peer.output)
    assert [(window.name, window.resets_at) for window in event.windows] == [(name, None) for name in names]


@thorough
def test_a_request_that_is_too_long_leaves_the_context_full(user, monkeypatch):
    events = dialect._events
    refusal = {"status": "failed", "error": {"code": "context_length_exceeded", "message": "Too long."}}
    user.script.default = say("ok")
    with user.open() as command:
        command.ask("go")
        monkeypatch.setattr(dialect, "_events", lambda *args: iter([{"type": "response.failed", "response": refusal}]))
        with pytest.raises(TurnFailedError):
            command.ask("more")
        assert command.context.used == command.context.window
        monkeypatch.setattr(dialect, "_events", events)
        assert command.compact().usage.total_tokens == 110
        assert command.context.used < command.context.window


def test_compact_works_in_a_new_process_and_keeps_the_instructions(user):
    user.script.add(say("first"), say("second")).summarize(say("the-summary"))
    put(user.project, {"AGENTS.md": "the-notes"})
    with user.open(instructions="old-rule") as command:
        command.ask("go")
        saved = command.session_id
    budget, events = BudgetTracker(max_tokens=10_000), []
    with user.open(resume=saved, instructions="new-rule", budget=budget, on_event=events.append) as command:
        with pytest.raises(UnsupportedError, match="instructions"):
            command.compact("Keep the names")
        result = command.compact()
        assert (result.text, result.usage.total_tokens, budget.total_tokens) == ("", 110, 110)
        assert command.context.used not in (0, 110)
        assert command.ask("more").usage.total_tokens == 110
        assert [word in user.sent() for word in ("the-summary", "new-rule", "the-notes")] == [True] * 3
        command.compact()
        user.script.add(say("third"))
        command.ask("more")
        assert [word in user.sent() for word in ("the-summary", "new-rule", "the-notes")] == [True] * 3
    assert [event.text for event in of_type(TextEvent, events)] == ["second", "third"]


def test_a_compaction_that_fails_or_is_stopped_keeps_the_history(user):
    user.script.add(say("first-answer"), say("second"))
    events = []

    def stop_it(event):
        events.append(event)
        if stopping and isinstance(event, CompactionEvent) and event.stage == "started":
            command.interrupt()

    stopping = False
    with user.open(on_event=stop_it) as command:
        command.ask("go")
        for step, error in (fail(401), AuthError), (usage_limit(), RateLimitError), (fail(400), TurnFailedError):
            user.script.summarize(step)
            with pytest.raises(error) as caught:
                command.compact()
            assert type(caught.value) is error
        user.script.summarize(hang())
        with pytest.raises(DeadlineError):
            command.compact(timeout=0.5)
    seen = stages(CompactionEvent, events)
    assert seen == ["started", "ended"] * max(len(seen) // 2, 3)
    stopping = True
    with user.open(on_event=stop_it, resume=command.session_id) as command:
        assert command.compact().status == "interrupted"
        assert command.ask("more").usage.total_tokens == 110
    assert "first-answer" in user.sent()


def test_the_listed_skills_are_those_that_a_prompt_can_load(user):
    def skill(name):
        return f"---\nname: {name}\ndescription: About {name}\n---\nbody-of-{name}\n"

    put(user.home, {f"skills/{name}/SKILL.md": skill(name) for name in ("mine", "off", "off-here")})
    user.configure(tables='[[skills.config]]\nname = "off"\nenabled = false')
    user.script.add(say("done"))
    names = "mine", "off", "off-here", "theirs"
    with user.open(config={"skills": {"config": [{"name": "off-here", "enabled": False}]}}) as command:
        command.slash_commands()
        put(user.project, {".agents/skills/theirs/SKILL.md": skill("theirs")})
        listed = {one.prefix + one.name: one.description for one in command.slash_commands()}
        command.ask(" ".join(f"${name}" for name in names), expand=True)
    loaded = [name for name in names if f"body-of-{name}\\n" in user.sent()]
    assert [name for name in names if f"${name}" in listed] == loaded == ["mine", "theirs"]
    assert (listed["$mine"], "/compact" in listed) == ("About mine", True)
