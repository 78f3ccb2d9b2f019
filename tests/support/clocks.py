"""Time that passes for one turn's limits alone, so that no test races a short `timeout` against a CLI."""


def passing(command, seconds):
    """Yields what to wait for. By the end, the driver has judged the limits of the running turn at the later time."""
    inbox, turn = command._state.inbox, command.turn

    def looks():
        for _ in range(2):  # The second look begins only after the first is over.
            inbox.poke()
            yield lambda: not inbox.poked or turn.done

    yield from looks()
    attempt = turn._state.attempt
    for name in "_started", "heard", "_paused_at", "_waits_until":
        if (moment := getattr(attempt, name)) is not None:
            setattr(attempt, name, moment - seconds)
    yield from looks()
