"""OpenCode's configuration for one process: what the user passes, and an agent that holds each mode.

OpenCode's modes are its agents, and its own `plan` runs shell commands. An agent's rules come after the user's, and
the last rule that matches wins. So the user's deny rules are read here and repeated, or a mode would lift them.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from activecli import _wire
from activecli._checks import merge
from activecli.adapter import TOOL_SERVER, Json, Setup, as_object
from activecli.errors import UnsupportedError
from activecli.permissions import Permissions

VARIABLE = "OPENCODE_CONFIG_CONTENT"
INSTRUCTIONS = "ACTIVECLI_OPENCODE_INSTRUCTIONS"

# A project's configuration could add rules to an agent whose name it knew.
_SUFFIX = os.urandom(4).hex()
_READING = {
    "read": {"*": "allow", "*.env": "ask", "*.env.*": "ask", "*.env.example": "allow"},
    **dict.fromkeys(("grep", "glob", "list", "lsp", "todowrite", "skill", "invalid"), "allow"),
}
_RULES: dict[str, Json] = {
    "plan": {"*": "deny", **_READING, **dict.fromkeys(("webfetch", "websearch", "external_directory"), "ask")},
    "ask": {"*": "ask", **_READING},
    "bypass": {"*": "allow"},
}
# These wait for a person in a way that ACP does not carry, so each would hang the turn. A subagent's requests do too.
_UNANSWERABLE = dict.fromkeys(("question", "plan_enter", "plan_exit", "task"), "deny")
_FILES = "config.json", "opencode.json", "opencode.jsonc"
_STRING = r'("(?:[^"\\]|\\.)*")'


def agent_name(permissions: Permissions) -> str:
    return f"activecli-{_rule_set(permissions)}-{_SUFFIX}"


def for_run(setup: Setup, environ: Mapping[str, str], given: Mapping[str, Any]) -> Json:
    passed = _parse(environ.get(VARIABLE, "").strip() or "{}")
    if passed is None:
        raise UnsupportedError(f"{VARIABLE} is not a JSON object, so nothing can be added to it. Correct or unset it.")
    config = merge(passed, _wire.loads(_wire.dumps(given)))
    # Without this, a refused tool ends the turn before the model can say anything.
    config = merge({"experimental": {"continue_loop_on_deny": True}}, config)
    if setup.tools:  # Its limit on an MCP call is otherwise a minute.
        config = merge({"experimental": {"mcp_timeout": 86_400_000}}, config)
    if setup.instructions:
        files = config.get("instructions", [])
        if not isinstance(files, list):
            raise UnsupportedError("`instructions` in OpenCode's configuration must be a list of files. Correct it.")
        config["instructions"] = [*files, f"{{env:{INSTRUCTIONS}}}"]
    if setup.permissions is None:
        own = _as_rules(config.get("permission"))
        return {**config, "permission": {**own, "task": own.get("task", "deny")}}
    users: Json = {}
    for layer in (*_stored(setup, environ), config, {"permission": _parse(environ.get("OPENCODE_PERMISSION", ""))}):
        users = merge(users, _as_rules(layer.get("permission")))
    agents = _agents(setup.permissions, users)
    for agent in agents.values():
        agent["permission"] |= {f"{TOOL_SERVER}_{name}": "allow" for name in setup.tools}
    return merge(config, {"agent": agents})


def _rule_set(permissions: Permissions) -> str:
    return permissions.value if permissions in (Permissions.PLAN, Permissions.BYPASS) else "ask"


def _agents(permissions: Permissions, users: Json) -> Json:
    if permissions is not Permissions.BYPASS:
        return {
            agent_name(mode): {"mode": "primary", "permission": _rules(mode, users)}
            for mode in (Permissions.PLAN, Permissions.ASK_BEFORE_EDIT)
        }
    # Here nothing asks, so a subagent with the same rules cannot hang.
    rules = _rules(permissions, users)
    task = "deny" if users.get("task") == "deny" else {"*": "deny", "general": "allow"}
    main = {"mode": "primary", "permission": {**rules, "task": task}}
    return {agent_name(permissions): main, "general": {"permission": rules}}


def _rules(permissions: Permissions, users: Json) -> Json:
    """The mode's rules, then the user's, in which all but `deny` is replaced by what the mode says."""
    ours = _RULES[_rule_set(permissions)]
    rules = dict(ours)
    for name, rule in users.items():
        own = _as_rules(ours.get(name, ours["*"]))
        theirs = {
            pattern: "deny" if action == "deny" else own.get(pattern, own["*"])
            for pattern, action in _as_rules(rule).items()
        }
        rules[name] = "deny" if theirs == {"*": "deny"} else {**own, **theirs}
    return {name: rule for name, rule in rules.items() if name not in _UNANSWERABLE} | _UNANSWERABLE


def _as_rules(value: object) -> Json:
    return {"*": value} if isinstance(value, str) else as_object(value)


def _stored(setup: Setup, environ: Mapping[str, str]) -> Iterator[Json]:
    """The configuration files that OpenCode will read, weakest first."""
    home = environ.get("HOME") or environ.get("USERPROFILE") or os.path.expanduser("~")
    user = os.path.join(environ.get("XDG_CONFIG_HOME") or os.path.join(home, ".config"), "opencode")
    paths = [*(os.path.join(user, name) for name in _FILES), environ.get("OPENCODE_CONFIG", "")]
    folders = [] if setup.trust_project is False else [*_up_to_repository(setup.working_dir)][::-1]
    folders += [os.path.join(folder, ".opencode") for folder in (*folders, home)]
    folders += filter(None, [environ.get("OPENCODE_CONFIG_DIR")])
    paths += [os.path.join(folder, name) for folder in folders for name in _FILES[1:]]
    for path in filter(os.path.isfile, paths):
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                yield _parse(file.read()) or {}
        except OSError:
            continue  # OpenCode cannot read it either.


def _up_to_repository(folder: str) -> Iterator[str]:
    yield folder
    while not os.path.exists(os.path.join(folder, ".git")) and folder != (folder := os.path.dirname(folder)):
        yield folder


def _parse(text: str) -> Json | None:
    """A JSON object that may have comments and trailing commas."""
    for noise in r"//[^\n]*|/\*[\s\S]*?\*/", r",(?=\s*[}\]])":
        text = re.sub(f"{_STRING}|{noise}", lambda match: match[1] or "", text)
    value = _wire.loads(text.encode(errors="replace"))
    return value if isinstance(value, dict) else None
