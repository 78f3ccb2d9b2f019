"""Which variables and hosts a CLI gets in a place."""

import json
import os
from pathlib import Path

import pytest

from activecli import Claude, Codex, Gemini, OpenCode
from activecli._hosts import checked
from activecli._places import network
from activecli._places.sandbox import inherited

KEYS = dict.fromkeys(
    (
        *("ANTHROPIC_API_KEY", "ANTHROPIC_ADMIN_KEY", "OPENAI_API_KEY", "CODEX_API_KEY", "GEMINI_API_KEY", "MY_KEY"),
        *("AWS_SECRET_ACCESS_KEY", "GITHUB_TOKEN", "SSH_AUTH_SOCK", "HTTPS_PROXY", "PATH", "GOOGLE_API_KEY"),
    ),
    "dummy",
)
GATEWAY = {
    "model_provider": "own",
    "model_providers": {"own": {"base_url": "https://llm.test/v1", "env_key": "MY_KEY"}},
}
OWN = {"own": {"options": {"baseURL": "https://{env:LLM}/v1", "apiKey": "{env:MY_KEY}"}}}
AWS = {"AWS_REGION": "r"}


def opencode_on(name, **env):
    return OpenCode(config={"model": f"{name}/x"}, env={"OPENCODE_DISABLE_MODELS_FETCH": "1", **env})


def hosts(provider, writable=()):
    found = network._endpoints(provider, {"HOME": os.environ["HOME"], **provider.env}, [], writable)
    return {str(host).removesuffix(":443") for host in found}


def write(name, text):
    path = Path(os.environ["HOME"], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("provider", "expected"),
    [
        (Claude(), "ANTHROPIC_API_KEY"),
        (Claude(subscription_only=True), ""),
        (Claude(clear_env=True, env={"A": "b"}), "A"),
        (Claude(env={"ANTHROPIC_API_KEY": None}), ""),
        (
            Claude(env={"CLAUDE_CODE_USE_BEDROCK": "1"}),
            "ANTHROPIC_API_KEY AWS_SECRET_ACCESS_KEY CLAUDE_CODE_USE_BEDROCK",
        ),
        (Codex(), "CODEX_API_KEY OPENAI_API_KEY"),
        (Codex(config=GATEWAY), "MY_KEY"),
        (Gemini(), "GEMINI_API_KEY GOOGLE_API_KEY"),
        (OpenCode(config={"enabled_providers": ["google"]}), "GEMINI_API_KEY GOOGLE_API_KEY"),
        (OpenCode(), "ANTHROPIC_API_KEY OPENAI_API_KEY GEMINI_API_KEY"),
        (OpenCode(config={"provider": OWN, "enabled_providers": ["own"]}), "MY_KEY"),
    ],
)
def test_a_cli_gets_only_its_own_keys(provider, expected):
    assert inherited.variables(provider, {**KEYS, "HOME": os.environ["HOME"]}).keys() == set(expected.split())


def test_a_key_that_opencodes_file_refers_to_is_passed():
    write(".config/opencode/opencode.json", json.dumps({"provider": OWN, "enabled_providers": ["own"]}))
    assert inherited.variables(OpenCode(), {**KEYS, "HOME": os.environ["HOME"]}).keys() == {"MY_KEY"}
    assert hosts(OpenCode(env={"LLM": "llm.test"})) == {"llm.test", "models.opencode.ai", "models.dev"}


GENERATED = "AIzaSy9f3kQ0x7Lm2Vb8Zt5"


