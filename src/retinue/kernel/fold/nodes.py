"""How a node starts, changes hands and ends."""

from retinue.definitions.limits import Caps
from retinue.definitions.roster import Checks, Rule
from retinue.definitions.tool import TRANSFER
from retinue.kernel import events as e
from retinue.kernel import phrases, progress
from retinue.kernel.fold import jobs
from retinue.kernel.messages import Assistant, Call, Message, User, as_text
from retinue.kernel.state import ROOT, Bound, Job, Node, RunState

MAX_PARTIAL_WORK = 4000


def place(state: RunState, node: Node) -> None:
    """Keeps a node among the ready ones exactly while it has a move."""
    moves = asks = False
    if node.status == "running" and not (node.asking or node.recalling or node.guard_id):
        # A transfer waits for every other call of its turn.
        moves = not node.open or (bool(node.todo) and not node.todo[0].call.name.startswith(TRANSFER))
        asks = moves and not node.todo and node.answer is None and not (node.failure and not node.failure.retry)
        if node.flow or node.fault or node.guards:  # Their moves may be other than a model call.
            moves, asks = (
                moves and (not node.flow or bool(node.todo or node.fault) or progress.can_move(node.flow)),
                False,
            )
    for line, belongs in ((state.ready, moves and not asks), (state.queue, asks)):
        if belongs:
            line[node.id] = node
        else:
            line.pop(node.id, None)


def started(state: RunState, event: e.NodeStarted) -> Node:
    agent, past = event.agent or event.name, state.past
    if event.parent_id is None:
        messages = [*past.messages, User(state.started.input, state.started.attachments)]
        node = Node(event.node_id, None, None, agent, 0, (state.bound,), messages, len(past.messages))
        node.measured, node.cut, node.lead, node.pages = past.measured, past.cut, past.lead, dict(past.pages)
        node.prompt_values, node.hidden, node.task, state.status = (
            event.prompt_values,
            past.hidden,
            state.started.input,
            "running",
        )
    else:
        parent, messages = state.nodes[event.parent_id], _shown(state, event)
        node = Node(
            event.node_id, parent.id, event.call_id, agent, parent.depth, parent.bounds, messages, len(messages) - 1
        )
        node.pass_through, node.task, node.step, node.checks = event.pass_through, event.task, event.step, event.checks
        node.sealed = parent.sealed or event.checks is not None
        _adopt(state, parent, node)
    node.name, node.part, node.answer = event.name, event.part, event.answer
    node.flow, node.calls_only = progress.begin(event.flow) if event.flow else None, event.call is not None
    if event.call or event.gate or event.doubtful:
        state.call_count += 1
        call = event.call or Call(f"c{state.call_count}", f"{agent}/{event.name}", {"input": event.task})
        gate = event.gate or (None if event.call else Rule("approve"))
        node.todo.append(
            Job(call, call.arguments, doubtful=event.doubtful, gate=gate, needs_approval=True if gate else None)
        )
    state.nodes[node.id] = node
    _bind(state, node, event.limits, event.guards)
    return node


def _adopt(state: RunState, parent: Node, node: Node) -> None:
    if node.call_id:
        job = parent.open[node.call_id] = jobs.take(state, parent, node.call_id)
        job.stage, job.child_id = "delegated", node.id
    if node.checks:
        parent.guard_id = None if node.call_id else node.id
    elif parent.flow and node.step is not None:
        progress.started(parent.flow, node.step, node.id)
    else:
        node.depth += 1
        parent.delegated.add(parent.agent)
        jobs.count(parent, "max_delegations")
    place(state, parent)


def _shown(state: RunState, event: e.NodeStarted) -> list[Message]:
    request = "\n\n".join([state.started.input, *state.steers])
    if event.sees in ("task", "history") or event.task == request:
        task = event.task
    else:
        task = phrases.REQUEST_AND_TASK.format(request=request, task=event.task)
    message = User(task, event.attachments)
    return [*state.past.dialogue, message] if event.sees in ("conversation", "history") else [message]


def _bind(state: RunState, node: Node, limits: Caps, guards: Checks) -> None:
    """An agent's limits and guards go on holding a node after it has handed that over."""
    if guards:
        node.guards, node.sealed, state.sealing = node.guards | guards, node.sealed or bool(guards.output), True
    state.sealing |= node.sealed
    if limits:
        node.bounds = (*node.bounds, Bound(limits, node.id, node.depth, state.seconds))
        if "max_seconds" in limits:
            state.timed[node.id] = node


