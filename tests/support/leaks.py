"""Fails any test that leaves a process, a thread or a descriptor behind."""

from activecli.testing._conformance.leaks import is_running as is_running
from activecli.testing._conformance.leaks import nothing_is_left_behind as nothing_is_left_behind
