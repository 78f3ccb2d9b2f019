"""A place's machine does what the local one does."""

import os
import select
import sys
from collections import deque
from contextlib import nullcontext
from functools import partial

import pytest

from activecli import Claude, Command, PlaceError
from activecli._files import DISK
from activecli._places import link
from activecli._places.far import mux
from activecli._places.sites import machine_for
from activecli.adapter import Launch, PrivateFile
from tests.support.hosts import WINDOWS
from tests.support.nearby import Nearby
from tests.support.refusals import Refusal, no_descriptors
from tests.support.twins import Tools

__test__ = not WINDOWS

ODD = os.fsdecode(b"caf\xe9 \xff\n")


@pytest.fixture
def machine(project):
    made = machine_for(Nearby(), Claude(), str(project))
    yield made
    made.close()


def outcome(call):
    try:
        return call()
    except (OSError, ValueError) as error:
        return type(error), getattr(error, "errno", None)


def serve(child, until):
    while not until():
        watches = child.watches()
        ready = select.select(*([fd for fd, out, _ in watches if out == side] for side in (False, True)), [], 0.01)
        for fd, out, call in watches:
            if fd in ready[out]:
                call()


def python(machine, code, on_stdout):
    return machine.child(Claude([sys.executable, "-ISc", code]), on_stdout, bool)


@pytest.mark.parametrize("glance", [False, True])
def test_files_are_as_they_are_locally(machine, project, glance):
    (project / ODD / ".git").mkdir(parents=True)
    (project / ODD / ODD).write_bytes(bytes(range(256)) * 1000)
    (project / "empty").touch(0o755)
    for name, target in ("link", ODD), ("loop", "loop"), ("dangling", "gone"):
        (project / name).symlink_to(target)
    os.mkfifo(project / "pipe")
    names = ".", ODD, f"{ODD}/{ODD}", "empty", "empty/x", "link", "loop", "dangling", "pipe", "gone", "a\0b", "x" * 300
    calls = {
        "read": lambda files, path: files.read(path),
        "short": lambda files, path: files.read(path, 10),
        "cut": lambda files, path: files.read(path, 10, cut=True),
        "stat": lambda files, path: (found := files.stat(path)) and (found[:7], found.st_mtime, found.st_mtime_ns),
        "kinds": lambda files, path: (files.islink(path), files.isdir(path), files.is_program(path)),
        "realpath": lambda files, path: files.realpath(path),
        "entries": lambda files, path: files.entries(path),
        "strict": lambda files, path: files.entries(path, strict=True),
        "walk": lambda files, path: list(files.walk(path, ".git")),
        "glob": lambda files, path: sorted(files.glob(path, "*/*", 10)),
    }
    names += "link/.git", "dangling/x", "gone/../empty", "empty/", "link/"

    def outcomes(files):
        return {(key, n): outcome(partial(call, files, f"{project}/{n}")) for key, call in calls.items() for n in names}

    with machine.at_a_glance(str(project)) if glance else nullcontext():
        here, there = outcomes(DISK), outcomes(machine)
    assert there == here


def test_a_large_tree_is_walked_in_few_calls(machine, project, monkeypatch):
    for number in range(1200):
        (project / str(number % 7) / str(number)).mkdir(parents=True)
    calls, call = [], machine._call
    monkeypatch.setattr(machine, "_call", lambda *args, **options: calls.append(1) or call(*args, **options))
    assert (list(machine.walk(project)), len(calls)) == (list(DISK.walk(project)), 2)


def test_the_round_trips_of_a_start_do_not_grow_with_the_depth_of_the_project(fake, project, monkeypatch):
    (deep := project / "a/b/c/d/e/f/g/h").mkdir(parents=True)
    calls, call = [], link.Link.call
    monkeypatch.setattr(link.Link, "call", lambda *args, **options: calls.append(args[2]) or call(*args, **options))
    with Command.open(fake.provider(), working_dir=deep, place=Nearby()) as command:
        command.start()
    assert len(calls) < 30, calls


def test_a_later_glance_asks_all_at_once_and_gets_fresh_answers(machine, project, monkeypatch):
    calls, call = [], link.Link.call
    monkeypatch.setattr(link.Link, "call", lambda *args, **options: calls.append(args[2]) or call(*args, **options))

    def look():
        calls.clear()
        with machine.at_a_glance(str(project)):
            return [machine.exists(project / name) for name in "abc"], len(calls)

    assert look() == ([False, False, False], 3)
    (project / "c").touch()
    assert look() == ([False, False, True], 1)


