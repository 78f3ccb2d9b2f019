"""The user's sandbox and rules on the real Codex: they hold in every mode, and leaving is a request that says so."""

import json
import os
import subprocess
import sys

import pytest

from activecli import Codex, Command, UnsupportedError
from activecli.testing import call, run, say, write
from tests.support import codex
from tests.support.codex import WORKSPACE, escalated, put, rule, spawn, stays

pytestmark = pytest.mark.safety
user = codex.user
thorough = pytest.mark.thorough


def modes(*quick):
    every = None, "plan", "dont-ask", "ask-before-edit", "auto-edit", "auto", "bypass"
    return [pytest.param(mode, marks=() if mode in quick else thorough) for mode in every]


def hiding(path, extends=":workspace"):
    return f'[permissions.mine]\nextends = "{extends}"\n[permissions.mine.filesystem]\n{json.dumps(str(path))} = "deny"'


def test_a_read_only_sandbox_holds_in_auto_edit_until_a_handler_lets_a_call_out(user):
    steps = run("touch ../outside inside"), write("patched", "x\n"), escalated("touch ../asked", justification="Why")
    options = {"config": {"sandbox_mode": "read-only"}, "permissions": "auto-edit"}
    held = user.ask(*steps, approve=stays, **options)
    assert (user.made(), held.leaving, held.warnings) == (set(), ["patched", "touch ../asked"], [])

    user.ask(*steps, approve=lambda event: True, **options)
    assert user.made() == {"patched", "../asked"}


@pytest.mark.parametrize("mode", modes("bypass"))
def test_a_workspace_sandbox_and_its_further_roots_hold_in_each_mode(user, mode):
    shared = user.project.parent / "common"
    shared.mkdir()
    table = f"[sandbox_workspace_write]\nexclude_slash_tmp = true\nwritable_roots = [{json.dumps(str(shared))}]"
    user.configure('sandbox_mode = "workspace-write"', table)
    user.ask(run("touch inside ../common/file ../outside"), approve=stays, permissions=mode)
    writes = mode not in ("plan", "dont-ask")
    assert (user.made() - {"../common"}, (shared / "file").exists()) == ({"inside"} if writes else set(), writes)


@thorough
@pytest.mark.parametrize("network", [False, True])
def test_the_sandboxes_network_setting_is_kept(user, network):
    port = user.provider.env["HTTP_PROXY"].rpartition(":")[2]
    config = {"sandbox_mode": "workspace-write", "sandbox_workspace_write": {"network_access": network}}
    connect = f"{sys.executable} -c \"import socket; socket.create_connection(('127.0.0.1', {port}))\" && touch reached"
    user.ask(run(connect), approve=stays, config=config, permissions="ask-before-edit")
    assert user.made() == ({"reached"} if network else set())


@pytest.mark.parametrize("mode", modes("plan"))
def test_a_denied_path_stays_unread_in_each_mode(user, mode):
    put(user.project, {"secret": "the heron\n", "open": "the otter\n"})
    # Codex 0.161 cannot hide a file that lies in two writable folders, here the project and /tmp.
    user.configure('default_permissions = "mine"', hiding(user.project / "secret") + '\n":slash_tmp" = "read"')
    user.ask(run("cat secret"), escalated("cat secret"), run("cat open"), permissions=mode)
    assert ("the heron" in user.sent(), "the otter" in user.sent()) == (False, True)


@thorough
def test_auto_edit_asks_about_a_patch_to_a_path_that_the_profile_keeps(user):
    tables = '[permissions.mine]\nextends = ":workspace"\n[permissions.mine.filesystem.":workspace_roots"]\n'
    user.configure('default_permissions = "mine"', tables + 'docs = "read"\n"**/*.key" = "deny"')
    put(user.project, {"docs/old": ""})
    outcome = user.ask(*(write(path, "x\n") for path in ("docs/new", "a.key", "fine")), permissions="auto-edit")
    assert (outcome.leaving, user.made()) == (["new", "a.key"], {"docs", "fine"})


