"""A connector's secret: where it comes from, and the form in which it is stored."""

import re
import secrets
from hashlib import sha256

from retinue.errors import InputError
from retinue.runtime.connectors import signatures
from retinue.runtime.host import Host
from retinue.runtime.secrets import SHORTEST
from retinue.store.connectors import Connector, Stored

TOKEN_PREFIX = "rtc_"
LONGEST = 8000


def issue(host: Host, connector: Connector, given: str | None) -> tuple[str | None, bytes]:
    """The secret to show, if we made it, and what to store."""
    if connector.auth == "token":
        if given is not None:
            raise InputError("a token is always made for you. Only a signing secret or a credential can be given.")
        token = TOKEN_PREFIX + secrets.token_hex(24)
        return token, digest(token)
    secret = signatures.new_secret() if given is None else given.strip()
    if connector.kind != "credential":
        signatures.key_of(secret)
    elif given is None or not re.fullmatch(f"[ -~]{{{SHORTEST},{LONGEST}}}", secret):
        raise InputError(f"a credential needs its secret: {SHORTEST} to {LONGEST} printable ASCII characters.")
    return secret if given is None else None, host.vault.seal(secret, _purpose(connector))


def opened(host: Host, stored: Stored) -> list[str]:
    return [host.vault.open(sealed, _purpose(stored.connector)) for sealed in stored.secrets(host.clock.now())]


def digest(token: str) -> bytes:
    return sha256(token.encode(errors="replace")).digest()


def _purpose(connector: Connector) -> str:
    return f"connector {connector.id} of {connector.tenant or 'the operator'}"
