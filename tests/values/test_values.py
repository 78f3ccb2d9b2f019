"""The plain values: events, results, errors, providers, budgets, retry policies, modes and attachments."""

import json
import math
import pickle

import pytest

import activecli
from activecli import (
    ActiveCliError,
    Attachment,
    AttachmentError,
    BudgetExceededError,
    BudgetTracker,
    Claude,
    Command,
    DangerousNotAllowedError,
    DeadlineError,
    PermissionRequestEvent,
    Permissions,
    Result,
    RetryPolicy,
    Usage,
)
from activecli.host import stop_all
from tests.support.fakes import do
from tests.support.twins import Tools

PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)
JPEG = b"\xff\xd8\xff\xe0" + bytes(8)
ERRORS = [getattr(activecli, name) for name in activecli.__all__ if name.endswith("Error")]


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def test_the_events_of_real_turns_survive_pickling_and_json(fake):
    question = do.ask("AskUserQuestion", {"questions": [{"question": "Colour?", "options": [{"label": "Red"}]}]})
    fake.turn(do.raw("noise\n"), do.ask(), question, do.ask("ExitPlanMode", {"plan": "p"}), do.say("done"))
    fake.turn(do.fail(429, "slow down", "rate_limit"))
    with Command.open(fake.provider()) as command:
        observer = command.events()
        result = command.ask("one")
        with pytest.raises(ActiveCliError):
            command.ask("two")
    events = list(observer)
    for event in events:
        copy = pickled(event)
        assert (type(copy), copy.to_dict(), copy.raw) == (type(event), event.to_dict(), event.raw)
        assert json.loads(event.to_json()) == event.to_dict()
        assert "raw" not in event.to_dict()
    assert {event.to_dict()["type"] for event in events} == {
        *("session", "unknown", "usage", "tool_call", "permission_request", "request_resolved", "tool_result"),
        *("question", "plan", "text_delta", "text", "result", "turn_failed"),
    }
    assert (pickled(result), pickled(result).raw["type"]) == (result, "result")


def test_a_pickled_request_cannot_answer_for_the_original(fake):
    fake.turn(do.ask())
    with Command.open(fake.provider()) as command:
        for event in command.send("hi"):
            if isinstance(event, PermissionRequestEvent):
                assert pickled(event).approve() is False
    assert fake.behaviors == ["deny"]


@pytest.mark.parametrize("kind", ERRORS)
def test_an_error_is_pickled_with_its_details(kind):
    copy = pickled(kind("what happened", exit_code=3, stderr="why", result=Result(text="partial")))
    assert (type(copy), copy.exit_code, copy.result.text, copy.session_id) == (kind, 3, "partial", None)
    assert isinstance(copy, ActiveCliError)
    assert str(copy) == "what happened\n  stderr: why"


def test_a_deadline_is_not_caught_as_the_callers_own_timeout():
    assert not issubclass(DeadlineError, TimeoutError)


def test_a_result_prints_as_its_text_and_has_a_short_repr():
    result = Result(text="word " * 1000)
    assert str(result) == result.text
    assert len(repr(result)) < 120


def test_usage_adds_up_and_keeps_unknown_figures_unknown():
    usage = Usage(input_tokens=1, output_tokens=2, reasoning_tokens=1) + Usage(input_tokens=4)
    assert (usage.input_tokens, usage.total_tokens, usage.cache_read_tokens) == (5, 7, None)


def test_a_provider_is_a_frozen_value_that_hides_its_environment():
    env = {"KEY": "hush"}
    provider = Claude(env=env, args=["--a"], allowed_tools=["Read"])
    env["KEY"] = "changed"
    assert {provider: 1}[pickled(provider)] == 1
    assert provider == Claude(env={"KEY": "hush"}, args=("--a",), allowed_tools=("Read",))
    assert provider.replace(kill_grace=1) != provider == provider.replace(kill_grace=1).replace(kill_grace=3)
    assert "KEY" in repr(provider)
    assert "hush" not in repr(provider) + repr(provider.env)
    assert "hush" not in repr(Claude(["launcher", "--token=hush"], args=["--api-key", "hush"]))
    with pytest.raises(AttributeError):
        provider.binary = "other"
    with pytest.raises(TypeError):
        provider.env["KEY"] = "other"


