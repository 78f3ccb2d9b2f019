"""claude-agent-sdk on asyncio. `cli_path` keeps it from starting the CLI that it bundles."""

import asyncio

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, StreamEvent, UserMessage

from benchmarks.meter import Meter


async def _converse(cli: str, meter: Meter) -> None:
    # Its limit on a line is 1 MiB unless raised; this is activecli's.
    options = ClaudeAgentOptions(cli_path=cli, include_partial_messages=True, max_buffer_size=256 << 20)
    async with ClaudeSDKClient(options) as client:
        for prompt in meter:
            deltas = chars = 0
            await client.query(prompt)
            async for message in client.receive_response():
                if isinstance(message, StreamEvent):
                    if message.event["type"] == "content_block_delta":
                        deltas += 1
                        chars += len(message.event["delta"]["text"])
                elif isinstance(message, UserMessage):
                    chars += len(message.content[0].content)
            meter.received(deltas, chars)


def converse(protocol: str, cli: str, meter: Meter) -> None:
    asyncio.run(_converse(cli, meter))
