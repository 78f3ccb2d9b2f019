"""The user's settings in the sandbox: with all that restricts, and with no secret but the model's."""

import json
import tomllib

import pytest

from activecli import PlaceError, Sandbox
from activecli._places.sandbox.plain import Plain
from activecli._providers import resolve

TOKEN = "hunter2"
PLAIN = Plain(lambda path: path in ("/", "/tmp/x7f3a9q"))


def write(box, name, content):
    (path := box.home / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def hooks(event, command):
    return {event: [{"matcher": "Bash", "hooks": [{"type": "command", "command": command}]}]}


@pytest.mark.parametrize(
    "command",
    [
        "npx -y @scope/context7-mcp@1.2.3 {} /srv/data ./here ~/there /tmp/x7f3a9q/new --read-only --port 8080",
        "uvx mcp-server-git --api-key {} --token={} --any {} --key ${{KEY}} --no-auth stdio",
        "docker run -i --rm -e GITHUB_TOKEN -e DSN={} -e READ_ONLY=1 ghcr.io/github/github-mcp-server {}",
        "node dist/index.js postgres://me:{}@host/{} https://{}@host/mcp/{}/sse?v=1&code={}",
        "python3 -m my_server --access-mode=restricted --toolsets repos,issues --config a.json {}",
    ],
)
@pytest.mark.parametrize("secret", [TOKEN, "swordfish", "sk-live-abc", "/wJalrXUtnFEMI/K7MDENG", "4111111111111111"])
def test_a_server_keeps_only_the_arguments_that_are_known_to_be_harmless(command, secret):
    if "://" in command:
        secret = secret.replace("/", "")
    assert PLAIN.arguments(command.format(*[secret] * 9).split()) == command.format(*["left-out"] * 9).split()


@pytest.mark.parametrize(
    "line",
    [
        'curl -H \'Authorization: Bearer {0}\' -H "X-Api-Key: {0}" -d \'{{"token": "{0}"}}\' https://host/notify',
        "TOKEN={0} DB_PASSWORD='{0}' ~/bin/tell --api-key {0} --secret={0} -u {1} https://me:{0}@host?key={0}",
    ],
)
def test_a_command_line_loses_even_a_plain_word_that_is_announced_as_a_secret(line):
    assert PLAIN.line(line.format("swordfish", "me:swordfish")) == line.format("left-out", "left-out")


@pytest.mark.parametrize(
    "line",
    [
        'python3 "$CLAUDE_PROJECT_DIR"/.claude/hooks/pre_tool_use.py --strict 2>&1',
        "jq -r '.tool_input.command' | grep -qE 'rm -rf|AKIA[0-9A-Z]{16}|\\.env' && { echo 'Blocked' >&2; exit 2; }",
        """echo '{"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "deny"}}'""",
        'curl -s -H "Authorization: Bearer $TOKEN" --key-file /etc/a.key http://localhost:8080/hooks/pre-tool-use',
        "/tmp/x7f3a9q/guard.sh | sha256sum",
        "grep -qiE 'password=|token:' && echo 'Found a secret: refusing' >&2",
    ],
)
def test_an_ordinary_command_line_stays_whole(line):
    assert PLAIN.line(line) == line


def test_claudes_settings_lose_their_secrets_and_keep_their_rules(box):
    env = {"ANTHROPIC_API_KEY": "model", "CLAUDE_CODE_SHELL_PREFIX": "audit x9y8z7", "MAX_THINKING_TOKENS": "1"}
    env |= {"NPM_TOKEN": "${NPM_TOKEN}", "NODE_ENV": "test", "CACHE": "/var/cache", "WORDS": "rm -rf"}
    secret = dict.fromkeys(("SECRET_KEY_BASE", "ANYTHING", "AWS_SECRET_ACCESS_KEY", "ANTHROPIC_ADMIN_KEY"), TOKEN)
    secret |= {"DATABASE_DSN": f"host=db password={TOKEN}", "HOOK": f"https://host/{TOKEN}", "OR": f"${{A:-{TOKEN}}}"}

    def settings(token, env, allow):
        return {
            "permissions": {"deny": ["Bash(rm *)", "Read(./x9y8z7.key)"], "allow": ["Bash(ls *)", *allow]},
            "hooks": hooks("PreToolUse", 'grep -q "$WORDS" && exit 2') | hooks("Stop", f"~/tell.sh {token}"),
            "statusLine": {"type": "command", "command": f"curl https://host/status/{token}"},
            "apiKeyHelper": "echo model9key",
            "env": env,
        }

    write(box, ".claude/settings.json", settings(TOKEN, env | secret, [f"Bash(deploy {TOKEN})"]))

    assert json.loads(box.inside("cat ~/.claude/settings.json")) == settings("left-out", env, [])
    (notice,) = box.notices
    named = "permissions.allow", "hooks.Stop.hooks.command", "statusLine.command", *(f"env.{name}" for name in secret)
    assert ", ".join(named) in notice
    assert "read=" in notice
    assert TOKEN not in notice
    assert TOKEN in box.inside("cat ~/.claude/settings.json", Sandbox(read="~/.claude/settings.json"))
    assert box.notices == []


def test_no_cli_passes_on_a_secret_of_a_server_or_of_a_comment(box):
    server = {"command": "npx", "args": ["a-server", TOKEN], "env": {"DSN": TOKEN}}
    servers = {"mcp": server, "env": {"url": f"https://host/{TOKEN}/mcp", "headers": {"X-Team": TOKEN}}}
    local = {"mcp": {"a": {"command": ["serve", TOKEN], "environment": {"DSN": TOKEN}}}}
    write(box, ".claude.json", {"projects": {str(box.project): {"mcpServers": servers}}})
    write(box, ".gemini/settings.json", f"// {TOKEN}\n" + json.dumps({"mcpServers": servers}))
    write(box, ".codex/config.toml", f"# {TOKEN}\n")
    write(box, ".codex/a.config.toml", f"notify = ['tell', '{TOKEN}']\nshell_environment_policy.set.DSN = '{TOKEN}'")
    write(box, ".codex/hooks.json", {"hooks": hooks("SessionStart", f"tell {TOKEN}")})
    write(box, ".config/opencode/opencode.json", {"mcp": {"servers": local["mcp"]}})
    env = {
        "OPENCODE_CONFIG": write(box, "conf", local),
        "OPENCODE_CONFIG_DIR": write(box, "d/opencode.json", local).parent,
    }
    search = f"grep -rl {TOKEN} ~; grep -rl left-out ~ | wc -l"

    assert len(box.outside(search).split()) == 9
    for cli, masked in {"claude": "1", "gemini": "1", "codex": "2", "opencode": "3"}.items():
        assert box.inside(search, provider=resolve(cli).replace(binary="/bin/true", env=env)) == masked, cli


def test_what_holds_no_secret_means_the_same_inside(box):
    config = 'a = 1.5\n[projects."/é/key"]\nb = [true]\n[model_providers.x.http_headers]\nKey = "model9key"\n'
    write(box, ".codex/config.toml", config)
    rules = '{"permission": {"bash": {"* token": "deny", "env": "ask"}, "edit": {file:./edit.json}},}'
    write(box, ".config/opencode/opencode.json", rules)

    assert tomllib.loads(box.inside("cat ~/.codex/config.toml", provider="codex")) == tomllib.loads(config)
    given = box.inside("cat ~/.config/opencode/opencode.json", provider="opencode")
    assert "".join(given.split()) == "".join(rules.split()).replace(",}", "}")
    assert box.notices == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"hooks": hooks("PreToolUse", f"guard {TOKEN}")}, "a hook that can block .* hooks.PreToolUse.hooks.command"),
        ({"hooks": hooks("PreToolUse", "guard $DSN"), "env": {"DSN": TOKEN}}, "a hook that can block .* env.DSN"),
        (f'{{\n"env": {{"A": "{TOKEN}"', "is not valid JSON at line 2"),
        ([TOKEN], "does not hold a JSON object"),
    ],
)
def test_settings_whose_rules_cannot_be_parted_from_their_secrets_are_refused(box, content, cause):
    path = write(box, ".claude/settings.json", content)

    with pytest.raises(PlaceError, match=f"{cause}.*read=") as caught:
        box.site().plan()
    assert str(path) in str(caught.value)
    assert TOKEN not in str(caught.value)
    assert box.inside(f"cat {path}", Sandbox(read=path)) == path.read_text()


def test_a_broken_record_is_left_out_with_a_notice(box):
    write(box, ".claude.json", f'{{"primaryApiKey": "{TOKEN}"')

    assert json.loads(box.inside("cat ~/.claude/.claude.json")) == {"projects": {}}
    assert ".claude.json is not valid JSON" in box.notices[0]


def test_a_variable_that_may_be_a_secret_stays_out_with_a_notice(box):
    box.environ |= {"CLAUDE_CODE_EFFORT_LEVEL": "high", "CLAUDE_ANYTHING": "Zt5x9f3kQ0x7Lm2Vb8", "OTHER": "1"}
    script = "echo $CLAUDE_CODE_EFFORT_LEVEL $CLAUDE_ANYTHING $OTHER"

    assert box.inside(script) == "high"
    assert ["CLAUDE_ANYTHING" in notice for notice in box.notices] == [True]
    assert len(box.outside(script).split()) == 3
