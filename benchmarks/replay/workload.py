"""What one turn holds and how fast it comes, in no protocol's terms. It travels as the turn's prompt."""

import json
import time
from typing import BinaryIO, NamedTuple, Protocol

DELTA = "sixteen letters "
_DELTAS_IN_BLOCK = 500


class Frames(Protocol):
    """A protocol's lines for each part of a turn."""

    def block(self, number: int, deltas: int) -> tuple[bytes, bytes, bytes]:
        """The lines that open a text block, the line of one delta, and the lines that close it."""

    def tool_call(self, number: int, output: str) -> bytes:
        """The lines of a tool call and its result."""


class Workload(NamedTuple):
    deltas: int = 0  # in blocks, with a tool call between each two, as an agent at work sends them
    rate: int = 0  # deltas a second; 0 is as fast as the pipe takes them
    silence: float = 0  # seconds
    tool_output: int = 0  # characters, in one line

    @property
    def chars(self) -> int:
        return self.deltas * len(DELTA) + self.tool_output

    def to_prompt(self) -> str:
        return json.dumps(self)

    @classmethod
    def from_prompt(cls, prompt: str) -> "Workload":
        return cls(*json.loads(prompt))

    def play(self, frames: Frames, out: BinaryIO) -> None:
        out.flush()
        time.sleep(self.silence)
        if self.tool_output:
            row = "x" * 79 + "\n"
            out.write(frames.tool_call(0, (row * (self.tool_output // len(row) + 1))[: self.tool_output]))
        began = time.monotonic()
        for sent in range(0, self.deltas, _DELTAS_IN_BLOCK):
            count = min(_DELTAS_IN_BLOCK, self.deltas - sent)
            opening, delta, closing = frames.block(sent, count)
            out.write(frames.tool_call(sent, "") + opening if sent else opening)
            if self.rate:
                for number in range(sent, sent + count):
                    time.sleep(max(0, began + number / self.rate - time.monotonic()))
                    out.write(delta)
                    out.flush()
            else:
                out.write(delta * count)
            out.write(closing)