@pytest.mark.parametrize(
    ("make", "argument", "error"),
    [
        (Claude, {"binary": ""}, ValueError),
        (Claude, {"args": "--flag"}, TypeError),
        (Claude, {"env": {"A": 1}}, TypeError),
        (Claude, {"env": {"A=B": "c"}}, ValueError),
        (Claude, {"kill_grace": -1}, ValueError),
        (Claude, {"max_line_bytes": 0}, ValueError),
        (Claude, {"efort": "high"}, TypeError),
        (BudgetTracker, {"max_usd": math.nan}, ValueError),
        (BudgetTracker, {"max_usd": "5"}, TypeError),
        (RetryPolicy, {"max_attempts": 0}, ValueError),
        (RetryPolicy, {"strategy": "random"}, ValueError),
        (Command.open, {"timeout": -1}, ValueError),
        (Command.open, {"idle_timeout": "5"}, TypeError),
        (Command.open, {"model": "--help"}, ValueError),
        (Command.open, {"on_permission": True}, TypeError),
        (Command.open, {"retry": 3}, TypeError),
        (Command.open, {"budget": 5}, TypeError),
        (Command.open, {"mcp_servers": {"a": {"command": "a", "env": {"KEY": None}}}}, TypeError),
        (stop_all, {"grace": -1}, ValueError),
    ],
)
def test_a_wrong_argument_is_named_at_the_line_that_gave_it(make, argument, error):
    (name,) = argument
    with pytest.raises(error, match=name):
        make(Claude, **argument) if make == Command.open else make(**argument)


def test_a_budget_warns_once_and_stops_at_its_limit_until_reset():
    calls = []
    budget = BudgetTracker(1, 0.5, on_warning=calls.append, on_exceeded=calls.append)
    for _ in range(10):
        budget.check()
        budget.record(0.1)
    with pytest.raises(BudgetExceededError) as caught:
        budget.check()
    budget.record(0.1)
    assert (caught.value.total_usd, caught.value.max_usd, budget.remaining_usd) == (1, 1, 0)
    assert calls == [0.5, 1]
    budget.reset()
    budget.check()
    budget.record(2)
    assert calls == [0.5, 1, 2, 2]


def test_a_budget_in_tokens_needs_no_prices_and_ignores_nonsense():
    budget = BudgetTracker(max_tokens=10)
    for usd in (None, -1, math.nan, math.inf, 0):
        budget.record(usd, tokens=2)
    assert (budget.total_usd, budget.total_tokens, budget.remaining_usd) == (0, 10, None)
    with pytest.raises(BudgetExceededError, match="tokens"):
        budget.check()


def test_a_budget_names_its_limit_and_says_so_even_if_the_warning_failed():
    exceeded = []
    budget = BudgetTracker(warn_at_usd=1, max_tokens=5, on_warning=lambda total: 1 / 0, on_exceeded=exceeded.append)
    budget.record(0, math.nan)
    with pytest.raises(ZeroDivisionError):
        budget.record(2, 5)
    assert exceeded == [2]
    with pytest.raises(BudgetExceededError) as caught:
        budget.check()
    assert caught.value.option == "max_tokens"


@pytest.mark.parametrize(
    ("make", "name"), [(BudgetTracker, "on_exceeded"), (BudgetTracker, "price"), (Claude, "on_spawn")]
)
def test_a_callback_that_would_never_be_awaited_is_refused(make, name):
    async def callback(*_):
        pass

    with pytest.raises(TypeError, match=f"{name} must be a plain function"):
        make(**{name: callback})


