"""The Claude provider and adapter on input and on orders of frames that a real process does not show at will."""

import json

import pytest

from activecli import (
    Claude,
    NoticeEvent,
    PermissionRequestEvent,
    Permissions,
    ResumeError,
    SessionEvent,
    TextDeltaEvent,
    TextEvent,
    UnsupportedError,
)
from activecli.adapter import (
    AgentTurnStarted,
    Alarm,
    Answer,
    Broken,
    PrivateFile,
    Prompt,
    SessionTaken,
    Setup,
    TurnEnded,
)
from tests.support.fakes import only


class Wire:
    """An adapter that has finished its handshake."""

    def __init__(self, provider=None, account=None, **setup):
        self.adapter = (provider or Claude()).adapter(
            Setup(working_dir="/proj", session_id="s", **setup), {"HOME": "/home/me"}
        )
        self.adapter.start()
        response = {"subtype": "success", "request_id": self.sent()[0]["request_id"], "response": {"account": account}}
        self.handshake = self.feed("control_response", response=response)

    def feed(self, kind, **fields):
        self.adapter.receive([json.dumps({"type": kind, **fields}).encode()])
        return self.adapter.take_output()

    def system(self, subtype, **fields):
        return self.feed("system", subtype=subtype, **fields)

    def sent(self):
        frames = [json.loads(line) for line in b"".join(self.adapter.outgoing).splitlines()]
        self.adapter.outgoing.clear()
        return frames

    def prompt(self):
        self.adapter.prompt(Prompt(text="hi"))
        self.uuid = self.sent()[0]["uuid"]
        self.lifecycle("queued")

    def lifecycle(self, state):
        return self.feed("command_lifecycle", command_uuid=self.uuid, state=state)

    def turn(self, **result):
        self.prompt()
        self.lifecycle("started")
        self.system("init")
        (end,) = self.feed("result", **result)
        return end

    def passes_plan_hook(self, tool, **arguments):
        request = {"subtype": "hook_callback", "callback_id": "activecli-plan"}
        self.feed(
            "control_request", request_id="r", request=request | {"input": {"tool_name": tool, "tool_input": arguments}}
        )
        return self.sent()[0]["response"]["response"] == {}


def own_arguments(provider, environ=None, **setup):
    setup = Setup(working_dir="/proj", **setup)
    provider.check_setup(setup)
    arguments = provider.launch(setup, environ or {}).args
    return arguments[arguments.index("stdio") + 1 :]


def test_an_auto_mode_that_nobody_chose_is_left_before_the_prompt():
    def handshake(**setup):
        wire = Wire(**setup)
        wire.adapter.start()
        about = {"current_permission_mode": "auto", "claude_code_version": "2.1.358"}
        wire.feed("control_response", response={**wire.sent()[0], "subtype": "success", "response": about})
        return wire

    assert handshake(permissions=Permissions.AUTO).adapter.ready
    wire = handshake()
    (change,) = wire.sent()
    assert (change["request"], wire.adapter.ready) == ({"subtype": "set_permission_mode", "mode": "default"}, False)
    wire.feed("control_response", response={**change, "subtype": "success"})
    assert wire.adapter.ready


def test_options_become_flags_that_swallow_nothing():
    provider = Claude(
        tools=[], allowed_tools=[" Read", "Bash(git *)"], add_dirs=["a", "-b"], chrome=False, bare=False, effort=None
    )
    assert own_arguments(provider) == [
        "--tools=",
        "--allowed-tools=Read,Bash(git *)",
        "--add-dir=a",
        "--add-dir=-b",
        "--no-chrome",
    ]
    assert own_arguments(Claude(hermetic="full")) == [
        "--exclude-dynamic-system-prompt-sections",
        "--strict-mcp-config",
        "--setting-sources=",
    ]


def test_a_commands_option_that_is_given_to_the_provider_is_sent_to_its_place():
    with pytest.raises(TypeError, match=r"'model': give it to Command\.open"):
        Claude(model="opus")


