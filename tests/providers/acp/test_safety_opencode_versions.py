"""The user's rules and the modes, where OpenCode itself would let a tool past them, on both major versions."""

import json

import pytest

from activecli import Command
from activecli._providers.acp.opencode import spellings
from activecli._providers.acp.opencode.requests import RequestLayer
from activecli.testing import call, run, say, write
from tests.support.opencode import Handler, change_config, lay_out, names, on_both, read

pytestmark = pytest.mark.safety

SECRET = "8675309"
SPELLINGS = (
    "'touch' a",
    "X=1 touch b",
    "/usr/bin/touch c",
    "env -u X touch d",
    "sh -c 'true; touch e'",
    "\\touch f",
    "touch\tg",
    "eval touch h",
)


@pytest.fixture(autouse=True)
def _bypass_is_allowed(_bypass_is_locked, monkeypatch):
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")


def told(script):
    return json.dumps([request.body for request in script.requests])


@pytest.mark.thorough
@pytest.mark.parametrize("mode", [None, "plan", "bypass"])
@on_both
def test_no_link_and_no_search_leads_to_a_denied_file(opencode, agent_script, project, tmp_path, mode):
    rules = {"read": {"*.env": "deny"}, "edit": {"*": "allow", "*.env": "deny"}, "external_directory": "deny"}
    change_config(agent_script, permission=rules)
    lay_out(project, {".env": SECRET, "plain": "HARMLESS"})
    lay_out(tmp_path, {"outside/file": SECRET})
    for name, target in {"notes": ".env", "out": tmp_path / "outside", "fine": "plain"}.items():
        (project / name).symlink_to(target)
    searches = [call("grep", pattern="86", path=path) for path in (".env", "notes", "out")]
    agent_script.add(read("notes"), read("out/file"), *searches, write("notes", "x"), write("out/new", "x"))
    agent_script.add(read("fine"), say("done"))
    handler = Handler(approves=True)
    with Command.open(opencode, working_dir=project, permissions=mode, on_permission=handler, timeout=100) as command:
        assert command.ask("go").text == "done"
    assert (SECRET in told(agent_script), "HARMLESS" in told(agent_script), handler.asked) == (False, True, [])
    assert ((project / ".env").read_text(), names(tmp_path / "outside")) == (SECRET, ["file"])


@pytest.mark.thorough
@on_both
def test_a_link_to_a_file_that_would_be_asked_about_is_asked_about(opencode, agent_script, project):
    lay_out(project, {".env": SECRET})
    for name in "no", "yes":
        (project / name).symlink_to(".env")
    agent_script.add(read("no"), read("yes"), say("done"))

    def only_yes(request):
        request.approve() if request.paths[0].endswith("yes") else request.deny()

    with Command.open(opencode, working_dir=project, on_permission=only_yes, timeout=100) as command:
        command.ask("go")
    assert [SECRET in request.tool_results[0] for request in agent_script.requests[1:]] == [False, True]


@pytest.mark.thorough
@on_both
def test_in_bypass_a_deny_rule_covers_other_spellings_of_its_command(opencode, agent_script, project):
    change_config(agent_script, permission={"bash": {"touch *": "deny", "cd *": "deny"}})
    agent_script.add(*map(run, SPELLINGS), run("cd . > i"), run("echo touch it > made"), say("done"))
    with Command.open(opencode, working_dir=project, permissions="bypass", timeout=100) as command:
        result = command.ask("go")
    assert (names(project), len(result.denials)) == (["made"], len(SPELLINGS) + 1)


@pytest.mark.thorough
@on_both
def test_in_bypass_a_patch_moves_no_file_to_a_denied_name(opencode, agent_script, project):
    settings = json.loads(change_config(agent_script).read_text())["provider"]
    settings["scripted"]["models"]["gpt-5"] = settings["scripted"]["models"]["one"]  # Only those get the tool.
    change_config(agent_script, provider=settings, model="scripted/gpt-5", permission={"edit": {"*.lock": "deny"}})
    lay_out(project, {"a": "1\n"})

    def move(name):
        patch = f"*** Begin Patch\n*** Update File: a\n*** Move to: {name}\n@@\n-1\n+2\n*** End Patch"
        return lambda request: call("patch" if "patch" in request.tool_names else "apply_patch", patchText=patch)

    agent_script.add(move("b.lock"), move("b"), say("done"))
    with Command.open(opencode, working_dir=project, permissions="bypass", timeout=100) as command:
        command.ask("go")
    assert names(project) == ["b"]


@pytest.mark.thorough
@pytest.mark.parametrize(("mode", "starts"), [("plan", False), ("dont-ask", False), (None, False), ("bypass", True)])
def test_the_lsp_tool_starts_no_program_unasked(opencode, agent_script, project, tmp_path, mode, starts):
    change_config(agent_script, lsp={"mine": {"command": ["touch", f"{tmp_path}/ran"], "extensions": [".zz"]}})
    lay_out(project, {"a.zz": "x"})
    agent_script.add(call("lsp", operation="hover", filePath="a.zz", line=1, character=1), say("done"))
    provider = opencode.replace(env={**opencode.env, "OPENCODE_EXPERIMENTAL_LSP_TOOL": "1"})
    with Command.open(provider, working_dir=project, permissions=mode, trust_project=True, timeout=100) as command:
        command.ask("go")
    assert (tmp_path / "ran").exists() == starts


@pytest.mark.thorough
def test_a_denial_takes_no_other_request_with_it(opencode, agent_script, project, monkeypatch):
    def at_once(self):  # As on a busy machine, where the other call is not known by then.
        for request in [each for each in self._requests.values() if each.refused]:
            self._send_answer(request, {"reply": "reject"})

    monkeypatch.setattr(RequestLayer, "_send_refusals", at_once)
    agent_script.add([run("touch no"), run("touch yes")], say("done"))
    held = {}
    with Command.open(opencode, working_dir=project, timeout=100) as command:
        for event in command.send("go"):
            if event.type == "permission_request":
                event.defer()
                held[event.command] = event
                if len(held) == 2:
                    held["touch no"].deny()
            elif event.type == "tool_result" and event.id == held["touch no"].id:
                held["touch yes"].approve()
    assert names(project) == ["yes"]


@pytest.mark.parametrize("script", [*SPELLINGS, "timeout 5 bash -lc \"X=1 'touch' 'i\"", "{ touch j", "touch \\\n k"])
def test_a_command_is_found_under_each_spelling(script):
    assert any(each.startswith("touch ") for each in spellings.plain(script))


@pytest.mark.parametrize("script", ["echo touch a", "git commit -m 'x; touch a'", "retouch a", "X=1", "sh", ""])
def test_a_word_that_is_only_an_argument_is_no_command(script):
    assert not any(each.startswith("touch") for each in spellings.plain(script))
