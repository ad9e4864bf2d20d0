"""What a model is sent: the first request that an agent would get, and any that a run has made."""

from typing import Any

import msgspec
from msgspec import Struct

from retinue.definitions.limits import NODE_DEFAULTS, tighten
from retinue.errors import NotFound, suggest
from retinue.kernel import window
from retinue.kernel.briefing import Briefing, Briefings
from retinue.kernel.events import ModelStarted, Values
from retinue.kernel.fold import fold
from retinue.kernel.messages import Message, User
from retinue.kernel.past import inherit
from retinue.models.protocol import Request
from retinue.runtime import secrets
from retinue.runtime.equipment import equip
from retinue.runtime.host import Host
from retinue.runtime.options import RunOptions, as_data
from retinue.store import runs
from retinue.store.runs import RunRow


class Preview(Struct, frozen=True):
    model: str
    instructions: str
    tools: list[dict[str, Any]]
    body: dict[str, Any]
    """As its provider would get it."""


class SentPrompt(Struct, frozen=True, rename="camel"):
    model: str
    instructions: str
    tools: list[dict[str, Any]]
    messages: list[Message]
    max_output_tokens: int


async def preview(host: Host, agent: str, message: str, options: RunOptions) -> Preview:
    await host.refresh()
    tenant, cast = await host.rosters.get(options.get("tenant"), options.get("model"))
    if agent not in cast.roster.agents:
        raise NotFound(f'this tenant has no agent "{agent}".{suggest(agent, cast.roster.agents)}')
    if host.store:
        cast = await equip(
            host,
            cast,
            [agent],
            await secrets.gather(host.secrets, tenant.name, options.get("user"), options.get("secrets")),
        )
    values = Values(as_data("context", options.get("context") or {}), as_data("params", options.get("params") or {}))
    briefing = cast.briefings(values)(agent)
    member = briefing.member
    most = (NODE_DEFAULTS | tighten(cast.roster.limits_for(agent, {}), member.limits))["max_output_tokens"]
    must_call = member.must_delegate and bool(member.delegates or member.transfers)
    request = Request(briefing, [User(message)], member.model, int(most), must_call)
    tools = _tools(briefing)
    return Preview(
        member.model, briefing.instructions, tools, msgspec.json.decode(host.models.wire(member.model).encode(request))
    )


async def sent_prompt(host: Host, row: RunRow, seq: int) -> SentPrompt:
    """The request that a `model.started` announced, rebuilt from the events up to it and the pinned roster.

    The journal does not say what a tenant's plan had lost when a run was resumed, so such tools are still listed.
    """
    journal = await host.db.read(runs.journal(row.key, row.info.id, 0, seq)) if 0 < seq < 2**31 else []
    if not journal or len(journal) != seq or not isinstance(event := journal[-1], ModelStarted):
        raise NotFound(f"no model call of {row.info.id} starts at that event.")
    past = inherit((await host.db.read(runs.lineage(row.follows)))[1]) if row.follows else None
    state = fold(journal, past)
    roster, node = await host.db.read(runs.roster(state.roster)), state.nodes[event.node_id]
    briefing = Briefings(roster, {}, Values(state.started.context, state.started.params)).of(node)
    messages = node.view()
    if event.compaction:
        briefing, messages = window.summary_request(briefing.member, node, event.compaction)
    return SentPrompt(event.model, briefing.instructions, _tools(briefing), messages, event.usage.output_tokens)


def _tools(briefing: Briefing) -> list[dict[str, Any]]:
    return [
        {"name": t.name, "description": t.description, "parameters": t.parameters} for t in briefing.offers.values()
    ]
