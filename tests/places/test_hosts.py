"""Nothing is left in a place, however its host ends."""

import ast
import glob
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import activecli
from activecli import Command, PlaceError
from tests.support.fakes import do
from tests.support.hosts import WINDOWS, guardians, host, working_in
from tests.support.leaks import is_running
from tests.support.nearby import Nearby, NearbySite, stalling
from tests.support.twins import Tools

__test__ = not WINDOWS

_OPEN = f"""
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from tests.support.nearby import Nearby, NearbySite
NearbySite.ended = lambda self, notice: print("ended", flush=True)
options = dict(working_dir="project", place=Nearby(lease=%r), instructions="Be brief.")
"""
_PYENV = os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv")
_BUSY = "command = Command.open(provider, **options); turn = command.send('go'); input()\n"


@pytest.fixture
def busy(fake, project):
    fake.turn(do.grandchild(), do.daemon(clear_env=True), do.mark(), do.hang())
    return lambda body, lease=None: host(fake.provider(), _OPEN % lease + body, project.parent)


def private_folders():
    return glob.glob(os.path.expanduser("~/activecli-*"))


def descendants(process):
    return [child.pid for child in psutil.Process(process.pid).children(recursive=True)]


@pytest.mark.parametrize("guardian", ["lives", "dies"])
def test_a_killed_host_leaves_nothing(busy, fake, project, guardian):
    with busy(_BUSY) as process:
        Tools.until(fake.reached)
        pids = descendants(process)
        assert len(private_folders()) == 1
        if guardian == "dies":
            guardians(process.pid)[0].kill()
        process.kill()
        Tools.until(lambda: not any(map(is_running, pids)))
    assert (working_in(project), private_folders()) == ({}, [])


@pytest.mark.parametrize(
    "body",
    [
        _BUSY,
        _BUSY + "from activecli.host import stop_all; stop_all(); os._exit(0)",
        _BUSY + "del command, turn; import gc; gc.collect(); input(); os._exit(0)",
        "import asyncio; loop = asyncio.new_event_loop(); command = AsyncCommand.open(provider, **options)\n"
        "turn = loop.run_until_complete(command.send('go')); input(); loop.close()\n"
        "asyncio.run(command.aclose()); os._exit(0)",
    ],
    ids=["exit", "stop_all", "dropped", "dead loop"],
)
def test_a_host_that_lets_go_leaves_the_place_in_order(busy, fake, project, body):
    with busy(body) as process:
        Tools.until(fake.reached)
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "ended\n"
        assert (working_in(project), private_folders()) == ({}, [])
        assert (*process.communicate("\n"), process.returncode) == ("", "", 0)


def test_a_spare_link_is_ended_in_order_at_exit(busy):
    with busy("command = Command.open(provider, **options); command._state.machine(provider).exists('/')") as process:
        assert process.communicate() == ("ended\n", "")


def test_ctrl_c_in_the_handshake_leaves_nothing(fake, project, tmp_path):
    place, stalled = stalling("handshake", tmp_path)
    body = f"options['place'] = Nearby({place.prefix!r}); Command.open(provider, **options).ask('go')"
    with host(fake.provider(), _OPEN % None + body, tmp_path) as process:
        Tools.until(stalled)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate()[1]
    assert not is_running(stalled())


def test_a_forked_process_neither_ends_the_link_nor_holds_it_open(fake, project):
    body = """
import warnings; warnings.simplefilter("ignore")
before = len(os.listdir("/dev/fd"))
command = Command.open(provider, **options); command.ask("first")
if not (pid := os.fork()):
    import psutil
    from activecli._host import child
    pipes = lambda: sum("pipe" in os.path.realpath(f"/dev/fd/{n}") for n in range(3, 99))
    print(pipes(), command._state.machine(provider).exists("/"), flush=True)
    sys.exit()
os.waitpid(pid, 0)
print(command.ask("second").text, flush=True)
"""
    with host(fake.provider(), _OPEN % None + body, project.parent) as process:
        output, errors = process.communicate()
    assert (output.splitlines()[1:], errors, len(fake.pids)) == (["ended", "echo: second", "ended"], "", 1)
    assert int(output.split()[0]) <= 2  # The driver's own waker.


@pytest.mark.thorough
def test_a_host_that_sleeps_past_the_lease_loses_its_agent_and_is_told_why(busy, fake, project):
    body = _BUSY + "try: turn.result()\nexcept Exception as error: print(type(error).__name__, error.stderr)"
    with busy(body, lease=2) as process:
        Tools.until(fake.reached)
        process.send_signal(signal.SIGSTOP)
        Tools.until(lambda: not working_in(project))
        process.send_signal(signal.SIGCONT)
        assert (
            "PlaceError activecli: the agent was ended, as nothing came from its host" in process.communicate("\n")[0]
        )


def test_a_program_that_uses_no_place_imports_none_of_it(fake, project):
    body = "Command.open(provider).ask('go'); print([name for name in sys.modules if 'places' in name[:17]])"
    with host(fake.provider(), body, project) as process:
        assert process.communicate() == ("[]\n", "")


def test_the_far_code_has_the_syntax_of_python_3_9_and_needs_only_the_standard_library():
    package, sent = Path(activecli.__file__).parent, ("activecli._places.far", "activecli._drafts")
    for path in package / "_drafts.py", *package.glob("_places/far/*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))))
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        assert all(name.split(".")[0] in sys.stdlib_module_names or name.startswith(sent) for name in names)


def old_python(version):
    """The path of such a Python, if this machine has one."""
    found = glob.glob(f"{_PYENV}/versions/{version}.*/bin/python")
    for path in filter(None, [*found, shutil.which(f"python{version}")]):
        if subprocess.run([path, "-V"], capture_output=True).returncode == 0:
            return path
    return pytest.skip(f"There is no Python {version}.")


@pytest.mark.thorough
@pytest.mark.parametrize("version", ["3.8", "3.9"])
def test_a_place_needs_python_3_9(fake, project, monkeypatch, version):
    python = old_python(version)
    monkeypatch.setattr(NearbySite, "command", lambda self, args: ([python, *args], {}))
    fake.turn(do.tool(), do.daemon(), do.mark(), do.hang())
    with Command.open(fake.provider(), working_dir=project, place=Nearby(), instructions="Be brief.") as command:
        if version == "3.8":
            with pytest.raises(PlaceError, match=r"needs Python 3\.9"):
                command.ask("go")
            return
        turn = command.send("go")
        Tools.until(fake.reached)
        turn.interrupt()
        assert (turn.result().status, is_running(fake.daemons[0])) == ("interrupted", False)
        machine = command._state.machine(command.provider)
        assert (list(machine.walk(project)), machine.glob(project.parent, "pro*", 5)) == (
            [(str(project), [])],
            ["project"],
        )
        assert machine.free_port()
