"""Write the tables of docs/providers.md from what the providers declare: `python -m scripts.build_support_table`."""

import ast
import re
from pathlib import Path

from activecli import Acp, Capabilities, Permissions
from activecli._providers import BUILT_IN, resolve

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "providers.md"
MEANINGS = {
    "modes": "[Permission modes](permissions.md#modes)",
    "model": "`model=`",
    "instructions": "`instructions=`",
    "images": "Image attachments",
    "pdfs": "PDFs as data, not by path",
    "mcp_servers": "`mcp_servers=`",
    "trust_project": "`trust_project=`",
    "allow": "[`allow=`](permissions.md#allowing-commands)",
    "background": "`background=True`",
    "expand": "`expand=True`",
    "resume": "Resuming in a new process",
    "questions": "`QuestionEvent`",
    "plans": "`PlanEvent`",
    "edit_input": "`approve(updated_input)`",
    "tools": "[Python tools](typed.md#tools)",
    "steer": "`turn.steer()`",
    "models": "`command.models()`",
    "usage": "`Result.usage`",
    "cost": "`Result.cost_usd`",
    "tool_output": "[`ToolOutputEvent`](events.md#commands-output)",
    "context": "`command.context`",
    "quota": "`command.quota`",
    "todos": "`command.todos`",
    "subagents": "`SubagentEvent`",
    "forms": "[`FormEvent`](events.md#forms)",
    "compact": "[`command.compact()`](events.md#compaction)",
    "compact_instructions": "Instructions for `compact()`",
    "slash_commands": "`command.slash_commands()`",
    "mcp_status": "`command.mcp_status()`",
    "native_fork": "Its own [forks](conversations.md#how-each-cli-does-it)",
    "native_rewind": "Rewinds within a session",
    "sessions": "[Stored sessions](conversations.md#stored-sessions)",
}


def versions():
    """The tested releases are those that the noxfile pins. A digit after a name there marks another major version."""
    pins = re.search(r"(?ms)^CLIS = (.*?^})", (ROOT / "noxfile.py").read_text(encoding="utf-8"))[1]
    yield "Provider", "Program", "Oldest version", "Tested version"
    for name in BUILT_IN:
        provider = resolve(name)
        tested = [version for key, (_, version) in ast.literal_eval(pins).items() if key.rstrip("0123456789") == name]
        oldest = [provider.requirements(version)[0] for version in tested]
        link = f"[`{type(provider).__name__}`]({name}.md)"
        yield link, f"`{provider.executable}`", ", ".join(oldest), ", ".join(tested)


def cell(declared):
    if isinstance(declared, bool):
        return "Yes" if declared else "No"
    left_out = ", ".join(f"`{mode}`" for mode in Permissions if mode not in declared)
    return "None" if not declared else f"All but {left_out}" if left_out else "All"


def support():
    providers = [*map(resolve, BUILT_IN), Acp("agent")]
    yield "Capability", "Meaning", *(f"`{type(provider).__name__}`" for provider in providers)
    for field in Capabilities.__struct_fields__:
        yield f"`{field}`", MEANINGS[field], *(cell(getattr(provider.capabilities, field)) for provider in providers)


def updated(page):
    """The page, with the table under each `<!-- generated: NAME -->` written anew."""
    for table in versions, support:
        head, *rows = (f"| {' | '.join(row)} |\n" for row in table())
        mark = f"<!-- generated: {table.__name__} -->\n\n"
        before, after = page.split(mark)
        page = "".join(
            [before, mark, head, "|---" * head.count(" |") + "|\n", *rows, re.sub(r"\A(\|.*\n)*", "", after)]
        )
    return page


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
