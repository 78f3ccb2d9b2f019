# Generated from tests/_async/test_faults_startup.py by build_sync.py. Do not edit.
"""A CLI that cannot be found, started, logged in or resumed."""

import uuid

import pytest

from activecli import (
    ActiveCliError,
    AuthError,
    Claude,
    CliExitedError,
    CliNotFoundError,
    Command,
    DeadlineError,
    ResumeError,
    RetryPolicy,
    WorkingDirError,
)
from tests.support.fakes import do
from tests.support.leaks import is_running
from tests.support.twins import Tools

NO_SUCH_SESSION = [
    do.result(
        0,
        subtype="error_during_execution",
        is_error=True,
        errors=["No conversation found with session ID"],
        startup_failure_reason="resume_target_not_found",
        omit=["result", "origin", "terminal_reason"],
    ),
    do.exit(1),
]


def test_a_missing_binary_is_named_and_the_message_is_kept(tmp_path):
    with Command.open(Claude(tmp_path / "no-such-cli")) as command:
        command.set_message("keep me")
        with pytest.raises(CliNotFoundError, match="no-such-cli") as caught:
            command.send()
        assert "binary=" in str(caught.value)
        assert command.message == "keep me"


def test_a_binary_that_cannot_be_run_is_named(tmp_path):
    (tmp_path / "not-a-program").write_text("hello")
    with Command.open(Claude(tmp_path / "not-a-program")) as command:
        with pytest.raises(ActiveCliError, match="not-a-program"):
            command.start()


def test_a_missing_directory_is_named_and_nothing_runs_elsewhere(fake, tmp_path):
    with Command.open(fake.provider(), working_dir=tmp_path / "not-yet") as command:
        with pytest.raises(WorkingDirError, match="not-yet"):
            command.send("hi")
        assert fake.launches == []
        (tmp_path / "not-yet").mkdir()
        command.ask("hi")
    assert fake.launches[0]["cwd"] == str((tmp_path / "not-yet").resolve())


def test_a_login_prompt_at_start_up_is_bounded_and_shown(fake):
    fake.launch(do.raw("Visit the login page to continue\n"), do.stderr("no credentials\n"), do.mark(), do.hang())
    provider = fake.provider(startup_timeout=0.2, on_spawn=lambda *_: fake.await_mark())
    with Command.open(provider) as command:
        with pytest.raises(DeadlineError, match="start") as caught:
            command.send("hi")
        assert not is_running(fake.pids[0])
        assert "Visit the login page" in str(caught.value)
        assert "no credentials" in caught.value.stderr


def test_an_exit_before_the_handshake_reaches_every_waiter(fake):
    for _ in range(2):
        fake.launch(do.stderr("error: unknown option '--frobnicate'\n"), do.exit(2))
    with Command.open(fake.provider()) as command:
        errors = Tools.gather(command.start, lambda: command.send("hi"))
        for error in errors:
            assert isinstance(error, CliExitedError)
            assert (error.exit_code, error.provider) == (2, "claude")
            assert "--frobnicate" in str(error)
            assert "start" in str(error)


def test_a_failed_start_can_be_tried_again(fake):
    fake.launch(do.exit(1))
    with Command.open(fake.provider()) as command:
        with pytest.raises(CliExitedError):
            command.set_message("hi").send()
        assert (command.ask()).text == "echo: hi"
    assert fake.option("--resume") is None


@pytest.mark.parametrize("how", ["interrupt", "stop"])
def test_start_up_can_be_given_up_from_elsewhere(fake, how):
    fake.launch(do.mark(), do.hang())
    with Command.open(fake.provider()) as command:

        def give_up():
            Tools.until(fake.reached)
            getattr(command, how)()

        outcome, error = Tools.gather(lambda: command.ask("never sent"), give_up)
        assert error is None
        assert outcome.status == "interrupted"
        assert not is_running(fake.pids[0])
        assert (command.ask("next")).text == "echo: next"
    assert fake.prompts == ["next"]


def test_one_process_is_started_ahead_of_need_and_serves_every_turn(fake):
    with Command.open(fake.provider()) as command:
        assert command.pid is None
        Tools.gather(command.start, command.start)
        assert fake.controls == ["initialize"]
        for prompt in "abc":
            assert (command.ask(prompt)).text == "echo: " + prompt
        assert fake.pids == [command.pid]


def test_a_logged_out_cli_raises_and_is_not_retried(fake):
    fake.turn(do.fail(None, "Not logged in · Please run /login", "authentication_failed"))
    with Command.open(fake.provider(), retry=RetryPolicy(initial_backoff=0)) as command:
        with pytest.raises(AuthError, match="Not logged in") as caught:
            command.ask("hi")
    assert "claude auth login" in str(caught.value)
    assert fake.prompts == ["hi"]


def test_a_rejected_key_raises_without_waiting_for_the_clis_own_retries(fake):
    retry = do.system("api_retry", attempt=1, retry_delay_ms=600, error_status=401, error="authentication_failed")
    fake.turn(retry, do.hang())
    with Command.open(fake.provider()) as command:
        with pytest.raises(AuthError):
            command.ask("one")
        assert (command.ask("two")).text == "echo: two"


def test_a_refused_resume_never_starts_afresh(fake):
    session = str(uuid.uuid4())
    fake.launch(*NO_SUCH_SESSION).launch(*NO_SUCH_SESSION)
    with Command.open(fake.provider(), resume=session) as command:
        for _ in range(2):
            with pytest.raises(ResumeError, match=session):
                command.ask("hi")
    assert [fake.option("--resume", launch) for launch in range(len(fake.launches))] == [session, session]
    assert fake.prompts == []


def test_a_resume_that_answers_with_another_id_is_an_error(fake):
    session = str(uuid.uuid4())
    fake.launch(do.session(str(uuid.uuid4())))
    with Command.open(fake.provider(), resume=session) as command:
        with pytest.raises(ResumeError):
            command.ask("hi")
        assert command.session_id == session
        assert command.history == []


def test_losing_a_session_that_had_a_turn_is_an_error(fake):
    fake.launch().launch(*NO_SUCH_SESSION)
    with Command.open(fake.provider()) as command:
        command.ask("one")
        command.stop()
        with pytest.raises(ResumeError):
            command.ask("two")


def test_a_session_that_died_before_it_was_saved_gets_a_new_id(fake, caplog):
    fake.turn(do.exit(137)).launch().launch(*NO_SUCH_SESSION)
    with Command.open(fake.provider()) as command:
        first = command.session_id
        with pytest.raises(CliExitedError):
            command.ask("one")
        assert (command.ask("two")).text == "echo: two"
        assert command.session_id == fake.option("--session-id") != first
    assert "WARNING" in [record.levelname for record in caplog.records]


def test_a_saved_command_resumes_in_its_own_directory(fake, project):
    with Command.open(fake.provider(), working_dir=project) as command:
        command.ask("one")
        state, session = command.save(), command.session_id
    with Command.load(state, fake.provider()) as command:
        command.ask("two")
        assert command.total_cost_usd == pytest.approx(0.02)
    assert (fake.option("--resume"), fake.launches[1]["cwd"]) == (session, str(project))
