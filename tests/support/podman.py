"""Real podman, with storage of the test run's own and an image that is made without a registry.

The image is a skeleton, and a container gets this machine's `/usr` and the project's CLIs through `read=`.
Tests that use it run only with `--podman` or `--place container`, as `nox -s container` passes them.
"""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

import activecli
from activecli import Container
from tests.support.clis import _INSTALLS

IMAGE = "localhost/activecli-skeleton"
_STORAGE = (
    '[storage]\ndriver = "vfs"\ngraphroot = "{0}/images"\nrootless_storage_path = "{0}/images"\nrunroot = "{0}/run"\n'
)
# crun refuses hybrid cgroups, and podman's usual limits are more than a CI job may set.
_SETTINGS = """\
[containers]
default_ulimits = []
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
tmp_dir = "{0}/tmp"
[network]
network_config_dir = "{0}/networks"
"""


def pytest_addoption(parser):
    parser.addoption("--podman", action="store_true", help="also run the tests that need podman")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("podman"):
        left_out = [item for item in items if "podman" in getattr(item, "fixturenames", ())]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]


class Podman:
    def __init__(self, folder):
        (folder / "storage.conf").write_text(_STORAGE.format(folder))
        (folder / "containers.conf").write_text(_SETTINGS.format(folder))
        self.folder = folder
        self.variables = {
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "XDG_RUNTIME_DIR": str(folder),
        }

    def __call__(self, *args, stdin=b""):
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), **self.variables}
        done = subprocess.run(["podman", *args], input=stdin, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    def containers(self):
        return self("ps", "--all", "--quiet").split()


def skeleton():
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name in "usr", "etc", "tmp", "bin", "sbin", "lib", "lib64":
            entry = tarfile.TarInfo(name)
            is_folder = name in ("usr", "etc", "tmp")
            entry.type, entry.linkname = (tarfile.DIRTYPE, "") if is_folder else (tarfile.SYMTYPE, f"usr/{name}")
            entry.mode = 0o755
            archive.addfile(entry)
        entry, accounts = tarfile.TarInfo("etc/passwd"), b"root:x:0:0::/root:/bin/bash\n"
        entry.size = len(accounts)
        archive.addfile(entry, io.BytesIO(accounts))
    return packed.getvalue()


@pytest.fixture(scope="session")
def _podman():
    if not (shutil.which("podman") and shutil.which("runc")):
        pytest.skip("A container needs podman and runc.")
    with tempfile.TemporaryDirectory() as folder:  # podman takes no long path for its sockets.
        podman = Podman(Path(folder))
        podman("import", "--change", "ENV OF_THE_IMAGE=1", "-", IMAGE, stdin=skeleton())
        yield podman
        podman("rm", "--all", "--force", "--time=0")
        podman("rmi", "--all", "--force")
        if os.geteuid():
            podman("unshare", "chown", "-R", "0:0", f"{folder}/images")
            podman("system", "migrate")  # It ends the process that keeps a rootless podman's namespace.


@pytest.fixture
def podman(_podman, monkeypatch):
    for name in "CONTAINER_HOST", "DOCKER_HOST":
        monkeypatch.delenv(name, raising=False)
    for name, value in _podman.variables.items():
        monkeypatch.setenv(name, value)
    return _podman


@pytest.fixture
def container_place(podman):
    """It can read the CLIs, and the MCP servers that tests start."""
    servers = sys.prefix, sys.base_prefix, Path(__file__).parent, Path(activecli.__file__).parent / "testing"
    wanted = "/usr", "/etc/alternatives", _INSTALLS, *servers
    return Container(IMAGE, engine="podman", read=filter(os.path.exists, wanted), python="/usr/bin/python3")
