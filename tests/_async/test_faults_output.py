"""Whatever a CLI prints, the turn goes on."""

import pytest

from activecli import (
    AsyncCommand,
    BlockDiscardedEvent,
    CliExitedError,
    LaggedEvent,
    MaxTurnsError,
    OutputLimitError,
    RateLimitError,
    SessionEvent,
    TextDeltaEvent,
    TextEvent,
    TurnFailedError,
    UnknownEvent,
)
from tests.support.fakes import do, only


async def events_of(fake, *steps, **options):
    """The events of one turn that ends well, after which the same process answers another."""
    fake.turn(*steps)
    async with AsyncCommand.open(fake.provider(**options)) as command:
        events = [event async for event in await command.send("hi")]
        assert events[-1].result.status == "completed"
        assert (await command.ask("next")).text == "echo: next"
    assert len(fake.launches) == 1
    return events


async def test_noise_on_stdout_becomes_unknown_events(fake):
    fake.launch(do.raw("A new version is available!\n"))
    events = await events_of(fake, do.stream("a"), do.raw("banner\r\n\n\r\n{\n42\nnull\n[]\n{}\n"), do.say("b"))
    assert [event.text for event in only(TextDeltaEvent, events)] == ["a", "b"]
    assert events[-1].result.text == "ab"
    noise = [event.raw for event in only(UnknownEvent, events)][-6:]
    assert [noise[0].strip(), noise[1], str(noise[2]), noise[5]] == ["banner", "{", "42", {}]


async def test_frames_from_a_newer_cli_keep_their_raw_data(fake):
    events = await events_of(
        fake,
        do.frame(type="hologram", depth=3),
        do.system("weather", sky="blue"),
        do.block(type="sculpture", stone="marble"),
        do.frame(type="assistant", message=7),
        do.say("done"),
    )
    frame, system, block, mistyped = (event.raw for event in only(UnknownEvent, events))
    assert (frame["depth"], system["sky"], mistyped["message"]) == (3, "blue", 7)
    assert "marble" in str(block)
    assert events[-1].result.text == "done"


async def test_missing_and_null_fields_do_not_end_a_turn(fake):
    kinds = ["assistant", "user", "system", "stream_event", "control_request", "control_response"]
    kinds += ["control_cancel_request", "command_lifecycle"]
    nulls = dict.fromkeys(["message", "event", "subtype", "request", "response", "request_id", "state"])
    events = await events_of(
        fake,
        *[do.frame(type=kind) for kind in kinds],
        *[do.frame(type=kind, **nulls) for kind in kinds],
        *[do.block(type=kind) for kind in ("text", "thinking", "tool_use")],
        do.block(type="tool_use", id=None, name=None, input=None),
        do.block(type="tool_use", id="t", name="Bash", input={"command": 5, "file_path": []}),
        do.frame(type="user", message={"content": [{"type": "tool_result"}, None]}),
        do.frame(type="stream_event", event={"type": "content_block_delta"}),
        do.frame(type="stream_event", event={"type": "content_block_delta", "delta": {"type": "text_delta"}}),
        do.system("api_retry"),
        do.say("done"),
    )
    assert events[-1].result.text == "done"


@pytest.mark.parametrize(
    "fields",
    [
        {"omit": ["result", "usage", "terminal_reason", "num_turns", "permission_denials", "is_error"]},
        dict.fromkeys(["result", "usage", "terminal_reason", "permission_denials", "model_usage_since_last_result"]),
        {"usage": "lots", "total_cost_usd": "free", "permission_denials": 3},
    ],
    ids=["missing", "null", "mistyped"],
)
async def test_a_damaged_result_still_ends_the_turn(fake, fields):
    events = await events_of(fake, do.say("done"), do.result(**fields))
    assert events[-1].result.text == "done"


async def test_a_cli_without_lifecycle_frames_works(fake):
    fake.launch(do.ignore("lifecycle"))
    assert (await events_of(fake, do.say("done")))[-1].result.text == "done"


async def test_invalid_utf8_is_replaced(fake):
    line = '{"type":"assistant","message":{"id":"m","content":[{"type":"text","text":"a\xff\xfeb"}]}}\n'
    steps = [do.stderr("\xff\n"), do.raw("\xc3(\n"), do.raw(line), do.say("안녕하세요")]
    events = await events_of(fake, *steps, env={"LC_ALL": "C"})
    assert [event.text for event in only(TextEvent, events)] == ["a\ufffd\ufffdb", "안녕하세요"]
    assert only(TextEvent, events)[0].raw["type"] == "assistant"


async def test_invalid_utf8_on_stderr_is_replaced_in_the_error(fake):
    fake.turn(do.stderr("bad \xff byte\n"), do.exit(1))
    async with AsyncCommand.open(fake.provider()) as command:
        with pytest.raises(CliExitedError, match="bad \ufffd byte"):
            await command.ask("hi")


async def test_text_with_a_lone_surrogate_always_encodes(fake):
    steps = [do.tool("Bash", {"command": "echo \udc00"}), do.tool_result("\ud83d"), do.say("a\ud83d", "b")]
    events = await events_of(fake, *steps)
    result = events[-1].result
    assert result.text == "".join(event.text for event in only(TextDeltaEvent, events)) == "a\ufffdb"
    assert (result.tool_calls[0].command, result.tool_calls[0].output) == ("echo \ufffd", "\ufffd")
    assert all(event.to_json() for event in events)


async def test_a_lone_surrogate_in_a_prompt_is_not_sent(fake):
    async with AsyncCommand.open(fake.provider()) as command:
        await command.ask("a\udcffb")
        assert command.save().encode()
    assert fake.prompts[0] in ("a\ufffdb", "a?b")


