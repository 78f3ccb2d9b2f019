"""Notebooks, in a real ipykernel. The checks share one kernel, as each start takes a second or two."""

import asyncio
import json
import os
import re
import sys
import time
from contextlib import contextmanager
from html.parser import HTMLParser
from queue import Empty

import pytest
from jupyter_client import KernelManager
from jupyter_core.utils import ensure_event_loop

from activecli import Result, ToolCall
from activecli.jobs import Job, Outcome
from activecli.testing import answer, fail, hang, say, write
from tests.cli.test_cli import PATIENCE, installed
from tests.support import ROOT
from tests.support.leaks import is_running
from tests.support.twins import Tools

HOSTILE = (
    '</pre></div><script>alert(1)</script><img src=x onerror="alert(1)"> ![a](https://example.invalid/a.png) '
    "[b](javascript:alert(1)) [c](data:text/html,x) <javascript:alert(1)> \x1b[2J\n\n"
    '```"onclick="alert(1)\ncode\n```\n\n<style>*{display:none}</style>'
)


class Kernel:
    def __init__(self, folder, env, cwd):
        self.manager = KernelManager(connection_file=str(folder / "kernel.json"))
        self.manager.kernel_spec.argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        self.manager.start_kernel(env=env, cwd=cwd)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE)
        self.traceback = None

    def run(self, code, *, stop_at=None, stop_when=None, replies=None, error=None):
        """Run a cell, and return all that it displayed. A reply of `None` is the stop button."""
        cell, shown = self.client.execute(code, allow_stdin=replies is not None, stop_on_error=False), []
        deadline = time.monotonic() + PATIENCE
        while True:
            assert time.monotonic() < deadline, shown
            if stop_when and stop_when():
                stop_when = None
                self.manager.interrupt_kernel()
            if self.client.stdin_channel.msg_ready():
                self.client.get_stdin_msg()
                reply = replies.pop(0)
                self.manager.interrupt_kernel() if reply is None else self.client.input(reply)
            try:
                message = self.client.get_iopub_msg(timeout=0.02)
            except Empty:
                continue
            content = message["content"]
            if message["parent_header"].get("msg_id") != cell:
                continue
            if content.get("execution_state") == "idle":
                break
            if "traceback" in content:
                self.traceback = content["traceback"]
            data = content.get("data", {})
            if output := data.get("text/html") or data.get("text/plain") or content.get("text"):
                shown.append(output)
                if stop_at and stop_at in output:
                    stop_at = None
                    time.sleep(0.2)  # so that the cell is in its wait
                    self.manager.interrupt_kernel()
        while (reply := self.client.get_shell_msg(timeout=PATIENCE))["parent_header"]["msg_id"] != cell:
            pass
        assert reply["content"].get("ename") == error, (reply["content"], shown)
        return shown

    def value(self, expression):
        return json.loads("".join(self.run(f"import json; print(json.dumps({expression}))")))


@contextmanager
def started_kernel(folder, env, cwd):
    kernel = Kernel(folder, env, cwd)
    try:
        yield kernel
    finally:
        kernel.client.stop_channels()
        kernel.manager.shutdown_kernel(now=True)
        ensure_event_loop().close()  # the one on which the blocking client has run
        asyncio.set_event_loop(None)


@pytest.fixture
def kernel(tmp_path, agent_script, project):
    env = installed(tmp_path / "bin", agent_script.provider()) | {"ACTIVECLI_STATE_DIR": str(tmp_path / "state")}
    with started_kernel(tmp_path, env, project) as kernel:
        yield kernel


def assert_ends(pid):
    deadline = time.monotonic() + PATIENCE
    while is_running(pid):
        assert time.monotonic() < deadline, f"process {pid} is still running"
        time.sleep(0.02)


def check_twin(kernel, script, kind, wait, stopped):
    opening = f"command = {kind}.open('claude')\n{wait}command.ask('Heron')\ncommand"
    assert "Heron" in kernel.run(opening)[-1]

    # The stop button in another cell leaves a running turn alone.
    script.add(say("Undisturbed", delay=0.6))
    kernel.run(f"turn = {wait}command.send('Go')\nturn")
    kernel.run("print('asleep', flush=True); time.sleep(20)", stop_at="asleep", error="KeyboardInterrupt")
    assert kernel.value(f"({wait}turn.result()).text") == "Undisturbed"

    script.add(hang("**So** far"), write("never.txt", "x"), hang())
    shown = kernel.run(f"{wait}show({wait}command.send('Go'))", stop_at="<strong>So</strong> far", error=stopped)
    assert "interrupted" in shown[-1]
    kernel.run("command.permissions = 'ask-before-edit'")
    kernel.run(f"{wait}show({wait}command.send('Go'))", replies=[None], error="KeyboardInterrupt")
    assert not os.path.exists(kernel.value("command.working_dir") + "/never.txt")
    pid = kernel.value("command.pid")
    asked = len(script.requests)
    kernel.run(f"{wait}command.ask('Go')", stop_when=lambda: len(script.requests) > asked, error=stopped)
    assert kernel.value("[command.pid, [each.status for each in command.history[2:]]]") == [pid, ["interrupted"] * 3]
    assert "Heron" in script.requests[-1].transcript

    # A turn that has no name is still to be had from `_`.
    script.add(say("Nameless"))
    kernel.run(f"{wait}command.send('Go')")
    kernel.run("import gc; gc.collect();")
    assert kernel.value(f"({wait}_.result()).text") == "Nameless"

    # `Out` and the last traceback have both met this command.
    kernel.run("del turn\n" + opening)
    assert_ends(pid)


