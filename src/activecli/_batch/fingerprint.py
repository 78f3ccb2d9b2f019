"""What shapes a job of a batch, as one digest for each part, so that a rerun can tell which parts have changed.

The digests are a part of the journal's format: to compute one differently is to repeat every stored job. They are the
same in any process, and no credential goes into them. A part that is not set is left out, so a new option is no change.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec

from activecli._batch.credentials import Sieve
from activecli._batch.task import Task
from activecli._command import placed
from activecli._command.options import Options, model_name
from activecli._files import DISK
from activecli._typed import schemas
from activecli.attachments import Attachment

if TYPE_CHECKING:
    from activecli._typed.output import Output

ROLES: dict[str, tuple[str, str]] = {
    # Whose settings they are: (those that shape a job, those that only bound or observe a run).
    "Job": ("message working_dir provider model attachments place", "id timeout"),
    "Batch": ("provider worktree", "concurrency warm journal progress executor rate_limit"),
    "map": ("jobs output", "ordered"),
    "open": (
        "working_dir model permissions allow instructions tools mcp_servers trust_project "
        "on_permission on_question on_plan on_form place",
        "budget max_turns timeout idle_timeout retry on_event carry_context resume background fallback checkpoints",
    ),
    "Provider": (
        "args options env binary",  # of `env` only `_MODEL_VARIABLES`, and `binary` only where it names the agent
        "clear_env kill_grace termination_signal process_group keep_daemons startup_timeout max_line_bytes on_spawn",
    ),
    "options": (
        "effort betas autocompact system_prompt system_prompt_file append_system_prompt append_system_prompt_file "
        "system_prompt_snapshot exclude_dynamic_system_prompt_sections tools allowed_tools disallowed_tools add_dirs "
        "mcp_config strict_mcp_config plugin_dirs plugin_urls files chrome brief agent agents settings "
        "setting_sources hermetic bare safe_mode restricted disable_slash_commands hooks "
        "todos summary base_instructions config name mode",
        "fallback_model max_budget_usd session_name no_session_persistence allow_account_switch subscription_only "
        "forward_subagent_text include_hook_events debug_filter debug_file",
    ),
}
"""A provider's option that is not listed, as one of a third party is not, shapes the job."""

_BOUNDING_OPTIONS = frozenset(ROLES["options"][1].split())
_UNORDERED_OPTIONS = {"betas", "tools", "allowed_tools", "disallowed_tools", "setting_sources"}
_PROSE_OPTIONS = {"system_prompt", "append_system_prompt", "base_instructions"}
_FOLDER_OPTIONS = {"add_dirs", "plugin_dirs"}
_FILE_OPTIONS = {"system_prompt_file", "append_system_prompt_file", "agents", "settings", "mcp_config"}
_OFF_BY_DEFAULT = {
    *("exclude_dynamic_system_prompt_sections", "strict_mcp_config", "brief", "bare", "safe_mode", "restricted"),
    *("disable_slash_commands", "todos"),
}

# The rest of an environment is keys, addresses and folders, which differ from one shell or day to the next.
_MODEL_VARIABLES = {
    "claude": r"(ANTHROPIC|CLAUDE_CODE)_(\w+_)?MODEL|CLAUDE_CODE_(EFFORT_LEVEL|SIMPLE)|MAX_THINKING_TOKENS",
    "copilot": r"COPILOT_(MODEL|PROVIDER_(MODEL_ID|WIRE_MODEL))",
    "gemini": r"GEMINI_(MODEL|SYSTEM_MD)",
    "opencode": r"OPENCODE_(CONFIG_CONTENT|PERMISSION)",
    "qwen": r"(OPENAI|ANTHROPIC|GEMINI|GOOGLE|QWEN)_MODEL|QWEN_SYSTEM_MD",
}

LeftOut = dict[str, list[str]]
"""For each part, what was taken for a credential and is not in its digest."""


