"""Real agents that a bare `Acp` drives, each on the scripted model. `nox -s agents` installs them and runs this."""

import json
from dataclasses import replace

import pytest

from activecli import Acp
from activecli.testing import ChatDialect, call
from tests.support import ROOT

COMMAND_LINES = {
    "cline": [ROOT / ".clis" / "cline" / "node_modules" / "cline" / "bin" / "cline", "--acp"],  # npm links it nowhere.
    "vibe": [ROOT / ".clis" / "vibe" / "bin" / "vibe-acp"],
}


class CopilotDialect(ChatDialect):
    def configure(self, url, home):
        return {
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
            "COPILOT_PROVIDER_API_KEY": "dummy-key",
            "COPILOT_MODEL": "one",
            "XDG_CACHE_HOME": str(ROOT / ".clis" / "copilot" / "cache"),  # It unpacks itself there.
        }

    def run(self, command):
        return call("bash", command=command, description="Run a command")

    def mcp_call(self, server, name, arguments, request):
        return call(f"{server}-{name}", arguments)


class ClineDialect(ChatDialect):
    def configure(self, url, home):
        name = "openai-compatible"
        settings = {"provider": name, "apiKey": "dummy-key", "model": "one", "baseUrl": f"{url}/v1"}
        entry = {"tokenSource": "manual", "updatedAt": "2026-01-01T00:00:00.000Z", "settings": settings}
        folder = home / ".cline" / "data" / "settings"
        folder.mkdir(parents=True)
        (folder / "providers.json").write_text(
            json.dumps({"version": 1, "lastUsedProvider": name, "providers": {name: entry}})
        )
        (folder / "global-settings.json").write_text(json.dumps({"telemetryOptOut": True, "autoUpdateEnabled": False}))
        return {
            "CLINE_PROVIDER": name,
            "CLINE_API_KEY": "dummy-key",
            "CLINE_NO_AUTO_UPDATE": "1",
            "CLINE_SESSION_BACKEND_MODE": "local",
        }

    def run(self, command):
        return call("run_commands", commands=[command])


class VibeDialect(ChatDialect):
    def configure(self, url, home):
        models = "".join(
            f'[[models]]\nname="{name}"\nalias="{name}"\nprovider="scripted"\ninput_price=1.0\noutput_price=10.0\n'
            for name in ("one", "two")
        )
        (home / ".vibe").mkdir()
        (home / ".vibe" / "config.toml").write_text(
            '# A comment of the user\'s.\nactive_model="one"\nenable_telemetry=false\nenable_update_checks=false\n'
            f'[[providers]]\nname="scripted"\napi_base="{url}/v1"\napi_key_env_var="SCRIPTED_KEY"\n{models}'
        )
        return {"SCRIPTED_KEY": "dummy-key"}

    def write(self, path, content):
        return call("write_file", path=path, content=content)

    def mcp_call(self, server, name, arguments, request):
        code = f"async function main() {{ return await tools.mcp_{server}.{name}({json.dumps(arguments)}) }}"
        return call("run_typescript", code=code)


class CountsCache:
    """Reports that 20 of each call's 100 input tokens came from the cache, and that 4 of its 10 output were thought."""

    def respond(self, blocks, body, ending):
        details = {"prompt_tokens_details": {"cached_tokens": 20}, "completion_tokens_details": {"reasoning_tokens": 4}}
        response = super().respond(blocks, body, ending)
        events = (
            {**one, "usage": one["usage"] | details} if isinstance(one, dict) and "usage" in one else one
            for one in response.events
        )
        return replace(response, events=events)


@pytest.fixture
def bare(real_cli, agent_script):
    """A function from an agent's name, and options of `Acp`, to a provider."""

    def provider(name, **options):
        copilot = real_cli("copilot")  # It also checks that the network is shut.
        dialect = {"copilot": CopilotDialect, "cline": ClineDialect, "vibe": VibeDialect}[name]
        agent = Acp(COMMAND_LINES.get(name, [copilot, "--acp"]), kill_grace=10, startup_timeout=120, **options)
        return agent_script.provider(agent, dialect=type(name, (CountsCache, dialect), {}))

    return provider
