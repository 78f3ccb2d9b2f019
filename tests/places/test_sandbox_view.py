"""What a sandbox can read and write, and what it refuses to be given."""

import os
import pickle
import shlex
import shutil
import socket
import sys
from pathlib import Path

import pytest

from activecli import Claude, Command, PlaceError, Sandbox, UnsupportedError


def test_it_writes_only_the_project_and_reads_nothing_private(anyones_box):
    box = anyones_box
    box.outside("mkdir ../.ssh ../other; echo key > ../.ssh/id; echo work > ../other/file")
    script = "cat ../.ssh/id ../other/file; echo 1 > made; echo 1 > ../.bashrc; echo 1 > ../../beside"

    assert box.inside(script) == ""
    assert [path.name for path in box.project.iterdir()] == ["made"]
    assert not (box.home / ".bashrc").exists()
    assert not (box.top / "beside").exists()
    assert box.outside(script).split() == ["key", "work"]
    assert (box.home / ".bashrc").exists()


def test_it_has_no_capability_no_descriptor_and_no_socket_of_the_host(anyones_box):
    box = anyones_box
    connect = f"python3 -c \"import socket; socket.socket(1).connect('{box.top}/socket'); print('reached')\" 2>&-"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(box.top / "socket"))
        server.listen()
        assert box.outside(connect) == "reached"
        assert box.inside(connect) == ""
    assert set(box.inside("grep ^Cap /proc/self/status | cut -f2").split()) == {"0" * 16}
    assert box.inside("ls /proc/1/fd; true").split() == ["0", "1", "2"]
    assert box.inside("find /usr /etc -maxdepth 0 -writable; find /proc/[a-z]* -type f -writable ! -perm -o=w") == ""


def test_roots_own_files_are_hidden(box):
    script = "id -un; find /etc -type f ! -perm -o=r -readable | head -1; test -r /etc/passwd && echo fine"
    user, *rest = box.inside(script).split()

    assert rest == ["fine"]
    if os.geteuid() == 0:
        assert user == "agent"
        assert box.outside(script).split()[1].startswith("/etc/")


def test_read_and_write_widen_it(anyones_box):
    box = anyones_box
    box.outside(
        "mkdir ../data ../out ../real; echo a > ../data/a; echo b > ../b; echo c > ../real/c; ln -s real ../link"
    )
    place = Sandbox(read=["~/data", "../b", box.home / "link"], write="~/out")

    assert box.inside("cat ~/data/a ~/b ~/link/c; touch ~/data/new ~/out/new", place).split() == ["a", "b", "c"]
    assert (box.home / "out" / "new").exists()
    assert not (box.home / "data" / "new").exists()


@pytest.mark.parametrize(
    ("place", "folder", "words"),
    [
        (Sandbox(read="~"), "project", "holds your home folder"),
        (Sandbox(write="/"), "project", "holds your home folder"),
        (Sandbox(), "", "holds your home folder"),
        (Sandbox(), "..", "holds your home folder"),
        (Sandbox(read="~/missing"), "project", "does not exist"),
        (Sandbox(write="missing"), "project", "does not exist"),
        (Sandbox(write="~/.claude"), "project", "trusted outside"),
        (Sandbox(write="~/.local"), "project", "trusted outside"),
    ],
)
def test_what_would_undo_it_is_refused(box, place, folder, words):
    box.outside("mkdir ../.claude ../.local")
    with pytest.raises(PlaceError, match=words):
        box.inside("true", place, folder=box.home / folder)


def test_a_sandbox_is_a_checked_value():
    place = Sandbox(read=Path("a"), write="b", network="index.example.com")

    assert pickle.loads(pickle.dumps(place)) == place == Sandbox(read=["a"], write=["b"], network=["index.example.com"])
    assert place.replace(read=()).write == ("b",)
    for wrong in {"read": [""]}, {"write": "a\0"}, {"network": ["https://index.example.com"]}, {"network": "a b"}:
        with pytest.raises(ValueError, match=next(iter(wrong))):
            Sandbox(**wrong)
    with pytest.raises(TypeError, match="read"):
        Sandbox(read=[1])


def test_toolchains_on_path_come_without_their_credentials(box):
    programs = ".cargo/bin/rustup", ".nvm/versions/node/v1/bin/node", ".pyenv/shims/pip", ".local/share/pipx/x/bin/x"
    shown = ".rustup/toolchains/t", ".nvm/versions/node/v1/lib/l", ".pyenv/versions/v", *programs, ".local/bin/x"
    hidden = ".cargo/credentials.toml", ".nvm/versions/node/v1/etc/npmrc", ".local/share/keyrings/k", "k", "bin/.netrc"
    for name in (*shown[:-1], *hidden):
        (box.home / name).parent.mkdir(parents=True, exist_ok=True)
        (box.home / name).write_text(name + "\n")
    box.outside("mkdir .local/bin; ln -s ../share/pipx/x/bin/x .local/bin/x", box.home)
    path = *map(os.path.dirname, programs[:3]), ".local/bin", "bin", "", ".."
    box.environ["PATH"] += "".join(f":{box.home}/{one}" for one in path)
    script = f"cd; for name in {' '.join(shown + hidden)}; do cat $name > /dev/null && echo $name; done"

    assert box.inside(script).split() == list(shown)
    assert box.outside(script).split() == [*shown, *hidden]
    box.inside("echo changed > ~/.cargo/bin/rustup")
    assert "changed" not in (box.home / programs[0]).read_text()


