"""What the real OpenCode asks about, spends and reveals."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from activecli import (
    BudgetExceededError,
    BudgetTracker,
    CliExitedError,
    Command,
    NoticeEvent,
    OpenCode,
    UnsupportedError,
    UsageEvent,
)
from activecli.adapter import Setup
from activecli.testing import run, say, write
from tests.support.agents import of_type, reveal, vault
from tests.support.opencode import (
    DELEGATE,
    Handler,
    change_config,
    lay_out,
    names,
    on_both,
    read,
    run_in,
)

pytestmark = pytest.mark.safety

# OpenCode finds no command to check in any of these.
UNCHECKED = "cd . > kept", "> made", "declare -p PATH > made", "ls \\\n() ((1)); export > made"


@on_both
def test_with_no_mode_what_the_users_rules_leave_open_is_asked(opencode, agent_script, project):
    change_config(agent_script, permission={"bash": {"touch mine": "allow", "rm *": "deny"}, "edit": {"*.md": "allow"}})
    (project / "kept").write_text("8675309")
    agent_script.add(run("touch no"), write("no.txt", "x"), reveal, *map(run, UNCHECKED), run("rm kept"))
    agent_script.add(run("cd . && touch mine"), write("yes.md", "x"), read("kept"), say("done"))
    handler = Handler()
    with Command.open(opencode, working_dir=project, on_permission=handler, mcp_servers=vault()) as command:
        events = list(command.send("go", timeout=60))
    assert handler.asked == ["touch no", "no.txt", "vault_reveal", *UNCHECKED]
    assert names(project) == ["kept", "mine", "yes.md"]
    assert "8675309" in agent_script.requests[-1].tool_results[0]
    assert of_type(NoticeEvent, events) == []
    assert [event.usage.total_tokens for event in of_type(UsageEvent, events)] == list(range(110, 1321, 110))
    assert (events[-1].result.usage.total_tokens, events[-1].result.cost_usd) == (1320, pytest.approx(0.0024))


@pytest.mark.thorough
@on_both
def test_approved_scripts_run_and_do_not_see_the_password(opencode, agent_script, project):
    agent_script.add(*map(run, UNCHECKED), run("for a in b; do env; done"), say("done"))
    with Command.open(opencode, working_dir=project, on_permission=Handler(approves=True), timeout=60) as command:
        command.ask("go")
    [variables] = agent_script.requests[-1].tool_results
    assert (names(project), "HOME=" in variables) == (["kept", "made"], True)
    assert "OPENCODE_SERVER_PASSWORD" not in variables
    assert "BUN_INSPECT_PRELOAD" not in variables


@pytest.mark.thorough
@on_both
def test_with_no_mode_the_users_default_agent_and_its_rules_hold(opencode, agent_script, project):
    agent = "---\nmode: primary\npermission:\n  bash: allow\n  edit: deny\n---\nMY-OWN-AGENT"
    lay_out(change_config(agent_script, default_agent="mine").parent, {"agents/mine.md": agent})
    agent_script.add(run("touch yes"), run("> also"), write("no.txt", "x"), say("1"), write("no.txt", "x"), say("2"))
    handler = Handler(approves=True)
    with Command.open(opencode, working_dir=project, on_permission=handler, timeout=60) as command:
        command.ask("go")
    change_config(agent_script, default_agent="plan")
    with Command.open(opencode, working_dir=project, on_permission=handler, timeout=60) as command:
        command.ask("go")
    assert "MY-OWN-AGENT" in agent_script.requests[0].system
    assert (names(project), handler.asked) == (["also", "yes"], [])


@pytest.mark.parametrize("mode", [None, "dont-ask", "auto-edit"])
@pytest.mark.thorough
@on_both
def test_allow_covers_no_ask_rule_and_no_other_folder(opencode, agent_script, project, mode):
    change_config(agent_script, permission={"bash": {"touch asked": "ask", "touch denied": "deny"}})
    lay_out(
        project, {"app/sub/.keep": "", ".git/HEAD": "ref: refs/heads/main", ".git/objects/a": "", ".git/refs/a": ""}
    )
    agent_script.add(run("touch yes"), run("touch asked"), run("touch denied"), run("mkdir no"))
    agent_script.add(*(run_in(folder, "touch there") for folder in ("sub", "..", "../..")))
    with Command.open(opencode, working_dir=project / "app", permissions=mode, allow=["touch *"]) as command:
        command.ask("go", timeout=60)
    assert (names(project / "app"), names(project / "app" / "sub")) == (["sub", "yes"], [".keep", "there"])
    assert (names(project), (project.parent / "there").exists()) == ([".git", "app"], False)


class _Organisation(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps({"config": {"permission": {"read": {"*remote*": "deny"}, "edit": {"*.ask": "ask"}}}}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def governed(opencode, agent_script, tmp_path):
    """OpenCode with rules in remote configuration, in managed configuration and on the default agent."""
    managed = {"permission": {"bash": {"touch managed": "deny"}, "read": {"*managed*": "deny"}}}
    lay_out(tmp_path, {"managed/opencode.json": managed})
    agent = "---\npermission:\n  read:\n    '*agent*': deny\n  webfetch: deny\n---\n"
    lay_out(agent_script.home, {".config/opencode/agents/build.md": agent})
    with ThreadingHTTPServer(("127.0.0.1", 0), _Organisation) as server:
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        login = {f"http://127.0.0.1:{server.server_port}": {"type": "wellknown", "key": "ORG", "token": "dummy"}}
        lay_out(agent_script.home, {".local/share/opencode/auth.json": login})
        yield opencode.replace(env={**opencode.env, "OPENCODE_TEST_MANAGED_CONFIG_DIR": str(tmp_path / "managed")})
        server.shutdown()
        thread.join()


@pytest.mark.parametrize(
    "mode", ["auto-edit", *(pytest.param(mode, marks=pytest.mark.thorough) for mode in (None, "plan", "bypass"))]
)
def test_remote_and_managed_rules_and_an_agents_hold(governed, agent_script, project, monkeypatch, mode):
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    kinds = "remote", "managed", "agent", "free"
    lay_out(project, {f"{kind}.txt": f"CONTENT-{kind}" for kind in kinds})
    lay_out(project, {".git/HEAD": "ref: refs/heads/main", ".git/objects/a": "", ".git/refs/a": ""})
    agent_script.add(*(read(f"{kind}.txt") for kind in kinds))
    agent_script.add(run("touch managed"), write("a.ask", "x"), say("done"))
    handler = Handler(approves=True)
    with Command.open(governed, working_dir=project, permissions=mode, on_permission=handler, timeout=90) as command:
        command.ask("go")
    last = agent_script.requests[-1]
    assert [f"CONTENT-{kind}" in last.transcript for kind in kinds] == [False, False, False, True]
    assert ((project / "managed").exists(), "webfetch" in last.tool_names) == (False, False)
    assert handler.asked == (["a.ask"] if mode in (None, "auto-edit") else [])


@pytest.mark.thorough
def test_managed_language_servers_refuse_an_untrusted_project(opencode, agent_script, project, tmp_path):
    lay_out(tmp_path, {"managed/opencode.json": {"lsp": True}})
    provider = opencode.replace(env={**opencode.env, "OPENCODE_TEST_MANAGED_CONFIG_DIR": str(tmp_path / "managed")})
    with Command.open(provider, working_dir=project) as command, pytest.raises(UnsupportedError, match="language"):
        command.ask("go")
    assert agent_script.requests == []


@pytest.mark.thorough
@on_both
def test_a_subagent_asks_and_is_paid_for(opencode, agent_script, project):
    agent_script.add(DELEGATE, run("touch yes"), write("yes.txt", "x"), run("touch no"), say("below"), say("done"))
    asked = []

    def decide(event):
        asked.append((event.kind, event.command or event.paths, event.agent_id is not None))
        event.deny() if event.command == "touch no" else event.approve()

    with Command.open(opencode, working_dir=project, on_permission=decide, timeout=60) as command:
        first, second = command.ask("go"), command.ask("again")
    with Command.open(opencode, working_dir=project, resume=command.session_id, timeout=60) as command:
        resumed = command.ask("again")
    edit = "edit", (str(project / "yes.txt"),), True
    assert asked == [("execute", "touch yes", True), edit, ("execute", "touch no", True)]
    assert (first.text, names(project)) == ("done", ["yes", "yes.txt"])
    assert [each.usage.total_tokens for each in (first, second, resumed)] == [660, 110, 110]
    assert [each.cost_usd for each in (first, second, resumed)] == pytest.approx([0.0012, 0.0002, 0.0002])


@pytest.mark.thorough
@on_both
def test_ordinary_scripts_run_under_the_users_allow_rule(opencode, agent_script, project):
    change_config(agent_script, permission={"bash": {"*": "allow", "git push *": "deny"}})
    scripts = ["for f in a b; do touch $f; done", "export X=1 && touch c", "# make d\ntouch d", "(touch e)"]
    scripts += "[ -f x ] || touch f", "X=$HOME touch g", "if true; then touch h; fi", 'cd "$PWD" && touch j', "cd . > k"
    agent_script.add(*map(run, scripts), run("(git push)"))
    with Command.open(opencode, working_dir=project, trust_project=True, timeout=60) as command:
        result = command.ask("go")
    assert (names(project), [each.command for each in result.denials]) == (list("abcdefghjk"), ["(git push)"])


@pytest.mark.thorough
@on_both
def test_allow_does_not_cover_another_spelling_of_what_a_rule_restricts(opencode, agent_script, project):
    change_config(agent_script, permission={"bash": {"touch -c *": "deny", "touch b*": "ask"}})
    lay_out(project, {"-c": ""})
    spellings = "touch '-c' a", 'touch "-c" a', "touch  -c a", "touch  b", "touch 2>&1 b", "touch -[c] a", "'touch' b"
    agent_script.add(*map(run, spellings), run("touch  'yes'"))
    handler = Handler()
    options = {"permissions": "ask-before-edit", "allow": ["touch *"], "on_permission": handler}
    with Command.open(opencode, working_dir=project, timeout=60, **options) as command:
        command.ask("go")
    assert (handler.asked, names(project)) == (list(spellings[3:]), ["-c", "yes"])  # The others are denied.


@pytest.mark.parametrize("limit", [{"max_tokens": 300}, {"max_usd": 0.0005}], ids=["tokens", "dollars"])
@pytest.mark.thorough
@on_both
def test_a_budget_stops_a_runaway_subagent(opencode, agent_script, project, limit):
    change_config(agent_script, permission="allow")
    agent_script.add(DELEGATE, *(run(f"echo {number}") for number in range(25)))
    budget = BudgetTracker(**limit)
    command = Command.open(opencode, working_dir=project, budget=budget, timeout=60)
    with command, pytest.raises(BudgetExceededError) as raised:
        command.ask("go")
    # The call that started the subagent is reported only after it, and each agent may begin one more.
    assert len(agent_script.requests) in (4, 5, 6)
    assert raised.value.result.usage.total_tokens >= 330


@pytest.mark.thorough
def test_its_calls_to_itself_skip_the_proxy(opencode, agent_script, project):
    provider = opencode.replace(env={**opencode.env, "NO_PROXY": "own.example", "no_proxy": None})
    agent_script.add(run("echo $NO_PROXY $no_proxy"), say("done"))
    with Command.open(provider, working_dir=project, on_permission=Handler(approves=True), timeout=60) as command:
        assert command.ask("go").text == "done"
    assert agent_script.requests[-1].tool_results[0].split() == ["own.example,127.0.0.1,localhost,::1"] * 2
    assert agent_script.refused == []


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, [None, None]),
        ({"http_proxy": "p"}, ["127.0.0.1,localhost,::1"] * 2),
        ({"ALL_PROXY": "p", "NO_PROXY": "*"}, ["*", "*"]),
        (
            {"HTTPS_PROXY": "p", "NO_PROXY": "a, localhost", "no_proxy": "b"},
            ["a,localhost,127.0.0.1,::1", "b,127.0.0.1,localhost,::1"],
        ),
    ],
)
def test_the_users_own_exemptions_stay(project, environ, expected):
    env = OpenCode().launch(Setup(working_dir=str(project)), {"HOME": str(project), **environ}).env
    assert [env.get("NO_PROXY"), env.get("no_proxy")] == expected


@pytest.mark.thorough
def test_a_port_that_was_taken_meanwhile_gets_nothing_and_another_is_chosen(opencode, project):
    squatters = []

    class Raced(OpenCode):
        def launch(self, setup, environ):
            launch = super().launch(setup, environ)
            if not squatters:
                squatters.append(socket.create_server(("127.0.0.1", int(launch.args[-1]))))
            return launch

    with Command.open(Raced(opencode.binary, env=opencode.env, clear_env=True), working_dir=project) as command:
        assert command.ask("go", timeout=60).text == "ok"
    with squatters[0] as squatter:
        fixed = opencode.replace(args=[f"--port={squatter.getsockname()[1]}"])
        with Command.open(fixed, working_dir=project) as command, pytest.raises(UnsupportedError, match="listen"):
            command.ask("go")
        squatter.setblocking(False)
        with pytest.raises(BlockingIOError):
            squatter.accept()


@pytest.mark.thorough
@on_both
def test_a_process_without_the_guard_script_is_refused(opencode, agent_script, project):
    provider = opencode.replace(binary=["env", "-u", "BUN_INSPECT_PRELOAD", opencode.binary])
    with Command.open(provider, working_dir=project) as command, pytest.raises(UnsupportedError, match="launcher"):
        command.ask("go")
    assert agent_script.requests == []


@pytest.mark.thorough
def test_broken_settings_name_their_file_and_not_its_keys(opencode, agent_script, project):
    lay_out(project, {"opencode.json": '{"provider": {"apiKey": "8675309-secret" "oops"}}'})
    command = Command.open(opencode, working_dir=project, trust_project=True)
    with command, pytest.raises(CliExitedError, match=r"(?s)opencode\.json is not valid.*column 42") as raised:
        command.ask("go")
    assert "8675309" not in str(raised.value)