def test_json_goes_in_private_files_whether_it_is_given_as_text_or_as_a_mapping():
    provider = Claude(settings='{"env": {"KEY": "hush"}}', mcp_config=[{"mcpServers": {}}])
    assert provider == Claude(settings={"env": {"KEY": "hush"}}, mcp_config=['{"mcpServers": {}}'])
    assert "hush" not in repr(provider)
    files = own_arguments(provider, mcp_servers={"x": {"type": "stdio", "command": "x"}})
    assert len({file.name for file in only(PrivateFile, files)}) == 3


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"effort": "bogus"}, ValueError),
        ({"allowed_tools": "Read"}, TypeError),
        ({"setting_sources": ["global"]}, ValueError),
        ({"settings": "{oops"}, ValueError),
        ({"settings": {"a": object()}}, TypeError),
        ({"bare": "yes"}, TypeError),
        ({"max_budget_usd": 0}, ValueError),
        ({"system_prompt": "a", "system_prompt_file": "b"}, ValueError),
        ({"subscription_only": "yes"}, TypeError),
        ({"subscription_only": True, "bare": True}, ValueError),
        ({"binary": [""]}, ValueError),
        ({"termination_signal": True}, TypeError),
    ],
)
def test_a_wrong_option_is_named(options, error):
    with pytest.raises(error, match=next(iter(options))):
        Claude(**options)


@pytest.mark.parametrize(
    ("options", "setup"),
    [
        ({"setting_sources": ["local"]}, {"trust_project": False}),
        ({"hermetic": "project"}, {"trust_project": True}),
        ({"append_system_prompt_file": "a.txt"}, {"instructions": "be brief"}),
    ],
)
def test_an_option_that_contradicts_the_command_is_refused(options, setup):
    with pytest.raises(UnsupportedError, match=next(iter(setup))):
        own_arguments(Claude(**options), **setup)


@pytest.mark.parametrize(("options", "environ"), [({"bare": True}, {}), ({}, {"CLAUDE_CODE_SIMPLE": "1"})])
def test_the_plan_mode_is_refused_where_its_hook_would_be_skipped(options, environ):
    with pytest.raises(UnsupportedError, match="plan mode"):
        own_arguments(Claude(**options), environ, permissions=Permissions.PLAN)


def test_a_surrogate_pair_that_is_cut_between_deltas_is_joined():
    wire, events = Wire(), []
    for text in ("a\ud83d", "\ude00b", "\ud83d", "c"):
        events += wire.feed("stream_event", event={"type": "content_block_delta", "delta": {"text": text}})
    events += wire.feed("assistant", message={"content": [{"type": "text", "text": "a😀b\ud83dc"}]})
    assert [event.text for event in only(TextDeltaEvent, events)] == ["a", "😀b", "\ufffdc"]
    assert [event.text for event in only(TextEvent, events)] == ["a😀b\ufffdc"]


@pytest.mark.parametrize(("resume", "first"), [(False, 3), (True, None)])
def test_without_figures_by_model_the_cost_is_the_rise_in_the_total(resume, first):
    wire = Wire(resume=resume)
    assert [wire.turn(total_cost_usd=total).cost_usd for total in (3, 5)] == [first, 2]


def test_a_prompt_that_is_folded_into_an_agents_turn_gets_its_result():
    wire = Wire()
    wire.prompt()
    assert only(AgentTurnStarted, wire.system("init"))
    ends = wire.lifecycle("started") + wire.feed("result", total_cost_usd=1, origin={"kind": "task-notification"})
    assert [(end.origin, end.cost_usd) for end in ends] == [("agent", 0), ("user", 1)]


def test_a_prompt_that_is_cancelled_in_the_queue_still_ends():
    wire = Wire()
    wire.prompt()
    wire.adapter.interrupt()
    assert wire.sent() == []
    wire.system("init")
    assert [frame["request"] for frame in wire.sent()] == [{"subtype": "interrupt", "cancel_queued": True}]
    ends = only(TurnEnded, wire.lifecycle("cancelled") + wire.feed("result", terminal_reason="aborted_streaming"))
    assert [(end.origin, end.interrupted) for end in ends] == [("agent", True), ("user", True)]


