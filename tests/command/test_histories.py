"""Random sequences of ask, fork, rewind, switch, stop, save and load, against a list of what each command knows."""

import random
import re
from contextlib import ExitStack

import pytest
from msgspec.structs import replace

from activecli import Claude, Command, RateLimitError
from activecli._providers import resolve
from activecli.testing import run, usage_limit

STEPS = [*["ask"] * 4, *["fork", "rewind"] * 2, "fail", "switch", "stop", "save", "load", "portable"]


class Reteller(Claude):
    """A second CLI, which has no fork or rewind of its own."""

    name = "reteller"
    capabilities = replace(Claude.capabilities, native_fork=False, native_rewind=False)


def walk(seed, providers, script, folder, length):
    rng, log = random.Random(seed), []
    known, saves = {}, []  # For each command and save, the marks of its turns, with a result for those that have one.

    def ask(command, number, *, failing=False):
        for other in known:  # Two that come from one save may not have its session open at once.
            if other is not command and other.session_id == command.session_id:
                other.stop()
        expected, result = [*(mark for mark, _ in known[command]), f"mark-{number}"], None
        if failing:
            script.add(run("ls"), usage_limit())
            with pytest.raises(RateLimitError):
                command.ask(expected[-1])
        else:
            result = command.ask(expected[-1])
        assert re.findall(r"mark-\d+", script.requests[-1].transcript) == expected, log
        known[command].append((expected[-1], result))

    def point(command):
        """A result to go back to, and how many turns that keeps."""
        places = [(result, at + 1) for at, (_, result) in enumerate(known[command]) if result is not None]
        return rng.choice(places) if places and rng.random() < 0.6 else (None, None)

    with ExitStack() as stack:
        options = {"on_permission": lambda request: request.approve()}
        known[stack.enter_context(Command.open(providers[0], working_dir=folder, **options))] = []
        for number in range(length):
            command, step = rng.choice(list(known)[-3:]), rng.choice(STEPS)
            log.append((list(known).index(command), step))
            if step in ("ask", "fail"):
                ask(command, number, failing=step == "fail")
            elif step == "fork":
                after, count = point(command)
                fork = command.fork(after=after, provider=rng.choice([None, *providers]))
                known[stack.enter_context(fork)] = known[command][:count]
            elif step == "rewind" and known[command]:
                after, count = point(command)
                command.rewind(files=False, after=after)
                known[command] = known[command][: count or -1]
            elif step == "switch":
                command.provider = rng.choice(providers)
            elif step == "stop":
                command.stop()
            elif step in ("save", "portable"):
                saves.append((command.save(portable=step == "portable"), command.provider, known[command][:]))
            elif step == "load" and saves:
                state, provider, turns = rng.choice(saves)
                known[stack.enter_context(Command.load(state, provider, **options))] = turns[:]
        for number, command in enumerate(known, length):
            ask(command, number)
            assert len(command.history) == sum(result is not None for _, result in known[command])
            command.stop()


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(n, marks=pytest.mark.thorough) for n in range(4, 40))])
def test_each_command_knows_its_own_turns_once_and_no_others(seed, agent_script, project):
    first = agent_script.provider()
    walk(seed, [first, Reteller(first.binary, clear_env=True, env=first.env)], agent_script, project, 40)


@pytest.mark.thorough
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "names", ["claude codex", "codex claude", "codex gemini", "opencode claude", "gemini opencode"]
)
def test_so_does_each_on_the_real_clis(names, real_cli, agent_script, project):
    providers = [resolve(name).replace(binary=real_cli(name), kill_grace=10) for name in names.split()]
    walk(names, list(map(agent_script.provider, providers)), agent_script, project, 30)
