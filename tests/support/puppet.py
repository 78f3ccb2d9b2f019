"""A provider whose CLI does what each prompt lists, for the engine's side of budgets, notices, trust and versions.

A prompt is words: `call` is a model call that asks for a tool, `more` one after which the turn goes on unannounced, and
`last` the final one. `loop` repeats `call` until an interrupt, `crash` exits, and `plan` proposes a plan. Each model
call uses 110 tokens and costs a cent. `limit:SECONDS` fails for a rate limit that ends then, `wait:SECONDS` is the
CLI's own retry after one, `sleep:SECONDS` is silence, and `compact:SECONDS` a silent compaction.
"""

import sys

from activecli import Capabilities, Permissions, PlanEvent, Provider, RetryEvent, ToolCallEvent, ToolResultEvent, Usage
from activecli._providers.failures import failure
from activecli.adapter import Adapter, Launch, Spent, TurnEnded

_CLI = """
import json, os, sys, time
if "--version" in sys.argv:
    sys.exit(print(os.environ["VERSION"]))
print(json.dumps({"do": "hello"}), flush=True)
for line in sys.stdin:
    with open(os.environ["LOG"], "a") as log:
        log.write(line)
    if json.loads(line)["do"] == "crash":
        sys.exit(3)
    step, _, seconds = json.loads(line)["do"].partition(":")
    time.sleep(float(seconds) if step in ("sleep", "compact") else 0)
    print(line, end="", flush=True)
"""


class PuppetAdapter(Adapter):
    def __init__(self, setup, options):
        super().__init__(setup)
        self.options, self.steps, self.calls = options, [], 0

    def start(self):
        pass

    def needs_restart(self, setup):
        return False

    def prompt(self, prompt):
        self.steps, self.calls = prompt.text.split(), 0
        self.advance()

    def advance(self):
        step = self.steps[0] if self.steps[0] == "loop" else self.steps.pop(0)
        self.compacting = step.startswith("compact")
        self.send({"do": step})

    def totals(self):
        usage = Usage(input_tokens=100 * self.calls, output_tokens=10 * self.calls)
        return {"usage": usage, "cost_usd": None if self.options.get("unpriced") else self.calls / 100}

    def handle(self, frame, line):
        step, _, seconds = frame["do"].partition(":")
        if step == "hello":
            self.version, self.may_be_old, self.ready = self.options.get("version"), True, True
            for text in self.options.get("warnings", ()):
                self.notice(text)
        elif step == "plan":
            self.output.append(PlanEvent(request_id=self.new_id(), text="The plan"))
        elif step == "limit":
            self.output.append(TurnEnded(error=failure("Puppet", "no", status=429, retry_after=float(seconds))))
        elif step == "wait":
            self.output.append(RetryEvent(attempt=1, reason="HTTP 429", delay=float(seconds)))
            self.advance()
        else:
            self.calls += 1
            self.output.append(Spent(**self.totals()))
            if step in ("call", "loop"):
                call = self.new_id()
                self.output += ToolCallEvent(id=call, name="tool"), ToolResultEvent(id=call)
            if step == "last":
                self.output.append(TurnEnded(text="the answer", **self.totals()))
            elif self.steps:
                self.advance()
            else:
                self.output.append(TurnEnded(interrupted=True))
        return True

    def interrupt(self):
        self.steps = []

    def answer(self, request_id, answer):
        self.advance()


class Puppet(Provider):
    name = "puppet"
    oldest = "2.5.0"
    install_hint = "get puppet"
    capabilities = Capabilities(modes=frozenset(Permissions), trust_project=True, usage=True, cost=True)

    def check_option(self, name, value):
        return value

    def launch(self, setup, environ):
        return Launch([], left_out=() if setup.trust_project else tuple(self.options.get("left_out", ())))

    def payload(self, setup, prompt):
        return {}

    def adapter(self, setup, environ):
        return PuppetAdapter(setup, self.options)


def puppet(folder, *, says="3.0.0", **options):
    """The provider. `folder / "log"` gets a line for each step, and `says` is its answer to `--version`."""
    env = {"LOG": str(folder / "log"), "VERSION": says}
    return Puppet([sys.executable, "-I", "-S", "-c", _CLI], env=env, **{"version": "3.0.0", **options})


def steps_taken(folder):
    return (folder / "log").read_text().count("\n") if (folder / "log").exists() else 0