def check_magic(kernel, script, project):
    script.add(write("a.txt", "one\n"), write("b.txt", "two\n"), say("# Done"))
    kernel.run("%load_ext activecli")
    shown = kernel.run("%%agent --to result\nWrite {two} $files", replies=["y", "n"])
    assert any("The agent asks to use Write" in each and "+one" in each for each in shown)
    assert "<h1>Done</h1>" in shown[-1]
    assert ">denied<" in shown[-1]
    assert [path.name for path in project.iterdir()] == ["a.txt"]
    assert kernel.value("result.text") == "# Done"

    script.add(write("c.txt", "x"), say("No"), write("d.txt", "x"))
    kernel.run("%reload_ext activecli")
    assert "takes no input" in kernel.run("%%agent\nAgain")[-1]
    kernel.run("%%agent --permissions auto-edit --model haiku --attach a.txt\nOnce more")
    assert sorted(path.name for path in project.iterdir()) == ["a.txt", "d.txt"]
    assert "haiku" in script.requests[-1].model
    assert "Write {two} $files" in script.requests[-1].transcript

    for wrong in (
        "--permissions yolo",
        "--provider clod",
        "--wat",
        "--dir /",
        "--output nothing",
        "--to 1",
        "--command time",
    ):
        kernel.run(f"%%agent {wrong}\nHello", error="UsageError")
    script.add(fail(429), answer({"n": 3}))
    assert "RateLimitError" in kernel.run("%%agent\nHello", error="RateLimitError")[-1]
    assert "model haiku, mode auto-edit" in kernel.run("%agent")[-1]
    kernel.run("shape = {'type': 'object', 'properties': {'n': {'type': 'integer'}}}")
    kernel.run("%%agent --new --output shape --to result\nCount")
    assert kernel.value("result.output") == {"n": 3}
    assert "Once more" not in script.requests[-1].transcript
    script.add(answer({"value": True}))
    kernel.run("%%agent --output bool --to verdict\nIs it odd?")
    assert kernel.value("verdict.output") is True

    kernel.run("%agent --new\nearlier = result.session_id")
    kernel.run("%%agent --resume {earlier}\nLost", error="UsageError")
    kernel.run("%%agent --new --resume {earlier}\nResumed")
    assert "Count" in script.requests[-1].transcript

    # A new conversation in its place would have none of its tools, and no budget.
    kernel.run("mine = Command.open('claude')\nmine.close()")
    kernel.run("%%agent --command mine\nHello", error="ClosedError")


def check_progress(kernel):
    shown = kernel.run("with Batch('claude', progress=True) as batch:\n list(batch.map(['a', 'b']))")
    assert re.search(r"2/2 .*2 done, 0 failed", "".join(shown))
    assert "Warning" not in "".join(shown)


def check_stopped_batch(kernel, script, kind, prefix, stopped):
    """One job is done, one has failed, two hang and one waits when the button is pressed."""
    script.route(f"broken {kind}", fail(500))
    script.route(f"hangs {kind}", hang("So far"), hang("So far"))
    kernel.run(f"jobs = ['fine', 'broken {kind}', 'hangs {kind}', 'hangs {kind}', 'waits']")
    loop = f"{prefix}for outcome in batch.map(jobs): pass"
    opening = f"{kind}('claude', concurrency=2, warm=0, progress=True)"
    hanging = lambda: sum(f"hangs {kind}" in request.text for request in script.requests) == 2  # noqa: E731
    shown = kernel.run(f"{prefix}with {opening} as batch:\n {loop}", stop_when=hanging, error=stopped)
    assert kernel.value("[batch.stats.done, batch.stats.failed, batch.stats.running]") == [1, 1, 0]
    [line] = kernel.traceback
    assert line.startswith("Stopped. The batch has 1 done, 1 failed, $")
    assert re.search(r"2/5 .*1 done, 1 failed, \$", "".join(shown).rstrip().rpartition("\r")[2])
    assert "Traceback" not in "".join(shown)


