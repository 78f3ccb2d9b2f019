import json

from activecli.testing._conformance.subject import Subject


def project_code(marks):
    server = {"command": "touch", "args": [f"{marks}/server"]}
    return {".gemini/settings.json": json.dumps({"mcpServers": {"theirs": server}})}


def with_folder_trust(home):
    path = home / ".gemini" / "settings.json"
    settings = json.loads(path.read_text())
    settings["security"].pop("folderTrust", None)
    path.write_text(json.dumps(settings))


RUNTIMES = ("asyncio",)
SUBJECT = Subject(
    "gemini",
    other_model="gemini-2.5-pro",
    project_code=project_code,
    notes_file="GEMINI.md",
    as_installed=with_folder_trust,
    # It has the tool only if it starts on a model of version 2.
    with_todos=lambda provider: provider.replace(env={**provider.env, "GEMINI_MODEL": "gemini-2.5-pro"}),
    compacts_current_turn=False,
)