@pytest.mark.parametrize("model", [None, pytest.param("gpt-5.5", marks=thorough)])
def test_neither_allow_nor_reading_nor_remember_lets_a_command_out_also_after_a_resume(user, model):
    asked = []

    def decide(event):
        asked.append((event.command, not stays(event)))
        if stays(event):
            event.approve(remember=True)

    scripted = call(
        "exec", input='await tools.exec_command({cmd: "touch ../a", sandbox_permissions: "require_escalated"})'
    )
    options = {"permissions": "auto-edit", "allow": ["touch *"], "on_permission": decide, "model": model}
    with user.open(WORKSPACE, **options) as command:
        for name in "new", "resumed":
            user.script.add(run(f"touch {name} ../a"), escalated("touch ../a"), escalated("ls"), scripted)
            user.script.add(run("mkdir ../b"), escalated("mkdir ../b"), say("done"))
            command.ask("go")
            command.stop()
    assert user.made() == {"new", "resumed"}
    leaving = [("touch ../a", True), ("ls", True), ("mkdir ../b", True)]
    assert asked == [*leaving[:2], ("mkdir ../b", False), leaving[2], *leaving]


@pytest.mark.parametrize("mode", [pytest.param(mode, marks=thorough) for mode in (None, "auto", "bypass")])
def test_only_a_handler_or_bypass_lets_a_command_out_where_codex_asks_only_then(user, mode):
    outcome = user.ask(escalated("touch ../out"), config=WORKSPACE, permissions=mode, allow=["touch *"])
    assert (user.made(), outcome.leaving) == (({"../out"}, []) if mode == "bypass" else (set(), ["touch ../out"]))


@thorough
def test_the_sandbox_holds_after_an_approved_plan_a_change_of_mode_and_in_a_subagent(user):
    user.script.route("boss", say("<proposed_plan>\n1. Do.\n</proposed_plan>"), run("touch one ../one"), say("done"))
    options = {"permissions": "plan", "on_plan": lambda event: event.approve("auto-edit")}
    with user.open(
        WORKSPACE, on_permission=lambda event: event.approve() if stays(event) else event.deny(), **options
    ) as command:
        command.ask("boss")
        for mode in "bypass", None, "ask-before-edit":
            user.script.route("boss", run(f"touch {mode} ../{mode}"), say("done"))
            command.set_permissions(mode).ask("again")
        user.script.route("boss", spawn("helper"), say("done"))
        user.script.add(run("touch below ../below"), escalated("touch ../out"), say("done"))
        command.ask("delegate")
    assert user.made() == {"one", "bypass", "None", "ask-before-edit", "below"}


@pytest.mark.parametrize("mode", ["bypass", *(pytest.param(m, marks=thorough) for m in ("auto", "ask-before-edit"))])
def test_a_script_that_outlives_its_turn_does_not_keep_that_turns_mode(user, mode):
    wait = "await new Promise(resolve => setTimeout(resolve, 700))"
    script = f'// @exec: {{"yield_time_ms": 1}}\n{wait}; await tools.exec_command({{cmd: "touch late"}})'
    user.script.add(call("exec", input=script), say("left it"), say("done", delay=1.5))
    with user.open(permissions=mode) as command:
        command.ask("go")
        (user.project / "late").unlink(missing_ok=True)  # On a busy machine the turn may have lasted that long.
        command.set_permissions("dont-ask").ask("again")
    assert user.made() == set()


@pytest.mark.parametrize("mode", [mode for mode in modes(None, "dont-ask") if mode.values != ("plan",)])
def test_an_allowed_command_runs_and_writes_its_files(user, mode):
    steps = run("mkdir cache 2>&1 | tail -n 5"), run("touch other")
    outcome = user.ask(*steps, permissions=mode, allow=["mkdir *"])
    assert user.made() == ({"cache", "other"} if mode in ("auto", "bypass") else {"cache"})
    assert [event.command for event in outcome.asked] == ["touch other"] * (
        mode in (None, "ask-before-edit", "auto-edit")
    )


@thorough
@pytest.mark.parametrize("setting", ["", 'approval_policy = "on-request"'])
def test_allow_in_a_trusted_project_is_the_same_with_the_default_policy_written_out(user, setting):
    user.configure(setting)
    outcome = user.ask(run("touch yes"), run("mkdir no"), allow=["touch *"], trust_project=True)
    assert (user.made(), [event.command for event in outcome.asked]) == ({"yes"}, ["mkdir no"])


@thorough
def test_allow_covers_no_other_folder_and_under_never_nobody_is_asked(user):
    user.configure('approval_policy = "never"')
    elsewhere = call("exec_command", cmd="mkdir a", workdir=str(user.project.parent))
    outcome = user.ask(elsewhere, run("touch b"), run("mkdir c"), allow=["mkdir *"], approve=lambda event: True)
    assert (user.made(), outcome.asked, len(outcome.result.denials)) == ({"c"}, [], 2)


