"""A place that is no more than a supervisor on this machine, to test all that places have in common."""

import os
import sys

from activecli import Place, PlaceError
from activecli._host.environment import environment
from activecli._places.site import Site


class Nearby(Place):
    _site = "tests.support.nearby.NearbySite"

    def __init__(self, prefix=(), lease=None):
        vars(self).update(prefix=tuple(prefix), lease=lease)


class NearbySite(Site):
    name = "the nearby place"

    def __init__(self, place, provider, working_dir):
        super().__init__(provider, working_dir)
        self.place, self.lease = place, place.lease

    def command(self, python_args):
        return [*self.place.prefix, sys.executable, *python_args], {"TMPDIR": os.environ["HOME"]}  # A test has its own.

    def explain(self, exit_code, stderr):
        return PlaceError(f"It ended with {exit_code}.")

    def environment(self, there):
        return environment(self.provider)


_STALL = """\
import os, sys, time
def stall(*args):
    with open({note!r} + ".new", "w") as file:
        file.write(str(os.getpid()))
    os.rename({note!r} + ".new", {note!r})
    time.sleep(150)
def trace(frame, event, arg):
    if frame.f_code.co_name == {stage!r}:
        stall()
if {stage!r} == "handshake":
    stall()
import threading
threading.settrace(trace)
exec(sys.argv[-1])
"""


def stalling(stage, folder):
    """A place that hangs in its "handshake" or in the call of this name, and a function that then gives its pid."""
    note = folder / "stalled"
    place = Nearby([sys.executable, "-ISc", _STALL.format(note=str(note), stage=stage)])
    return place, lambda: note.exists() and int(note.read_text())
