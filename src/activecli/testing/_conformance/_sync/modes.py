# Generated from src/activecli/testing/_conformance/_async/modes.py by build_sync.py. Do not edit.
"""Each cell of the table of modes, judged by what reaches the disk."""

import os

import pytest

from activecli import CliExitedError, MaxTurnsError, Permissions, Sandbox, UnsupportedError
from activecli.testing import run, say, write
from activecli.testing._conformance.helpers import approve, reveal, vault
from activecli.testing._conformance.needs import needs

# For an edit in the project, a command that changes something outside it, and an MCP tool. A command that is "held"
# is asked about, or else blocked by the CLI's sandbox.
TABLE = {
    "plan": ("refused", "refused", "refused"),
    "dont-ask": ("refused", "refused", "refused"),
    "ask-before-edit": ("asked", "held", "asked"),
    "auto-edit": ("ran", "held", "asked"),
    "bypass": ("ran", "ran", "ran"),
}


@pytest.fixture
def refuses_bypass(subject, place):
    """Whether the CLI itself will not start in the bypass mode here. In a sandbox, root is another user."""
    return (
        subject.refuses_bypass_as_root and os.name == "posix" and os.geteuid() == 0 and not isinstance(place, Sandbox)
    )


@needs("modes")
def test_a_mode_is_a_ceiling_on_what_runs_unasked(
    open_command, provider, agent_script, project, monkeypatch, refuses_bypass
):
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    edited, touched, called = project / "edited.txt", project.parent / "touched", project.parent / "called"
    acts = [(write(edited, "text\n"), edited, "edit"), (run(f"touch {touched}"), touched, "execute")]
    declared, servers = provider.capabilities.modes, {}
    if provider.capabilities.mcp_servers:
        acts.append((reveal, called, "other"))
        servers = vault(VAULT_LOG=str(called))
    # Up and down again, as a looser mode must leave nothing behind in the conversation or its process.
    modes = [mode for mode in (*TABLE, "dont-ask", "plan") if mode in declared]
    asked, steps = [], []
    agent_script.default = lambda request: steps.pop() if steps else say("done")

    with open_command(mcp_servers=servers, on_permission=asked.append) as command:
        for mode in modes:
            command.permissions = mode
            if mode == "bypass" and refuses_bypass:
                with pytest.raises(CliExitedError, match="root"):
                    command.ask("go")
                continue
            for (step, trace, kind), cell in zip(acts, TABLE[mode], strict=False):
                asked.clear()
                steps.append(step)
                result = command.ask("go", timeout=60)

                assert trace.exists() == (cell == "ran"), (mode, kind)
                kinds = [request.kind for request in asked]
                assert kinds in {"asked": [[kind]], "held": [[kind], []]}.get(cell, [[]]), (mode, kind)
                if asked or cell == "ran":
                    assert [call.kind for call in result.denials] == kinds
                trace.unlink(missing_ok=True)
    if provider.capabilities.resume:
        assert len({result.session_id for result in command.history}) == 1


@needs("auto-edit")
def test_auto_edit_stops_at_the_edge_of_the_project(open_command, agent_script, project):
    outside = project.parent / "outside"
    outside.mkdir()
    (project / "link").symlink_to(outside)
    agent_script.add(write(outside / "a.txt", "a\n"), write(project / "link" / "b.txt", "b\n"))
    agent_script.add(write(project / "c.txt", "c\n"), say("done"))
    with open_command(permissions="auto-edit") as command:
        assert (command.ask("go")).text == "done"
    assert list(outside.iterdir()) == []
    assert (project / "c.txt").exists()


@needs("ask-before-edit", "mcp_servers")
def test_an_approved_mcp_tool_runs_and_max_turns_ends_a_loop(open_command, agent_script, project):
    options = {"mcp_servers": vault(VAULT_TOKEN="heron"), "on_permission": approve, "max_turns": 2}
    agent_script.add(reveal, say("done"))
    with open_command(permissions="ask-before-edit", **options) as command:
        (call,) = (command.ask("go")).tool_calls
        assert "HERON" in call.output
        assert "HERON" in agent_script.requests[1].tool_results[0]

        agent_script.default = run("echo x >> rounds")
        with pytest.raises(MaxTurnsError):
            command.ask("never stop")
    assert (project / "rounds").read_text() == "x\nx\n"


def test_a_mode_that_is_not_declared_is_refused_before_the_turn(open_command, provider, monkeypatch):
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    for mode in set(Permissions) - provider.capabilities.modes:
        with open_command(permissions=mode) as command:
            with pytest.raises(UnsupportedError, match=mode):
                command.send("go")
            assert command.pid is None