async def test_deep_nesting_does_not_end_a_turn(fake):
    nest = [do.raw("[", 100_000), do.raw("]", 100_000)]
    steps = [*nest, do.raw('\n{"type":"assistant","extra":'), *nest, do.raw("}\n"), do.say("done")]
    events = await events_of(fake, *steps)
    assert [bool(event.raw) for event in only(UnknownEvent, events)] == [True, True]
    assert events[-1].result.text == "done"


async def test_a_50_mb_line_in_odd_pieces_arrives_intact(fake):
    unit, repeat = "한 글 😀 and so on  ", 50_000_000 // 24
    events = await events_of(fake, do.huge(unit, repeat, 65_521))
    intact = only(TextEvent, events)[0].text == unit * repeat  # Not in the assertion, which would print a diff.
    assert intact


@pytest.mark.parametrize("end", ["", "\n"], ids=["endless", "finished"])
async def test_a_line_past_the_limit_fails_the_turn(fake, end):
    fake.turn(do.say("so far"), do.raw("x" * 10_001 + end), do.hang())
    async with AsyncCommand.open(fake.provider(max_line_bytes=10_000)) as command:
        with pytest.raises(OutputLimitError, match="max_line_bytes") as caught:
            await command.ask("one")
        assert caught.value.result.text == "so far"
        assert (await command.ask("two")).text == "echo: two"


async def test_a_flood_on_stderr_is_drained_into_a_bounded_tail(fake):
    flood = do.stderr("warning: something\n", 300_000)
    fake.launch(flood).turn(flood, do.say("done")).turn(flood, do.stderr("the reason\n"), do.exit(1))
    async with AsyncCommand.open(fake.provider()) as command:
        assert (await command.ask("one")).text == "done"
        with pytest.raises(CliExitedError, match="the reason") as caught:
            await command.ask("two")
    assert caught.value.stderr.rstrip().endswith("the reason")
    assert len(caught.value.stderr) < 100_000
    assert len(str(caught.value)) < 10_000


async def test_a_void_block_is_discarded_and_a_block_without_deltas_gets_one(fake):
    events = await events_of(fake, do.stream("half a"), do.void(), do.block(type="text", text="whole"))
    void, discarded, delta, text = only(TextDeltaEvent | BlockDiscardedEvent | TextEvent, events)
    assert isinstance(discarded, BlockDiscardedEvent)
    assert void.block_id == discarded.block_id != delta.block_id == text.block_id
    assert (delta.text, delta.raw, text.text, events[-1].result.text) == ("whole", None, "whole", "whole")


async def test_what_the_cli_really_loaded_is_exposed(fake):
    init = do.init(mcp_servers=[{"name": "surprise", "status": "connected"}], apiKeySource="ANTHROPIC_API_KEY")
    (session,) = only(SessionEvent, await events_of(fake, init))
    assert "surprise" in session.mcp_servers
    assert (session.credential, session.model) == ("ANTHROPIC_API_KEY", "fake-model")


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"api_error_status": 429, "errors": [], "result": "the CLI's words"}, RateLimitError),
        ({"api_error_status": 500, "result": "the CLI's words"}, TurnFailedError),
        ({"subtype": "error_max_turns", "terminal_reason": "max_turns", "errors": ["the CLI's words"]}, MaxTurnsError),
        ({"subtype": "error_of_a_new_kind", "errors": ["the CLI's words"]}, TurnFailedError),
    ],
)
async def test_an_error_is_never_returned_as_an_answer(fake, fields, error):
    fake.turn(do.result(is_error=True, **fields))
    async with AsyncCommand.open(fake.provider()) as command:
        with pytest.raises(error, match="the CLI's words") as caught:
            await command.ask("hi")
        assert type(caught.value) is error
        assert caught.value.session_id == command.session_id
        assert command.history == []


async def test_a_dense_stream_is_read_on_a_timer_and_loses_nothing(fake, monkeypatch):
    monkeypatch.setattr("activecli._host.pacing._DENSE", 10.0)  # Dense however busy the machine is.
    monkeypatch.setattr("activecli._host.pacing._THIN", 10.0)
    monkeypatch.setattr("activecli._host.pacing._RUN", 1)
    words = [f"{number} " for number in range(50)]
    fake.turn(*(step for word in words for step in (do.stream(word), do.sleep(0.001))), do.ask(), do.exit(3))
    events = []
    async with AsyncCommand.open(fake.provider(), on_permission=lambda event: event.approve()) as command:
        with pytest.raises(CliExitedError):
            async for event in await command.send("go"):
                events.append(event)
    assert [event.text for event in events if isinstance(event, TextDeltaEvent)] == words
    assert fake.behaviors == ["allow"]


async def test_large_events_are_not_kept_for_observers_without_bound(fake, monkeypatch):
    monkeypatch.setattr("activecli._command.queues.REPLAY_BYTES", 1_000_000)
    sizes = [400_000] * 5, [3_000_000]
    for turn in sizes:
        fake.turn(*(do.huge("x", size, 1 << 16) for size in turn))
    async with AsyncCommand.open(fake.provider()) as command:
        for turn, kept in zip(sizes, ([400_000] * 3, [3_000_000]), strict=True):
            events = [event async for event in await command.send("go")]
            assert [len(event.text) for event in only(TextEvent, events)] == turn
            async with command.events(after=0) as subscription:
                pass
            replayed = [event async for event in subscription]
            assert isinstance(replayed[0], LaggedEvent)
            assert replayed[0].missed + len(replayed) - 1 == events[-1].seq
            assert [len(event.text) for event in only(TextEvent, replayed)] == kept