@pytest.mark.parametrize(
    ("provider", "name", "value", "is_told"),
    [
        (Claude(), "ANTHROPIC_API_KEY_PROD", GENERATED, False),
        (Claude(), "CLAUDE_SESSION_COOKIE", "correct-horse", False),
        (Claude(), "CLAUDE_DB_PASSPHRASE", "12345678", False),
        (Claude(), "CLAUDE_SLACK_WEBHOOK_URL", f"https://hooks.test/services/{GENERATED}", True),
        (Claude(), "CLAUDE_DATABASE", "postgres://me:horse@db.test/main", True),
        (Claude(), "CLAUDE_ANYTHING", GENERATED, True),
        (Gemini(), "GEMINI_API_KEYS", f"{GENERATED},{GENERATED}", False),
        (Gemini(), "GOOGLE_CLOUD_SERVICE_ACCOUNT", json.dumps({"private_key": GENERATED}), True),
        (OpenCode(), "OPENCODE_SERVER_PASSWORD", "horse", False),
    ],
)
def test_a_secret_that_is_named_like_a_setting_stays_out(provider, name, value, is_told):
    notices, environ = [], {name: value, "HOME": os.environ["HOME"]}

    assert inherited.variables(provider, environ, notice=notices.append) == {}
    assert [name in notice and value not in notice for notice in notices] == [True] * is_told
    assert inherited.variables(provider.replace(env={name: value}), environ) == {name: value}


@pytest.mark.parametrize(
    ("provider", "name", "value"),
    [
        (Claude(), "ANTHROPIC_DEFAULT_OPUS_MODEL", "arn:aws:bedrock:r:123456789012:inference-profile/x7k2m9q4w1"),
        (Claude(), "ANTHROPIC_BASE_URL", f"https://llm.test/{GENERATED}"),
        (Claude(), "ANTHROPIC_CUSTOM_HEADERS", f"X-Gateway: {GENERATED}"),
        (Claude(), "CLAUDE_CONFIG_DIR", f"/absent/{GENERATED}"),
        (Claude(), "CLAUDE_CODE_CLIENT_KEY", "/etc/ssl/client.key"),
        (Claude(), "CLAUDE_CODE_MAX_OUTPUT_TOKENS", "128000"),
        (Claude(), "CLAUDE_CODE_API_KEY_HELPER_TTL_MS", "3600000"),
        (Claude(), "CLAUDE_CODE_SKIP_BEDROCK_AUTH", "1"),
        (Claude(), "CLAUDE_CODE_EFFORT_LEVEL", "high"),
        (Claude(), "LC_ALL", "en_US.UTF-8"),
        (Claude(), "SSL_CERT_FILE", "/ca"),
        (Gemini(), "GOOGLE_CLOUD_PROJECT", "gen-lang-client-0123456789"),
        (Gemini(), "GEMINI_DEFAULT_AUTH_TYPE", "gemini-api-key"),
        (OpenCode(), "OPENCODE_CONFIG", f"/absent/rules (1) {GENERATED}.json"),
        (OpenCode(), "OPENCODE_PERMISSION", json.dumps({"bash": {f"rm {GENERATED}": "deny"}})),
        (OpenCode(), "OPENCODE_CONFIG_CONTENT", '{"permission": "deny", /* mine */}'),
    ],
)
def test_the_settings_of_a_cli_are_passed(provider, name, value):
    assert inherited.variables(provider, {name: value, "HOME": os.environ["HOME"]}) == {name: value}


def test_settings_in_a_variable_lose_their_secrets_and_keep_their_rules():
    kept = {"permission": {"bash": "deny"}, "provider": {"a": {"options": {"apiKey": GENERATED}}}}
    given = json.dumps({**kept, "mcp": {"b": {"environment": {"C": GENERATED}}}})
    notices, environ = [], {"OPENCODE_CONFIG_CONTENT": given, "HOME": os.environ["HOME"]}

    (passed,) = inherited.variables(OpenCode(), environ, notice=notices.append).values()
    assert json.loads(passed) == {**kept, "mcp": {"b": {"environment": {}}}}
    assert ["mcp.b.environment.C of OPENCODE_CONFIG_CONTENT" in notice for notice in notices] == [True]


