"""Encrypts what must be read back, such as a tenant's provider key, under a key that is not in the store."""

import os
import secrets
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING

from retinue.errors import MissingExtra, RetinueError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

VARIABLE = "RETINUE_SECRET_KEY"
SHORTEST_KEY = 32
_NONCE = 12


class Vault:
    """`purpose` says whose a secret is and what for. A secret that is copied to another row does not open there."""

    def __init__(self, key_file: Path | None, *, lasting: bool = False) -> None:
        self._lasting = lasting
        self._file, self._ciphers = key_file, list["AESGCM"]()

    def seal(self, secret: str, purpose: str) -> bytes:
        nonce = os.urandom(_NONCE)
        return nonce + self._keys(create=True)[0].encrypt(nonce, secret.encode(), purpose.encode())

    def open(self, sealed: bytes, purpose: str) -> str:
        ciphers = self._keys(create=False)
        from cryptography.exceptions import InvalidTag

        for cipher in ciphers:
            with suppress(InvalidTag):
                return cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], purpose.encode()).decode()
        raise RetinueError(
            f"a stored secret ({purpose}) was encrypted under a key that this process lacks. Add that to {VARIABLE}."
        )

    def _keys(self, *, create: bool) -> list["AESGCM"]:
        if not self._ciphers:
            try:
                from cryptography.hazmat.primitives.ciphers.aead import AESGCM
            except ModuleNotFoundError:
                raise MissingExtra("Keeping a secret", "server") from None
            keys = (os.environ.get(VARIABLE) or self._from_file(create)).replace(",", " ").split()
            if any(len(key) < SHORTEST_KEY for key in keys) or (create and not keys):
                raise RetinueError(f"{VARIABLE} must be set to {SHORTEST_KEY} random characters or more.")
            self._ciphers = [AESGCM(sha256(key.encode()).digest()) for key in keys]
        return self._ciphers

    def _from_file(self, create: bool) -> str:
        if self._file is None:  # A key for this process alone will do for a store that keeps nothing.
            return "" if self._lasting else secrets.token_hex(32)
        if create and not self._file.exists():
            with NamedTemporaryFile("w", dir=self._file.parent) as draft, suppress(FileExistsError):
                draft.write(secrets.token_hex(32) + "\n")
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, self._file)  # Whole or not at all, and never over another process's.
        return self._file.read_text("utf-8-sig") if self._file.exists() else ""
