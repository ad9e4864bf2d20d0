"""An agent: instructions, a model, tools, and the agents that it may call on."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, PlainValidator, field_validator, model_validator

from retinue.definitions.base import Definition, Slug
from retinue.definitions.guards import Guards
from retinue.definitions.limits import Limits
from retinue.definitions.shape import Shape
from retinue.definitions.tool import AnyTool, Approval, ApprovalSetting, Tool

MEMORY_TOOLS = ("remember", "recall", "forget")
Sees = Literal["task", "request", "conversation"]
_OWN_KEYS = {"model", "messages", "input", "contents", "tools", "tool_choice", "stream", "n"}
_OWN_KEYS |= {"max_tokens", "max_completion_tokens", "max_output_tokens"}


def _tool(value: object) -> object:
    if isinstance(value, str | Tool):
        return value
    if callable(value):
        raise ValueError(f"{getattr(value, '__name__', value)} is a plain function: put @tool above it")
    raise ValueError(f"expected a tool's name, not {value!r:.60}")


def _agent(value: object) -> object:
    if isinstance(value, str | Target):
        return value
    raise ValueError(f"expected an agent's name, not {value!r:.60}")


if TYPE_CHECKING:
    from collections.abc import Sequence

    Tools = Sequence[str | AnyTool]
    Agents = Sequence["str | Target"]
    Names = Sequence[str]
    Documents = Sequence["Document"]
    Examples = Sequence["Example"]
    Approves = Approval | bool | None
    Shaped = Any
else:
    Tools = tuple[Annotated[Any, PlainValidator(_tool)], ...]
    Agents = tuple[Annotated[Any, PlainValidator(_agent)], ...]
    Names = tuple[str, ...]
    Approves = ApprovalSetting
    Shaped = Annotated[Any, PlainValidator(lambda value: value if isinstance(value, Shape | None) else Shape(value))]


class Settings(Definition):
    """Sampling settings. One that is left out is not sent. `extra` is merged into the request's body."""

    temperature: Annotated[float, Field(ge=0)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    seed: int | None = None
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    """How hard a reasoning model thinks."""
    stop: Names | None = None
    extra: dict[str, JsonValue] | None = None

    @field_validator("extra")
    @classmethod
    def _not_ours(cls, extra: dict[str, JsonValue] | None) -> dict[str, JsonValue] | None:
        if taken := sorted(_OWN_KEYS.intersection(extra or ())):
            raise ValueError(f'"{taken[0]}" is set by Retinue, from the agent\'s model, tools and limits')
        return extra


class Document(Definition):
    """Reference text for an agent's prompt, given inline or read from a file when the app is built."""

    title: str = ""
    text: str | None = None
    file: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.text is None) == (self.file is None):
            raise ValueError('a document needs either "text" or "file"')
        return self


class MemorySettings(Definition):
    """`share` says who else gets what the agent learns: nobody, its other users, or the whole workspace."""

    share: Literal["private", "agent", "workspace"] = "private"
    recall: Annotated[int, Field(ge=0, le=50)] = 5
    """How many entries, at most, are put before it."""
    tools: bool = True


class Example(Definition):
    """A message, and the reply that it should get: text, or data for an agent with an `output`."""

    user: str
    assistant: JsonValue


if TYPE_CHECKING:
    Remembers = Any
else:
    Documents, Examples = tuple[Document, ...], tuple[Example, ...]
    Remembers = Annotated[
        MemorySettings | None, BeforeValidator(lambda on: {} if on is True else None if on is False else on)
    ]


class Target(Definition):
    """What can be run, or delegated to: an agent, a team or a workflow."""

    name: Slug
    title: str = ""
    description: str = ""
    public: bool | None = None
    """Tenants may run it through the server. By default: teams, workflows, and the first agent if none uses it."""
    approval: Approves = None
    """Needed before another agent may delegate or transfer to it."""
    guards: Guards | None = None
    limits: Limits | None = None

    @field_validator("name")
    @classmethod
    def _not_reserved(cls, name: str) -> str:
        if name == "user":
            raise ValueError('"user" is reserved, so it needs another name')
        return name


class Agent(Target):
    """`tools`, `delegates` and `transfers` take objects or names."""

    persona: str = ""
    role: str = ""
    instructions: str = ""
    model: str | None = None
    fallbacks: Names | None = None
    """The models to turn to, in order, when its own fails."""
    settings: Settings | None = None
    documents: Documents = ()
    examples: Examples = ()
    input: Shaped = None
    """What a delegation to it has to give, instead of a task in words: a pydantic model or a JSON Schema."""
    output: Shaped = None
    """What its answer has to be."""
    tools: Tools = ()
    delegates: Agents = ()
    transfers: Agents = ()
    must_delegate: bool = False
    """It may not answer before it has delegated or transferred."""
    pass_through: Agents = ()
    """Delegates whose answer, when one is asked alone, is this agent's answer."""
    sees: Sees = "request"
    """What it is shown as a delegate, beside its task."""
    memory: Remembers = None
    """True, or `share`, `recall` and `tools`."""


def names(items: "Agents | Tools") -> tuple[str, ...]:
    return tuple(dict.fromkeys(item if isinstance(item, str) else item.name for item in items))


def tools_of(agent: Agent) -> tuple[str, ...]:
    """Those that it lists, and those that come with its memory."""
    return names([*agent.tools, *(MEMORY_TOOLS if agent.memory and agent.memory.tools else ())])


def named(definitions: object) -> object:
    """Turns a list of definitions, or a mapping whose keys are their names, into a mapping of named ones."""
    if isinstance(definitions, list | tuple):
        by_name: dict[object, object] = {}
        for item in definitions:
            name = item.get("name") if isinstance(item, dict) else getattr(item, "name", None)
            if not isinstance(name, str) or not name:
                raise ValueError(f"each item of a list needs a name, and {item!r:.60} has none")
            if by_name.setdefault(name, item) != item:
                raise ValueError(f'"{name}" is defined twice')
        return by_name
    if isinstance(definitions, dict):
        return {key: _with_name(key, item) for key, item in definitions.items()}
    return {} if definitions is None else definitions


def _with_name(key: str, item: object) -> object:
    fields = {field: getattr(item, field) for field in item.model_fields_set} if isinstance(item, Definition) else item
    if fields is None:
        return {"name": key}
    if not isinstance(fields, dict):
        return item
    if fields.get("name", key) != key:
        raise ValueError(f'"{key}" is also given the name "{fields["name"]}". For free text, use "title"')
    return {**fields, "name": key}