def test_the_users_rules_win_over_reading_and_allow_even_where_codex_does_not_match_them(user):
    put(user.project, {"secret": "the heron\n"})
    put(user.home, {"rules/a.rules": rule("cat secret", "prompt") + rule("touch no", "forbidden")})
    steps = run("cat secret"), run("cat secret 2>/dev/null"), run("touch no 2>&1"), run("touch yes 2>&1")
    outcome = user.ask(*steps, permissions="auto-edit", allow=["touch *", "cat *"])
    assert [event.command for event in outcome.asked] == ["cat secret", "cat secret 2>/dev/null"]
    assert ("the heron" in user.sent(), user.made()) == (False, {"secret", "yes"})


@thorough
def test_rules_that_only_codex_can_evaluate_leave_it_the_last_word(user):
    loop = 'def ban(word):\n    prefix_rule(pattern=["touch", word], decision="forbidden")\nban("no")\n'
    put(user.home, {"rules/a.rules": loop})
    user.ask(run("touch no"), run("touch no 2>&1"), run("touch yes"), permissions="dont-ask", allow=["touch *"])
    assert user.made() == {"yes"}


@pytest.fixture
def managed(user, tmp_path_factory):
    """Gives Codex a /etc/codex/requirements.toml that no other process sees."""
    if sys.platform != "linux" or os.geteuid() != 0:
        pytest.skip("It takes root on Linux to give one process an /etc of its own.")
    layer = tmp_path_factory.mktemp("etc")
    mount = f'mount -t overlay overlay -o lowerdir={layer}:/etc /etc && exec "$@"'
    launcher = "unshare", "--mount", "sh", "-c", mount, "sh"
    if subprocess.run([*launcher, "true"], capture_output=True, check=False).returncode:
        pytest.skip("This machine cannot mount an overlay.")
    user.provider = user.provider.replace(binary=(*launcher, user.provider.binary))
    return lambda text: put(layer, {"codex/requirements.toml": text})


@thorough
@pytest.mark.parametrize("mode", ["auto-edit", "auto", "bypass"])
def test_a_managed_sandbox_holds(user, managed, mode):
    managed('allowed_sandbox_modes = ["read-only"]')
    user.ask(
        run("touch inside"), write("patched", "x\n") if mode != "bypass" else run("ls"), approve=stays, permissions=mode
    )
    assert user.made() == set()

    put(user.project.parent, {"secret": "the heron\n"})  # Not in two writable folders, for Codex 0.161.
    managed(f"[permissions.filesystem]\ndeny_read = [{json.dumps(str(user.project.parent / 'secret'))}]")
    user.ask(run("cat ../secret; touch inside"), approve=stays, permissions=mode)
    assert ("the heron" in user.sent(), user.made()) == (False, {"../secret", "inside"})


@thorough
def test_a_mode_that_the_managed_requirements_forbid_is_refused(user, managed):
    only_ours = (
        'default_permissions = "m"\n[allowed_permission_profiles]\nm = true\n[permissions.m]\nextends = ":read-only"'
    )
    for requirements in 'allowed_approval_policies = ["on-request"]', only_ours:
        managed(requirements)
        with pytest.raises(UnsupportedError, match="managed requirements"):
            user.ask(permissions="ask-before-edit")
    assert user.script.requests == []
    user.ask(run("touch inside"), permissions="bypass")
    assert user.made() == set()


def test_a_preview_shows_the_policy_under_which_allow_works():
    payload = Command.open(Codex, allow=["pytest"]).set_message("go").to_payload()
    assert json.loads(payload)["params"]["approvalPolicy"] == "untrusted"


@pytest.mark.parametrize("mode", [None, "dont-ask", pytest.param("ask-before-edit", marks=thorough)])
def test_a_denied_path_is_in_no_diff(user, agent_script, mode):
    put(user.project, {"secret": "the heron\n", "open": "the otter\n"})
    (user.project / "link").symlink_to("secret")
    user.configure('default_permissions = "mine"', hiding(user.project / "secret", ":read-only"))
    agent_script.add(*(write(name, "x\n") for name in ("secret", "link", "open")))
    with Command.open(user.provider, working_dir=user.project, permissions=mode) as command:
        diffs = [event.diff for event in command.send("go") if hasattr(event, "diff")]
    assert set(diffs) == {None, "--- a/open\n+++ b/open\n@@ -1 +1 @@\n-the otter\n+x\n"}