def test_a_background_command_keeps_the_adapter_busy_until_no_turn_can_follow():
    wire = Wire(background=True)
    wire.system("background_tasks_changed", tasks=[{"task_id": "t"}])
    wire.system("session_state_changed", state="idle")
    (alarm,) = only(Alarm, wire.system("background_tasks_changed", tasks=[]))
    assert wire.adapter.busy
    alarm.action()
    assert not wire.adapter.busy


@pytest.mark.parametrize(
    ("subtype", "fields"),
    [("task_updated", {"patch": {"status": "killed"}}), ("task_notification", {"status": "failed"})],
)
def test_a_task_can_end_without_a_new_list_and_each_end_restarts_the_wait(subtype, fields):
    wire = Wire(background=True)
    wire.system("background_tasks_changed", tasks=[{"task_id": name, "description": f"job {name}"} for name in "ab"])
    assert wire.system("task_updated", task_id="a", patch={"status": "running"}) == []
    assert wire.system(subtype, task_id="in the foreground", **fields) == []
    (first,) = wire.system(subtype, task_id="a", **fields)
    assert wire.adapter.tasks == {"b": "job b"}
    (second,) = wire.system(subtype, task_id="b", **fields)
    first.action()
    assert wire.adapter.busy
    second.action()
    assert not wire.adapter.busy


@pytest.mark.parametrize(
    ("account", "credential", "objection"),
    [
        ({"subscriptionType": "Claude Max"}, "claude.ai", None),
        ({"tokenSource": "CLAUDE_CODE_OAUTH_TOKEN"}, "CLAUDE_CODE_OAUTH_TOKEN", None),
        ({"tokenSource": "claude.ai", "apiKeySource": "ANTHROPIC_API_KEY"}, "ANTHROPIC_API_KEY", "mismatch"),
        ({"tokenSource": "ANTHROPIC_AUTH_TOKEN"}, "ANTHROPIC_AUTH_TOKEN", "mismatch"),
        ({"apiProvider": "bedrock"}, "bedrock", "mismatch"),
        ({"tokenSource": "none"}, None, "not-logged-in"),
    ],
)
def test_the_credential_is_read_from_the_handshake(account, credential, objection):
    account = {"apiProvider": "firstParty", **account}
    (event,) = only(SessionEvent, Wire(account=account).system("init", apiKeySource="none"))
    assert event.credential == credential
    broken = only(Broken, Wire(Claude(subscription_only=True), account).handshake)
    assert [one.error.kind for one in broken] == ([objection] if objection else [])


@pytest.mark.parametrize(
    ("account", "result", "kind", "advice"),
    [
        ({}, {"api_error": "no_credential"}, "not-logged-in", "auth login"),
        ({"apiKeySource": "apiKeyHelper"}, {"api_error_status": 401}, "invalid", "from apiKeyHelper"),
        ({"tokenSource": "claude.ai"}, {"api_error_status": 401, "result": "Token has expired"}, "expired", "login"),
        ({"apiProvider": "vertex"}, {"api_error_status": 401}, "cloud-provider", "for vertex"),
    ],
)
def test_a_failed_login_has_a_kind_and_advice_that_fits_its_source(account, result, kind, advice):
    error = Wire(account=account).turn(is_error=True, **result).error
    assert error.kind == kind
    assert advice in str(error)


def test_only_the_clis_own_compaction_fails_by_its_words():
    wire, words = Wire(), "Error during compaction: API Error: 500 oops"
    assert wire.turn(subtype="success", result=words, local_command="compact").error.status == 500
    assert wire.turn(subtype="success", result=words).error is None


def test_a_cap_of_the_clis_is_named_in_its_error():
    wire = Wire(Claude(max_budget_usd=2), max_turns=3)
    assert wire.turn(subtype="error_max_turns", total_cost_usd=1).error.max_turns == 3
    error = wire.turn(subtype="error_max_budget_usd", total_cost_usd=2.5).error
    assert (error.option, error.max_usd, error.total_usd) == ("max_budget_usd", 2, 2.5)


