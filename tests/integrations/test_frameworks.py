"""The coding agent as a tool, called by each framework's own fake model."""

import asyncio
import json
import runpy
import subprocess
import sys
from dataclasses import dataclass

import psutil
import pytest

from activecli import Acp, AsyncCommand, AuthError, Command, TextDeltaEvent, UnsupportedError
from activecli.testing import answer, fail, form, hang, say, usage_limit, write
from tests.cli.test_cli import installed
from tests.support import ROOT
from tests.support.hosts import argv_of

EXAMPLES = ROOT / "examples"
on_asyncio = pytest.mark.runtimes("asyncio")


# The frameworks take seconds to import, so only a worker that runs these tests does so.
class PydanticAi:
    @staticmethod
    def tool(*args, **options):
        from activecli.integrations.pydantic_ai import coding_agent

        return coding_agent(*args, **options)

    @staticmethod
    async def run(tool, *tasks):
        """What the model is told of each task, all given at once: (text, whether it failed, the result's fields)."""
        from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import FunctionModel

        def model(messages, info):
            (offered,) = info.function_tools
            assert "cannot see" in offered.parameters_json_schema["properties"]["task"]["description"]
            calls = [ToolCallPart(offered.name, {"task": task}) for task in tasks]
            return ModelResponse(calls if len(messages) == 1 else [TextPart("over")])

        run = await Agent(FunctionModel(model), tools=[tool]).run("go")
        return [(part.content, part.outcome == "failed", part.metadata) for part in run.all_messages()[2].parts]


class LangGraph:
    @staticmethod
    def tool(*args, **options):
        from activecli.integrations.langchain import coding_agent

        return coding_agent(*args, **options)

    @staticmethod
    async def run(tool, *tasks):
        from langchain_core.language_models import GenericFakeChatModel
        from langchain_core.messages import AIMessage
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.graph import START, MessagesState, StateGraph
        from langgraph.prebuilt import ToolNode, tools_condition

        assert "cannot see" in tool.args["task"]["description"]
        calls = [{"id": str(n), "name": tool.name, "args": {"task": task}} for n, task in enumerate(tasks)]
        model = GenericFakeChatModel(messages=iter([AIMessage("", tool_calls=calls), AIMessage("over")]))
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", ToolNode([tool]))
        graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
        state = await graph.compile(InMemorySaver()).ainvoke({"messages": ["go"]}, {"configurable": {"thread_id": "1"}})
        return [(told.content, told.status == "error", told.artifact) for told in state["messages"][2:-1]]


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    for name in "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2", "LANGSMITH_TRACING":
        monkeypatch.setenv(name, "false")


@pytest.fixture(params=[PydanticAi, LangGraph])
def framework(request):
    return request.param


@dataclass
class Verdict:
    safe: bool


@on_asyncio
async def test_the_model_is_told_of_answers_refusals_and_failures(framework, agent_script, project):
    agent_script.route("edit-it", write("a.txt", "a"), say("All done."))
    agent_script.route("break-it", fail(500))
    tool = framework.tool(agent_script.provider(), working_dir=project, permissions="ask-before-edit", name="coder")

    edited, broken, blank = await framework.run(tool, "edit-it", "break-it", " ")

    assert edited[:2] == (
        "All done.\n\nThese calls were refused, and did not run:\n- Write a.txt",
        False,
    )
    assert edited[2]["cost_usd"] > 0
    assert broken[1] and "TurnFailedError" in broken[0]
    assert blank[1] and "blank" in blank[0]
    assert not any("edit-it" in sent.transcript and "break-it" in sent.transcript for sent in agent_script.requests)


@on_asyncio
async def test_a_typed_answer_is_json_and_a_bad_login_ends_the_run(framework, agent_script, project):
    agent_script.add(answer({"safe": True}))
    tool = framework.tool(agent_script.provider(), working_dir=project, output=Verdict)
    ((text, _, _),) = await framework.run(tool, "Is it safe?")
    assert json.loads(text) == {"safe": True}
    agent_script.default = fail(401)
    with pytest.raises(AuthError):
        await framework.run(tool, "And now?")


