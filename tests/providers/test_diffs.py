"""The diffs of edits, judged by git."""

import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from activecli._providers import diffs
from tests.support.patches import applied

texts = st.lists(st.sampled_from(["a\n", "b\n", "c\r\n", "\n", "-- x\n", "é\x0c\u2028", "+"]), max_size=25).map("".join)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(old=st.none() | texts, new=texts.filter(bool))
def test_git_makes_the_new_text_from_the_old(old, new):
    if old != new:
        with tempfile.TemporaryDirectory() as folder:
            assert applied(diffs.unified(folder, "file", old, new), {"file": old}) == {"file": new}


@pytest.mark.parametrize("name", ["a b", 'quo"te', "new\n+line", "é", "deep/er"])
def test_any_name_adds_no_line_and_names_its_file(tmp_path, name):
    diff = diffs.unified(str(tmp_path), str(tmp_path / name), "old\n", "new\n")
    assert diff.count("\n") == 5
    assert applied(diff, {name: "old\n"}) == {name: "new\n"}
    assert applied(diffs.unified(str(tmp_path), name, "old\n", None), {name: "old\n"}) == {}


def test_distant_changes_to_a_long_file_stay_small(tmp_path):
    lines = [f"line {number}\n" for number in range(50_000)]
    old, lines[10], lines[40_000] = "".join(lines), "first\n", "second\n"
    diff = diffs.unified(str(tmp_path), "file", old, "".join(lines))
    assert diff.count("\n") == 2 + 2 * 9
    assert applied(diff, {"file": old}) == {"file": "".join(lines)}


def test_an_empty_file_is_created_and_deleted_among_other_diffs(tmp_path):
    steps = ("new one", None, ""), ("text", "a\n", "b\n"), ("gone", "", None)
    diff = "".join(diffs.unified(str(tmp_path), *step) for step in steps)
    assert applied(diff, {"text": "a\n", "gone": ""}) == {"new one": "", "text": "b\n"}
