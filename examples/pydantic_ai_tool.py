"""A pydantic-ai agent that asks Claude Code about the current folder.

pip install '.[pydantic-ai]'
python pydantic_ai_tool.py [MODEL]    # by default pydantic-ai's test model, which calls each tool once
"""

import asyncio
import sys

from pydantic_ai import Agent

from activecli.integrations.pydantic_ai import coding_agent

agent = Agent(sys.argv[1] if sys.argv[1:] else "test", tools=[coding_agent("claude", permissions="plan")])
print(asyncio.run(agent.run("Find out what this project does")).output)
