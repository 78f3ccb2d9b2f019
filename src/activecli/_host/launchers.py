"""Windows's rules for finding and starting a program. Nothing here calls Windows, so it is tested everywhere.

A `.cmd` or `.bat` file runs under cmd, which reads its arguments as script. So npm's shims are replaced by the program
that they would start, and any other batch file gets only arguments that cmd leaves alone.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from subprocess import list2cmdline

from activecli.errors import UnsupportedError

_PATHEXT = ".COM;.EXE;.BAT;.CMD"
_BATCH = ".cmd", ".bat"
_LONGEST_SHIM = 4096
_LONGEST_CMD_LINE = 8191

# The whole file has to match: a shim that does anything more, such as set a variable, must really be run.
_SHIM = (
    r"@ECHO off\nGOTO start\n:find_dp0\nSET dp0=%~dp0\nEXIT /b\n:start\nSETLOCAL\nCALL :find_dp0\n+"
    r'(?:IF EXIST "[^"\n]+" \(\n  SET "_prog=[^"\n]+"\n\) ELSE \(\n  SET "_prog=(?P<runtime>[\w.-]+)"\n'
    r"(?:  SET PATHEXT=\S+\n)?\)\n+"
    r"endLocal & goto #_undefined_# 2>NUL \|\| title %COMSPEC% & (?:set PATHEXT=\S+ & )?"
    r'"%_prog%" (?P<flags>[\w =.,:/-]*))?'
    r'"%dp0%\\(?P<target>[^"%\n]+)" +%\*\s*'
)


def which(name: str, path: str, pathext: str | None) -> str | None:
    """The first match that Windows can run. npm puts a shell script with no extension beside each shim.

    Unlike `shutil.which`, it does not look in the current folder, which may be a project that nobody has vetted.
    """
    extensions = [extension for extension in (pathext or _PATHEXT).lower().split(";") if extension]
    names = [name] if name.lower().endswith(tuple(extensions)) else []
    names += [name + extension for extension in extensions]
    folders = [""] if os.path.dirname(name) else [folder.strip('"') for folder in path.split(os.pathsep) if folder]
    return next(filter(os.path.isfile, (os.path.join(folder, each) for folder in folders for each in names)), None)


def behind_shim(shim: str, path: str) -> list[str] | None:
    """What one of npm's shims would run, or `None` for any other file."""
    try:
        with open(shim, encoding="utf-8", errors="replace") as file:
            match = re.fullmatch(_SHIM, file.read(_LONGEST_SHIM), re.IGNORECASE)
    except OSError:
        return None
    if match is None:
        return None
    folder = os.path.dirname(shim)
    target = os.path.normpath(os.path.join(folder, *match["target"].split("\\")))
    if not os.path.isfile(target):
        return None
    if match["runtime"] is None:
        return [target] if target.lower().endswith((".exe", ".com")) else None
    runtime = which(match["runtime"], folder, ".EXE") or which(match["runtime"], path, ".COM;.EXE")
    return None if runtime is None else [os.path.abspath(runtime), *match["flags"].split(), target]


def command_line(argv: list[str], env: Mapping[str, str]) -> tuple[str, str]:
    """The program to start, and its command line."""
    program, *arguments = argv
    if not program.lower().rstrip(". ").endswith(_BATCH):  # Windows ignores dots and spaces at the end of a name
        return program, list2cmdline(argv)
    if real := behind_shim(program, env.get("PATH") or os.environ.get("PATH", "")):
        return real[0], list2cmdline([*real, *arguments])
    advice = "Give the program that it starts as binary=."
    if "%" in program:
        raise UnsupportedError(f"Cannot run {program}: it is a batch file, and cmd would expand the %. {advice}")
    for position, argument in enumerate(arguments, 1):
        if re.search(r'[%!"&|<>^\x00-\x1f]', argument):
            raise UnsupportedError(
                f"Cannot pass argument {position} to {program}: it is a batch file, and cmd would interpret a line "
                f'break or any of % ! " & | < > ^. {advice}'
            )
    system = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32")
    shell = os.environ.get("COMSPEC") or os.path.join(system, "cmd.exe")
    words = " ".join([f'"{program}"', *map(_quoted, arguments)])
    line = f'"{shell}" /d /v:off /s /c "{words}"'
    if len(line) > _LONGEST_CMD_LINE:
        raise UnsupportedError(f"The arguments are too long for {program}, which is a batch file. {advice}")
    return shell, line


def _quoted(argument: str) -> str:
    if re.fullmatch(r"[\w.:/\\@+-]+", argument, re.ASCII):
        return argument
    backslashes = len(argument) - len(argument.rstrip("\\"))  # they would escape the quote
    return '"' + argument + "\\" * backslashes + '"'
