"""What git makes of a diff."""

from activecli.testing._conformance.helpers import applied as applied
