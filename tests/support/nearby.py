"""A place that is no more than a supervisor on this machine, to test all that places have in common."""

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
        return [*self.place.prefix, sys.executable, *python_args], {}

    def explain(self, exit_code, stderr):
        return PlaceError(f"It ended with {exit_code}.")

    def environment(self, there):
        return environment(self.provider)
