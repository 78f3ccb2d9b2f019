"""A conversation's options on their way into a store and back. They never come back looser.

Its own options come back as they were. One that it took from the service comes back as the stricter of what it had and
what the service has now. Where there is no telling which that is, the conversation is refused.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from activecli._allow import AllowRules, _Rule
from activecli._batch.credentials import Sieve
from activecli._batch.fingerprint import digest
from activecli._command import placed, saved
from activecli._command.base import CommandBase
from activecli._command.options import Options
from activecli._providers import is_known, resolve
from activecli.events import RequestEvent
from activecli.integrations._conversations.budgets import lower
from activecli.integrations._conversations.entries import BudgetMark, ProviderMark, Terms, refusal
from activecli.integrations._conversations.service import REQUEST_HANDLERS, Service
from activecli.permissions import Permissions
from activecli.provider import Provider

HANDLERS = *REQUEST_HANDLERS, "on_event"
CODE = *HANDLERS, "tools", "mcp_servers", "budget", "fallback", "place"
"""The options that a store may be unable to hold."""
_LIMITS = "max_turns", "timeout", "idle_timeout"
_SWITCHES = "background", "carry_context"
_TRUST = False, None, True
_LOOSER: dict[Permissions | None, Collection[Permissions | None]] = {
    Permissions.PLAN: {*Permissions, None},
    Permissions.DONT_ASK: {*Permissions, None} - {Permissions.PLAN},
    Permissions.ASK_BEFORE_EDIT: {Permissions.AUTO_EDIT, Permissions.AUTO, Permissions.BYPASS, None},
    Permissions.AUTO_EDIT: {Permissions.BYPASS},
    Permissions.AUTO: {Permissions.BYPASS},
    None: {Permissions.BYPASS},
}


def own_names(service: Service, given: Mapping[str, Any], before: Iterable[str] = ()) -> list[str]:
    """The options that are a conversation's own, once it is given these. Code that the service has too is not."""
    common = {name for name in CODE if name in given and given[name] == service.given.get(name)}
    return sorted({*before, *given} - common)


def describe(service: Service, command: CommandBase, own: list[str], budget: BudgetMark | None) -> Terms:
    options, tracker = command._state.options, command._state.inbox.budget
    handlers = {
        name: _name(one) for name in HANDLERS if (one := getattr(options, name)) not in (None, RequestEvent.defer)
    }
    fallback = [(_mark(service, choice.provider), choice.model) for choice in options.fallback]
    rules = options.allow._rules
    unstorable = {
        **dict.fromkeys(handlers, True),
        "tools": options.tools,
        "place": options.place,
        "mcp_servers": options.mcp_servers,
        "budget": tracker and (tracker.price or tracker._on_warning or tracker._on_exceeded),
        "fallback": any(mark.source == "own" for mark, _ in fallback),
        "allow": "allow" in own and any(_is_secret(command, rule.words) for rule in rules),
        "instructions": "instructions" in own and _is_secret(command, (options.instructions or "").splitlines()),
    }
    withheld = [name for name in own if unstorable.get(name)]
    stored = set(own) - set(withheld)
    return Terms(
        own=own,
        withheld=withheld,
        provider=_mark(service, command.provider),
        fallback=fallback,
        permissions=command.permissions,
        service_permissions=service.options.permissions,
        allow=[_digest(rule) for rule in rules],
        own_allow=[(rule.words, rule.assignments, rule.open_ended) for rule in rules if "allow" in stored],
        own_instructions=options.instructions if "instructions" in stored else None,
        own_retry=msgspec.structs.asdict(options.retry) if options.retry and "retry" in stored else None,
        handlers=handlers,
        tools=list(options.tools),
        mcp_servers={name: _digest(server) for name, server in options.mcp_servers.items()},
        budget=budget,
        place=_place(options),
        **{name: getattr(options, name) for name in (*_LIMITS, *_SWITCHES, "trust_project", "checkpoints")},
    )


