"""Runs, approvals and targets as each audience is shown them. A field that is hidden is UNSET, and absent from JSON."""

from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict

from retinue.definitions.roster import Member
from retinue.kernel.events import ApprovalRequested
from retinue.kernel.messages import Usage
from retinue.kernel.projection import Audience, project
from retinue.kernel.state import RunState, Status
from retinue.runtime.run import Run
from retinue.store.runs import RunRow

EXCERPT_CHARACTERS = 160


class View(Struct, kw_only=True, rename="camel"):
    pass


class ApprovalView(View, kw_only=True):
    """A call that waits for a person. It has the fields of its `approval.requested` event, and `id`."""

    id: str
    approval_id: str
    run_id: str
    node_id: str
    call_id: str
    path: tuple[str, ...]
    tool: str
    arguments: dict[str, Any] | UnsetType = UNSET
    reason: Literal["required", "outcome_unknown", "question"]
    by: str
    time: datetime | None
    expires: datetime | None
    tenant: str | UnsetType = UNSET
    user: str | UnsetType | None = UNSET


class RunSummary(View, kw_only=True):
    """A run that a worker is about to carry on is `pending`."""

    id: str
    status: Status
    reason: str | None
    target: str
    conversation: str | None
    created: datetime
    updated: datetime
    tenant: str | UnsetType = UNSET
    user: str | UnsetType | None = UNSET
    tokens: int | UnsetType = UNSET
    cost: Decimal | UnsetType | None = UNSET


class ListedRun(RunSummary, kw_only=True):
    """`excerpt` is the start of its input, on one line."""

    excerpt: str


class RunView(RunSummary, kw_only=True):
    """`seq` is that of its last event, and `output` is null until it has completed."""

    seq: int
    agent: str
    input: str
    output: Any
    approvals: list[ApprovalView]
    outputs: dict[str, Any] | UnsetType = UNSET
    usage: Usage | UnsetType = UNSET
    counts: dict[str, int] | UnsetType = UNSET
    limits: dict[str, int | float] | UnsetType = UNSET
    explanation: str | UnsetType = UNSET


class TargetView(View, kw_only=True):
    """`params` is a JSON Schema, for a workflow that has some."""

    name: str
    kind: Literal["agent", "team", "workflow"]
    title: str
    description: str
    params: dict[str, Any] | None
    public: bool


def approval(request: ApprovalRequested, audience: Audience) -> ApprovalView:
    seen = asdict(project(request, audience) or request)
    return ApprovalView(id=request.id, **{key: seen[key] for key in seen.keys() & ApprovalView.__struct_fields__})


def summary(row: RunRow, audience: Audience) -> RunSummary:
    info = row.info
    woken = row.due and info.status in ("waiting", "halted")
    seen = RunSummary(
        id=info.id,
        status="pending" if woken else info.status,
        reason=None if woken else info.reason,
        target=info.target,
        conversation=info.conversation,
        created=info.created,
        updated=info.updated,
    )
    if audience != "user":
        seen.tenant, seen.user, seen.tokens, seen.cost = info.tenant, info.user, info.tokens, info.cost
    return seen


def listed(row: RunRow, input: str, audience: Audience) -> ListedRun:
    line = " ".join(input.split())
    excerpt = line if len(line) <= EXCERPT_CHARACTERS else f"{line[: EXCERPT_CHARACTERS - 1]}…"
    return ListedRun(**asdict(summary(row, audience)), excerpt=excerpt)


def whole(row: RunRow, run: Run, state: RunState, audience: Audience) -> RunView:
    seen = RunView(
        **asdict(summary(row, audience)),
        seq=state.seq,
        agent=run.agent,
        input=run.input,
        output=getattr(state.stopped, "output", None),
        approvals=[approval(request, audience) for request in run.approvals],
    )
    if audience != "user":
        seen.outputs, seen.usage, seen.counts, seen.limits = run.outputs, run.usage, run.counts, run.limits
        seen.tokens, seen.cost = run.usage.total_tokens, run.cost
    if audience == "operator":  # It may quote a provider or a tool.
        seen.explanation = run.explanation
    return seen


def target(member: Member, is_team: bool) -> TargetView:
    return TargetView(
        name=member.name,
        kind="agent" if member.remote or not member.flow else "team" if is_team else "workflow",
        title=member.title or member.name,
        description=member.description,
        params=member.input if member.flow else None,
        public=member.public,
    )
