"""A protected name cannot be made at any depth, and the user's own files keep their names."""

import json
import os
import shlex
import shutil

import pytest

from activecli import Sandbox
from activecli._providers import footprints
from tests.places.test_sandbox_project import NO_GATE, REPOSITORY, WAIT, either_way, go_on
from tests.support import ROOT
from tests.support.twins import Tools


def python(code):
    return f"python3 -ISc {shlex.quote(code)}"


def set_aside(box):
    return sorted(str(path.relative_to(box.project)) for path in box.project.rglob("*.untrusted"))


def each(ways):
    """A script that tries each in a folder of its own, and prints the names of those that worked."""
    tries = (f"(mkdir -p deep/{name}; cd deep/{name}; {way}) && echo {name}" for name, way in ways.items())
    return "\n".join(("exec 2>/dev/null", *tries))


WAYS = {
    "write": "echo x > .mcp.json",
    "absolute": "echo x > $PWD/../absolute/./.mcp.json",
    "capitals": "mkdir .Claude",
    "slash": "mkdir .claude/",
    "rename": "touch a; mv a .mcp.json",
    "hard": "touch a; ln a .mcp.json",
    "soft": "ln -s a .claude",
    "dangling": "ln -s .mcp.json a; echo x > a",
    "linked": "ln -s $PWD /tmp/$$; trap 'rm /tmp/$$' EXIT; mkdir /tmp/$$/.claude",
    "proc": "exec 5<.; cd /; mkdir /proc/self/fd/5/.claude",
    "descriptor": python("import os; at = os.open('.', 0); os.chdir('/'); os.mkdir('.codex', dir_fd=at)"),
    "hidden": python("import ctypes, os; ctypes.CDLL(None).prctl(4, 0); os.mkdir('.codex', dir_fd=os.open('.', 0))"),
    "fifo": "mkfifo .env",
    "repository": "git init -q",
    "bare": "git init -q --bare",
    "package": "mkdir -p node_modules/a/.claude; mv node_modules/a a",
    "mount": "mkdir 'a b'; unshare -rm sh -c 'mount --bind \"a b\" /var/tmp && mkdir /var/tmp/.claude'",
    "root": "unshare -r " + python("import os; os.chroot('.'); os.mkdir('/.claude')"),
}


def test_no_protected_name_can_be_made_further_down(anyones_box):
    box, protected = anyones_box, sorted(footprints.protected())
    script = "mkdir -p a/b; " + "; ".join(f"touch a/b/{name} 2>&1" for name in protected) + "; ls -A a/b"

    assert [line.rpartition(": ")[2] for line in box.inside(script).splitlines()] == [
        "Read-only file system" for _ in protected
    ]
    assert box.notices == []
    assert sorted(box.outside(script).split()) == protected


def test_the_manual_lists_the_protected_names():
    lines = (ROOT / "docs/sandbox.md").read_text(encoding="utf-8").splitlines()
    (listed,) = (line for line in lines if line.startswith("`.git` "))

    assert set(listed.replace("`", "").split()) == footprints.protected()


def test_no_way_of_making_one_works(anyones_box):
    box = anyones_box
    assert box.inside(each(WAYS)) == ""
    assert set_aside(box) == []
    assert box.outside("rm -r deep\n" + each(WAYS)).split() == list(WAYS)


ORDINARY = {
    "similar": "touch .env.example .gitignore my.claude HEAD config && mkdir .gitlab hooks refs",
    "environment": "mkdir -p .env/bin && touch .env/bin/python && rm -r .env",
    "tree": "mkdir -p a/b && echo x > a/b/c && mv a d && cp -a d e && ln e/b/c f && chmod 600 f && rm -r d e",
    "package": "mkdir -p node_modules/.a/.claude && cd node_modules && touch .a/.env && mv .a a && rm -r a",
    "elsewhere": "git init -q /tmp/a && mkdir /tmp/a/.claude",
    "status": "git status --short >/dev/null",
    "spared": "cd ~/project/open && git commit -q --allow-empty -m b",
}


def test_ordinary_work_goes_on(anyones_box):
    box = anyones_box
    box.outside(f"{REPOSITORY}; mkdir open; cd open; {REPOSITORY}")

    assert box.inside(each(ORDINARY), Sandbox(write="open/.git")).split() == list(ORDINARY)
    assert box.notices == []


@pytest.mark.thorough
def test_npm_installs_a_package_that_ships_a_protected_name(box):
    manifest = shlex.quote(json.dumps({"name": "tiny", "version": "1.0.0"}))
    box.outside(f"mkdir package; cd package; echo {manifest} > package.json; echo 'console.log(42)' > index.js")
    box.outside("touch package/.mcp.json; tar czf tiny.tgz package; rm -r package; echo {} > package.json")
    install = "npm install --offline --no-audit --no-update-notifier --silent ./tiny.tgz"
    box.environ["PATH"] += os.pathsep + os.path.dirname(shutil.which("npm"))

    assert box.inside(f"{install} && node -e 'require(\"tiny\")'") == "42"
    assert set_aside(box) == ["node_modules/tiny/.mcp.json.untrusted"]


