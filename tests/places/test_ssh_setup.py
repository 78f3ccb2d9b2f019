"""What `Ssh` accepts, how it logs in, and what it says when it cannot. No agent runs here."""

import os
import pickle
import shutil
import socket
import subprocess
from contextlib import closing, contextmanager

import pytest

from activecli import Claude, CliNotFoundError, Command, PlaceError, Sandbox, Ssh, WorkingDirError
from activecli._places.sites import machine_for
from tests.support.sshd import HOME, new_key, until

ABSENT = Claude(binary="no-such-cli")


def failure(place, kind=PlaceError, provider=ABSENT):
    with pytest.raises(kind) as caught, Command.open(provider, place=place, working_dir=f"{HOME}/project") as command:
        command.ask("go")
    return str(caught.value)


def logged_in(place, provider=ABSENT):
    return closing(machine_for(place, provider, HOME))


def variables(place, provider=ABSENT):
    with logged_in(place, provider) as machine:
        return machine.environment(provider)


@contextmanager
def running(*argv):
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture
def key_agent(tmp_path_factory, monkeypatch, far):
    path = tmp_path_factory.mktemp("agent") / "s"
    with running("ssh-agent", "-D", "-a", path):
        until(path.exists)
        monkeypatch.setenv("SSH_AUTH_SOCK", str(path))
        yield


