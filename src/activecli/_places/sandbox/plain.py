"""Tells which values, arguments and URLs are known to hold no secret. Whatever else there is counts as one."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from posixpath import basename, dirname

LEFT_OUT = "left-out"

_SECRET_NAME = r"(?i)(key|token|secret|pass(word|wd|phrase)?|credentials?|auth(orization)?|cookie|[_-](pat|pin|pwd?))$"
_RESTRICTS = r"(?i)read.?only|disable|deny|denied|block|forbid|restrict|exclude|protect|allow|(mode|tools|toolsets)$"
_REFERENCE = r"\$[A-Za-z_]\w*|\$\{(?:env:)?\w+\}|\0?\{env:\w+\}|\0?\{file:[^{}]*\}"
_URL = r"([A-Za-z][\w+.:-]{0,30}://)([^/?#\s'\"]*@)?([^/?#\s'\"]*)([^\s'\"`;|<>()]*)"
_FLAG = r"-[A-Za-z]{1,3}|--?|--[A-Za-z][A-Za-z0-9.-]*"
_WORD = r".{0,4}|\d{5}|[A-Z]{1,14}|[A-Z]?[a-z]{1,15}([A-Z][a-z]{2,14}){0,3}|(python|pypy|node|sha|md|base)\d{1,3}(sum)?"
_SWITCHES = "true", "false", "yes", "no", "on", "off", "none", "0", "1", "deny", "ask", "disabled"
_TERMS = (
    "run exec dlx tool serve server start mcp stdio sse http https stream api json text oauth auto all default local "
    "localhost latest debug info warn warning error trace silent production development test utf-8 utf8 "
    "application/json readonly read-only restricted strict safe prompt never always enabled"
)
_LAUNCHERS = "npx", "bunx", "pnpx", "pnpm", "yarn", "uvx", "uv", "pipx", "docker", "podman"
_PACKAGE = r"(@?[a-z][a-z0-9._-]*/){0,3}[a-z][a-z0-9._-]*(\[[a-z,]+\])?((@|==|:)[\^~v]?(\d[\d.]*|[a-z]+))?"
_SCRIPT = r"[\w./-]+\.([cm]?[jt]s|py|rb|sh|jar|json|toml|ya?ml|db|sqlite|txt|md)"
_SHELLS = "sh", "bash", "zsh", "dash"


def names_secret(name: str) -> bool:
    return bool(re.search(_SECRET_NAME, name))


def is_wordlike(text: str) -> bool:
    """Whether it is made of words and small numbers, as a generated key never is."""
    return all(re.fullmatch(_WORD, run) for run in re.findall(r"[A-Za-z0-9]+", text))


def _is_term(text: str) -> bool:
    return text.lower() in (*_SWITCHES, *_TERMS.split()) or bool(re.fullmatch(r"v?\d{0,5}(\.\d{1,3}){0,3}", text))


def _is_reference(text: str) -> bool:
    return bool(re.fullmatch(rf"((?i:bearer|basic|token) )?({_REFERENCE})*", text))


class Plain:
    """`exists` says whether the machine has a path."""

    def __init__(self, exists: Callable[[str], bool]) -> None:
        self._exists = exists

    def is_value(self, name: str, value: str) -> bool:
        """For a variable, a header or a flag of this name."""
        value = re.sub(r"\$\{\w+:?-([^{}]*)\}", r"\1", value)  # A reference's default counts as the value.
        if _is_reference(value) or value.lower() in _SWITCHES or self._are_paths(value):
            return True
        if names_secret(name):
            return False
        if re.fullmatch(_URL, value):
            return self.url(value) == value
        is_restriction = re.search(_RESTRICTS, name) and is_wordlike(value) and self.line(value) == value
        return bool(is_restriction or _is_term(value) or re.fullmatch(r"-?\d{1,9}", value))

    def _are_paths(self, text: str) -> bool:
        def is_path(path: str) -> bool:
            if not re.fullmatch(rf"(~|\.\.?|{_REFERENCE}|(?=/))(/(?!/)[\w./ @+-]*)?", path):
                return False
            return is_wordlike(re.sub(_REFERENCE, "", path)) or self._is_here(path)

        return all(map(is_path, text.split(":")))

    def _is_here(self, path: str) -> bool:
        while path.startswith("/") and not self._exists(path):
            if not is_wordlike(basename(path)) or path == dirname(path):
                return False
            path = dirname(path)
        return path.startswith("/")

    def url(self, text: str, is_plain: Callable[[str], bool] = _is_term) -> str:
        """Each URL in a text keeps its host, and the parts of its path and query that are plain."""

        def part(found: re.Match[str]) -> str:
            name, equals, value = found[0].partition("=")
            if equals and is_wordlike(name):
                return f"{name}={value if self.is_value(name, value) else LEFT_OUT}"
            return found[0] if _is_reference(found[0]) or is_plain(found[0]) else LEFT_OUT

        def whole(found: re.Match[str]) -> str:
            scheme, login, host, rest = found.groups("")
            user, colon, password = login[:-1].partition(":")
            if colon and user and is_wordlike(user):
                login = f"{user}:{password if _is_reference(password) else LEFT_OUT}@"
            elif user != "git" and not _is_reference(user + password):
                login = f"{LEFT_OUT}@"
            if not host and self._are_paths(rest):
                return scheme + login + rest
            host = host if re.fullmatch(rf"([\w.:\[\],-]|{_REFERENCE})*", host) else LEFT_OUT
            return scheme + login + host + re.sub(r"[^/?&#]+", part, rest)

        return re.sub(_URL, whole, text)

    def arguments(self, words: Sequence[str]) -> list[str]:
        """A server's program and its arguments."""
        kept = [self.line(word) for word in words[:1]]
        wants_package = bool(words) and basename(words[0]) in _LAUNCHERS
        for before, word in zip(words, words[1:], strict=False):  # noqa: RUF007
            flag = before if re.fullmatch(_FLAG, before) and not before.startswith("--no-") else ""
            is_named = wants_package or flag in ("-m", "--from", "--with", "--package")
            if is_named and not names_secret(flag) and not _is_term(word) and self._is_package(word):
                wants_package = flag == "--with"
                kept.append(word)
            elif flag.endswith("c") and basename(words[0]) in _SHELLS:
                kept.append(self.line(word))
            else:
                kept.append(self._argument(flag, word))
        return kept

    def _is_package(self, word: str) -> bool:
        return bool(re.fullmatch(_PACKAGE, word)) and (word[0] == "@" or is_wordlike(re.sub(r"\d\b", "", word)))

    def _argument(self, flag: str, word: str) -> str:
        if (re.fullmatch(_FLAG, word) and is_wordlike(word)) or self.is_value(flag, word):
            return word
        if names_secret(flag):
            return LEFT_OUT
        if re.fullmatch(_URL, word):
            return self.url(word)
        if (pair := re.fullmatch(r"(?s)([\w.-]+)(=(?!=*$)|: )(.*)", word)) and is_wordlike(pair[1]):
            return pair[1] + pair[2] + self._argument(pair[1], pair[3])
        is_variable = flag in ("-e", "--env") and re.fullmatch(r"[A-Z][A-Z0-9_]*", word)
        return word if (is_variable or re.fullmatch(_SCRIPT, word)) and is_wordlike(word) else LEFT_OUT

    def line(self, text: str) -> str:
        """A shell's command line. It is a program, so words stay unless what precedes them announces a secret."""
        quoted = r"""'[^']*'|"[^"]*"|[^\s'"`;|&<>()]+"""

        def announced(found: re.Match[str]) -> str:
            name, value = found["name"], found["value"].strip("'\"")
            is_login = name in ("-u", "--user") and ":" in value
            is_secret = is_login or names_secret(name)
            if not is_secret or value[:1] in "-$" or self.is_value("key", value):
                return found[0]
            return found[0].removesuffix(found["value"]) + found["value"].replace(value, LEFT_OUT)

        def word(found: re.Match[str]) -> str:
            is_plain = is_wordlike(re.sub(_REFERENCE, "", found[0])) or self._is_here(found[0])
            return found[0] if is_plain or found["url"] else LEFT_OUT

        text = self.url(text, is_wordlike)
        for pattern in (
            rf"(?<!\S)(?P<name>-u|--(?!no-)[\w-]*(?:user|key|token|secret|pass\w*|auth)) +(?P<value>{quoted})",
            rf"(?i)(?<![\w-])(?P<name>[\w-]*(?:key|token|secret|pass\w*|auth|pat|pwd?))=(?P<value>{quoted})",
            r"""(?i)['"](?P<name>[\w-]+)\\?"?: *\\?"?(?:(?:bearer|basic|token) +)?+(?P<value>[^\s'"`;|&\\]+)""",
        ):
            text = re.sub(pattern, announced, text)
        return re.sub(rf"""(?P<url>{_URL})|[^\s'"`;|&<>()=]+""", word, text)
