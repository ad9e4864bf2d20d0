"""Tools, and the approval that a call may need."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, ParamSpec, Self, TypeVar

from pydantic import BeforeValidator, field_validator, model_validator

from retinue.definitions.base import Definition, Slug
from retinue.definitions.guards import Guards
from retinue.definitions.http import HttpRequest
from retinue.definitions.limits import Duration, Seconds
from retinue.errors import DefinitionError

ASK = "ask_"
TRANSFER = "transfer_to_"

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class Approval(Definition):
    """Makes a call wait for a person: always, or `when` a function of (ctx, args) or a condition holds.

    `by` is the scope that the person needs, or "user" for the run's own user. Past `expires`, the call is denied.
    """

    when: Any = None
    by: Slug = "approve"
    expires: Duration | None = None

    @field_validator("when")
    @classmethod
    def _predicate(cls, when: object) -> object:
        if not (when is None or isinstance(when, str) or callable(when)):
            raise ValueError('expected a function of (ctx, args), or a condition such as "args.amount > 100"')
        return when


def as_approval(value: Any) -> Any:
    return Approval() if value is True else None if value is False else value


ApprovalSetting = Annotated[Approval | None, BeforeValidator(as_approval)]


@dataclass(frozen=True, eq=False)
class Tool(Generic[P, R]):
    """A function that agents may call. `@tool` makes one, which can still be called as the function was."""

    name: str
    description: str
    parameters: dict[str, Any] = field(repr=False)
    function: Callable[P, R] = field(repr=False)
    validate: Callable[[dict[str, Any]], dict[str, Any]] = field(repr=False)
    """From a model's arguments to the function's. Raises ToolError."""
    invoke: Callable[[Any, dict[str, Any]], Awaitable[Any]] = field(repr=False)
    """Runs the function with a Context and validated arguments."""
    idempotent: bool = False
    timeout: float = 120
    approval: Approval | None = None
    guards: Guards | None = None
    address: str = ""
    """Where its calls go, if that is a setting. A run that pinned another address halts."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w./:-]{1,200}", self.name):
            raise DefinitionError(f'"{self.name}" is not a tool name: use up to 200 letters, digits and _ - . / :')
        if self.name.startswith(TRANSFER) or self.name in ("read_result", "scratchpad"):
            raise DefinitionError(f'tool "{self.name}": read_result, scratchpad and {TRANSFER}... are reserved names.')
        if not self.timeout > 0:
            raise DefinitionError(f'tool "{self.name}": timeout must be a number of seconds above 0.')

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)


AnyTool = Tool[..., Any]


class ToolEntry(Definition):
    """An item of the file's `tools`: a `module` to load, an `http` tool, or settings for the tool of that `name`."""

    module: str | None = None
    name: str | None = None
    config: dict[str, Any] | None = None
    """For a built-in."""
    http: HttpRequest | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None
    """For an HTTP tool, a JSON Schema."""
    approval: ApprovalSetting = None
    guards: Guards | None = None
    timeout: Seconds | None = None
    idempotent: bool | None = None

    @model_validator(mode="after")
    def _described_only_if_http(self) -> Self:
        if self.http is None and (self.description is not None or self.parameters is not None):
            raise ValueError('"description" and "parameters" are for a tool that has "http"')
        return self
