"""An exception in an adapter ends the turn with an error, and the conversation goes on."""

import pytest

from activecli import ActiveCliError, Command
from activecli._providers import resolve
from activecli._providers.acp.adapter import AcpAdapter
from activecli._providers.acp.opencode.requests import RequestLayer
from activecli._providers.claude.adapter import ClaudeAdapter
from activecli._providers.codex.adapter import CodexAdapter
from activecli.testing import run
from tests.support.agents import approve
from tests.support.leaks import is_running

REAL = [pytest.mark.real, pytest.mark.thorough]


@pytest.mark.parametrize(
    ("name", "adapter", "methods"),
    [
        (None, ClaudeAdapter, ["handle"]),
        (None, ClaudeAdapter, ["answer", "hang_up"]),
        pytest.param("codex", CodexAdapter, ["on_request"], marks=REAL),
        pytest.param("gemini", AcpAdapter, ["on_request"], marks=REAL),
        pytest.param("opencode", RequestLayer, ["_verdict"], marks=REAL),
    ],
)
def test_an_exception_in_an_adapter_fails_the_turn(name, adapter, methods, agent_script, project, monkeypatch, request):
    def fail(*_):
        raise KeyError("a word of the frame")

    cli = [resolve(name).replace(binary=request.getfixturevalue("real_cli")(name))] if name else []
    options = {"working_dir": project, "permissions": "ask-before-edit", "on_permission": approve}
    with Command.open(agent_script.provider(*cli), **options) as command:
        command.ask("Hello")
        pid = command.pid
        if "handle" not in methods:
            agent_script.add(run("touch made"))
        with monkeypatch.context() as patch:
            for method in methods:
                patch.setattr(adapter, method, fail)
            with pytest.raises(ActiveCliError, match=r"failed to handle .* KeyError") as caught:
                command.ask("Work")
        assert (type(caught.value.__cause__), "a word" in str(caught.value)) == (KeyError, False)
        assert (is_running(pid), (project / "made").exists()) == (False, False)
        command.ask("And now?")
        assert "Hello" in agent_script.requests[-1].transcript
