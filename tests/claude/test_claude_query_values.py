"""The option table against the real CLI's help, and the values that queries are made of."""

import json
import os
import pickle
import re
import shlex
import subprocess

import pytest

import activecli.claude
from activecli import Claude, Client, Command, DangerousNotAllowedError
from activecli._providers.claude.options import FLAGS, RUN_FLAGS
from activecli.claude import DuplexSession, McpConfigBuilder, QueryCommand, ToolPattern

ID = "11111111-1111-4111-8111-111111111111"
PROTOCOL = shlex.split("-p --output-format stream-json --input-format stream-json --verbose")
PROMPTS = ["--permission-prompt-tool", "stdio"]

LEFT_OUT = {
    "--append-system-prompt": "the text goes by its -file flag",
    "--system-prompt": "the text goes by its -file flag",
    "--dangerously-skip-permissions": "DangerousClient sets the mode instead",
    "--help": "no turn",
    "--version": "Client.version()",
    "--bg": "a subcommand",
    **dict.fromkeys(["--ax-screen-reader", "--desktop", "--ide"], "for a person at a terminal"),
    **dict.fromkeys(["--remote-control", "--remote-control-session-name-prefix"], "for a person at a terminal"),
    **dict.fromkeys(["--cloud", "--environment", "--teleport"], "the session is not a local process"),
}
HIDDEN = {"--append-system-prompt-file", "--system-prompt-file", "--max-turns", "--permission-prompt-tool"}


def wrapped():
    table = [each for flag in (FLAGS | RUN_FLAGS).values() for each in (flag.flag, getattr(flag, "off", None)) if each]
    launch = Command.open(Claude, model="m", permissions="plan", max_turns=1).to_argv()
    return {word.partition("=")[0] for word in (*table, *launch) if word.startswith("-")}


def test_every_flag_in_the_real_help_is_wrapped_or_listed_as_left_out(claude, project):
    env = {name: value for name, value in claude.env.items() if value is not None}
    text = subprocess.run([claude.binary, "--help"], env=env, cwd=project, capture_output=True, text=True, check=True)
    listed = [set(line.split(", ")) for line in re.findall(r"(?m)^  (-[\w-]+(?:, -[\w-]+)*)", text.stdout)]
    ours, theirs = wrapped(), set().union(*listed)
    assert [sorted(names) for names in listed if not names & (ours | LEFT_OUT.keys())] == [], (
        "neither wrapped nor listed"
    )
    assert (ours | LEFT_OUT.keys()) - theirs == HIDDEN, "no longer in the help"
    assert not ours & LEFT_OUT.keys()


def test_the_real_cli_takes_the_options_that_no_other_test_gives_it(claude, project, agent_script):
    query = QueryCommand(
        "go",
        replay_user_messages=True,
        prompt_suggestions=False,
        permission_prompts="none",
        hermetic="full",
        no_session_persistence=True,
    )
    events = list(Client(claude, working_dir=project, global_args=["--model", "claude-haiku-4-5"]).stream(query))
    assert (events[-1].result.text, agent_script.requests[0].model) == ("ok", "claude-haiku-4-5")


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({}, []),
        ({"model": None, "continue_session": False, "fork_session": False, "worktree": False}, []),
        ({"permission_mode": "acceptEdits", "max_turns": 2}, ["--permission-mode", "acceptEdits", "--max-turns", "2"]),
        ({"tools": []}, ["--tools="]),
        ({"resume": ID}, ["--resume", ID]),
        ({"resume": "-my title"}, ["--resume=-my title"]),
        ({"resume": ID, "fork_session": True}, [f"--resume={ID}", "--fork-session"]),
        ({"session_id": ID}, [f"--session-id={ID}"]),
        ({"continue_session": True}, ["--continue"]),
        ({"worktree": True, "tmux": True, "trust_project": True}, ["--worktree", "--tmux"]),
        ({"args": ["--x"], "effort": "low"}, ["--effort=low", "--x"]),
        ({"mcp_config": [McpConfigBuilder()]}, ["--mcp-config=<mcp-config-0.json>"]),
    ],
)
def test_a_query_and_a_duplex_session_make_the_same_arguments(options, arguments):
    assert QueryCommand("secret", **options).to_argv() == [*PROTOCOL, *PROMPTS, *arguments]
    assert DuplexSession(Client(Claude), **options).to_argv() == [*PROTOCOL, *PROMPTS, *arguments]


