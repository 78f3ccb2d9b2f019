"""Under root on Linux, each process that runs tests has a /tmp of its own, kept in `tmp` in its base folder.

While a command runs, Codex's sandbox has an empty /tmp/.git. Every CLI that another worker starts in that moment would
take /tmp for the repository of its project. Another Codex would lose its mount point when the first removes it.
"""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import ROOT

_TMP = Path("/tmp")
_CLONE_NEWNS, _MS_BIND, _MS_REC, _MS_SLAVE, _MNT_DETACH = 0x20000, 0x1000, 0x4000, 0x80000, 2


def _call(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def _mount(source, target, flags):
    _call("mount", os.fsencode(source), os.fsencode(target), None, ctypes.c_ulong(flags), None)


def _needed():
    """The folders at the top of /tmp that hold the checkout, a program, or what a variable names."""
    named = (part for value in os.environ.values() for part in value.split(os.pathsep) if part.startswith("/"))
    paths = [Path(path) for path in (ROOT, sys.prefix, sys.base_prefix, *sys.path, *named)]
    paths += [Path(os.path.realpath(path)) for path in (*paths, ROOT / ".clis")]
    return {top for path in paths if _TMP in path.parents and (top := Path(*path.parts[:3])).is_dir()}


def _leave_the_machines_mounts():
    try:
        _call("unshare", _CLONE_NEWNS)
        _mount("none", "/", _MS_REC | _MS_SLAVE)
    except OSError:
        return False
    return True


@pytest.fixture(scope="session", autouse=True)
def has_own_tmp(pytestconfig, tmp_path_factory):
    # Podman's containers have to be in the same mount namespace for every worker.
    uses_podman = pytestconfig.getoption("podman") or pytestconfig.getoption("place") == "container"
    if sys.platform != "linux" or os.geteuid() != 0 or uses_podman or not _leave_the_machines_mounts():
        yield False
        return
    base = tmp_path_factory.getbasetemp()
    (own := base / "tmp").mkdir()
    own.chmod(0o1777)
    kept = {top: os.open(top, os.O_PATH) for top in _needed()}
    _mount(own, _TMP, _MS_BIND)
    try:
        for top, descriptor in kept.items():
            top.mkdir()
            _mount(f"/proc/self/fd/{descriptor}", top, _MS_BIND | _MS_REC)
            os.close(descriptor)
        base.mkdir(0o700, parents=True, exist_ok=True)
        yield True
    finally:
        _call("umount2", os.fsencode(_TMP), _MNT_DETACH)


@pytest.fixture(autouse=True)
def _no_mount_points_are_left(has_own_tmp):
    """A test that kills Codex behind the library's back can leave them."""
    for name in (".git", ".codex", ".agents", ".aws") if has_own_tmp else ():
        with suppress(OSError):
            os.rmdir(_TMP / name)
