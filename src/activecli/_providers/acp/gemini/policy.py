"""Reads the policy rules that are in force, and writes the library's own policy files.

The library's rules only add restrictions. The exceptions to its plan mode give way to anyone's deny and ask rules.
`--policy` and `--admin-policy` replace the user's own paths, so those are named again beside the library's file.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from activecli._providers.acp.gemini import settings as files
from activecli._providers.acp.gemini.rules import (
    EDITORS,
    NOT_PLAN,
    SHELL,
    Decision,
    Mode,
    Rule,
    Rules,
    as_toml,
    strictest,
)
from activecli._providers.acp.gemini.settings import Settings, flag_values, read_text, texts
from activecli.adapter import TOOL_SERVER, Files, PrivateFile, Setup, as_object
from activecli.errors import UnsupportedError

_TOP = 999
_PLAN: tuple[Mode, ...] = ("plan",)
_PLAN_FILES = (
    r'\x00"file_path":"[^"]+[\\/]\.gemini[\\/]+tmp[\\/][^".]+[\\/]plans[\\/]+[\w-]+\.md"\x00',
    r'\x00"file_path":"[\w-]+\.md"\x00',
)
_PLAN_WORDS = "You are in Plan Mode. You may only read, and save a plan as a .md file in the plans directory."
# In a folder that it trusts, the CLI runs `git status` unasked, and a repository's settings can make that run programs.
_ASK_ABOUT_GIT = Rule(
    tool_name=SHELL, decision="ask_user", priority=0, command_regex=r"""[^\x00]*\bg["'\\]*i["'\\]*t\b""", modes=NOT_PLAN
)
_BEYOND_RE2 = r"(?<!\\)(?:\\\\)*(?:\(\?<?[=!]|\\[1-9](?!\d))"
_CLASSES = {
    "EditTool": "replace",
    "GlobTool": "glob",
    "GrepTool": "grep_search",
    "LSTool": "list_directory",
    "ReadFileTool": "read_file",
    "ReadManyFilesTool": "read_many_files",
    "ShellTool": SHELL,
    "WebFetchTool": "web_fetch",
    "WebSearchTool": "google_web_search",
    "WriteFileTool": "write_file",
}
"""The older names by which settings can exclude a tool."""


class _File(msgspec.Struct):
    rule: list[Rule] = []


class Policy(NamedTuple):
    """The rules of the user and the administrator."""

    rules: Rules
    system: Sequence[Rule] | None
    """The system-wide ones, if the system's folder has a policy file. The CLI then ignores `--admin-policy`."""
    kept: dict[str, list[Path]]
    """By flag, the paths that giving it would displace."""

    def loosens_plan(self) -> bool:
        """Whether a rule that the library cannot outrank lets the agent act in the plan mode."""
        denied: set[str] = set()
        for rule in by_priority(self.system or ()):
            if not rule.holds_in("plan"):
                continue
            acting = {tool for tool in (SHELL, *EDITORS, "exit_plan_mode") if rule.names(tool)} - denied
            if rule.decision == "allow" and (acting or rule.mcp_name or any(t.startswith("mcp_") for t in rule.tools)):
                return True
            if rule.decision == "deny" and not (rule.pattern or rule.subagent or rule.tool_annotations):
                denied |= acting
        return False


def read_policy(settings: Settings) -> Policy:
    """Raises if the CLI would drop a deny or ask rule, which it says only on stderr."""

    def strict(paths: Iterable[Path]) -> list[Rule]:
        return [rule for path in paths for rule in read_rules(settings.machine, path, _refuse)]

    system_folder, kept, paths = files.system_folder(settings.machine) / "policies", {}, {}
    for flag, name, default in (
        ("--policy", "policyPaths", ["~/.gemini/policies"]),
        ("--admin-policy", "adminPolicyPaths", []),
    ):
        given = flag_values(settings.args, flag)
        paths[flag] = [settings.path(text) for text in given or texts(settings.union(name)) or default]
        kept[flag] = [] if given else paths[flag]
    system = None
    if _toml_files(settings.machine, system_folder):
        system = strict([system_folder]) if files.belongs_to_root(settings.machine, system_folder) else []

    def setting(name: str) -> Any:
        if name == "tools.allowed" and (given := flag_values(settings.args, "--allowed-tools")):
            return given
        return settings.union(name) if name == "tools.exclude" else settings.get(name)

    ranked = by_priority(strict(paths["--admin-policy"]) if system is None else system)
    ranked += by_priority([*strict(paths["--policy"]), *settings_rules(setting), *_allowed(setting("tools.allowed"))])
    ranked += by_priority(_extension_rules(settings))
    return Policy(Rules(ranked), system, kept)


