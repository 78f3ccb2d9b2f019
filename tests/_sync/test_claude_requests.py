# Generated from tests/_async/test_claude_requests.py by build_sync.py. Do not edit.
"""Questions, plans and edited input on Claude Code."""

import re

import pytest

from activecli import Permissions, PlanEvent, QuestionEvent, RequestResolvedEvent
from activecli.testing import call, run, say, write
from tests.support.agents import of_type

PLAN = "1. Paint it blue."


def question(text, *labels, multiple=False):
    options = [{"label": label, "description": label} for label in labels]
    return {"question": text, "header": "Paint", "multiSelect": multiple, "options": options}


def write_plan(request):
    return write(re.search(r"/\S+/plans/[\w-]+\.md", request.system + request.transcript)[0], PLAN)


def test_updated_input_is_what_runs_and_a_denial_gives_its_reason(open_claude, agent_script, project):
    agent_script.add(run("touch asked"), run("touch other"), say("done"))

    def decide(event):
        if event.command == "touch asked" and event.can_edit:
            event.approve({**event.input, "command": "touch edited"})
        else:
            event.deny("one file is enough")

    with open_claude(permissions="ask-before-edit", on_permission=decide) as command:
        command.ask("go")
    assert [path.name for path in project.iterdir()] == ["edited"]
    assert "one file is enough" in agent_script.requests[-1].tool_results[0]


def test_answers_to_questions_reach_the_model(open_claude, agent_script):
    questions = [question("Which colour?", "Red", "Blue"), question("Where?", "Door", "Wall", "Roof", multiple=True)]
    agent_script.add(*[call("AskUserQuestion", questions=questions), say("noted")] * 3)
    with open_claude() as command:
        for answers in ({"Which colour?": "Blue", "Where?": ["Door", "Roof"]}, ["Blue", ["Door", "Roof"]]):
            events = []
            for event in command.send("ask me"):
                events.append(event)
                if isinstance(event, QuestionEvent):
                    assert [(each.text, each.options, each.multiple) for each in event.questions] == [
                        ("Which colour?", ("Red", "Blue"), False),
                        ("Where?", ("Door", "Wall", "Roof"), True),
                    ]
                    event.answer(answers)
            (told,) = agent_script.requests[-1].tool_results
            assert set(re.findall("Red|Blue|Door|Wall|Roof", told)) == {"Blue", "Door", "Roof"}
            assert [event.outcome for event in of_type(RequestResolvedEvent, events)] == ["answered"]

        assert [denied.name for denied in (command.ask("nobody listens")).denials] == ["AskUserQuestion"]


def test_an_approved_plan_is_carried_out_in_the_same_process(open_claude, agent_script, project):
    agent_script.add(write_plan, call("ExitPlanMode"), write(str(project / "wall"), "blue"), say("painted"))
    with open_claude(permissions="plan", on_plan=lambda event: event.approve("auto-edit")) as command:
        result = command.ask("plan the painting")
        pid = command.pid
        assert (result.plan, result.denials, command.permissions) == (PLAN, [], Permissions.AUTO_EDIT)
        assert (project / "wall").read_text() == "blue"

        command.ask("thanks")
        assert command.pid == pid

        agent_script.add(write(str(project / "door"), "red"), say("refused"))
        command.set_permissions("plan").ask("plan some more")
        assert not (project / "door").exists()


@pytest.mark.parametrize("approved", [False, True])
def test_a_plan_allows_no_edit_unasked_by_default(open_claude, agent_script, project, approved):
    agent_script.add(write_plan, call("ExitPlanMode"), write(str(project / "wall"), "blue"), say("done"))
    asked = []
    with open_claude(permissions="plan", on_permission=asked.append) as command:
        turn = command.send("plan the painting")
        for event in turn:
            if isinstance(event, PlanEvent):
                assert event.text == PLAN
                if approved:
                    event.approve()
        assert (turn.result()).plan == PLAN
        assert command.permissions == ("ask-before-edit" if approved else "plan")
    assert len(asked) == approved
    assert not (project / "wall").exists()
