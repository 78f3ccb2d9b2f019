"""A programmable fake of Claude Code's stream-json protocol, for faults that the real CLI cannot be made to show.

Run as `fake_cli.py FOLDER [Claude's arguments]`. FOLDER holds `program.json`, which `fakes.Fake` writes, and `log`, to
which every process appends what it saw. A step is `[method, args, kwargs]`, for a public method of `Agent`.
It imports little, since nearly every test starts it.
"""

import json
import os
import queue
import signal
import sys
import threading
import time

FOLDER = sys.argv[1]
LOG = os.path.join(FOLDER, "log")
_LIFETIME = 150  # Seconds. Even a fake that a broken test abandons goes away.
_STUBBORN = f"import signal, time; signal.signal(15, signal.SIG_IGN); open(%r, 'w').close(); time.sleep({_LIFETIME})"
_log_lock = threading.Lock()


def log(kind, value):
    with _log_lock, open(LOG, "ab", buffering=0) as file:
        file.write(json.dumps([kind, value]).encode() + b"\n")


def logged(kind):
    with _log_lock, open(LOG, "rb") as file:
        return sum(line.startswith(b'["%s"' % kind.encode()) for line in file)


def option(name):
    for index, argument in enumerate(sys.argv):
        if argument == name:
            return sys.argv[index + 1]
        if argument.startswith(name + "="):
            return argument.partition("=")[2]
    return None


def program(part, index):
    with open(os.path.join(FOLDER, "program.json"), encoding="utf-8") as file:
        entries = json.load(file)[part]
    return entries[index] if index < len(entries) else None


class Interrupted(Exception):
    pass


