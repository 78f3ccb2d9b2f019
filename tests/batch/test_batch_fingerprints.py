"""What makes a job the same as one in the journal. These are properties of the digests, so no CLI runs."""

import inspect
import json
import os
import subprocess
import sys
import tracemalloc
from dataclasses import make_dataclass

import pytest

from activecli import (
    Acp,
    Attachment,
    Batch,
    BudgetTracker,
    Claude,
    Codex,
    Job,
    Permissions,
    RetryPolicy,
    Sandbox,
    _providers,
)
from activecli._batch import fingerprint
from activecli._batch.contents import Contents
from activecli._command.options import CommandOptions, Options
from activecli._typed.output import Output
from activecli.provider import Provider


def parts(job="go", provider="claude", output=None, worktree=False, **options):
    state = Batch(provider, **options)._state
    task = state.task(Job(job) if isinstance(job, str) else job, output, worktree)
    shared = fingerprint.shared_parts(Options.checked(state.options), output and Output(output), {})
    return fingerprint.own_parts(task, {}) | shared


def lookup(word: str):
    """Look a word up."""


def count(word: str):
    """Count a word."""


def server(**settings):
    return {"mcp_servers": {"docs": settings}}


def test_every_setting_either_shapes_a_job_or_bounds_a_run():
    providers = [*map(_providers.resolve, _providers.BUILT_IN), Acp("agent")]
    settings = {
        "Job": set(Job.__struct_fields__),
        "Batch": inspect.signature(Batch).parameters.keys() - {"options"},
        "map": inspect.signature(Batch.map).parameters.keys() - {"self"},
        "open": set(CommandOptions.__annotations__),
        "Provider": vars(Claude()).keys() & Provider.__annotations__.keys(),
        "options": {name for one in providers for name in one._option_checks if not name.startswith("_")},
    }
    listed = {owner: sorted(" ".join(roles).split()) for owner, roles in fingerprint.ROLES.items()}
    assert listed == {owner: sorted(names) for owner, names in settings.items()}


SHAPING = {
    "working_dir": "elsewhere",
    "model": "haiku",
    "permissions": "plan",
    "allow": ["ls *"],
    "instructions": "Be brief.",
    "tools": [lookup],
    "mcp_servers": {"docs": {"command": "docs"}},
    "trust_project": True,
    "on_permission": print,
    "on_question": print,
    "on_plan": print,
    "on_form": print,
    "place": Sandbox(),
}


@pytest.mark.parametrize("name", fingerprint.ROLES["open"][0].split())
def test_each_option_that_shapes_a_job_changes_its_own_part(name):
    assert [part for part, _ in parts(**{name: SHAPING[name]}).items() - parts().items()] == [name]


@pytest.mark.parametrize(
    ("one", "other", "part"),
    [
        ({}, {"job": "go on"}, "message"),
        ({}, {"job": Job("go", provider="codex")}, "provider"),
        ({}, {"job": Job("go", model="haiku")}, "model"),
        ({}, {"job": Job("go", working_dir="inner")}, "working_dir"),
        ({}, {"worktree": True}, "worktree"),
        (*({"job": Job("go", attachments=[Attachment(data, "text/plain")])} for data in (b"a", b"b")), "attachments"),
        (*({"output": make_dataclass("Review", [("risk", kind)])} for kind in (int, str)), "output"),
        (*({"output": {"properties": {"key": {"const": word}}}} for word in "ab"), "output"),
        ({}, {"provider": Claude(effort="low")}, "provider.effort"),
        ({}, {"provider": Claude(tools=[])}, "provider.tools"),
        ({}, {"provider": Claude(hooks={"Stop": print})}, "provider.hooks"),
        ({}, {"provider": Claude(env={"ANTHROPIC_MODEL": "haiku"})}, "provider.env"),
        (*({"provider": Claude(args=["--max-tokens", size])} for size in "12"), "provider.args"),
        (*({"provider": Codex(config={"author": name})} for name in "ab"), "provider.config"),
        (*({"provider": Acp(["npx", name])} for name in "ab"), "provider.binary"),
        (*(server(command="docs", env={"SHELF": name}) for name in "ab"), "mcp_servers"),
        (*(server(url=f"https://docs.example/mcp?shelf={name}") for name in "ab"), "mcp_servers"),
        (*(server(command="jira", env={"JIRA_PROJECT_KEY": name}) for name in ("WEB", "OPS")), "mcp_servers"),
        (*(server(command="jira", args=["--sort-key", name]) for name in "ab"), "mcp_servers"),
        (*(server(command="files", args=["--no-auth", f"/data/{name}"]) for name in "ab"), "mcp_servers"),
        (*(server(command="files", env={"AUTH": name}) for name in ("true", "false")), "mcp_servers"),
        (*(server(command="db", args=[f"password=x host={name}"]) for name in "ab"), "mcp_servers"),
        (*(server(command="db", args=[f"Pwd=x;Server={name}"]) for name in "ab"), "mcp_servers"),
        (*({"provider": Claude(system_prompt=f"Secret: {name}")} for name in "ab"), "provider.system_prompt"),
    ],
)
def test_a_change_shows_in_one_part(one, other, part):
    assert {name for name, _ in parts(**one).items() ^ parts(**other).items()} == {part}


