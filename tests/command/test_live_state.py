"""The engine's side of live state: latest values, commands' output, forms and compaction."""

import sys
import tracemalloc
from datetime import UTC, datetime

import pytest

from activecli import (
    BudgetExceededError,
    BudgetTracker,
    Capabilities,
    Command,
    CompactionEvent,
    ContextEvent,
    FormEvent,
    LaggedEvent,
    McpServer,
    NoticeEvent,
    Provider,
    QuotaEvent,
    QuotaWindow,
    ResultEvent,
    SubagentEvent,
    Todo,
    TodoEvent,
    ToolCallEvent,
    ToolOutputEvent,
    TurnFailedError,
    TurnFailedEvent,
    UnsupportedError,
    Usage,
)
from activecli._command import queues
from activecli.adapter import Adapter, Launch, TurnEnded
from activecli.errors import CliExitedError
from tests.support.agents import of_type

_ECHO = "import sys\nfor line in sys.stdin:\n  if 'crash' in line: sys.exit(3)\n  print(line, end='', flush=True)"
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 2},
        "age": {"type": "integer", "maximum": 150},
        "mail": {"type": "string", "format": "email"},
        "site": {"type": "string", "format": "uri"},
        "at": {"type": "string", "format": "date-time"},
    },
    "required": ["name"],
}


class TellerAdapter(Adapter):
    """Each round trip to its CLI advances the test's generator, whose items it puts out."""

    def __init__(self, setup, plays):
        super().__init__(setup)
        self.plays, self.session_id = plays, "session"

    def start(self):
        self.ready = True

    def prompt(self, prompt):
        self.plays.prompts.append(prompt)
        self.steps = iter(self.plays.turns.pop(0)(self))
        self.send({})

    def compact(self, instructions):
        self.prompt(instructions)

    def handle(self, frame, line):
        step = next(self.steps, None) or TurnEnded()
        if step != "wait":
            self.output.append(step)
            if not isinstance(step, TurnEnded | FormEvent):
                self.send({})
        return True

    def interrupt(self):
        self.steps = iter([TurnEnded(interrupted=True)])

    def answer(self, request_id, answer):
        self.plays.answers.append(answer)
        self.send({})

    def list_mcp_servers(self, then):
        then(self.plays.servers.pop(0))


class Plays:
    def __init__(self):
        self.turns, self.prompts, self.answers, self.servers = [], [], [], []

    def add(self, *steps):
        self.turns.append(lambda adapter: steps)

    def provider(plays, called="teller", env=None):
        class Teller(Provider):
            name = called
            capabilities = Capabilities(resume=True, usage=True, cost=True, compact=True, mcp_status=True)

            def launch(self, setup, environ):
                return Launch([])

            def adapter(self, setup, environ):
                return TellerAdapter(setup, plays)

        return Teller([sys.executable, "-I", "-S", "-c", _ECHO], env=env)


@pytest.fixture
def plays():
    return Plays()


def form():
    return FormEvent(request_id="form", server="crm", message="Who?", schema=SCHEMA)


def test_latest_values_are_the_main_agents_and_each_providers_own(plays):
    reset = datetime(2030, 1, 1, tzinfo=UTC)
    hour, week = QuotaWindow(name="five_hour", used=1.2, resets_at=reset), QuotaWindow(name="seven_day", used=0.5)
    plays.add(
        ContextEvent(used=10, window=100),
        ContextEvent(used=10, window=100),
        ContextEvent(used=99, window=100, agent_id="child"),
        QuotaEvent(windows=(hour,)),
        QuotaEvent(windows=(week,)),
        QuotaEvent(windows=()),
        TodoEvent(items=(Todo(text="mine"),)),
        TodoEvent(items=(Todo(text="the child's"),), agent_id="child"),
    )
    first = plays.provider()
    with Command.open(first) as command:
        assert (command.context, command.quota, command.todos) == (None, None, None)
        events = list(command.send("go"))
        command.stop()
        assert (command.context.used, command.todos) == (10, (Todo(text="mine"),))
        assert [(window.name, window.used) for window in command.quota] == [("five_hour", 1.0), ("seven_day", 0.5)]
        command.provider = plays.provider("other")
        assert (command.context, command.quota, command.todos) == (None, None, None)
    assert len(of_type(ContextEvent, events)) == 1
    _, whole = of_type(QuotaEvent, events)
    assert whole.to_dict()["windows"][0] == {"name": "five_hour", "used": 1.0, "resets_at": "2030-01-01T00:00:00Z"}


