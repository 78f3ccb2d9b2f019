"""Claude Code's subcommands, on the real CLI. The runner under them is tested on every runtime in `test_client`."""

import json
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError, fields
from pathlib import Path

import pytest

from activecli import AuthError, Client, CommandFailedError, CommandOutput, RateLimitError, RawCommand, UnsupportedError
from activecli import claude as c
from activecli._providers.claude.subcommands import prose
from activecli.testing import fail, say
from tests.support.agents import vault

SERVER = vault()["vault"]["args"][0]
# Flags that are not fields: fixed by the class, the default, or for the interactive screen of `agents`.
NOT_FIELDS = {"--help", "--json", "--no-post", "--values-stdin", "--client-secret", "--env", "--header"}
LEFT_TO_RAW = {"accept-program", "gateway", "plugin eval", "plugin test", "plugin restore-set-aside"}
COMMANDS = [kind for name in c.__all__ if name.endswith("Command") and hasattr(kind := getattr(c, name), "words")]


@pytest.fixture
def client(claude, project):
    return Client(claude.replace(env={**claude.env, "BROWSER": "true"}), working_dir=project, timeout=60)


def save(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data))


def test_mcp_servers_are_added_checked_and_removed(client, project, caplog):
    run = client.execute
    assert client.mcp_servers() == []
    run(c.McpAddCommand("vault", sys.executable, args=[SERVER, "--flag"], env={"A": "b=c", "D": "é: f"}))
    run(c.McpAddCommand("shared", "absent", args=["a - b"], scope="project"))
    run(c.McpAddJsonCommand("broken", {"command": project / "absent", "env": {"Q": 'a "b"'}}))
    # The script's server is no MCP server, so this one fails.
    url = client.provider.env["ANTHROPIC_BASE_URL"] + "/mcp"
    run(c.McpAddCommand("web", url, headers={"X-Key": "a: b"}, client_id="id", client_secret="s", callback_port=8123))

    listed = {server.name: server for server in client.mcp_servers()}
    assert {name: (server.status, server.transport) for name, server in listed.items()} == {
        "vault": ("connected", "stdio"),
        "shared": ("pending", "stdio"),
        "broken": ("failed", "stdio"),
        "web": ("failed", "http"),
    }
    assert (listed["shared"].target, listed["web"].url) == ("absent a - b", url)
    got = run(c.McpGetCommand("vault"))
    assert (got.scope, got.command, got.args[-1]) == ("local", sys.executable, "--flag")
    assert got.env == {"A": "b=c", "D": "é: f"}
    web = run(c.McpGetCommand("web"))
    assert (web.url, web.headers, bool(web.detail)) == (url, {"X-Key": "a: b"}, True)

    run(c.McpLogoutCommand("web"))
    run(c.McpResetProjectChoicesCommand())
    run(c.McpRemoveCommand("shared", scope="project"))
    with pytest.raises(CommandFailedError, match="No MCP server"):
        run(c.McpGetCommand("shared"))

    assert "Dry run" in run(c.PurgeCommand(project, dry_run=True)).stdout
    run(c.PurgeCommand(project, yes=True))
    assert "problems" not in caplog.text
    (project / ".mcp.json").write_text("{oops")
    assert client.mcp_servers() == []
    assert "problems in its MCP configuration" in caplog.text


