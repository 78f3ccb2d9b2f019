"""Make docs/chat.svg from a capture of `activecli chat` in tmux: `python -m scripts.build_picture`.

The CLI is the Claude Code that `nox` installs under `.clis`, and its model is scripted. The capture is changed in one
way: the temporary folder is given a short name.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from pathlib import Path

from activecli import Claude, Provider
from activecli.testing import Script, edit, quota, run, say, todos
from tests.cli.test_cli import installed
from tests.support import ROOT
from tests.support.network import keep_to_loopback

COLUMNS, LINES = 108, 44
CELL, ROW, EDGE = 8.4, 18, 16
COLOURS = {"31": "#ff7b72", "32": "#7ee787", "33": "#e3b341", "36": "#79c0ff"}
FILES = {
    "cart.py": "def total(prices, discount):\n    return sum(prices) - discount\n",
    "test_cart.py": """import unittest
from cart import total

class Total(unittest.TestCase):
    def test_never_negative(self):
        self.assertEqual(total([5], 8), 0)
""",
}


class Tmux:
    """A tmux server of its own, with one pane."""

    def __init__(self, env: dict[str, str]) -> None:
        self._env = env

    def __call__(self, *words: str) -> str:
        argv = ["tmux", "-u", "-L", f"activecli-picture-{os.getpid()}", "-f", os.devnull, *words]
        return subprocess.run(argv, env=self._env, check=True, capture_output=True, text=True).stdout

    def expect(self, text: str, times: int = 1) -> None:
        deadline = time.monotonic() + 60
        while (shown := self("capture-pane", "-p", "-S", "-")).count(text) < times:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{text!r} did not appear in:\n{shown}")
            time.sleep(0.1)

    def type(self, line: str) -> None:
        self("send-keys", "-l", line + "\n")


@contextmanager
def chat(provider: Provider, project: Path, *options: str, size: tuple[int, int] = (COLUMNS, LINES)) -> Iterator[Tmux]:
    tmux = Tmux(installed(project.with_name("bin"), provider))
    program = shlex.join([sys.executable, "-m", "activecli", "chat", "--provider", provider.name, *options])
    tmux("new-session", "-d", "-x", str(size[0]), "-y", str(size[1]), "-c", str(project), program)
    try:
        tmux.expect(f"{provider.name}>")
        yield tmux
    finally:
        tmux("kill-server")


def capture() -> str:
    fix, check = "Keep the total from going below zero", "Run the tests"
    steps = (
        [say("A discount can be larger than the cart."), todos({fix: "in-progress", check: "pending"})],
        edit("cart.py", "    return sum(prices) - discount", "    return max(sum(prices) - discount, 0)"),
        run("python3 -m unittest"),
        todos({fix: "done", check: "done"}),
        quota(0.42, 0.17, resets_in=7200),
        say("Fixed: total() now stops at zero, and the test passes."),
    )
    with tempfile.TemporaryDirectory() as folder, Script(*steps) as script:
        project = Path(folder, "shop").resolve()
        project.mkdir()
        for name, text in FILES.items():
            (project / name).write_text(text)
        claude = script.provider(Claude(binary=ROOT / ".clis/claude/node_modules/.bin/claude"), subscription=True)
        with chat(claude, project, "--allow", "python3 -m unittest") as tmux:
            tmux.type("Why can a total be negative? Fix it.")
            tmux.expect("Allow?")
            tmux.type("y")
            tmux.expect("claude>", times=2)
            return tmux("capture-pane", "-p", "-e").replace(str(project), "~/shop").rstrip()


def svg(captured: str) -> str:
    lines, style, texts = captured.split("\n"), {}, []
    for number, line in enumerate(lines):
        spans = []
        for codes, text in re.findall(r"\x1b\[([\d;]*)m|([^\x1b]+)", line):
            if text:
                spans.append(f"<tspan{''.join(style.values())}>{escape(text)}</tspan>")
                continue
            for code in codes.split(";"):
                if code in ("", "0"):
                    style.clear()
                elif code in ("1", "2", "22"):
                    style["weight"] = {"1": ' font-weight="bold"', "2": ' fill-opacity=".6"', "22": ""}[code]
                elif code in COLOURS or code == "39":
                    style["colour"] = f' fill="{COLOURS[code]}"' if code in COLOURS else ""
        texts.append(f'<text x="{EDGE}" y="{EDGE + 13 + number * ROW}" xml:space="preserve">{"".join(spans)}</text>\n')
    width, height = round(COLUMNS * CELL) + 2 * EDGE, len(lines) * ROW + 2 * EDGE
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="14" fill="#e6edf3">\n'
        f'<rect width="100%" height="100%" rx="8" fill="#0d1117"/>\n{"".join(texts)}</svg>\n'
    )


if __name__ == "__main__":
    if sys.platform == "linux" and os.geteuid() == 0:
        keep_to_loopback()
    (ROOT / "docs/chat.svg").write_text(svg(capture()))
