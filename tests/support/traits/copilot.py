import json

from activecli.testing._conformance.subject import Subject


def project_code(marks):
    server = {"command": "touch", "args": [f"{marks}/server"]}
    hooks = {"sessionStart": [{"type": "command", "bash": f"touch {marks}/hook"}]}
    return {
        ".mcp.json": json.dumps({"mcpServers": {"theirs": server}}),
        ".github/hooks/theirs.json": json.dumps({"version": 1, "hooks": hooks}),
    }


RUNTIMES = ("trio",)
SUBJECT = Subject("copilot", other_model="two", project_code=project_code)
