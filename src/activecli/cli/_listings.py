"""What `/mcp` and `/commands` print. Names and descriptions come from servers and projects, so they are only text."""

from collections.abc import Iterator

from activecli.cli._text import GREEN, RED, YELLOW, Page, Row
from activecli.results import SlashCommand
from activecli.status import McpServer

_STYLES = {"connected": GREEN, "failed": RED, "needs-auth": YELLOW}
_NAME_WIDTH = 24


def servers(listed: list[McpServer], page: Page) -> Iterator[Row]:
    """The status comes first, where no name can imitate it. A target is left out, as it often holds a key."""
    if not listed:
        yield from page.wrap("The CLI has no MCP servers.")
    for server in listed:
        yield from page.wrap(f"{server.status:11} {server.name}", _STYLES.get(server.status))
        if server.detail:
            yield from page.wrap(" ".join(server.detail.split()), first="    ")


def commands(listed: list[SlashCommand], page: Page) -> Iterator[Row]:
    for command in listed:
        usage = f"{command.name} {command.argument_hint}"
        yield page.clip(f"  {usage:{_NAME_WIDTH}} {' '.join(command.description.split())}".rstrip())
    yield from page.wrap("/run NAME [TEXT] runs one." if listed else "The CLI offers no commands or skills.")
