"""Each way in which a model misbehaves: the text, typed answer, status, error, usage and model.

Each cell runs twice in one process, for plain text and then for a typed answer.
"""

import time
from dataclasses import dataclass

import pytest

from activecli import (
    ActiveCliError,
    Command,
    RateLimitError,
    RetryPolicy,
    TextEvent,
    TurnFailedError,
    TurnFailedEvent,
)
from activecli.testing import (
    answer,
    block_prompt,
    break_stream,
    commentary,
    cut_off,
    empty,
    fill_context,
    malformed_call,
    rate_limit,
    refuse,
    say,
    usage_limit,
)
from activecli.testing._conformance.helpers import of_type
from activecli.testing._conformance.needs import needs

DRAFT = 'A draft:\n```json\n{"value": 3}\n```'
TOKENS = 110  # of each scripted reply
DAYS = 3 * 86_400


@dataclass
class Sum:
    value: int


@dataclass
class Recovers:
    """The model misbehaves once, and then answers. `unbilled` is how many of its requests end with no usage."""

    step: object
    unbilled: int = 0


@dataclass
class Fails:
    """The model misbehaves each time that it is asked."""

    step: object
    error: type = TurnFailedError
    retryable: bool = False
    billed: bool = True


CASES = {
    "commentary": Recovers(commentary(DRAFT)),
    "malformed call": Recovers(malformed_call()),
    "dropped stream": Recovers(break_stream(DRAFT), unbilled=1),
    "error in the stream": Recovers(break_stream(DRAFT, error=True), unbilled=1),
    "rate limit": Recovers(rate_limit(1), unbilled=1),
    "full context": Recovers(fill_context(DRAFT)),
    "cut off": Fails(cut_off('{"value": 3} and')),
    "refusal": Fails(refuse('{"value": 3}')),
    "blocked prompt": Fails(block_prompt(), billed=False),
    "usage limit": Fails(usage_limit(DAYS), RateLimitError, billed=False),
}


def each_case(kind):
    cases = {title.replace(" ", "-"): case for title, case in CASES.items() if isinstance(case, kind)}
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


@pytest.fixture
def retrying(provider, project):
    with Command.open(provider, working_dir=project, retry=RetryPolicy(initial_backoff=0), timeout=60) as command:
        yield command


def is_the_model_that_was_asked(result, request):
    return result.model is not None and request.model in result.model


@each_case(Recovers)
@needs("usage")
def test_the_result_is_the_final_answer_alone(retrying, agent_script, case, subject):
    if case is CASES["full context"] and not subject.compacts_current_turn:
        retrying.ask("Hello")
    for final, output in (say("42"), None), (answer(Sum(42)), Sum):
        before = len(agent_script.requests)
        agent_script.add(case.step, final)
        events = list(retrying.send(f"Add them up, {output}", output=output))
        result, requests = events[-1].result, agent_script.requests[before:]
        assert (result.status, result.output) == ("completed", output and Sum(42))
        assert result.text == "42" if output is None else "draft" not in result.text
        assert is_the_model_that_was_asked(result, requests[-1])
        billed = TOKENS * (len(requests) - case.unbilled)
        if case is CASES["full context"]:
            assert result.usage.total_tokens > 100_000
            assert "A draft" in requests[-1].transcript
        else:  # For a stream that breaks, Claude Code counts the input and its own estimate of the output.
            assert billed <= result.usage.total_tokens <= billed + 2 * TOKENS * case.unbilled
        if case is CASES["commentary"]:
            assert DRAFT in [event.text for event in of_type(TextEvent, events)]


@each_case(Fails)
@needs("usage")
def test_a_turn_without_an_answer_raises_and_the_conversation_goes_on(retrying, agent_script, case, subject):
    agent_script.default = case.step
    for output in None, Sum:
        before, events = len(agent_script.requests), []
        with pytest.raises(ActiveCliError) as caught:
            events.extend(retrying.send(f"Add them up, {output}", output=output))
        error, requests = caught.value, agent_script.requests[before:]
        assert (type(error), error.retryable, type(events[-1])) == (case.error, case.retryable, TurnFailedEvent)
        assert (error.result.status, error.result.output) == ("interrupted", None)
        assert "no reason" not in str(error)
        if case.billed and (subject.bills_refusals or case is not CASES["refusal"]):
            assert error.result.usage.total_tokens == TOKENS * len(requests)
            assert is_the_model_that_was_asked(error.result, requests[-1])
        if case.error is RateLimitError:
            assert (len(requests), error.status, error.result.text) == (1, 429, "")
            assert error.resets_at.timestamp() == pytest.approx(time.time() + DAYS, abs=120)
    agent_script.default = say("42")
    assert (retrying.ask("And now?").text, len(retrying.history)) == ("42", 1)


@needs("usage")
def test_an_empty_reply_is_never_filled_with_other_text(retrying, agent_script):
    agent_script.add(commentary(DRAFT))
    agent_script.default = empty()
    try:
        result = retrying.ask("Add them up")
    except TurnFailedError as error:  # The CLI itself takes it for a failure.
        result = error.result
    assert (result.text, result.output) == ("", None)
    assert result.usage.total_tokens == TOKENS * len(agent_script.requests)
    with pytest.raises(ActiveCliError) as caught:
        retrying.ask("Add them up again", output=Sum)
    assert caught.value.result.output is None