def test_a_plugin_lives_its_whole_life_in_a_local_marketplace(client, project):
    run, plugin = client.execute, project / "shop" / "hi"
    option = {"type": "string", "title": "t", "description": "d"}
    manifest = {"name": "hi", "version": "1.0.0", "description": "Greets", "userConfig": {"a": option, "b": option}}
    save(plugin / ".claude-plugin/plugin.json", manifest)
    shop = {"name": "shop", "owner": {"name": "x"}, "plugins": [{"name": "hi", "source": "./hi"}]}
    save(project / "shop/.claude-plugin/marketplace.json", shop)

    def found(**options):
        return [each for each in run(c.PluginListCommand(**options)) if each.id == "hi@shop"]

    report = run(c.PluginValidateCommand(plugin, strict=True))
    assert (report.success, report.errors, [each.path for each in report.warnings]) == (False, [], ["author"])
    assert run(c.MarketplaceAddCommand(Path("shop"))).marketplace == "shop"
    assert [(each.name, each.source) for each in run(c.MarketplaceListCommand())] == [("shop", "directory")]
    assert [(each.name, each.installed) for each in found(available=True)] == [("hi", False)]
    assert run(c.PluginInstallCommand("hi@shop", config={"a": "1"})).plugin_id == "hi@shop"
    assert run(c.PluginConfigureCommand("hi@shop")).unconfigured == ("b",)
    assert run(c.PluginConfigureCommand("hi@shop", values={"b": "2"})).unconfigured == ()
    assert "Greets" in run(c.PluginDetailsCommand("hi")).stdout
    run(c.PluginDisableCommand("hi"))
    assert [(each.version, each.enabled) for each in found()] == [("1.0.0", False)]
    run(c.PluginEnableCommand("hi"))

    save(plugin / ".claude-plugin/plugin.json", manifest | {"version": "1.1.0"})
    assert run(c.MarketplaceUpdateCommand()).message
    assert run(c.PluginUpdateCommand("hi@shop")).new_version == "1.1.0"
    for words in "init -q", "add .", "-c user.name=a -c user.email=a@b.c commit -qm first":
        subprocess.run(["git", *words.split()], cwd=plugin.parent, env=dict(client.provider.env), check=True)
    assert "hi--v1.1.0" in run(c.PluginTagCommand(plugin, dry_run=True, message="- %s")).stdout
    assert run(c.PluginPruneCommand(dry_run=True)).success
    run(c.PluginUninstallCommand("hi", prune=True, yes=True))
    run(c.MarketplaceRemoveCommand("shop"))
    with pytest.raises(CommandFailedError, match=r"hi@shop|not found"):
        run(c.PluginInstallCommand("hi@shop"))
    run(c.PluginInitCommand("fresh", author="me", components=["agents"]))
    assert Path(client.provider.env["CLAUDE_CONFIG_DIR"], "skills/fresh/agents").is_dir()


def test_version_and_login(client):
    assert str(client.check_version("2.1.0")) in client.execute(c.DoctorCommand()).stdout
    assert client.auth_status().auth_method == "api_key"
    keyless = client.replace(provider=client.provider.replace(env={**client.provider.env, "ANTHROPIC_API_KEY": None}))
    assert keyless.auth_status().logged_in is False
    as_text = c.AuthStatusCommand(text=True)
    assert client.execute(as_text).extra["API key"] == "ANTHROPIC_API_KEY"
    assert keyless.execute(as_text).logged_in is False
    with pytest.raises(ValueError, match="does not say"):
        as_text.parse(CommandOutput("Error: no disk", "", 1))
    if sys.platform == "linux":  # Elsewhere a browser would open, and the login would be the keychain's.
        with keyless.login(console=True, email="a@b.c") as login:
            assert re.fullmatch(r"https://\S+/oauth/authorize\S+", login.url)
            login.submit_code("wrong#code")
            with pytest.raises(CommandFailedError):
                login.wait(30)
        assert keyless.execute(c.AuthLogoutCommand()).success


def test_auto_mode_and_what_needs_an_account(client, agent_script):
    run = client.execute
    save(Path(client.provider.env["CLAUDE_CONFIG_DIR"], "settings.json"), {"autoMode": {"allow": ["Mine: anything"]}})
    assert "Mine: anything" in run(c.AutoModeConfigCommand()).allow
    assert run(c.AutoModeDefaultsCommand()).soft_deny
    assert run(c.AutoModeCritiqueCommand(model="haiku")).stdout.rstrip().endswith("ok")
    run(c.AutoModeResetCommand(yes=True))
    assert "Mine: anything" not in run(c.AutoModeConfigCommand()).allow
    assert run(c.AgentsCommand(all=True)) == []
    with pytest.raises(CommandFailedError, match="No session matching"):
        run(c.StopCommand("abc"))
    with pytest.raises(CommandFailedError, match="could not launch"):
        run(c.UltrareviewCommand(12, json=True, timeout_minutes=1, trust_workspace=True))
    agent_script.add(fail(429))
    with pytest.raises(RateLimitError):
        run(RawCommand("-p", stdin="Hello"))


