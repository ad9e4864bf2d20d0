"""Standard Webhooks, in its symmetric form (v1). Timestamps keep to the real clock, as the other side's do."""

import hmac
import os
import re
import time
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from contextlib import suppress

from retinue.errors import InputError

PREFIX = "whsec_"
TOLERANCE_SECONDS = 300


def new_secret() -> str:
    return PREFIX + b64encode(os.urandom(32)).decode()


def key_of(secret: str) -> bytes:
    text = secret.removeprefix(PREFIX).rstrip("=")
    with suppress(ValueError):
        if 24 <= len(key := b64decode(text + "=" * (-len(text) % 4), validate=True)) <= 64:
            return key
    raise InputError(f"a signing secret is {PREFIX} and then 24 to 64 bytes in base64.")


def sign(secrets: Iterable[str], message_id: str, body: bytes) -> dict[str, str]:
    """The headers, with a signature for each secret."""
    stamp = str(int(time.time()))
    signatures = " ".join(_signature(secret, message_id, stamp, body) for secret in secrets)
    return {"webhook-id": message_id, "webhook-timestamp": stamp, "webhook-signature": signatures}


def verify(secrets: Iterable[str], headers: Mapping[str, str], body: bytes) -> bool:
    message_id, stamp, offered = (headers.get(f"webhook-{name}", "") for name in ("id", "timestamp", "signature"))
    if not (message_id and (message_id + offered).isascii() and re.fullmatch(r"[0-9]{1,12}", stamp)):
        return False
    expected = [_signature(secret, message_id, stamp, body) for secret in secrets]
    fresh = abs(time.time() - int(stamp)) <= TOLERANCE_SECONDS
    return fresh and any(hmac.compare_digest(ours, theirs) for ours in expected for theirs in offered.split())


def _signature(secret: str, message_id: str, stamp: str, body: bytes) -> str:
    return "v1," + b64encode(hmac.digest(key_of(secret), f"{message_id}.{stamp}.".encode() + body, "sha256")).decode()
