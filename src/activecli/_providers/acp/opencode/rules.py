"""OpenCode's permission rules, and how a mode, the user's rules and a project's are joined. No I/O.

OpenCode has one list of rules, in which the last match wins, so it cannot say "the strictest of these lists". The
tables that it is given therefore ask wherever they cannot be exact, and `Policy.verdict` decides each request.
"""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Literal, NamedTuple, TypeAlias

from activecli import _shell
from activecli._providers.acp.opencode import spellings
from activecli.adapter import Json, as_int, as_object, as_objects, as_text
from activecli.permissions import Permissions

OURS = " *"
"""Ends each permission name that the library writes. OpenCode matches it as it does the bare name, but merges
configuration by key. So the user's own rules stay as they are, and can be told from the library's."""

Verdict: TypeAlias = Literal["allow", "open", "ask", "deny"]
"""`open`: no rule decides, so the mode, `allow=` or a handler does. `ask`: a rule demands that someone is asked."""
_STRICTNESS: tuple[Verdict, ...] = "allow", "open", "ask", "deny"
_RENAMED = {"shell": "bash", "subagent": "task"}


class Rule(NamedTuple):
    permission: str
    pattern: str
    action: str


Rules: TypeAlias = tuple[Rule, ...]


def flatten(permission: object, home: str = "~") -> Rules:
    """The rules of a `permission` setting, less the library's own."""
    return tuple(
        Rule(name, re.sub(r"^(?:~(?=/|$)|\$HOME)", lambda _: home, pattern), action)
        for name, table in as_table(permission).items()
        for pattern, action in as_table(table).items()
        if action in ("allow", "ask", "deny") and not name.endswith(OURS)
    )


def from_list(listed: object, home: str = "~") -> Rules:
    """The rules of a `permissions` setting of OpenCode 2, with the names that OpenCode 1 has for its actions."""
    found: list[Rule] = []
    for rule in as_objects(listed):
        name, table = as_text(rule.get("action")), {as_text(rule.get("resource")): rule.get("effect")}
        names = [name, *(old for new, old in _RENAMED.items() if matches(new, name) and not matches(old, name))]
        found += flatten(dict.fromkeys(names, table), home)
    return tuple(found)


def strictest(*verdicts: Verdict) -> Verdict:
    return max(verdicts, key=_STRICTNESS.index)


def as_table(value: object) -> Json:
    return {"*": value} if isinstance(value, str) else as_object(value)


def permission_of(settings: Json) -> Json:
    """The `permission` of a configuration or an agent, with what its older `tools` setting says."""
    tools = {
        "edit" if name in ("write", "patch") else name: "allow" if enabled else "deny"
        for name, enabled in as_object(settings.get("tools")).items()
    }
    return tools | as_table(settings.get("permission"))


_READ = {"*": "allow", "*.env": "ask", "*.env.*": "ask", "*.env.example": "allow"}
_READING = {"read": _READ, **dict.fromkeys(("grep", "glob", "list", "todowrite", "skill", "invalid"), "allow")}
_READING["task"] = "allow"  # A subagent is held to the same rules.
# Each MCP tool has an underscore in its name, as have `external_directory` and `doom_loop`.
# `lsp` starts language servers, which build the project.
_ACTING = flatten(dict.fromkeys(("*_*", "edit", "bash", "lsp"), "ask"))
_NO_MODE = flatten({"*": "allow", "read": _READ}) + _ACTING
_PLAN = flatten({"*": "deny", **_READING, **dict.fromkeys(("webfetch", "websearch", "external_directory"), "ask")})
_ASKING = flatten({"*": "ask", **_READING})
_BYPASS = flatten({"*": "allow"})
EXPLORER = "explore"
"""A subagent of OpenCode's that has only these permissions, until a rule for all permissions gives it the others."""
_EXPLORING = "grep", "glob", "list", "bash", "webfetch", "websearch", "read", "external_directory", "invalid"
# These wait for a person in a way that ACP does not carry, so each would hang the turn.
_UNANSWERABLE = flatten(dict.fromkeys(("question", "plan_enter", "plan_exit"), "deny"))


