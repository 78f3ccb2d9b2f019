"""What a dialect must provide, and the pieces that dialects share. A dialect keeps no state."""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from activecli.testing._server import HttpRequest, Pause, Response
from activecli.testing._steps import Action, Call, Ending, Fail, Malformed, Quota, Request, Say, Step, Think

DUMMY_KEY = "dummy-key"
INPUT_TOKENS = 100
OUTPUT_TOKENS = 10

Block = Say | Think | Call | Malformed


@dataclass(frozen=True)
class Compaction:
    """A request for a summary of the conversation. It takes no step."""

    reply: Callable[[Say | None], Response]
    """Makes the response from the script's summary, if it has one."""


class Dialect(Protocol):
    REPEATED: Collection[int]
    """The statuses after which the CLI asks again even with retries off. Such repeats get the same failure."""
    MARKS_COMMENTARY: bool
    """Whether the API tells commentary from the final answer within one reply."""
    SUBSCRIPTION: Mapping[str, str | None]
    """The variables that make the CLI use a dummy subscription in place of its key, where that makes a difference."""

    def configure(self, url: str, home: Path) -> dict[str, str]:
        """Write the CLI's settings under `home`, and return the variables that point it at `url`.

        Called once for each script. `url` is this dialect's alone. Telemetry, updates and retries go off here; the
        script itself sets the home, temporary folder and proxy variables.
        """

    def read(self, http: HttpRequest) -> Request | Compaction | Response:
        """A request of the main loop, or else the answer to a side request, which uses up no step."""

    def tool_call(self, step: Action, request: Request) -> Step:
        """The call of this CLI's own tool that does `step`."""

    def quota_headers(self, quota: Quota) -> dict[str, str]:
        """The headers in which the API tells a subscription's use; none if it does not."""

    def idle_call(self, request: Request) -> Step:
        """A call that changes nothing and runs unasked in every mode, after which the CLI calls the model again."""

    def reply(self, blocks: Sequence[Block], request: Request, ending: Ending) -> Response:
        """`blocks` as one answer of the model."""

    def error(self, failure: Fail) -> Response:
        """`failure` as the API would report it."""

    def repeat_key(self, http: HttpRequest) -> Hashable:
        """A value that is equal for a request and the CLI's own repeats of it, and differs between conversations."""


def chunks(block: Say | Think) -> Iterator[str | Pause]:
    """The words of `block`, with its silences in their places."""
    timing = block if isinstance(block, Say) else Say("")
    if timing.delay:
        yield Pause(timing.delay)
    for word in re.finditer(r"\s*\S+|\s+", block.text):
        if timing.gap and word.start():
            yield Pause(timing.gap)
        yield word[0]
    if timing.hangs:
        yield Pause(None)


def listed_call(server: str, name: str, arguments: Mapping[str, object], request: Request) -> Call:
    """The call of an MCP tool on a CLI that offers it to the model as a tool like any other."""
    endings = tuple(f"{server}{joint}{name}" for joint in ("_", "__", "-"))
    found = (one for one in request.tool_names if one.endswith(endings))
    return Call(next(found, f"mcp__{server}__{name}"), dict(arguments))  # Not every CLI lists MCP tools.


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
