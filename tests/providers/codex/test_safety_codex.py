"""Warnings, budgets and the account that pays, on the real Codex."""

import os
import re

import pytest

from activecli import BudgetExceededError, BudgetTracker, Command, SessionEvent, UnsupportedError, UsageEvent
from activecli.testing import call, run, say
from tests.support import codex
from tests.support.agents import of_type
from tests.support.codex import put, rule, spawn

pytestmark = pytest.mark.safety
user = codex.user
thorough = pytest.mark.thorough


def test_a_typo_in_the_rules_stops_the_turn_before_the_prompt(user):
    put(user.home, {"rules/a.rules": rule("touch no", "forbidden") + rule("rm", "forbiden")})
    with pytest.raises(UnsupportedError, match=r"(?s)rules not applied.*a\.rules"):
        user.ask(permissions="auto")
    assert user.script.requests == []

    put(user.home, {"rules/a.rules": rule("touch no", "forbidden")})
    outcome = user.ask(run("touch no"), run("touch yes"), permissions="auto")
    assert (user.made(), outcome.warnings) == ({"yes"}, [])


@thorough
@pytest.mark.parametrize(
    ("top", "config", "files", "reason"),
    [
        ('sandbox_mode = "readonly"', None, {}, "readonly"),
        ('sandbox_mod = "read-only"', None, {}, "sandbox_mod"),
        ("", {"sandbox_mod": "read-only"}, {}, "sandbox_mod"),
        ("", {"sandbox_mode": "readonly"}, {}, "readonly"),
        ("", None, {"hooks.json": "{not json"}, "hooks.json"),
        ("", None, {"rules/a.rules": "\ufeff" + rule("rm", "forbidden")}, "a.rules"),
    ],
)
def test_so_does_any_other_lost_configuration(user, top, config, files, reason):
    user.configure(top)
    put(user.home, files)
    with pytest.raises(UnsupportedError, match=reason):
        user.ask(config=config, permissions="auto-edit")
    assert user.script.requests == []


def test_each_warning_is_one_notice_and_no_part_of_the_answer(user):
    user.configure("colour_of_herons = 1", '[mcp_servers.vault]\ncommand = "/absent"\nargs = ["s3cret"]')
    outcome = user.ask(run("true"), model="no-such-model")
    for word in "colour_of_herons", "vault", "no-such-model":
        assert sum(word in text for text in outcome.warnings) == 1
    assert (outcome.result.text, "s3cret" in repr(outcome.notices)) == ("done", False)


@pytest.mark.parametrize(
    "step", [run("true"), pytest.param(call("no_such_tool"), marks=thorough)], ids=["command", "no item"]
)
def test_a_budget_stops_a_runaway_turn(user, step):
    user.script.default = lambda request: step if len(user.script.requests) < 26 else say("done")
    with pytest.raises(BudgetExceededError) as caught:
        user.ask(budget=BudgetTracker(max_tokens=300))
    assert len(user.script.requests) in (3, 4)
    assert caught.value.result.usage.total_tokens in (330, 440)


@thorough
def test_a_budget_stops_a_runaway_subagent(user):
    user.script.route("boss", spawn("helper"), say("delegated"))
    user.script.default = lambda request: run("true") if len(user.script.requests) < 26 else say("done")
    with user.open(budget=BudgetTracker(max_tokens=500)) as command, pytest.raises(BudgetExceededError):
        command.ask("boss")
    assert len(user.script.requests) in (5, 6)


def test_an_answer_that_crosses_the_limit_is_kept_and_each_call_is_reported(user):
    user.script.add(run("true"), run("true"), say("done"))
    with user.open(budget=BudgetTracker(max_tokens=300)) as command:
        events = list(command.send("go"))
    assert [event.usage.total_tokens for event in of_type(UsageEvent, events)] == [110, 220, 330]
    assert (events[-1].result.text, events[-1].result.usage.total_tokens) == ("done", 330)


@pytest.mark.parametrize(
    ("stored", "given", "pays"),
    [
        ('{"auth_mode": "apikey", "OPENAI_API_KEY": "dummy-stored"}', False, "dummy-stored"),
        pytest.param('{"auth_mode": "apikey", "OPENAI_API_KEY": "dummy-stored"}', True, "dummy-key", marks=thorough),
        pytest.param(None, False, "dummy-key", marks=thorough),
        pytest.param("no login", False, "dummy-key", marks=thorough),
    ],
)
def test_a_stored_login_pays_unless_a_key_is_given_in_env(user, monkeypatch, stored, given, pays):
    user.config.write_text(re.sub("env_key = .*", "requires_openai_auth = true", user.config.read_text()))
    if stored:
        put(user.home, {"auth.json": stored})
    for name in set(os.environ) - {"ACTIVECLI_STATE_DIR", "PATH", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CODEX_API_KEY", "dummy-key")
    env = {**user.provider.env, "CODEX_API_KEY": "dummy-key"} if given else user.provider.env

    keys, answer = [], user.script._answer

    def note_key(dialect, http, request):
        keys.append(http.headers["authorization"])
        return answer(dialect, http, request)

    monkeypatch.setattr(user.script, "_answer", note_key)
    with Command.open(user.provider.replace(clear_env=False, env=env), working_dir=user.project) as command:
        [session] = of_type(SessionEvent, list(command.send("go")))
    assert (keys, session.credential == "CODEX_API_KEY") == ([f"Bearer {pays}"], pays == "dummy-key")
    assert [path.read_text() for path in user.home.glob("auth.json")] == ([stored] if stored else [])
