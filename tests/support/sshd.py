"""A real `sshd` with throwaway keys, on the machine that `far_machine.py` makes. Nothing reads the real `~/.ssh`.

`far` has its own `/tmp`, and under root another user. `ssh_place`, for the conformance suite, shares this user's
number and files, as those tests look into the project. Neither can reach this machine's loopback but through the link.
"""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.clis import _INSTALLS

HOME = "/srv/home"
_OTHER_USER = 54321
_SHELLS = "bash", "dash", "zsh", "tcsh", "fish", "false"
_SERVER = """\
HostKey /srv/host_key
AuthorizedKeysFile /srv/key.pub
StrictModes no
UsePAM no
PermitRootLogin yes
PasswordAuthentication yes
X11Forwarding yes
AcceptEnv LANG LC_*
"""
_CLIENT = """\
Host box
  HostName 127.0.0.1
  Port {port}
Host *
  User far
  HostKeyAlias box
  IdentityFile {folder}/key
  IdentitiesOnly yes
  UserKnownHostsFile {folder}/known_hosts
  GlobalKnownHostsFile /dev/null
  UpdateHostKeys no
  KexAlgorithms curve25519-sha256
"""


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def new_key(path):
    """Makes a pair of keys, and returns the public one."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


class Far:
    """It is `box` in `config`. `folder` is its `/srv`, and `home` and `project` are this machine's paths to those."""

    def __init__(self, folder, port, *, shared):
        self.folder, self.port, self.home, self.config = folder, port, folder / "home", folder / "ssh_config"
        self.project = self.home / "project"
        self.process = None
        self.ids = (os.geteuid(), os.getegid()) if shared or os.geteuid() else (_OTHER_USER, _OTHER_USER)
        for name in "home/project", "tmp", "clis":
            (folder / name).mkdir(parents=True)
        folder.chmod(0o755)
        (folder / "tmp").chmod(0o1777)
        accounts = {"far": "bash", **{f"far-{shell}": shell for shell in _SHELLS}}
        lines = [f"{name}:*:{self.ids[0]}:{self.ids[1]}::{HOME}:/bin/{shell}\n" for name, shell in accounts.items()]
        (folder / "passwd").write_text("".join(lines) + "sshd:*:54320:65534::/run/sshd:/bin/false\n")
        (folder / "group").write_text(f"far:*:{self.ids[1]}:\n")  # A plain user cannot give a terminal to `tty`.
        new_key(folder / "key")
        (folder / "known_hosts").write_text(f"box {new_key(folder / 'host_key')}")
        (folder / "sshd_config").write_text(_SERVER)
        self.config.write_text(_CLIENT.format(port=port, folder=folder))
        self.hand_over()

    def hand_over(self, folder=None):
        """Give the user there all that is in a folder, or in its home."""
        for path in (top := folder or self.home), *top.rglob("*"):
            os.lchown(path, *self.ids)

    def configure(self, text):
        """Put lines first in the client's configuration."""
        self.config.write_text(f"{text}\n{self.config.read_text()}")

    def place(self, host="box", *, args=(), **options):
        from activecli import Ssh

        return Ssh(host, args=["-F", self.config, *args], **options)

    def ssh(self, *args):
        """A plain ssh's command line."""
        return ["ssh", "-F", str(self.config), "-oBatchMode=yes", *args]

    def provider(self, scripted):
        """A scripted provider, with its CLI and its settings there, that inherits the login's few variables."""
        env = {name: value for name, value in scripted.env.items() if name not in ("TMPDIR", "PATH")}
        if scripted.name == "claude":  # The others' settings, which name the model, keep their path.
            del env["HOME"], env["CLAUDE_CONFIG_DIR"]
        else:
            copy = self.folder / "tmp" / Path(env["HOME"]).relative_to("/tmp")
            self.hand_over(shutil.copytree(env["HOME"], copy))
        if scripted.name == "qwen":  # The system's Node may be too old for it.
            env["PATH"] = "/srv/clis/node/bin:/usr/local/bin:/usr/bin:/bin"
        binary = f"/srv/clis/{Path(scripted.binary).relative_to(_INSTALLS)}"
        return scripted.replace(binary=binary, env=env, clear_env=False)

    def processes(self, *, sshd=False):
        """The command lines of all that runs there."""
        found = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE and (sshd or not process.name().startswith("sshd")):
                    found.append(" ".join(process.cmdline()))
        return found

    def start(self, user, code):
        """Python, in the network there."""
        argv = ["/usr/bin/python3", "-ISc", code]
        if user == self.ids[0]:
            argv = self.ssh("box", shlex.join(argv))
        else:
            argv[:0] = "nsenter", f"--net=/proc/{self.process.pid}/ns/net", f"--setuid={user}", f"--setgid={user}"
        return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def freeze(self):
        """No byte passes any more, and no connection ends."""
        self.process.send_signal(signal.SIGSTOP)


@contextmanager
def _running(folder, *, shared):
    if sys.platform != "linux" or not os.path.exists("/usr/sbin/sshd"):
        pytest.skip("There is no sshd. Install Debian's openssh-server, as .ci/run does.")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        far = Far(folder, listener.getsockname()[1], shared=shared)
        script, tmp = Path(__file__).with_name("far_machine.py"), "shared-tmp" if shared else "own-tmp"
        argv = [sys.executable, "-I", script, folder, str(listener.fileno()), _INSTALLS, tmp]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        far.process = subprocess.Popen(argv, pass_fds=[listener.fileno()], text=True, **pipes)
    with far.process:
        try:
            if (said := far.process.stdout.readline()).startswith("cannot make namespaces"):
                pytest.skip(f"This user {said}")
            assert said == "ready\n", said + far.process.stdout.read()
            yield far
        finally:
            far.process.send_signal(signal.SIGCONT)


@pytest.fixture
def far(tmp_path, monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with _running(tmp_path / "far", shared=False) as machine:
        yield machine


@pytest.fixture
def ssh_place(tmp_path, monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with _running(Path(f"{tmp_path}-far"), shared=True) as machine:
        yield machine.place()
