"""The providers that come with the library, one package for each protocol, and those of plug-ins."""

from importlib import import_module

from activecli import _checks
from activecli.provider import Provider, ProviderLike

BUILT_IN = {
    "claude": ("claude", "Claude"),
    "codex": ("codex", "Codex"),
    "copilot": ("acp.copilot", "Copilot"),
    "gemini": ("acp.gemini", "Gemini"),
    "opencode": ("acp.opencode", "OpenCode"),
    "qwen": ("acp.qwen", "Qwen"),
}


def names() -> list[str]:
    """Every name that `resolve` takes. It imports no plug-in."""
    from activecli._providers import plugins

    return list(dict.fromkeys([*BUILT_IN, *sorted(plugins.installed())]))


def is_known(name: str) -> bool:
    return name in BUILT_IN or name in names()


def resolve(provider: ProviderLike) -> Provider:
    """A provider from itself, its class or its name."""
    if isinstance(provider, str):
        name = provider.strip().lower()
        if name not in BUILT_IN:
            from activecli._providers import plugins

            if entries := plugins.installed().get(name):
                return plugins.load(name, entries)
            raise ValueError(f"unknown provider {provider!r}: use one of {', '.join(names())}, or a Provider")
        package, class_name = BUILT_IN[name]
        provider = getattr(import_module(f"{__name__}.{package}.provider"), class_name)
    if isinstance(provider, type) and issubclass(provider, Provider):
        provider = provider()
    if not isinstance(provider, Provider):
        raise _checks.wrong_type("provider", "a Provider, its class or its name", provider)
    return provider
