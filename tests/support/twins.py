"""Waiting, for tests in `tests/_async`: they use `AsyncTools`, which becomes `Tools` in the generated twin."""

from activecli.testing._conformance.waiting import AsyncTools as AsyncTools
from activecli.testing._conformance.waiting import Tools as Tools
