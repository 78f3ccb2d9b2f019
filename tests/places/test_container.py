"""`Container`. The tests that use podman run with `nox -s container`."""

import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from activecli import Claude, CliNotFoundError, Command, Container, NoticeEvent, PlaceError, UnsupportedError
from activecli._places.container import ContainerSite
from activecli._places.machine import PlaceMachine
from activecli.testing import run, say
from tests.places.test_sandbox_gate import HOOKS
from tests.places.test_sandbox_project import REPOSITORY
from tests.support.agents import of_type
from tests.support.checkouts import AUTHOR
from tests.support.hosts import host, working_in
from tests.support.podman import IMAGE
from tests.support.web import PUBLIC, pretend, serving

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="A container needs Linux.")


def shell(provider, script, project, place, line):
    """What a command of the agent's prints, and the notices."""
    script.add(run(line), say("done"))
    events = []
    options = {"permissions": "ask-before-edit", "on_permission": lambda event: event.approve()}
    with Command.open(provider, working_dir=project, place=place, on_event=events.append, **options) as command:
        command.ask("go")
    return "".join(script.requests[-1].tool_results), [event.text for event in of_type(NoticeEvent, events)]


def start(provider, project, place):
    with Command.open(provider, working_dir=project, place=place) as command:
        command.ask("go")


def configure(claude, settings):
    (path := Path(claude.env["CLAUDE_CONFIG_DIR"], "settings.json")).parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(settings))
    return path


def until(condition):
    while not condition():
        time.sleep(0.02)


def test_it_is_a_value():
    place = Container(
        "image", read="~/data", network=["index.example.com"], engine=Path("docker"), args=["--memory=1g"]
    )
    assert pickle.loads(pickle.dumps(place)) == place == place.replace()
    assert (place.read, place.engine) == (("~/data",), "docker")


@pytest.mark.parametrize(
    "arg", ["-eKEY=hunter2", "--env=KEY=hunter2", "--net=host", "--pull", "-d", "-it", "--name", "--"]
)
def test_an_option_that_would_undo_a_promise_is_refused(arg):
    with pytest.raises(ValueError, match="args cannot hold") as raised:
        Container("image", args=[arg])
    assert "hunter2" not in str(raised.value)


def test_a_missing_engine_is_named(agent_script, project):
    with pytest.raises(PlaceError, match=r"needs no-such-engine.*apt install podman"):
        start(agent_script.provider(), project, Container("image", engine="no-such-engine"))
    assert agent_script.requests == []


def test_an_engine_that_the_agent_could_write_is_not_run(agent_script, project):
    (project / "podman").touch(0o755)
    with pytest.raises(PlaceError, match="none outside the agent's folders"):
        start(agent_script.provider(), project, Container("image", engine=project / "podman"))


def test_an_engine_on_another_machine_is_refused(agent_script, project, tmp_path, monkeypatch):
    (tmp_path / "docker").touch(0o755)
    monkeypatch.setenv("DOCKER_HOST", "ssh://far.test")
    with pytest.raises(UnsupportedError, match="DOCKER_HOST"):
        start(agent_script.provider(), project, Container("image", engine=tmp_path / "docker"))


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"image": "localhost/absent"}, PlaceError, "podman pull localhost/absent"),
        ({"read": ()}, PlaceError, "has no /usr/bin/python3.*python="),
        ({"read": "/usr"}, CliNotFoundError, "in the container. Install it there"),
        ({"args": ["--no-such-option"]}, PlaceError, "no-such-option"),
        ({"args": ["--user=4321"]}, PlaceError, "cannot write the project"),
    ],
)
def test_a_start_that_fails_says_why(claude, project, podman, container_place, changes, error, words):
    with pytest.raises(error, match=words):
        start(claude, project, container_place.replace(**changes))
    assert podman.containers() == os.listdir(project) == []
    assert podman("images", "--format={{.Repository}}").split() == [IMAGE]


