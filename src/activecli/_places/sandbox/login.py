"""Logs a CLI in for the sandbox, on this program's terminal."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from activecli._host.discovery import locate
from activecli._places.sandbox.plan import state_folder
from activecli._places.sandbox.site import SandboxSite, preparing, warden_command
from activecli.errors import UnsupportedError
from activecli.places import Sandbox
from activecli.provider import Provider

_PROXIES = "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"


def login(provider: Provider, args: Sequence[str] = ()) -> int:
    """Run the CLI's own login in an empty sandbox that has this machine's network, and return its exit status."""
    if (words := provider.footprint.login) is None:
        raise UnsupportedError(f"The sandbox does not know how {provider.name} logs in. Give it a key in env=.")
    site = SandboxSite(Sandbox(), provider, "")
    environ = site.environment({})
    if not provider.clear_env:
        environ = {**{name: value for name, value in os.environ.items() if name.upper() in _PROXIES}, **environ}
    program = locate(provider, environ)
    with preparing():
        site.working_dir = os.path.join(os.path.dirname(state_folder(site.host, environ)), "sandbox-login")
        os.makedirs(site.working_dir, 0o700, exist_ok=True)
        plan = site.plan(logging_in=True)
        inside = [*program, *words, *args]
        argv, own = warden_command(plan, plan.python(), inside, terminal=True)
    for name in "LD_PRELOAD", "LD_LIBRARY_PATH":  # The warden gets these variables too, and it is not confined.
        environ.pop(name, None)
    with subprocess.Popen(argv, env={"NO_BROWSER": "true", **environ, **own}, cwd="/") as warden:
        while warden.returncode is None:
            with suppress(KeyboardInterrupt):  # The CLI has had it too, and decides.
                warden.wait()
    is_kept = any(os.path.exists(shared) for _, shared, keys in plan.state.logins if not keys)
    if not (warden.returncode or is_kept or {"-h", "--help"}.intersection(args)):
        raise UnsupportedError(
            f"{provider.name} left no login file, so the sandbox has no login. If you did log in, this version keeps "
            "its login where the sandbox cannot share it. Give it an API key instead.",
            provider=provider.name,
        )
    return warden.returncode
