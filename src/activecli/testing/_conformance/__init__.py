"""The conformance suite. `activecli.testing.conformance` hands it to pytest."""