def test_it_is_a_plain_value(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    place = Ssh("ci@box", args=["-4p2222", "-F", "config", "-oForwardAgent=no"], lease=5, place=Sandbox())
    assert place.args == ("-4", "-p", "2222", "-F", str(tmp_path / "config"), "-o", "ForwardAgent=no")
    assert pickle.loads(pickle.dumps(place)) == place == place.replace(lease=5)
    assert len({place, place.replace(lease=5), place.replace(lease=6)}) == 2


@pytest.mark.parametrize("host", ["box", "a.b-c_d", "me@corp.example@box", "ssh://ci@box:22", "::1", "fe80::1%eth0"])
def test_usual_destinations_are_taken(host):
    assert Ssh(host).host == host


@pytest.mark.parametrize(
    "host", ["", "-oProxyCommand=x", " -v", "ci@-v", "ssh://-v", "ssh://-l@box", "a b", "a;b", "$(x)", "`x`@box", "ci@"]
)
def test_a_host_cannot_be_an_option_or_shell_syntax(host):
    with pytest.raises(ValueError, match="host must"):
        Ssh(host)


def test_a_password_is_refused_and_not_shown():
    with pytest.raises(ValueError, match="password") as caught:
        Ssh("ssh://ci:hunter2@box")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"args": ["-p"]}, "requires argument"),
        ({"args": ["other-host"]}, "only options"),
        ({"args": ["-A"]}, "-A not recognized"),
        ({"args": ["-tt"]}, "-t not recognized"),
        ({"args": ["-L", "80:x:80"]}, "-L not recognized"),
        ({"args": ["-o", "forwardagent yes"]}, "cannot change ForwardAgent"),
        ({"args": ["-oBatchMode=no"]}, "cannot change BatchMode"),
        ({"args": ["-oRemoteForward=80 x:80"]}, "cannot change RemoteForward"),
        ({"args": ["-oSetEnv=KEY=secret"]}, "provider's env="),
        ({"args": "-p 22"}, "list of strings"),
        ({"lease": 0}, "more than 0"),
        ({"lease": None}, "a number"),
        ({"python": "-c"}, "python must"),
        ({"program": ""}, "program must"),
        ({"place": Ssh("box")}, "a Sandbox"),
    ],
)
def test_wrong_options_are_named(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        Ssh("box", **options)


def test_the_cli_has_the_logins_variables_and_none_of_this_programs(far, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "of-this-program")
    for folder in ".local/bin", ".nvm/versions/node/v20.1.0/bin", ".nvm/versions/node/v22.0.0/bin", ".nvm/alias":
        (far.home / folder).mkdir(parents=True)
    (far.home / ".nvm/alias/default").write_text("20\n")
    (far.home / ".bashrc").write_text("export THEIRS=1 UNWANTED=1 CLAUDECODE=1")
    found = variables(far.place(), ABSENT.replace(env={"GIVEN": "2", "UNWANTED": None}))
    assert (found["HOME"], found["USER"], found["THEIRS"], found["GIVEN"]) == (HOME, "far", "1", "2")
    assert not {"ANTHROPIC_API_KEY", "UNWANTED", "CLAUDECODE"} & set(found)
    assert found["PATH"].split(":")[-2:] == [f"{HOME}/.local/bin", f"{HOME}/.nvm/versions/node/v20.1.0/bin"]
    assert variables(far.place(), ABSENT.replace(clear_env=True, env={"GIVEN": "2"})) == {"GIVEN": "2"}


@pytest.mark.usefixtures("key_agent")
def test_nothing_that_is_configured_for_a_person_comes_along(far, tmp_path):
    far.configure(f"ForwardAgent yes\nRemoteForward /tmp/forwarded 127.0.0.1:{far.port}\nRequestTTY force")
    control = subprocess.run(far.ssh("box", "env; ls /tmp"), capture_output=True, text=True, input="").stdout
    assert all(word in control for word in ("SSH_AUTH_SOCK=", "SSH_TTY=", "forwarded"))
    (far.folder / "tmp/forwarded").unlink()

    far.configure("RemoteCommand exit 3\nSessionType none\nStdinNull yes\nForkAfterAuthentication yes\nForwardX11 yes")
    far.configure(f"PermitLocalCommand yes\nLocalCommand touch {tmp_path}/ran")
    with logged_in(far.place()) as machine:
        assert not {"SSH_AUTH_SOCK", "SSH_TTY", "DISPLAY"} & set(machine.greeting.environ)
        assert "forwarded" not in machine.entries("/tmp")
    assert not (tmp_path / "ran").exists()


@pytest.mark.usefixtures("key_agent")
def test_a_shared_connection_is_used_and_left_alone(far, tmp_path_factory):
    far.configure(f"ControlMaster auto\nControlPath {tmp_path_factory.mktemp('c')}/s\nForwardAgent yes")
    with running(*far.ssh("box", "echo $SSH_AUTH_SOCK; cat")) as session:
        assert session.stdout.readline().startswith("/")
        (far.folder / "key").unlink()  # Only the shared connection can let it in now.
        assert "SSH_AUTH_SOCK" not in variables(far.place())
        until(lambda: not any("python" in line for line in far.processes()))
        print("still there", file=session.stdin, flush=True)
        assert session.stdout.readline() == "still there\n"


def test_it_offers_no_shared_connection_but_spares_that_of_a_jump_host(far, tmp_path_factory):
    sockets = tmp_path_factory.mktemp("c")
    far.configure(f"ControlMaster auto\nControlPersist 60\nControlPath {sockets}/%n")
    assert variables(far.place())["USER"] == "far"
    assert os.listdir(sockets) == []
    try:
        assert variables(far.place("127.0.0.1", args=["-J", "box"]))["USER"] == "far"
        assert os.listdir(sockets) == ["box"]
    finally:
        asked = subprocess.run(far.ssh("-O", "exit", "box"), capture_output=True)
    assert asked.returncode == 0


@pytest.mark.parametrize(
    "shell", ["bash", "dash", *(pytest.param(name, marks=pytest.mark.thorough) for name in ("zsh", "tcsh", "fish"))]
)
def test_banners_chatter_and_odd_shells_do_no_harm(far, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    (far.folder / "banner").write_text("Permission denied (to strangers).\n")
    with (far.folder / "sshd_config").open("a") as file:
        file.write("Banner /srv/banner\n")
    (far.home / ".config/fish").mkdir(parents=True)
    for name in ".bashrc", ".zshenv", ".cshrc", ".config/fish/config.fish":
        (far.home / name).write_text("seq 20000; head -c 3000 /bin/sh; sh -c 'echo oh >&2'; printf 'no newline'\n")
    odd = 'it\'s a $x \\\\ !b "*" python'
    (far.home / odd).symlink_to(shutil.which("python3", path="/usr/local/bin:/usr/bin"))
    far.hand_over()
    assert variables(far.place(f"far-{shell}@box", python=f"~/{odd}"))["SHELL"] == f"/bin/{shell}"
    assert "there is no python9 there" in failure(far.place(f"far-{shell}@box", python="python9"))


def test_an_unknown_or_changed_host_key_is_not_accepted(far):
    known = far.folder / "known_hosts"
    known.write_text("")
    far.configure("LogLevel QUIET")
    assert f"host key is not known. Run `ssh -F {far.config} box` once" in failure(far.place())
    assert known.read_text() == ""
    known.write_text(f"box {new_key(far.folder / 'other')}")
    assert "host key has changed" in failure(far.place())


@pytest.mark.parametrize("jump", [False, True])
def test_a_refused_login_asks_nobody(far, tmp_path, monkeypatch, jump):
    (askpass := tmp_path / "askpass").write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    askpass.chmod(0o755)
    monkeypatch.setenv("SSH_ASKPASS", str(askpass))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    (far.folder / "key.pub").write_text("")
    place = far.place("127.0.0.1", args=["-J", "box"]) if jump else far.place()
    assert "refused the login" in (message := failure(place))
    assert "ssh-add" in message
    assert not (tmp_path / "asked").exists()


def test_a_machine_that_cannot_be_reached(far):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "cannot be reached" in failure(far.place(args=["-p", str(closed.getsockname()[1])]))
    assert "name was not found" in failure(far.place("::1", args=["-4"]))  # No name server is asked for this.
    far.freeze()
    assert "cannot be reached" in failure(far.place(args=["-oConnectTimeout=1"]))


def test_what_is_missing_is_named(far, tmp_path):
    assert "Install OpenSSH's client" in failure(far.place(program=tmp_path / "ssh"))
    assert "does not accept its configuration" in failure(far.place(args=["-oNoSuchThing=1"]))
    assert "the account has a shell" in failure(far.place("far-false@box"))
    assert "no no-such-cli in the machine box. Install it there" in failure(far.place(), CliNotFoundError)


@pytest.mark.parametrize("folder", [None, "app", "~other/app"])
def test_a_folder_that_means_nothing_there_is_refused(folder):
    with pytest.raises(WorkingDirError, match="~/folder"):
        Command.open(ABSENT, place=Ssh("box"), working_dir=folder)


def test_a_sandbox_that_cannot_be_had_there_runs_nothing(far):
    assert "On box: read= names /srv/home/absent" in failure(far.place(place=Sandbox(read=["~/absent"])))
    (far.folder / "key.pub").write_text("")
    assert "refused the login" in failure(far.place(place=Sandbox()))
