"""What `Client`'s own methods run on Gemini CLI, which prints JSON for none of it."""

from __future__ import annotations

import re
from collections.abc import Mapping

from activecli._providers.acp.toolkits import checked_servers, listed_server
from activecli.adapter import Launch, Setup
from activecli.provider import Provider
from activecli.status import McpServer, Version
from activecli.subcommand import CommandOutput, Subcommand
from activecli.toolkit import Fixed, Probe, Toolkit, plain


class _GeminiMcpList(Fixed[list[McpServer]]):
    words = "mcp list"

    def parse(self, output: CommandOutput) -> list[McpServer]:
        text = plain(f"{output.stdout}\n{output.stderr}")
        why = "the folder is not trusted" if "folder is untrusted" in text else ""
        lines = re.finditer(r"(?m)^[^\w\s]+ (.+?)(?: \(from [^)]*\))?: (.*) \((\w+)\) - (.+)$", text)
        return checked_servers(
            [listed_server(line[1], line[4], line[2].strip(), line[3], why, line[0]) for line in lines], text
        )


class GeminiToolkit(Toolkit):
    tested = Version(0, 72, 0), Version(0, 72, 999)
    login_advice = "Run `gemini` once in a terminal, or set GEMINI_API_KEY."
    env = (("GEMINI_CLI_NO_RELAUNCH", "true"),)  # The relaunched copy costs a second and 150 MB.

    def launch(self, provider: Provider, launch: Launch, setup: Setup, environ: Mapping[str, str]) -> Launch:
        from activecli._providers.acp.gemini.launch import for_subcommand

        return for_subcommand(launch, setup, environ, provider.args)

    def mcp_servers(self) -> Subcommand[list[McpServer]]:
        return _GeminiMcpList()

    def probe(self, word: str, global_args: tuple[str, ...]) -> Subcommand[bool] | None:
        if word == "mcp" and not global_args:
            return None
        return Probe(word, lambda text: not re.search(r"(?m)^ +\S+ \[query\.\.\]", plain(text)))