def of_mode(mode: Permissions) -> Rules:
    return _PLAN if mode is Permissions.PLAN else _BYPASS if mode is Permissions.BYPASS else _ASKING


def beyond(users: Rules, agent: str = "") -> Rules:
    """The rules for no mode: the user's own, over asking."""
    return for_agent(_NO_MODE, agent) + users


def for_agent(base: Rules, agent: str) -> Rules:
    """`base`, less what OpenCode itself denies an agent."""
    if agent != EXPLORER:
        return base
    return flatten({"*": "deny", **{name: _table(base, name) for name in _EXPLORING}})


def matches(text: str, pattern: str) -> bool:
    """OpenCode's wildcard: `*` and `?` match anything, slashes too, and a closing ` *` may match nothing."""
    text, pattern = text.replace("\\", "/"), pattern.replace("\\", "/").replace("[", "[[]")
    return fnmatch.fnmatchcase(text, pattern) or (pattern.endswith(" *") and fnmatch.fnmatchcase(text, pattern[:-2]))


def action(rules: Rules, permission: str, target: str) -> str | None:
    """What the last rule that matches says."""
    found = (rule for rule in reversed(rules) if matches(permission, rule.permission) and matches(target, rule.pattern))
    return next((rule.action for rule in found), None)


def allows(rules: Rules) -> bool:
    """Whether one of them that is not the library's allows something."""
    return any(rule.action == "allow" and not rule.permission.endswith(OURS) for rule in rules)


def restrict(rules: Rules, permission: str) -> bool:
    """Whether they ask about or deny any use of a permission."""
    return any(said != "allow" for said in _table(rules, permission).values())


def forbid(rules: Rules, permission: str) -> bool:
    """Whether they deny every use of a permission."""
    return _table(rules, permission) == {"*": "deny"}


def tables(base: Rules, limits: Iterable[Rules], tools: Iterable[str]) -> Json:
    """A `permission` setting that says what `base` does, but allows nothing that one of the `limits` restricts."""
    limits = [_restricting(each) for each in limits]
    joined: dict[str, dict[str, str]] = {}
    overlaps = False  # Whether an earlier name with a wildcard restricts: a later one may cover the same tools.
    checked = _checked([base, *limits])
    for name in _in_order([*(rule.permission for rules in (base, *limits) for rule in rules), *checked]):
        table = _table(base, name)
        for limit in limits:
            if table != {"*": "deny"}:
                table = _table((*flatten({"*": table}), *_narrowed(flatten({"*": _table(limit, name)}))), "*")
        if _is_wild(name) and name != "*":
            table = {key: "ask" if overlaps and said == "allow" else said for key, said in table.items()}
            overlaps |= table != {"*": "allow"}
        joined[name] = table
    for name in checked:
        joined[name] = {key: "ask" if said == "allow" else said for key, said in joined[name].items()}
    joined |= {rule.permission: {"*": "deny"} for rule in _UNANSWERABLE} | {name: {"*": "allow"} for name in tools}
    return {name + OURS: table for name, table in joined.items()}


def _checked(lists: list[Rules]) -> list[str]:
    """The permissions that are left to the verdict even where they are allowed.

    Each start of a subagent has to be checked. A link can lead a tool to a file that a rule is about, and a command
    can be spelled so that OpenCode does not match it.
    """
    restricted = {name for name in ("read", "edit", "bash") if any(restrict(each, name) for each in lists)}
    if any(restrict(each, "external_directory") for each in lists):
        restricted |= {"read", "edit"}
    return ["task", *sorted(restricted), *(("grep", "glob", "lsp") if "read" in restricted else ())]


def appended(users: Rules, project: Rules) -> Json:
    """A `permission` setting that adds a project's restrictions where no verdict follows. It errs towards denying."""
    limits, denied = _narrowed(project), {rule.permission for rule in users if rule.action == "deny"}
    joined = {}
    for name in _in_order(rule.permission for rule in limits):
        table = _table(limits, name)
        # A rule of the project's that asks must not lift one of the user's that denies.
        lifts = any(matches(name, own) or matches(own, name) or (_is_wild(own) and _is_wild(name)) for own in denied)
        joined[name + OURS] = dict.fromkeys(table, "deny") if lifts else table
    return joined


