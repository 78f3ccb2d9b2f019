"""Providers learn of the disk only from `setup.machine`, and its one reader is safe on a stranger's files."""

import ast
import os
import sys
from pathlib import Path

import pytest

from activecli import _providers
from activecli._files import DISK
from activecli.adapter import Files, Launch, RefusedFile, Setup
from activecli.toolkit import toolkit_of

posix = pytest.mark.skipif(sys.platform == "win32", reason="It needs POSIX paths, links or pipes.")

SOURCE = Path(_providers.__file__).parent
# Public tools for the files of the machine on which the program itself runs.
EXEMPT = "claude/home/", "claude/mcp_config.py"
MODULES = {"fileinput", "glob", "io", "mmap", "pwd", "shutil", "socket", "sqlite3", "subprocess", "tempfile"}
NO_DISK_IN_OS = {
    *("PathLike", "curdir", "defpath", "environ", "fsdecode", "fspath", "name", "path", "pathsep", "urandom"),
    *("devnull", "fsencode", "linesep", "sep"),
    *("abspath", "basename", "dirname", "isabs", "join", "normcase", "normpath", "relpath", "samestat", "split"),
}
PATH_METHODS = {
    *("absolute", "cwd", "exists", "expanduser", "glob", "home", "is_dir", "is_file", "is_symlink", "iterdir", "lstat"),
    *("mkdir", "open", "read_bytes", "read_text", "readlink", "resolve", "rglob", "samefile", "stat", "touch"),
    *("unlink", "walk", "write_bytes", "write_text"),
}


def touches_disk(node):
    match node:
        case ast.Import(names=names):
            return any(one.name in MODULES for one in names)
        case ast.ImportFrom(module="os" | "os.path", names=names):
            return any(one.name not in NO_DISK_IN_OS for one in names)
        case ast.ImportFrom(names=[ast.alias(name="escape" | "StrPath")]):
            return False
        case ast.ImportFrom(module=module):
            return module in MODULES or module.startswith(("activecli._host", "activecli._files"))
        case ast.Name(id="open"):
            return True
        case ast.Attribute(value=owner, attr=name) if ast.unparse(owner) in ("os", "os.path"):
            return name not in NO_DISK_IN_OS
        case ast.Call(func=ast.Attribute(value=owner, attr=name)):
            return name in PATH_METHODS and not ast.unparse(owner).endswith(("machine", "files"))
    return False


def test_no_provider_touches_the_disk_by_itself():
    paths = [path for path in SOURCE.rglob("*.py") if not path.relative_to(SOURCE).as_posix().startswith(EXEMPT)]
    nodes = [(path, node) for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]
    assert len(paths) > 50
    assert [f"{path}:{node.lineno}" for path, node in nodes if touches_disk(node)] == []


@pytest.mark.parametrize(
    "code", ["open(p)", "map(os.path.isdir, p)", "os.stat(p)", "p.read_text()", "import socket", "from os import walk"]
)
def test_the_check_knows_each_way_to_the_disk(code):
    assert any(map(touches_disk, ast.walk(ast.parse(code))))


class Elsewhere(Files):
    """A machine whose root is a folder here, so that its paths lead nowhere on this one."""

    def __init__(self, root):
        self.root = str(root)

    def _here(self, path):
        return self.root + os.fspath(path)

    def read(self, path, *limit, **how):
        return DISK.read(self._here(path), *limit, **how)

    def stat(self, path, **how):
        return DISK.stat(self._here(path), **how)

    def realpath(self, path):
        return DISK.realpath(self._here(path)).removeprefix(self.root) or "/"

    def can_execute(self, path):
        return DISK.can_execute(self._here(path))

    def entries(self, folder, **how):
        return DISK.entries(self._here(folder), **how)

    def walk(self, top, skip=""):
        return ((folder.removeprefix(self.root), names) for folder, names in DISK.walk(self._here(top), skip))

    def glob(self, folder, pattern, limit):
        return DISK.glob(self._here(folder), pattern, limit)

    def folder(self, name):
        return f"/far/{name}"

    def free_port(self):
        return 4321


@posix
@pytest.mark.parametrize(
    ("name", "file", "content", "word"),
    [
        ("claude", ".claude/settings.json", '{"hooks": {"Stop": [{}]}}', "agents"),
        ("codex", ".codex/hooks.json", '{"hooks": {}}', "mcp"),
        ("gemini", ".gemini/settings.json", '{"hooks": {"AfterTool": [{}]}}', "mcp"),
        ("opencode", "opencode.json", '{"plugin": ["theirs"]}', "mcp"),
    ],
)
def test_a_launch_judges_the_project_on_its_machine(tmp_path, name, file, content, word):
    path = tmp_path / "far/project" / file
    path.parent.mkdir(parents=True)
    path.write_text(content)
    (tmp_path / "far/link").symlink_to("project")
    provider, setup = _providers.resolve(name), Setup(working_dir="/far/link", machine=Elsewhere(tmp_path.resolve()))
    session = provider.launch(setup, {})
    subcommand = toolkit_of(provider).launch(provider, Launch([word]), setup, {})
    for launch in session, subcommand:
        assert [file in part.what for part in launch.left_out] == [True]
    assert ("4321" in session.args) == (name == "opencode")


@posix
def test_the_reader_refuses_what_could_keep_it_for_ever(tmp_path):
    (tmp_path / "file").write_bytes(b"12345")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "device").symlink_to("/dev/zero")
    assert DISK.read(tmp_path / "file", 5) == b"12345"
    assert DISK.read(tmp_path / "file", 4, cut=True) == b"1234"
    assert DISK.read(tmp_path / "missing") == DISK.read(tmp_path / "file/below") == b""
    for name, cut in ("file", False), ("pipe", True), ("device", True), (".", True):
        with pytest.raises(RefusedFile, match="is not a regular file of at most 4 bytes"):
            DISK.read(tmp_path / name, 4, cut=cut)
    assert DISK.entries(tmp_path) == {"file": "file", "pipe": "other", "device": "link"}