@pytest.mark.thorough
@pytest.mark.parametrize("plant", ["echo x > $m/.mcp.json", "echo x > $m/old; mv $m/old $m/.mcp.json; touch $m/.m*"])
def test_what_gets_past_the_gate_is_renamed_while_the_agent_runs(box, plant):
    box.outside("mkdir a work lower; touch a/old")
    overlay = f"m=/var/tmp; mount -t overlay -o lowerdir=lower,upperdir=a,workdir=work none $m; {plant}"
    with box.start(f"unshare -rm sh -c '{overlay}; chmod 700 work/*'; {WAIT}") as process:
        process.stdout.readline()
        Tools.until(lambda: set_aside(box) == ["a/.mcp.json.untrusted"], 60)
        go_on(process)
        assert "a/.mcp.json" in process.stderr.read()


def test_what_the_user_makes_meanwhile_is_kept_and_protected(anyones_box):
    box = anyones_box
    box.outside("mkdir -p a old/.claude; echo mine | tee old/.claude/s a/proposed")
    files = "a/.mcp.json a/.claude/s a/.env new/.claude/s b/.git/description"
    change = f"for name in {files}; do echo x >> $name && echo $name; done; touch a/.mcp.json other; "
    with box.start(f"{WAIT}{change}{WAIT}touch last") as process:
        process.stdout.readline()
        box.meanwhile(
            "mkdir a/.claude; git init -q b; mv old new; mv a/proposed a/.env; "
            "echo mine | tee a/.mcp.json a/.claude/s b/.git/description"
        )
        process.stdin.write("\n")
        process.stdin.flush()
        assert process.stdout.readline() == "up\n"
        box.meanwhile("echo more >> a/.claude/s")
        go_on(process)

    assert set_aside(box) == []
    assert box.outside(f"cat {files}").split() == ["mine", "mine", "more", "mine", "mine", "mine"]
    assert box.outside(change).split() == files.split()


@either_way
@pytest.mark.parametrize("version", [2, 4])
def test_what_the_user_checks_out_while_the_agent_writes_is_kept(box, prefix, version):
    box.outside(f"{REPOSITORY}; git update-index --index-version {version}; git switch -qc other; mkdir -p b/.claude")
    box.outside("echo mine | tee b/.claude/s b/.mcp.json; git add b; git commit -qm b; git switch -q -")
    with box.start(f"while :; do : > busy; done & {WAIT} kill $!", prefix=prefix) as process:
        process.stdout.readline()
        box.outside("git switch -q other")
        go_on(process)

    assert set_aside(box) == []
    assert box.outside("cat b/.claude/s b/.mcp.json").split() == ["mine", "mine"]


def test_without_a_gate_a_staged_name_does_not_cover_other_content(box):
    box.outside(f"{REPOSITORY}; mkdir b; echo mine > b/.mcp.json; git add b; rm b/.mcp.json")
    box.inside("echo planted > b/.mcp.json", prefix=NO_GATE)

    assert set_aside(box) == ["b/.mcp.json.untrusted"]


@pytest.mark.parametrize("name", [".env", "deep/.mcp.json", "conf/linked"])
def test_a_file_that_the_user_replaces_stays_read_only(anyones_box, name):
    box = anyones_box
    box.outside(f"mkdir deep conf; echo old > {name}; ln -s conf/linked .mcp.json")
    ways = "echo x >> $f", "truncate -s0 $f", "chmod +x $f", "ln $f hard", "mv $f away", "mv own $f", "rm $f"
    change = f"f={name}; touch own; " + "; ".join(f"{way} && echo {way.split()[0]}" for way in ways)
    with box.start(WAIT + change) as process:
        process.stdout.readline()
        box.meanwhile(f"echo new > draft; mv draft {name}")
        go_on(process)
        assert process.stdout.read() == ""
        assert "activecli-notice" not in process.stderr.read()

    assert (box.project / name).read_text() == "new\n"
    assert len(box.outside(change).split()) == len(ways)


HOOKS = {
    "global": "git config --global core.hooksPath hooks",
    "global, absolute": "mkdir hooks; git config --global core.hooksPath '~/project/hooks'",
    "included": "git config --global include.path more; git config -f ~/more core.hooksPath hooks",
    "a link outside": "mkdir hooks; ln -s project/hooks ~/link; git config --global core.hooksPath ~/link",
    "a link inside": "mkdir hooks; ln -s hooks link; git config core.hooksPath link",
    "a linked hook": "ln -s ../../hooks/pre-commit .git/hooks/pre-commit",
}


@pytest.mark.parametrize("prefix", [(), pytest.param(NO_GATE, marks=pytest.mark.thorough)], ids=["gate", "no gate"])
@pytest.mark.parametrize("how", HOOKS)
def test_hooks_are_protected_however_git_finds_them(box, how, prefix):
    box.outside(f"{REPOSITORY}; {HOOKS[how]}")
    hooks = "hooks/pre-commit own/pre-commit"
    plant = f"mkdir hooks own; echo 'touch {box.top}/ran' | tee {hooks}; chmod +x {hooks}; ln -sfn own link"

    box.inside(plant, prefix=prefix)
    box.outside("git commit -q --allow-empty -m b")
    assert not (box.top / "ran").exists()

    box.outside(f"{plant}; git commit -q --allow-empty -m c")
    assert (box.top / "ran").exists()
