"""What git makes of a diff."""

import os
import subprocess
import tempfile
from pathlib import Path


def applied(diff, files):
    """The texts by name after `git apply` in a folder that held `files`. A text of `None` is a missing file."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for path, text in files.items():
            if text is not None:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(text.encode())
        env = {"PATH": os.environ["PATH"], "HOME": name, "GIT_CEILING_DIRECTORIES": str(folder.parent)}
        done = subprocess.run(["git", "apply", "-"], input=diff.encode(), cwd=folder, env=env, capture_output=True)
        assert done.returncode == 0, (done.stderr, diff)
        found = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes().decode() for path in found}
