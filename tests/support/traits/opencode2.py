from dataclasses import replace

from tests.support.traits import opencode


def with_todos(provider):
    return provider.replace(config={**provider.options.get("config", {}), "experimental": {"todo": True}})


RUNTIMES = ("blocking",)
SUBJECT = replace(opencode.SUBJECT, with_todos=with_todos, installs_in=[])
