"""What shapes a job of a batch, as one digest for each part, so that a rerun can tell which parts have changed.

The digests are a part of the journal's format: to compute one differently is to repeat every stored job. They are the
same in any process, and no credential goes into them. A part that is not set is left out, so a new option is no change.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import Enum
from typing import TYPE_CHECKING, Any

import msgspec

from activecli._batch.task import Task
from activecli._command.options import Options, model_name
from activecli._files import DISK
from activecli._typed import schemas
from activecli.attachments import Attachment

if TYPE_CHECKING:
    from activecli._typed.output import Output

ROLES: dict[str, tuple[str, str]] = {
    # Whose settings they are: (those that shape a job, those that only bound or observe a run).
    "Job": ("message working_dir provider model attachments", "id timeout"),
    "Batch": ("provider worktree", "concurrency warm journal progress executor rate_limit"),
    "map": ("jobs output", "ordered"),
    "open": (
        "working_dir model permissions allow instructions tools mcp_servers trust_project "
        "on_permission on_question on_plan",
        "budget max_turns timeout idle_timeout retry on_event carry_context resume background",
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
        "summary base_instructions config name",
        "fallback_model max_budget_usd session_name no_session_persistence allow_account_switch subscription_only "
        "forward_subagent_text include_hook_events debug_filter debug_file",
    ),
}
"""A provider's option that is not listed, as one of a third party is not, shapes the job."""

_BOUNDING_OPTIONS = frozenset(ROLES["options"][1].split())
_UNORDERED_OPTIONS = {"betas", "tools", "allowed_tools", "disallowed_tools", "setting_sources"}
_FOLDER_OPTIONS = {"add_dirs", "plugin_dirs"}
_FILE_OPTIONS = {"system_prompt_file", "append_system_prompt_file", "agents", "settings", "mcp_config"}
_OFF_BY_DEFAULT = {
    *("exclude_dynamic_system_prompt_sections", "strict_mcp_config", "brief", "bare", "safe_mode", "restricted"),
    "disable_slash_commands",
}

# The rest of an environment is keys, addresses and folders, which differ from one shell or day to the next.
_MODEL_VARIABLES = {
    "claude": r"(ANTHROPIC|CLAUDE_CODE)_(\w+_)?MODEL|CLAUDE_CODE_(EFFORT_LEVEL|SIMPLE)|MAX_THINKING_TOKENS",
    "gemini": r"GEMINI_(MODEL|SYSTEM_MD)",
    "opencode": r"OPENCODE_(CONFIG_CONTENT|PERMISSION)",
}

# Narrower than what is masked in a log: a setting that is taken for a credential could change unnoticed.
_CREDENTIAL = (
    r"(?i)(key|token|secret|passw(or)?d|passphrase|credentials?|authorization|cookie|headers?|signature"
    r"|(\b|_)(auth|bearer|pass|pat|pwd|sig))(_?(id|value))?$"
)
_URL = r"(?P<scheme>[\w+.-]+://)(?:[^/\s]*@)?(?P<host>[^/?\s]*)(?P<path>[^?\s]*)(?:\?(?P<query>\S*))?"
_LOCAL_PORT = r"^(localhost|127\.0\.0\.1|\[::1\]):\d+$"


def digest(value: object) -> str:
    """The digest of JSON-like data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def shared_parts(options: Options, output: Output | None) -> dict[str, str]:
    """The parts that all jobs of one `map()` have in common. Of a handler, only its presence can be compared."""
    parts = {
        "instructions": options.instructions or None,
        "permissions": options.permissions,
        "allow": sorted({json.dumps(msgspec.structs.astuple(rule)) for rule in options.allow._rules}) or None,
        "trust_project": options.trust_project,
        "tools": {name: (tool.description, _schema(tool.schema)) for name, tool in options.tools.items()} or None,
        "mcp_servers": _settings(options.mcp_servers) or None,
        "output": None if output is None else _schema(output.schema),
        **{name: getattr(options, name) and True for name in ("on_permission", "on_question", "on_plan")},
    }
    return _digests(parts)


def own_parts(task: Task) -> dict[str, str]:
    """The parts that differ from job to job. The content of attached paths is apart, as the job itself may edit it."""
    provider, folder = task.provider, task.options["working_dir"]
    parts = {
        "message": task.job.message,
        "attachments": [_attachment(one) for one in task.attachments] or None,
        "working_dir": os.path.realpath(folder),
        "worktree": task.worktree or None,
        "provider": provider.name,
        "model": model_name(task.options.get("model")),
        "provider.args": _arguments(provider.args) or None,
    }
    if provider.binary and not hasattr(provider, "executable"):  # as with Acp(["npx", "some-agent"])
        program, *rest = [provider.binary] if isinstance(provider.binary, str) else provider.binary
        parts["provider.binary"] = [os.path.basename(program), *_arguments(rest)]
    if pattern := _MODEL_VARIABLES.get(provider.name):
        names = {name for name in (*provider.env, *os.environ) if re.fullmatch(pattern, name)}
        env = {name: provider.env.get(name, None if provider.clear_env else os.environ.get(name)) for name in names}
        parts["provider.env"] = _settings({name: value for name, value in env.items() if value}) or None
    for name, value in provider.options.items():
        if name not in _BOUNDING_OPTIONS and not _is_credential(name, value):
            parts[f"provider.{name}"] = _option(name, value, folder)
    return _digests(parts)


def as_given(task: Task) -> str:
    """The digest of a job's own fields, by which a job with no id is recognised when all else has changed."""
    job = task.job
    items = [one if isinstance(one, str) else one.name or _attachment(one) for one in task.attachments]
    folder = os.path.normpath(job.working_dir or ".")
    return digest([job.message, folder, job.provider and task.provider.name, job.model, items])


