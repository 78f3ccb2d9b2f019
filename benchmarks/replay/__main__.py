"""Usage: python -m benchmarks.replay PROTOCOL [the CLI's arguments]"""

import importlib
import json
import sys

if __name__ == "__main__":
    protocol = importlib.import_module(f"benchmarks.replay.{sys.argv[1]}")
    protocol.serve(sys.argv[2:], map(json.loads, sys.stdin.buffer), sys.stdout.buffer)
