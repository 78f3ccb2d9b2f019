"""Makes the operating system refuse this process things: by a failing call, or by a descriptor table that is full."""

import _thread
import contextlib
import errno
import os
import signal
import subprocess
import threading

CALLS = {
    "pipe": ([(os, "pipe")], errno.EMFILE),
    "spawn": ([(subprocess, "_fork_exec")], errno.EAGAIN),
    "write": ([(os, "write")], errno.ENOMEM),
    "thread": ([(_thread, "start_new_thread")], errno.EAGAIN),
    "kill": ([(os, "kill"), (os, "killpg"), (signal, "pidfd_send_signal")], errno.EPERM),
}


class Refusal:
    """Between `begin()` and `end()`, a kind of call fails: each time, or with `only` just the call of that index."""

    def __init__(self, call, monkeypatch, only=None):
        places, self.errno = CALLS[call]
        self.count = 0
        self._call, self._only = call, only
        self._seen = None
        for module, name in places:
            if hasattr(module, name):
                monkeypatch.setattr(module, name, self._failing(getattr(module, name)))

    def begin(self):
        self._seen = 0

    def end(self):
        self._seen = None

    def _failing(self, function):
        def call(*args):
            is_probe = self._call == "kill" and args[1] == 0  # psutil's way to ask whether a process exists
            if (index := self._seen) is not None and not is_probe:
                self._seen = index + 1
                if self._only in (None, index):
                    self.count += 1
                    if self._call == "thread":
                        raise RuntimeError("can't start new thread")
                    raise OSError(self.errno, os.strerror(self.errno))
            return function(*args)

        return call


@contextlib.contextmanager
def no_descriptors(how):
    """With "full" every descriptor is taken, and so is each that comes free. With "zero" the limit is 0."""
    import resource

    limits, held, over = resource.getrlimit(resource.RLIMIT_NOFILE), [], threading.Event()

    def take_all():
        with contextlib.suppress(OSError):
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))

    def keep_taking():
        while not over.wait(0.0005):
            take_all()

    taker = threading.Thread(target=keep_taking)
    soft = 0 if how == "zero" else max(map(int, os.listdir("/dev/fd"))) + 1
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, limits[1]))
    take_all()
    taker.start()
    try:
        yield
    finally:
        over.set()
        taker.join()
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        for fd in held:
            os.close(fd)
