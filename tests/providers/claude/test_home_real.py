"""`ClaudeHome` beside the real CLI: it reads what the CLI wrote, and loads what the CLI loads."""

import json
import subprocess

import pytest

from activecli import Command
from activecli._providers.claude.home.projects import slug_of
from activecli.claude import ClaudeHome, StoredFileError
from activecli.testing import call, run, say, think
from tests.support.claude_projects import commit, git, put


def front(*lines):
    return "\n".join(["---", "name: NAME", *lines, "---", "Body\n"])


PLAIN = front("description: plain")
SAVED = {
    "plain": PLAIN,
    "bom": "\ufeff" + PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "spaces": PLAIN.replace("---", "---  "),
    "late": "\n" + PLAIN,
    "unclosed": "---\nname: NAME\ndescription: open\nBody\n",
    "bare": "Body\n",
    "undescribed": front(),
    "colon": front("description: Use when: x # y"),
    "colon-crlf": front("description: Use when: x", "tools: [Read, Grep]").replace("\n", "\r\n"),
    "folded": front("description: >", "  one", "  two"),
    "comment": front("description: fix #12 now"),
    "tabs": front("description:\ttabs", "tools:", "\t- Read"),
    "yes": front("description: yes"),
    "date": front("description: 2025-13-45"),
    "hints": front("description: hints", "argument-hint: [a] [b]"),
    "hint": front("description: hint", "argument-hint: [a]"),
    "dashes": front("description: a --- b"),
    "twice": front("description: one", "description: two"),
    "escape": front("description: a\\nb"),
    "marks": front("description: `x` @y *z"),
    "latin": front("description: caf\udce9"),
    "nul": front("description: cut\0", "argument-hint: after"),
    "quotes": front('description: "a" or "b"'),
    "wrapped": front("description: Use when: x", "  and more: y"),
    "nbsp": front("description:\u00a0pasted"),
    "nbsp-inside": front("description: Use when:\u00a0x"),
    "nbsp-colon": front("description:\u00a0Use when: x", "model: a: b"),
}


@pytest.fixture
def home(agent_script):
    return ClaudeHome(agent_script.home / ".claude")


def save(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode(errors="surrogateescape"))


def ask_cli(claude, project, subtype):
    request = {"type": "control_request", "request_id": "1", "request": {"subtype": subtype}}
    argv = [claude.binary, "-p", "--verbose", "--input-format=stream-json", "--output-format=stream-json"]
    done = subprocess.run(argv, env=claude.env, cwd=project, input=json.dumps(request) + "\n", **OUTPUT)
    frames = map(json.loads, done.stdout.splitlines())
    return next(frame["response"]["response"] for frame in frames if frame["type"] == "control_response")


OUTPUT = {"capture_output": True, "encoding": "utf-8", "timeout": 60, "check": True}


def test_a_session_is_read_back(claude, agent_script, home, tmp_path):
    project = tmp_path / "é 🙂_x" / ("long" * 50)
    project.mkdir(parents=True)
    subagent = call("Agent", description="Look", prompt="inner", run_in_background=False)
    agent_script.add([think("hm"), say("first"), run("seq 1 30000")], subagent, say("inner done"), say("done"))
    provider = claude.replace(args=("--name", "My title"), allowed_tools=["Bash"])
    with Command.open(provider, working_dir=project) as command:
        result = command.ask("hello\n  there")
        assert [each.session_id for each in home.running_sessions()] == [result.session_id]

    [session] = home.sessions(project)
    assert session == home.session(result.session_id)
    assert (session.title, session.preview, session.working_dir) == ("My title", "hello there", project)
    entries = list(home.read_session(session.id))
    assert [each.text for each in entries if each.text] == ["hello\n  there", "first", "done"]
    assert [each.raw for each in entries] == list(map(json.loads, session.path.read_bytes().splitlines()))
    times = [each.timestamp for each in entries if each.timestamp]
    assert (session.first_timestamp, session.last_timestamp) == (times[0], times[-1])
    assert (session.totals.message_count, session.totals.total_tokens) == (8, 3 * 110)
    assert session.totals.cost_usd == pytest.approx(result.cost_usd)
    [inner] = session.subagents()
    assert inner.meta["description"] == "Look"
    assert [each.text for each in inner.entries() if each.type == "assistant"] == ["inner done"]
    assert [path.read_text().split()[-1] for path in session.tool_results().values()] == ["30000"]
    [stored] = [each for each in home.projects() if each.path == session.path.parent]
    assert (stored.working_dir, stored.verified, stored.session_count) == (project, True, 1)