@pytest.mark.parametrize(
    ("provider", "expected"),
    [
        (Claude(), "api.anthropic.com platform.claude.com"),
        (Claude(env={"ANTHROPIC_BASE_URL": "https://u:p@llm.test:8/a", "ANTHROPIC_AUTH_TOKEN": "x"}), "llm.test:8"),
        (Claude(settings={"env": {"ANTHROPIC_BASE_URL": "http://llm.test"}}), "llm.test:80 platform.claude.com"),
        (
            Claude(env={"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "r"}),
            "bedrock-runtime.r.amazonaws.com bedrock.r.amazonaws.com sts.r.amazonaws.com",
        ),
        (
            Claude(env={"CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "global"}),
            "aiplatform.googleapis.com oauth2.googleapis.com",
        ),
        (
            Claude(env={"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "r"}),
            "r.services.ai.azure.com login.microsoftonline.com",
        ),
        (Codex(), "api.openai.com chatgpt.com auth.openai.com"),
        (Codex(config=GATEWAY), "llm.test"),
        (Codex(args=["-c", "model_provider=ollama"]), "localhost:11434"),
        (Codex(config={"model_provider": "amazon-bedrock"}, env=AWS), "bedrock-mantle.r.api.aws sts.r.amazonaws.com"),
        (
            Codex(config={"model_provider": "amazon-bedrock-runtime"}, env=AWS),
            "bedrock-runtime.r.amazonaws.com sts.r.amazonaws.com",
        ),
        (
            opencode_on("amazon-bedrock", **AWS),
            "bedrock-runtime.r.amazonaws.com bedrock.r.amazonaws.com bedrock-mantle.r.api.aws sts.r.amazonaws.com",
        ),
        (opencode_on("azure", AZURE_RESOURCE_NAME="r"), "r.openai.azure.com r.services.ai.azure.com"),
        (
            opencode_on("azure-cognitive-services", AZURE_COGNITIVE_SERVICES_RESOURCE_NAME="r"),
            "r.cognitiveservices.azure.com r.services.ai.azure.com",
        ),
        (opencode_on("google-vertex-anthropic"), "aiplatform.googleapis.com oauth2.googleapis.com"),
        (opencode_on("opencode-go"), "opencode.ai"),
        (Gemini(env={"GEMINI_API_KEY": "x"}), "generativelanguage.googleapis.com"),
        (Gemini(), "generativelanguage.googleapis.com cloudcode-pa.googleapis.com oauth2.googleapis.com"),
        (OpenCode(), "models.opencode.ai models.dev opencode.ai"),
        (OpenCode(config={"model": "anthropic/x"}), "models.opencode.ai models.dev api.anthropic.com"),
    ],
)
def test_the_hosts_of_a_model(provider, expected):
    assert hosts(provider) == set(expected.split())


@pytest.mark.parametrize(
    ("provider", "name", "text"),
    [
        (Claude(), ".claude/settings.json", '{"env": {"ANTHROPIC_BASE_URL": "https://llm.test"}}'),
        (Codex(), ".codex/config.toml", 'openai_base_url = "https://llm.test"'),
        (OpenCode(), ".config/opencode/opencode.json", '{"provider": {"a": {"api": "https://llm.test"}}}'),
    ],
)
def test_a_file_that_the_agent_can_write_or_redirect_opens_nothing(provider, name, text, project, tmp_path):
    path = write(name, text)
    assert "llm.test" in hosts(provider, [project])
    assert "llm.test" not in hosts(provider, [path.parent])
    (project / "step").symlink_to(path.rename(tmp_path / "elsewhere"))
    path.symlink_to(project / "step")
    assert "llm.test" in hosts(provider)
    assert "llm.test" not in hosts(provider, [project])


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "opencode"])
def test_a_scripts_model_and_local_servers_are_forwarded(agent_script, name):
    provider, environ = agent_script.provider(name), {}
    model = int(provider.env["HTTP_PROXY"].rpartition(":")[2])
    urls = ["http://localhost:18128/mcp", "https://mcp.test/"]
    assert network.loopback(provider, urls).keys() == {model, 18128}
    assert network.confined(provider, environ, urls, ["127.0.0.1:81"], print, []).keys() == {model, 18128, 81, 18129}
    assert environ["HTTPS_PROXY"] == environ["http_proxy"] == "http://127.0.0.1:18129"


@pytest.mark.parametrize(
    "entry", ["", "https://me:hunter2@a.test", "a*.test", "a.test:0", "a b", "localhost", "::1", "1.2"]
)
def test_a_bad_entry_is_refused(entry):
    with pytest.raises(ValueError, match="network") as raised:
        checked("network", [entry])
    assert "hunter2" not in str(raised.value)
