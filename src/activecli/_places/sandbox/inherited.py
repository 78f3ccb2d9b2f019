"""Which of this program's variables a confined CLI gets: those that its provider names, and no secret by a `*`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase

from activecli._files import DISK, Files
from activecli._host.environment import updated
from activecli._places.sandbox import settings
from activecli._places.sandbox.plain import Plain, is_wordlike
from activecli._places.sandbox.secrets import Secrets
from activecli.provider import Provider

_COMMON = "LANG", "LANGUAGE", "LC_*", "TZ", "TERM", "NO_COLOR", "DO_NOT_TRACK"
CERTIFICATES = "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"
_SECRET = r"KEY|TOKEN|SECRET|PASS|CRED|COOKIE|AUTH(?!OR)|_(PAT|PIN|PWD?)(_|$)"
# Whatever their values are, these hold the CLI's rules, or say where its files are or how it reaches its model.
_OF_THE_CLI = (
    r"_(DIR|HOME|PATH|FILE|PERMISSION|MODEL|REGION|LOCATION|PROJECT|RESOURCE|(PROJECT|WORKSPACE)_ID"
    r"|BASE_URL|MODELS_URL|ASSIST_ENDPOINT|CUSTOM_HEADERS|EXTRA_BODY|BETAS|AUTH_(TYPE|MECHANISM|CONTENT)"
    r"|CLIENT_KEY_PASSPHRASE|SHELL_PREFIX)$"
)
_OF_SETTINGS = "_CONFIG_CONTENT"


def variables(
    provider: Provider,
    inherited: Mapping[str, str],
    *,
    files: Files = DISK,
    notice: Callable[[str], object] = bool,
) -> dict[str, str]:
    """Those of `inherited` that are this CLI's own, and then its `env`.

    `notice` hears of what is left out although it may be a setting of the CLI's. Other keys go without a word.
    """
    if provider.clear_env:
        return updated({}, provider.env)
    offered = {name: value for name, value in inherited.items() if name not in provider._not_inherited}
    own = own_variables(provider, files, updated(offered, provider.env))
    wanted, plain = (*_COMMON, *own, *CERTIFICATES), Plain(files.exists)
    kept, left_out = {}, list[str]()
    for name, value in offered.items():
        if name in provider.env or name.endswith("_FILE_DESCRIPTOR"):
            continue
        if name.endswith(_OF_SETTINGS) and _fits(name, own):
            kept[name], removed = _without_secrets(value, Secrets(plain, provider.footprint.model_settings))
            left_out += (f"{one} of {name}" for one in removed)
        elif is_among(name, value, wanted, plain):
            kept[name] = value
        elif _fits(name, own) and not re.search(_SECRET, name):
            left_out.append(name)
    if left_out:
        names = ", ".join(left_out)
        notice(f"What may be a secret was left out of the CLI's variables: {names}. To pass it, name it in env=.")
    return updated(kept, provider.env)


def own_variables(provider: Provider, files: Files, environ: Mapping[str, str]) -> list[str]:
    footprint = provider.footprint
    own = list(footprint.variables(files, environ, provider.options, provider.args))
    return own + [name for name in (*footprint.file_variables, *footprint.settings_variables) if _fits(name, own)]


def is_among(name: str, value: str, wanted: Sequence[str], plain: Plain) -> bool:
    """A `*` stands for any text, but lets in only what is known to be no secret of anything else."""
    if name in wanted or not _fits(name, wanted):
        return name in wanted
    if re.search(_OF_THE_CLI, name):
        return True
    if re.search(_SECRET, name):
        return plain.is_value("key", value) or bool(re.search("_(TOKENS|MS)$", name) and value.isdigit())
    return plain.is_value(name, value) or ("://" not in value and is_wordlike(value) and plain.line(value) == value)


def _fits(name: str, wanted: Sequence[str]) -> bool:
    return any(fnmatchcase(name, one) for one in wanted if "*" in one and name.startswith(one.partition("*")[0]))


def _without_secrets(text: str, secrets: Secrets) -> tuple[str, list[str]]:
    try:
        found = settings.parse("", text.encode(errors="replace"))
    except ValueError:  # The CLI refuses it too, and says why.
        return text, []
    secrets.remove(found)
    return settings.dump("", found).decode() if secrets.removed else text, secrets.removed
