"""What the tests know about each real CLI, in a module named as the CLI is in the noxfile's `CLIS`.

Each has `SUBJECT`, its traits, and `RUNTIMES`, on which the conformance suite runs it. Give a slow CLI one runtime.
A test branches on a capability or a trait, never on a name.
"""

import pkgutil
from importlib import import_module
from importlib.util import find_spec

from activecli._providers import BUILT_IN

_MODULES = {
    found.name: import_module(f"{__name__}.{found.name}")
    for found in pkgutil.iter_modules(__path__)
    if find_spec(f"activecli.testing._dialects.{found.name.rstrip('2')}")
}
TRAITS = {name: module for name, module in _MODULES.items() if module.SUBJECT.provider in BUILT_IN}
