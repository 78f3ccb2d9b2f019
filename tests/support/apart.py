"""A place with a disk of its own: a mount namespace in which some folders hold other files than they do here."""

import shutil

import pytest

from tests.support.nearby import Nearby


class Apart:
    def __init__(self, root):
        self._root, self._folders = root, {}

    def hide(self, folder, *, copied=False):
        """Give the place its own `folder`, and return where this machine has that."""
        other = self._folders[folder] = self._root / str(len(self._folders))
        shutil.copytree(folder, other, symlinks=True) if copied else other.mkdir(parents=True)
        return other

    @property
    def place(self):
        binds = [str(word) for folder, other in self._folders.items() for word in ("--bind", other, folder)]
        return Nearby([shutil.which("bwrap"), "--dev-bind", "/", "/", *binds])


@pytest.fixture
def apart(tmp_path):
    if not shutil.which("bwrap"):
        pytest.skip("A place with its own disk needs bubblewrap.")
    return Apart(tmp_path / "apart")
