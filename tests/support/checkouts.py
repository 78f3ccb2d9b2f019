"""Folders and git checkouts for the tests of snapshots and worktrees."""

import os
import shutil
import stat
import subprocess
from pathlib import Path

from hypothesis import strategies as st

AUTHOR = {f"GIT_{who}_{what}": "test@example.invalid" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}

NAMES = st.sampled_from(["a", "a/b", "a/b.java", "c.txt", "d/e f.txt", 'q"\\\n', "né", "caf\udce9", ":x", "-r", "*"])
CONTENTS = st.lists(
    st.sampled_from([b"one\n", b"two\r\n", b"caf\xe9\n", b"\0\1", b"end", b" \n", b"diff --git a/x b/x\n", b"$Id$\n"]),
    max_size=4,
).map(b"".join)
FILES = st.tuples(st.sampled_from(["file", "file", "program"]), CONTENTS)
LINKS = st.tuples(st.just("link"), st.sampled_from([b"c.txt", b"nowhere", b"caf\xe9"]))
EDITS = st.lists(st.tuples(NAMES, st.one_of(FILES, FILES, LINKS, st.none())), min_size=2, max_size=8)
"""Names, each with what to put there, or `None` to delete it."""


def shell(folder, command, **options):
    env = {**os.environ, **AUTHOR}
    done = subprocess.run(["sh", "-ec", command], cwd=folder, env=env, capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def edit(folder, edits):
    for name, what in edits:
        path = folder / name
        if path.parent.is_symlink() or path.parent.is_file():
            path.parent.unlink()
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        if what is not None:
            path.parent.mkdir(exist_ok=True)
            if what[0] == "link":
                path.symlink_to(os.fsdecode(what[1]))
            else:
                path.write_bytes(what[1])
                path.chmod(0o755 if what[0] == "program" else 0o644)


def contents(folder):
    """The kind and the bytes of all that is in a folder, less git's own files."""
    found = {}
    for path in Path(folder).rglob("*"):
        name, mode = path.relative_to(folder), path.lstat().st_mode
        if ".git" not in name.parts and stat.S_ISLNK(mode):
            found[str(name)] = "link", os.fsencode(os.readlink(path))
        elif ".git" not in name.parts and stat.S_ISREG(mode):
            found[str(name)] = "program" if mode & stat.S_IXUSR else "file", path.read_bytes()
    return found