def test_a_query_goes_on_top_of_its_client():
    provider = Claude("my claude", effort="low", allowed_tools=["Read"], system_prompt="a", args=["--mine"])
    query = QueryCommand("secret", effort="max", allowed_tools=["Bash"], system_prompt_file="b", args=["--token=t"])
    words = shlex.split(query.to_command_string(Client(provider, global_args=["--first"])))
    own = ["--effort=max", "--system-prompt-file=b", "--allowed-tools=Read,Bash", "--mine", "--token=***"]
    assert words == ["my claude", "--first", *PROTOCOL, *PROMPTS, *own]


def test_a_query_is_a_value():
    query = QueryCommand("go", settings={"env": {"KEY": "hidden"}}, permission_mode="plan", allowed_tools=["Read"])
    assert len({query, pickle.loads(pickle.dumps(query)), query.replace()}) == 1
    assert query.replace(settings=None, allowed_tools=None, permission_mode=None) == QueryCommand("go")
    assert "hidden" not in repr(query)
    with pytest.raises(AttributeError, match="frozen"):
        query.prompt = "stop"


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"prompt": " "}, ValueError, "blank"),
        ({"name": "x"}, TypeError, "session_name"),
        ({"max_turns": 0}, ValueError, "max_turns"),
        ({"allowed_tools": "Read"}, TypeError, "a list"),
        ({"session_id": "abc"}, ValueError, "UUID"),
        ({"resume": ""}, ValueError, "blank"),
        ({"resume": ID, "continue_session": True}, ValueError, "not both"),
        ({"resume": ID, "session_id": ID}, ValueError, "needs fork_session"),
        ({"fork_session": True}, ValueError, "needs a session"),
        ({"tmux": True}, ValueError, "worktree"),
        ({"json_schema": "schema.json"}, TypeError, "json_schema"),
        ({"permission_mode": "plan", "permissions": "plan"}, ValueError, "not both"),
        ({"permission_prompts": "none", "on_permission": print}, ValueError, "never be called"),
        ({"hooks": {}}, TypeError, "the client's Claude"),
        ({"working_dir": "."}, TypeError, "the Client"),
        ({"permissions": "bypass"}, DangerousNotAllowedError, "DangerousClient"),
        ({"allow_dangerously_skip_permissions": True}, DangerousNotAllowedError, "ACTIVECLI_ALLOW_DANGEROUS"),
    ],
)
def test_a_wrong_option_raises_where_it_is_given(options, error, words):
    with pytest.raises(error, match=words):
        QueryCommand(**{"prompt": "go", **options})


def test_tool_patterns():
    made = ToolPattern.tool("Read"), ToolPattern.tool_with_args("Bash", "git log:*"), ToolPattern.all("Write")
    assert made == ("Read", "Bash(git log:*)", "Write(*)")
    assert {ToolPattern.mcp("srv"), ToolPattern.parse(" mcp__srv__* ")} == {"mcp__srv__*"}
    assert ToolPattern.mcp("my.server", "get.*") == "mcp__my_server__get_*"
    assert repr(pickle.loads(pickle.dumps(made[0]))) == "ToolPattern('Read')"
    for text in " ", "Read,Write", "Re\nad", "(x)", "Bash(x", "Bash)x(", "Bash(x)y", "Bash((x))":
        with pytest.raises(ValueError, match="tool pattern"):
            ToolPattern.parse(text)


def test_an_mcp_config_is_built_written_and_removed(tmp_path):
    builder = McpConfigBuilder().stdio_server("a", "old").stdio_server("a", "python", env={})
    builder.http_server("b", "https://example.com", headers={"Authorization": "hidden"})
    servers = {
        "a": {"type": "stdio", "command": "python"},
        "b": {"type": "http", "url": "https://example.com", "headers": {"Authorization": "hidden"}},
    }
    assert json.loads(builder.write_to(tmp_path / "new" / "mcp.json").read_text()) == {"mcpServers": servers}
    assert "hidden" not in repr(builder)
    with builder.build_temp() as file:
        assert file.path.name.endswith(".mcp.json") and json.loads(file.path.read_text()) == builder.to_dict()
        assert os.name == "nt" or os.stat(file).st_mode & 0o777 == 0o600
    assert not file.path.exists()
    file.close()
    with pytest.raises(TypeError, match="a list"):
        builder.stdio_server("c", "python", "server.py")
    with pytest.raises(ValueError, match="http"):
        builder.http_server("c", "example.com")


def test_every_name_of_the_facade_exists():
    names = activecli.claude.__all__
    assert [getattr(activecli.claude, name).__name__ for name in names] == names