def restore(service: Service, terms: Terms, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options for `load()`, but for the budget. What is `given` wins."""
    if missing := [name for name in terms.withheld if name not in given]:
        raise refusal(f"no store can hold what it was opened with: {', '.join(missing)}. Give that to reopen().")
    options: dict[str, Any] = {
        **{name: getattr(terms, name) for name in (*_LIMITS, *_SWITCHES, "permissions", "trust_project")},
        "checkpoints": terms.checkpoints,
        "allow": AllowRules(tuple(_Rule(*rule) for rule in terms.own_allow)),
        "instructions": terms.own_instructions,
        "retry": terms.retry(),
    }
    if "fallback" in terms.own and "fallback" not in given:
        options["fallback"] = [(find(service, mark, (), "fallback"), model) for mark, model in terms.fallback]
    inherited = _inherited(service, terms, {*terms.own, *given})
    options = {**options, **inherited, **given}
    if options["permissions"] == Permissions.PLAN and "allow" not in given:
        del options["allow"]  # The plan mode only reads.
    if options["background"] and "checkpoints" in inherited:
        options["checkpoints"] = terms.checkpoints
    return options


def _inherited(service: Service, terms: Terms, own: Collection[str]) -> dict[str, Any]:
    now: Options = service.options
    tightened = now.permissions != terms.service_permissions and terms.permissions in _LOOSER.get(now.permissions, ())
    had = {(mark.name, mark.digest, model) for mark, model in terms.fallback}
    tools = zip(now.tools, service.given.get("tools") or (), strict=True)
    options = {
        **{name: lower(getattr(terms, name), getattr(now, name)) for name in _LIMITS},
        **{name: getattr(terms, name) and getattr(now, name) for name in _SWITCHES},
        # Where it had none, a person answered, and a new handler might approve what they would not.
        **{name: getattr(now, name) for name in HANDLERS if name in terms.handlers or name == "on_event"},
        "permissions": now.permissions if tightened else terms.permissions,
        "trust_project": min(terms.trust_project, now.trust_project, key=_TRUST.index),
        "checkpoints": terms.checkpoints or now.checkpoints,
        "allow": AllowRules(tuple(rule for rule in now.allow._rules if _digest(rule) in terms.allow)),
        "tools": [function for name, function in tools if name in terms.tools],
        "mcp_servers": {name: server for name, server in now.mcp_servers.items() if name in terms.mcp_servers},
        "fallback": [one for one in now.fallback if (one.provider.name, _settings(one.provider), one.model) in had],
        "instructions": now.instructions,
        "retry": now.retry,
    }
    changed = [name for name, function in terms.handlers.items() if _name(getattr(now, name, None)) != function]
    if any(_digest(server) != terms.mcp_servers[name] for name, server in options["mcp_servers"].items()):
        changed.append("mcp_servers")
    if terms.place not in (None, _place(now)):
        changed.append("place")
    if changed := [name for name in changed if name not in own]:
        raise refusal(f"the service no longer has the same {', '.join(changed)}. Give reopen() what is to hold.")
    return {name: value for name, value in options.items() if name not in own}


def find(service: Service, mark: ProviderMark, given: Sequence[Provider], option: str) -> Provider:
    """The provider with the marked settings."""
    candidates = [*given]
    if mark.source == "service":
        candidates = [*service.providers[mark.place : mark.place + 1], *service.providers]
    # A service that has since given this CLI settings would not want it run without them.
    dropped = mark.source == "service" and all(one.name != mark.name for one in service.providers)
    if (mark.source == "plain" or dropped) and is_known(mark.name):
        candidates = [resolve(mark.name)]
    for provider in candidates:
        if (provider.name, _settings(provider)) == (mark.name, mark.digest):
            return provider
    raise refusal(f"it had {mark.name} with settings that the service does not have. Give {option}= to reopen().")


def _mark(service: Service, provider: Provider) -> ProviderMark:
    name, settings = provider.name, _settings(provider)
    if provider in service.providers:
        return ProviderMark(name=name, digest=settings, source="service", place=service.providers.index(provider))
    plain = is_known(name) and provider == resolve(name)
    return ProviderMark(name=name, digest=settings, source="plain" if plain else "own")


@lru_cache(64)
def _settings(provider: Provider) -> str:
    """A digest of what can bear on the agent's reach. It outlasts a new key, and a CLI that has moved."""
    env = {name: value for name, value in provider.env.items() if name != "PATH"}
    binary = provider.binary is not None if hasattr(provider, "executable") else provider.binary
    return _digest([binary, provider.args, provider.options, env, sorted(env), provider.clear_env])


def _place(options: Options) -> str | None:
    mark = placed.mark(options.place)
    return mark.digest if mark else None


def _digest(value: object) -> str:
    return digest(Sieve([]).settings(value))


def _name(function: object) -> str:
    function = getattr(function, "func", function)  # that of a partial
    return getattr(function, "__qualname__", type(function).__qualname__)


def _is_secret(command: CommandBase, texts: Sequence[str]) -> bool:
    state, found = command._state, list[str]()
    Sieve(found).arguments(texts)
    providers = [command.provider, *state.providers.values()]
    settings = [os.environ, state.options.mcp_servers, *(part for one in providers for part in (one.env, one.options))]
    if not all(one.startswith(("localhost:", "127.0.0.1:", "[::1]:")) for one in found):  # The sieve takes these too.
        return True
    return any(key in text for one in settings for key in saved._credentials(one) for text in texts)
