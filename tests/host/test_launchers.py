"""Finding and starting a program by Windows's rules. The shims are as npm 11's `cmd-shim` writes them."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import activecli
from activecli import Claude, Command, UnsupportedError
from activecli._host import launchers
from activecli._host.discovery import augmented_path
from tests.support.hosts import windows_only

HEAD = "@ECHO off\nGOTO start\n:find_dp0\nSET dp0=%~dp0\nEXIT /b\n:start\nSETLOCAL\nCALL :find_dp0\n"
NATIVE = HEAD + '"%dp0%\\node_modules\\agent\\agent.exe"   %*\n'
SCRIPT = (
    HEAD + '\nIF EXIST "%dp0%\\{0}.exe" (\n  SET "_prog=%dp0%\\{0}.exe"\n) ELSE (\n  SET "_prog={0}"\n'
    "  SET PATHEXT=%PATHEXT:;.JS;=;%\n)\n\n"
    'endLocal & goto #_undefined_# 2>NUL || title %COMSPEC% & "%_prog%" {1} "%dp0%\\node_modules\\agent\\agent.js" %*\n'
)
UNSAFE = ["a&b", "a|b", "a>b", "a<b", "a^b", "%PATH%", "!PATH!", 'say "hi"', "a\nb", "a\rb"]


def create(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="\r\n")
    return str(path)


@pytest.fixture
def npm(tmp_path):
    return tmp_path / "Program Files (x86)" / "R&D"


def test_lookup_takes_the_first_folder_with_a_runnable_extension(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "agent.exe", "a/agent", "a/agent.ps1", "b/agent", "b/agent.cmd", "c/agent.exe":
        create(tmp_path / name)
    path = os.pathsep.join(["", str(tmp_path / "a"), f'"{tmp_path / "b"}"', str(tmp_path / "c")])
    assert launchers.which("agent", path, None) == str(tmp_path / "b" / "agent.cmd")
    assert launchers.which("agent", path, ".Exe") == str(tmp_path / "c" / "agent.exe")
    assert launchers.which("agent.exe", path, None) == str(tmp_path / "c" / "agent.exe")
    assert launchers.which(str(tmp_path / "b" / "agent"), "", None) == str(tmp_path / "b" / "agent.cmd")
    assert launchers.which(str(tmp_path / "a" / "agent"), path, None) is None


def test_a_shim_gives_way_to_the_program_behind_it(npm):
    program = create(npm / "node_modules/agent/agent.exe")
    line = launchers.command_line([create(npm / "agent.cmd", NATIVE), *UNSAFE], {})
    assert line == (program, subprocess.list2cmdline([program, *UNSAFE]))


def test_a_scripts_shim_takes_the_runtime_beside_it_or_else_that_on_path(npm, tmp_path):
    script = create(npm / "node_modules/agent/agent.js")
    shim = create(npm / "agent.cmd", SCRIPT.format("node", "--no-warnings=DEP0040"))
    assert launchers.behind_shim(shim, str(tmp_path)) is None
    for node in tmp_path / "node.exe", npm / "node.exe":
        create(node)
        assert launchers.behind_shim(shim, str(tmp_path)) == [str(node), "--no-warnings=DEP0040", script]


def test_a_shim_that_does_more_is_left_to_cmd(npm):
    create(npm / "node_modules/agent/agent.exe")
    for text in NATIVE.replace('"%dp0', '@SET MODE=1\n"%dp0'), NATIVE + "echo done\n":
        assert launchers.behind_shim(create(npm / "agent.cmd", text), "") is None


@pytest.mark.parametrize("name", ["agent.cmd", "agent.BAT", "agent.cmd. "])
def test_what_cmd_would_interpret_is_refused_by_position_and_not_shown(npm, name):
    for argument in UNSAFE:
        with pytest.raises(UnsupportedError, match="argument 2 ") as caught:
            launchers.command_line([str(npm / name), "fine", f"hush{argument}"], {})
        assert "hush" not in str(caught.value)
    with pytest.raises(UnsupportedError, match="too long"):
        launchers.command_line([str(npm / name), "x" * 9000], {})
    with pytest.raises(UnsupportedError, match="expand"):
        launchers.command_line([str(npm / "%TEMP%" / name)], {})


@windows_only
def test_a_cli_that_npm_installed_is_found_off_path_and_gets_any_argument(fake, npm, monkeypatch):
    *python, source, folder = fake.argv
    create(npm / "npm/node_modules/agent/agent.js")
    shutil.copy(source, npm / "npm/node_modules/agent/agent.js")
    create(npm / "npm/scripted-agent", "#!/bin/sh\n")
    create(npm / "npm/scripted-agent.cmd", SCRIPT.format("python", "-I -S"))
    monkeypatch.setenv("APPDATA", str(npm))
    monkeypatch.setenv("PATH", os.path.dirname(python[0]))
    assert augmented_path(os.environ).split(";")[0] == os.path.dirname(python[0])
    with Command.open(Claude(["scripted-agent", folder], args=UNSAFE)) as command:
        assert command.ask("hi").text == "echo: hi"
    assert fake.launches[0]["argv"][-len(UNSAFE) :] == UNSAFE


@windows_only
def test_another_batch_file_runs_under_cmd_with_its_arguments_intact(fake, tmp_path):
    batch = create(tmp_path / "My Tools (x86)" / "agent.cmd", f"@{subprocess.list2cmdline(fake.argv)} %*\n")
    arguments = ["two words", "", "a,b;c=d", "(x)", "C:\\a b\\", sys.prefix]
    with Command.open(Claude(batch, args=arguments)) as command:
        assert command.ask("hi").text == "echo: hi"
    assert fake.launches[0]["argv"][-len(arguments) :] == arguments
    with Command.open(Claude(batch, args=["a&b"])) as command, pytest.raises(UnsupportedError):
        command.ask("hi")
    assert len(fake.launches) == 1


# Notes whose console it has, and then becomes the program that it was given, if any.
SPY = """import ctypes, json, os, runpy, sys
kernel = ctypes.WinDLL("kernel32")
pids = (ctypes.c_ulong * 16)()
count = kernel.GetConsoleProcessList(pids, 16)
console = "the host's" if int(os.environ["HOST_PID"]) in pids[:count] else "its own" if count else "none"
with open(__file__ + ".log", "a") as log:
    print(json.dumps([sys.argv[1], console, bool(kernel.GetConsoleWindow())]), file=log)