def read_rules(machine: Files, path: Path, on_lost: Callable[[Path, str], object]) -> Iterator[Rule]:
    """The rules of a policy file or a folder of them. `on_lost` hears of a file or a restriction that is broken."""
    for file in _toml_files(machine, path):
        import tomllib

        try:
            rules = msgspec.convert(tomllib.loads(read_text(machine, file)), _File).rule
        except (ValueError, msgspec.ValidationError, RecursionError) as error:
            on_lost(file, str(error))
            continue
        for number, rule in enumerate(rules, 1):
            pattern = "" if rule.command_prefix else rule.command_regex or rule.args_pattern or ""
            if _is_rejected(pattern):
                if rule.decision != "allow":
                    on_lost(file, f"the pattern of rule {number} is too long, or has a look-around or a nested repeat")
            elif "" not in (*rule.tools, rule.mcp_name, rule.subagent):
                yield rule


def settings_rules(setting: Callable[[str], Any]) -> list[Rule]:
    """The rules that restricting settings stand for, with the priorities that the CLI gives them."""
    rules = [
        Rule(tool_name="*", mcp_name=name, decision="deny", priority=900) for name in texts(setting("mcp.excluded"))
    ]
    for name in texts(setting("tools.exclude")):
        rules.append(Rule(tool_name=_CLASSES.get(name, name), decision="deny", priority=400))
    for name in texts(setting("tools.confirmationRequired")):
        rules.append(Rule(tool_name=_canonical(name), decision="ask_user", priority=350))
    if isinstance(core := setting("tools.core"), list):
        rules += (replace(rule, priority=250, modes=NOT_PLAN) for rule in _allowed(core) if rule.decision == "allow")
        rules.append(Rule(tool_name="*", decision="deny", priority=240, modes=NOT_PLAN))
    return rules


def arguments(policy: Policy, project: Rules, setup: Setup, *, git: bool) -> list[str | PrivateFile]:
    """The flags that add the plan mode's ceiling, an untrusted project's restrictions, and asking about git."""
    carried, plan = _restrictions(project.ranked), setup.permissions is not None
    # An ask rule at the top would turn a refusal of lower rank into a question.
    asks = [rule for rule in carried if rule.decision == "ask_user"]
    denials = [rule for rule in policy.rules.ranked if rule.decision == "deny" and any(map(rule.overlaps, asks))]
    top = [*_plan_rules((policy.rules, project), setup.tools), *denials, *carried] if plan or carried else []
    added: dict[str, tuple[list[PrivateFile], list[PrivateFile]]] = {flag: ([], []) for flag in policy.kept}
    if top:
        content = as_toml(replace(rule, priority=_TOP) for rule in top)
        added["--admin-policy" if policy.system is None else "--policy"][0].append(PrivateFile("plan.toml", content))
    if git:
        added["--policy"][1].append(PrivateFile("git.toml", as_toml([_ASK_ABOUT_GIT])))
    args: list[str | PrivateFile] = []
    for flag, (first, last) in added.items():  # Of two rules with one priority, the one that is named first wins.
        if first or last:
            kept = [str(path) for path in policy.kept[flag]]
            if split := next((text for text in (*kept, setup.machine.folder("temp")) if "," in text), None):
                raise UnsupportedError(
                    f"Gemini CLI splits the path of a policy at commas, so it would lose the rules in {split}. "
                    "Use a folder with no comma in its name."
                )
            paths: list[str | PrivateFile] = [*first, *kept, *last]
            for path in paths:
                args += flag, path
    return args