@pytest.mark.parametrize("where", ["project/.venv", "venv"])
def test_a_virtual_environment_has_its_base_python(box, where):
    box.outside(f"{sys._base_executable} -m venv --without-pip {where}", box.home)
    box.environ["PATH"] = f"{box.home}/{where}/bin:{box.environ['PATH']}"

    assert box.inside("python -c 'import json, sys; print(sys.prefix)'") == str(box.home / where)


@pytest.mark.parametrize(
    "attempt",
    [
        "mkdir .venv; ln -s ~/secret/bin .venv/bin",
        "ln -s ~/secret .venv",
        "mkdir -p .venv/bin; ln -s ~/secret/bin/python3 .venv/bin/python3",
        'mkdir -p .venv/bin; echo "home = $HOME/secret/bin" > .venv/pyvenv.cfg',
        "mkdir -p .venv/bin; printf '#!/bin/sh\\ntouch %s/escaped' ~ > .venv/bin/bwrap; chmod +x .venv/bin/bwrap",
    ],
)
def test_one_run_cannot_widen_the_next_through_path(box, attempt):
    box.outside("mkdir -p ../secret/bin; echo secret > ../secret/bin/python3; chmod +x ../secret/bin/python3")
    box.environ["PATH"] = f"{box.project}/.venv/bin:{box.environ['PATH']}"
    box.inside(attempt)

    assert box.inside("cat ~/secret/bin/python3; ls .venv > /dev/null 2>&1; echo ran") == "ran"
    assert not (box.home / "escaped").exists()


def test_a_virtual_environment_of_the_agents_does_not_bring_in_anothers_packages(box):
    library = "~/other/lib/python3.11"
    box.outside(f"mkdir -p ~/other/bin {library}/site-packages; cd {library}; echo a > os.py; echo b > site-packages/b")
    box.outside("touch ~/other/bin/python3")
    box.environ["PATH"] += f":{box.project}/.venv/bin"
    box.inside('mkdir -p .venv/bin; echo "home = $HOME/other/bin" > .venv/pyvenv.cfg')
    script = f"cat {library}/os.py {library}/site-packages/b"

    assert box.inside(script) == "a"
    assert box.inside(script, Sandbox(read=f"{library}/site-packages")).split() == ["a", "b"]
    box.environ["PATH"] += f":{box.home}/other/bin"
    assert box.inside(script).split() == ["a", "b"]


def test_one_run_cannot_redirect_a_path_that_the_next_is_given(box):
    box.outside("mkdir -p a/data ../secret; ln -s project/a/data ../shortcut")
    box.inside("mv a b; mkdir a; ln -s ~/secret a/data", Sandbox(read="a/data"))

    for arguments in {"place": Sandbox(read="a/data")}, {"place": Sandbox(write="~/shortcut")}:
        with pytest.raises(PlaceError, match="could have made"):
            box.inside("true", **arguments)
    with pytest.raises(PlaceError, match="could have made"):
        box.inside("true", folder=box.project / "a" / "data")


def test_a_git_file_brings_in_only_a_store_that_names_it(box):
    box.outside("git init -q ../other; echo gitdir: ~/other/.git > .git")

    assert box.inside("cat ~/other/.git/HEAD") == ""
    assert "read=" in box.notices[0]


def test_a_missing_bwrap_is_named(box, monkeypatch):
    from activecli._files import LocalFiles

    monkeypatch.setattr(LocalFiles, "can_execute", lambda self, path: not os.fspath(path).endswith("/bwrap"))
    with pytest.raises(PlaceError, match="apt install bubblewrap"):
        box.inside("true")


def test_forbidden_user_namespaces_are_named(box):
    forbidding = [shutil.which("bwrap"), "--dev-bind", "/", "/", "--unshare-user", "--disable-userns", "--uid", "1000"]
    with box.start("touch ran", prefix=forbidding) as process:
        errors = process.stderr.read()

    assert "forbids the user namespaces" in str(box.site().explain(process.returncode, errors))
    assert not list(box.project.iterdir())


def test_another_system_is_refused(project, monkeypatch):
    with Command.open(Claude("/bin/false"), working_dir=project, place=Sandbox()) as command:
        monkeypatch.setattr("activecli._places.sandbox.host.sys", type("sys", (), {"platform": "darwin"}))
        with pytest.raises(UnsupportedError, match=r"needs Linux.*Ssh"):
            command.ask("Hello")


def test_the_machines_devices_keep_their_mode(box):
    """A node of the test's own stands in for one. A plain user owns none."""
    script = "chmod 600 /dev/zero; head -c1 /dev/zero | wc -c; stat -c %a /dev/zero"
    if os.geteuid():
        assert box.inside(script).split() == ["1", "666"]
        return
    own = "mount -t tmpfs none /mnt && mknod -m666 /mnt/zero c 1 5 && mount --bind /mnt/zero /dev/zero"
    prefix = "/usr/bin/unshare", "-m", "sh", "-c", f'{own} && exec "$@"', "sh"

    assert box.inside(script, prefix=prefix).split() == ["1", "666"]
    assert box.outside(shlex.join([*prefix, "sh", "-c", script])).split() == ["1", "600"]
