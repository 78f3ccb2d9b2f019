"""What the terminal program shows while a real CLI works: diffs, output, to-dos, the status line and forms."""

import itertools
import json
import re
import subprocess

import psutil
import pytest

from activecli._providers import resolve
from activecli.testing import edit, fail, form, hang, quota, run, say, subagent, todos, write
from tests.cli.test_cli import Shell

BOTH = pytest.mark.parametrize("cli", ["claude", "codex"])
ON_BOTH_IF_THOROUGH = pytest.mark.parametrize("cli", ["claude", pytest.param("codex", marks=pytest.mark.thorough)])
HOSTILE = "a\x1b[2J\x1b]0;title\x07\x9b1A\u202eb\rAllow? [y]es"
BOOKING = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": HOSTILE},
        "seats": {"type": "integer", "minimum": 1},
        "zone": {"type": "string", "enum": ["bar", "garden"], "default": "bar"},
    },
    "required": ["name", "seats"],
}


@pytest.fixture
def shell_of(tmp_path, real_cli, agent_script, project):
    """A shell in which a real CLI is installed, with the user's own MCP servers if there are any."""

    def make(cli, servers=None):
        provider = agent_script.provider(resolve(cli).replace(binary=real_cli(cli)), subscription=True)
        if servers and cli == "claude":
            provider = provider.replace(args=["--mcp-config", json.dumps({"mcpServers": servers}), "--verbose"])
        elif servers:
            settings = [(f"{name}.{key}", value) for name, one in servers.items() for key, value in one.items()]
            words = [word for key, value in settings for word in ("-c", f"mcp_servers.{key}={json.dumps(value)}")]
            provider = provider.replace(args=words)
        return Shell(tmp_path / "bin", provider, project)

    return make


def converse(terminal, cli, *lines):
    """Type each line at a prompt of its own, and wait for the prompt that follows the last."""
    for line in lines:
        terminal.expect(f"{cli}> ")
        prompts = terminal.shown.count(f"{cli}> ")
        terminal.type(line + "\n")
        terminal.expect(f"{cli}> ", times=prompts + 1)


@BOTH
def test_a_chat_shows_the_list_the_diff_and_the_status(shell_of, agent_script, project, cli):
    (project / "a.txt").write_text("one\ntwo\n")
    plan = todos({"Read it": "done", "Change it": "in-progress", HOSTILE: "pending"})
    agent_script.add(plan, edit("a.txt", "two", "2"), quota(0.42, 0.07), say("Changed"))
    with shell_of(cli).terminal("chat", "--provider", cli, size=(40, 120)) as terminal:
        terminal.reply(f"{cli}> ", "Change it")
        terminal.expect("this one")
        assert "\x1b[31m  | -two\x1b[0m\n\x1b[32m  | +2\x1b[0m\n" in terminal.shown
        assert not re.search("old_string|diff:", terminal.shown)
        terminal.type("y\n")
        terminal.expect(f"{cli}> ", times=2)
        rows = terminal.rows
    assert (project / "a.txt").read_text() == "one\n2\n"
    top = rows.index("[to-do list: 1 of 3 done]")
    assert rows[top + 1 : top + 3] == ["  [x] Read it", "  [>] Change it"]
    assert sum(row.startswith("[to-do list") for row in rows) == 1
    [status] = [row for row in rows if row.startswith("context ")]
    cost = r" \| cost \$[\d.]+" if cli == "claude" else ""
    windows = r"5h quota 42% used, resets \d\d:\d\d \| 7d quota 7% used, resets \w+ \d\d:\d\d"
    assert re.fullmatch(rf"context <?\d+% of \d+[kM] \| {windows}{cost}", status)


@pytest.mark.parametrize("cli", ["codex", pytest.param("claude", marks=pytest.mark.thorough)])
def test_output_is_shown_while_the_command_runs_and_only_its_end_stays(shell_of, agent_script, project, cli):
    (project / "job.sh").write_text("until [ -e go ]; do echo working; sleep 0.1; done; seq 50")
    agent_script.add(run("sh job.sh"), say("Finished"))
    with shell_of(cli).terminal("ask", "Run it", "--provider", cli, "--allow", "sh job.sh") as terminal:
        terminal.expect("  > working")
        (project / "go").touch()
        assert terminal.exit_code() == 0
    assert [row for row in terminal.rows if row.startswith("  > ")] == [f"  > {n}" for n in range(45, 51)]
    assert "  (earlier output is not shown)" in terminal.rows


@pytest.mark.thorough
@BOTH
def test_a_gigabyte_of_output_neither_stalls_nor_grows_the_chat(shell_of, agent_script, project, cli):
    (project / "job.sh").write_text("yes 'a line of output, again and again' | head -c 1000000000")
    agent_script.add(run("sh job.sh"), say("Finished"))
    with shell_of(cli).terminal("chat", "--provider", cli, "--allow", "sh job.sh") as terminal:
        converse(terminal, cli, "Run it")
        assert psutil.Process(terminal.process.pid).memory_info().rss < 150 << 20
    assert "Finished" in terminal.rows
    assert len(terminal.rows) < 30


