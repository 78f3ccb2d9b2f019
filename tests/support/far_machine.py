"""A program that stands for another machine: `far_machine.py FOLDER LISTENER CLIS own-tmp|shared-tmp`.

It has a network, accounts and a home folder of its own, in namespaces that end with it. It gives each connection to an
`sshd -i`, and carries the bytes itself, so that SIGSTOP freezes every link. It ends when its stdin does.
"""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_libc = ctypes.CDLL(None, use_errno=True)


def _check(status, what):
    if status != 0:
        sys.exit(f"cannot {what}: {os.strerror(ctypes.get_errno())}")


def _mount(source, target, flags=_BIND | _RECURSIVE, kind=None):
    _check(_libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None), f"mount {target}")


def _move_out(folder, clis, tmp):
    uid, gid = os.geteuid(), os.getegid()
    _check(_libc.unshare(_NEW_MOUNTS | _NEW_NETWORK | (_NEW_USERS if uid else 0)), "make namespaces")
    if uid:
        for name, text in {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    with socket.socket() as handle:
        fcntl.ioctl(handle, 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
    _mount("none", "/", _RECURSIVE | _PRIVATE)
    _mount("tmpfs", "/run", 0, b"tmpfs")
    os.mkdir("/run/sshd", 0o755)
    if os.path.isdir(clis):
        _mount(clis, f"{folder}/clis")
    _mount(folder, "/srv")
    _mount("/srv/passwd", "/etc/passwd")
    _mount("/srv/group", "/etc/group")
    if tmp == "own-tmp":
        _mount("/srv/tmp", "/tmp")
    _check(_libc.prctl(36, 1, 0, 0, 0), "become a subreaper")


def _carry(source, sink):
    with suppress(OSError):
        while chunk := source.recv(1 << 16):
            sink.sendall(chunk)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _serve(listener):
    while True:
        outer, _ = listener.accept()
        outer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        inner, theirs = socket.socketpair()
        with theirs:
            argv = ["/usr/sbin/sshd", "-i", "-f", "/srv/sshd_config", "-E", "/srv/sshd.log"]
            subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=subprocess.DEVNULL, cwd="/", env={})
        for ends in (outer, inner), (inner, outer):
            threading.Thread(target=_carry, args=ends, daemon=True).start()


def main(folder, listener, clis, tmp):
    me = psutil.Process()
    _move_out(folder, clis, tmp)
    for door in socket.socket(fileno=int(listener)), socket.create_server(("127.0.0.1", 22)):  # One is for a jump.
        threading.Thread(target=_serve, args=(door,), daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()
    while left := me.children(recursive=True):
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        with suppress(ChildProcessError):
            os.wait()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
