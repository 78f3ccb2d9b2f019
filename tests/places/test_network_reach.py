"""Which variables and hosts a CLI gets in a place."""

import json
import os
from pathlib import Path

import pytest

from activecli import Claude, Codex, Gemini, OpenCode
from activecli._hosts import checked
from activecli._places import network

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
    assert network.variables(provider, {**KEYS, "HOME": os.environ["HOME"]}).keys() == set(expected.split())


def test_a_key_that_opencodes_file_refers_to_is_passed():
    write(".config/opencode/opencode.json", json.dumps({"provider": OWN, "enabled_providers": ["own"]}))
    assert network.variables(OpenCode(), {**KEYS, "HOME": os.environ["HOME"]}).keys() == {"MY_KEY"}
    assert hosts(OpenCode(env={"LLM": "llm.test"})) == {"llm.test", "models.opencode.ai", "models.dev"}


def test_paths_are_passed_only_where_they_mean_something():
    inherited = {"CLAUDE_CONFIG_DIR": os.environ["HOME"], "SSL_CERT_FILE": "/ca", "DISABLE_TELEMETRY": "1"}
    assert network.variables(Claude(), inherited) == {"DISABLE_TELEMETRY": "1"}
    assert network.variables(Claude(), inherited, paths=True) == inherited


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