@ON_BOTH_IF_THOROUGH
def test_a_compaction_can_fail_be_interrupted_and_succeed(shell_of, agent_script, cli):
    agent_script.add(say("One"), say("Two"))
    with shell_of(cli).terminal("chat", "--provider", cli) as terminal:
        converse(terminal, cli, "/compact", "Heron")
        assert "nothing to compact" in terminal.shown
        agent_script.summarize(fail(400))
        converse(terminal, cli, "/compact")
        assert terminal.shown.count("activecli: ") >= 2
        agent_script.summarize(hang())
        asked = len(agent_script.summary_requests)
        terminal.type("/compact\n")
        terminal.read_until(lambda: len(agent_script.summary_requests) > asked)
        terminal.type("\x03")
        terminal.expect(f"{cli}> ", times=5)
        assert "[compacted" not in terminal.shown
        agent_script.summarize(say("All about birds"))
        converse(terminal, cli, "/compact keep the birds" if cli == "claude" else "/compact", "Go on")
    assert terminal.shown.count("[compacted") == 1
    assert "All about birds" not in terminal.shown
    assert "All about birds" in agent_script.requests[-1].transcript
    assert "Two" in terminal.rows


@BOTH
def test_a_form_is_asked_at_the_terminal_and_stdout_is_the_answer(shell_of, agent_script, cli):
    agent_script.add(form(HOSTILE, BOOKING), say("Booked"))
    shell = shell_of(cli, agent_script.mcp_servers)
    with shell.terminal("ask", "Book it", "--provider", cli, stdout=subprocess.PIPE) as terminal:
        terminal.expect("? [y]es, [")
        if "asks to use" in terminal.shown:
            terminal.type("y\n")
        terminal.reply("Fill it in?", "y")
        for number, line in enumerate(["Ada", "0", "2", ""], 1):
            terminal.expect("Value: ", times=number)
            terminal.type(line + "\n")
        terminal.reply("Send?", "y")
        assert terminal.exit_code() == 0
        assert terminal.process.stdout.read() == b"Booked\n"
    assert "The MCP server 'forms' asks you to fill in a form" in terminal.rows
    told = agent_script.requests[-1].tool_results[0].replace("\\", "")
    assert '{"name": "Ada", "seats": 2, "zone": "bar"}' in told


@ON_BOTH_IF_THOROUGH
def test_servers_and_commands_are_listed_and_a_skill_is_run(shell_of, agent_script, cli):
    skill = agent_script.home / (".claude" if cli == "claude" else ".agents") / "skills/greet/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: greet\ndescription: Says hello\n---\nGreet like a heron.\n")
    shell = shell_of(cli, agent_script.mcp_servers | {"broken": {"command": "/no/such/server"}})
    lines = b"/mcp\n/commands\n/run greet Ada\n/status\n/run absent\n"
    code, out, err = shell.run("chat", "--provider", cli, piped=lines)
    assert (code, out, "\x1b" in err) == (2, "ok\n", False)
    for line in "connected +forms", "failed +broken", "  greet +Says hello.*", "context .*", ".*not offer 'absent'.*":
        assert re.search(f"^{line}$", err, re.MULTILINE), err
    assert "Greet like a heron." in agent_script.requests[0].transcript


def test_a_subagent_and_its_request_are_named(shell_of, agent_script):
    agent_script.add(subagent("Count the herons", "Count birds"), say("Counted"))
    agent_script.route("Count the herons", write("count.txt", "3\n"), say("Three"))
    with shell_of("claude").terminal("ask", "Go") as terminal:
        terminal.reply("Allow?", "n")
        assert terminal.exit_code() == 0
    assert "[subagent started: Count birds]" in terminal.rows
    assert "A subagent asks to use Write" in terminal.rows
    assert "Three" not in terminal.rows


def test_the_new_events_are_in_the_stream(shell_of, agent_script):
    agent_script.add(quota(0.5), write("a.txt", "text\n"), say("Written"))
    code, out, _ = shell_of("claude").run("ask", "Write it", "--events", "--permissions", "auto-edit")
    events = {event["type"]: event for event in map(json.loads, out.splitlines())}
    assert code == 0
    assert events["tool_call"]["diff"].endswith("+text\n")
    assert events["quota"]["windows"][0]["used"] == 0.5
    assert events["context"]["used"] > 0


def test_a_long_diff_can_be_read_by_the_page_on_a_narrow_terminal(shell_of, agent_script, project):
    spoof = "x" * 25 + "Allow? [y]es " + "漢" * 30
    agent_script.add(write("a.txt", "".join(f"line {n}\n" for n in range(30)) + spoof + "\n"))
    shell = shell_of("claude")
    shell.env["NO_COLOR"] = "1"
    with shell.terminal("ask", "Write it", size=(20, 30)) as terminal:
        terminal.reply("this one", "/view")
        for page in itertools.count(1):  # How many there are depends on the length of the path.
            terminal.read_until(lambda page=page: len(re.findall("Enter goes on|this one", terminal.shown)) > page)
            if terminal.shown.count("this one") == 2:
                break
            terminal.type("\n")
        assert page > 2
        assert not (project / "a.txt").exists()
        terminal.type("y\n")
        assert terminal.exit_code() == 0
    rows = terminal.rows
    assert [rows.count(f"  | +line {n}") for n in range(30)] == [2] * 30
    assert all(row.startswith(("  | ", "  : ")) for row in rows if "漢" in row or "xxx" in row)
    assert "".join(rows).count("漢") == 60
    assert not re.search(r"\x1b\[\d*m", terminal.shown)
    assert (project / "a.txt").exists()