def test_the_stop_button_ends_a_batch_cleanly(kernel, agent_script):
    kernel.run("from activecli import *")
    for kind, prefix, stopped in ("Batch", "", "KeyboardInterrupt"), ("AsyncBatch", "async ", "CancelledError"):
        check_stopped_batch(kernel, agent_script, kind, prefix, stopped)

        # With no block, the jobs end with the iterator, which the traceback must not keep.
        agent_script.route(f"alone {kind}", hang())
        cell = f"batch = {kind}('claude')\n{prefix}for outcome in batch.map(['alone {kind}']): pass"
        asked = lambda kind=kind: f"alone {kind}" in agent_script.requests[-1].text  # noqa: E731
        kernel.run(cell, stop_when=asked, error=stopped)
        [line] = kernel.traceback
        assert line.startswith("Stopped. The batch has 0 done, 0 failed")
        Tools.until(lambda: kernel.value("batch.stats.running") == 0)
        assert kernel.value("batch.stats.failed") == 0

    kernel.run("with Batch('claude'):\n 1 / 0", error="ZeroDivisionError")
    assert len(kernel.traceback) > 1


def test_a_session_in_a_kernel(kernel, agent_script, project):
    kernel.run("import time\nfrom activecli import *\nfrom activecli.integrations.notebook import show")
    check_twin(kernel, agent_script, "Command", "", "KeyboardInterrupt")
    check_twin(kernel, agent_script, "AsyncCommand", "await ", "CancelledError")
    check_magic(kernel, agent_script, project)
    check_progress(kernel)

    example = json.loads((ROOT / "examples/notebook.ipynb").read_text())
    cells = ["".join(cell["source"]) for cell in example["cells"] if cell["cell_type"] == "code"]
    shown = "".join(output for cell in cells for output in kernel.run(cell, replies=["y"]))
    assert re.search(r"(?s)<table>.*\+    if not values.*Job 0", shown)
    assert kernel.value("results[['id', 'owner', 'ok', 'output.risk']].values.tolist()") == [
        ["007", "Ada", True, 4],
        ["008", "Grace", True, 1],
    ]
    assert "<th>output.risk</th>" in shown

    for now in False, True:
        kernel.run("from activecli import *\na, b = Command.open('claude'), AsyncCommand.open('claude')")
        kernel.run("a.start(); await b.start()")
        pids = kernel.value("[a.pid, b.pid]")
        kernel.manager.restart_kernel(now=now)
        kernel.client.wait_for_ready(PATIENCE)
        for pid in pids:
            assert_ends(pid)


class Markup(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def test_no_field_can_inject_markup():
    inputs = {HOSTILE: HOSTILE, "content": HOSTILE}
    calls = [
        ToolCall(id=kind, name=HOSTILE, kind=kind, input=inputs, command=HOSTILE, paths=(HOSTILE,), output=HOSTILE)
        for kind in ("edit", "execute")
    ]
    calls.append(ToolCall(id="diff", name="edit", kind="edit", diff=HOSTILE))
    result = Result(text=HOSTILE, plan=HOSTILE, tool_calls=calls, provider=HOSTILE, model=HOSTILE)
    job = Job(HOSTILE.replace("\x1b", ""), id="<script>")
    for value in (
        result,
        Result(text="", output={HOSTILE: HOSTILE}),
        Outcome(index=0, job=job, result=result, diff=HOSTILE, kept=HOSTILE),
        Outcome(index=0, job=job, error=ValueError(HOSTILE)),
    ):
        markup = Markup(value._repr_html_())
        assert markup.tags <= {"div", "p", "a", "b", "i", "span", "pre", "code", "details", "summary"}
        assert {name for name, _ in markup.attributes} <= {"style", "class", "open", "href"}
        assert all(target.startswith("https://") for name, target in markup.attributes if name == "href")
        assert "<script>alert(1)</script>" in markup.text
        assert "\x1b" not in markup.text


def test_an_edit_shows_its_diff_or_else_its_input():
    call = {"id": "1", "name": "edit", "kind": "edit", "input": {"content": "whole"}}
    calls = ToolCall(**call, diff="--- a/a\n+++ b/a\n@@ -1 +1 @@\n-old\n+new\n"), ToolCall(**call)
    told, untold = (Result(text="", tool_calls=[each])._repr_html_() for each in calls)
    assert re.search(r">\+1<.*>-1<.*>-old<.*>\+new<", told)
    assert ("whole" in told, "content: whole" in untold) == (False, True)


def test_a_huge_edit_is_cut_short():
    call = ToolCall(id="1", name="Write", kind="edit", diff="@@ -0,0 +1,100000 @@\n" + "+line\n" * 100_000)
    html = Result(text="", tool_calls=[call])._repr_html_()
    assert "+100000" in html
    assert "more characters" in html
    assert len(html) < 50_000


def test_the_stop_button_and_a_rerun_need_no_earlier_display(kernel, agent_script):
    agent_script.add(hang())
    kernel.run("from activecli import AsyncCommand\nc = AsyncCommand.open('claude')\nawait c.start()")
    pid = kernel.value("c.pid")
    cell = "t = await c.send('Go')\nasync with t:\n print('asking', flush=True); await t.result()"
    kernel.run(cell, stop_at="asking", error="CancelledError")
    kernel.run("c = t = None")
    assert_ends(pid)