@on_asyncio
@pytest.mark.parametrize("kind", [None, AsyncCommand, Command])
async def test_cancelling_the_run_ends_the_turn_and_a_shared_command_goes_on(framework, kind, agent_script, project):
    agent_script.add(hang("Working"))
    loop, streaming, seen = asyncio.get_running_loop(), asyncio.Event(), []

    def on_event(event):
        seen.append(event)
        if isinstance(event, TextDeltaEvent):
            loop.call_soon_threadsafe(streaming.set)

    options = {"working_dir": project, "on_event": on_event}
    command = kind and kind.open(agent_script.provider(), **options)
    tool = framework.tool(command) if command else framework.tool(agent_script.provider(), **options)
    run = asyncio.create_task(framework.run(tool, "first"))
    await streaming.wait()
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run

    if command is None:
        assert [child for child in psutil.Process().children() if "_standin" in " ".join(argv_of(child))] == []
        assert seen[-1].result.status == "interrupted"
        return
    assert [result.status for result in command.history] == ["interrupted"]
    assert [told[:2] for told in await framework.run(tool, "second", "third")] == [("ok", False)] * 2
    assert all(task in agent_script.requests[-1].transcript for task in ("first", "second", "third"))
    await command.aclose() if kind is AsyncCommand else command.close()


@on_asyncio
async def test_a_form_goes_to_its_handler(framework, claude, agent_script, project):
    agent_script.add(form("Where to?", {"type": "object", "properties": {"city": {"type": "string"}}}), say("Booked."))
    handlers = {"on_permission": lambda ask: ask.approve(), "on_form": lambda ask: ask.submit({"city": "Oslo"})}
    tool = framework.tool(claude, working_dir=project, mcp_servers=agent_script.mcp_servers, **handlers)
    assert [told[:2] for told in await framework.run(tool, "Book it")] == [("Booked.", False)]
    assert "Oslo" in "".join(agent_script.requests[-1].tool_results)


def test_wrong_arguments_raise_where_the_tool_is_made(framework, agent_script):
    provider = agent_script.provider()
    with pytest.raises(TypeError, match="permision"):
        framework.tool(provider, permision="plan")
    with pytest.raises(TypeError, match="pass it to open"):
        framework.tool(Command.open(provider), model="opus")
    with pytest.raises(ValueError, match="one conversation"):
        framework.tool(provider, resume="some-session")
    with pytest.raises(ValueError, match="letters"):
        framework.tool(provider, name="my agent")
    with pytest.raises(UnsupportedError):
        framework.tool(Acp(["unused"]), permissions="plan")


def test_a_blocking_call_refuses_an_async_command(agent_script):
    with pytest.raises(TypeError, match="ainvoke"):
        LangGraph.tool(AsyncCommand.open(agent_script.provider())).invoke({"task": "go"})


@pytest.mark.parametrize("name", ["pydantic_ai_tool.py", "langgraph_tool.py"])
def test_example_runs(name, agent_script, project, tmp_path, monkeypatch, capsys):
    agent_script.add(say("It counts herons."))
    env = installed(tmp_path / "bin", agent_script.provider())
    monkeypatch.setattr("os.environ", env | {"ACTIVECLI_STATE_DIR": str(tmp_path / "state")})
    monkeypatch.setattr(sys, "argv", [name])
    monkeypatch.chdir(project)
    runpy.run_path(str(EXAMPLES / name))
    assert "It counts herons." in capsys.readouterr().out


def test_integrations_load_only_when_imported_and_name_what_to_install():
    program = """
import importlib, sys
from activecli import AsyncCommand, Command
libraries = {"pydantic_ai", "langchain_core", "opentelemetry", "starlette", "anyio", "activecli.integrations"}
assert not libraries & sys.modules.keys()
sys.modules.update(dict.fromkeys(libraries - {"activecli.integrations"}))
for name in "pydantic_ai", "langchain", "otel", "web":
    try:
        importlib.import_module(f"activecli.integrations.{name}")
    except ImportError as error:
        print(str(error).partition("pip install ")[2])
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == ["pydantic-ai-slim", "langchain-core", "opentelemetry-api", "anyio starlette"]


@on_asyncio
async def test_each_call_has_the_fallback_and_checkpoints(framework, agent_script, project):
    provider = agent_script.provider()
    options = {"working_dir": project, "permissions": "auto-edit", "checkpoints": True}
    tool = framework.tool(provider, fallback=iter([(provider, "haiku")]), **options)
    for name in "a.txt", "b.txt":
        agent_script.add(write(name, "x"), usage_limit(), say("Done."))
        [(text, failed, result)] = await framework.run(tool, "Write")
        assert (text, failed, "haiku" in result["model"]) == ("Done.", False, True)
        assert [change["path"] for change in result["changes"]] == [name]
    with pytest.raises(ValueError, match="a copy that nobody applies"):
        framework.tool(provider, worktree=True)
