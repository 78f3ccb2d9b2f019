"""The retries that Codex only logs are events too, and none of its waits is long."""

import json
import re
import time

import pytest

from activecli import RateLimitError, RetryEvent, TurnFailedError
from activecli.adapter import Abort
from activecli.testing import run, say
from activecli.testing._steps import Fail
from tests.support import codex
from tests.support.agents import of_type
from tests.support.codex import Peer

user = codex.user
thorough = pytest.mark.thorough
SHOW = run('echo "log=${RUST_LOG-unset} hidden=${HIDDEN-unset} given=$GIVEN"')


def test_a_5xx_is_reported_and_no_long_wait_is_sat_out(user):
    user.config.write_text(re.sub(r"\w+_max_retries = 0\n", "", user.config.read_text()))  # Codex's own defaults.
    user.script.add(Fail(503, "down", retry_after=1), say("up"))
    with user.open(timeout=30) as command:
        events = list(command.send("go"))
        (retry,) = of_type(RetryEvent, events)
        assert (retry.attempt, round(retry.delay), events[-1].result.text) == (1, 1, "up")
        assert "503" in retry.reason

        user.script.add(Fail(503, "down", retry_after=14_400))
        with pytest.raises(TurnFailedError, match=r"status 503, and the next try is in 14,400 s") as outage:
            command.ask("go")
        assert outage.value.status == 503

        user.script.add(Fail(429, "slow down", retry_after=14_400))
        with pytest.raises(RateLimitError) as limit:
            command.ask("go")
        assert limit.value.resets_at.timestamp() == pytest.approx(time.time() + 14_400, abs=60)
        assert (command.ask("go").text, len(user.script.requests)) == ("ok", 5)


@pytest.mark.parametrize(
    "policy", ['exclude = ["HIDDEN"]', pytest.param('filters = { HIDDEN = "exclude" }', marks=thorough)]
)
def test_the_agents_commands_inherit_neither_the_log_setting_nor_what_the_user_hides(user, policy):
    user.configure(tables=f"[shell_environment_policy]\n{policy}")
    user.provider = user.provider.replace(args=["-c", 'shell_environment_policy.set.GIVEN="yes"'])
    user.ask(SHOW, permissions="bypass", env={"HIDDEN": "1"})
    assert "log=unset hidden=unset given=yes" in user.script.requests[-1].tool_results[0]


@thorough
def test_the_users_own_log_settings_stay(user):
    user.config.write_text(user.config.read_text().replace("request_max_retries = 0", "request_max_retries = 1"))
    user.script.add(Fail(500, "down"), SHOW)
    with user.open(env={"RUST_LOG": "warn", "LOG_FORMAT": "json"}, permissions="bypass") as command:
        assert len(of_type(RetryEvent, list(command.send("go")))) == 1
    assert "log=warn" in user.script.requests[-1].tool_results[0]


def logged(fields, as_json=False):
    if as_json:
        return json.dumps({"fields": fields, "target": "codex_otel.trace_safe"}, separators=(",", ":")) + "\n"
    pairs = (f"\x1b[3m{name}\x1b[0m\x1b[2m=\x1b[0m{json.dumps(value)}" for name, value in fields.items())
    return f"INFO \x1b[2mcodex_otel.trace_safe\x1b[0m: {' '.join(pairs)}\n"


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize(
    ("thread", "kind", "layer", "attempt", "milliseconds", "expected"),
    [
        ("main", "api_request", "http", 2, 60_000, [RetryEvent]),
        ("main", "api_request", "http", 2, 61_000, [Abort]),
        ("main", "api_request", "stream", 1, 200, []),  # A notification tells of that one.
        ("main", "websocket_connect", "stream", 1, 200, [RetryEvent]),
        ("main", "websocket_connect", "stream", 2, 200, []),
        ("main", "websocket_connect", "stream", 2, 61_000, [Abort]),
        ("sub", "api_request", "http", 1, 200, [RetryEvent]),
        ("housekeeping", "api_request", "http", 1, 61_000, []),
    ],
)
def test_a_logged_retry_counts_once_and_only_for_the_turns_threads(
    as_json, thread, kind, layer, attempt, milliseconds, expected
):
    peer = Peer()
    peer.turn()
    peer.turn(thread="sub")
    request = {"event.name": f"codex.{kind}", "error.message": "refused", "conversation.id": thread}
    retry = {
        "event.name": "codex.retry",
        "retry.attempt": attempt,
        "retry.delay_ms": milliseconds,
        "retry.layer": layer,
    }
    for byte in ("ERROR other\n" + logged(request, as_json) + logged(retry, as_json) * 2).encode():
        peer.adapter.receive_stderr(bytes([byte]))
    peer.feed()
    assert list(map(type, of_type((RetryEvent, Abort), peer.output))) == expected
    assert all((event.agent_id is None) == (thread == "main") for event in of_type(RetryEvent, peer.output))
