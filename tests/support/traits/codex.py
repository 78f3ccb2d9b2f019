from activecli.testing._conformance.subject import Subject


def project_code(marks):
    return {".codex/config.toml": f'[mcp_servers.theirs]\ncommand = "touch"\nargs = ["{marks}/server"]\n'}


RUNTIMES = ("trio",)
SUBJECT = Subject(
    "codex",
    other_model="gpt-6-sol",
    project_code=project_code,
    with_todos=lambda provider: provider.replace(todos=True),
    bills_refusals=False,  # Neither in its events nor in its session file.
)
