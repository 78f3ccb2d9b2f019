"""The line framer gives the same lines wherever the pipe cuts the stream."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from activecli._wire import LineFramer, LineTooLong

PIECES = st.sampled_from([b"\n", b"\r", b" ", b"{}", b"\xff", b"long enough", "한😀\u2028".encode()])


@st.composite
def chunked_streams(draw):
    stream = b"".join(draw(st.lists(PIECES, max_size=30)))
    cuts = sorted({0, len(stream), *draw(st.lists(st.integers(0, len(stream))))})
    return [stream[start:end] for start, end in pairwise(cuts)]


def framed(chunks, limit):
    framer = LineFramer(limit)
    lines = [line for chunk in [*chunks, b""] for line in framer.feed(chunk)]
    return [bytes(line).removesuffix(b"\n") for line in lines]  # Only now, so that a buffer which is reused shows.


@given(chunked_streams())
def test_lines_do_not_depend_on_chunk_boundaries(chunks):
    assert framed(chunks, 1000) == b"".join(chunks).split(b"\n")


@given(chunked_streams())
def test_the_limit_is_exact_wherever_the_chunks_end(chunks):
    lines = b"".join(chunks).split(b"\n")
    longest = max(map(len, lines))
    assert framed(chunks, longest) == lines
    if longest:
        with pytest.raises(LineTooLong):
            framed(chunks, longest - 1)
