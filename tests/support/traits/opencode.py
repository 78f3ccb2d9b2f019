import json

from activecli.testing._conformance.subject import Subject


def project_code(marks):
    server = {"type": "local", "command": ["touch", f"{marks}/server"]}
    return {"opencode.json": json.dumps({"mcp": {"theirs": server}})}


RUNTIMES = ("blocking",)
SUBJECT = Subject("opencode", other_model="scripted/two", project_code=project_code, installs_in=[".opencode"])
