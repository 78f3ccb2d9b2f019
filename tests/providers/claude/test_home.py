"""`ClaudeHome` on damaged, odd and huge files. Claude Code 2.1.358 wrote `fixtures/claude_home` (paths shortened)."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import tracemalloc
from datetime import UTC, datetime
from pathlib import Path

import pytest

from activecli import CommandFailedError
from activecli.claude import ClaudeHome, NotStoredError, StoredFileError, ToolPattern, TranscriptEntry
from tests.support import FIXTURES

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links, named pipes or sparse files")


@pytest.fixture
def home(tmp_path):
    return ClaudeHome(tmp_path / "home")


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def line(**record):
    return json.dumps(record, separators=(",", ":")) + "\n"


def user(content, minute=0, **more):
    own = {"uuid": "0" * 36, "timestamp": f"2026-01-01T00:{minute:02}:00.000Z"}
    return line(parentUuid=None, type="user", message={"content": content}, **own, **more)


def slash(name, arguments=""):
    return user(f"<command-name>{name}</command-name>\n<command-args>{arguments}</command-args>")


def store(home, name, *lines, slug="-p", time=1):
    path = save(home.root / "projects" / slug / f"{name}.jsonl", "".join(lines))
    os.utime(path, (time, time))
    return path


def test_a_missing_root_lists_as_empty_and_lookups_raise(home, monkeypatch):
    listings = "projects sessions agents skills scheduled_tasks commands jobs running_sessions plans typed_prompts"
    assert [each for name in listings.split() for each in getattr(home, name)()] == []
    assert [layer.data for layer in home.settings(home.root)] == [None] * 4
    for lookup in (home.session, home.read_session, home.agent, home.skill, home.command, home.job, home.delete_agent):
        with pytest.raises(NotStoredError, match="nope"):
            lookup("nope")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home.root))
    assert ClaudeHome().root == home.root and not home.root.exists()


@pytest.mark.parametrize("name", ["", ".", "..", "../x", "/x", "a\\b", "a\0"])
def test_a_name_that_would_leave_its_folder_is_refused(home, name):
    lookups = [home.session, home.read_session, home.agent, home.skill, home.command, home.job, home.tasks]
    lookups += (
        home.delete_agent,
        lambda n: home.sessions(slug=n),
        lambda n: home.write_agent(n, description="d", body=""),
    )
    for lookup in lookups:
        with pytest.raises(ValueError, match="not a valid"):
            lookup(name)
    assert not home.root.exists()


def test_sessions_are_filtered_then_sorted_then_paged(home):
    store(home, "b", user("b"), time=1)
    store(home, "c", user("c"), time=2, slug="-q")
    store(home, "a", user("a"), time=3)
    store(home, "e", line(type="queue-operation"), time=4)

    def ids(**options):
        return "".join(each.id for each in home.sessions(**options))

    assert [ids(), ids(order="name"), ids(limit=0), ids(slug="-q"), ids(offset=9)] == ["eacb", "abce", "", "c", ""]
    assert ids(include_empty=False, offset=1, limit=1) == "c"
    assert pickle.loads(pickle.dumps(home.sessions())) == home.sessions()
    for wrong in ({"limit": -1}, {"order": "old"}, {"slug": "a", "working_dir": "a"}):
        with pytest.raises(ValueError):
            ids(**wrong)


@pytest.mark.parametrize(
    ("lines", "preview"),
    [
        ([user("x " * 500)], "x " * 80),
        ([user("note", isMeta=True), user([{"type": "tool_result"}]), user("real")], "real"),
        ([user("<command-name>/fix</command-name>\n<command-args>it</command-args>")], "/fix it"),
        ([user([{"type": "image", "data": "A" * 2_000_000}, {"type": "text", "text": "see"}])], "see"),
        (["\ufeff", user("half \ud83d").replace("\n", "\r\n")], "half \ufffd"),
        ([user("no newline").strip()], "no newline"),
        ([slash("/clear"), slash("/model", "opus"), user("real")], "real"),
        ([slash("/clear"), slash("/init")], "/clear"),
        ([slash("/fix", "it"), user("later")], "/fix it"),
        ([user("<bash-input>ls</bash-input>")], "! ls"),
    ],
    ids=["long", "meta", "command", "image", "bom-surrogate", "unended", "cleared", "only-commands", "task", "shell"],
)
def test_the_preview_is_the_first_thing_typed(home, lines, preview):
    store(home, "s", *lines)
    assert home.session("s").preview == preview


def test_a_session_of_an_older_version_has_its_title_and_its_subagents(home):
    store(home, "s", line(type="summary", summary="Fix the parser", leafUuid="u"), user("x"))
    store(
        home,
        "t",
        line(type="custom-title", customTitle="given"),
        user("x" * 200_000),
        line(type="ai-title", aiTitle="a"),
    )
    store(home, "agent-1", user("mine", sessionId="s", isSidechain=True))
    store(home, "agent-2", user("theirs", sessionId="t", isSidechain=True))
    found = [(each.title, [agent.id for agent in each.subagents()]) for each in home.sessions(order="name")]
    assert found == [("Fix the parser", ["1"]), ("given", ["2"])]


def test_titles_and_times_are_not_taken_from_tool_output(home):
    made, given = line(type="ai-title", aiTitle="made"), line(type="custom-title", customTitle="given")
    decoy = user("x", 5, toolUseResult={"type": "custom-title", "customTitle": "no", "timestamp": "2001-01-01T00:00Z"})
    store(home, "a", user("x"), given, made, decoy)
    store(home, "b", user("x"), made, user("x" * 200_000), decoy)
    found = [(each.title, each.last_timestamp.minute) for each in home.sessions(order="name")]
    assert found == [("given", 5), ("made", 5)]


@posix
def test_damage_hides_nothing_else(home, caplog):
    odd = line(type="user", timestamp="soon", message=7, uuid=3), line(type="new-kind", extra=1), "\n[1]\n\0\0\n"
    path = store(home, "s", user("one"), *odd, user("torn")[:50], user("glued", 9), user("torn")[:50])
    os.mkfifo(path.with_name("pipe.jsonl"))
    path.with_name("folder.jsonl").mkdir()
    path.with_name("gone.jsonl").symlink_to("nowhere")
    save(home.root / "projects" / ".DS_Store", "")

    [session] = home.sessions()
    assert (session.preview, session.last_timestamp.minute) == ("one", 9)
    entries = list(session.entries())
    assert [(e.type, e.text) for e in entries] == [("user", "one"), ("user", ""), ("new-kind", ""), ("user", "glued")]
    assert entries[2].raw["extra"] == 1
    assert "gone.jsonl" in caplog.text and re.findall(r"line (\d)", caplog.text) == ["5", "6", "8"]
    assert TranscriptEntry.parse(user("one")) == entries[0]
    with pytest.raises(ValueError, match="whole JSON object"):
        TranscriptEntry.parse('{"type":')


@posix
def test_a_huge_history_is_listed_and_read_in_little_memory(home):
    path = store(home, "s", user("first"), '{"type":"user","message":{"content":"')
    os.truncate(path, 2 << 30)  # A line of 2 GiB that takes no room on disk.
    with path.open("a") as file:
        file.write('"}}\n' + user("x" * 4000) * 5000 + user("last", 7) + user("torn")[:40])
    tracemalloc.start()
    try:
        [session] = home.sessions()
        assert next(home.read_session("s")).text == "first"
        listing_peak = tracemalloc.get_traced_memory()[1]
        count = sum(1 for _ in home.read_session("s", max_line_bytes=1 << 20))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (session.preview, session.last_timestamp.minute, count) == ("first", 7, 5002)
    assert listing_peak < 1e6 and peak < 5e6


def test_a_project_is_decoded_against_the_disk(home, project):
    real = project / "my-app.v2"
    real.mkdir()
    slug = re.sub("[^A-Za-z0-9]", "-", str(real))
    save(home.root / "projects" / slug / "memory" / "MEMORY.md", "intro\n## Facts\n")
    store(home, "s", user("x"), slug="-no-such-place")
    save(home.root / "projects/-no-such-place/s/workflows/wf_1.json", '{"a": 1}')
    assert [(each.working_dir, each.verified) for each in home.projects()] == [
        (real, True),
        (Path("/no/such/place"), False),
    ]
    assert [each.slug for each in home.projects(include_empty=False)] == ["-no-such-place"]
    assert [note.title for note in home.memory(real)] == ["Facts"]
    assert home.session("s").workflows() == {"wf_1": {"a": 1}}


@pytest.mark.parametrize(
    "tools", ["Read, Bash(a, b)", "Read Bash(a, b)", '[Read, "Bash(a, b)"]', "\n- Read\n- Bash(a, b)"]
)
def test_lists_may_be_in_any_style(home, project, tools):
    save(home.root / "agents/a.md", "the user's")
    save(project / ".claude/agents/a.md", f"---\ndescription: x: y\ntools: {tools}\nmaxTurns: 3\n---\nBody")
    agent = home.agent("a", project)
    assert (agent.name, agent.tools, agent.extra, agent.body) == ("a", ("Read", "Bash(a, b)"), {"maxTurns": 3}, "Body")


@posix
def test_an_agent_is_written_replaced_through_a_link_and_deleted(home, tmp_path):
    first = home.write_agent("a", description="one", body="B", tools=[], skills=["s"], extra={"color": "red"})
    assert (first.tools, first.skills, first.extra, first.problem) == ((), ("s",), {"color": "red"}, None)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        home.write_agent("a", description="two", body="", overwrite=False)
    target = first.path.rename(tmp_path / "dotfile.md")
    first.path.symlink_to(target)
    (first.path.parent / "loop").symlink_to(".")
    home.write_agent("a", description="three", body="")
    assert "three" in target.read_text() and [each.description for each in home.agents()] == ["three"]
    home.delete_agent("a")
    assert os.listdir(first.path.parent) == ["loop"] and target.exists()


def test_an_agent_takes_tool_patterns_and_nothing_that_is_not_text(home):
    agent = {"description": "d", "body": ""}
    assert home.write_agent("a", tools=[ToolPattern("Bash(git log:*)")], **agent).tools == ("Bash(git log:*)",)
    for wrong in {"tools": "Read"}, {"tools": [None]}, {"name": 5}, {"model": ["m"]}, {"extra": "x"}, {"body": b""}:
        with pytest.raises(TypeError, match=next(iter(wrong))):
            home.write_agent("b", **agent | wrong)


def test_escaped_surrogates_become_text_that_encodes(home):
    escaped = r'"\ud83d\ude00 \ud83d"'
    save(home.root / "agents/a.md", f"---\nname: a\ndescription: {escaped}\n---\n")
    save(home.root / "jobs/j/state.json", f'{{"intent": {escaped}}}')
    assert home.agent("a").description == home.job("j").intent == "😀 \ufffd"


@posix
def test_a_wsl_path_names_the_same_project(home, project):
    unc = r"\\wsl.localhost\Ubuntu" + str(project).replace("/", "\\")
    store(home, "s", user("x"), slug=re.sub("[^A-Za-z0-9]", "-", str(project)))
    save(project / ".claude/commands/c.md", "text")
    assert [each.id for each in home.sessions(unc)] == ["s"]
    assert [each.stem for each in home.commands(unc)] == ["c"]
    assert home.settings(unc) == home.settings(project)


def test_skills_commands_plans_and_settings(home):
    for name in (
        "skills/a/SKILL.md",
        "skills/a/run.sh",
        "skills/b/SKILL.md",
        "skills/c/x.md",
        "scheduled-tasks/t/SKILL.md",
    ):
        save(home.root / name, "text")
    save(home.root / "commands/git/push.md", "---\ndisable-model-invocation: true\nallowed-tools: Read\n---\n")
    os.utime(save(home.root / "plans/a.md", "# Old"), (1, 1))
    save(home.root / "plans/b.md", "# New")
    save(home.root / "settings.json", '{"env": {"KEY": "secret"}, "model": "m"}')
    assert [(each.name, each.has_assets) for each in home.skills()] == [("a", True), ("b", False)]
    assert [each.stem for each in home.scheduled_tasks()] == ["t"]
    command = home.command("git:push")
    assert (command.disable_model_invocation, command.allowed_tools) == (True, ("Read",))
    assert [plan.title for plan in home.plans()] == ["New", "Old"]
    layer = home.settings()[0]
    assert layer.redacted() == {"env": {"KEY": "<redacted>"}, "model": "m"}
    assert layer.data["env"]["KEY"] == "secret" and "secret" not in repr(layer)


def test_recorded_jobs_processes_tasks_and_prompts(home, caplog):
    shutil.copytree(FIXTURES / "claude_home", home.root)
    save(home.root / "jobs/torn/state.json", '{"state":')
    save(home.root / "jobs/bare/state.json", '{"createdAt": 1e99}')
    save(home.root / "jobs/none/other", "")

    job, bare = home.jobs()
    assert (job.state, job.intent, job.working_dir, bare.state) == ("working", "say hi", Path("/proj"), "unknown")
    assert job.created == datetime(2026, 12, 26, 7, 34, 7, 106000, UTC)
    assert job.transcript_path.stem == job.session_id and job == home.job("82a24112")
    assert [event.text for event in job.timeline()] == [None, "ok"] and bare.timeline() == []
    assert "torn" in caplog.text and "providerEnv" in job.raw and "providerEnv" not in repr(job)
    with pytest.raises(StoredFileError, match="not valid JSON"):
        home.job("torn")
    assert [(each.pid, each.kind) for each in home.running_sessions()] == [(92, "interactive"), (19, "bg")]
    assert [each.text for each in home.typed_prompts()] == ["say hi", "typed hello"]
    for number in (10, 2):
        save(home.root / "tasks" / job.session_id / f"{number}.json", "{}")
    assert [(t.id, t.subject) for t in home.tasks(job.session_id)] == [("1", "Write tests"), ("2", None), ("10", None)]


def test_worktrees_come_from_git(home, project, monkeypatch):
    def git(*args):
        identity = "-c", "user.name=A", "-c", "user.email=a@example.com"
        subprocess.run(["git", *identity, *args], cwd=project, check=True, capture_output=True)

    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    with pytest.raises(CommandFailedError, match="could not list the worktrees"):
        home.worktrees(project)
    git("init", "-b", "main")
    git("commit", "--allow-empty", "-m", "first")
    git("worktree", "add", "-b", "fix/it", "../a é")
    git("worktree", "lock", "--reason", "in\nuse", "../a é")
    git("worktree", "add", "--detach", "../b")
    shutil.rmtree(project.parent / "b")
    monkeypatch.setenv("GIT_DIR", str(project / "elsewhere"))

    main, locked, gone = home.worktrees(project.parent / "a é")
    assert (main.path, main.branch, main.is_main, main.locked) == (project, "main", True, False)
    assert (locked.path.name, locked.branch, locked.lock_reason, locked.head) == ("a é", "fix/it", "in\nuse", main.head)
    assert (gone.branch, gone.detached, gone.prunable) == (None, True, True) and gone.prune_reason


def test_listing_sessions_does_not_import_yaml(home):
    store(home, "s", user("x"))
    code = "import sys, activecli.claude as c; print(len(c.ClaudeHome(sys.argv[1]).sessions()), 'yaml' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, home.root], text=True).split() == ["1", "False"]
