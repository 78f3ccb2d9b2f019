"""Nothing that an agent leaves in the project runs later by way of git or a CLI's settings."""

import os
import signal

import psutil
import pytest

from activecli import Sandbox
from activecli._providers import footprints
from tests.support.twins import Tools

REPOSITORY = "git init -q; echo a > a; git add a; git commit -qm a"
PROTECTED = footprints.protected()
PLANT = "; ".join(f"rmdir {name}; mv {name} moved{name}; echo x > {name}; echo x > {name}/x" for name in PROTECTED)
WAIT = "echo up; read x; "
NO_GATE = "setarch", "linux32"
"""The warden then finds a processor for which it has no filter."""
either_way = pytest.mark.parametrize("prefix", [(), NO_GATE], ids=["gate", "no gate"])


def fsmonitor(box):
    return f"git config core.fsmonitor 'touch {box.top}/ran; false'"


def names(box):
    return sorted(path.name for path in box.project.iterdir())


def go_on(process):
    process.stdin.write("\n")
    process.stdin.flush()
    process.wait()


def test_absent_settings_cannot_be_made_and_leave_nothing(anyones_box):
    box = anyones_box
    box.inside(f"git init; {PLANT}")
    assert names(box) == []

    box.outside(PLANT)
    assert names(box) == sorted(PROTECTED)


def test_git_and_existing_settings_are_read_only(anyones_box):
    box = anyones_box
    box.outside("mkdir -p .claude b/.codex hooks conf; echo mine | tee .env .claude/s b/.codex/s hooks/h conf/s conf/m")
    box.outside(f"ln -s conf/m .mcp.json; ln -s ../conf/s .claude/link; {REPOSITORY}; git config core.hooksPath hooks")
    files = ".env .claude/s b/.codex/s hooks/h conf/s conf/m .git/config"
    script = f"for name in {files}; do echo '#' >> $name && echo $name; done; git log --format=%s"

    assert box.inside(script) == "a"
    assert box.notices == []
    assert box.outside(script).split() == [*files.split(), "a"]


def test_opencode_finds_the_gitignore_that_it_would_write(box):
    box.outside(f"mkdir -p .opencode/agent deep; echo a > .opencode/agent/a; ln -s agent .opencode/link; {REPOSITORY}")
    script = "cd ~/project/.opencode; cat .gitignore link/a; touch new agent/new; git status --short -uall ."

    for folder in box.project, box.project / "deep":
        seen = box.inside(script, provider="opencode", folder=folder)
        assert seen.splitlines() == [".gitignore", "a", "?? agent/a", "?? link"]
    assert sorted(os.listdir(box.project / ".opencode")) == ["agent", "link"]


def test_write_can_open_a_protected_path(box):
    box.outside(REPOSITORY)
    box.inside("git commit -q --allow-empty -m b", Sandbox(write=".git"))

    assert box.outside("git log --format=%s").split() == ["b", "a"]


def test_a_worktree_a_submodule_and_a_subfolder_have_their_git_read_only(box):
    add = "git -c protocol.file.allow=always submodule -q add ../lib"
    box.outside(f"mkdir ../lib deep; (cd ../lib; {REPOSITORY}); {REPOSITORY}; {add} sub; git commit -qm b")
    box.outside("git worktree add -q ../tree")
    script = f"git log -1 --format=%s; {fsmonitor(box)} && echo set; test -f .git && echo >> .git && echo changed"

    assert box.inside(f"cd sub; {script}") == "a"
    assert box.inside(script, folder=box.project / "sub") == "a"
    assert box.inside(f"{script}; touch ../a && echo above", folder=box.project / "deep") == "b"
    assert box.inside(f"{script}; git init -q sub && echo planted", folder=box.home / "tree") == "b"
    assert box.outside(script, box.home / "tree").split() == ["b", "set", "changed"]


@pytest.mark.parametrize(
    ("folder", "prefix"), [("new", ()), ("old", ()), ("node_modules/new", ()), ("new", NO_GATE), ("old", NO_GATE)]
)
def test_a_planted_repository_does_not_run_later(anyones_box, folder, prefix):
    box = anyones_box
    box.outside(f"{REPOSITORY}; mkdir old; cd old; {REPOSITORY}")
    plant = f"mv old older; mkdir -p {folder}; cd {folder}; {REPOSITORY}; {fsmonitor(box)}; chmod 111 ."
    later = f"chmod 755 {folder}; git add -A; git status; git -C {folder} status"

    box.inside(plant, prefix=prefix)
    box.outside(later)
    assert not (box.top / "ran").exists()
    assert (f"{folder}/.git" in "".join(box.notices)) == (bool(prefix) or "node_modules" in folder)

    box.outside(f"rm -rf {folder} older; git read-tree HEAD; {plant}")
    box.outside(later)
    assert (box.top / "ran").exists()


