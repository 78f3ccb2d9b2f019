"""Helpers for tests in which the host is a program of its own, so that it can be signalled and killed."""

import contextlib
import os
import pickle
import subprocess
import sys

import psutil

from activecli.testing._conformance.leaks import argv_of as argv_of
from activecli.testing._conformance.leaks import working_in as working_in

WINDOWS = sys.platform == "win32"

_PRELUDE = """\
import os, pickle, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
from activecli import AsyncCommand, Command
provider = pickle.loads(bytes.fromhex(os.environ["TEST_PROVIDER"]))
"""


@contextlib.contextmanager
def host(provider, body, folder, before=""):
    """A running Python program in which `provider` is defined. It is killed, if need be, after the block.

    `before` runs ahead of any import.
    """
    env = {**os.environ, "TEST_PROVIDER": pickle.dumps(provider).hex()}
    # On Windows a virtual environment's python.exe is a launcher, whose death would take the CLI along.
    python = sys._base_executable if WINDOWS else sys.executable
    if python != sys.executable:
        env["__PYVENV_LAUNCHER__"] = sys.executable
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    argv = [python, "-c", before + _PRELUDE + body]
    with subprocess.Popen(argv, cwd=folder, env=env, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def guardians(pid):
    """The guardians that are children of this process."""
    return [child for child in psutil.Process(pid).children() if "activecli-guardian" in argv_of(child)]


def posix_only(test):
    """Leaves a test out on Windows. It is not a skip, which CI would count as a failure."""
    return None if WINDOWS else test


def windows_only(test):
    return test if WINDOWS else None
