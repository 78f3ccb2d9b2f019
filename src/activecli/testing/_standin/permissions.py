"""Whether a call may run: first the host's hooks, then the rules in argv and the mode, then the host itself."""

from __future__ import annotations

import os
import re

from .host import Host, Json
from .session import Session
from .tools import ToolError

_INTERACTIVE = ("AskUserQuestion", "ExitPlanMode")
_READ_ONLY_COMMANDS = ("cat", "echo", "false", "head", "ls", "pwd", "sleep", "tail", "true", "wc")
_FILE_COMMANDS = ("cp", "mkdir", "mv", "rm", "rmdir", "touch")
_PLAIN_COMMAND = r"[\w ./:,=+-]+"  # Nothing that a shell would expand, redirect or chain.


class Denied(ToolError):
    """The call was refused."""


def authorize(host: Host, session: Session, call: Json) -> Json:
    """Return the arguments to run `call` with, or raise `Denied`."""
    name, arguments = call["name"], call["input"]
    denying = "--disallowedTools", "--disallowed-tools"
    # No hook is called for an edit that a rule denies, or for one of a file that may not be read.
    is_edit = name in ("Edit", "Write")
    if is_edit and any(_has_rule(session, denying, {**call, "name": tool}) for tool in (name, "Read")):
        raise Denied(f"Permission to use {name} has been denied.")
    verdict = _ask_hooks(host, session, call)
    if _has_rule(session, denying, call):
        raise Denied(f"Permission to use {name} has been denied.")
    if name not in _INTERACTIVE and verdict != "ask" and (verdict == "allow" or _runs_unasked(session, call)):
        return dict(arguments)
    # The stand-in has no classifier, so `auto` allows nothing more than `dontAsk`.
    if session.mode in ("dontAsk", "auto") or session.flag("--permission-prompt-tool") != "stdio":
        message = f"Permission to use {name} has been denied in {session.mode} mode."
        host.emit("system", subtype="permission_denied", tool_name=name, tool_use_id=call["id"], message=message)
        raise Denied(message)
    extra: Json = {"requires_user_interaction": True} if name in _INTERACTIVE else {}
    extra |= {"agent_id": host.agent["agent_id"]} if host.agent else {}
    answer = host.ask(
        "can_use_tool", tool_name=name, display_name=name, input=arguments, tool_use_id=call["id"], **extra
    )
    if answer.get("behavior") != "allow":
        if answer.get("interrupt"):
            host.interrupt()
            host.check()
        raise Denied(answer.get("message") or "Tool permission request failed.")
    modes = [update["mode"] for update in answer.get("updatedPermissions") or () if update.get("type") == "setMode"]
    if modes or name == "ExitPlanMode":
        set_mode(host, session, modes[-1] if modes else "default")
    return dict(answer.get("updatedInput") or arguments)


def set_mode(host: Host, session: Session, mode: str) -> None:
    session.mode = mode
    host.emit("system", subtype="status", status=None, permissionMode=mode)


def _ask_hooks(host: Host, session: Session, call: Json) -> str | None:
    about = {
        "hook_event_name": "PreToolUse",
        "session_id": session.id,
        "cwd": os.getcwd(),
        "permission_mode": session.mode,
        "tool_name": call["name"],
        "tool_input": call["input"],
        "tool_use_id": call["id"],
    }
    verdict = None
    for hook in session.hooks.get("PreToolUse", ()):
        if hook.get("matcher") in (None, "", "*") or re.fullmatch(hook["matcher"], call["name"]):
            for callback in hook["hookCallbackIds"]:
                answer = host.ask("hook_callback", callback_id=callback, input=about, tool_use_id=call["id"])
                output = answer.get("hookSpecificOutput", {})
                verdict = output.get("permissionDecision", verdict)
                if verdict == "deny":
                    raise Denied(output.get("permissionDecisionReason") or "A hook denied this tool.")
    return verdict


def _runs_unasked(session: Session, call: Json) -> bool:
    if session.mode == "bypassPermissions" or _has_rule(session, ("--allowedTools", "--allowed-tools"), call):
        return True
    if call["name"] not in ("Bash", "Edit", "Read", "Write"):
        return call["name"] in ("Agent", "TodoWrite")
    accepts_edits = session.mode == "acceptEdits"
    if call["name"] != "Bash":
        path = call["input"]["file_path"]
        is_plan = session.mode == "plan" and _within(path, os.path.dirname(session.plan_path))
        return is_plan or ((call["name"] == "Read" or accepts_edits) and _within(path, os.getcwd()))
    command = call["input"]["command"].strip()
    if not re.fullmatch(_PLAIN_COMMAND, command):
        return False
    program, *words = command.split()
    harmless = program in _READ_ONLY_COMMANDS or (accepts_edits and program in _FILE_COMMANDS)
    return harmless and all(_within(word, os.getcwd()) for word in words)


def _has_rule(session: Session, flags: tuple[str, ...], call: Json) -> bool:
    """Whether a rule such as `Write`, `Bash(git *)` or `Bash(git:*)` under one of `flags` covers `call`."""
    rules = " ".join(value for flag in flags for value in session.flags.get(flag, ()))
    subject = call["input"].get("command") or call["input"].get("file_path", "")
    return any(
        name == call["name"] and (not pattern or re.fullmatch(_rule_regex(pattern), subject))
        for name, pattern in re.findall(r"([\w-]+)(?:\(([^)]*)\))?", rules)
    )


def _rule_regex(pattern: str) -> str:
    # A wildcard does not reach into a second command.
    return r"[^;&|`$<>\n]*".join(map(re.escape, pattern.replace(":*", "*").split("*")))


def _within(path: str, folder: str) -> bool:
    return os.path.join(os.path.realpath(path), "").startswith(os.path.join(os.path.realpath(folder), ""))
