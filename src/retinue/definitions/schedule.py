"""A schedule: what to run, for whom, and when."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, JsonValue

from retinue.definitions.base import Definition, Label, Slug
from retinue.definitions.cron import Cron, check_expression, check_timezone
from retinue.definitions.limits import Duration, Limits

Overlap = Literal["skip", "queue", "allow", "replace"]
Missed = Literal["skip", "latest", "all"]


class Timing(Definition):
    cron: Annotated[str, AfterValidator(check_expression)]
    timezone: Annotated[str, AfterValidator(check_timezone)] = "UTC"

    @property
    def ticks(self) -> Cron:
        return Cron(self.cron, self.timezone)


class Schedule(Timing):
    """Starts a run of `target` at each tick of `cron`."""

    name: Slug = ""
    target: Slug
    input: str = ""
    params: dict[str, JsonValue] = Field(default_factory=dict)
    context: dict[str, JsonValue] = Field(default_factory=dict)
    limits: Limits | None = None
    tenant: Label | None = None
    user: Label | None = None
    overlap: Overlap = "skip"
    """What a tick does while the run of an earlier one is still going."""
    missed: Missed = "latest"
    """Which of the ticks that came while no worker was there still run."""
    grace: Duration = 300
    """How late a tick may be and still count as on time, and for how long one that cannot start is tried again."""
    backlog: Annotated[int, Field(ge=1, le=100, strict=True)] = 10
    """How many ticks may wait their turn."""
