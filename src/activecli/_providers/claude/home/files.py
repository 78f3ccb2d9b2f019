"""What the readers share: names, folders, JSON, times, and the rule that one bad file hides no other."""

from __future__ import annotations

import codecs
import os
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeAlias, TypeVar

from activecli._wire import Json, as_float, loads, scrub
from activecli.errors import ActiveCliError

T = TypeVar("T")
StrPath: TypeAlias = str | os.PathLike[str]

# Files that the CLI appends to are read in pieces of this size.
BUFFER = 1 << 18


class NotStoredError(ActiveCliError, LookupError):
    """Nothing of that name is stored."""


class StoredFileError(ActiveCliError):
    """A file is there, but cannot be read or understood."""

    path: Path | None = None


def skipped(what: object, reason: object) -> None:
    import logging

    logging.getLogger("activecli").warning("Skipped %s: %s", what, reason)


def check_name(name: str, kind: str) -> str:
    """Refuse a name that could lead out of its folder."""
    if not isinstance(name, str):
        raise TypeError(f"the {kind} is named by a str, not {type(name).__name__}")
    if name in ("", ".", "..") or any(char in name for char in "/\\\0") or os.path.splitdrive(name)[0]:
        raise ValueError(f"{name!r} is not a valid {kind} name: give one name, with no slash, backslash or NUL")
    return name


def scan(folder: StrPath) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return list(found)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        skipped(folder, error)
        return []


def files_in(folder: Path, suffix: str) -> list[Path]:
    """Regular files alone, by name: opening a named pipe would wait for ever."""
    return sorted(Path(entry) for entry in scan(folder) if entry.name.endswith(suffix) and os.path.isfile(entry))


def folders_in(folder: Path) -> list[Path]:
    return sorted(Path(entry) for entry in scan(folder) if os.path.isdir(entry))


def files_below(folder: Path, suffix: str, above: tuple[str, ...] = ()) -> Iterator[Path]:
    """Files at any depth. Links are followed, as the CLI follows them, but not in a circle."""
    if (real := os.path.realpath(folder)) not in above:
        yield from files_in(folder, suffix)
        for child in folders_in(folder):
            yield from files_below(child, suffix, (*above, real))


def read_each(paths: Iterable[Path], read: Callable[[Path], T]) -> list[T]:
    found = []
    for path in paths:
        try:
            found.append(read(path))
        except (OSError, StoredFileError) as error:
            skipped(path, error)
    return found


def require(path: Path, what: str) -> Path:
    if not os.path.isfile(path):
        raise NotStoredError(f"There is no {what}: {path} is not a file.")
    return path


def unreadable(path: StrPath, error: OSError) -> StoredFileError:
    return StoredFileError(f"{path} cannot be read: {error.strerror or error}", path=Path(path))


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise unreadable(path, error) from error
    # Windows PowerShell saves UTF-16, and the CLI loads settings that are saved so.
    return data.decode("utf-16" if data.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig", "replace")


def read_object(path: Path) -> Json:
    return parse_object(read_text(path), path)


def parse_object(text: str, path: Path) -> Json:
    import json

    try:
        value = scrub(json.loads(text, parse_constant=_refuse))
    except (ValueError, RecursionError) as error:
        raise StoredFileError(f"{path} is not valid JSON: {error}", path=path) from None
    if not isinstance(value, dict):
        raise StoredFileError(f"{path} must hold a JSON object, not {type(value).__name__}", path=path)
    return value


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON number")


def read_records(path: Path) -> Iterator[Json]:
    """The objects of a JSON Lines file, if there is one."""
    if not os.path.isfile(path):
        return
    try:
        with open(path, "rb", BUFFER) as file:
            for number, line in enumerate(file, 1):
                if isinstance(record := loads(line), dict):
                    yield record
                elif line.strip():
                    skipped(f"line {number} of {path}", "it is not a whole JSON object")
    except OSError as error:
        raise unreadable(path, error) from error


def optional_text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def optional_path(value: object) -> Path | None:
    return Path(value) if isinstance(value, str) and value else None


def as_time(value: object) -> datetime | None:
    """The CLI writes a time as ISO 8601 text or as milliseconds since 1970."""
    try:
        if isinstance(value, str):
            time = datetime.fromisoformat(value)
            return time if time.tzinfo else time.replace(tzinfo=UTC)
        return None if (number := as_float(value)) is None else datetime.fromtimestamp(number / 1000, UTC)
    except (ValueError, OverflowError, OSError):
        return None


def modified(stat: os.stat_result) -> datetime:
    return datetime.fromtimestamp(stat.st_mtime, UTC)
