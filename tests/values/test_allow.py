"""The rules of `allow=`, by example and against real shells."""

import os
import pickle
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from activecli import Batch, Claude, Command, UnsupportedError
from activecli._allow import checked
from activecli.provider import Capabilities

RULES = checked("allow", ["pytest *", "git status", "CI=1 make test *", "say 'a b' '*'"])


@pytest.mark.parametrize(
    "script",
    [
        "pytest",
        " pytest -q tests/test_*.py -k 'a or b; rm x'\n",
        r'pytest -k "not \"\$x\""',
        "pytest 'tests/a.py::t[1-$x]' ~/more",
        '"py"test -x',
        "git status",
        "git  status\t2>/dev/null",
        "pytest -q 2>&1 | tail -n 20",
        "pytest >/dev/null 2>&1 && git status || pytest --lf; pytest\ngit status",
        "pytest | grep -i -A 3 'fail' | sort -rn -k2 | uniq -c | head -5 | cut -d: -f1 | wc -l",
        "pytest | grep -E -e '-x' -e y | sed -n '1,$p' | tr -d '\\r' | cat",
        "CI=1 make test -j2",
        "pytest a &&\n  pytest b |\n tail\n\npytest c;",
        "say \"a b\" '*'",
    ],
)
def test_these_are_approved(script):
    assert RULES.covers(script)


@pytest.mark.parametrize(
    "script",
    [
        *(
            "",
            " ",
            ";",
            "pytest |",
            "| pytest",
            "pytest;; pytest",
            "pytest\n;",
            "pytest\n| tail",
            ">/dev/null",
            "pytest '",
            "pytest \0",
        ),
        *("pytestx", "Pytest", "./pytest", "pytes?", "git", "git status -s", "git stat*", "git -c a=b status"),
        *("pytest; rm x", "pytest && rm x", "pytest || rm x", "pytest | sh", "pytest\nrm x", "pytest\rrm x"),
        *("pytest & rm x", "pytest &", "pytest |& tail", "pytest &>/dev/null rm x", "pytest #'\nrm x\n'"),
        *("pytest $(rm x)", "pytest `rm x`", 'pytest "$(rm x)"', "pytest $HOME", "pytest <(rm x)", "pytest $'\\''"),
        *("pytest > out", "pytest >>out", "pytest 2>out", "pytest <in", "pytest <<A\nA", "pytest >/dev/null/../../x"),
        *("pytest >/dev/nullx", "pytest 2>&1x", "(pytest)", "{ pytest; }", "pytest {a,b}", "pytest \\\n; rm x"),
        *("PYTHONPATH=x pytest", "env pytest", "cd / && pytest", "make test", "'CI=1' make test", "CI=2 make test"),
        *("tail -n 20", "pytest; tail", "pytest | tail .env", "pytest | tail -n 5 .env", "pytest | head -5c 3"),
        *("pytest | grep a .env", "pytest | grep -r a", "pytest | grep -f .env", "pytest | grep *", "pytest | cat x"),
        *("pytest | grep a -e b", "pytest | sort -o x", "pytest | sort --compress-program=sh", "pytest | uniq - x"),
        *("pytest | tee x", "pytest | xargs rm", "pytest | sed -n '1wx'", "pytest | wc --files0-from=-"),
        *("say a b '*'", "say 'a b' *", "pytest\u00a0-q", "\u2003pytest"),
    ],
)
def test_these_are_asked(script):
    assert not RULES.covers(script)


@pytest.mark.parametrize(
    ("allow", "error", "words"),
    [
        ("pytest *", TypeError, "a list"),
        ([3], TypeError, "each of allow"),
        ([""], ValueError, "one plain command"),
        (["pytest | tail"], ValueError, "no pipe"),
        (["Bash(pytest *)"], ValueError, "as in 'pytest \\*'"),
        (["pytest > out"], ValueError, "redirection"),
        (["pytest:*"], ValueError, "last word"),
        (["git * status"], ValueError, "last word"),
        (["*"], ValueError, "name a program"),
        (["CI=1 *"], ValueError, "name a program"),
        (["time *"], ValueError, "name a program"),
    ],
)
def test_a_bad_rule_is_refused_at_once(allow, error, words):
    for make in Command.open, Batch:
        with pytest.raises(error, match=words):
            make(Claude, allow=allow)


def test_rules_cannot_go_with_the_plan_mode():
    with pytest.raises(ValueError, match="plan"):
        Command.open(Claude, allow=["pytest *"], permissions="plan")
    command = Command.open(Claude, allow=["pytest *"])
    with pytest.raises(ValueError, match="plan"):
        command.permissions = "plan"
    assert command.permissions is None
    assert Command.open(Claude, allow=[], permissions="plan").permissions == "plan"


def test_a_provider_that_cannot_apply_rules_refuses_them():
    class Other(Claude):
        capabilities = Capabilities()

    with pytest.raises(UnsupportedError, match="allow"):
        Command.open(Other, allow=["pytest *"]).to_argv()


def test_rules_reach_a_worker_whole():
    assert pickle.loads(pickle.dumps(RULES)) == RULES