def test_unread_output_is_bounded_and_keeps_its_end(plays, monkeypatch):
    monkeypatch.setattr(queues, "UNREAD_OUTPUT", 100_000)
    monkeypatch.setattr(queues, "REPLAY_BYTES", 1_000)
    whole = lambda: (f"{number:09}\n" * 1000 for number in range(2000))  # noqa: E731

    def flood(adapter):
        yield ToolCallEvent(id="call", name="shell")
        yield from (ToolOutputEvent(id="call", text=text) for text in whole())

    plays.turns.append(flood)
    with Command.open(plays.provider()) as command:
        tracemalloc.start()
        turn = command.send("go")
        command.wait_idle()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        events = list(turn)
    assert peak < 2_000_000  # of 20 MB
    call, lagged, *output, last = events
    assert (type(call), type(lagged), type(last)) == (ToolCallEvent, LaggedEvent, ResultEvent)
    kept = "".join(event.text for event in output)
    assert 100_000 <= len(kept) <= 200_000
    assert "".join(whole()).endswith(kept)
    assert [event.seq for event in events] == sorted({event.seq for event in events})


def test_many_small_pieces_of_output_merge_by_call_and_lose_nothing(plays, monkeypatch):
    monkeypatch.setattr(queues, "UNREAD_LIMIT", 10)
    plays.add(*(ToolOutputEvent(id="ab"[number % 2], text=f"{number},") for number in range(200)))
    with Command.open(plays.provider()) as command:
        turn = command.send("go")
        command.wait_idle()
        output = of_type(ToolOutputEvent, list(turn))
    assert len(output) < 60
    assert "".join(event.text for event in output if event.id == "b") == "".join(f"{n}," for n in range(1, 200, 2))


def test_a_turn_is_watched_only_while_someone_reads_events(plays):
    seen = []

    def look(adapter):
        yield NoticeEvent(level="info", text="begun")
        yield form()
        seen.append(adapter.is_watched())

    plays.turns += [look] * 4
    with Command.open(plays.provider()) as command:
        command.ask("waited for")
        list(command.send("iterated"))
    with Command.open(plays.provider(), on_event=lambda event: None) as command:
        command.ask("observed")
    with Command.open(plays.provider(), on_form=lambda event: event.deny()) as command, command.events() as events:
        command.send("subscribed")
        next(event for event in events if isinstance(event, ResultEvent))
    assert seen == [False, True, True, True]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({}, "'name' is a required"),
        ({"name": "Al", "nmae": "s3cret"}, "no field 'nmae'"),
        ({"name": "Al", "age": "s3cret"}, "'age' does not fit"),
        ({"name": "Al", "age": True}, "'age' does not fit"),
        ({"name": "Al", "age": 151}, "maximum: 150"),
        ({"name": "Al", "mail": "s3cret"}, "email"),
        ({"name": "Al", "site": "s3cret"}, "uri"),
        ({"name": "Al", "at": "2030-01-01T00:00:00"}, "date-time"),
    ],
)
def test_wrong_values_leave_the_form_open_and_are_not_repeated(plays, values, words):
    plays.add(form())
    with Command.open(plays.provider()) as command:
        for event in command.send("go"):
            if isinstance(event, FormEvent):
                with pytest.raises(ValueError, match=words) as caught:
                    event.submit(values)
                assert event.submit({"name": "Al", "age": None, "at": datetime(2030, 1, 1, tzinfo=UTC)})
    assert "s3cret" not in str(caught.value)
    [answer] = plays.answers
    assert (answer.outcome, answer.values) == ("answered", {"name": "Al", "at": "2030-01-01T00:00:00Z"})


