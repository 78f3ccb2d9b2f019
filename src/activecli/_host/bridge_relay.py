"""The far end of `bridge.py`, run as a script by a CLI. It needs only the standard library."""

import os
import socket
import sys
import threading


def main() -> None:
    port, token = os.environ["ACTIVECLI_BRIDGE_TOKEN"].split(":")
    host = socket.create_connection(("127.0.0.1", int(port)))
    host.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    host.sendall(token.encode() + b"\n")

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