def test_a_word_that_is_no_subcommand_never_reaches_the_model(client, agent_script):
    agent_script.add(say("I was prompted"))
    with pytest.raises(UnsupportedError, match="no subcommand 'docter'"):
        client.execute(RawCommand("docter"))
    with pytest.raises(UnsupportedError, match="argument of its own"):
        client.execute(RawCommand("mcp list"))
    with pytest.raises(UnsupportedError, match="global argument"):
        client.replace(global_args=["--add-dir", "."]).execute(c.McpListCommand())
    assert agent_script.requests == []
    assert client.replace(global_args=["--setting-sources", "user"]).mcp_servers() == []


def test_mcp_serve_speaks_mcp(client):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}) + "\n"
    assert "serverInfo" in client.execute(RawCommand(*c.McpServeCommand().to_argv(), stdin=request)).stdout


def test_every_subcommand_and_flag_of_the_real_cli_is_wrapped_or_listed(client):
    def help_of(words):
        argv = [client.provider.binary, *words.split(), "--help"]
        options = {"cwd": client.working_dir, "env": dict(client.provider.env), "stdin": subprocess.DEVNULL}
        return subprocess.run(argv, capture_output=True, text=True, timeout=60, **options).stdout

    groups = ["", "auth", "auto-mode", "mcp", "plugin", "plugin marketplace"]
    wanted = groups + [kind.words for kind in COMMANDS]
    with ThreadPoolExecutor(2) as pool:
        helps = dict(zip(wanted, pool.map(help_of, wanted), strict=True))
    offered = {
        f"{group} {word}".strip()
        for group in groups
        for word in re.findall(r"(?m)^  ([a-z][\w-]*)", helps[group].partition("\nCommands:")[2])
        if word != "help"
    }
    assert offered ^ {*wanted[1:], *LEFT_TO_RAW} == set()
    for kind in COMMANDS:
        ours = {flag for each in fields(kind) if (flag := each.metadata.get("flag"))}
        assert [flag for flag in ours if flag not in helps[kind.words]] == [], kind
        if kind not in (c.AgentsCommand, c.ImportCommand):
            theirs = set(re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", helps[kind.words]))
            assert theirs - ours - NOT_FIELDS == set(), kind


def test_commands_are_frozen_values_that_keep_secrets_out_of_their_repr():
    env = {"KEY": "hunter2"}
    command = c.McpAddCommand("docs", "python", args=["server.py"], env=env, scope="user")
    env["LATER"] = "1"
    assert command.to_argv() == "mcp add docs --scope user -e KEY=hunter2 -- python server.py".split()  # noqa: SIM905
    assert {pickle.loads(pickle.dumps(command))} == {command}
    by_stdin = c.McpAddJsonCommand("docs", {"env": env}, client_secret="hunter2")
    assert "hunter2" not in f"{command!r} {by_stdin!r} {by_stdin.to_argv()} {RawCommand('-p', 'hunter2')!r}"
    assert "hunter2" not in repr(c.McpAddCommand("docs", "https://a.example/mcp?key=hunter2"))
    with pytest.raises(FrozenInstanceError):
        command.name = "other"


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: c.McpGetCommand("--help"), ValueError),
        (lambda: c.McpGetCommand(None), TypeError),
        (lambda: c.McpRemoveCommand("a", scope="global"), ValueError),
        (lambda: c.McpAddCommand("a", "b", args="one string"), TypeError),
        (lambda: c.McpAddCommand("a", "b", env={"A=B": "c"}), ValueError),
        (lambda: c.McpAddCommand("a", "b", headers={"A": "c"}), ValueError),
        (lambda: c.McpAddCommand("a", "https://b", env={"A": "c"}), ValueError),
        (lambda: c.McpAddCommand("a", "wss://b"), ValueError),
        (lambda: c.McpAddJsonCommand("a", "{not json"), ValueError),
        (lambda: c.PurgeCommand(""), ValueError),
        (lambda: c.PurgeCommand("a", all=True), ValueError),
        (lambda: c.PurgeCommand(all=True, yes="no"), TypeError),
        (lambda: c.PluginDisableCommand(), ValueError),
        (lambda: c.AuthLoginCommand(claudeai=True, console=True), ValueError),
        (lambda: RawCommand("a", ["b"]), TypeError),
        (lambda: RawCommand(" "), ValueError),
    ],
)
def test_a_wrong_argument_raises_where_it_is_given(make, kind):
    with pytest.raises(kind):
        make()


