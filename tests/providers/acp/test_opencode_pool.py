"""A process of the real OpenCode that a pool has started."""

import json

import pytest

from activecli import Client, Pool, RawCommand
from activecli.testing import say, tool
from tests.support.agents import reveal, vault
from tests.support.opencode import Handler, on_both


@pytest.mark.thorough
@on_both
def test_only_a_process_that_is_asked_stores_a_session_and_it_has_its_tools(opencode, agent_script, project):
    def lookup() -> str:
        """Finds an order."""
        return "FOUND"

    agent_script.add(tool("lookup"), reveal, say("done"))
    handler = Handler(approves=True)
    options = {"permissions": "ask-before-edit", "model": "scripted/two", "tools": [lookup], "mcp_servers": vault()}
    with Pool(opencode, warm=1, working_dir=project, on_permission=handler, timeout=100, **options) as pool:
        pool.wait_ready()
        with pool.open() as command:
            pid, result = command.pid, command.ask("go")
            assert command.pid == pid
        pool.wait_ready()
    assert [(call.name, call.is_error) for call in result.tool_calls] == [("lookup", False), ("vault_reveal", False)]
    assert (handler.asked, agent_script.requests[0].model) == (["vault_reveal"], "two")
    listed = Client(opencode, working_dir=project).execute(RawCommand("session", "list", "--format", "json"))
    assert [session["id"] for session in json.loads(listed.stdout)] == [result.session_id]