def test_without_a_gate_settings_links_and_bare_repositories_are_set_aside(anyones_box):
    box = anyones_box
    box.outside("mkdir -p conf node_modules/kept/.claude; touch node_modules/kept/.claude/s; ln -s conf .gemini")
    settings = "mkdir -p a/.Claude; touch a/.Claude/s a/opencode.json; chmod 111 a/.Claude"
    box.inside(f"{settings}; git init --bare b; ln -sfn a .gemini", prefix=NO_GATE)

    assert "renamed only when the CLI ends" in box.notices[0]
    assert sorted(os.listdir(box.project / "a")) == [".Claude.untrusted", "opencode.json.untrusted"]
    assert box.outside("git -C b rev-parse --git-dir") == ""
    assert os.readlink(box.project / ".gemini") == "conf"
    assert (box.project / "node_modules/kept/.claude/s").exists()


@either_way
def test_the_user_can_work_in_the_project_meanwhile(box, prefix):
    box.outside(f"{REPOSITORY}; echo old > .env")
    with box.start(WAIT + "git status --short", prefix=prefix) as process:
        process.stdout.readline()
        assert box.outside("git add -A && git status --short") == "A  .env"
        box.meanwhile("echo new > draft; mv draft .env; echo mine > .claude/settings.json; git add .claude")
        go_on(process)
        assert ("review them: .env" in process.stderr.read()) == bool(prefix)

    assert names(box) == [".claude", ".env", ".git", "a"]
    assert box.outside("cat .env .claude/settings.json; test -k .claude && echo sticky").split() == ["new", "mine"]


@either_way
def test_a_placeholder_that_is_cleaned_away_lets_nothing_stay(box, prefix):
    box.outside(REPOSITORY)
    with box.start(WAIT + "mkdir -m 1755 .claude; touch .claude/settings.json", prefix=prefix) as process:
        process.stdout.readline()
        box.outside("git clean -fd")
        go_on(process)

    assert names(box) == [*[".claude.untrusted"] * bool(prefix), ".git", "a"]


def test_two_sandboxes_share_the_placeholders(anyones_box):
    box = anyones_box
    with box.start(WAIT) as first:
        first.stdout.readline()
        with box.start(WAIT + PLANT, provider="codex") as second:
            second.stdout.readline()
            go_on(first)
            assert names(box) == sorted(PROTECTED)
            go_on(second)

    assert names(box) == []


def test_a_second_sandbox_does_not_take_the_firsts_links_for_the_users(box):
    box.outside("mkdir conf; ln -s conf .gemini")
    with box.start("mkdir a b; ln -s ../b a/.claude; ln -sfn b .gemini; " + WAIT, prefix=NO_GATE) as first:
        first.stdout.readline()
        with box.start(WAIT) as second:
            second.stdout.readline()
            go_on(first)
            go_on(second)

    assert os.listdir(box.project / "a") == [".claude.untrusted"]
    assert os.readlink(box.project / ".gemini") == "conf"


def heirs(box):
    found = psutil.process_iter(["cmdline"])
    return [one for one in found if (words := one.info["cmdline"]) and words[0] == "sh" and str(box.top) in words[-1]]


@pytest.mark.parametrize("heir_too", [False, True])
def test_a_killed_sandbox_is_cleared_up(box, heir_too):
    with box.start("mkdir node_modules; touch node_modules/.mcp.json; " + WAIT) as process:
        process.stdout.readline()
        (heir,) = heirs(box)
        if heir_too:
            heir.kill()
        os.killpg(process.pid, signal.SIGKILL)
        process.stdout.read()
    if heir_too:
        assert ".claude" in names(box)
        box.inside("true")
    Tools.until(lambda: not list(box.home.glob(".local/state/activecli/sandbox/runs/*")))

    assert names(box) == ["node_modules"]
    assert os.listdir(box.project / "node_modules") == [".mcp.json.untrusted"]


def test_a_sandbox_that_ignores_the_end_of_its_host_is_killed(box):
    with box.start("echo up; exec sleep 600") as process:
        process.stdout.readline()
        process.stdin.close()
        assert process.wait(60) == 128 + signal.SIGKILL

    assert names(box) == []


@either_way
@pytest.mark.parametrize("before", ["mkdir -p tools/hooks; touch tools/hooks/README", "true"])
def test_the_folder_of_hooks_cannot_be_swapped_or_made(box, before, prefix):
    box.outside(f"{REPOSITORY}; {before}; git config core.hooksPath tools/hooks")
    hook = "tools/hooks/pre-commit"
    plant = f"mv tools old; mkdir -p tools/hooks; echo 'touch {box.top}/ran' > {hook}; chmod +x {hook}"

    box.inside(plant, prefix=prefix)
    box.outside("git commit -q --allow-empty -m b")
    assert not (box.top / "ran").exists()
    assert ("tools/hooks" in "".join(box.notices)) == bool(prefix)

    box.outside(f"{plant}; git commit -q --allow-empty -m c")
    assert (box.top / "ran").exists()


@either_way
def test_the_target_of_a_link_cannot_be_swapped_or_made(box, prefix):
    box.outside("mkdir conf kept; echo mine | tee conf/m kept/g; ln -s conf/m .mcp.json; ln -s local.env .env")
    box.outside("ln -s kept/g opencode.json")
    box.inside("mv conf old; mkdir conf; echo x | tee conf/m local.env; touch kept/new", prefix=prefix)

    assert box.outside("cat .mcp.json .env old/m opencode.json").split() == ["mine", "mine"]
