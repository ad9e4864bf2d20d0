"""An agent that runs elsewhere, and is reached over A2A."""

from typing import Annotated, Any

from pydantic import Field, ValidatorFunctionWrapHandler, field_validator

from retinue.definitions.agent import Target
from retinue.definitions.http import Credential, origin_of
from retinue.definitions.limits import Duration
from retinue.definitions.roster import Flow, StepSpec

CARD = "/.well-known/agent-card.json"


class RemoteAgent(Target):
    """`a2a` is the address that its card is under, or the card's own. The card never reaches a prompt."""

    a2a: str
    public: bool | None = False
    credential: Credential = None
    timeout: Annotated[Duration, Field(le=10**9)] = 600
    """For each stretch of its work. Waiting for the user's answer is not counted."""
    max_size_kb: int = Field(1000, gt=0, le=9000)

    @field_validator("a2a")
    @classmethod
    def _fixed_address(cls, url: str) -> str:
        origin_of(url)
        if any(mark in url for mark in "?#{} "):
            raise ValueError("expected a fixed address, which ends with its path")
        return url

    @property
    def origin(self) -> str:
        return origin_of(self.a2a)

    @property
    def card(self) -> str:
        return self.a2a if self.a2a.endswith(".json") else self.a2a.rstrip("/") + CARD

    @property
    def tool(self) -> str:
        """The name of the tool that is made for it."""
        return f"a2a/{self.name}"

    def flow(self) -> Flow:
        """One step, so that the journal, approvals and limits treat its call as they do any other."""
        return Flow({"a2a": StepSpec(tool=self.tool, arguments={"task": "{{ input }}"})})


def or_remote(value: Any, as_agent: ValidatorFunctionWrapHandler) -> Any:
    """Not a union, which would put its members' names into the place of a mistake."""
    remote = isinstance(value, RemoteAgent) or (isinstance(value, dict) and "a2a" in value)
    return RemoteAgent.model_validate(value) if remote else as_agent(value)
