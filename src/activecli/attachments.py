"""What can go with a message: images and PDFs as data, and other files and folders by their paths."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import TypeAlias

import msgspec

from activecli import _checks
from activecli.errors import AttachmentError

_PDF = "application/pdf"
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    _PDF: rb".{0,1024}?%PDF-",
}
_SUFFIXES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".pdf": _PDF,
}
_LIMITS_MIB = {"image": 10, "text": 10, "application": 22}  # As base64, a larger PDF is over the API's 32 MB.


class Attachment(msgspec.Struct, frozen=True):
    """Bytes with a media type: a PNG, JPEG, GIF or WebP image or `text/*` up to 10 MiB, or a PDF up to 22 MiB."""

    data: bytes
    media_type: str
    name: str | None = None

    def __post_init__(self) -> None:
        _checks.instance("data", self.data, bytes)
        media_type = _checks.instance("media_type", self.media_type, str).partition(";")[0].strip().lower()
        if self.name is not None:
            _checks.instance("name", self.name, str)
        label = self.name or "the attachment"
        if not media_type.startswith("text/"):
            if media_type not in (*_SIGNATURES, "image/jpg"):
                raise AttachmentError(
                    f"Cannot attach {media_type} as data: use {', '.join(_SIGNATURES)} or text/*, or pass a path."
                )
            # The content decides, as a JPEG is often saved as .png. The CLIs drop a broken image without a word.
            found = next((kind for kind, start in _SIGNATURES.items() if re.match(start, self.data, re.DOTALL)), None)
            if found is None:
                raise AttachmentError(f"Cannot attach {label}: its content is not {media_type}.")
            media_type = found
        _check_size(label, len(self.data), media_type)
        msgspec.structs.force_setattr(self, "media_type", media_type)

    def __repr__(self) -> str:
        name = f"{self.name} " if self.name else ""
        return f"<Attachment {name}{self.media_type}, {len(self.data):,} bytes>"


AttachmentLike: TypeAlias = str | os.PathLike[str] | Attachment


def _check_size(label: str, size: int, media_type: str) -> None:
    limit = _LIMITS_MIB[media_type.partition("/")[0]]
    if size > limit << 20:
        raise AttachmentError(f"Cannot attach {label}: it has {size:,} bytes, and the limit is {limit} MiB.")


def _check_total(items: Iterable[str | Attachment], limit: int | None) -> None:
    total = sum(len(item.data) for item in items if isinstance(item, Attachment))
    if limit is not None and total > limit:
        raise AttachmentError(
            f"The attachments have {total:,} bytes in all, and one message can carry {limit >> 20} MiB. Send fewer."
        )


def _media_type(path: str) -> str | None:
    return None if os.path.isdir(path) else _SUFFIXES.get(os.path.splitext(path)[1].lower())


def _checked_list(items: Iterable[AttachmentLike]) -> tuple[str | Attachment, ...]:
    if isinstance(items, str | bytes | os.PathLike | Attachment):
        raise _checks.wrong_type("attachments", "a list", items)
    return tuple(map(_checked, items))


def _checked(item: object) -> str | Attachment:
    """An attachment as it is, or the absolute path of a file or folder that exists."""
    if isinstance(item, Attachment):
        return item
    if not isinstance(item, str | os.PathLike):
        raise _checks.wrong_type("an attachment", "a path or an Attachment", item)
    given = _checks.argument("an attachment", item)
    path = os.path.abspath(os.path.expanduser(given))
    if not given or not (os.path.isfile(path) or os.path.isdir(path)):
        raise AttachmentError(f"Cannot attach {given!r}: there is no file or folder at {path}.")
    if path.splitlines() != [path]:
        raise AttachmentError(f"Cannot attach {path!r}: its name has a line break. Rename it.")
    if (media_type := _media_type(path)) and media_type != _PDF:  # A PDF may yet go by its path.
        _check_size(path, os.path.getsize(path), media_type)
    return path


def _load(item: str | Attachment, *, pdfs: bool) -> str | Attachment:
    """Read an image, or a PDF if the CLI takes them. Any other path stays a path, for the agent to read."""
    path = _checked(item)
    if isinstance(path, Attachment):
        return path
    media_type = _media_type(path)
    if media_type is None or (media_type == _PDF and not pdfs):
        return path
    try:
        _check_size(path, os.path.getsize(path), media_type)
        with open(path, "rb") as file:
            return Attachment(file.read(), media_type, path)
    except OSError as error:
        raise AttachmentError(f"Cannot attach {path}: {error.strerror}.") from error