def version_1(task: Task) -> str:
    """The digest under which a journal of version 1 holds a job with no id."""
    job, options = task.job, task.options
    items = [hashlib.sha256(one.data).hexdigest() if isinstance(one, Attachment) else one for one in job.attachments]
    parts = job.message, job.working_dir, items, task.provider.name, options.get("model"), options.get("instructions")
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _digests(parts: Mapping[str, object]) -> dict[str, str]:
    return {name: digest(value) for name, value in parts.items() if value is not None}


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

    return msgspec.to_builtins(schemas.rewrite(schema, in_order), str_keys=True, enc_hook=_settings)


def _option(name: str, value: Any, folder: str) -> object:
    """One of a provider's own options. A relative path in it starts from the working directory."""
    if value is False and name in _OFF_BY_DEFAULT:
        return None
    if isinstance(value, tuple):
        items = [_option(name, item, folder) for item in value]
        return sorted(items, key=digest) if name in _UNORDERED_OPTIONS else items
    if isinstance(value, str) and name in _FOLDER_OPTIONS | _FILE_OPTIONS:
        value = os.path.realpath(os.path.join(folder, os.path.expanduser(value)))
        if name in _FILE_OPTIONS:
            with suppress(OSError):  # The CLI will say what is wrong with the file.
                value = DISK.read(value, 64 << 20).decode("utf-8-sig", "surrogateescape")
    return _settings(value)


def _is_credential(name: str, value: object) -> bool:
    holds_text = isinstance(value, str) or name.lower().endswith("headers")
    return holds_text and re.search(_CREDENTIAL, name) is not None


def _settings(value: object) -> object:
    """Settings as JSON-like data, less their credentials. An object that is no data counts by its presence."""
    if isinstance(value, Enum):
        return _settings(value.value)
    if isinstance(value, str | os.PathLike):
        return _text(os.fsdecode(value))
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, Mapping):
        kept = {str(name): _settings(item) for name, item in value.items() if not _is_credential(str(name), item)}
        return {name: item for name, item in kept.items() if item != {}}
    if isinstance(value, list | tuple):
        return _arguments(value)
    if isinstance(value, set | frozenset):
        return sorted(map(_settings, value), key=digest)
    return value if value is None or isinstance(value, int | float) else True


def _text(text: str) -> object:
    """A setting that is text. Credentials are looked for in a JSON object and in a URL, not in prose."""
    if text.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            return _settings(json.loads(text))
    if url := re.fullmatch(_URL, text):
        query = [one for one in (url["query"] or "").split("&") if not _is_credential(*one.partition("=")[::2])]
        host = re.sub(_LOCAL_PORT, "localhost", url["host"])  # A local server often takes any free port.
        return f"{url['scheme']}{host}{url['path']}?{'&'.join(query)}".rstrip("?")
    return text


def _arguments(arguments: Iterable[object]) -> list[object]:
    """A list that may be a command line, less `--api-key VALUE`, `--api-key=VALUE` and `API_KEY=VALUE`."""
    kept: list[object] = []
    hide_next = False
    for argument in arguments:
        hidden, hide_next = hide_next, False
        if not isinstance(argument, str):
            kept.append(_settings(argument))
        elif pair := re.fullmatch(r"(?s)([\w.-]+)=(.*)", argument):
            if not (hidden and argument[0] != "-") and not _is_credential(pair[1], pair[2]):
                kept += pair[1], *_arguments([pair[2]])
        elif argument.startswith("-") and _is_credential(argument, ""):
            hide_next = True
        elif not hidden or argument.startswith("-"):
            kept.append(_text(argument))
    return kept
