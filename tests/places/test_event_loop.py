"""A round trip to a place may be slow, so none is made on an event loop."""

import asyncio
import threading

import pytest

from activecli import AsyncCommand, PermissionRequestEvent
from activecli._places.link import Link
from activecli.testing import edit, run, say


@pytest.mark.timeout(300)
@pytest.mark.thorough("claude", "gemini", "opencode")
def test_the_loop_goes_on_while_an_edit_is_read_there(provider, agent_script, project, nearby_place, monkeypatch):
    (project / "old.txt").write_text("one\n")
    agent_script.add(edit(project / "old.txt", "one\n", "two\n"), run("touch made"), say("done"))
    call, threads, asked = Link.call, [], []

    def noting(*args, **options):
        threads.append(threading.current_thread())
        return call(*args, **options)

    def approve(request: PermissionRequestEvent):
        asked.append(request.diff)
        request.approve()

    async def main():
        options = {"permissions": "ask-before-edit", "on_permission": approve}
        async with AsyncCommand.open(provider, working_dir=project, place=nearby_place, **options) as command:
            await command.ask("go")

    monkeypatch.setattr(Link, "call", noting)
    asyncio.run(main())

    assert "-one\n+two\n" in asked[0]
    assert threads
    assert threading.current_thread() not in threads