def digest(value: object) -> str:
    """The digest of JSON-like data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def shared_parts(options: Options, output: Output | None, left_out: LeftOut) -> dict[str, str]:
    """The parts that all jobs of one `map()` have in common. Of a handler, only its presence can be compared."""
    parts = {
        "instructions": options.instructions or None,
        "permissions": options.permissions,
        "allow": sorted({json.dumps(msgspec.structs.astuple(rule)) for rule in options.allow._rules}) or None,
        "trust_project": options.trust_project,
        "tools": {name: (tool.description, _schema(tool.schema)) for name, tool in options.tools.items()} or None,
        "mcp_servers": _sieve(left_out, "mcp_servers").settings(options.mcp_servers) or None,
        "output": None if output is None else _schema(output.schema),
        **{name: getattr(options, name) and True for name in ("on_permission", "on_question", "on_plan", "on_form")},
    }
    return _digests(parts)


def own_parts(task: Task, left_out: LeftOut) -> dict[str, str]:
    """The parts that differ from job to job. The content of attached paths is apart, as the job itself may edit it."""
    provider, folder = task.provider, task.options["working_dir"]
    remote = placed.is_remote(place := task.options.get("place"))
    parts = {
        "message": task.job.message,
        "attachments": [_attachment(one) for one in task.attachments] or None,
        "working_dir": folder if remote else os.path.realpath(folder),
        "place": place and _place(place, _sieve(left_out, "place")),
        "worktree": task.worktree or None,
        "provider": provider.name,
        "model": model_name(task.options.get("model")),
        "provider.args": _sieve(left_out, "provider.args").arguments(provider.args) or None,
    }
    if provider.binary and not hasattr(provider, "executable"):  # as with Acp(["npx", "some-agent"])
        program, *rest = [provider.binary] if isinstance(provider.binary, str) else provider.binary
        parts["provider.binary"] = [os.path.basename(program), *_sieve(left_out, "provider.binary").arguments(rest)]
    if pattern := _MODEL_VARIABLES.get(provider.name):
        names = {name for name in (*provider.env, *os.environ) if re.fullmatch(pattern, name)}
        env = {name: provider.env.get(name, None if provider.clear_env else os.environ.get(name)) for name in names}
        env = {name: value for name, value in env.items() if value}
        parts["provider.env"] = _sieve(left_out, "provider.env").settings(env) or None
    for name, value in provider.options.items():
        sieve = _sieve(left_out, f"provider.{name}")
        if name not in _BOUNDING_OPTIONS and not sieve.takes(name, value):
            parts[f"provider.{name}"] = _option(name, value, None if remote else folder, sieve)
    return _digests(parts)


def as_given(task: Task) -> str:
    """The digest of a job's own fields, by which a job with no id is recognised when all else has changed."""
    job = task.job
    items = [one if isinstance(one, str) else one.name or _attachment(one) for one in task.attachments]
    folder = os.path.normpath(job.working_dir or ".")
    place = [] if job.place is None else [_place(job.place, Sieve([]))]
    return digest([job.message, folder, job.provider and task.provider.name, job.model, items, *place])


def version_1(task: Task) -> str:
    """The digest under which a journal of version 1 holds a job with no id."""
    job, options = task.job, task.options
    items = [hashlib.sha256(one.data).hexdigest() if isinstance(one, Attachment) else one for one in job.attachments]
    parts = job.message, job.working_dir, items, task.provider.name, options.get("model"), options.get("instructions")
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _sieve(left_out: LeftOut, part: str) -> Sieve:
    return Sieve(left_out.setdefault(part, []))


def _digests(parts: Mapping[str, object]) -> dict[str, str]:
    return {name: digest(value) for name, value in parts.items() if value is not None}


def _place(place: object, sieve: Sieve) -> object:
    """Its kind, and the settings that decide what the agent can reach."""
    values = vars(place)
    named = {name: sieve.settings(values[name]) for name in ("host", "image", "args") if values.get(name)}
    wider = {name: sorted(values[name]) for name in ("read", "write", "network") if values.get(name)}
    return type(place).__name__, named, wider, values.get("place") and _place(values["place"], sieve)


def _attachment(item: str | Attachment) -> object:
    if isinstance(item, str):
        return item and os.path.realpath(item)
    return item.name, item.media_type, hashlib.sha256(item.data).hexdigest()


def _schema(schema: dict[str, Any]) -> object:
    """A JSON Schema with the lists that may have come from a set in order."""

    def in_order(node: dict[str, Any]) -> dict[str, Any]:
        for keyword in "enum", "required", *(["default"] if node.get("uniqueItems") else []):
            if isinstance(node.get(keyword), list):
                node[keyword] = sorted(node[keyword], key=digest)
        if isinstance(node.get("description"), str):  # Python 3.13 takes the indentation out of a docstring.
            node["description"] = node["description"].split()
        return node

    return msgspec.to_builtins(schemas.rewrite(schema, in_order), str_keys=True, enc_hook=Sieve([]).settings)


def _option(name: str, value: Any, folder: str | None, sieve: Sieve) -> object:
    """One of a provider's own options. A relative path in it starts from `folder`, if that is this machine's."""
    if value is False and name in _OFF_BY_DEFAULT:
        return None
    if isinstance(value, tuple):
        items = [_option(name, item, folder, sieve) for item in value]
        return sorted(items, key=digest) if name in _UNORDERED_OPTIONS else items
    if folder and isinstance(value, str) and name in _FOLDER_OPTIONS | _FILE_OPTIONS:
        value = os.path.realpath(os.path.join(folder, os.path.expanduser(value)))
        if name in _FILE_OPTIONS:
            with suppress(OSError):  # The CLI will say what is wrong with the file.
                value = DISK.read(value, 64 << 20).decode("utf-8-sig", "surrogateescape")
    is_prose = isinstance(value, str) and name.removesuffix("_file") in _PROSE_OPTIONS
    return value if is_prose else sieve.settings(value)