def _in_order(names: Iterable[str]) -> list[str]:
    """Each name once, the widest first."""
    return sorted(dict.fromkeys(names), key=lambda name: (name != "*", not _is_wild(name)))


def _is_wild(name: str) -> bool:
    return "*" in name or "?" in name


def _restricting(rules: Rules) -> Rules:
    """From the first rule that restricts. An allow rule before it is no exception to anything."""
    return next((rules[index:] for index, rule in enumerate(rules) if rule.action != "allow"), ())


def _table(rules: Rules, name: str) -> dict[str, str]:
    """The patterns that count for a permission, or for all that a name with wildcards stands for, weakest first."""
    table: dict[str, str] = {}
    for rule in rules:
        if rule.permission == name or (matches(name, rule.permission) and not ("?" in rule.permission and "*" in name)):
            if rule.pattern == "*":
                table.clear()
            table.pop(rule.pattern, None)
            table[rule.pattern] = rule.action
    return table


def _narrowed(rules: Rules) -> Rules:
    """Only what restricts. An exception to that asks, as the rules below might not allow it."""
    return tuple(rule._replace(action="ask") if rule.action == "allow" else rule for rule in _restricting(rules))


class UserRules(NamedTuple):
    """The user's explicit rules, from all of OpenCode's layers of configuration."""

    top: Rules = ()
    agent: str = "build"
    """The default agent."""
    on_agent: Rules = ()
    subagents: tuple[tuple[str, Rules], ...] = ()
    """By name, the own rules of each subagent for which the library's tables at the top level are not enough."""


class _Agent(NamedTuple):
    built_in: Rules
    explicit: Rules
    is_held: bool = True
    """Whether nothing is allowed after the library's last rule."""