def test_a_list_survives_odd_names_targets_and_statuses():
    text = (
        "Checking MCP server health…\r\n\r\n"
        "plugin:a:b c: run a - b - \x1b[31m✘\x1b[0m Failed to connect — no - way: none\r\n"
        "claude.ai Mail: https://a.example/mcp - ! Needs authentication\r\n"
        "u: nope a - - Not checked (folder not trusted)\r\n"
        "new: x - Dozing\r\n"
    )
    servers = c.McpListCommand().parse(CommandOutput(text, "", 0))
    assert [(each.name, each.target, each.status, each.detail) for each in servers] == [
        ("plugin:a:b c", "run a - b", "failed", "no - way: none"),
        ("claude.ai Mail", "https://a.example/mcp", "needs-auth", None),
        ("u", "nope a", "not-checked", "folder not trusted"),
        ("new", "x", "unknown", "Dozing"),
    ]
    with pytest.raises(ValueError, match="lists no server"):
        c.McpListCommand().parse(CommandOutput("Hello! How can I help?", "", 0))


def test_one_odd_field_does_not_hide_a_listing():
    text = '[warn] slow disk\n[{"id": "a@b", "version": 3, "enabled": true}, null, {"id": "c@d"}]\n'
    first, second = c.PluginListCommand().parse(CommandOutput(text, "", 0))
    assert (first.version, first.raw["version"], first.enabled, second.name) == (None, 3, True, "c")


@pytest.mark.parametrize(
    ("stderr", "kind"),
    [
        ("403: model x does not exist or you do not have access", None),
        ("error: unknown option '--quota'", None),
        ("Bedrock: 429 could not load credentials", "cloud-provider"),
        ("OAuth token has expired", "expired"),
        ("Invalid API key · Please run /login", "invalid"),
        ("Not logged in", "not-logged-in"),
    ],
)
def test_the_first_matching_cause_of_a_refusal_wins(stderr, kind):
    error = prose.refusal("", stderr)
    assert error is None if kind is None else isinstance(error, AuthError) and error.kind == kind


def test_auth_strategy_takes_the_first_variable_that_is_on():
    env = {"CLAUDE_CODE_USE_BEDROCK": " Off", "CLAUDE_CODE_USE_VERTEX": "1", "ANTHROPIC_API_KEY": "k"}
    assert c.auth_strategy(env) == "vertex"
    assert c.auth_strategy(env | {"CLAUDE_CODE_USE_VERTEX": ""}) == "api-key"
    assert c.auth_strategy({"CLAUDE_CODE_OAUTH_TOKEN": "t"}) == "oauth-token"
    assert c.auth_strategy({"ANTHROPIC_AUTH_TOKEN": "t"}) == "auth-token"
    assert c.auth_strategy({"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_API_KEY": "k"}) == "foundry"
    assert c.auth_strategy({}) == "subscription"
