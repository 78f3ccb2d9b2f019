"""Real agents that a bare `Acp` drives, each on the scripted model. `nox -s agents` installs them and runs this."""

import json

import pytest

from activecli import Acp
from activecli.testing import call
from activecli.testing._dialects.chat import ChatDialect
from tests.support import ROOT

_COMMAND_LINES = {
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


class QwenDialect(ChatDialect):
    shell_tool = "run_shell_command"

    def configure(self, url, home):
        settings = {
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
            "ui": {"enableFollowupSuggestions": False},
            "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False},
        }
        (home / ".qwen").mkdir()
        (home / ".qwen" / "settings.json").write_text(json.dumps(settings))
        return {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "dummy-key", "OPENAI_MODEL": "one"}


@pytest.fixture
def bare(real_cli, agent_script):
    """A function from an agent's name, and options of `Acp`, to a provider."""

    def provider(name, **options):
        real_cli("copilot")  # It checks that the network is shut.
        binary = _COMMAND_LINES.get(name) or [real_cli(name), "--acp"]
        dialect = {"copilot": CopilotDialect, "cline": ClineDialect, "vibe": VibeDialect, "qwen": QwenDialect}[name]
        return agent_script.provider(Acp(binary, kill_grace=10, startup_timeout=120, **options), dialect=dialect)

    return provider