def test_private_files_arrive_even_if_empty_and_other_text_is_left_alone(machine, project):
    (folder := project / ODD).mkdir()
    (script := project / "script.js").write_text("shipped")
    code = "import os, sys; *paths, word = sys.argv[1:]\n"
    code += "print(ascii([os.getcwd(), word, *(open(path).read() for path in paths)]))"
    files = PrivateFile(name="a", content=b""), PrivateFile(name="b", content=b"text"), machine.shipped(str(script))
    word, output = f"/.activecli-private {ODD}", []
    child = python(machine, code, output.append)
    try:
        child.spawn(Launch([*files, word]), {"PYTHONUTF8": "1"}, str(folder))
        serve(child, lambda: child.exited)
        child.drain()
    finally:
        child.close()
    assert b"".join(output).decode() == ascii([str(folder), word, "", "text", "shipped"]) + "\n"


def test_100_mb_pass_each_way_with_readers_that_stall(machine, project):
    code = (
        "import os, shutil, sys, time\nwhile not os.path.exists('go'): time.sleep(0.01)\n"
        "shutil.copyfileobj(sys.stdin.buffer, sys.stdout.buffer); sys.stdout.flush(); os._exit(3)"
    )
    data, output = os.urandom(1 << 20) * 100, bytearray()
    child = python(machine, code, output.extend)
    try:
        child.spawn(Launch([]), {}, str(project))
        channels = child.link._open[1].channels
        child.write(data)
        child.finish_stdin()
        serve(child, lambda: not channels[mux.STDIN].credit)
        assert machine.isdir(project)
        (project / "go").touch()
        while len(channels[mux.STDOUT].unwritten) < mux.WINDOW // 2:  # Only stdin is served.
            for descriptor, out, write in child.watches():
                if out and select.select([], [descriptor], [], 0.01)[1]:
                    write()
        assert machine.isdir(project)
        serve(child, lambda: child.exited)
        child.drain()
    finally:
        child.close()
    assert (output == data, child.exit_code, child.failure) == (True, 3, None)


def test_output_that_a_lost_link_cut_short_is_a_failure(machine, project):
    child = python(machine, "print('x' * 500_000)", bool)
    try:
        child.spawn(Launch([]), {}, str(project))
        Tools.until(lambda: child.link.exit_code == 0)
        os.kill(child.pid, 15)
        Tools.until(lambda: child.exited)
    finally:
        child.close()
    assert (type(child.failure), child.exit_code) == (PlaceError, 255)


def test_a_spare_link_is_shared_ends_when_idle_and_goes_to_the_next_cli(machine, project, monkeypatch):
    monkeypatch.setattr(link, "_SPARE_LIFE", 60)
    links = deque()
    monkeypatch.setattr(machine.site, "ended", links.append)
    assert Tools.gather(*[partial(machine.isdir, project)] * 8) == [True] * 8
    child = python(machine, "input()", bool)
    child.spawn(Launch([]), {}, str(project))
    assert machine.isdir(project)
    child.close()
    assert len(links) == 1
    monkeypatch.setattr(link, "_SPARE_LIFE", 0.3)
    assert machine.isdir(project)
    Tools.until(lambda: len(links) == 2)


def test_a_child_that_is_killed_as_it_starts_leaves_nothing(machine, project):
    child = python(machine, "input()", bool)

    def kill():
        Tools.until(lambda: child.link)
        child.close()

    assert Tools.gather(partial(child.spawn, Launch([]), {}, str(project)), kill) == [None, None]
    assert child.link.over.is_set()


@pytest.mark.parametrize("short", ["descriptors", "threads"])
def test_a_shortage_here_is_not_taken_for_an_empty_folder(machine, project, monkeypatch, short):
    (project / "file").touch()
    refusal = Refusal("thread", monkeypatch)
    if short == "threads":
        refusal.begin()
        with pytest.raises(OSError, match="Cannot start a thread"):
            machine.entries(project)
        refusal.end()
    else:
        with no_descriptors("zero"), pytest.raises(OSError, match="out of file descriptors"):
            machine.entries(project)
    assert machine.entries(project) == {"file": "file"}
