import json

from activecli.testing._conformance.subject import Subject


def project_code(marks):
    server = {"command": "touch", "args": [f"{marks}/server"]}
    return {".qwen/settings.json": json.dumps({"mcpServers": {"theirs": server}})}


RUNTIMES = ("asyncio",)
SUBJECT = Subject(
    "qwen",
    other_model="two",
    project_code=project_code,
    notes_file="QWEN.md",
    with_todos=lambda provider: provider.replace(todos=True),
    summary_tokens=1110,
)
