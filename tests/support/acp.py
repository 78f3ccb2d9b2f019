"""An ACP adapter with no process: a test plays the agent, and says when time passes."""

import json

from activecli.adapter import Alarm, Prompt, Setup


class Wire:
    """The agent's end of an adapter."""

    def __init__(self, provider, **setup):
        self.adapter = provider().adapter(Setup(**{"working_dir": "/proj", **setup}), {})
        self.adapter.start()

    @property
    def sent(self):
        return [json.loads(line) for line in b"".join(self.adapter.outgoing).splitlines()]

    def feed(self, **frame):
        self.adapter.receive([json.dumps(frame, separators=(",", ":")).encode() + b"\n"])
        return self.adapter.take_output()

    def reply(self, **body):
        return self.feed(id=[frame["id"] for frame in self.sent if "method" in frame and "id" in frame][-1], **body)

    def update(self, kind, /, session="s", **fields):
        return self.feed(
            method="session/update", params={"sessionId": session, "update": {"sessionUpdate": kind, **fields}}
        )

    def say(self, text, kind="agent_message_chunk", **fields):
        return self.update(kind, **fields, content={"type": "text", "text": text})

    def ask(self, **call):
        options = [{"optionId": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]
        params = {"sessionId": "s", "toolCall": {"toolCallId": "c", **call}, "options": options}
        return self.feed(id=0, method="session/request_permission", params=params)

    def begin(self, **prompt):
        self.reply(result={"protocolVersion": 1})
        self.reply(result={"sessionId": "s"})
        self.adapter.prompt(Prompt(text="go", **prompt))
        self.adapter.take_output()
        return self

    def wait(self, output):
        """`output` without its alarms, and with all that comes once they have rung."""
        while alarms := [item for item in output if isinstance(item, Alarm)]:
            first = min(alarms, key=lambda alarm: alarm.delay)
            first.action()
            output = [item for item in output if item is not first] + self.adapter.take_output()
        return output
