"""openai-codex, blocking. `codex_bin` keeps it from starting the CLI that it bundles."""

from openai_codex import Codex, CodexConfig

from benchmarks.meter import Meter


def converse(protocol: str, cli: str, meter: Meter) -> None:
    with Codex(CodexConfig(codex_bin=cli)) as codex:
        thread = codex.thread_start()
        for prompt in meter:
            deltas = chars = 0
            for note in thread.turn(prompt).stream():
                if note.method == "item/agentMessage/delta":
                    deltas += 1
                    chars += len(note.payload.delta)
            meter.received(deltas, chars)
