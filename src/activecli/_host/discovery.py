"""Finds a CLI, also from a program that a desktop started with a minimal `PATH`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping

from activecli import _checks
from activecli._files import DISK, Files
from activecli._runtime.refusals import raise_if_shortage
from activecli.errors import CliNotFoundError
from activecli.provider import Provider

_UNDER_HOME = ".local/bin", ".npm-global/bin", ".volta/bin", ".fnm/aliases/default/bin"


def augmented_path(environ: Mapping[str, str], under_home: Iterable[str] = (), files: Files = DISK) -> str:
    """`PATH`, then the folders where installers put CLIs. They come last, so that they shadow nothing."""
    folders = [folder for folder in environ.get("PATH", os.defpath).split(os.pathsep) if folder]
    extra = []
    if home := environ.get("HOME") or environ.get("USERPROFILE"):
        extra += [os.path.join(home, *folder.split("/")) for folder in (*under_home, *_UNDER_HOME)]
        extra += _nvm_folders(environ.get("NVM_DIR") or os.path.join(home, ".nvm"), files)
    if sys.platform == "win32":
        places = ("APPDATA", "npm"), ("LOCALAPPDATA", "Volta", "bin"), ("USERPROFILE", "scoop", "shims")
        extra += [os.path.join(environ[name], *rest) for name, *rest in places if environ.get(name)]
    else:
        extra += "/usr/local/bin", "/opt/homebrew/bin"
    return os.pathsep.join(dict.fromkeys([*folders, *filter(files.isdir, extra)]))


def _nvm_folders(root: str, files: Files) -> list[str]:
    """The `bin` of nvm's default version, found without a shell, as a shell's start-up files can hang."""
    versions = os.path.join(root, "versions", "node")
    try:
        installed = list(files.entries(versions, strict=True))
    except OSError as error:
        raise_if_shortage("look for the CLI", error)
        return []
    wanted = "default"
    for _ in range(5):  # an alias may name another
        try:
            alias = files.read(os.path.join(root, "alias", wanted))
        except OSError as error:
            raise_if_shortage("look for the CLI", error)
            break
        if not alias:
            break
        wanted = alias.decode("utf-8-sig", "replace").strip()
    matching = [name for name in installed if f"{name}.".startswith(f"v{wanted.removeprefix('v')}.")] or installed
    matching.sort(key=lambda name: [part.zfill(8) for part in name.removeprefix("v").split(".")])
    return [os.path.join(versions, name, "bin") for name in matching[-1:]]


def find_executable(name: str | os.PathLike[str] | Provider | type[Provider], path: str | None = None) -> str | None:
    """Return the absolute path of a program, or `None`. No shell is started.

    Args:
        name: A program's name, or a provider. A provider's CLI is also looked for in its installer's folder.
        path: The folders to search. The default is `PATH`, then those of npm, nvm, Volta, fnm and Homebrew.
    """
    under_home: Iterable[str] = ()
    if isinstance(name, type) and issubclass(name, Provider):
        name = name()
    if isinstance(name, Provider):
        path = name.env.get("PATH") if path is None else path
        under_home, name = name._install_folders, launcher(name)[0]
    program = os.path.expanduser(_checks.argument("name", name))
    path = augmented_path(os.environ, under_home) if path is None else path
    if sys.platform == "win32":
        from activecli._host.launchers import which

        found = which(program, path, os.environ.get("PATHEXT"))
    else:
        import shutil

        found = shutil.which(program, path=path)
    return None if found is None else os.path.abspath(found)


def own_python() -> str | None:
    """The interpreter that runs this program. A frozen or embedded one has none: `sys.executable` is the program."""
    python = sys.executable or ""
    is_python = any(word in os.path.basename(python).lower() for word in ("python", "pypy"))
    return python if is_python and not getattr(sys, "frozen", False) else None


def launcher(provider: Provider) -> tuple[str, ...]:
    """The provider's program, as it was given, and the arguments that belong to it."""
    binary = provider.binary or provider.executable
    return (binary,) if isinstance(binary, str) else binary


def locate(provider: Provider, environ: Mapping[str, str]) -> list[str]:
    """The start of a command line for the provider."""
    program, *rest = launcher(provider)
    if found := find_executable(provider, environ.get("PATH")):
        return [found, *rest]
    if os.path.dirname(program):
        problem = "is not an executable file" if os.path.exists(program) else "does not exist"
    else:
        problem = "is not on PATH"
    install = f"Install it with `{provider.install_hint}`" if provider.install_hint else "Install it"
    raise CliNotFoundError(
        f"Cannot run {provider.name}: {program} {problem}. {install}, or give its path as binary=.",
        provider=provider.name,
    )
