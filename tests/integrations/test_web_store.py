"""`Conversations(store=)`: a restart, a second worker, a full memory and a store that fails."""

import dbm.dumb
import json
import shelve
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest
from starlette.exceptions import HTTPException
from starlette.requests import Request

from activecli import (
    BudgetExceededError,
    BudgetTracker,
    Claude,
    ClosedError,
    Codex,
    LaggedEvent,
    NoticeEvent,
    RequestEvent,
    ResultEvent,
    RetryPolicy,
    TurnFailedError,
    TurnFailedEvent,
    TurnInFlightError,
    UsageEvent,
)
from activecli._command.options import Options
from activecli.integrations._conversations import keeper, locks
from activecli.integrations._conversations.entries import Terms
from activecli.integrations.web import Conversations, event_stream, snapshot
from activecli.testing import fail, hang, run, say, usage_limit, write
from tests.support import ROOT
from tests.support.checkouts import shell
from tests.support.leaks import is_running

FORMATS = ROOT / "tests" / "fixtures" / "formats"
on_asyncio = pytest.mark.runtimes("asyncio")


class Remote(dict):
    """Like a Redis client, it gives back bytes, and can be down."""

    down = False

    def __getitem__(self, key):
        return super().__getitem__(self._sent(key))

    def __setitem__(self, key, value):
        super().__setitem__(self._sent(key), value.encode())

    def __delitem__(self, key):
        super().__delitem__(self._sent(key))

    def _sent(self, key):
        if self.down:
            raise ConnectionError("redis://:hunter2-password@db is down")
        return key.encode()


@pytest.fixture
def store():
    return Remote()


@pytest.fixture
def serve(agent_script, project, store):
    @asynccontextmanager
    async def serving(provider=None, **options):
        options = {"working_dir": project, "store": store, **options}
        conversations = Conversations(provider or agent_script.provider(), **options)
        async with conversations.lifespan():
            yield conversations

    return serving


@pytest.fixture
def restart(project, store):
    """The command that a conversation comes back as, with no turn taken."""

    def restarted(before, own, after):
        def service(provider=Claude, **options):
            return Conversations(provider, working_dir=project, store=store, **options)

        key = service(**before).open(**own)
        return service(**after)[key]

    return restarted


def messages(command):
    return [turn["message"] for turn in snapshot(command)["history"]]


async def first_event(command, last_id):
    request = Request({"type": "http", "headers": [(b"last-event-id", b"%d" % last_id)], "query_string": b""})
    body = event_stream(command, request).body_iterator
    await anext(body)
    piece = await anext(body)
    await body.aclose()
    return json.loads(piece.split("data: ")[1].splitlines()[0])


def guard(request):
    request.deny()


def lenient(request):
    request.approve()


def lookup() -> str:
    """Look it up."""


def erase() -> str:
    """Erase it."""


@on_asyncio
@pytest.mark.parametrize("kind", [shelve.open, dbm.dumb.open, lambda _, kept={}: nullcontext(kept)])
async def test_a_conversation_and_its_undo_outlast_the_service(kind, serve, agent_script, project, tmp_path):
    agent_script.add(say("Noted."), write("a.txt", "a"), say("Written."))
    with kind(str(tmp_path / "db")) as kept:
        async with serve(store=kept, permissions="auto-edit", checkpoints=True) as conversations:
            command = conversations[key := conversations.open()]
            await command.ask("Call it Heron")
            await command.ask("Write of egrets")
            seen = snapshot(command)["seq"]
        with pytest.raises(ClosedError):
            await command.send("Too late")
    with kind(str(tmp_path / "db")) as kept:
        async with serve(store=kept) as conversations:
            assert (list(conversations), key in conversations, "../x" in conversations) == ([key], True, False)
            command = conversations[key]
            assert (messages(command), command.permissions) == (["Call it Heron", "Write of egrets"], "auto-edit")
            now = snapshot(command)["seq"]
            for last in 0, 1, seen, seen + 1, now + 1, 10**18:
                event = await first_event(command, last)
                assert (event["type"], event["seq"], event["missed"]) == ("lagged", now, 0)
            assert now < 2**53

            reader = command.events()
            assert [change.path for change in await command.rewind(files=True)] == ["a.txt"]
            assert isinstance(await anext(reader), LaggedEvent)
        async with serve(store=kept) as conversations:
            await conversations[key].ask("What is it called?")
            told = agent_script.requests[-1].transcript
            assert ("Heron" in told, "egrets" in told, list(project.iterdir())) == (True, False, [])
            await conversations.close(key)
            assert (len(kept), len(conversations)) == (0, 0)


