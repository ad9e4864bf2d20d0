"""Everything that Retinue raises on purpose.

RetinueError
├── InputError            the caller can mend it
│   ├── DefinitionError   a mistake in an agent, tool, plan or tenant
│   ├── NotFound          no such run, tenant, agent or approval
│   ├── Conflict          too late, or somebody else got there first
│   ├── Forbidden         the principal may not do that
│   └── NotReady          the app lacks something that only its operator can give, such as a key
│       └── MissingExtra  an optional dependency is not installed
├── Refused               a kill switch or a quota forbids new work
├── RunError              the run has no output
├── ModelError            a model call failed
├── ToolError             raised by a tool, to tell the model what went wrong
├── Question              raised by a tool, to pause for the user's answer
├── OutcomeUnknown        raised by a tool that cannot tell whether it had its effect
└── StoreError            the database failed
"""

from collections.abc import Iterable
from typing import Any

Place = tuple[str | int, ...]


class RetinueError(Exception):
    """The base of all of Retinue's errors. Its text is fit to show without a traceback."""


class InputError(RetinueError):
    pass


class DefinitionError(InputError):
    """`place` holds the keys that lead to the mistake, from which a file's loader finds the line."""

    def __init__(self, message: str, place: Place = ()) -> None:
        super().__init__(message)
        self.place = place


class NotFound(InputError):
    pass


class Conflict(InputError):
    pass


class Forbidden(InputError):
    pass


class NotReady(InputError):
    pass


class MissingExtra(NotReady):
    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f'{feature} needs the "{extra}" extra. Install retinue[{extra}].')


class Refused(RetinueError):
    def __init__(self, message: str, *, reason: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.retry_after = retry_after


class RunError(RetinueError):
    pass


class ModelError(RetinueError):
    """`reason` names the kind of failure; `billed` says that the provider may have charged for the attempt."""

    def __init__(
        self,
        message: str,
        *,
        reason: str = "model_error",
        retryable: bool = False,
        retry_after: float | None = None,
        billed: bool = False,
        window: int | None = None,
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.retryable = retryable
        self.retry_after = retry_after
        self.billed = billed
        self.window = window


class ToolError(RetinueError):
    pass


class Question(RetinueError):
    """The run waits, and then the tool is called again, with this `state` in `ctx.answer`.

    With a `schema`, the answer is data that fits it, and otherwise text.
    """

    def __init__(self, text: str, *, schema: dict[str, Any] | None = None, state: Any = None) -> None:
        super().__init__(text)
        self.schema = schema
        self.state = state


class OutcomeUnknown(RetinueError):
    pass


class StoreError(RetinueError):
    pass


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, with a leading space, or nothing."""
    from difflib import get_close_matches

    near = get_close_matches(str(name)[:100], list(known), n=1)
    return f' Did you mean "{near[0]}"?' if near else ""