def test_a_model_in_the_inherited_environment_and_a_prompt_in_a_file_count(monkeypatch, project):
    def now():
        return parts(provider=Claude(system_prompt_file="prompt.md"), working_dir=project)

    (project / "prompt.md").write_text("Be brief.")
    before, codex = now(), parts(provider="codex")
    (project / "prompt.md").write_text("Be thorough.")
    monkeypatch.setenv("ANTHROPIC_MODEL", "haiku")
    assert {name for name, _ in now().items() - before.items()} == {"provider.env", "provider.system_prompt_file"}
    assert parts(provider="codex") == codex


def test_equal_spellings_and_bounds_are_no_change(monkeypatch, project):
    monkeypatch.chdir(project)
    (project / "link").symlink_to(project)
    one = parts(
        Job("go", working_dir="link/a/", attachments=["b.py"], model="default", timeout=5, id="x"),
        Claude("/opt/claude", allowed_tools=["Read", "Grep"], bare=False, max_budget_usd=1, env={"TMPDIR": "/t"}),
        permissions="Auto_Edit",
        allow=["ls *", "git  'status'"],
        tools=[lookup, count],
        instructions="",
        budget=BudgetTracker(max_usd=1),
        max_turns=3,
        idle_timeout=9,
        retry=RetryPolicy(),
        on_event=print,
        concurrency=9,
    )
    assert one == parts(
        Job("go", provider=Claude, attachments=[project / "b.py"]),
        Claude(allowed_tools=["Grep", "Read"]),
        working_dir=project / "a",
        permissions=Permissions.AUTO_EDIT,
        allow=iter(["git status", "ls *"]),
        tools=iter([count, lookup]),
    )


@pytest.mark.parametrize(
    "settings",
    [
        lambda key: {"provider": Claude(env={"ANTHROPIC_API_KEY": key, "ODD_NAME": key})},
        lambda key: {"provider": Claude(args=["--api-key", key, f"--token={key}", "-e", f"GH_PAT={key}"])},
        lambda key: {"provider": Claude(args=["--settings", json.dumps({"env": {"API_KEY": key}})])},
        lambda key: {"provider": Claude(settings={"env": {"ANTHROPIC_AUTH_TOKEN": key}})},
        lambda key: {"provider": Codex(config={"model_providers": {"own": {"http_headers": {"X-Org": key}}}})},
        lambda key: {"provider": Codex(args=["-c", f"model_providers.own.experimental_bearer_token={key}"])},
        lambda key: server(url=f"https://me:{key}@docs.example/?apiKey={key}", headers={"X-Api": key}),
        lambda key: server(command="db", args=[f"postgres://me:{key}@db/main"], env={"DB_PASSWORD": key}),
        lambda key: server(url=f"http://127.0.0.1:{key}/mcp"),
        lambda key: server(command="proxy", args=["-H", f"Authorization: Bearer {key}", "-H", f"X-Api-Key:{key}"]),
        lambda key: server(command="db", env={"DSN": f"host=db password={key}", "STRIPE_KEY": key * 4}),
        lambda key: server(command="db", args=[f"--dsn=host=db password='a {key}'", f"Server=db;Pwd={key};Port=1"]),
        lambda key: server(command="sh", args=["-c", f"proxy --token {key} -H 'Cookie: a={key}; b={key}' /data"]),
    ],
)
def test_a_rotated_key_is_no_change(settings):
    assert parts(**settings("12345")) == parts(**settings("54321"))


PROGRAM = """
import enum, msgspec
from tests.batch.test_batch_fingerprints import *
words = {"ls", "cat", "pwd", "wc", "head", "tail"}
class Review(msgspec.Struct):
    kind: enum.Enum("Kind", {word: word for word in words})
    tags: frozenset[str] = frozenset(words)
provider = Claude(allowed_tools=list(words), hooks={"Stop": lambda _: None})
print(sorted(parts("go", provider, Review, allow=words, tools={lookup, count}, on_plan=lambda _: 0).items()))
"""


def test_a_fingerprint_is_the_same_in_another_process(pytestconfig):
    def printed(seed):
        env = {**os.environ, "PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "-c", PROGRAM], env=env, cwd=pytestconfig.rootpath)

    assert printed("1") == printed("2")


def test_a_folder_counts_by_its_names_and_contents_and_is_read_as_a_stream(project):
    def now():
        return contents.digest(str(project))

    contents = Contents(str(project / "run.jsonl"))
    (project / "inner").mkdir()
    (project / "inner/circle").symlink_to(project)
    os.mkfifo(project / "pipe")
    with open(large := project / "inner/large", "wb") as file:
        file.truncate(32 << 20)
    tracemalloc.start()
    try:
        seen = [now()]
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
    (project / ".git").mkdir()
    (project / "run.jsonl").touch()
    os.utime(large, (1, 1))
    assert now() == seen[0]
    with open(large, "r+b") as file:
        file.write(b"x")
    os.utime(large, (1, 1))
    seen.append(now())
    large.rename(project / "large")
    assert len({*seen, now()}) == 3