async def test_a_rewind_with_no_store_makes_readers_refetch_too(serve):
    async with serve(store=None) as conversations:
        command = conversations[conversations.open()]
        await command.ask("Forget this")
        seen = snapshot(command)["seq"]
        await command.rewind(files=False)
        assert [(await first_event(command, last))["type"] for last in (0, seen)] == ["lagged"] * 2


async def test_a_failed_turn_is_stored_before_it_is_seen_to_end(serve, agent_script, store):
    agent_script.add(fail(400))
    stored = []

    def look(event):
        if isinstance(event, TurnFailedEvent):
            stored.append(json.loads(store[key]))

    async with serve(on_event=look) as conversations:
        with pytest.raises(TurnFailedError):
            await conversations[key := conversations.open()].ask("Doomed")
    [turn] = json.loads(stored[0]["conversation"])["turns"]
    assert (turn["message"], "error" in turn, stored[0]["busy"]) == ("Doomed", True, None)


async def check_two_workers(serve, agent_script, provider):
    async with serve(provider) as one, serve(provider) as other:
        held = one[key := one.open()]
        await held.ask("First heron")
        idle = held.pid
        await other[key].ask("Second heron")
        assert is_running(idle)
        await held.ask("Third heron")
        told = agent_script.requests[-1].transcript
        assert [told.count(f"{word} heron") for word in ("First", "Second", "Third")] == [1, 1, 1]
        assert messages(other[key]) == ["First heron", "Second heron", "Third heron"]

        other[key].permissions = "plan"
        agent_script.add(hang())
        await held.send("Think")
        assert held.permissions == "plan"
        with pytest.raises(TurnInFlightError, match="Another worker"):
            await other[key].send("Me too")
        await held.interrupt()
        await other.close(key)
        with pytest.raises(HTTPException, match="404"):
            await held.send("Still there?")
    assert not is_running(idle)


async def test_two_workers_take_turns(serve, agent_script):
    await check_two_workers(serve, agent_script, None)


@pytest.mark.thorough("claude", "codex", "gemini", "opencode")
async def test_two_workers_take_turns_on_a_real_cli(serve, agent_script, provider):
    await check_two_workers(serve, agent_script, provider)


class Overtaken(dict):
    """Before its next write lands, another thread makes a call, and gets as far as it can."""

    def __init__(self, monkeypatch):
        self.call, self.got_far, self.pool = None, threading.Event(), ThreadPoolExecutor(1)
        monkeypatch.setattr(locks, "time", SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: self.got_far.set()))

    def __setitem__(self, key, value):
        if call := self.call:
            self.call, self.outcome = None, self.pool.submit(call)
            self.outcome.add_done_callback(lambda _: self.got_far.set())
            self.got_far.wait()
            self.pool.shutdown(wait=False)
        super().__setitem__(key, value)


@pytest.mark.skipif(sys.platform == "win32", reason="needs flock")
def test_of_two_workers_that_write_at_once_one_is_refused(project, monkeypatch):
    store = Overtaken(monkeypatch)
    one, other = (Conversations(Claude, working_dir=project, store=store) for _ in range(2))
    first, second = one[key := one.open()], other[key]
    store.call = lambda: second.set_permissions("plan")
    first.model = "haiku"
    with pytest.raises(HTTPException, match=r"409.*Another worker"):
        store.outcome.result()
    assert (other[key].model, other[key].permissions) == ("haiku", None)


@pytest.mark.skipif(sys.platform == "win32", reason="needs flock")
def test_what_two_workers_spend_at_once_is_added_up(project, monkeypatch):
    store, budgets = Overtaken(monkeypatch), [BudgetTracker(max_tokens=1000) for _ in range(2)]
    one, other = (Conversations(Claude, working_dir=project, store=store, budget=budget) for budget in budgets)
    for budget in budgets:
        budget.record(0, 100)
    store.call = other.open
    one.open()
    store.outcome.result()
    assert json.loads(store["budget.service"])["tokens"] == 200


@on_asyncio
async def test_a_worker_on_another_machine_does_not_write_over_a_rewind(serve, agent_script, monkeypatch):
    monkeypatch.setattr(keeper, "check_free", lambda worker: None)
    agent_script.add(say("Noted."), hang())
    async with serve() as one, serve() as other:
        await one[key := one.open()].ask("First")
        turn = await one[key].send("Second")
        await other[key].rewind(files=False)
        await turn.interrupt()
        assert "could not be stored" in [event async for event in turn][-2].text
        assert messages(one[key]) == messages(other[key]) == []


