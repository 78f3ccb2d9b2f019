"""Prepares a sandbox, runs it, and clears up after it.

A run has a record, which its warden keeps locked. If the warden is killed, its heir clears up: a shell that waits
outside the warden's session and tree. If that is killed too, the next warden for the project does.
"""

from __future__ import annotations

import _socket
import _thread
import fcntl
import os
import select
import sys
import time

from activecli._places.sandbox.warden import bubblewrap, logins, moments, paths, placeholders, project
from activecli._places.sandbox.warden.gate import Gate, hand_over
from activecli._places.sandbox.warden.moments import Moments
from activecli._places.sandbox.warden.paths import Spec, suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable

    from activecli._places.sandbox.warden.sweep import Sweep
else:
    import _signal as signal  # The same, less the enums.

_VERSION = 1
"""Of a record. In every version, the first line is a dict with the keys `version` and `project`."""
_HEIR = 'exec 3<&0; { trap "" HUP INT TERM; read -r x <&3 || exec "$@"; } &'
_KEPT = "ACTIVECLI_TREE_", "LD_LIBRARY_PATH"
_LOOK_AGAIN = 0.5
_SWEEPS_SHARE = 0.05
"""Of the time, at most."""
_TIME_TO_LEAVE = 1.3
"""Seconds for the supervisor, once the host has gone. The agent can stop it, as both are one user."""


def main() -> None:
    """The arguments are the folder of this code, and then a spec and the command to run inside, or else a record."""
    if sys.argv[2].startswith("/"):
        _inherit(sys.argv[2], None)
        return
    spec = eval(sys.argv[2], {})  # The host wrote it.
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:  # The supervisor decides when to leave.
        signal.signal(number, (lambda *_: None) if spec.get("terminal") else signal.SIG_IGN)
    try:
        code = _run(spec)
    except OSError as error:
        sys.exit(f"activecli: {error}")
    os._exit(code)


def _run(spec: Spec) -> int:
    paths.make_private(spec["runs"])
    records = (_inherit(f"{spec['runs']}/{name}", spec["project"]) for name in os.listdir(spec["runs"]))
    others = list(filter(None, records))
    path = f"{spec['runs']}/{os.urandom(8).hex()}"
    record = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    fcntl.flock(record, fcntl.LOCK_EX)
    spec["since"], held, sweep = os.fstat(record).st_ctime_ns, None, None
    spec["calls"] = f"{spec['own']}/calls-{os.path.basename(path)}"
    calls, walked = Moments(spec["calls"]), dict[str, int]()

    def note(**facts: object) -> None:
        spec.update(facts)
        os.write(record, ascii(facts).encode() + b"\n")

    note(version=_VERSION, **spec)
    heir = _appoint_heir(path)
    try:
        held = placeholders.hold(spec["project"])
        _prepare_state(spec)
        _guard_project(spec, others, walked)
        note(**{name: spec[name] for name in ("frozen", "is_surveyed", "reached", "known")})
        pid, inner = _start(spec, Gate(spec, calls))
        note(inner=inner)
        sweep = _sweep(spec, calls, walked)
        return _wait(spec, pid, _chores(spec, sweep, calls, note))
    finally:
        if held is not None:
            os.close(held)
        _clear_up(spec, sweep)
        os.unlink(path)
        with suppress(OSError):
            os.write(heir, b"\n")


def _guard_project(spec: Spec, others: list[Spec], walked: dict[str, int]) -> None:
    for name in spec["reserved"]:
        if (path := f"{spec['project']}/{name}") not in spec["spared"]:
            placeholders.reserve(path)
    spec["shown"] = [at for _, at, source in spec["mounts"] if at == source]
    frozen, spec["known"] = project.survey(spec, others, walked)
    os.close(os.open(empty := f"{spec['own']}/empty", os.O_RDONLY | os.O_CREAT, 0o444))
    spec["mounts"] += (("read", path, empty) for path in frozen if placeholders.is_socket(path))
    spec["frozen"] = [path for path in frozen if not placeholders.is_socket(path)]
    for folder in filter(os.path.isdir, map(os.path.realpath, spec["need_gitignore"])):
        is_read = not paths.within(folder, spec["project"]) and folder in spec["need_gitignore"]
        if (is_read or folder in frozen) and (mounts := placeholders.with_gitignore(folder, spec["own"])):
            spec["mounts"] = [*(one for one in spec["mounts"] if one[1] != folder), *mounts]
            spec["frozen"] = [path for path in spec["frozen"] if path != folder]


def _appoint_heir(record: str) -> int:
    source, sink = os.pipe()
    code = f"import sys;sys.path.insert(0,sys.argv[1]);from {__name__} import main;main()"
    argv = ["sh", "-c", _HEIR, "sh", sys.executable, "-ISc", code, sys.argv[1], record]
    streams = [
        (os.POSIX_SPAWN_DUP2, source, 0),
        *((os.POSIX_SPAWN_OPEN, one, os.devnull, os.O_WRONLY, 0) for one in (1, 2)),
    ]
    environ = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    try:
        pid = os.posix_spawn("/bin/sh", argv, environ, file_actions=streams, setsid=True)
    except NotImplementedError:  # This Python was built for an old libc.
        pid = os.posix_spawn("/bin/sh", argv, environ, file_actions=streams, setpgroup=0)
    os.waitpid(pid, 0)
    os.close(source)
    return sink


def _prepare_state(spec: Spec) -> None:
    for kind, _, source in spec["mounts"]:
        if kind == "state":
            paths.make_private(source)
            os.chmod(source, 0o700)
    for path in spec["clear"]:
        paths.remove(path)
    fresh = {own: paths.read(source) for own, source in spec["copies"]}
    for own, shared, keys in spec["logins"]:
        logins.share(own, shared, keys, fresh=fresh.get(own))


