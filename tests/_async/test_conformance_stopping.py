"""A part of the shipped conformance suite, on each real CLI."""

from activecli.testing._conformance._async.stopping import *
