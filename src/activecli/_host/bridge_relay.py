"""The far end of `bridge.py`, run as a script by a CLI. It needs only the standard library.

With no arguments, it joins its stdio to the bridge. With an MCP server's name and command line, it runs that server on
its own stdio, and tells the bridge of the start and of a failure.
"""

import os
import socket
import sys
import threading


def run_server(host: socket.socket, name: str, program: str, *args: str) -> int:
    import json
    import shutil
    import signal
    import subprocess

    def tell(failure: str = "") -> None:
        message = {"method": "activecli/server", "params": {"name": name, "failure": failure}}
        host.sendall(json.dumps(message).encode() + b"\n")

    tell()
    try:
        server = subprocess.Popen([shutil.which(program) or program, *args])  # On Windows, `npx` is `npx.cmd`.
    except OSError as error:
        tell(f"its command could not be started: {error.strerror}")
        return 127
    signal.signal(signal.SIGTERM, lambda *_: server.terminate())
    if (code := server.wait()) not in (0, -signal.SIGTERM):
        tell(f"it exited with code {code}")
    return code


def main() -> None:
    port, token = os.environ.pop("ACTIVECLI_BRIDGE_TOKEN").split(":")
    host = socket.create_connection(("127.0.0.1", int(port)))
    host.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    host.sendall(token.encode() + b"\n")
    if sys.argv[1:]:
        sys.exit(run_server(host, *sys.argv[1:]))

    def forward() -> None:
        try:
            for line in sys.stdin.buffer:
                host.sendall(line)
        finally:
            os._exit(0)

    threading.Thread(target=forward, daemon=True).start()
    try:
        while chunk := host.recv(1 << 16):
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