def _plan_rules(sources: Sequence[Rules], tools: Iterable[str]) -> Iterator[Rule]:
    """The CLI's own rules for the plan mode rank below the user's allow rules. These rank above."""
    exceptions: list[tuple[str, Decision, Sequence[str | None]]] = [("exit_plan_mode", "ask_user", [None])]
    exceptions += ((name, "allow", _PLAN_FILES) for name in EDITORS)
    # By full name: over ACP, an allow rule with one server as its `mcpName` does not match.
    exceptions += ((f"mcp_{TOOL_SERVER}_{name}", "allow", [None]) for name in tools)
    for tool, decision, patterns in exceptions:
        theirs = strictest(source.decide(tool, "plan") for source in sources)
        if theirs == "deny":
            continue
        for rule in (rule for source in sources for rule in source.ranked):
            if rule.decision == "deny" and rule.args_pattern and rule.holds_in("plan") and rule.names(tool):
                yield replace(rule, tool_name=tool, mcp_name=None, modes=_PLAN)
        for pattern in patterns:
            yield Rule(tool_name=tool, decision=theirs or decision, priority=_TOP, args_pattern=pattern, modes=_PLAN)
    acting = SHELL, *EDITORS, "exit_plan_mode"
    yield Rule(tool_name=acting, decision="deny", priority=_TOP, modes=_PLAN, deny_message=_PLAN_WORDS)
    yield Rule(tool_name="*", mcp_name="*", decision="deny", priority=_TOP, modes=_PLAN)


def _restrictions(ranked: Sequence[Rule]) -> list[Rule]:
    """An untrusted project's rules, in a form that allows nothing. Its exceptions to its own deny rules are asked."""
    rules = []
    for index, rule in enumerate(ranked):
        if rule.decision != "allow":
            rules.append(rule)
        elif any(lower.decision == "deny" and lower.overlaps(rule) for lower in ranked[index + 1 :]):
            rules.append(replace(rule, decision="ask_user"))
    return rules


def _allowed(names: object) -> Iterator[Rule]:
    """The rules for `tools.allowed`. An entry such as `run_shell_command(git)` also denies all other commands."""
    for entry in texts(names):
        name, prefix = found.groups() if (found := re.fullmatch(r"([\w-]+)\((.*)\)", entry)) else (entry, None)
        prefix = prefix if _canonical(name) == SHELL else None
        yield Rule(tool_name=_canonical(name), decision="allow", priority=300, command_prefix=prefix)
        if prefix is not None:
            yield Rule(tool_name=SHELL, decision="deny", priority=290)


def _extension_rules(settings: Settings) -> Iterator[Rule]:
    """The restrictions of the extensions that are turned off nowhere. The CLI ignores an extension's allow rules."""
    folder = settings.own_folder / "extensions"
    if names := sorted(settings.machine.entries(folder)):
        enablement = settings.read(folder / "extension-enablement.json")
        for name in names:
            if not any(text.startswith("!") for text in texts(as_object(enablement.get(name)).get("overrides"))):
                rules = read_rules(settings.machine, folder / name / "policies", lambda file, why: None)
                yield from (rule for rule in rules if rule.decision != "allow")


def _is_rejected(pattern: str) -> bool:
    """Whether the CLI drops a rule for its pattern: a long one, one that RE2 lacks, or a repeat within a repeat."""
    if len(pattern) > 2048 or re.search(_BEYOND_RE2, pattern):
        return True
    inner = re.search(r"\([^()*+?{]*[*+?{]", pattern)
    return inner is not None and re.search(r"\)[*+?{]", pattern[inner.end() :]) is not None


def _canonical(name: str) -> str:
    return SHELL if name == "ShellTool" else name


def by_priority(rules: Iterable[Rule]) -> list[Rule]:
    return sorted(rules, key=lambda rule: -rule.priority)


def _toml_files(machine: Files, path: Path) -> list[Path]:
    """In a folder, the CLI passes over links."""
    if path.name.endswith(".toml") and machine.isfile(path):
        return [path]
    entries = sorted(machine.entries(path).items())
    return [path / name for name, kind in entries if name.endswith(".toml") and kind == "file"]


def _refuse(file: Path, why: str) -> None:
    raise UnsupportedError(f"Gemini CLI would run without the rules in {file}: {why}. Correct the file, or remove it.")
