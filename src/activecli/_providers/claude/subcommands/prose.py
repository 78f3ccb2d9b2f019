"""All that is read from Claude Code's prose, which can change with any release."""

from __future__ import annotations

import logging
import re

from activecli._providers import failures
from activecli._providers.claude import endings
from activecli.errors import AuthFailure, TurnFailedError
from activecli.status import AuthStatus, McpServer, McpStatus
from activecli.subcommand import CommandOutput
from activecli.toolkit import plain

_log = logging.getLogger("activecli")

_STATUSES: dict[McpStatus, str] = {
    "connected": r"connected",
    "failed": r"failed|connection error",
    "needs-auth": r"needs auth",
    "pending": r"pending|connecting",
    "disabled": r"disabled|rejected",
    "not-checked": r"not checked",
}
_SCOPES = "user", "project", "local", "claude.ai", "managed", "enterprise"
# Targets and details can both hold " - ". The status begins at the first that a glyph or a known status follows.
_BEFORE_STATUS = rf"(?i) - (?=[^\w\s\x00-\x7f]|! |(?:[^\w\s] )?(?:{'|'.join(_STATUSES.values())}))"

_NOT_AUTH = r"model.{0,80}(not found|not exist|not available|not have access)|not_found_error"
_AUTH_WORD = r"auth|credential|token|denied|\b40[13]\b"
_LOG_IN = "Run `claude auth login`, or check ANTHROPIC_API_KEY."
# The CLI's own words for a want of credentials, which come with no status. The first that matches is the `kind`.
_AUTH_KINDS: dict[AuthFailure, str] = {
    "cloud-provider": rf"(?s)\A(?=.*(bedrock|vertex))(?=.*({_AUTH_WORD}))",
    "expired": r"(token|session|login|credentials?).{0,30}expired|expired.{0,20}(token|credential)",
    "invalid": r"invalid (x-)?api.key|token.{0,20}revoked",
    "not-logged-in": r"not (logged in|authenticated|signed in)|run /login|need a claude.ai sign-in"
    r"|could not resolve auth",
}
_PLAN_LIMIT = r"You.ve hit your [\w -]*limit|Credit balance is too low"
_STATUS = r"(?i)(?:\b(?:status(?: code)?|http|error):? |^|\()([45]\d\d)\b(?![.-]\d)"


def auth_status(output: CommandOutput) -> AuthStatus:
    text = plain(f"{output.stdout}\n{output.stderr}")
    lines = dict(re.findall(r"(?m)^(\w[\w ]*): (.+)", plain(output.stdout)))
    logged_in = not re.search(r"(?m)^Not logged in", text)
    if logged_in and not (output.success and lines):
        raise ValueError("it does not say whether anyone is logged in")
    return AuthStatus(logged_in=logged_in, extra=lines)


def mcp_list(text: str) -> list[McpServer]:
    text = plain(text)
    servers = []
    # Warnings about the configuration follow the list, under a heading.
    listed, *diagnostics = re.split(r"(?im)^MCP config diagnostics", text)
    if diagnostics:  # They are not quoted, as they can quote the configuration.
        _log.warning("Claude Code found problems in its MCP configuration. Run `claude mcp list` to see them.")
    for line in listed.splitlines():
        name, colon, rest = line.partition(": ")
        if not colon or " - " not in rest or line[0].isspace():
            continue
        parts = re.split(_BEFORE_STATUS, rest, maxsplit=1)
        target, words = parts if len(parts) == 2 else rest.rsplit(" - ", 1)
        remote = re.fullmatch(r"(\w+://.*?)(?: \((\w+)\))?", target)
        url, transport = (remote[1], remote[2] and remote[2].lower()) if remote else (None, "stdio")
        status, detail = _status(words)
        target = url or target.strip()
        servers.append(
            McpServer(name=name, status=status, detail=detail, transport=transport, target=target, url=url, raw=line)
        )
    if not servers and not re.search(r"(?i)no MCP servers", text):
        raise ValueError("it lists no server, and does not say that there is none")
    return servers


def mcp_get(name: str, text: str) -> McpServer:
    text = plain(text)
    facts: dict[str, str] = {}
    lists: dict[str, list[str]] = {}
    key = ""
    for line in text.splitlines():
        if line.startswith("    "):
            lists.setdefault(key, []).append(line[4:])
        elif match := re.fullmatch(r"  (\w[\w ]*):(?: (.*))?", line):
            key = match[1]
            facts.setdefault(key, match[2] or "")
    if "Status" not in facts:
        raise ValueError("it gives no status")
    status, detail = _status(facts["Status"])
    scope, command, args = facts.get("Scope"), facts.get("Command"), tuple(facts.get("Args", "").split())
    return McpServer(
        name=name,
        status=status,
        detail=facts.get("Issue") or detail,
        transport=facts.get("Type"),
        target=facts.get("URL") or " ".join(filter(None, (command, *args))),
        scope=next((known for known in _SCOPES if (scope or "").lower().startswith(known)), scope),
        command=command,
        args=args,
        url=facts.get("URL"),
        env=dict(line.split("=", 1) for line in lists.get("Environment", ()) if "=" in line),
        headers=dict(line.split(": ", 1) for line in lists.get("Headers", ()) if ": " in line),
        raw=text,
    )


def _status(text: str) -> tuple[McpStatus, str | None]:
    words = re.sub(r"^\W+", "", text).strip()
    for status, pattern in _STATUSES.items():
        if re.match(pattern, words, re.I):
            detail = re.search(r" [—·] (.+)| \((.+)\)$", words)
            return status, (detail[1] or detail[2]) if detail else None
    return "unknown", words


def is_subcommand_help(text: str) -> bool:
    """Whether `WORD --help` printed something other than the help of the whole program."""
    return not re.search(r"(?m)^Usage: \S+ \[options\] \[command\] \[prompt\]", plain(text))


def refusal(stdout: str, stderr: str) -> TurnFailedError | None:
    """The API's refusal behind a failure. Of stdout only lines that are errors count: ids and sums can hold a 401."""
    said = re.findall(
        r"(?im)^(?:\W*(?:api error|error:|failed to|not logged in|invalid api key|you.ve hit your|credit balance)).*",
        stdout,
    )
    text = "\n".join([*said, stderr]).strip()
    # The CLI's complaint about its own arguments quotes them.
    if re.search(_NOT_AUTH, text, re.I) or re.match(r"error: (unknown|option|missing|too many arg)", text):
        return None
    found, code = re.search(_STATUS, text, re.M), re.search(r'"type":\s*"(\w+_error)"', text)
    status, resets_at = endings.status_in(text) or (found and int(found[1])), endings.limit_end(text)
    cause = "usage-limit" if resets_at else failures.cause_of(text, status, code and code[1])
    kind = next((kind for kind, pattern in _AUTH_KINDS.items() if re.search(pattern, text, re.I)), None)
    if kind == "cloud-provider" or (kind and cause == "other"):
        cause = "auth"
    elif cause == "other" and re.search(_PLAN_LIMIT, text):
        cause = "usage-limit"
    # A subcommand has other servers and other time limits too, so an outage has to be the API's.
    if cause == "other" or (cause == "outage" and not re.search(r"(?i)api error|\b5\d\d \{|overloaded", text)):
        return None
    advice = "Check the cloud provider's credentials." if kind == "cloud-provider" else _LOG_IN
    return failures.failure(
        endings.LABEL,
        text[-1000:],
        status=status,
        cause=cause,
        resets_at=resets_at,
        login_advice=advice,
        auth_kind=kind or "invalid",
    )