@pytest.mark.parametrize("confined", [True, False])
def test_what_the_agent_can_read_and_write(claude, agent_script, tmp_path, container_place, confined):
    project = tmp_path / 'a, "b"=c:d'
    for name in project.name, "private", "shown", "out":
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(f"[{name}]")
    subprocess.run(["git", "init", "-q", project], check=True)
    (project / "inner/.claude").mkdir(parents=True)
    (project / "inner/.claude/settings.json").write_text("{}")
    (tmp_path / "link").symlink_to(project)
    open_to_it = "new", "../out/new"
    closed = ".git/new", ".codex/new", "inner/.claude/new", "../link/.git/other", "../shown/new", "../private/new"
    line = f"cat ../{{private,shown}}/file; mkdir .codex; touch {' '.join(open_to_it + closed)}; echo i=$OF_THE_IMAGE"
    place = container_place.replace(read=[*container_place.read, tmp_path / "shown"], write=tmp_path / "out")
    printed, _ = shell(claude, agent_script, tmp_path / "link", place if confined else None, line)
    assert "[shown]" in printed
    assert ("[private]" in printed, "i=1" in printed) == (not confined, confined)
    written = [name for name in open_to_it + closed if (project / name).exists()]
    assert written == [*open_to_it, *(() if confined else closed)]
    assert (project / "new").stat().st_uid == os.geteuid()


def test_a_folder_that_is_swapped_meanwhile_is_not_shown(claude, agent_script, project, tmp_path, container_place):
    for name in "shown", "private":
        (tmp_path / name).mkdir()
    engine = tmp_path / "slow-engine"
    swap = f"cd {tmp_path} && rmdir shown && ln -s private shown"
    engine.write_text(f'#!/bin/sh\n[ $1 = run ] && {swap}\nexec podman "$@"\n')
    engine.chmod(0o755)
    place = container_place.replace(engine=engine, read=[*container_place.read, tmp_path / "shown"])
    with pytest.raises(PlaceError, match=r"another file was mounted at .*shown"):
        start(claude, project, place)
    assert agent_script.requests == []


@pytest.mark.parametrize("confined", [True, False])
def test_a_protected_name_cannot_be_made_further_down(
    claude, agent_script, project, tmp_path, container_place, confined
):
    (tmp_path / "link").symlink_to(project)
    files = "a/.mcp.json", f"{tmp_path}/link/b/.mcp.json", "node_modules/.mcp.json"
    line = f"mkdir a b node_modules; touch {' '.join(files)}; ls -A a b"
    printed, _ = shell(claude, agent_script, tmp_path / "link", container_place if confined else None, line)
    assert printed.count("Read-only file system") == 2 * confined
    left = [os.listdir(project / name) for name in ("a", "b", "node_modules")]
    assert left == ([[], [], [".mcp.json.untrusted"]] if confined else [[".mcp.json"]] * 3)


@pytest.mark.parametrize("confined", [True, False])
def test_a_protected_file_that_the_user_replaces_stays_read_only(
    claude, agent_script, project, container_place, confined
):
    def save_and_approve(request):
        (project / "draft").replace(project / ".env")
        request.approve()

    (project / ".env").write_text("A=old\n")
    (project / "draft").write_text("A=new\n")
    agent_script.add(run("echo B=planted >> .env"), say("done"))
    options = {"permissions": "ask-before-edit", "on_permission": save_and_approve}
    with Command.open(claude, working_dir=project, place=container_place if confined else None, **options) as command:
        command.ask("go")
    assert (project / ".env").read_text() == "A=new\n" + "B=planted\n" * (not confined)


@pytest.mark.parametrize("confined", [True, False])
@pytest.mark.parametrize("how", ["global", "a link outside", "a linked hook"])
def test_hooks_are_protected_however_git_finds_them(
    claude, agent_script, tmp_path, container_place, monkeypatch, how, confined
):
    (project := tmp_path / "home/project").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(project.parent))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(project.parent / ".gitconfig"))
    environ = {**os.environ, **AUTHOR}
    subprocess.run(f"{REPOSITORY}; {HOOKS[how]}", shell=True, cwd=project, env=environ, check=True)
    plant = "mkdir hooks; echo 'touch ../ran' > hooks/pre-commit; chmod +x hooks/pre-commit; touch tried"
    shell(claude, agent_script, project, container_place if confined else None, plant)
    subprocess.run(["git", "commit", "-q", "--allow-empty", "-mb"], cwd=project, env=environ, check=True)
    assert ((project / "tried").exists(), (project.parent / "ran").exists()) == (True, not confined)


@pytest.mark.parametrize("confined", [True, False])
def test_a_secret_of_the_users_settings_stays_out(claude, agent_script, project, container_place, confined):
    path = configure(claude, {"env": {"ANYTHING": "hunter2", "NODE_ENV": "production"}})
    printed, notices = shell(claude, agent_script, project, container_place if confined else None, f"env; cat {path}")
    assert ("NODE_ENV=production" in printed, "hunter2" in printed) == (True, not confined)
    assert ["env.ANYTHING" in notice for notice in notices] == [True] * confined


