"""The command line of `ssh`, and what its failures mean."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from activecli._host.discovery import find_executable
from activecli._host.written import safe_path
from activecli._ssh_args import FIXED
from activecli.errors import PlaceError
from activecli.places import Ssh

OWN_FAILURE = 255
"""Any other status is that of the command there."""
_BECOME = "import base64,os,sys,zlib;a,e=eval(zlib.decompress(base64.b64decode(sys.argv[1])));os.execve(a[0],a,e)"

# The first that matches stands.
_CAUSES = {
    r"Bad configuration option: (sessiontype|stdinnull|forkafterauthentication|remotecommand)": (
        "this ssh is too old. Install OpenSSH 8.7 or later"
    ),
    r"REVOKED HOST KEY": "its host key has been revoked. Ask its administrator for a new one",
    r"IDENTIFICATION HAS CHANGED|[Hh]ost key for \S+ has changed": (
        "its host key has changed, so it may be another machine. If its administrator confirms the new key, "
        "remove the old one with `ssh-keygen -R`, and run `{login}` once to accept it"
    ),
    r"Host key verification failed": (
        "its host key is not known. Run `{login}` once, and accept the key if its fingerprint is right"
    ),
    r"Permission denied \(|Too many authentication failures": (
        "it refused the login, and nobody can be asked for a password or a passphrase. "
        "Authorize a key there with `ssh-copy-id`, or unlock yours with `ssh-add`, until `{login}` asks for nothing"
    ),
    r"Could not resolve hostname": "its name was not found. Check the spelling, or give it a HostName in ssh's config",
    r"[Bb]ad configuration option|Can't open user config|Bad owner or perm|command-line|Bad port": (
        "ssh does not accept its configuration. Correct that, or args="
    ),
    r"connect to host|timed out|kex_exchange_identification|Connection (closed|reset)|stdio forwarding failed": (
        "it cannot be reached. Check that it is up, and that `{login}` gets to its sshd"
    ),
}


def command(place: Ssh, python_args: Sequence[str], seconds: float) -> tuple[list[str], dict[str, str]]:
    """The arguments and the environment of an ssh that runs Python there, and connects within `seconds`."""
    if (program := find_executable(place.program, safe_path())) is None:
        raise PlaceError(
            f"Cannot reach {place.host}: there is no {place.program} here. "
            "Install OpenSSH's client, as with `apt install openssh-client`, or give its path as program=."
        )
    fixed = [f"-o{setting}={value}" for setting, value in FIXED.items()]
    # `args` outranks these. ssh is to give up before the library does, as only ssh can say why.
    defaults = [f"-oConnectTimeout={min(max(int(seconds * 0.75), 1), 3600)}", "-oLogLevel=INFO"]
    # A jump host gets an ssh of its own, which knows nothing of BatchMode.
    environ = {**os.environ, "SSH_ASKPASS": "false", "SSH_ASKPASS_REQUIRE": "force"}
    remote = " ".join(["exec", *map(_word, [place.python, *python_args])])
    return [program, *fixed, *place.args, *defaults, "--", place.host, remote], environ


def becoming(argv: Sequence[str], environ: Mapping[str, str]) -> list[str]:
    """Arguments with which Python turns into another program. No shell can misread them, but `ps` shows them."""
    import base64
    import zlib

    packed = zlib.compress(ascii((list(argv), dict(environ))).encode())
    return ["-Xutf8", "-ISc", _BECOME, base64.b64encode(packed).decode()]


def _word(text: str) -> str:
    """Quoted so that sh, csh and fish all read it alike. `~/` at the start stays the home folder."""
    home, rest = ("~/", text[2:]) if text.startswith("~/") else ("", text)
    return home + "".join(
        "\\" + part if part in "'\\!" else f"'{part}'" for part in re.findall(r"['\\!]|[^'\\!]+", rest)
    )


def explain(place: Ssh, exit_code: int | None, stderr: str) -> PlaceError:
    """For an ssh that ended before the supervisor greeted."""
    login = shlex.join([place.program, *place.args, place.host])
    last = stderr.strip().rpartition("\n")[2].strip()[-300:]
    if exit_code == OWN_FAILURE:
        cause = next((text for sign, text in _CAUSES.items() if re.search(sign, stderr)), "ssh failed. Try `{login}`")
    elif re.search(r"needs Python 3|Unknown option: -[IX]|-X is reserved", stderr):
        cause = "its {python} is too old. Install Python 3.9 or later there, or give the path of one as python="
    elif "has to run Linux" in stderr:
        cause = "it does not run Linux with /proc, without which the agent's commands cannot be found and ended"
    elif exit_code in (126, 127) or re.search(r"[Cc]ommand not found|is not recognized as", last):
        cause = "there is no {python} there. Install Python 3.9 or later on it, or give the path of one as python="
    else:
        cause = (
            "its login did not run Python. Check that `{login} {python} -V` does, and that the account has a shell, "
            "no forced command, and no start-up file that reads its input or exits"
        )
    cause = cause.format(login=login, python=place.python)
    return PlaceError(f"Cannot use {place.host}: {cause}.", exit_code=exit_code)