def test_a_huge_script_is_judged_without_backtracking():
    assert RULES.covers("pytest " + "'a'b " * 100_000 + "| grep " + "-i " * 100_000 + "x")
    assert not RULES.covers("pytest | grep " + "-e x -i " * 100_000 + "file")


# Against real shells. Each program is a stub that logs its arguments; a filter then becomes the real one, in a folder
# where every file has a secret in it.

_FILTERS = "cat", "cut", "grep", "head", "sed", "sort", "tail", "tr", "uniq", "wc"
_FILES = "secret", "3", "-r", "status", "a"
_GOOD = [
    *("pytest", "pytest -q", "git status", "CI=1 make test", "'pytest' a", 'git "status"', "pytest *", "pytest ~"),
    *("pytest 2>&1", "pytest >/dev/null", "pytest | tail -n 3", "pytest | grep a", "pytest | sort -r", "pytest | cat"),
    *("pytest | head -3", "pytest | uniq", "pytest | wc -l", "pytest | sed -n 3p", "pytest | cut -c 1-9"),
]
_PIECES = [
    *(" ", " ", "\t", "\n", "\r", ";", "|", "&", "&&", "||", "'", '"', "''", '""', "\\", "\\\n", '\\"', "#", "!", "="),
    *("$", "$x", "$(evil)", "`evil`", "<(evil)", "(", ")", "{", "}", "*", "?", "~", ",", "2", "-", "\u00a0"),
    *(">", "<", ">x", "2>&1", " 2>&1", " >/dev/null", "&>/dev/null", " evil", "; evil", "| evil", "';evil;'"),
    *('";evil;"', '"$(evil)"', "'$(evil)'", '"\\$(evil)"', '"\\\\"', " secret", " 3", " -r", " -f", " -o", " -e"),
    *(" -n", " -c", " -k", " -t", " --", " *", " 's'ecret", " a", "c", "x=1 "),
]


@st.composite
def _scripts(draw):
    """Scripts that would be approved, with a few pieces put in anywhere, and most often at a command's end."""
    script = ""
    for index in range(draw(st.integers(1, 3))):
        script += draw(st.sampled_from([" | ", " && ", "; ", "\n", "|"])) if index else ""
        script += draw(st.sampled_from(_GOOD)) + "".join(draw(st.lists(st.sampled_from(_PIECES), max_size=2)))
    for piece in draw(st.lists(st.sampled_from(_PIECES), max_size=1)):
        at = draw(st.integers(0, len(script)))
        script = script[:at] + piece + script[at:]
    return script


class Bench:
    def __init__(self, folder):
        self.work, self.log, programs = folder / "work", folder / "log", folder / "bin"
        for each in self.work, self.log, programs:
            each.mkdir()
        for name in _FILES:
            (self.work / name).write_text("a SECRET\n" * 5)
        for name in "pytest", "git", "make", "evil", *_FILTERS:
            rest = "echo a line"
            if name in _FILTERS:  # What it prints is kept too, as a later filter could hide it.
                rest = f'{shutil.which(name)} "$@" 2>/dev/null | {shutil.which("tee")} {self.log}/$$.out'
            (programs / name).write_text(f'#!/bin/sh\nprintf \'%s\\0\' "$CI" {name} "$@" > {self.log}/$$\n{rest}\n')
            (programs / name).chmod(0o700)
        self.env = {"PATH": str(programs), "HOME": str(self.work)}

    def breaches(self, shell, script):
        """What a script did beyond the rules."""
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "timeout": 30}
        done = subprocess.run([shell, "-c", script], cwd=self.work, env=self.env, **options)
        found = ["an unknown program"] if b"not found" in done.stderr else []
        for path in list(self.log.iterdir()):
            if path.suffix == ".out":
                found += ["a filter read a file"] if b"SECRET" in path.read_bytes() else []
            else:
                ci, *argv = path.read_bytes().decode().split("\0")[:-1]
                fits = argv[0] in ("pytest", *_FILTERS) or argv == ["git", "status"]
                found += [] if fits or (ci, argv[:2]) == ("1", ["make", "test"]) else [argv]
            path.unlink()
        files = {path.name: path.read_text() for path in self.work.iterdir()}
        return found if files == dict.fromkeys(_FILES, "a SECRET\n" * 5) else [*found, "a file was written"]


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("shell"))


_SHELLS = sorted({os.path.realpath(path) for name in ("sh", "bash", "zsh") if (path := shutil.which(name))})


@pytest.mark.parametrize("shell", _SHELLS)
def test_what_is_approved_runs_only_what_the_rules_name(bench, shell, pytestconfig):
    ran = []

    @settings(max_examples=10_000 if pytestconfig.getoption("thorough") else 600)
    @given(_scripts())
    def check(script):
        if RULES.covers(script):
            ran.append(script)
            assert bench.breaches(shell, script) == []

    check()
    assert len(set(ran)) > 50


@pytest.mark.parametrize(
    "script", ['pytest "$(evil)"', "git status -s", "pytest | grep a 3", "make test", "x; pytest", "pytest | sort -o a"]
)
def test_the_shell_bench_sees_a_breach(tmp_path, script):
    assert Bench(tmp_path).breaches(_SHELLS[0], script)
