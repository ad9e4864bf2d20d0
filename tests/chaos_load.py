"""The clients of tests.chaos, and what they are to send."""

import asyncio
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle

import aiohttp

from tests import chaos_checks as checks
from tests.support.served import next_event


@dataclass
class Plan:
    body: dict
    delay: float
    cancel_after: float | None
    read: bool
    ignored: bool
    """Nobody decides its approval."""


def plan_runs(chance, count):
    """Lists of runs that one client sends in order. One of several is a conversation."""
    made = 0
    while made < count:
        target = chance.choices(["boss", "clerk", "cashier", "thrifty"], [2, 4, 2, 1.5])[0]
        body = {"target": target, "tenant": "small" if target == "thrifty" else chance.choice("abc")}
        turns = min(count - made, 3 if target == "clerk" and chance.random() < 0.3 else 1)
        if turns > 1:
            body |= {"user": "ada", "conversation": f"talk-{made}"}
        yield [
            Plan(
                body | {"input": f"turn=m{made + n}", "params": {"mark": f"m{made + n}"}},
                delay=chance.uniform(0, 0.3 if n else max(1, count / 300)),
                cancel_after=chance.uniform(0, 1.5) if chance.random() < 0.08 else None,
                read=chance.random() < 0.15,
                ignored=target == "cashier" and chance.random() < 0.2,
            )
            for n in range(turns)
        ]
        made += turns


class Load:
    """The clients, who take the servers in turn, and try again while the store is away."""

    def __init__(self, servers):
        self.servers, self.accepted, self.cancelled = cycle(servers), {}, set()
        self.read, self.readers, self.conversations = {}, [], defaultdict(list)
        self.decided, self.refused = Counter(), 0

    async def send(self, method, path, body=None, headers=None, fine=(200, 202)):
        while (answer := await next(self.servers).send(method, path, body, headers)).status == 503:
            await asyncio.sleep(0.5)
        assert answer.status in fine, f"{method} {path}: {answer.status} {answer.text}"
        return answer

    async def listed(self, path):
        found, cursor = [], ""
        while cursor is not None:
            page = (await self.send("GET", f"{path}limit=1000{cursor and f'&cursor={cursor}'}")).json
            found, cursor = found + page["data"], page.get("next")
        return found

    async def client(self, plans):
        async with asyncio.TaskGroup() as cancels:
            for plan in plans:
                await asyncio.sleep(plan.delay)
                once = {"Idempotency-Key": plan.body["params"]["mark"]}
                answer = await self.send("POST", "/v1/runs", plan.body, once, fine=(200, 202, 429))
                if answer.status == 429:
                    assert (plan.body["tenant"], answer.error) == ("small", (429, "quota")), answer.text
                    self.refused += 1
                    continue
                self.accepted[run_id := answer.json["id"]] = plan
                if name := plan.body.get("conversation"):
                    self.conversations[name].append(run_id)
                if plan.read:
                    self.readers.append(asyncio.create_task(self._read(run_id)))
                if plan.cancel_after is not None:
                    cancels.create_task(self._cancel(run_id, plan.cancel_after))

    async def decide(self, reason):
        async def one(request):
            # For an unknown outcome, what a person would do: look at the other system.
            body = {"approved": request["runId"] not in charged}
            await self.send("POST", f"/v1/approvals/{request['approvalId']}", body, fine=(200, 202, 404, 409))
            self.decided[reason] += 1

        pending = [request for request in await self.listed("/v1/approvals?") if request["reason"] == reason]
        charged = {effect.run for effect in checks.effects()}
        wanted = [r for r in pending if not getattr(self.accepted.get(r["runId"]), "ignored", reason == "required")]
        await asyncio.gather(*map(one, wanted))
        return len(wanted)

    async def keep_approving(self):
        while True:
            await self.decide("required")
            await asyncio.sleep(0.5)

    async def _cancel(self, run_id, after):
        await asyncio.sleep(after)
        await self.send("POST", f"/v1/runs/{run_id}/cancel", {}, fine=(200, 202, 409))
        self.cancelled.add(run_id)

    async def _read(self, run_id):
        seen = self.read[run_id] = []
        while not checks.of_type(seen, *(f"run.{status}" for status in checks.ENDED)):
            path, after = f"/v1/runs/{run_id}/events?until=end", {"Last-Event-ID": str(seen[-1]["seq"] if seen else 0)}
            with suppress(aiohttp.ClientError):
                async with next(self.servers).open("GET", path, headers=after, timeout=None) as stream:
                    while event := await next_event(stream):
                        if event.get("seq"):
                            seen.append(event)
            await asyncio.sleep(0.3)