@pytest.mark.parametrize("field", [{"type": "nonsense"}, {"$ref": "other.json"}])
def test_a_form_with_a_broken_schema_can_only_be_denied(field):
    with pytest.raises(ValueError, match="can only be denied"):
        FormEvent(request_id="", server="", message="", schema={"properties": {"a": field}}).submit({"a": 1})


@pytest.mark.parametrize(("handler", "notices"), [(None, 1), (lambda event: None, 0)])
def test_a_form_with_no_handler_is_declined_with_a_notice(plays, handler, notices):
    plays.add(form())
    events = []
    with Command.open(plays.provider(), on_event=events.append, on_form=handler) as command:
        command.ask("go")
    assert [answer.outcome for answer in plays.answers] == ["denied"]
    assert ["'crm'" in notice.text for notice in of_type(NoticeEvent, events)] == [True] * notices


def test_a_compaction_is_charged_and_is_no_part_of_the_conversation(plays):
    spent = {"usage": Usage(input_tokens=100), "cost_usd": 0.25}
    plays.add(TurnEnded(text="one", **spent))
    plays.add(TurnEnded(text="two", **spent))
    plays.add(TurnEnded(text="the summary", **spent))
    plays.add(TurnEnded(error=TurnFailedError("no summary"), **spent))
    plays.add(TurnEnded(text="three", **spent))
    first, budget = plays.provider(), BudgetTracker(max_usd=1.25)
    with Command.open(first, budget=budget) as command:
        with pytest.raises(TurnFailedError, match="nothing to compact"):
            command.compact()
        command.ask("one")
        command.set_provider(plays.provider("other")).ask("two")
        command.set_provider(first).set_message("three")
        with pytest.raises(UnsupportedError, match="instructions"):
            command.compact("Keep the names")
        result = command.compact()
        with pytest.raises(TurnFailedError, match="no summary"):
            command.compact()
        command.ask()
        with pytest.raises(BudgetExceededError):
            command.compact()
    assert (result.text, result.cost_usd, command.total_cost_usd) == ("", 0.25, 1.25)
    assert [result.text for result in command.history] == ["one", "two", "three"]
    assert (plays.prompts[-1].text, [turn.message for turn in plays.prompts[-1].missed]) == ("three", ["two"])


def test_a_lost_process_ends_its_compaction_and_its_subagents(plays):
    def crash(adapter):
        adapter.start_subagent("child", "Look around")
        adapter.compacting = True
        adapter.send({"crash": True})
        yield "wait"

    plays.turns.append(crash)
    events = []
    with Command.open(plays.provider(), on_event=events.append) as command, pytest.raises(CliExitedError):
        command.ask("go")
    assert [event.stage for event in of_type(CompactionEvent, events)] == ["started", "ended"]
    assert [event.stage for event in of_type(SubagentEvent, events)] == ["started", "ended"]
    assert isinstance(events[-1], TurnFailedEvent)


def test_mcp_status_waits_for_servers_and_shows_no_secret(plays):
    pending = [McpServer(name="crm", status="pending"), McpServer(name="activecli", status="connected")]
    plays.servers += pending, pending, [McpServer(name="crm", status="failed", detail="bad key hunter2-hunter2")]
    with Command.open(plays.provider(env={"CRM_KEY": "hunter2-hunter2"})) as command:
        assert [(server.name, server.status) for server in command.mcp_status(wait=0)] == [("crm", "pending")]
        assert [server.detail for server in command.mcp_status()] == ["bad key ***"]
        with pytest.raises(UnsupportedError, match="slash_commands"):
            command.slash_commands()
