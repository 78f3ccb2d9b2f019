"""Each piece of a command's state is assigned only in the files that docs/architecture.md names for it."""

import ast
from collections import defaultdict

import pytest

from activecli import Claude
from activecli._command.conversation import ProviderSession
from activecli._command.spec import TurnSpec
from activecli._command.turn import Phase, TurnState
from activecli.adapter import Setup
from tests.support import ROOT

SOURCE = ROOT / "src" / "activecli"
DRIVER = {"driver", "attempts", "connection", "router", "interrupts", "limits", "calls", "finish", "feed", "turn"}
DRIVER |= {"handovers", "connector"}
CALLERS = {"engine", "base", "branching", "duplex", "requests", "state"}
TAKEN_BY_THE_DRIVER = {"turn", "interrupt_background", "poked"}


def writers(owner):
    """For each attribute that is assigned on something of this name, the files that do it."""
    found = defaultdict(set)
    for folder in "_command", "_async", "_batch", "_claude", "_client", "integrations", "cli":
        for path in (SOURCE / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                    name = ast.unparse(node.value).rpartition(".")[2].lstrip("_")
                    if name == owner:
                        found[node.attr].add("turn handle" if path.match("command/turn.py") else path.stem)
    assert found
    return found


@pytest.mark.parametrize("owner", ["status", "turn", "attempt"])
def test_only_the_driver_writes(owner):
    assert {name: files - DRIVER for name, files in writers(owner).items() if files - DRIVER} == {}
    assert "phase" not in writers(owner)


def test_the_driver_only_takes_from_the_inbox():
    assert {name for name, files in writers("inbox").items() if files - CALLERS} == TAKEN_BY_THE_DRIVER


def test_only_the_transcript_writes_a_session():
    found = writers("session")
    assert set().union(*(found[name] for name in ProviderSession.__struct_fields__)) == {"conversation"}


def test_a_turn_cannot_skip_its_settling_or_leave_its_end():
    turn = TurnState(TurnSpec(provider=Claude(), setup=Setup(working_dir=".")))
    with pytest.raises(RuntimeError, match="QUEUED to DONE"):
        turn.move(Phase.DONE)
    turn.move(Phase.SETTLING)
    turn.move(Phase.DONE)
    for phase in Phase:
        with pytest.raises(RuntimeError):
            turn.move(phase)