class Agent:
    def __init__(self):
        self._session = option("--resume") or option("--session-id")
        self._model = option("--model") or "fake-model"
        self._mode = option("--permission-mode") or "default"
        self._prompts = queue.SimpleQueue()
        self._interrupt = threading.Event()
        self._output = threading.Lock()
        self._answers = {}
        self._ignored = set()
        self._refused = set()
        self._count = 0
        self._total = 0.0
        self._uuid = None
        self._reset()

    # Steps: output.

    def raw(self, text, repeat=1):
        """Write bytes, given as Latin-1."""
        self._write(text.encode("latin-1") * repeat)

    def at_once(self, *steps):
        """Take these steps, and write all their output in one piece."""
        pieces = []
        self._write = pieces.append
        for name, args, kwargs in steps:
            getattr(self, name)(*args, **kwargs)
        del self._write
        self._write(b"".join(pieces))

    def stderr(self, text, repeat=1):
        sys.stderr.buffer.write(text.encode("latin-1") * repeat)
        sys.stderr.buffer.flush()

    def frame(self, **fields):
        self._write(self._line(fields))

    def system(self, subtype, **fields):
        self.frame(type="system", subtype=subtype, **fields)

    def init(self, **fields):
        """Begin a turn. One that follows a result is a turn that nobody asked for."""
        self._reset()
        self._open = True
        self.system("init", **{"model": self._model, "permissionMode": self._mode, "mcp_servers": [], **fields})

    def stream(self, *chunks, repeat=1, gap=0):
        """Send deltas and leave their block open."""
        if self._block is None:
            self._block = ""
            self._event(type="message_start", message={"id": self._new("msg"), "model": self._model})
            self._event(type="content_block_start", index=0, content_block={"type": "text", "text": ""})
        for chunk in chunks:
            self.sleep(gap)
            event = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": chunk}}
            self._write(self._line({"type": "stream_event", "event": event, "parent_tool_use_id": None}) * repeat)
            self._block += chunk * repeat

    def say(self, *chunks, repeat=1, gap=0):
        """Send deltas and finish their block."""
        self.stream(*chunks, repeat=repeat, gap=gap)
        self._text = self._block
        self.block(type="text", text=self._text)
        self.void()

    def void(self):
        """Close the open block with no `assistant` frame, as after a broken stream."""
        self._block = None
        self._event(type="content_block_stop", index=0)
        self._event(type="message_stop")

    def block(self, **block):
        message = {"id": f"msg_{self._count}", "role": "assistant", "model": self._model, "content": [block]}
        self.frame(type="assistant", message=message, parent_tool_use_id=None)

    def huge(self, unit, repeat, piece):
        """Send one text block as a single line, in writes of `piece` bytes."""
        message = {"id": self._new("msg"), "role": "assistant", "content": [{"type": "text", "text": "@"}]}
        line = self._line({"type": "assistant", "message": message}).replace(b"@", unit.encode() * repeat)
        for start in range(0, len(line), piece):
            self._write(line[start : start + piece])

    def result(self, cost=0.01, omit=(), **fields):
        self._total += cost
        by_model = {self._model: {"inputTokens": 100, "outputTokens": 10, "costUSD": cost}}
        frame = {
            "type": "result",
            "subtype": "success",
            "is_error": False,
            "terminal_reason": "completed",
            "result": self._text,
            "num_turns": 1,
            "usage": {"input_tokens": 100, "output_tokens": 10},
            "total_cost_usd": self._total,
            "model_usage_since_last_result": by_model,
            "permission_denials": self._denials,
            **({"user_message_uuids": [self._uuid]} if self._uuid else {"origin": {"kind": "task-notification"}}),
            **fields,
        }
        self.frame(**{key: value for key, value in frame.items() if key not in omit})
        self._lifecycle("cancelled" if frame["is_error"] else "completed")
        self._uuid = None
        self._open = False

    def fail(self, status, text, error="unknown", cost=0.0):
        """End the turn as Claude does after an API error."""
        message = {"id": self._new("msg"), "model": "<synthetic>", "content": [{"type": "text", "text": text}]}
        self.frame(type="assistant", message=message, error=error)
        self.result(cost, is_error=True, terminal_reason="api_error", api_error_status=status, result=text)

    # Steps: tools and requests.

    def tool(self, name="Bash", input=None):
        """Start a tool call."""
        input = input or {"command": "touch a"}
        self._call = {"tool_name": name, "tool_use_id": self._new("toolu"), "input": input}
        self.block(type="tool_use", id=self._call["tool_use_id"], name=name, input=input)

    def tool_result(self, text="ran", is_error=False):
        block = {"type": "tool_result", "tool_use_id": self._call["tool_use_id"], "content": text, "is_error": is_error}
        self.frame(type="user", message={"role": "user", "content": [block]}, parent_tool_use_id=None)

    def request(self, subtype, **fields):
        """Send a control request and go on."""
        self._request = self._new("request")
        self.frame(type="control_request", request_id=self._request, request={"subtype": subtype, **fields})

    def propose(self, name="Bash", input=None):
        """Start a tool call and ask for permission, without waiting."""
        self.tool(name, input)
        self.request("can_use_tool", **self._call)

    def withdraw(self):
        self.frame(type="control_cancel_request", request_id=self._request)

    def await_answer(self):
        try:
            self._wait(lambda: self._request in self._answers)
        except Interrupted:
            self.withdraw()
            raise
        return self._answers[self._request].get("response") or {}

    def ask(self, name="Bash", input=None):
        """Ask for permission, wait, and run the call or not."""
        self.propose(name, input)
        answer = self.await_answer()
        if answer.get("behavior") != "allow":
            self._denials.append({**self._call, "tool_input": self._call["input"]})
            self.tool_result(answer.get("message", "denied"), is_error=True)
            return
        if name == "ExitPlanMode":
            modes = [update["mode"] for update in answer.get("updatedPermissions", ()) if "mode" in update]
            self._mode = modes[0] if modes else "default"
            self.system("status", status=None, permissionMode=self._mode)
        self.tool_result()

    # Steps: waiting. An interrupt ends each of them, and the turn.

    def sleep(self, seconds):
        end = time.monotonic() + seconds
        self._wait(lambda: time.monotonic() >= end)

    def hang(self):
        self._wait(lambda: False)

    def gate(self, name="gate"):
        """Wait for `Fake.release(name)`."""
        self._wait(lambda: os.path.exists(os.path.join(FOLDER, name)))

    def await_interrupt(self):
        """Go on with the next step once an interrupt has come, without ending the turn."""
        self._interrupt.wait()
        self._interrupt.clear()

    def mark(self, name="mark"):
        log("mark", name)

    # Steps: the process.

    def exit(self, code):
        os._exit(code)

    def close(self, descriptor):
        os.close(descriptor)

    def ignore(self, *what):
        """Each is a control request's subtype, "eof", "stdin" (read no more), "signals" or "lifecycle"."""
        self._ignored.update(what)
        if "signals" in what:
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda number, _: self._note_signal(number))

    def refuse(self, subtype):
        self._refused.add(subtype)

    def session(self, session_id):
        self._session = session_id

    def grandchild(self, detached=False):
        """Start a process that ignores SIGTERM and holds our stdout and stderr."""
        import subprocess

        ready = os.path.join(FOLDER, f"{os.getpid()}-{self._new('child')}")
        argv = [sys.executable, "-I", "-S", "-c", _STUBBORN % ready]
        child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, start_new_session=detached)
        while not os.path.exists(ready):
            time.sleep(0.002)
        log("grandchild", child.pid)

    def daemon(self, clear_env=False):
        """Like `grandchild(detached=True)`, but through a parent that has exited, as with `nohup cmd &`."""
        import subprocess

        ready = os.path.join(FOLDER, f"{os.getpid()}-{self._new('child')}")
        argv = [sys.executable, "-I", "-S", "-c", _STUBBORN % ready]
        parent = f"import subprocess as s; print(s.Popen({argv!r}, stdout=-3, stderr=-3, start_new_session=True).pid)"
        env = {name: value for name, value in os.environ.items() if not clear_env or name == "SYSTEMROOT"}
        pid = int(subprocess.check_output([*argv[:-1], parent], stdin=subprocess.DEVNULL, env=env))
        while not os.path.exists(ready):
            time.sleep(0.002)
        log("daemon", pid)

    # The protocol.

    def _reset(self):
        self._open = False
        self._block = None
        self._text = ""
        self._denials = []

    def _new(self, prefix):
        self._count += 1
        return f"{prefix}_{self._count}"

    def _line(self, fields):
        text = json.dumps({"session_id": self._session, **fields}, ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-8", "backslashreplace") + b"\n"  # A lone surrogate becomes its JSON escape.

    def _write(self, data):
        with self._output:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    def _event(self, **event):
        self.frame(type="stream_event", event=event, parent_tool_use_id=None)

    def _lifecycle(self, state):
        if self._uuid and "lifecycle" not in self._ignored:
            self.frame(type="command_lifecycle", command_uuid=self._uuid, state=state)

    def _state(self, state):
        if os.environ.get("CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS") and "lifecycle" not in self._ignored:
            self.system("session_state_changed", state=state)

    def _note_signal(self, number):
        # Not `log`: a handler can run while its own thread holds the lock.
        with open(LOG, "ab", buffering=0) as file:
            file.write(b'["signal", %d]\n' % number)

    def _wait(self, condition):
        while not condition():
            if self._interrupt.wait(0.002):
                raise Interrupted

    def _read(self):
        while "stdin" not in self._ignored and (line := sys.stdin.buffer.readline()):
            frame = json.loads(line.decode())
            log("stdin", frame)
            if frame["type"] == "user":
                self._interrupt.clear()
                self._prompts.put(frame)
            elif frame["type"] == "control_response":
                self._answers[frame["response"]["request_id"]] = frame["response"]
            elif frame["request"]["subtype"] not in self._ignored:
                self._control(frame["request_id"], frame["request"])
        if not self._ignored & {"eof", "stdin"}:
            self._prompts.put(None)

    def _control(self, request_id, request):
        subtype = request["subtype"]
        if subtype in self._refused:
            self.frame(type="control_response", response={"subtype": "error", "request_id": request_id, "error": "no"})
            return
        if subtype == "set_model":
            self._model = request["model"] or "fake-model"
        elif subtype == "set_permission_mode":
            self._mode = request["mode"]
        self.frame(type="control_response", response={"subtype": "success", "request_id": request_id, "response": {}})
        if subtype == "interrupt":
            self._interrupt.set()

    def _run(self, steps):
        for name, args, kwargs in steps:
            getattr(self, name)(*args, **kwargs)

    def _turn(self, prompt):
        steps = program("turns", logged("turn"))
        log("turn", None)
        if steps is None:
            steps = [["say", ["echo: " + str(prompt["message"]["content"])[-100:]], {}]]
        self._uuid = prompt.get("uuid")
        self._state("running")
        self._lifecycle("queued")
        self._lifecycle("started")
        try:
            if not any(name == "init" for name, _, _ in steps[: self._first_result(steps)]):
                self.init()
            self._run(steps)
            if self._open:
                self.result()
        except Interrupted:
            if self._block is not None:
                self.say()
            if self._open:
                aborted = {"subtype": "error_during_execution", "terminal_reason": "aborted_streaming"}
                self.result(is_error=True, errors=["[ede_diagnostic]"], omit=["result"], **aborted)
        self._state("idle")

    @staticmethod
    def _first_result(steps):
        return next((index for index, step in enumerate(steps) if step[0] in ("result", "fail")), len(steps))

    def _main(self):
        watchdog = threading.Timer(_LIFETIME, os._exit, [99])
        watchdog.daemon = True
        watchdog.start()
        log("launch", {"pid": os.getpid(), "argv": sys.argv[2:], "cwd": os.getcwd(), "env": dict(os.environ)})
        self._run(program("launches", logged("launch") - 1) or [])
        threading.Thread(target=self._read, daemon=True).start()
        while (prompt := self._prompts.get()) is not None:
            self._turn(prompt)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, lambda *_: os._exit(0))
    try:
        Agent()._main()
    except BrokenPipeError:
        os._exit(1)
    os._exit(0)
