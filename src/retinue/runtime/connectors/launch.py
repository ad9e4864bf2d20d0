"""From an inbound connector and a payload to the run that they ask for."""

from typing import Any

from msgspec import Struct

from retinue.definitions import templates
from retinue.definitions.roster import Member
from retinue.errors import NotFound, suggest
from retinue.kernel.messages import as_text
from retinue.runtime.host import Host
from retinue.runtime.options import as_data, as_message, as_params, check_ids
from retinue.store.connectors import Connector


class Launch(Struct, frozen=True):
    target: str
    input: str
    params: dict[str, Any]
    conversation: str | None


async def target_of(host: Host, connector: Connector) -> Member:
    await host.refresh()
    roster = (await host.rosters.get(connector.tenant))[1].roster
    public = {name: member for name, member in roster.agents.items() if member.public}
    if connector.target not in public:
        hint = suggest(connector.target, public) or " Only public ones can be run."
        raise NotFound(f"there is no agent, team or workflow {connector.target!r:.60} to run.{hint}")
    return public[connector.target]


def declared_params(member: Member) -> list[str]:
    return list(member.input.get("properties", ())) if member.flow and member.input else []


async def plan(host: Host, connector: Connector, payload: Any) -> Launch | None:
    """None if the connector's condition passes over this payload."""
    member, values = await target_of(host, connector), {"payload": as_data("the payload", payload)}
    if connector.when and not templates.holds(connector.when, values):
        return None
    payload, declared = values["payload"], declared_params(member)
    if connector.params:
        params = templates.fill(connector.params, values, "a param")
    else:  # A third party sends many keys, of which a workflow takes those that it declares.
        params = {name: payload[name] for name in declared if isinstance(payload, dict) and name in payload}
    text = templates.render(connector.input, values, {}, "the input") if connector.input else as_text(payload)
    conversation = connector.conversation and templates.render(connector.conversation, values, {}, "the conversation")
    check_ids(conversation=conversation)
    return Launch(member.name, as_message(text), as_params(member, params) if declared else params, conversation)
