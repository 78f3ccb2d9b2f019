"""What an order comes to: the prompt and the arguments. Sending and previewing share these, so they cannot differ."""

from __future__ import annotations

from collections.abc import Iterable

from activecli import _wire, attachments
from activecli._command.core import Core
from activecli._command.notices import printable
from activecli._command.options import unsupported
from activecli._command.turn import TurnSpec
from activecli._host import discovery
from activecli._host.environment import environment
from activecli._secrets import masked_arguments, redact, secrets
from activecli.adapter import Launch, Prompt, Setup
from activecli.attachments import Attachment

_LONGEST_SHOWN = 2000


def build_prompt(core: Core, order: TurnSpec, loaded: Iterable[str | Attachment]) -> Prompt:
    provider = order.provider
    paths, texts, media = [], [], []
    for item in loaded:
        if isinstance(item, str):
            paths.append(item)
        elif item.media_type.startswith("text/"):
            body = item.data.decode("utf-8-sig", "replace")
            texts.append(f"<attachment name={_wire.dumps(item.name or 'text').decode()}>\n{body}\n</attachment>")
        elif provider.capabilities.images if item.media_type.startswith("image/") else provider.capabilities.pdfs:
            media.append(item)
        else:
            raise unsupported(provider, f"attachments of type {item.media_type}")
    above = ["\n".join(paths), *texts]
    # A slash command counts only at the very start.
    parts = [order.message, *above] if order.expand else [*above, order.message]
    if order.output is not None and order.setup.output_schema is None:
        parts.append(order.output.request())
    missed = core.conversation.missed(provider) if core.options.carry_context else ()
    text, typed = "\n\n".join(filter(None, parts)), order.output is not None
    prompt = Prompt(text=text, attachments=tuple(media), expand=order.expand, typed=typed, missed=missed)
    provider.check_prompt(order.setup, prompt)
    return prompt


def _setup(core: Core, order: TurnSpec) -> Setup:
    return core.in_session(order.setup, core.conversation.session(order.provider))


def _own_arguments(core: Core, order: TurnSpec) -> list[str]:
    return shown(order.provider.launch(_setup(core, order), environment(order.provider)))


def shown(launch: Launch) -> list[str]:
    """The arguments, with `<name>` for each private file."""
    return [item if isinstance(item, str) else f"{item.prefix}<{item.name}>" for item in launch.args]


def argv(core: Core, order: TurnSpec) -> list[str]:
    return [*_own_arguments(core, order), *order.provider.args]


def payload(core: Core, order: TurnSpec) -> str:
    loaded = [attachments._load(item, pdfs=order.provider.capabilities.pdfs) for item in order.attachments]
    return _wire.one_line(order.provider.payload(_setup(core, order), build_prompt(core, order, loaded))).decode()


def describe(core: Core, order: TurnSpec, restart_due: bool) -> str:
    import shlex

    provider, setup = order.provider, _setup(core, order)
    words = [*masked_arguments(discovery.launcher(provider)), *_own_arguments(core, order)]
    hidden = [*secrets(environment(provider), setup.mcp_servers, provider.options)]
    started = setup.resume or provider.name in core.spawned
    rows = {
        "provider": provider.name,
        "command": redact(shlex.join([*words, *masked_arguments(provider.args)]), hidden),
        "stdin": _shortened(redact(payload(core, order), hidden)),
        "model": setup.model or "(the CLI's default)",
        "permissions": setup.permissions or "(the CLI's settings)",
        "attachments": str(len(order.attachments)),
        "working dir": setup.working_dir,
        "session": f"{setup.session_id or ''}{'' if started else ' (not started)'}".strip(),
    }
    if order.output is not None:
        rows["schema"] = _shortened(_wire.dumps(order.output.schema).decode())
    if restart_due:
        rows["restart"] = "due: the next send() starts a new process"
    return "\n".join(f"{name + ':':13}{printable(value)}" for name, value in rows.items())


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}… ({len(text):,} characters)"
