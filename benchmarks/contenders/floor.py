"""The least that the job can cost: a blocking loop that decodes each line with msgspec and does nothing else."""

import subprocess

import msgspec

from benchmarks.meter import Meter


class _Delta(msgspec.Struct):
    text: str


class _Stream(msgspec.Struct):
    delta: _Delta | None = None


class _Block(msgspec.Struct):
    content: str = ""


class _Message(msgspec.Struct):
    content: list[_Block]


class _Frame(msgspec.Struct):
    type: str
    event: _Stream | None = None
    message: _Message | None = None


def converse(protocol: str, cli: str, meter: Meter) -> None:
    decode = msgspec.json.Decoder(_Frame).decode
    with subprocess.Popen([cli], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=1 << 16) as child:
        for prompt in meter:
            deltas = chars = 0
            child.stdin.write(msgspec.json.encode({"type": "user", "message": {"content": prompt}}) + b"\n")
            child.stdin.flush()
            for line in child.stdout:
                frame = decode(line)
                if frame.event and frame.event.delta:
                    deltas += 1
                    chars += len(frame.event.delta.text)
                elif frame.type == "user":
                    chars += len(frame.message.content[0].content)
                elif frame.type == "result":
                    break
            meter.received(deltas, chars)