def transferred(state: RunState, event: e.NodeTransferred) -> Node:
    node = state.nodes[event.node_id]
    jobs.count(node, "max_transfers")
    _bind(state, node, event.limits, event.guards)
    node.delegated.add(node.agent)
    node.agent, node.prompt_values, node.brief = event.to, None, event.brief
    if all(call.name.startswith(TRANSFER) for call in node.calls):
        node.rounds -= 1
    others = [job.call.id for job in node.todo if job.call.id != event.call_id]
    jobs.settle(
        state, node, event.call_id, phrases.TRANSFERRED.format(to=event.to, from_=event.from_, brief=event.brief)
    )
    for call_id in others:
        jobs.settle(state, node, call_id, phrases.ALREADY_TRANSFERRED.format(to=event.to), error=True)
    return node


def ended(state: RunState, event: e.NodeCompleted | e.NodeFailed) -> Node:
    node = state.nodes[event.node_id]
    state.timed.pop(node.id, None)
    if isinstance(event, e.NodeCompleted):
        node.status, node.answer = "completed", event.output
        report = as_text(event.output)
        if not isinstance(node.messages[-1], Assistant):
            node.messages.append(Assistant(report, node.agent))
    else:
        node.status, node.answer, node.error = "failed", None, event
        read_steers(state, node)
        node.messages.append(Assistant(node.failure.text if node.failure else "", node.agent, partial=True))
        report = _failure_report(state, node, event.reason)
    if node.parent_id:
        parent = state.nodes[node.parent_id]
        if node.checks:
            _verdict(state, parent, node)
        elif parent.flow and node.step is not None:
            progress.ended(parent.flow, node.step, node.answer, node.error)
        elif node.call_id:
            jobs.settle(
                state,
                parent,
                node.call_id,
                jobs.paged(parent, report, getattr(event, "shown", None)),
                node.error is not None,
            )
            if node.pass_through and not node.error:
                parent.answer = node.answer
        place(state, parent)
    return node


def _verdict(state: RunState, parent: Node, guard: Node) -> None:
    """A guard that fails, blocks."""
    side, passed = guard.checks or "", isinstance(guard.answer, dict) and guard.answer.get("passed") is True
    why = (
        f"it could not decide ({guard.error.error})"
        if guard.error
        else guard.answer.get("reason") or "no reason was given"
    )
    blocked = f'the {side} was blocked by "{guard.name.partition(":")[0]}": {why.rstrip(".")}.'
    if guard.call_id is None:
        parent.guard_id, parent.fault = None, None if passed else ("blocked", blocked)
        parent.passed[side] = parent.passed.get(side, 0) + passed
        return
    job = jobs.reconsider(state, parent, guard.call_id)
    job.child_id, job.passed, job.blocked = None, job.passed + passed, None if passed else blocked
    if job.held and job.passed == len(job.held.guards):
        jobs.deliver(state, parent, job.held)


def _failure_report(state: RunState, node: Node, reason: str) -> str:
    # It gives the reason but not the error, whose text may name the operator's endpoints. A tool's is meant for models.
    said = [
        m.text
        for m in node.messages[node.inherited :]
        if m.text not in ("", phrases.NOTHING_SAID) and not isinstance(m, User) and not node.guards.output
    ]
    if node.flow and not node.guards.output:
        said += [failed.error for failed in node.flow.errors.values() if state.nodes[failed.node_id].calls_only]
    work = "\n".join(said)[-MAX_PARTIAL_WORK:]
    report = phrases.CHILD_FAILED.format(agent=node.agent, reason=reason)
    return report + phrases.PARTIAL_WORK.format(work=work) if work else report


def read_steers(state: RunState, node: Node) -> None:
    if state.unread and node.id == ROOT:
        node.messages += map(User, state.steers[-state.unread :])
        state.unread, node.answer = 0, None


def recall(state: RunState, event: e.MemoryRecalling | e.MemoryRecalled) -> Node:
    node = state.nodes[event.node_id]
    node.recalling = isinstance(event, e.MemoryRecalling)
    state.busy += 1 if node.recalling else -1
    if isinstance(event, e.MemoryRecalled) and not event.interrupted:
        # An answer without what it was meant to know would pass for a good one.
        node.recalled_for, node.fault = node.agent, ("memory_error", event.error) if event.error else None
        if lines := [
            phrases.ENTRY.format(**x | {"source": f", from {x['source']}" if x["source"] else ""})
            for x in event.entries
        ]:
            node.messages.append(User(phrases.RECALLED.format(entries="\n".join(lines)), note=True))
    return node
