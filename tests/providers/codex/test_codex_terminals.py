"""What the model types into a command that it has started, on the real Codex."""

import re

import pytest

from activecli.testing import call, say
from tests.support import codex

user = codex.user
thorough = pytest.mark.thorough

MODEL = "gpt-5.5"  # It calls its tools directly, so that their results show the id of a running command.


def type_into_it(request):
    found = re.search(r"session ID (\d+)", "".join(request.tool_results))
    return call("write_stdin", session_id=int(found[1]) if found else 1, chars="touch typed; exit\n")


def open_a_shell_and_type(user):
    user.script.add(call("exec_command", cmd="sh", tty=True, yield_time_ms=300), type_into_it, say("done"))


@pytest.mark.parametrize(
    ("options", "typed"),
    [
        ({"permissions": "ask-before-edit"}, False),
        pytest.param({"permissions": "auto-edit"}, False, marks=thorough),
        pytest.param({"permissions": "dont-ask", "allow": ["sh"]}, False, marks=thorough),
        pytest.param({"permissions": "auto-edit", "config": codex.WORKSPACE}, False, marks=thorough),
        pytest.param(
            {"permissions": "auto-edit", "config": {"features": {"unified_exec_tty": True}}}, True, marks=thorough
        ),
        pytest.param({"permissions": "bypass"}, True, marks=thorough),
    ],
)
def test_an_approved_command_takes_no_further_commands_unasked(user, options, typed):
    open_a_shell_and_type(user)
    user.ask(model=MODEL, approve=lambda event: event.command == "sh", **options)
    assert ("typed" in user.made()) == typed


@thorough
def test_nor_after_a_change_of_mode(user):
    user.script.add(say("hello"))
    open_a_shell_and_type(user)
    with user.open(model=MODEL, permissions="bypass", on_permission=lambda event: event.approve()) as command:
        command.ask("hi")
        command.set_permissions("ask-before-edit").ask("go")
    assert "typed" not in user.made()
