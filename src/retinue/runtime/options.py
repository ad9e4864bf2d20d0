"""What a caller may say about a new run, and its validation."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, TypedDict, get_args

import msgspec

from retinue.definitions.base import label
from retinue.definitions.limits import Caps, Duration, Limits, seconds
from retinue.definitions.roster import Member
from retinue.errors import InputError, ToolError, suggest
from retinue.kernel.starting import check_params, with_defaults
from retinue.runtime.secrets import Secrets
from retinue.tools.files import File, Source
from retinue.tools.results import plain

IfBusy = Literal["queue", "steer", "interrupt", "reject"]
LimitsLike = Limits | Mapping[str, float | None]


class RunOptions(TypedDict, total=False):
    tenant: str | None
    user: str | None
    conversation: str | None
    """Runs with the same tenant, user and conversation share a history."""
    if_busy: IfBusy
    """What to do when the conversation has a run that has not ended."""
    replaces: str | None
    """An earlier run of the conversation. It and all after it leave the history, and are cancelled if unfinished."""
    attachments: Sequence[File | Source] | None
    """Images and PDFs: bytes, paths or URLs."""
    context: Mapping[str, Any] | None
    params: Mapping[str, Any] | None
    secrets: Secrets | None
    limits: LimitsLike | None
    model: str | None
    """Puts every agent on this model."""


def new_id(prefix: str) -> str:
    # Led by the time, so that new ids land at the end of their index.
    return f"{prefix}_{time.time_ns() // 10**6:011x}{os.urandom(6).hex()}"


def check(options: RunOptions) -> None:
    for key, value in options.items():
        if key not in RunOptions.__annotations__:
            raise InputError(f'a run has no option "{key}".{suggest(key, RunOptions.__annotations__)}')
        if key in ("context", "params", "secrets") and not isinstance(value, Mapping | None):
            raise InputError(f"{key} must be a mapping of names to values.")
    check_ids(tenant=options.get("tenant"), user=options.get("user"), conversation=options.get("conversation"))
    check_ids(replaces=options.get("replaces"))
    if options.get("replaces") and options.get("conversation") is None:
        raise InputError("a run can replace only one of its own conversation, and this has none.")
    check_choice("if_busy", options.get("if_busy", "queue"), IfBusy)
    if not isinstance(options.get("model"), str | None):
        raise InputError("a run's model is a name. For an object, use Retinue(model=...) or testing.override.")


def check_choice(what: str, value: str, choices: object) -> None:
    if value not in get_args(choices):
        raise InputError(f"{what} is one of {', '.join(get_args(choices))}, not {value!r:.40}.")


def check_ids(**ids: str | None) -> None:
    for key, value in ids.items():
        try:
            if value is not None:
                label(value)
        except ValueError as error:
            raise InputError(f"{key}: {error}.") from None


def as_seconds(duration: Duration) -> float:
    try:
        return seconds(duration)
    except ValueError as error:
        raise InputError(f"{error}.") from None


def as_caps(limits: LimitsLike | None) -> Caps:
    return Limits.parse(limits).caps() if limits else {}


def as_message(text: object) -> str:
    if not isinstance(text, str) or not text.strip():
        raise InputError("the message is empty." if isinstance(text, str) else "the message must be text.")
    return str(as_data("the message", text))


def as_data(what: str, value: object) -> Any:
    try:
        return plain(dict(value) if isinstance(value, Mapping) else value)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{what} cannot be stored: {error}.") from None


def as_params(workflow: Member, given: dict[str, Any]) -> dict[str, Any]:
    """Text where another type is wanted, as from a command line or a form, is read as JSON."""
    declared, params = (workflow.input or {}).get("properties", {}), dict(given)
    for name, value in given.items():
        if name not in declared:
            raise InputError(f'"{workflow.name}" has no param "{name}".{suggest(name, declared)}')
        if isinstance(value, str) and "string" not in declared[name].get("type", "string"):
            with suppress(ValueError, RecursionError):
                params[name] = msgspec.json.decode(value)
    try:
        check_params(workflow, params)
    except ToolError as error:
        raise InputError(f'the params do not fit "{workflow.name}": {error}.') from None
    return with_defaults(workflow, params)