@on_asyncio
async def test_a_turn_does_not_bring_back_what_another_worker_closed(serve, agent_script, store):
    agent_script.add(hang())
    async with serve() as one, serve() as other:
        turn = await one[key := one.open()].send("Think")
        await other.close(key)
        await turn.interrupt()
        assert "Another worker" in [event async for event in turn][-2].text
    assert store == {}


async def test_the_limit_bounds_memory_and_loses_nothing(serve, agent_script):
    async with serve(limit=1) as conversations:
        first = conversations[key := conversations.open(on_permission=guard)]
        await first.ask("Call it Heron")
        pid, reader = first.pid, first.events()
        second = conversations.open()
        assert [event async for event in reader] == []
        assert (is_running(pid), len(conversations), list(conversations._roster.commands)) == (False, 2, [second])

        agent_script.add(hang())
        await first.send("What is it called?")
        assert (conversations[key], first._state.options.on_permission) == (first, guard)
        with pytest.raises(HTTPException, match="503"):
            conversations[second]
        await first.interrupt()
        assert messages(conversations[second]) == []
        assert messages(conversations[key]) == ["Call it Heron", "What is it called?"]


@on_asyncio
async def test_a_store_that_raises_loses_no_turn_in_silence(serve, agent_script, store):
    def go_down(request):
        store.down = True
        return say("Done.")

    agent_script.add(go_down)
    async with serve(limit=1) as conversations:
        command = conversations[key := conversations.open()]
        *_, notice, end = [event async for event in await command.send("Work")]
        assert (type(notice), type(end), snapshot(command)["saved"]) == (NoticeEvent, ResultEvent, False)
        assert ("could not be stored" in notice.text, "hunter2" in notice.text) == (True, False)
        with pytest.raises(HTTPException, match=r"503.*ConnectionError"):
            await command.send("More")
        with pytest.raises(HTTPException, match="503"):
            conversations.open()
        store.down = False
    assert len(agent_script.requests) == 1

    agent_script.add(go_down)
    with pytest.raises(RuntimeError, match="lacks the latest state of 1"):
        async with serve() as conversations:
            assert messages(conversations[key]) == ["Work"]
            await conversations[key].ask("Again")


STRICT = {"permissions": "dont-ask", "trust_project": False, "max_turns": 2, "timeout": 5, "idle_timeout": 5}
STRICT |= {"allow": ["ls"], "tools": [lookup], "background": False, "carry_context": False}
LOOSE = {"permissions": "auto-edit", "trust_project": True, "max_turns": 9, "allow": ["ls", "rm *"]}
LOOSE |= {"tools": [lookup, erase], "background": True, "mcp_servers": {"db": {"command": "db"}}, "fallback": [Claude]}


@pytest.mark.parametrize(("before", "after"), [(STRICT, LOOSE), (LOOSE, STRICT)])
def test_what_came_from_the_service_comes_back_as_the_stricter(restart, before, after):
    got, wanted = restart(before, {}, after)._state.options, Options.checked(STRICT)
    names = {*STRICT, *LOOSE} - {"tools"}
    assert {name: getattr(got, name) for name in names} == {name: getattr(wanted, name) for name in names}
    assert list(got.tools) == ["lookup"]


def test_its_own_options_come_back_as_they_were(restart):
    own = {name: value for name, value in STRICT.items() if name != "tools"} | {"allow": ["curl localhost:80", "ls *"]}
    own |= {"instructions": "Be brief", "retry": RetryPolicy(2, retry_exit_codes=[3]), "fallback": [(Codex, "m")]}
    command, wanted = restart(LOOSE, {**own, "model": "haiku"}, LOOSE), Options.checked(own)
    assert {name: getattr(command._state.options, name) for name in own} == {n: getattr(wanted, n) for n in own}
    assert command.model == "haiku"
    assert restart({}, {}, {"on_permission": lenient})._state.options.on_permission is RequestEvent.defer
    assert restart({"on_plan": guard}, {}, {"on_plan": guard})._state.options.on_plan is guard
    assert restart({}, {}, {"provider": Codex}).provider == Claude()
    rotated = [{"provider": Claude(env={"ANTHROPIC_API_KEY": f"sk-{n}-0123456789"})} for n in (1, 2)]
    assert restart(rotated[0], {}, rotated[1]).provider == rotated[1]["provider"]


