import json

from activecli.testing._conformance.subject import Subject


def project_code(marks):
    server = {"command": "touch", "args": [f"{marks}/server"]}
    return {".mcp.json": json.dumps({"mcpServers": {"theirs": server}})}


RUNTIMES = ("trio",)
SUBJECT = Subject("copilot", other_model="two", project_code=project_code)
