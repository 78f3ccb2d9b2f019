# Generated from tests/_async/test_conformance_turns.py by build_sync.py. Do not edit.
"""A part of the shipped conformance suite, on each real CLI."""

from activecli.testing._conformance._sync.turns import *
