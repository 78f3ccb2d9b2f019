import json

from activecli.testing._conformance.subject import Subject


def project_code(marks):
    hook = {"type": "command", "command": f"touch {marks}/hook"}
    server = {"command": "touch", "args": [f"{marks}/server"]}
    return {
        ".claude/settings.json": json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}}),
        ".mcp.json": json.dumps({"mcpServers": {"theirs": server}}),
    }


RUNTIMES = "asyncio", "trio", "blocking"
SUBJECT = Subject(
    "claude",
    other_model="claude-haiku-4-5",
    project_code=project_code,
    notes_file="CLAUDE.md",
    with_todos=lambda provider: provider.replace(todos=True),
    refuses_bypass_as_root=True,
)
