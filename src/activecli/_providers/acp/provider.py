"""What the ACP providers share, and the provider for an agent that has no profile."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Unpack

from activecli import _checks
from activecli._providers.acp.profile import AcpProfile
from activecli.adapter import Adapter, Launch, Prompt, Setup
from activecli.errors import UnsupportedError
from activecli.provider import Binary, Capabilities, LaunchOptions, Provider


class AcpProvider(Provider):
    """The base of a provider for an agent that speaks ACP on stdio.

    A subclass sets `name`, `capabilities` and `profile`, and defines `launch()`. If the agent needs more than its
    profile can say, it also overrides `adapter()` to return a subclass of `AcpAdapter`.
    """

    profile: ClassVar[AcpProfile] = AcpProfile()

    def check_setup(self, setup: Setup) -> None:
        for name, server in setup.mcp_servers.items():
            known = ("command", "args", "env") if server["type"] == "stdio" else ("url", "headers")
            if others := server.keys() - {"type", *known}:
                raise UnsupportedError(
                    f"ACP cannot carry {', '.join(sorted(others))} of the MCP server {name!r}. "
                    f"Give it only {', '.join(known)}."
                )

    def payload(self, setup: Setup, prompt: Prompt) -> dict[str, Any]:
        from activecli._providers.acp import mentions
        from activecli._providers.acp.frames import content_blocks, is_command

        told = setup.resume or not self.profile.instructions_in_prompt or is_command(prompt)
        inert = partial(mentions.inert, setup) if self.profile.attaches_mentions else str
        blocks = content_blocks(prompt, None if told else setup.instructions, inert)
        return {"jsonrpc": "2.0", "method": "session/prompt", "params": {"prompt": blocks}}

    def adapter(self, setup: Setup, environ: Mapping[str, str]) -> Adapter:
        from activecli._providers.acp.adapter import AcpAdapter

        return AcpAdapter(setup, self.profile)


class Acp(AcpProvider):
    """Any agent that speaks ACP on stdio, such as `Acp(["my-agent", "--acp"])`.

    The agent's own settings decide what it asks about, so `permissions=` and `trust_project=` raise `UnsupportedError`.
    """

    # The handshake shows which of these the agent has. Asking for one that it lacks raises then.
    capabilities = Capabilities(
        model=True,
        instructions=True,
        images=True,
        mcp_servers=True,
        allow=True,
        expand=True,
        resume=True,
        tools=True,
        models=True,
        slash_commands=True,
    )
    _option_checks: ClassVar = {"name": _checks.word, "mode": _checks.word}

    def __init__(
        self, binary: Binary, *, name: str | None = None, mode: str | None = None, **options: Unpack[LaunchOptions]
    ) -> None:
        """Record the settings. Nothing runs yet.

        Args:
            binary: The agent's command line.
            name: The key of its session in a conversation. The default is `acp:` and the program's name.
            mode: The id or the name of one of the agent's own modes, in which each turn begins. If the agent does not
                list it, the start raises `UnsupportedError`.
            **options: The launch settings that every provider has.

        Raises:
            TypeError: An option is unknown or has the wrong type.
            ValueError: `name` or `mode` is blank.
        """
        super().__init__(binary, name=name, mode=mode, **options)
        if self.binary is None:
            raise _checks.wrong_type("binary", "the agent's command line", binary)
        program = self.binary if isinstance(self.binary, str) else self.binary[0]
        vars(self)["name"] = self.options.get("name") or f"acp:{os.path.basename(program)}"

    @property
    def toolkit(self) -> object:
        from activecli._providers.acp.toolkits import AcpToolkit

        return AcpToolkit()

    def launch(self, setup: Setup, environ: Mapping[str, str]) -> Launch:
        return Launch([])

    def adapter(self, setup: Setup, environ: Mapping[str, str]) -> Adapter:
        from activecli._providers.acp.adapter import AcpAdapter

        adapter = AcpAdapter(setup, self.profile)
        adapter.own_mode = self.options.get("mode")
        return adapter