class Policy:
    """The rules that a running OpenCode has resolved, from its `/config` and `/agent`."""

    def __init__(self, config: Json, agents: list[Json], project: Rules, library_agents: Collection[str]) -> None:
        self._library_agents = library_agents
        self._project = project
        self._agents: dict[str, _Agent] = {}
        self.users = UserRules()
        # `/config` tells how many rules are the user's, but not their order. `/agent` has them after the built-in ones.
        top = len(flatten(config.get("permission")))
        own = {name: as_object(agent) for name, agent in as_object(config.get("agent")).items()}
        counts = {agent.get("name") or name: len(flatten(agent.get("permission"))) for name, agent in own.items()}
        keys = {as_text(agent.get("name")): key for key, agent in own.items()}
        default, subagents = None, []
        for agent in agents:
            name = as_text(agent.get("name"))
            if name in library_agents:
                continue
            listed = _listed(agent)
            rules = tuple(rule for rule in listed if not rule.permission.endswith(OURS))
            ours = [index for index, rule in enumerate(listed) if rule.permission.endswith(OURS)] or [0]
            start = max(len(rules) - top - counts.get(name, 0), 0)
            on_agent = rules[start + top :]
            self._agents[name] = _Agent(rules[:start], rules[start:], not allows(listed[ours[-1] :]))
            if default is None and agent.get("mode") != "subagent" and not agent.get("hidden"):  # It is first.
                default, self.users = name, UserRules(rules[start : start + top], name, on_agent)
            if agent.get("mode") != "primary" and (allows(listed[ours[0] :]) or (name == EXPLORER and on_agent)):
                subagents.append((keys.get(name, name), on_agent))
        self.users = self.users._replace(subagents=tuple(sorted(subagents)))

    @classmethod
    def of_agents(cls, agents: list[Json], project: Rules, own_folders: Iterable[str]) -> Policy:
        """For OpenCode 2, whose plugin tells how many of each agent's rules are built in. The default one is first.

        It lets tools leave the project unasked. Here they may, as in OpenCode 1, only for OpenCode's own folders.
        """
        policy = cls({}, [], project, ())
        leaving = flatten({"external_directory": {"*": "ask", **{f"{each}/*": "allow" for each in own_folders}}})
        for agent in agents:
            listed, count = as_objects(agent.get("permissions")), as_int(agent.get("builtIn"))
            built_in = from_list(listed[:count]) + leaving
            policy._agents[as_text(agent.get("id"))] = _Agent(built_in, from_list(listed[count:]))
        policy.users = UserRules(agent=next(iter(policy._agents), "build"))
        return policy

    def explains_asking(self, agent: str, permission: str, targets: Iterable[str]) -> bool:
        """Whether an agent's rules are why OpenCode would ask."""
        own = self._agent(agent)
        return any(action(own.built_in + own.explicit, permission, each) in ("ask", None) for each in targets)

    def is_opencodes_own(self, folders: Iterable[str]) -> bool:
        """Whether OpenCode lets its default agent into these folders, as it keeps long outputs and skills there."""
        built_in = self._agent(self.users.agent).built_in
        return all(action(built_in, "external_directory", folder) == "allow" for folder in folders)

    def knows(self, agent: str) -> bool:
        return agent in self._agents or agent in self._library_agents

    def holds(self, mode: Permissions | None, agent: str) -> bool:
        """Whether the mode and the project's restrictions would bind an agent. The model can name any as a subagent."""
        return not (mode or self._project) or agent not in self._agents or self._agents[agent].is_held

    def may_restrict(self, mode: Permissions | None, agent: str, script: str) -> bool:
        """Whether an ask or deny rule could cover a command as it runs. OpenCode matches it only as it is written."""
        for command in _shell.commands(script) or ():
            text = " ".join(map(_shell.unquoted, command.words))
            if self.verdict(mode, agent, "bash", [text]) in ("ask", "deny"):
                return True
            if any(map(_shell.expands, command.words)):  # It can become any text that begins as it does.
                known = re.split(r"[*?\[~]", text)[0]
                for rules in self._limits(mode, agent):
                    patterns = (key for key, said in _table(rules, "bash").items() if said != "allow" and key != "*")
                    openings = (re.split(r"[*?]", pattern)[0] for pattern in patterns)
                    if any(opening.startswith(known) or known.startswith(opening) for opening in openings):
                        return True
        return False

    def _agent(self, name: str) -> _Agent:
        return self._agents.get(name) or self._agents.get(self.users.agent) or _Agent((), ())

    def _limits(self, mode: Permissions | None, agent: str) -> list[Rules]:
        return [self._project, self._agent(agent).explicit, *([self._agent(self.users.agent).explicit] if mode else [])]

    def verdict(self, mode: Permissions | None, agent: str, permission: str, targets: Iterable[str]) -> Verdict:
        """On one request. `agent` is the one that asks; with a mode, the default agent's rules hold for it too."""
        own, limits = self._agent(agent), self._limits(mode, agent)
        said: list[str | None] = []
        for target in targets:
            said += (action(rules, permission, target) for rules in limits)
            if permission == "bash":
                said += (each for rules in limits for each in _about_other_spellings(rules, target))
            if mode is not None:
                below = action(of_mode(mode), permission, target)
            elif (below := action(own.explicit, permission, target)) is None:
                below = action(own.built_in, permission, target)
                if below != "deny" and permission != "external_directory":
                    below = action(_ACTING, permission, target) or below
            said.append("open" if below in ("ask", None) else below)
        return next((verdict for verdict in reversed(_STRICTNESS) if verdict in said), "open")


def _about_other_spellings(rules: Rules, command: str) -> Iterator[str]:
    """What the rules for certain commands say of this one, once it is written plainly. An allow rule for it wins."""
    table = {pattern: said for pattern, said in _table(rules, "bash").items() if pattern != "*"}
    certain = flatten({"bash": table})
    if certain and action(certain, "bash", command) != "allow":
        for spelling in spellings.plain(command):
            if (said := action(certain, "bash", spelling)) in ("ask", "deny"):
                yield said


def _listed(agent: Json) -> Rules:
    rules = [Rule(*(as_text(rule.get(key)) for key in Rule._fields)) for rule in as_objects(agent.get("permission"))]
    # OpenCode ends each list with the folder in which it keeps long outputs.
    if rules and rules[-1].action == "allow" and matches(rules[-1].pattern, "*/tool-output/?"):
        rules.pop()
    return tuple(rules)