def _start(spec: Spec, gate: Gate) -> tuple[int, int | None]:
    """The pids of bwrap, and of the first process inside, which outlasts all others there."""
    if "engine" in spec:
        from activecli._places.sandbox.warden import engine

        return engine.start(spec, sys.argv[3:], gate.serve), None
    source, sink = os.pipe()
    descriptors, inside, door = [sink], sys.argv[3:], None
    if not spec.get("terminal"):  # A login has no project to guard.
        door, theirs = _socket.socketpair()
        descriptors.append(theirs.detach())
        inside[-1] = hand_over(descriptor=descriptors[-1]) + inside[-1]
    argv = [spec["bwrap"], "--info-fd", str(sink), *bubblewrap.arguments(spec, descriptors), "--", *inside]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, True)
    environ = {name: value for name, value in os.environ.items() if spec.get("terminal") or name.startswith(_KEPT)}
    if os.geteuid() == 0:
        with suppress(ImportError):  # A Python can be built without ctypes.
            from activecli._places.sandbox.warden import devices

            devices.protect()
    pid = os.posix_spawn(argv[0], argv, environ, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    for descriptor in descriptors:
        os.close(descriptor)
    if door is not None:
        _thread.start_new_thread(gate.serve, (door,))
    info = b""
    while b"}" not in info and (chunk := os.read(source, 4096)):
        info += chunk
    inner = info.partition(b'"child-pid":')[2].replace(b",", b" ").split()
    return pid, int(inner[0]) if inner else None


def _sweep(spec: Spec, calls: Moments, walked: dict[str, int]) -> Sweep:
    from activecli._places.sandbox.warden.sweep import Sweep  # By now the sandbox is starting.

    return Sweep(spec, calls, walked)


def _chores(spec: Spec, sweep: Sweep, calls: Moments, note: Callable[..., None]) -> Callable[[], None]:
    """What is to be done now and then. The project is swept when the agent has been at work."""
    due = 0.0

    def chores() -> None:
        nonlocal due
        _share_logins(spec)
        started = time.monotonic()
        if started >= due and calls.is_gated and calls.overlap(sweep.settled, moments.now()):
            sweep.run(last=False)
            due = started + (time.monotonic() - started) / _SWEEPS_SHARE
            if sweep.accepted != spec.get("accepted", {}):
                with suppress(OSError):
                    note(accepted=dict(sweep.accepted), reached=spec["reached"])

    return chores


def _wait(spec: Spec, pid: int, chores: Callable[[], None]) -> int:
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake)
    poll, deadline = select.poll(), None
    poll.register(woken, select.POLLIN)
    poll.register(0, select.POLLRDHUP)
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        seconds = _LOOK_AGAIN if deadline is None else max(0.01, deadline - time.monotonic())
        events = dict(poll.poll(seconds * 1000))
        if woken in events:
            os.read(woken, 4096)
        elif 0 in events:
            poll.unregister(0)
            deadline = time.monotonic() + _TIME_TO_LEAVE
        elif deadline is None:
            chores()
        else:
            os.kill(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(ended[1])
    if code >= 0:
        spec["inner"] = None
    return code if code >= 0 else 128 - code


def _share_logins(spec: Spec) -> None:
    for own, shared, keys in spec["logins"]:
        with suppress(OSError):
            logins.share(own, shared, keys)


def _clear_up(spec: Spec, sweep: Sweep | None = None) -> None:
    """A placeholder that is removed stops protecting, so this first waits for a sandbox that is being killed."""
    if "engine" in spec and "known" in spec:
        from activecli._places.sandbox.warden import engine

        engine.remove(spec)
    deadline = time.monotonic() + 2
    while spec.get("inner") and _is_running(spec["inner"]) and time.monotonic() < deadline:
        time.sleep(0.005)
    placeholders.release(spec["project"], spec["protected"])
    if "known" in spec:
        _share_logins(spec)
        (sweep or _sweep(spec, Moments(spec["calls"]), {})).run(last=True)
        paths.remove(spec["calls"])


def _is_running(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()[0] not in (b"Z", b"X")
    return False


def _inherit(path: str, folder: str | None) -> Spec | None:
    """Clear up after a warden that has gone, or return the spec of one that has not.

    The heir waits for the lock. Another warden does not, and looks only at records that overlap its `folder`.
    """
    with suppress(OSError, ValueError, SyntaxError), open(path, "rb") as file:
        if folder is None:
            fcntl.flock(file, fcntl.LOCK_EX)
        # A record is empty only until its warden has locked it.
        notes = (eval(line, {}) for line in file if line.endswith(b"\n"))
        spec: Spec = next(notes, {})
        if not spec or (
            folder and not (paths.within(folder, spec["project"]) or paths.within(spec["project"], folder))
        ):
            return None
        if spec.get("version", 1) > _VERSION:  # What its agent has left in the project would pass for the user's.
            sys.exit(
                f"activecli: A newer activecli has a sandbox in {spec['project']}, or has yet to clear up after one. "
                f"Upgrade activecli, or let that one finish. Its record is {path}."
            )
        for facts in notes:
            spec.update(facts)
        # A record without a version may have less.
        spec = {"calls": f"{path}.calls", "git": f"{spec['project']}/.git", "reached": {}, **spec}
        if folder is not None:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return spec
            spec["inner"] = None  # After so long, the pid may be another's.
        if os.path.exists(path):
            _clear_up(spec)
            os.unlink(path)
    return None