def test_definitions_load_exactly_when_the_cli_loads_them(claude, home, project):
    for name, text in SAVED.items():
        save(home.root / "agents" / f"{name}.md", text.replace("NAME", name))
        save(home.root / "skills" / f"s-{name}" / "SKILL.md", text.replace("NAME", f"s-{name}"))
        save(project / ".claude" / "commands" / "c" / f"{name}.md", text.replace("name: NAME\n", ""))
    save(home.root / "agents" / "wide.md", PLAIN.replace("NAME", "wide").encode("utf-16"))
    save(project / ".claude" / "agents" / "team" / "deep.md", PLAIN.replace("NAME", "deep"))
    awkward = 'Use when: a --- b # "c" 🙂\nnext'
    home.write_agent("written", description=awkward, body="Body", tools=["Read"])

    loaded = ask_cli(claude, project, "initialize")

    agents = {each["name"]: each["description"].strip() for each in loaded["agents"]}
    assert {"bom", "crlf", "colon", "deep"} <= agents.keys() and agents["written"] == awkward
    assert len(home.agents(project)) == len(SAVED) + 3
    for agent in home.agents(project):
        assert agents.get(agent.name) == (None if agent.problem else agent.description), agent.stem
    commands = {each["name"]: each for each in loaded["commands"]}
    ours = [*home.skills(project), *home.commands(project)]
    assert len(ours) == 2 * len(SAVED)
    for each in ours:
        # With no description, the CLI shows the first line.
        assert commands[each.stem]["description"].rpartition(" (")[0] == (each.description or each.body.split()[0])
    for each in home.commands(project):
        assert commands[each.stem]["argumentHint"] == (each.argument_hint or "")


@pytest.mark.parametrize("place", ["repo/sub", pytest.param("linked/sub", marks=pytest.mark.thorough)])
def test_a_subfolder_has_the_definitions_and_settings_that_the_cli_loads_there(claude, home, tmp_path, place):
    put(tmp_path, {"repo/sub/a": "1"})
    commit(tmp_path / "repo")
    git(tmp_path / "repo", "worktree", "add", "../linked")
    folders = {"user": home.root.parent, "above": tmp_path, "root": tmp_path / "repo", "sub": tmp_path / "repo/sub"}
    for owner, folder in folders.items():
        for name in owner, "everyone", *["project"] * (owner != "user"):
            for path in f"agents/a-{name}.md", f"skills/s-{name}/SKILL.md", f"commands/c-{name}.md":
                save(folder / ".claude" / path, front(f"description: {owner}").replace("NAME", f"{path[0]}-{name}"))
        put(folder, {".claude/settings.local.json": {"env": {"OWNER": owner}}})
    save(home.root / "projects" / slug_of(tmp_path / "repo") / "memory" / "MEMORY.md", "# Facts")
    working_dir = tmp_path / place

    loaded = ask_cli(claude, working_dir, "initialize")

    listed = (each for each in loaded["agents"] + loaded["commands"] if each["name"][1] == "-")
    ours = {
        each.stem: find(each.stem, working_dir).description
        for every, find in ((home.agents, home.agent), (home.skills, home.skill), (home.commands, home.command))
        for each in every(working_dir)
    }
    assert ours == {each["name"]: each["description"].split()[0] for each in listed}
    assert ours["a-root"] == "root"
    assert (
        home.settings(working_dir)[-1].data == ask_cli(claude, working_dir, "get_settings")["sources"][-1]["settings"]
    )
    assert [note.title for note in home.memory(working_dir)] == ["Facts"]


@pytest.mark.parametrize(
    ("user", "shared", "broken"),
    [
        (b'\xef\xbb\xbf{"env":\r\n{"A": "1"}}\r\n', b'{"env": {"B": "caf\xe9"}}', b'{"env": {"C": "1"},}'),
        ('{"env": {"A": "1"}}'.encode("utf-16"), b" \n", b'{// note\n"env": {"C": "1"}}'),
        (b'{"env": {"A": "1"}}', b"{}", b'{"env": {"C": "1"}, "note": NaN}'),
    ],
    ids=["bom-latin-comma", "utf16-blank-comment", "nan"],
)
def test_settings_load_exactly_when_the_cli_loads_them(claude, home, project, user, shared, broken):
    local = project / ".claude" / "settings.local.json"
    save(home.root / "settings.json", user)
    save(project / ".claude" / "settings.json", shared)
    save(local, broken)

    loaded = ask_cli(claude, project, "get_settings")

    assert [error["file"] for error in loaded["errors"]] == [str(local)]
    with pytest.raises(StoredFileError, match=r"settings\.local\.json is not valid JSON.*(line 1|NaN)"):
        home.settings(project)
    local.unlink()
    assert [each.data for each in home.settings(project) if each.data] == [s["settings"] for s in loaded["sources"]]


def test_a_worktree_that_the_cli_made_is_listed_with_its_session(claude, home, project):
    for args in (["init"], ["-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "--allow-empty", "-m."]):
        subprocess.run(["git", *args], cwd=project, env=claude.env, **OUTPUT)
    subprocess.run([claude.binary, "-p", "--worktree=fix"], input="hi", cwd=project, env=claude.env, **OUTPUT)

    main, made = home.worktrees(project)
    assert (main.path, main.is_main, made.branch, made.is_main) == (project, True, "worktree-fix", False)
    assert [(each.preview, each.git_branch) for each in home.sessions(made.path)] == [("hi", "worktree-fix")]
