"""What a spec comes to: the prompt and the arguments. Sending and previewing share these, so they cannot differ."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from activecli import _wire, attachments
from activecli._command import placed
from activecli._command.notices import printable
from activecli._command.options import unsupported
from activecli._command.spec import TurnSpec
from activecli._command.state import CommandState
from activecli._host import discovery, versions
from activecli._secrets import masked_arguments, redact, secrets
from activecli.adapter import Launch, Prompt, Setup
from activecli.attachments import Attachment

if TYPE_CHECKING:
    from activecli._host.child import Child

_LONGEST_SHOWN = 2000


def build_prompt(state: CommandState, spec: TurnSpec, loaded: Iterable[str | Attachment]) -> Prompt:
    provider = spec.provider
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
    parts = [spec.message, *above] if spec.expand else [*above, spec.message]
    if spec.output is not None and spec.setup.output_schema is None:
        parts.append(spec.output.request())
    if notes := list(filter(None, [_worktree_note(state, spec), spec.handover])):
        parts.append("\n".join(["<activecli-note>", *notes, "</activecli-note>"]))
    missed = state.transcript.missed(provider, carry_context=state.options.carry_context)
    text, typed = "\n\n".join(filter(None, parts)), spec.output is not None
    mark = state.transcript.mark(missed)
    prompt = Prompt(text=text, attachments=tuple(media), expand=spec.expand, typed=typed, missed=missed, mark=mark)
    provider.check_prompt(spec.setup, prompt)
    return prompt


def bring_attachments(
    state: CommandState, spec: TurnSpec, child: Child, loaded: Sequence[str | Attachment]
) -> tuple[str | Attachment, ...]:
    """The attachments as a CLI in a place can read them. This blocks."""
    from activecli._places.attached import brought

    project = None if placed.is_remote(state.options.place) else state.options.working_dir
    return brought(state.machine(spec.provider), child, project, spec.attachments, loaded)


def _worktree_note(state: CommandState, spec: TurnSpec) -> str | None:
    """A session hears this until it has completed a turn in the copy. Paths in its history lead to the original."""
    copy = state.workspace.copy
    if copy is None or spec.is_command or state.transcript.session(spec.provider).folder == copy.working_dir:
        return None
    return (
        f"Your working directory is now {copy.working_dir}, a private copy of {copy.origin}. Read and change files "
        "only in the copy, also where the conversation names a path in the original or in another copy."
    )


def _setup(state: CommandState, spec: TurnSpec) -> Setup:
    folder = state.machine(spec.provider).expanded(spec.setup.working_dir)
    setup = state.in_session(spec.provider, replace(spec.setup, working_dir=folder))
    if spec.provider.versioned_packages:
        return versions.with_version(spec.provider, setup, state.machine(spec.provider).environment(spec.provider))
    return setup


def _own_arguments(state: CommandState, spec: TurnSpec) -> list[str]:
    return shown(spec.provider.launch(_setup(state, spec), state.machine(spec.provider).environment(spec.provider)))


def shown(launch: Launch) -> list[str]:
    """The arguments, with `<name>` for each private file."""
    return [item if isinstance(item, str) else f"{item.prefix}<{item.name}>" for item in launch.args]


def argv(state: CommandState, spec: TurnSpec) -> list[str]:
    return [*_own_arguments(state, spec), *spec.provider.args]


def payload(state: CommandState, spec: TurnSpec) -> str:
    loaded = [attachments._load(item, pdfs=spec.provider.capabilities.pdfs) for item in spec.attachments]
    return _wire.one_line(spec.provider.payload(_setup(state, spec), build_prompt(state, spec, loaded))).decode()


def describe(state: CommandState, spec: TurnSpec) -> str:
    import shlex

    provider, setup = spec.provider, _setup(state, spec)
    words = [*masked_arguments(discovery.launcher(provider)), *_own_arguments(state, spec)]
    hidden = [*secrets(state.machine(provider).environment(provider), setup.mcp_servers, provider.options)]
    started = setup.resume or provider.name in state.status.spawned
    rows = {
        "provider": provider.name,
        "command": redact(shlex.join([*words, *masked_arguments(provider.args)]), hidden),
        "stdin": _shortened(redact(payload(state, spec), hidden)),
        "model": setup.model or "(the CLI's default)",
        "permissions": setup.permissions or "(the CLI's settings)",
        "attachments": str(len(spec.attachments)),
        "working dir": setup.working_dir,
        "session": f"{setup.session_id or ''}{'' if started else ' (not started)'}".strip(),
    }
    if state.options.place is not None:
        rows["place"] = redact(repr(state.options.place), hidden)
    if spec.output is not None:
        rows["schema"] = _shortened(_wire.dumps(spec.output.schema).decode())
    if (process := state.status.process) and (
        process[0] != provider or setup.sought or process[1].needs_restart(setup)
    ):
        rows["restart"] = "due: the next send() starts a new process"
    return "\n".join(f"{name + ':':13}{printable(value)}" for name, value in rows.items())


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}… ({len(text):,} characters)"