@pytest.mark.parametrize("wrong", [{"retry_on_timeout": "no"}, {"retry_exit_codes": 1}, {"retry_exit_codes": [True]}])
def test_a_wrong_field_of_a_retry_policy_is_named(wrong):
    with pytest.raises(TypeError, match=next(iter(wrong))):
        RetryPolicy(**wrong)


def test_a_budget_is_shared_between_threads():
    calls = []
    budget = BudgetTracker(max_usd=100, on_exceeded=calls.append)
    Tools.gather(*[lambda: [budget.record(1, 1) for _ in range(2000)]] * 4)
    assert (budget.total_usd, budget.total_tokens, calls) == (8000, 8000, [100])


def test_backoff_is_fixed_or_doubles_up_to_its_cap():
    assert [RetryPolicy().delay(attempt) for attempt in (1, 2, 3)] == [1, 1, 1]
    assert [RetryPolicy(strategy="exponential").delay(attempt) for attempt in (1, 2, 3, 6, 10**6)] == [1, 2, 4, 30, 30]
    assert {RetryPolicy(retry_exit_codes=[1]): 1}[pickled(RetryPolicy(retry_exit_codes=(1,)))] == 1


def test_a_mode_is_found_by_its_name_as_people_type_it():
    assert {Permissions(name) for name in ("auto-edit", "auto_edit", " Auto-Edit ")} == {Permissions.AUTO_EDIT}
    with pytest.raises(ValueError, match="ask-before-edit"):
        Permissions("acceptEdits")


def test_bypass_is_checked_at_assignment_and_at_spawn(fake, monkeypatch):
    with Command.open(fake.provider()) as command:
        with pytest.raises(DangerousNotAllowedError, match="ACTIVECLI_ALLOW_DANGEROUS=1"):
            command.permissions = "bypass"
        monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
        command.permissions = "bypass"
        monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "0")
        with pytest.raises(DangerousNotAllowedError):
            command.send("hi")
    assert fake.launches == []


def test_an_images_content_decides_its_type(fake, tmp_path):
    (tmp_path / "PHOTO.PNG").write_bytes(JPEG)
    with Command.open(fake.provider()) as command:
        command.ask("look", attachments=[tmp_path / "PHOTO.PNG", Attachment(PNG, "IMAGE/JPG")])
    assert [block["source"]["media_type"] for block in fake.prompts[0][1:]] == ["image/jpeg", "image/png"]
    assert "PNG\\r" not in repr(Attachment(PNG, "image/png"))
    with pytest.raises(TypeError, match="name"):
        Attachment(PNG, "image/png", tmp_path)


@pytest.mark.parametrize(
    ("data", "media_type", "cause"),
    [
        (b"", "image/png", "content is not"),
        (b"hello", "application/pdf", "content is not"),
        (b"BM", "image/bmp", "image/png"),
        (PNG + bytes(10 << 20), "image/png", "10 MiB"),
    ],
    ids=["empty", "mislabelled", "unsupported", "too-large"],
)
def test_bad_attachment_data_is_refused_with_the_cause(data, media_type, cause):
    with pytest.raises(AttachmentError, match=cause):
        Attachment(data, media_type)


@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.write_text("not an image")])
def test_an_attachment_that_goes_bad_fails_the_send_and_loses_nothing(fake, tmp_path, spoil):
    image = tmp_path / "a.png"
    with Command.open(fake.provider()) as command:
        with pytest.raises(AttachmentError, match=r"a\.png"):
            command.set_attachment(image)
        image.write_bytes(PNG)
        command.set_message("look").set_attachment(image)
        spoil(image)
        with pytest.raises(AttachmentError, match=r"a\.png"):
            command.send()
        assert (command.message, len(command.attachments), fake.prompts) == ("look", 1, [])
        image.write_bytes(PNG)
        command.ask()
        assert not command.message
        assert not command.attachments
