"""The record of a run, from which a later sandbox clears up after one that was killed."""

import ast
import os

import pytest

from tests.support import FIXTURES

STORED = (FIXTURES / "formats" / "sandbox-run-1.txt").read_text()
RUNS = ".local/state/activecli/sandbox/runs"


def leave(box, text):
    """As a killed run leaves things: its record, and a file of the agent's that a CLI would obey."""
    box.inside("true")
    (box.project / "deep").mkdir()
    (box.project / "deep" / ".mcp.json").write_text("{}")
    since = ast.literal_eval(STORED.splitlines()[0])["since"]
    record = box.home / RUNS / "left"
    record.write_text(text.replace("/TOP", str(box.top)).replace(str(since), "0"))
    return record


def test_a_record_has_a_version_and_the_keys_of_the_stored_one(box):
    with box.start("echo up; read x") as process:
        process.stdout.readline()
        (record,) = (box.home / RUNS).iterdir()
        written, stored = (ast.literal_eval(text.splitlines()[0]) for text in (record.read_text(), STORED))
        process.communicate("\n")

    assert (written["version"], written.keys()) == (1, stored.keys())


@pytest.mark.parametrize("version", ["'version': 1, ", ""], ids=["version 1", "no version"])
def test_a_stored_record_is_cleared_up(box, version):
    record = leave(box, STORED.replace("'version': 1, ", version))
    box.inside("true")

    assert not record.exists()
    assert os.listdir(box.project / "deep") == [".mcp.json.untrusted"]


def test_a_newer_record_is_left_alone_and_stops_sandboxes_only_in_its_project(box):
    record = leave(box, "{'version': 2, 'project': '/TOP/home/project'}\nin a form that is yet to come\n")
    with box.start("echo ran") as process:
        output, errors = process.communicate()

    assert (process.returncode, output) == (1, "")
    assert "A newer activecli" in errors
    assert str(record) in errors
    (box.home / "other").mkdir()
    assert box.inside("echo ran", folder=box.home / "other") == "ran"
    assert list(record.parent.iterdir()) == [record]
    assert os.listdir(box.project / "deep") == [".mcp.json"]