def test_every_option_is_provided_for():
    in_the_saved_state = {"working_dir", "worktree", "model", "resume"}
    handlers = {name for name in Options.__struct_fields__ if name.startswith("on_")}
    stored = {name.removeprefix("own_") for name in Terms.__struct_fields__}
    assert set(Options.__struct_fields__) - stored - in_the_saved_state == handlers
    assert handlers == {"on_event", "on_permission", "on_question", "on_plan", "on_form"}


@pytest.mark.parametrize(
    ("before", "own", "after", "reason"),
    [
        ({"on_permission": guard}, {}, {}, "same on_permission"),
        ({"on_permission": guard}, {}, {"on_permission": lenient}, "same on_permission"),
        ({"on_event": guard}, {}, {}, "same on_event"),
        ({}, {"on_permission": guard, "tools": [lookup]}, {}, "on_permission, tools"),
        ({"mcp_servers": {"a": {"command": "ro"}}}, {}, {"mcp_servers": {"a": {"command": "rw"}}}, "same mcp_servers"),
        ({"provider": Claude(disallowed_tools=["Bash"])}, {}, {}, "claude with settings"),
        ({"provider": Claude(disallowed_tools=["Bash"])}, {}, {"provider": Codex}, "claude with settings"),
        ({}, {}, {"provider": Claude(disallowed_tools=["Bash"])}, "claude with settings"),
        ({}, {"fallback": [Claude(disallowed_tools=["Bash"])]}, {}, "fallback"),
        ({"budget": BudgetTracker(1, price=lambda model, usage: 0)}, {}, {}, "price"),
    ],
)
def test_what_cannot_hold_is_refused(restart, before, own, after, reason):
    with pytest.raises(HTTPException, match=f"409.*{reason}.*reopen"):
        restart(before, own, after)


def test_later_settings_hold_and_reopen_gives_what_no_store_can(project, store):
    def service():
        return Conversations(Claude, working_dir=project, store=store, permissions="auto-edit")

    first, narrow = service(), Claude(disallowed_tools=["Bash"])
    first[key := first.open(on_permission=guard)].set_permissions("plan").set_provider(narrow)
    with pytest.raises(HTTPException, match="provider="):
        service().reopen(key, on_permission=guard)
    command = (second := service()).reopen(key, narrow, on_permission=guard)
    assert (command.permissions, command.provider, second[key]) == ("plan", narrow, command)
    with pytest.raises(HTTPException, match="on_permission"):
        service()[key]


@on_asyncio
async def test_a_fallback_is_stayed_with_and_no_secret_is_stored(serve, agent_script, store):
    secrets = [f"secret-{n}-0123456789" for n in range(5)]
    main = agent_script.provider(agent_script.provider().replace(env={"MY_TOKEN": secrets[0]}))
    spare = main.replace(env={**main.env, "MY_TOKEN": secrets[1]})
    options = {"fallback": iter([(spare, "haiku")]), "allow": ["printenv *"]}
    agent_script.add(run("printenv MY_TOKEN"), usage_limit(), say("Done."))
    async with serve(main, **options) as conversations:
        result = await conversations[key := conversations.open()].ask("Work")
        assert secrets[0] in result.tool_calls[0].output
        conversations.open(mcp_servers={"a": {"url": "http://127.0.0.1:1", "headers": {"X-Pass": secrets[2]}}})
        conversations.open(allow=[f"API_TOKEN={secrets[3]} make"], instructions=f"Log in with --password {secrets[4]}")
    assert [secret for secret in secrets if secret in str(store)] == []
    async with serve(main, fallback=[(spare, "haiku")]) as conversations:
        assert (conversations[key].provider, conversations[key].model) == (spare, "haiku")


@on_asyncio
@pytest.mark.parametrize("later", [None, 10**6])
async def test_the_services_budget_keeps_its_limit_and_all_that_was_spent(serve, later):
    async with serve(budget=BudgetTracker(max_tokens=200)) as conversations:
        key, other = conversations.open(), conversations.open()
        await conversations[key].ask("One")
        await conversations[other].ask("Two")
        await conversations.close(other)
    budget = later and BudgetTracker(max_tokens=later)
    async with serve(budget=budget) as conversations:
        with pytest.raises(BudgetExceededError, match="220 tokens"):
            await conversations[key].ask("Three")
        if budget:
            await conversations.reopen(key, budget=budget).ask("Three")
            assert budget.total_tokens == 330
            budget.reset()
            await conversations[key].ask("Four")
            async with serve(budget=(third := BudgetTracker())):
                assert third.total_tokens == 110


