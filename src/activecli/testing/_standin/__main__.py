"""Runs this folder as a package of its own, so that the child does not pay for importing activecli."""

import os
import sys
from importlib import import_module

if __name__ == "__main__":
    parent, name = os.path.split(sys.path.pop(0))
    sys.path.append(parent)
    import_module(f"{name}.cli").main(sys.argv[1:])
