"""What `ssh` is always told, and the check of the further arguments that a user gives it."""

from __future__ import annotations

import os
import re

from activecli import _checks

FIXED = {
    "BatchMode": "yes",
    # Nothing of the user's comes along to the agent.
    "ForwardAgent": "no",
    "ForwardX11": "no",
    "GSSAPIDelegateCredentials": "no",
    "ClearAllForwardings": "yes",
    "Tunnel": "no",
    # One command, on plain pipes.
    "RemoteCommand": "none",
    "RequestTTY": "no",
    "SessionType": "default",
    "StdinNull": "no",
    "ForkAfterAuthentication": "no",
    "PermitLocalCommand": "no",
    # It uses a shared connection that is there. If it offered one, its end would cut off the user's other sessions.
    "ControlMaster": "no",
}
"""ssh keeps the first value that it meets for a setting, so these outrank its configuration."""

_SWITCHES, _WITH_VALUE = "46CTakvx", "BFIJPSbcilmop"


def host(name: str, value: object) -> str:
    """A destination, which ssh may put into the shell command of a proxy."""
    text = _checks.word(name, value)
    user, _, machine = text.removeprefix("ssh://").rpartition("@")
    if ":" in user:
        raise ValueError(f"{name} must not hold a password: ssh takes none there, and others could read it. Use a key.")
    if not re.fullmatch(r"(?!-)[\w.@+-]*", user) or not re.fullmatch(r"(?!-)[\w.:%+\[\]-]+", machine):
        raise ValueError(f"{name} must be a name such as 'build-box' or 'ci@10.0.0.7', not {text[:80]!r}")
    return text


def options(name: str, values: object) -> tuple[str, ...]:
    """Whole options, so that none takes the host for its value, and no word is taken for the host."""
    from getopt import GetoptError, getopt

    words = _checks.arguments(name, values)
    try:
        found, rest = getopt(list(words), _SWITCHES + "".join(f"{letter}:" for letter in _WITH_VALUE))
    except GetoptError as error:
        allowed = " ".join(f"-{letter}" for letter in sorted(_SWITCHES + _WITH_VALUE, key=str.lower))
        raise ValueError(f"{name} can hold ssh's {allowed}, but {error}") from None
    if rest:
        raise ValueError(f"{name} must hold only options of ssh and their values, as in ['-p', '2222']")
    fixed = {setting.lower(): (setting, value) for setting, value in FIXED.items()}
    fixed |= {f"{kind}forward".lower(): (f"{kind}Forward", "off") for kind in ("Local", "Remote", "Dynamic")}
    kept: list[str] = []
    for flag, text in found:
        key, *given = re.findall(r'[^\s="]+', text.lower()) or [""]
        if flag == "-o" and key in fixed and given != [fixed[key][1]]:
            raise ValueError(f"{name} cannot change {fixed[key][0]}, which is always {fixed[key][1]} for an agent")
        if flag == "-o" and key == "setenv":
            raise ValueError(f"{name} cannot hold SetEnv, as others can read arguments. Use the provider's env=.")
        if flag in ("-F", "-i") and text != "none" and not text.startswith(("%", "$")):
            text = os.path.abspath(os.path.expanduser(text))  # ssh is started in another folder.
        kept += (flag, text) if flag[1] in _WITH_VALUE else (flag,)
    return tuple(kept)
