"""Jobs that the user stops are not failures."""

from activecli import Batch
from activecli.testing import fail, hang
from tests.support.twins import Tools


def test_leaving_the_block_fails_no_job_and_a_rerun_does_the_stopped_one(claude, agent_script, project, tmp_path):
    agent_script.route("heron", fail(400))
    agent_script.route("egret", hang())
    options = {"working_dir": project, "journal": tmp_path / "journal", "concurrency": 1, "warm": 0}
    with Batch(claude, **options) as batch:
        outcomes = batch.map(["heron", "egret"])
        assert not next(outcomes).ok
        Tools.until(lambda: "egret" in agent_script.requests[-1].text)
    assert (batch.stats.done, batch.stats.failed, batch.stats.running) == (0, 1, 0)
    with Batch(claude, **options) as batch:
        assert [(outcome.ok, outcome.replayed) for outcome in batch.map(["egret"])] == [(True, False)]