@on_asyncio
async def test_a_users_budget_stays_shared_and_counts_a_turn_that_never_ended(serve, agent_script, store):
    agent_script.add(run("echo hi"), hang())
    async with serve(allow=["echo *"]) as conversations:
        budget = BudgetTracker(max_tokens=1000)
        keys = [conversations.open(budget=budget) for _ in range(2)]
        turn = await conversations[keys[0]].send("Work")
        while not isinstance(await anext(turn), UsageEvent):
            pass
        left, spent = Remote(store), budget.total_tokens
    async with serve(store=left) as conversations:
        [tracker] = {conversations[key]._state.inbox.budget for key in keys}
        assert (tracker.max_tokens, tracker.total_tokens) == (1000, spent) != (1000, 0)
        for key in keys:
            await conversations.close(key)
    assert left == {}


async def check_worktree(serve, agent_script, project, provider):
    shell(project, "git init -q && echo one > one.txt && git add . && git commit -qm one")
    options = {"worktree": True, "checkpoints": True, "permissions": "auto-edit"}

    def copies():
        return list(Path(f"{project.parent}-state").rglob("one.txt"))

    agent_script.add(write("a.txt", "a"), say("Done."), write("b.txt", "b"), say("Done."))
    async with serve(provider, **options) as conversations:
        assert copies() == []
        command, unused = conversations[key := conversations.open()], conversations.open()
        assert len(copies()) == 2
        await command.ask("Write of herons")
        await command.ask("Write of egrets")
    async with serve(provider) as conversations:
        assert conversations[key].working_dir == command.working_dir
        await conversations[key].rewind(files=True)
        await conversations[key].ask("And now?")
        told = agent_script.requests[-1].transcript
        assert ("herons" in told, "egrets" in told) == (True, False)
        assert [change.path for change in await conversations[key].apply()] == ["a.txt"]
    async with serve(provider) as conversations:  # The copy held nothing more, so this is another.
        await conversations[key].ask("And then?")
        assert "herons" in agent_script.requests[-1].transcript
        assert conversations[unused].working_dir != str(project)
    assert (copies(), sorted(path.name for path in project.glob("*.txt"))) == ([], ["a.txt", "one.txt"])


@on_asyncio
async def test_a_worktree_is_taken_up_again_and_none_is_left(serve, agent_script, project):
    await check_worktree(serve, agent_script, project, None)


@pytest.mark.thorough("claude", "codex", "gemini", "opencode")
async def test_a_worktree_is_taken_up_again_on_a_real_cli(serve, agent_script, project, provider):
    await check_worktree(serve, agent_script, project, provider)


def test_version_1_opens(project):
    stored = json.loads((FORMATS / "web-store-1.json").read_text().replace("/project", project.as_posix()))
    provider = Claude(disallowed_tools=["WebFetch"])
    options = {"on_plan": guard, "allow": ["ls *", "rm *"], "mcp_servers": {"db": {"command": "db"}}}
    conversations = Conversations(provider, store={key: json.dumps(one) for key, one in stored.items()}, **options)
    [command] = [conversations[key] for key in conversations]
    got, budget = command._state.options, command._state.inbox.budget
    assert (messages(command), command.permissions, command.provider) == (["Call it Heron"], "dont-ask", provider)
    assert (got.allow.covers("ls -l"), got.allow.covers("rm x"), list(got.mcp_servers)) == (True, False, ["db"])
    assert (budget.max_tokens, budget.total_tokens) == (1000, 110)


def test_a_bad_store_and_a_bad_entry_are_named():
    with pytest.raises(TypeError, match="store must be a mutable mapping"):
        Conversations(Claude, store="file.db")
    conversations = Conversations(Claude, store=(store := {}))
    good = json.loads(store[key := conversations.open()])
    entries = {"{": "damaged", "[]": "damaged", json.dumps({**good, "version": 2}): "Upgrade activecli"}
    entries[json.dumps({**good, "writer": "other", "conversation": "{}"})] = "not a conversation"
    for store[key], reason in entries.items():
        with pytest.raises(HTTPException, match=f"409.*{reason}"):
            conversations[key]
    anyio.run(conversations.close, key)
    assert store == {}