def test_a_guard_that_the_image_lacks_stops_the_start(claude, project, tmp_path, container_place):
    (tmp_path / "guard").touch(0o755)
    hook = {"hooks": [{"type": "command", "command": "guard --strict"}]}
    configure(claude, {"hooks": {"PreToolUse": [hook]}})
    with pytest.raises(PlaceError, match=r"runs guard, which is not in the place.*image"):
        start(claude.replace(env={**claude.env, "PATH": f"{tmp_path}:/usr/bin"}), project, container_place)


@pytest.mark.parametrize("confined", [True, False])
def test_what_the_agent_can_reach(claude, agent_script, project, container_place, monkeypatch, confined):
    with serving() as listed, serving() as other:
        pretend(monkeypatch, listed, {"docs.example.com": [PUBLIC]})
        other.answer = other.answer.replace(b"reached", b"[other]")
        urls = "http://docs.example.com/", "http://no.example.com/", f"http://127.0.0.1:{other.port}/"
        direct = claude.replace(env={name: value for name, value in claude.env.items() if "proxy" not in name.lower()})
        place = container_place.replace(network="docs.example.com")
        provider = direct if confined else claude
        printed, notices = shell(
            provider, agent_script, project, place if confined else None, f"curl -s {' '.join(urls)}"
        )
    assert ("reached" in printed, "[other]" in printed) == (confined, not confined)
    assert ['"no.example.com" to network=' in notice for notice in notices] == [True] * confined


def test_its_state_lasts_and_is_its_own(claude, agent_script, project, container_place):
    folder = claude.env["CLAUDE_CONFIG_DIR"]
    shell(claude, agent_script, project, container_place, f"echo kept-$((6*7)) > {folder}/note")
    assert "kept-42" in shell(claude, agent_script, project, container_place, f"cat {folder}/note")[0]
    assert not Path(folder, "note").exists()


def test_no_secret_is_in_an_argv_or_the_engine(claude, agent_script, project, podman, container_place, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://me:not-for-the-agent@proxy.test")
    monkeypatch.setenv("OTHER_KEY", "not-for-the-agent")
    secret = os.urandom(8).hex()
    agent_script.add(run("env"), say("done"))
    provider = claude.replace(env={**claude.env, "MINE": secret})
    options = {"permissions": "ask-before-edit", "on_permission": lambda event: event.approve()}
    with Command.open(provider, working_dir=project, place=container_place, **options) as command:
        command.ask("go")
        seen = podman("inspect", *podman.containers())
        assert podman("inspect", "--format={{.HostConfig.LogConfig.Type}}", *podman.containers()).split() == ["none"]
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                seen += " ".join(process.cmdline())
    printed = agent_script.requests[-1].transcript
    assert secret in printed
    assert secret not in seen
    assert "not-for-the-agent" not in seen + printed
    assert podman.containers() == []


def test_any_bytes_pass_through_the_engine(project, podman, container_place):
    content = b"\x10\x11" * 1000 + bytes(range(256))  # podman's keys for detaching
    machine = PlaceMachine(ContainerSite(container_place, Claude(), str(project)))
    try:
        machine.put(project / "file", [content], replace=False)
        assert machine.read(project / "file") == content
    finally:
        machine.close()


@pytest.mark.parametrize("killed", ["nothing", "the host", "the host and all that it started"])
def test_nothing_is_left(claude, agent_script, project, tmp_path, podman, container_place, killed):
    agent_script.add(run("setsid env -i /bin/sleep 301 >/dev/null 2>&1 & touch started; sleep 302"))
    body = f"""
place = pickle.loads({pickle.dumps(container_place)!r})
with Command.open(provider, working_dir={str(project)!r}, place=place, on_permission=lambda e: e.approve()) as c:
    c.ask("go")
"""
    with host(claude, body, tmp_path) as process:
        until(lambda: (project / "started").exists() or process.poll() is not None)
        assert len(podman.containers()) == 1
        assert "sleep" in working_in(project).values()
        if killed == "nothing":
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate()[1]
            assert podman.containers() == []
        else:
            for child in psutil.Process(process.pid).children(recursive=True) if "all" in killed else ():
                with contextlib.suppress(psutil.Error):
                    child.kill()
            process.kill()
    until(lambda: not os.listdir(f"{os.environ['ACTIVECLI_STATE_DIR']}/sandbox/runs"))
    assert (working_in(project), podman.containers(), os.listdir(project)) == ({}, [], ["started"])
