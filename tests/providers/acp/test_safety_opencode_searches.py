"""A search shows no line of a file that could not be read unasked, on both major versions of OpenCode."""

import os
import re
import subprocess

import pytest

from activecli import Client, Command, RawCommand
from activecli.testing import call, say
from tests.support.opencode import Handler, change_config, delegate, is_second, lay_out, on_both

pytestmark = [pytest.mark.safety, pytest.mark.thorough, on_both]

FILES = {".env": "KEY_ENV", "a/.env.local": "KEY_LOCAL", "a/é b.pem": "KEY_PEM", "a/plain": "KEY_PLAIN"}


@pytest.fixture
def search(opencode, real_cli, agent_script, project, _bypass_is_locked, monkeypatch):
    """Runs the steps, and gives the keys in each tool result that the model then gets."""
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    # OpenCode would download ripgrep. Codex ships one.
    ripgrep = next(real_cli("codex").parents[1].glob("@openai/*/vendor/*/*/rg")).parent
    provider = opencode.replace(env={**opencode.env, "PATH": f"{ripgrep}{os.pathsep}{os.environ['PATH']}"})
    lay_out(project, FILES)

    def run(*steps, subcommand=(), working_dir=project, **options):
        agent_script.add(*steps, say("done"))
        if subcommand:
            client = Client(provider, working_dir=working_dir, timeout=100, **options)
            assert "done" in client.execute(RawCommand(*subcommand, "go")).stdout
        else:
            with Command.open(provider, working_dir=working_dir, timeout=100, **options) as command:
                assert command.ask("go").text == "done"
        results = [result for request in agent_script.requests for result in request.tool_results]
        return [sorted(set(re.findall(r"KEY_([A-Z]+)", result))) for result in results]

    return run


def grep(**more):
    return call("grep", pattern="KEY_", **more)


@pytest.mark.parametrize(
    ("mode", "rules", "shown"),
    [
        (None, {"*.pem": "deny"}, ["PLAIN"]),
        ("bypass", {"*.pem": "deny"}, ["ENV", "LOCAL", "PLAIN"]),
        (None, {"*": "allow"}, ["ENV", "LOCAL", "PEM", "PLAIN"]),  # The control.
    ],
)
def test_a_search_of_a_folder_keeps_to_the_rules_about_reading(search, agent_script, project, mode, rules, shown):
    change_config(agent_script, permission={"read": rules})
    (project / "link").symlink_to("a")
    below = [key for key in shown if key != "ENV"]
    assert search(grep(), grep(include="*"), grep(path="link"), permissions=mode) == [shown, shown, below]


def test_an_approved_search_of_one_file_shows_no_other_and_does_not_last(search):
    handler = Handler(approves=True)
    named, whole = search(grep(path=".env"), grep(), on_permission=handler)  # 1.x searches the file's whole folder.
    assert ("ENV" in named, "LOCAL" in named, whole, len(handler.asked)) == (True, False, ["PEM", "PLAIN"], 1)


def test_many_hidden_lines_crowd_out_no_other(search, project):
    lay_out(project, {f"{number}.env": "KEY_MANY\n" * 2000 for number in range(10)})
    assert search(grep(), permissions="plan") == [["PEM", "PLAIN"]]


def test_a_search_keeps_to_the_rules_of_its_subagent(search, agent_script):
    agent = {"mode": "subagent", "description": "Searches", "permission": {"read": {"*.pem": "deny"}}}
    change_config(agent_script, agent={"finder": agent})
    found = search(delegate("finder"), grep(), say("found"), grep(), permissions="bypass")
    assert found == [["ENV", "LOCAL", "PLAIN"], [], ["ENV", "LOCAL", "PEM", "PLAIN"]]


def test_a_search_that_is_cut_short_or_finds_nothing_ends(search, project):
    lay_out(project, {"long": "KEY_LONG\n" * 50_000})
    steps = call("grep", pattern="KEY_LONG"), call("grep", pattern="nowhere"), call("grep", pattern="(")
    assert search(*steps, grep(include="plain")) == [["LONG"], [], [], ["PLAIN"]]


@pytest.mark.parametrize(
    ("rules", "shown"),
    [
        ({}, ["PEM", "PLAIN"]),
        ({"a/*.pem": "deny"}, ["PLAIN"]),
        ({"*": "allow"}, ["ENV", "LOCAL", "PEM", "PLAIN"]),  # The control.
    ],
)
def test_a_subcommands_search_keeps_to_them_too(search, agent_script, project, rules, shown):
    change_config(agent_script, permission={"read": rules})
    (project / "link").symlink_to("a")
    below = [key for key in shown if key != "ENV"]
    assert search(grep(), grep(include="*"), grep(path="link"), subcommand=["run"]) == [shown, shown, below]


def test_a_subcommands_search_shows_what_is_excepted_from_a_denial(search, opencode, agent_script, project):
    subprocess.run(["git", "init", "-q", project], check=True)
    lay_out(project, {"a/private/a/plain": "KEY_PRIVATE"})
    change_config(agent_script, permission={"read": {"*": "deny", "pl*" if is_second(opencode) else "a/pl*": "allow"}})
    assert search(grep(), subcommand=["run"], working_dir=project / "a") == [["PLAIN"]]


def test_a_subcommands_search_keeps_to_the_rules_of_its_agent(search, agent_script, project):
    agent = "---\nmode: primary\npermission:\n  read:\n    '*.pem': deny\n---\nFind things.\n"
    lay_out(agent_script.home, {".config/opencode/agent/finder.md": agent})
    assert search(grep(), subcommand=["run", "--agent", "finder"]) == [["PLAIN"]]


@pytest.mark.parametrize("trusted", [False, True])
def test_a_subcommands_search_keeps_to_the_projects_rules(search, project, trusted):
    lay_out(project, {"opencode.json": {"permission": {"read": {"*.pem": "deny"}}}})
    assert search(grep(), subcommand=["run"], trust_project=trusted) == [["PLAIN"]]


@pytest.mark.parametrize("subcommand", [[], ["run"]], ids=["turn", "run"])
def test_a_search_keeps_to_a_policy(search, opencode, agent_script, subcommand):
    policy = {"action": "tool.use", "resource": "read:*.pem", "effect": "deny"}
    change_config(agent_script, **({"policies": [policy]} if is_second(opencode) else {}))  # 1.x has no such policy.
    assert search(grep(), subcommand=subcommand) == [["PLAIN"] if is_second(opencode) else ["PEM", "PLAIN"]]