if sys.argv[1] == "cli":
    sys.argv = sys.argv[2:]
    runpy.run_path(sys.argv[0], run_name="__main__")
"""
HOST = """import os, subprocess, sys
from activecli import Acp, Claude, Client, Command, RawCommand
from activecli.claude import ClaudeHome
spy, cli = sys.argv[1:3], sys.argv[3:]
os.environ["HOST_PID"] = str(os.getpid())
subprocess.run([*spy, "control"], capture_output=True)
Command.open(Claude([*spy, "cli", *cli])).ask("hi")
Client(Acp(spy)).execute(RawCommand("subcommand"))
ClaudeHome().worktrees(".")
"""


@windows_only
def test_every_process_gets_a_console_of_its_own_that_has_no_window(fake, project):
    """Wine without a display makes no window for anyone, so the control shows that the spy tells the spawns apart."""
    spy = [sys._base_executable, create(project / "spy.py", SPY)]
    create(project / "bin" / "git.cmd", f"@{subprocess.list2cmdline(spy)} git\n")
    env = {**os.environ, "PATH": f"{project / 'bin'};{os.environ['PATH']}", "__PYVENV_LAUNCHER__": sys.executable}
    argv = [sys._base_executable, "-c", HOST, *spy, *fake.argv[-2:]]
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "creationflags": subprocess.CREATE_NO_WINDOW}
    done = subprocess.run(argv, cwd=project, env=env, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    seen = list(map(json.loads, (project / "spy.py.log").read_text().splitlines()))
    # Without any console, a CLI's own commands would each open a window.
    assert seen == [
        ["control", "the host's", False],
        *([name, "its own", False] for name in ("cli", "subcommand", "git")),
    ]


def test_every_spawn_that_windows_can_reach_sets_its_creation_flags():
    package = Path(activecli.__file__).parent
    starts = {"Popen", "subprocess.Popen", "subprocess.run", "subprocess.call", "subprocess.check_output", "os.system"}
    bare = set()
    for path in package.rglob("*.py"):
        if "_places" in (*path.relative_to(package).parts, path.stem):  # Windows is refused any place.
            continue
        if "_conformance" in path.parts:  # Tests, which run from a console.
            continue
        text = path.read_text(encoding="utf-8")
        if ("subprocess" in text or "os.system" in text) and 'assert sys.platform != "win32"' not in text:
            calls = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call))
            for call in calls:
                if ast.unparse(call.func) in starts and "creationflags" not in [word.arg for word in call.keywords]:
                    bare.add(path.relative_to(package).as_posix())
    # These run inside a CLI, and so share a console that has no window.
    assert bare == {"testing/_standin/tools.py", "_host/bridge_relay.py"}
