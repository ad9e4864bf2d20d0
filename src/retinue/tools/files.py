"""Images and PDFs, from callers and from tools."""

import os
import re
from base64 import b64decode
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from retinue.errors import InputError
from retinue.kernel.messages import Attachment
from retinue.tools.results import plain_text

MAX_BYTES = 20_000_000
MAX_FILES = 20
PDF = "application/pdf"
_TOKENS_A_PAGE = 3000
_SIGNATURES = {
    rb"\x89PNG": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8": "image/gif",
    rb"RIFF....WEBP": "image/webp",
    rb"%PDF-": PDF,
}
_SUFFIXES = {".pdf": PDF, ".png": "image/png", ".gif": "image/gif", ".webp": "image/webp"}

Source = bytes | str | os.PathLike[str]


class File:
    """A PNG, JPEG, GIF, WebP or PDF: its bytes, its path, or an http(s) URL, which the provider fetches itself."""

    def __init__(self, source: Source, name: str | None = None) -> None:
        self.data: bytes | None = None
        if isinstance(source, str) and re.match(r"https?://", source):
            path = PurePosixPath(urlsplit(url := plain_text(source)).path)
            media_type = _SUFFIXES.get(path.suffix.lower(), "image/jpeg")
            tokens = _TOKENS_A_PAGE * (10 if media_type == PDF else 1)
            self.attachment = Attachment(
                sha256(url.encode()).hexdigest(), media_type, _label(name or path.name), tokens, url
            )
            return
        if isinstance(source, str) and source.startswith("data:"):
            raise InputError("an attachment cannot be a data: URL. Pass its bytes.")
        if not isinstance(source, bytes | str | os.PathLike):
            raise InputError(f"an attachment is bytes, a path or a URL, not {source!r:.60}.")
        name = _label(name or ("" if isinstance(source, bytes) else Path(source).name))
        self.data = data = source if isinstance(source, bytes) else _read(Path(source))
        if len(data) > MAX_BYTES:
            raise InputError(f'the attachment "{name}" is larger than {MAX_BYTES // 10**6} MB.')
        kind = next((kind for signature, kind in _SIGNATURES.items() if re.match(signature, data, re.DOTALL)), None)
        if kind is None:
            raise InputError(f'the attachment "{name}" is not a PNG, JPEG, GIF, WebP or PDF.')
        pages = len(re.findall(rb"/Type\s*/Page\b", data)) or len(data) // 20_000 + 1 if kind == PDF else 1
        self.attachment = Attachment(sha256(data).hexdigest(), kind, name, _TOKENS_A_PAGE * pages)

    @classmethod
    def received(cls, source: bytes | str, name: str | None = None) -> "File":
        """From a client: bytes, a data: URL or an http(s) URL, and never a path on this machine."""
        if isinstance(source, str) and (inline := re.match(r"data:[^,]{0,200};base64,", source)):
            try:
                source = b64decode(source[inline.end() :])
            except ValueError:
                raise InputError("an attachment's data is not base64.") from None
        if isinstance(source, str) and not re.match(r"https?://[^\s\[\]/]+(/|$)", source):
            raise InputError("an attachment needs its data, or a URL that starts with http:// or https://.")
        return cls(source, name)


def unpack(files: Iterable[File | Source]) -> tuple[tuple[Attachment, ...], dict[str, bytes]]:
    """What goes into an event, and the bytes to store by hash."""
    given = [files] if isinstance(files, File | bytes | str | os.PathLike) else list(files)
    if len(given) > MAX_FILES:
        raise InputError(f"a message may have {MAX_FILES} attachments, and this has {len(given)}.")
    found = [item if isinstance(item, File) else File(item) for item in given]
    return tuple(f.attachment for f in found), {f.attachment.hash: f.data for f in found if f.data is not None}


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the attachment {plain_text(str(path))}: {error.strerror}.") from None


def _label(name: str) -> str:
    return " ".join(plain_text(name).split())[:100] or "file"
