"""A LangGraph graph that hands a task to Claude Code in the current folder.

pip install '.[langchain]' langgraph
python langgraph_tool.py
"""

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from activecli.integrations.langchain import coding_agent

tools = [coding_agent("claude", permissions="plan")]

# So that this runs with no API key. Put `your_model.bind_tools(tools)` in its place.
call = {"id": "1", "name": "coding_agent", "args": {"task": "Say what this project does"}}
model = GenericFakeChatModel(messages=iter([AIMessage("", tool_calls=[call]), AIMessage("That is what it does.")]))

graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode(tools))
graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")

for message in graph.compile().invoke({"messages": ["What does this project do?"]})["messages"]:
    message.pretty_print()