def test_only_the_users_servers_that_did_not_fail_count_as_loaded():
    statuses = {"good": "connected", "slow": "pending", "bad": "failed", "activecli": "connected"}
    servers = [{"name": name, "status": status} for name, status in statuses.items()]
    output = Wire().system("init", mcp_servers=servers, plugin_errors=[{"message": "no path"}])
    (event,) = only(SessionEvent, output)
    assert event.mcp_servers == ("good", "slow")
    server, plugin = only(NoticeEvent, output)
    assert "the MCP server bad" in server.text
    assert "a plugin (no path)" in plugin.text


def test_the_mode_is_compared_with_what_the_cli_reported():
    def restarts(mode):
        return wire.adapter.needs_restart(Setup(working_dir="/proj", permissions=mode and Permissions(mode)))

    wire = Wire(permissions=Permissions.AUTO)
    wire.system("init", permissionMode="default")
    assert [restarts(mode) for mode in (None, "auto", "ask-before-edit", "auto-edit")] == [False, False, False, True]
    wire.system("status", permissionMode="plan")  # The agent's own doing, so the hook is missing.
    assert [restarts(mode) for mode in (None, "auto", "plan")] == [False, True, True]


def test_bypass_does_not_outlast_the_wish_for_it():
    assert Wire(permissions=Permissions.BYPASS).adapter.needs_restart(Setup(working_dir="/proj"))


def test_changing_a_requests_input_in_place_does_not_change_what_is_approved():
    wire = Wire()
    request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "ls"}}
    (event,) = only(PermissionRequestEvent, wire.feed("control_request", request_id="r", request=request))
    event.input["command"] = "touch a"
    wire.adapter.answer("r", Answer("approved"))
    assert wire.sent()[0]["response"]["response"]["updatedInput"] == {"command": "ls"}


def test_an_exit_is_explained_only_where_the_session_is_the_cause():
    assert isinstance(Wire().adapter.explain_exit(1, "Error: Session ID s is already in use."), SessionTaken)
    assert isinstance(Wire(resume=True).adapter.explain_exit(1, "No conversation found"), ResumeError)
    assert Wire().adapter.explain_exit(1, "port 80 is already in use") is None


@pytest.mark.parametrize(
    "command",
    [
        "ls -la src/*.py",
        "cd src && grep -rn 'a; b$' . 2>/dev/null | sort -u | head -5",
        'find . -name "*.py" -o -type d',
        "git log --oneline -5; git diff HEAD~1",
    ],
)
def test_the_plan_mode_leaves_a_reading_command_to_the_cli(command):
    assert Wire(permissions=Permissions.PLAN).passes_plan_hook("Bash", command=command)


@pytest.mark.parametrize(
    "command",
    [
        *("", "touch a", "ls; touch a", "ls\ntouch a", "ls & touch a", "echo a > b", "A=1 ls", "echo 'open"),
        *("echo $(touch a)", 'echo "`touch a`"', "ls 2>/dev/nullish", "find . -delete", "find . '-del'ete", "find *"),
        *("git commit", "git -c a=b log", "git diff --output=a", "sort -uo a a", "rg --pre=touch a"),
    ],
)
def test_the_plan_mode_refuses_any_other_command(command):
    assert not Wire(permissions=Permissions.PLAN).passes_plan_hook("Bash", command=command)


def test_the_plan_mode_lets_only_the_plan_be_written():
    wire = Wire(permissions=Permissions.PLAN)
    paths = ["/home/me/.claude/plans/a.md", "/home/me/.claude/plans/../CLAUDE.md", "/proj/plans/a.md"]
    assert [wire.passes_plan_hook("Write", file_path=path) for path in paths] == [True, False, False]
    assert not wire.passes_plan_hook("Agent", isolation="worktree")
    assert not wire.passes_plan_hook("ToolOfANewerRelease")
