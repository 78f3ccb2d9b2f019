"""When a stream is read on a timer, given the time, the size and the line count of each read."""

import pytest

from activecli._host.pacing import Pacer


def rest_after(reads):
    pacer, now = Pacer(), 100.0
    for gap, lines in reads:
        now += gap
        pacer.note(now, 300 * lines, lines)
    return pacer.rest_until and pacer.rest_until - now


DENSE = [(0.001, 1)] * 33


@pytest.mark.parametrize(
    "reads",
    [DENSE, [(0.001, 1), (0.001, 1), (0.005, 5)] * 11, [*DENSE, (0.017, 17), (0.017, 5)]],
    ids=["steady", "read late by a busy host", "slowing a little"],
)
def test_a_dense_stream_is_paced(reads):
    assert rest_after(reads)


@pytest.mark.parametrize(
    "reads",
    [DENSE[:20], [(0.01, 1)] * 100, [(0.0001, 0)] * 100, [*DENSE, (0.017, 1)], [*DENSE, (0.017, 200)]],
    ids=["short", "thin", "one long line", "thinned out", "enough to fill the pipe"],
)
def test_any_other_is_read_at_once(reads):
    assert rest_after(reads) is None


@pytest.mark.parametrize(("lines", "seconds"), [(10, 0.05), (100, 0.011)])
def test_a_rest_ends_before_the_pipe_fills_or_the_text_stutters(lines, seconds):
    assert rest_after([*DENSE, (0.02, lines)]) == pytest.approx(seconds, abs=0.001)
